//! The methods of `Sweep` and `Plan` for the GPU, where the stencil, the rules and the measures are CUDA C++ code.
//!
//! Fields are the grids that a sweep updates, and constants those that it only reads. A rule replaces the stencil in a
//! region, and a measure computes each cell's term of a reduction. A phase is a collective scope in which each rank has
//! exclusive access to its own cells.

use std::ops::Range;

use super::cuda_source::{CudaCode, SweepKernels};
use super::gpu_backend::GpuSweepBackend;
use crate::array::Shared;
use crate::collective::call;
use crate::error::Result;
use crate::grid::shared_grid::Grid;
use crate::grid::sweep::builder::Sweep;
use crate::grid::sweep::plan::{Plan, RunBackendFn, StepOperations};
use crate::grid::sweep::reduction::Reduction;
use crate::grid::sweep::stencil::Radius;
use crate::memory::Device;
use crate::rank::Rank;
use crate::types::plain::Number;

impl<'a, const R0: usize, const R1: usize, const R2: usize> Sweep<'a, Radius<R0, R1, R2>> {
    /// Creates a [`Plan`] on the GPU. Local.
    pub fn on_gpu<'b, T: Shared + Number, const D: usize, const FIELDS: usize, const CONSTANTS: usize>(
        self,
        fields: [&'b mut Grid<T, D>; FIELDS],
        constants: [&'b mut Grid<T, D>; CONSTANTS],
    ) -> Plan<'b, T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS, CudaCode>
    where
        'a: 'b,
    {
        Plan::new(self, fields, constants)
    }

    /// Sweeps one field on the GPU. Collective, and a phase.
    ///
    /// `stencil` is a CUDA C++ expression for a cell's next value. In it, `u(dr, dc)` is the cell at a constant offset,
    /// with one argument for each axis, and `position[axis]` and `step` are as in [`Point`](crate::Point). Multiplies
    /// and adds are not fused, so the result is bit-identical to that of the same formula in Rust. Each distinct sweep
    /// is compiled once in each process, even if it has no steps.
    ///
    /// # Safety
    ///
    /// The expression must not write memory, and must read it only through `u`, within the radius. Near the border of a
    /// thread block, it is also evaluated on arbitrary values, and those results are discarded.
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run), or if the grid is on the host, or if the expression does not compile.
    #[track_caller]
    pub unsafe fn run_cuda<T: Shared + Number, const D: usize>(
        self,
        rank: &Rank,
        field: &mut Grid<T, D>,
        stencil: &str,
    ) -> Result<()> {
        // The newline ends a trailing `//` comment in `stencil`.
        let statements = format!("const auto& u = fields[0]; next[0] = ({stencil}\n);");
        // SAFETY: the caller guarantees that the expression is safe, and the code around it writes only `next`.
        unsafe { self.on_gpu([field], []).run(rank, &statements) }
    }
}

impl<
    'a,
    T: Shared + Number,
    const D: usize,
    const R0: usize,
    const R1: usize,
    const R2: usize,
    const FIELDS: usize,
    const CONSTANTS: usize,
> Plan<'a, T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS, CudaCode>
{
    /// Adds constants and `__device__` functions that the stencil, the rules and the measures can use. In all of this
    /// code, `T` is the cell type. Local.
    pub fn declare(mut self, declarations: &str) -> Self {
        self.code.declarations.push_str(declarations);
        self.code.declarations.push('\n');
        self
    }

    /// Like `rule` on the host, but `rule` consists of statements like those of the stencil. Local.
    #[track_caller]
    pub fn rule(mut self, region: [Range<usize>; D], rule: &str) -> Self {
        self.add_rule_region(region);
        self.code.rules.push(rule.into());
        self
    }

    /// Like `reduce` on the host, but `measure` is an expression in `before[field]`, `after[field]`,
    /// `constants[constant]`, `position[axis]` and `step`. Local.
    pub fn reduce(
        mut self,
        operation: Reduction,
        is_active_at: impl Fn(usize) -> bool + 'a,
        results: &'a mut Vec<f64>,
        measure: &str,
    ) -> Self {
        self.add_reduction(operation, is_active_at, results);
        self.code.measures.push(measure.into());
        self
    }

    /// Runs the sweep. Collective, and a phase.
    ///
    /// `stencil` consists of CUDA C++ statements that assign to `next[field]`, which initially holds the cell's value.
    /// They read `fields[field](dr, dc)` and `constants[constant](dr, dc)`, and are otherwise like the expression of
    /// [`Sweep::run_cuda`].
    ///
    /// # Safety
    ///
    /// The plan's CUDA code must access only its own variables and those named here, within their bounds and the
    /// radius. Near the border of a thread block, the stencil and the rules are also evaluated on arbitrary values, and
    /// those results are discarded.
    ///
    /// # Errors
    ///
    /// As on the host, or if the CUDA code does not compile.
    #[track_caller]
    pub unsafe fn run(mut self, rank: &Rank, stencil: &str) -> Result<()> {
        let schedule = self.build_schedule(rank, Device::Gpu, Ok(None))?;
        let local_region = self.get_first_field().window.get_local_region();
        let compilation = SweepKernels::new::<T, D, FIELDS, CONSTANTS>(&schedule, local_region, stencil, &self.code);
        let kernels =
            rank.propagate_error(call!("sweep compilation of {:?} with {:?}", stencil, self.code), compilation)?;
        let with_backend = |operations: &StepOperations<T, FIELDS>, _: &CudaCode, run_backend: RunBackendFn| {
            run_backend(&GpuSweepBackend::<T, FIELDS, CONSTANTS> { kernels, operations })
        };
        // SAFETY: `sweep-in-bounds`; the schedule and the kernels were built from this plan.
        unsafe { self.execute_schedule(rank, &schedule, with_backend) };
        Ok(())
    }
}
