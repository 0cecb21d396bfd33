//! The methods of `Sweep` and `Plan` for the host, where the stencil, the rules and the measures are closures.
//!
//! Fields are the grids that a sweep updates, and constants those that it only reads. A rule replaces the stencil in a
//! region, and a measure computes each cell's term of a reduction. Fixed cells are those within the stencil's radius of
//! a fixed (non-periodic) edge. A phase is a collective scope in which each rank has exclusive access to its own cells.

use std::ops::Range;

use super::cache_block::{CacheBlock, SweepStep};
use super::cpu_backend::{CpuSweepBackend, UpdateCellsFn};
use super::host_points::HostPoints;
use super::measure_loop::measure_block;
use super::stencil_runner::StencilRunner;
use super::tiling::SkewedTiling;
use crate::array::Shared;
use crate::error::Result;
use crate::grid::extent::Extent;
use crate::grid::shared_grid::Grid;
use crate::grid::sweep::backend::SweepBuffers;
use crate::grid::sweep::builder::Sweep;
use crate::grid::sweep::kernels::{AnalysedSweep, KernelAnalysis, KernelId, analyse_kernel};
use crate::grid::sweep::plan::{Plan, RunBackendFn, StepOperations};
use crate::grid::sweep::reduction::Reduction;
use crate::grid::sweep::stencil::{Near, Point, Radius, StencilFn};
use crate::kernel::description::find_kernel_type;
use crate::memory::Device;
use crate::rank::Rank;
use crate::util::simd::run_vectorised;

/// Applies a rule to a box. It has the preconditions of `UpdateCellsFn`, and only `Plan::run` calls it.
type RuleFn<'a> = Box<dyn Fn(&SweepBuffers, SweepStep, &Extent) + 'a>;
/// Like `RuleFn`, but evaluates a measure, and passes the terms in batches to its last argument.
type MeasureFn<'a> = Box<dyn Fn(&SweepBuffers, SweepStep, &Extent, &dyn Fn(&[f64])) + 'a>;

/// The rules and measures of a [`Plan`] on the host.
#[derive(Default)]
pub struct HostCode<'a> {
    rules: Vec<RuleFn<'a>>,
    /// An entry is `None` for a plain closure.
    rule_analyses: Vec<Option<Result<KernelAnalysis>>>,
    measures: Vec<MeasureFn<'a>>,
}

impl<'a, const R0: usize, const R1: usize, const R2: usize> Sweep<'a, Radius<R0, R1, R2>> {
    /// Sweeps one field. Collective, and a phase. A [`kernel!`](crate::kernel!) runs on the grid's device, and a plain
    /// closure only on the host.
    ///
    /// `stencil` returns a cell's next value. It may run more than once for a cell, and on any rank, so it must depend
    /// only on its arguments and on values that are the same on all ranks. A grid's first sweep, even one of no steps,
    /// allocates a second copy of its cells.
    ///
    /// # Errors
    ///
    /// Every rank returns the same error, with the grid unchanged, if the radius exceeds the halo, a plain closure is
    /// given a grid on the GPU, the length of a kernel's loop depends on a cell, or memory is insufficient.
    #[track_caller]
    pub fn run<T: Shared, const D: usize>(
        self,
        rank: &Rank,
        field: &mut Grid<T, D>,
        stencil: impl Fn(Point<D>, Near<T, D, Radius<R0, R1, R2>>) -> T,
    ) -> Result<()> {
        let kernel = find_kernel_type(&stencil).map(|closure_type| KernelId { closure_type, is_single_field: true });
        // Capturing by value lets the compiler load the stencil's own captures under any condition.
        self.on_host([field], []).run_stencil(
            rank,
            #[inline(always)]
            move |point, [near]: [Near<T, D, Radius<R0, R1, R2>>; 1], []: [Near<T, D, Radius<R0, R1, R2>>; 0]| {
                [stencil(point, near)]
            },
            kernel,
        )
    }

    /// Like [`run`](Self::run), for several `fields` that are updated together and `constants` that are only read.
    /// Collective, and a phase. All the grids must have been built with the same options.
    ///
    /// # Errors
    ///
    /// As for `run`, or if the options of the grids differ.
    #[track_caller]
    pub fn run_fields<T: Shared, const D: usize, const FIELDS: usize, const CONSTANTS: usize>(
        self,
        rank: &Rank,
        fields: [&mut Grid<T, D>; FIELDS],
        constants: [&mut Grid<T, D>; CONSTANTS],
        stencil: impl Fn(
            Point<D>,
            [Near<T, D, Radius<R0, R1, R2>>; FIELDS],
            [Near<T, D, Radius<R0, R1, R2>>; CONSTANTS],
        ) -> [T; FIELDS],
    ) -> Result<()> {
        self.on_host(fields, constants).run(rank, stencil)
    }

    /// Creates a [`Plan`] of closures, which can have boundary rules, sources, probes and reductions. Local.
    ///
    /// If its stencil and its rules are all `kernel!`s, and it has no reduction, its grids may also be on the GPU.
    pub fn on_host<'b, T: Shared, const D: usize, const FIELDS: usize, const CONSTANTS: usize>(
        self,
        fields: [&'b mut Grid<T, D>; FIELDS],
        constants: [&'b mut Grid<T, D>; CONSTANTS],
    ) -> Plan<'b, T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS, HostCode<'b>>
    where
        'a: 'b,
    {
        Plan::new(self, fields, constants)
    }
}

impl<
    'a,
    T: Shared,
    const D: usize,
    const R0: usize,
    const R1: usize,
    const R2: usize,
    const FIELDS: usize,
    const CONSTANTS: usize,
> Plan<'a, T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS, HostCode<'a>>
{
    /// Computes the next values of the cells of `region` with `rule`, overriding the stencil and earlier rules. Local.
    ///
    /// `region` may extend to a fixed edge, beyond which `rule` reads zeros. The overridden closures may still be
    /// called for these cells. Panics if `region` is out of bounds.
    #[track_caller]
    pub fn rule(
        mut self,
        region: [Range<usize>; D],
        rule: impl Fn(
            Point<D>,
            [Near<T, D, Radius<R0, R1, R2>>; FIELDS],
            [Near<T, D, Radius<R0, R1, R2>>; CONSTANTS],
        ) -> [T; FIELDS]
        + 'a,
    ) -> Self {
        self.add_rule_region(region);
        let is_on_gpu = self.get_first_field().device() == Device::Gpu;
        let kernel = find_kernel_type(&rule).map(|closure_type| KernelId { closure_type, is_single_field: false });
        self.code.rule_analyses.push(kernel.map(|kernel| analyse_kernel(kernel, is_on_gpu, &rule)));
        let runner = StencilRunner::for_rule(rule);
        self.code.rules.push(Box::new(move |buffers, step, extent| {
            // SAFETY: `sweep-in-bounds`; `run` passes a non-empty part of a block from the backend.
            unsafe { runner.update_cells(buffers, step, extent) }
        }));
        self
    }

    /// At each step for which `is_active_at(step)` is true, combines `measure` of every cell, including the fixed
    /// cells, with `operation`. Local.
    ///
    /// The arguments of `measure` are a cell's point, its fields before the step, its fields after the step, and its
    /// constants. The results are appended to `results` on every rank when the sweep ends.
    pub fn reduce(
        mut self,
        operation: Reduction,
        is_active_at: impl Fn(usize) -> bool + 'a,
        results: &'a mut Vec<f64>,
        measure: impl Fn(Point<D>, [T; FIELDS], [T; FIELDS], [T; CONSTANTS]) -> f64 + 'a,
    ) -> Self {
        self.add_reduction(operation, is_active_at, results);
        self.code.measures.push(Box::new(move |buffers, step, extent, add_terms| {
            let block = CacheBlock::new(buffers, step, extent);
            run_vectorised(
                #[inline(always)]
                // SAFETY: `block-in-bounds`; `run` passes a non-empty part of a block from the backend.
                || unsafe { measure_block(&block, &measure, add_terms) },
            )
        }));
        self
    }

    /// Runs the sweep. Collective, and a phase. `stencil` is as for [`Sweep::run_fields`].
    ///
    /// # Errors
    ///
    /// As for `run_fields`, or if a source is at a fixed cell that no rule covers.
    #[track_caller]
    pub fn run(
        self,
        rank: &Rank,
        stencil: impl Fn(
            Point<D>,
            [Near<T, D, Radius<R0, R1, R2>>; FIELDS],
            [Near<T, D, Radius<R0, R1, R2>>; CONSTANTS],
        ) -> [T; FIELDS],
    ) -> Result<()> {
        let kernel = find_kernel_type(&stencil).map(|closure_type| KernelId { closure_type, is_single_field: false });
        self.run_stencil(rank, stencil, kernel)
    }

    /// `kernel` identifies the `kernel!` that `stencil` is or calls, if any.
    #[track_caller]
    fn run_stencil(
        mut self,
        rank: &Rank,
        stencil: impl StencilFn<T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS>,
        kernel: Option<KernelId>,
    ) -> Result<()> {
        let is_on_gpu = self.get_first_field().device() == Device::Gpu;
        let mut analyses = vec![kernel.map(|kernel| analyse_kernel(kernel, is_on_gpu, &stencil))];
        analyses.append(&mut self.code.rule_analyses);
        let access = match AnalysedSweep::from_analyses(analyses) {
            AnalysedSweep::Host(access) => access,
            AnalysedSweep::Gpu(stencil, rules) => return self.run_kernels_on_gpu(rank, stencil, rules),
        };
        let schedule = self.build_schedule(rank, Device::Host, access)?;
        let tiling = SkewedTiling::new(&schedule);
        let runner = StencilRunner::new(stencil, &schedule);
        // Each rule's region, and its periodic images, clipped to the cells that this rank computes.
        let mut rule_images = Vec::new();
        for (rule_index, &region) in schedule.rule_regions.iter().enumerate() {
            rule_images.extend(schedule.list_periodic_images(region).into_iter().map(|image| (rule_index, image)));
        }
        let with_backend = |operations: &StepOperations<T, FIELDS>, code: &HostCode, run_backend: RunBackendFn| {
            let points = HostPoints::new(&operations.points, &schedule.rotation.outputs);
            let apply_stencil = |buffers: &SweepBuffers, step: SweepStep, block: &Extent| {
                // SAFETY: `sweep-in-bounds`, which the backend guarantees for every `UpdateCellsFn`.
                unsafe { runner.update_cells(buffers, step, block) }
            };
            let apply_all_operations = |buffers: &SweepBuffers, step: SweepStep, block: &Extent| {
                // SAFETY: `sweep-in-bounds`, which the backend guarantees for every `UpdateCellsFn`.
                unsafe { points.flush_block(step.number, block) };
                if let Some(extent) = block.find_overlap(&schedule.interior) {
                    apply_stencil(buffers, step, &extent);
                }
                for (rule_index, image) in &rule_images {
                    if let Some(extent) = block.find_overlap(image) {
                        code.rules[*rule_index](buffers, step, &extent);
                    }
                }
                // SAFETY: `sweep-in-bounds`, which the backend guarantees for every `UpdateCellsFn`.
                unsafe { points.apply_operations(buffers, step, block) };
                // Only the tile is measured, so that each cell contributes exactly once.
                for (reduction, measure) in operations.reductions.iter().zip(&code.measures) {
                    if (reduction.is_active_at)(step.number)
                        && let Some(extent) = block.find_overlap(&buffers.layout.tile)
                    {
                        measure(buffers, step, &extent, &|terms| reduction.add_terms(step.number, terms));
                    }
                }
            };
            let update_cells: UpdateCellsFn =
                if schedule.is_stencil_only { &apply_stencil } else { &apply_all_operations };
            // SAFETY: `sweep-in-bounds`; the backend calls this before the round's buffers change.
            let finish_round = &|next_step| unsafe { points.flush_round(next_step) };
            run_backend(&CpuSweepBackend { update_cells, finish_round, tiling })
        };
        // SAFETY: `sweep-in-bounds`; the schedule and the backend were built from this plan.
        unsafe { self.execute_schedule(rank, &schedule, with_backend) };
        Ok(())
    }
}
