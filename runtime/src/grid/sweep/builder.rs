//! `Sweep`, the entry point of a stencil sweep. The backends `cpu` and `gpu` add the methods that run one.
//!
//! A fixed edge is an edge of the grid that is not periodic.

use std::ops::Range;

use super::stencil::Radius;

/// Applies a stencil to every cell of a grid, for a number of steps.
///
/// Each step computes every cell from the values of the previous step. Cells within the radius of a fixed edge keep
/// their values. The library vectorises the stencil, keeps its data in the cache for several steps, and overlaps the
/// halo exchange with computation. The result is bit-identical to that of a serial loop.
///
/// Write the stencil in a [`kernel!`](crate::kernel!). A plain closure may contain any Rust, but runs only on the host,
/// and the compiler often fails to vectorise it.
///
/// ```
/// use farside::{Grid, Radius, Sweep, kernel};
///
/// farside::run(2, |rank| {
///     let mut rod = Grid::<f64, 1>::new(rank, [5])?;
///     rod.fill(rank, |[x]| if x == 0 { 8.0 } else { 0.0 });
///     Sweep::new(0..2, Radius::<1>).run(rank, &mut rod, kernel!(|_, u| (u[[-1]] + u[[1]]) / 2.0))?;
///     assert_eq!(rod.region([0..5]).get().to_vec(), [8.0, 4.0, 2.0, 0.0, 0.0]);
///     Ok(())
/// })
/// .unwrap();
/// ```
#[must_use]
pub struct Sweep<'a, R> {
    pub(super) steps: Range<usize>,
    pub(super) on_progress: Box<dyn FnMut(usize) + 'a>,
    pub(super) radius: R,
}

impl<'a, const R0: usize, const R1: usize, const R2: usize> Sweep<'a, Radius<R0, R1, R2>> {
    /// Creates a sweep of the steps numbered `steps`, for a stencil that reads cells up to `radius` away. Local.
    pub fn new(steps: Range<usize>, radius: Radius<R0, R1, R2>) -> Self {
        // `drop` serves as a callback that does nothing.
        Self { steps, on_progress: Box::new(drop), radius }
    }

    /// Calls `on_progress` every few steps, with the number of the next step. Local.
    pub fn progress(self, on_progress: impl FnMut(usize) + 'a) -> Self {
        Self { on_progress: Box::new(on_progress), ..self }
    }
}
