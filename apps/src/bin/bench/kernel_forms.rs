//! Times stencils in forms that a plain closure does not vectorise, as `kernel!`s, in nanoseconds per step. The
//! baseline of each is a plain closure that was rewritten until the compiler vectorised it.

use anyhow::{Result, ensure};
use farside::{Grid, Near, Radius, Rank, Shared, Sweep, kernel, kernel_fn};

use crate::timer::{scale_for_network, try_time_operations};

const SIZE: [usize; 2] = [256, 1024];

type SweepFn<'a, T, const D: usize> = &'a mut dyn FnMut(Sweep<Radius<1>>, &mut Grid<T, D>) -> farside::Result<()>;

/// Checks that the two forms agree, and times one of them.
fn time_form<T: Shared + PartialEq + From<u8>, const D: usize>(
    rank: &Rank,
    size: [usize; D],
    is_baseline: bool,
    kernel: SweepFn<T, D>,
    baseline: SweepFn<T, D>,
) -> Result<f64> {
    let [mut field, mut expected] = Grid::builder(size).build_each(rank)?;
    for grid in [&mut field, &mut expected] {
        grid.fill(rank, |position| {
            u8::from(position.iter().fold(7, |hash, index| hash * 31 + index * index) % 11 < 4).into()
        });
    }
    kernel(Sweep::new(0..3, Radius), &mut field)?;
    baseline(Sweep::new(0..3, Radius), &mut expected)?;
    let mut mismatch_count = 0;
    field.forall(rank, |position, value| mismatch_count += usize::from(*value != expected.at(position).get()));
    ensure!(rank.sum(mismatch_count) == 0, "a kernel differs from its baseline");
    let step_count = scale_for_network(64);
    Ok(try_time_operations(rank, step_count, || {
        let sweep = Sweep::new(0..step_count, Radius);
        if is_baseline { baseline(sweep, &mut field) } else { kernel(sweep, &mut field) }
    })?)
}

/// A 27-point box, in three nested loops over inclusive ranges.
pub fn time_box(rank: &Rank, is_baseline: bool) -> Result<f64> {
    let kernel: SweepFn<f32, 3> = &mut |sweep, field| {
        sweep.run(
            rank,
            field,
            kernel!(|_, u| {
                let mut sum = 0.0;
                for plane in -1..=1 {
                    for row in -1..=1 {
                        for column in -1..=1 {
                            sum += u[[plane, row, column]];
                        }
                    }
                }
                sum / 27.0
            }),
        )
    };
    time_form(rank, [32, 32, 258], is_baseline, kernel, &mut |sweep, field| {
        sweep.run(
            rank,
            field,
            #[inline(always)]
            |_, u| {
                let mut sum = 0.0;
                for plane in -1..2 {
                    for row in -1..2 {
                        sum = sum + u[[plane, row, -1]] + u[[plane, row, 0]] + u[[plane, row, 1]];
                    }
                }
                sum / 27.0
            },
        )
    })
}

#[kernel_fn]
#[inline(always)]
fn average_neighbours(u: Near<f64, 2, Radius<1>>) -> f64 {
    (u[[-1, 0]] + u[[1, 0]] + u[[0, -1]] + u[[0, 1]]) * 0.25
}

/// A comparison of the position with an array.
pub fn time_position(rank: &Rank, is_baseline: bool) -> Result<f64> {
    let kernel: SweepFn<f64, 2> = &mut |sweep, field| {
        sweep.run(rank, field, kernel!(|at, u| if at.position() == [5, 6] { 1.0 } else { average_neighbours(u) }))
    };
    time_form(rank, SIZE, is_baseline, kernel, &mut |sweep, field| {
        sweep.run(
            rank,
            field,
            |at, u| if at.position()[0] == 5 && at.position()[1] == 6 { 1.0 } else { average_neighbours(u) },
        )
    })
}

/// The Game of Life, with `match` and `||`.
pub fn time_match(rank: &Rank, is_baseline: bool) -> Result<f64> {
    let kernel: SweepFn<u8, 2> = &mut |sweep, field| {
        sweep.run(
            rank,
            field,
            kernel!(|_, u| {
                let count_row = |row: isize| u[[row, -1]] + u[[row, 0]] + u[[row, 1]];
                let live_count = count_row(-1) + u[[0, -1]] + u[[0, 1]] + count_row(1);
                match live_count {
                    2 | 3 => u8::from(live_count == 3 || u[[0, 0]] == 1),
                    _ => 0,
                }
            }),
        )
    };
    time_form(rank, SIZE, is_baseline, kernel, &mut |sweep, field| {
        sweep.run(rank, field, |_, u| {
            let count_row = |row: isize| u[[row, -1]] + u[[row, 0]] + u[[row, 1]];
            let live_count = count_row(-1) + u[[0, -1]] + u[[0, 1]] + count_row(1);
            u8::from((live_count == 3) | (live_count == 2) & (u[[0, 0]] == 1))
        })
    })
}

/// A slice that is indexed by the position along `AXIS`, against a constant field.
pub fn time_slice<const AXIS: usize>(rank: &Rank, is_baseline: bool) -> Result<f64> {
    let damping = Vec::from_iter((0..SIZE[AXIS]).map(|index| 1.0 - 1e-6 * index as f64));
    let mut damping_field = Grid::new(rank, SIZE)?;
    damping_field.fill(rank, |position| damping[position[AXIS]]);
    let kernel: SweepFn<f64, 2> = &mut |sweep, field| {
        sweep.run(rank, field, kernel!(|at, u| damping[at.position()[AXIS]] * average_neighbours(u)))
    };
    time_form(rank, SIZE, is_baseline, kernel, &mut |sweep, field| {
        sweep.run_fields(rank, [field], [&mut damping_field], |_, [u], [damping]| {
            [damping[[0, 0]] * average_neighbours(u)]
        })
    })
}

#[kernel_fn]
fn compute_minmod(a: f64, b: f64) -> f64 {
    if a * b <= 0.0 {
        return 0.0;
    }
    if a.abs() < b.abs() { a } else { b }
}

/// Burgers' equation along each axis, with limited slopes and Godunov's flux.
#[kernel_fn]
fn compute_flux_difference(before: f64, centre: f64, after: f64) -> f64 {
    let slope = compute_minmod(centre - before, after - centre);
    let compute_flux = |left: f64, right: f64| {
        if left > right {
            if left + right > 0.0 { 0.5 * left * left } else { 0.5 * right * right }
        } else if left > 0.0 {
            0.5 * left * left
        } else if right < 0.0 {
            0.5 * right * right
        } else {
            0.0
        }
    };
    compute_flux(centre + 0.5 * slope, after) - compute_flux(before, centre - 0.5 * slope)
}

/// `compute_flux_difference`, with selects in place of its branches.
#[inline(always)]
fn compute_flux_difference_inline(before: f64, centre: f64, after: f64) -> f64 {
    let (a, b) = (centre - before, after - centre);
    let smaller = if a.abs() < b.abs() { a } else { b };
    let slope = if a * b <= 0.0 { 0.0 } else { smaller };
    let [right_flux, left_flux] = [(centre + 0.5 * slope, after), (before, centre - 0.5 * slope)].map(
        #[inline(always)]
        |(left, right)| {
            let (left_flux, right_flux) = (0.5 * left * left, 0.5 * right * right);
            let shock = if left + right > 0.0 { left_flux } else { right_flux };
            let leftward = if right < 0.0 { right_flux } else { 0.0 };
            let rarefaction = if left > 0.0 { left_flux } else { leftward };
            if left > right { shock } else { rarefaction }
        },
    );
    right_flux - left_flux
}

/// A flux limiter with branches, in functions without an inlining hint.
pub fn time_limiter(rank: &Rank, is_baseline: bool) -> Result<f64> {
    let kernel: SweepFn<f64, 2> = &mut |sweep, field| {
        sweep.run(
            rank,
            field,
            kernel!(|_, u| {
                let along_rows = compute_flux_difference(u[[-1, 0]], u[[0, 0]], u[[1, 0]]);
                u[[0, 0]] - 0.1 * (along_rows + compute_flux_difference(u[[0, -1]], u[[0, 0]], u[[0, 1]]))
            }),
        )
    };
    time_form(rank, SIZE, is_baseline, kernel, &mut |sweep, field| {
        sweep.run(
            rank,
            field,
            #[inline(always)]
            |_, u| {
                let along_rows = compute_flux_difference_inline(u[[-1, 0]], u[[0, 0]], u[[1, 0]]);
                u[[0, 0]] - 0.1 * (along_rows + compute_flux_difference_inline(u[[0, -1]], u[[0, 0]], u[[0, 1]]))
            },
        )
    })
}
