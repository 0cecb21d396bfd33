//! Checks that each directory of `src` uses only the layers below it, as `docs/architecture.md` requires.

use std::fs;
use std::path::{Path, PathBuf};

/// From the lowest layer to the highest. Modules in one row may use each other.
const LAYERS: &[&[&str]] = &[
    &["error", "util"],
    &["types"],
    &["bootstrap"],
    &["job"],
    &["memory"],
    &["device"],
    &["transport"],
    &["rma"],
    &["collective"],
    &["segment"],
    &["diagnostics"],
    &["rank"],
    &["kernel"],
    &["array"],
    &["sync"],
    &["grid"],
    &["rpc"],
    &["cuda"],
    &["store"],
    &["start"],
    &["launch"],
    &["testing"],
];

fn find_layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| list_source_files(&entry.unwrap().path())).collect();
    }
    if path.extension().is_some_and(|extension| extension == "rs") { vec![path.into()] } else { Vec::new() }
}

/// Returns the lines of `source` that name a path from the crate root which is not in `layer` or below it.
/// Comments and unit tests are exempt.
fn find_upward_references(source: &str, layer: usize) -> Vec<&str> {
    let is_upward = |path: &str| {
        let module = path.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap();
        // A re-export at the crate root could come from any layer.
        find_layer(module).is_none_or(|used_layer| used_layer > layer)
    };
    let production_code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let code_lines = production_code.lines().filter(|line| !line.trim_start().starts_with("//"));
    code_lines.filter(|line| line.split("crate::").skip(1).any(is_upward)).collect()
}

#[test]
fn an_upward_reference_is_detected() {
    let source = "use crate::job::Job;\nuse crate::grid::Grid;\n// crate::rpc\nlet rank: crate::Rank;";
    let references = find_upward_references(source, find_layer("rma").unwrap());
    assert_eq!(references, ["use crate::grid::Grid;", "let rank: crate::Rank;"]);
}

#[test]
fn no_layer_uses_a_higher_one() {
    let mut violations = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" || module == "bin" {
            continue;
        }
        let layer = find_layer(module).unwrap_or_else(|| panic!("module `{module}` is missing from LAYERS"));
        for file in list_source_files(&path) {
            for line in find_upward_references(&fs::read_to_string(&file).unwrap(), layer) {
                violations.push(format!("{}: {}", file.display(), line.trim()));
            }
        }
    }
    assert!(violations.is_empty(), "these lines use a higher layer:\n{}", violations.join("\n"));
}
