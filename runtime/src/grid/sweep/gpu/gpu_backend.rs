//! Runs a round on the GPU, as a sequence of passes.
//!
//! A pass is one traversal of the tile by the kernel in `sweep.cu`. It reads one buffer of each field, takes one or
//! more steps, and writes the other buffer. Sources, probes and reductions are applied between passes.
//!
//! A round is one halo exchange and the time steps that follow it. A tile is the box of cells that one rank owns.
//! Fields are the grids that a sweep updates, and constants those that it only reads. Sources modify single cells after
//! each step, and probes record them. A measure computes each cell's term of a reduction.

use std::array::from_fn;
use std::ops::Range;

use super::cuda_source::SweepKernels;
use super::kernel_arguments::{KernelInputs, MeasureKernelArguments, SweepKernelArguments};
use super::point_transfer::apply_point_operations;
use crate::device::{GpuQueue, Kernel};
use crate::error::Result;
use crate::grid::coordinates::Coordinates;
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::{SweepBackend, SweepBuffers};
use crate::grid::sweep::plan::StepOperations;
use crate::grid::sweep::reduction::{Reduction, ReductionState};
use crate::grid::sweep::schedule::{SweepRound, SweepSchedule};
use crate::types::plain::Number;

/// On fewer cells, a pass takes less time than the extra launches that overlapping it with the exchange needs.
const MIN_OVERLAPPED_CELLS: usize = 1 << 21;
/// A thread block traverses a range of planes. Short ranges give enough blocks to occupy the GPU, and long ones
/// amortise the cost of filling a block's pipeline.
const TARGET_BLOCKS_PER_MULTIPROCESSOR: usize = 32;
const MIN_PLANES_PER_BLOCK: usize = 32;
const MAX_PLANES_PER_BLOCK: usize = 1 << 20;
const MEASURE_THREADS_PER_BLOCK: usize = 128;

pub struct GpuSweepBackend<'a, 'plan, T, const FIELDS: usize, const CONSTANTS: usize> {
    pub kernels: SweepKernels,
    pub operations: &'a StepOperations<'plan, T, FIELDS>,
}

/// One pass of a round. The `unsafe` methods that take one require its `round` and `buffers` to be the arguments of
/// `run_round`, so that they satisfy rule `sweep-in-bounds`.
struct Pass<'a> {
    round: &'a SweepRound<'a>,
    buffers: &'a SweepBuffers,
    source_buffer: usize,
    steps: Range<usize>,
}

impl Pass<'_> {
    /// The cells that must have valid values after this pass.
    fn compute_valid_extent(&self) -> Extent {
        self.round.compute_valid_extent(self.steps.end - self.round.steps.start)
    }

    fn get_input_addresses<T, const FIELDS: usize, const CONSTANTS: usize>(
        &self,
        position: Coordinates,
    ) -> KernelInputs<T, FIELDS, CONSTANTS> {
        KernelInputs {
            fields: self.buffers.get_field_addresses(self.source_buffer, position),
            constants: self.buffers.get_constant_addresses(position),
        }
    }

    fn get_output_addresses<T, const FIELDS: usize>(&self, position: Coordinates) -> [*mut T; FIELDS] {
        self.buffers.get_field_addresses(1 - self.source_buffer, position)
    }
}

impl<T: Number, const FIELDS: usize, const CONSTANTS: usize> GpuSweepBackend<'_, '_, T, FIELDS, CONSTANTS> {
    /// A step with a reduction gets a pass of its own, because the measure reads the values before and after it.
    fn split_into_passes<'a>(&self, round: &'a SweepRound, buffers: &'a SweepBuffers) -> Vec<Pass<'a>> {
        let is_measured = |step| self.operations.reductions.iter().any(|reduction| (reduction.is_active_at)(step));
        let mut passes: Vec<Pass> = Vec::new();
        for step in round.steps.clone() {
            if let Some(Pass { steps, .. }) = passes.last_mut()
                && steps.len() < self.kernels.block_shape.step_count
                && !is_measured(steps.start)
                && !is_measured(step)
            {
                steps.end += 1;
            } else {
                passes.push(Pass { round, buffers, source_buffer: passes.len() % 2, steps: step..step + 1 });
            }
        }
        passes
    }

    /// Returns the cells that the first pass of `round` can compute without the halo cells of other ranks.
    fn compute_core_extent(&self, round: &SweepRound) -> Extent {
        let SweepSchedule { geometry, layout, radius, .. } = round.schedule;
        let margin = from_fn(|axis| if geometry.tile_counts[axis] > 1 { radius[axis] } else { 0 });
        let shrunk_tile = layout.tile.expand_by(margin, -(self.kernels.block_shape.step_count as isize));
        let valid = round.compute_valid_extent(1);
        Extent::from_fn(|axis| if margin[axis] > 0 { shrunk_tile.get_range(axis) } else { valid.get_range(axis) })
    }

    /// Enqueues the kernel for those cells of `pass` that are in `bounds`.
    unsafe fn launch_pass(&self, pass: &Pass, bounds: &Extent) -> Result<()> {
        let SweepSchedule { geometry, layout, radius, updated_extent, .. } = pass.round.schedule;
        let SweepKernels { queue, block_shape, sweep_kernel, .. } = &self.kernels;
        let output_extent = pass.compute_valid_extent().intersect(bounds);
        if layout.tile.is_empty() || output_extent.is_empty() {
            return Ok(());
        }
        let [plane_count, row_count, column_count] = output_extent.get_lengths();
        let [rows_per_block, columns_per_block] = block_shape.compute_output_size(*radius);
        let block_counts = [row_count.div_ceil(rows_per_block), column_count.div_ceil(columns_per_block)];
        let blocks_per_plane = block_counts[0] * block_counts[1];
        let target_block_count = TARGET_BLOCKS_PER_MULTIPROCESSOR * queue.stream.device.multiprocessor_count;
        let planes_per_block = plane_count
            .div_ceil(target_block_count.div_ceil(blocks_per_plane))
            .clamp(MIN_PLANES_PER_BLOCK, MAX_PLANES_PER_BLOCK);
        let block_count = plane_count.div_ceil(planes_per_block) * blocks_per_plane;
        let step_count = pass.steps.len();
        let arguments = SweepKernelArguments::<T, FIELDS, CONSTANTS> {
            inputs: pass.get_input_addresses(output_extent.start),
            outputs: pass.get_output_addresses(output_extent.start),
            strides: layout.get_outer_strides(),
            grid_size: geometry.size,
            output_extent,
            updated_extent: output_extent.expand_by(*radius, step_count as isize - 1).intersect(updated_extent),
            readable_extent: output_extent
                .expand_by(*radius, step_count as isize)
                .intersect(&geometry.compute_domain()),
            block_counts,
            planes_per_block,
            step_count,
            first_step: pass.steps.start,
        };
        // SAFETY: `sweep-in-bounds` holds for the extents, and `gpu-memory-lifetime` because every round is awaited.
        // `arguments` is the kernel's parameter, and the caller of `Plan::run` guarantees that the user's code is safe.
        unsafe { queue.stream.launch(*sweep_kernel, block_count, block_shape.get_thread_count(), arguments) }
    }

    /// Adds the terms of the tile's cells to `reduction`, after a `pass` of a single step.
    unsafe fn measure_tile(&self, pass: &Pass, reduction: &ReductionState, kernel: Kernel) -> Result<()> {
        let queue = &self.kernels.queue;
        let layout = &pass.buffers.layout;
        let step = pass.steps.start;
        // An exact sum needs every term, so each thread gets one cell. Otherwise a thread returns only its extremum.
        let cell_count = layout.tile.count_cells();
        let cells_per_launch =
            if reduction.operation == Reduction::Sum { GpuQueue::MAX_PARTIAL_RESULTS } else { cell_count };
        for first_cell in (0..cell_count).step_by(cells_per_launch) {
            let end_cell = cell_count.min(first_cell + cells_per_launch);
            let thread_count = GpuQueue::MAX_PARTIAL_RESULTS.min(end_cell - first_cell);
            let launch_kernel = |terms| {
                let arguments = MeasureKernelArguments::<T, FIELDS, CONSTANTS> {
                    before: pass.get_input_addresses(layout.tile.start),
                    after: pass.get_output_addresses(layout.tile.start),
                    terms,
                    strides: layout.get_outer_strides(),
                    tile: layout.tile,
                    first_cell,
                    end_cell,
                    thread_count,
                    step,
                    sign: reduction.get_sign(),
                };
                let block_count = thread_count.div_ceil(MEASURE_THREADS_PER_BLOCK);
                // SAFETY: `sweep-in-bounds`; the kernel reads only the tile. Otherwise as in `launch_pass`.
                unsafe { queue.stream.launch(kernel, block_count, MEASURE_THREADS_PER_BLOCK, arguments) }
            };
            // SAFETY: `gpu-memory-lifetime`; each of the `thread_count` threads writes one term.
            let terms = unsafe { queue.collect_partial_results(thread_count, launch_kernel)? };
            reduction.add_terms(step, &terms);
        }
        Ok(())
    }

    /// Enqueues `pass` for each box of `bounds`, and then applies the point operations and the reductions.
    unsafe fn complete_pass(&self, pass: &Pass, bounds: &[Extent]) -> Result<()> {
        // SAFETY: `sweep-in-bounds`, which the caller guarantees for `pass`.
        unsafe {
            for extent in bounds {
                self.launch_pass(pass, extent)?;
            }
            if self.operations.points.has_local_points() {
                let Pass { buffers, source_buffer, steps, .. } = pass;
                let points = &self.operations.points;
                let extent = pass.compute_valid_extent();
                apply_point_operations(&self.kernels.queue, points, buffers, 1 - source_buffer, steps.start, extent)?;
            }
            for (reduction, &kernel) in self.operations.reductions.iter().zip(&self.kernels.measure_kernels) {
                if (reduction.is_active_at)(pass.steps.start) {
                    self.measure_tile(pass, reduction, kernel)?;
                }
            }
        }
        Ok(())
    }
}

impl<T: Number, const FIELDS: usize, const CONSTANTS: usize> SweepBackend
    for GpuSweepBackend<'_, '_, T, FIELDS, CONSTANTS>
{
    unsafe fn run_round(&self, round: &SweepRound, buffers: &SweepBuffers, receive_halos: &mut dyn FnMut()) -> usize {
        let abort_on_error = |result| self.kernels.job.unwrap_or_abort(self.kernels.rank, result);
        let passes = self.split_into_passes(round, buffers);
        let round_extent = round.compute_valid_extent(1);
        // On a large tile, the first pass computes the core while the halos arrive.
        let core = self.compute_core_extent(round);
        let overlaps_exchange = core.count_cells() >= MIN_OVERLAPPED_CELLS;
        if overlaps_exchange {
            // SAFETY: `sweep-in-bounds`, which the caller guarantees.
            abort_on_error(unsafe { self.launch_pass(&passes[0], &core) });
        }
        receive_halos();
        if !buffers.layout.tile.is_empty() {
            for (index, pass) in passes.iter().enumerate() {
                let is_core_done = overlaps_exchange && index == 0;
                let remaining = if is_core_done { round_extent.subtract_extent(&core) } else { vec![round_extent] };
                // SAFETY: `sweep-in-bounds`, which the caller guarantees.
                abort_on_error(unsafe { self.complete_pass(pass, &remaining) });
            }
        }
        // Each pass alternates the buffers, so an odd count leaves the values in buffer 1.
        passes.len() % 2
    }
}
