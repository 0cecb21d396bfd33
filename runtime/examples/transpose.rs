//! Transposes a matrix: each rank reads the block that becomes its own.

use farside::{Grid, Rank};

const ROW_COUNT: usize = 300;
const COLUMN_COUNT: usize = 500;

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let mut matrix = Grid::<u64, 2>::new(rank, [ROW_COUNT, COLUMN_COUNT])?;
    let mut transposed = Grid::<u64, 2>::new(rank, [COLUMN_COUNT, ROW_COUNT])?;
    matrix.fill(rank, |[row, column]| (1000 * row + column) as u64);

    transposed.local(rank, |tile| {
        let [columns, rows] = tile.ranges();
        // The destination view has its axes swapped, so the transfer transposes the block.
        matrix.region([rows, columns]).get_into(tile.view_mut().reversed_axes());
    });

    if rank.id() == 0 {
        let result = transposed.region([0..COLUMN_COUNT, 0..ROW_COUNT]).get();
        assert_eq!(result.t(), matrix.region([0..ROW_COUNT, 0..COLUMN_COUNT]).get());
        println!("row 7 of the transpose starts with {}", result.slice(farside::ndarray::s![7, ..3]));
    }
    Ok(())
}
