//! Operations on 2-D grids. The size is that of the whole grid, which is approximately square.

use std::hint::black_box;

use anyhow::Result;
use farside::ndarray::{Array2, ShapeBuilder};
use farside::{Grid, Radius, Rank, Shared, Sweep};

use super::collective::time_on_all_ranks;
use super::one_sided::time_on_rank_0;
use super::{Operation, check_result};
use crate::timer::time_calibrated;

pub const OPERATIONS: &[Operation] = &[
    ("grid_fill", time_fill),
    ("grid_sum", time_sum),
    ("grid_at", time_cell_puts),
    ("region_put", |rank, word_count| time_region_put(rank, word_count, false)),
    ("region_transposed", |rank, word_count| time_region_put(rank, word_count, true)),
    ("halo_exchange", time_halo_exchange),
    ("sweep_1_step", |rank, word_count| time_sweep_step::<f64>(rank, word_count, 1)),
    ("sweep_step", |rank, word_count| time_sweep_step::<f64>(rank, word_count, 32)),
    ("sweep_step_f32", |rank, word_count| time_sweep_step::<f32>(rank, 2 * word_count, 32)),
];

/// Creates a periodic grid of ones with at most `cell_count` cells, and returns it with its actual cell count.
fn create_grid_of_ones<T: Shared + From<f32>>(rank: &Rank, cell_count: usize) -> Result<(Grid<T, 2>, usize)> {
    let size = [cell_count.isqrt(), cell_count / cell_count.isqrt()];
    let mut grid = Grid::builder(size).periodic([true; 2]).build(rank)?;
    grid.fill(rank, |_| 1.0.into());
    Ok((grid, size[0] * size[1]))
}

fn time_fill(rank: &Rank, word_count: usize) -> Result<f64> {
    let (mut grid, _) = create_grid_of_ones::<f64>(rank, word_count)?;
    let nanoseconds = time_on_all_ranks(rank, || grid.fill(rank, |[row, column]| (row + column) as f64))?;
    check_result(grid.max(rank) == Some((grid.size()[0] + grid.size()[1] - 2) as f64))?;
    Ok(nanoseconds)
}

fn time_sum(rank: &Rank, word_count: usize) -> Result<f64> {
    let (grid, cell_count) = create_grid_of_ones::<f64>(rank, word_count)?;
    let mut sum = 0.0;
    let nanoseconds = time_on_all_ranks(rank, || sum = grid.sum(rank))?;
    check_result(sum == cell_count as f64)?;
    Ok(nanoseconds)
}

/// Times one put per cell.
fn time_cell_puts(rank: &Rank, word_count: usize) -> Result<f64> {
    let (grid, cell_count) = create_grid_of_ones::<f64>(rank, word_count)?;
    let [rows, columns] = grid.size();
    let nanoseconds = time_on_rank_0(rank, || {
        (0..rows).for_each(|row| (0..columns).for_each(|column| grid.at([row, column]).put(2.0)))
    })?;
    check_result(grid.sum(rank) == 2.0 * cell_count as f64)?;
    Ok(nanoseconds)
}

fn time_region_put(rank: &Rank, word_count: usize, is_transposed: bool) -> Result<f64> {
    let (grid, cell_count) = create_grid_of_ones::<f64>(rank, word_count)?;
    let size = grid.size();
    let source_size = if rank.id() == 0 { size } else { [0; 2] };
    let twos = Array2::from_elem(source_size.set_f(is_transposed), 2.0);
    let nanoseconds = time_on_rank_0(rank, || grid.region(size.map(|length| 0..length)).put(black_box(twos.view())))?;
    check_result(grid.sum(rank) == 2.0 * cell_count as f64)?;
    Ok(nanoseconds)
}

fn time_halo_exchange(rank: &Rank, word_count: usize) -> Result<f64> {
    let (mut grid, _) = create_grid_of_ones::<f64>(rank, word_count)?;
    grid.local(rank, |tile| {
        let nanoseconds = time_on_all_ranks(rank, || tile.exchange())?;
        check_result(tile.view().is_empty() || tile.with_halo()[[0, 1]] == 1.0)?;
        Ok(nanoseconds)
    })
}

/// Returns the nanoseconds per step of a sweep of `step_count` steps.
fn time_sweep_step<T>(rank: &Rank, cell_count: usize, step_count: usize) -> Result<f64>
where
    T: Shared + From<f32> + PartialEq + std::ops::Add<Output = T> + std::ops::Mul<Output = T>,
{
    let (mut grid, _) = create_grid_of_ones::<T>(rank, cell_count)?;
    let nanoseconds = time_calibrated(rank, &mut || {
        Sweep::new(0..step_count, Radius::<1>)
            .run(rank, &mut grid, |_, u| ((u[[-1, 0]] + u[[1, 0]]) + (u[[0, -1]] + u[[0, 1]])) * 0.25.into())
    })?;
    check_result(grid.local(rank, |tile| tile.view().iter().all(|&cell| cell == 1.0.into())))?;
    Ok(nanoseconds / step_count as f64)
}
