//! The initial condition and the Jacobi stencils. The library does the tiling, halo exchange and synchronization.

use farside::{Device, Grid, Radius, Rank, Result, Sweep, kernel};

/// Runs a sweep of Jacobi steps.
pub type RelaxFn<const D: usize> = fn(&Rank, &mut Grid<f64, D>, Sweep<Radius<1>>) -> Result<()>;

pub fn relax_2d(rank: &Rank, field: &mut Grid<f64, 2>, sweep: Sweep<Radius<1>>) -> Result<()> {
    if field.device() == Device::Gpu {
        // SAFETY: the expression only reads through `u`, one cell away.
        return unsafe { sweep.run_cuda(rank, field, "((u(-1, 0) + u(1, 0)) + (u(0, -1) + u(0, 1))) * 0.25") };
    }
    sweep.run(rank, field, kernel!(|_, u| ((u[[-1, 0]] + u[[1, 0]]) + (u[[0, -1]] + u[[0, 1]])) * 0.25))
}

pub fn relax_3d(rank: &Rank, field: &mut Grid<f64, 3>, sweep: Sweep<Radius<1>>) -> Result<()> {
    if field.device() == Device::Gpu {
        let stencil =
            "(((u(-1, 0, 0) + u(1, 0, 0)) + (u(0, -1, 0) + u(0, 1, 0))) + (u(0, 0, -1) + u(0, 0, 1))) * (1.0 / 6.0)";
        // SAFETY: the expression only reads through `u`, one cell away.
        return unsafe { sweep.run_cuda(rank, field, stencil) };
    }
    sweep.run(
        rank,
        field,
        kernel!(|_, u| {
            (((u[[-1, 0, 0]] + u[[1, 0, 0]]) + (u[[0, -1, 0]] + u[[0, 1, 0]])) + (u[[0, 0, -1]] + u[[0, 0, 1]]))
                * (1.0 / 6.0)
        }),
    )
}

/// Returns the initial value of a cell, for runs without `--init`.
pub fn compute_initial_value<const D: usize>(position: [usize; D]) -> f64 {
    let weighted_sum: usize = position.iter().zip(&[7, 31, 17][3 - D..]).map(|(index, weight)| index * weight).sum();
    (weighted_sum % 101) as f64 / 101.0
}
