//! Generates CUDA C++ declarations of `Shared` (plain data) types, so that each layout is defined once, in Rust.

use crate::types::type_descriptor::TypeDescriptor;

#[derive(Clone, Debug, Default)]
pub struct CudaDeclarations {
    /// Each struct follows the structs of its fields.
    pub source: String,
    /// The Rust names of the structs in `source`.
    declared_types: Vec<&'static str>,
}

impl CudaDeclarations {
    /// Declares the structs in `descriptor` that are not yet declared, and returns the CUDA name of the type.
    pub fn declare_type(&mut self, descriptor: &TypeDescriptor) -> String {
        match descriptor {
            TypeDescriptor::Number { cuda_name, .. } => cuda_name.to_string(),
            TypeDescriptor::Array(item, length) => format!("farside::Items<{}, {length}>", self.declare_type(item)),
            TypeDescriptor::Struct { name: rust_name, size_bytes, alignment, fields } => {
                let name = convert_to_cuda_name(rust_name);
                if self.declared_types.contains(rust_name) {
                    return name;
                }
                self.declared_types.push(rust_name);
                let mut members = String::new();
                for (field_name, field_type) in fields {
                    members += &format!("  {} {field_name};\n", self.declare_type(field_type));
                }
                self.source += &format!("struct alignas({alignment}) {name} {{\n{members}}};\n");
                self.source += &format!(
                    "static_assert(sizeof({name}) == {size_bytes}, \"the size of {name} differs from Rust's\");\n"
                );
                name
            }
        }
    }
}

/// Joins the last segments of the paths in `rust_name`: `app::Cell` gives `Cell`, and `app::Pair<u32>` `Pair_u32`.
fn convert_to_cuda_name(rust_name: &str) -> String {
    // A path contains braces if the type is defined in a closure.
    let is_separator = |character: char| !character.is_alphanumeric() && !"_:{}".contains(character);
    let paths = rust_name.split(is_separator).filter(|path| !path.is_empty());
    let last_segments: Vec<_> = paths.filter_map(|path| path.rsplit("::").next()).collect();
    last_segments.join("_")
}
