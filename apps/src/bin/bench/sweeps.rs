//! Stencil workloads, in nanoseconds per step. Each starts from a fixed point of its stencil, which is easy to verify.

use std::hint::black_box;

use anyhow::{Result, ensure};
use farside::{Grid, Radius, Rank, Sweep, kernel, shared};

use crate::timer::{scale_for_network, time_operations, try_time_operations};

const SIZE: [usize; 2] = [2000, 2000];

fn time_steps(rank: &Rank, mut sweep: impl FnMut(std::ops::Range<usize>) -> farside::Result<()>) -> Result<f64> {
    let steps = scale_for_network(96);
    Ok(try_time_operations(rank, steps, || sweep(0..steps))?)
}

/// Times a periodic nine-point stencil on `f64`.
pub fn time_nine_point(rank: &Rank) -> Result<f64> {
    let mut field = Grid::builder(SIZE).periodic([true; 2]).build(rank)?;
    field.fill(rank, |_| 3.0);
    let nanoseconds = time_steps(rank, |steps| {
        Sweep::new(steps, Radius::<1>).run(
            rank,
            &mut field,
            kernel!(|_, u| {
                let sides = u[[-1, 0]] + u[[1, 0]] + u[[0, -1]] + u[[0, 1]];
                let corners = u[[-1, -1]] + u[[-1, 1]] + u[[1, -1]] + u[[1, 1]];
                0.25 * u[[0, 0]] + 0.125 * sides + 0.0625 * corners
            }),
        )
    })?;
    ensure!(
        field.local(rank, |tile| tile.view().iter().all(|&cell| cell == 3.0)),
        "sweep_nine changed a constant field"
    );
    Ok(nanoseconds)
}

/// Times a wave equation on `f32`, with radius 4, two time levels and a coefficient field.
pub fn time_wave(rank: &Rank) -> Result<f64> {
    let grid = Grid::<f32, 2>::builder(SIZE).halo([4; 2]);
    let mut current = grid.build(rank)?;
    let mut previous = grid.build(rank)?;
    let mut speed = grid.build(rank)?;
    for field in [&mut current, &mut previous, &mut speed] {
        field.fill(rank, |_| 0.125);
    }
    let nanoseconds = time_steps(rank, |steps| {
        Sweep::new(steps, Radius::<4>).run_fields(
            rank,
            [&mut current, &mut previous],
            [&mut speed],
            kernel!(|_, [u, previous], [speed]| {
                let mut laplacian = 0.0;
                for (distance, weight) in (1..=4).zip([1.6, -0.2, 8.0 / 315.0, -1.0 / 560.0]) {
                    let neighbours = (u[[-distance, 0]] + u[[distance, 0]]) + (u[[0, -distance]] + u[[0, distance]]);
                    laplacian += weight * (neighbours - 4.0 * u[[0, 0]]);
                }
                [2.0 * u[[0, 0]] - previous[[0, 0]] + speed[[0, 0]] * laplacian, u[[0, 0]]]
            }),
        )
    })?;
    ensure!(
        current.local(rank, |tile| tile.view().iter().all(|&cell| cell == 0.125)),
        "sweep_wave changed a constant field"
    );
    Ok(nanoseconds)
}

/// Times a periodic Game of Life on bytes.
pub fn time_life(rank: &Rank) -> Result<f64> {
    let mut board = Grid::builder(SIZE).periodic([true; 2]).build(rank)?;
    board.fill(rank, |[row, column]| u8::from(row % 4 < 2 && column % 4 < 2));
    let nanoseconds = time_steps(rank, |steps| {
        Sweep::new(steps, Radius::<1>).run(
            rank,
            &mut board,
            kernel!(|_, u| {
                let sum_row = |row_offset: isize| u[[row_offset, -1]] + u[[row_offset, 0]] + u[[row_offset, 1]];
                let live_count = sum_row(-1) + sum_row(0) + sum_row(1);
                u8::from(live_count == 3 || live_count == 4 && u[[0, 0]] == 1)
            }),
        )
    })?;
    let live_count = board.local(rank, |tile| tile.view().iter().map(|&cell| usize::from(cell)).sum::<usize>());
    ensure!(rank.sum(live_count) == SIZE[0] * SIZE[1] / 4, "sweep_life changed a board of still lifes");
    Ok(nanoseconds)
}

/// Times an out-of-cache copy of nine `f64` on all ranks: the lower bound for a lattice code without step fusion.
pub fn time_copy_cell(rank: &Rank) -> Result<f64> {
    let cell_count = scale_for_network(1 << 24);
    let mut source = shared!(rank, [[f64; 9]; cell_count])?;
    let mut destination = shared!(rank, [[f64; 9]; cell_count])?;
    source.fill(rank, |_| [1.0; 9]);
    let copy = || {
        destination
            .local(rank, |destination| source.local(rank, |source| black_box(destination).copy_from_slice(source)))
    };
    let nanoseconds = time_operations(rank, cell_count, copy);
    ensure!(
        destination.local(rank, |destination| destination.iter().all(|&cell| cell == [1.0; 9])),
        "copy_cell failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}
