//! `bench --sizes`: a table of every operation at every size, which shows performance cliffs.

mod collective;
mod grids;
mod one_sided;

use anyhow::{Result, ensure};
use farside::Rank;
use farside_apps::console::print_result;

/// A name, and a function that times the operation on a given number of words and checks its result.
pub type Operation = (&'static str, fn(&Rank, usize) -> Result<f64>);

pub fn list_operations() -> impl Iterator<Item = &'static Operation> {
    [one_sided::OPERATIONS, collective::OPERATIONS, grids::OPERATIONS].into_iter().flatten()
}

fn check_result(is_correct: bool) -> Result<()> {
    ensure!(is_correct, "the operation returned an incorrect result");
    Ok(())
}

/// Prints a Markdown table with a row of nanoseconds for each operation that `is_selected` accepts.
pub fn print_table(rank: &Rank, sizes: &[usize], is_selected: impl Fn(&str) -> bool) -> Result<()> {
    let print_row = |name: &str, cells: Vec<String>| {
        let cells = String::from_iter(cells.iter().map(|cell| format!(" {cell:>10} |")));
        if rank.id() == 0 { print_result(format_args!("| {name:18} |{cells}")) } else { Ok(()) }
    };
    print_row("Bytes", sizes.iter().map(usize::to_string).collect())?;
    print_row("---", vec!["--:".into(); sizes.len()])?;
    for (name, measure) in list_operations().filter(|(name, _)| is_selected(name)) {
        let measure_cell = |&byte_count: &usize| {
            let nanoseconds = measure(rank, byte_count / 8)
                .map_err(|error| error.context(format!("{name} of {byte_count} bytes")))?;
            Ok(format!("{nanoseconds:.*}", usize::from(nanoseconds < 100.0)))
        };
        print_row(name, sizes.iter().map(measure_cell).collect::<Result<_>>()?)?;
    }
    Ok(())
}
