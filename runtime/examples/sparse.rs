//! Multiplies a sparse matrix by a vector. Each rank keeps its own rows, and gathers the entries that they need.

use farside::{Rank, shared};

const SIZE: usize = 20_000;

/// Returns the columns and values of a row: a tridiagonal band, one scattered entry, and in some rows a dense run.
fn generate_row(row: usize) -> impl Iterator<Item = (usize, f64)> {
    let band = row.saturating_sub(1)..SIZE.min(row + 2);
    let scattered_column = row * 7919 % SIZE;
    let dense = if row.is_multiple_of(1000) { 0..2000 } else { 0..0 };
    band.chain([scattered_column]).chain(dense).map(move |column| (column, if column == row { 4.0 } else { -0.25 }))
}

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let mut x = shared!(rank, [f64; SIZE])?;
    let mut y = shared!(rank, [f64; SIZE])?;
    x.fill(rank, |index| (index % 8) as f64);

    // Compressed sparse rows: `row_ends` holds the end offset of each row in `columns` and `values`.
    let mut columns = Vec::new();
    let mut values = Vec::new();
    let mut row_ends = Vec::new();
    for index in y.local_indices() {
        for (column, value) in generate_row(index) {
            columns.push(column);
            values.push(value);
        }
        row_ends.push(columns.len());
    }

    let entries = x.gather(&columns);
    y.local(rank, |products| {
        let mut start = 0;
        for (product, &end) in products.iter_mut().zip(&row_ends) {
            *product = (start..end).map(|offset| values[offset] * entries[offset]).sum();
            start = end;
        }
    });

    let total = y.sum(rank);
    let affine_count = rank.sum(x.patterns().affine);
    if rank.id() == 0 {
        println!("the products add up to {total}; {affine_count} columns were evenly spaced");
    }
    Ok(())
}
