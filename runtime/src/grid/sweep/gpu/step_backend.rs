//! Runs a sweep of `kernel!`s on the GPU, with one launch for each step.
//!
//! A round is one halo exchange and the time steps that follow it. A phase is a collective scope in which each rank has
//! exclusive access to its own cells. Sources modify single cells after each step, and probes record them.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::point_transfer::apply_point_operations;
use super::step_kernel::{StepKernel, SweepShape};
use crate::array::Shared;
use crate::collective::call;
use crate::error::{ErrorKind, Result};
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::{SweepBackend, SweepBuffers};
use crate::grid::sweep::plan::{Plan, RunBackendFn, StepOperations};
use crate::grid::sweep::schedule::{SweepRound, SweepSchedule};
use crate::grid::sweep::stencil::Radius;
use crate::job::Job;
use crate::kernel::cuda::CudaStencil;
use crate::memory::Device;
use crate::rank::Rank;
use crate::rma::{MemoryRegion, Route};

/// Applies the sources and probes to the cells of an extent, in the buffer with this index, after this step. The
/// arguments must satisfy rule `sweep-in-bounds`.
type ApplyPointsFn<'a> = &'a dyn Fn(&SweepBuffers, usize, usize, Extent) -> Result<()>;

struct StepBackend<'a> {
    kernel: &'a StepKernel,
    job: Arc<Job>,
    /// The rank's number in the job.
    rank: usize,
    apply_points: ApplyPointsFn<'a>,
}

impl<
    T: Shared,
    const D: usize,
    const R0: usize,
    const R1: usize,
    const R2: usize,
    const FIELDS: usize,
    const CONSTANTS: usize,
    Code: Default,
> Plan<'_, T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS, Code>
{
    /// Runs the sweep on GPU grids. `rules` has a kernel for each rule region, in order. Collective, and a phase.
    #[track_caller]
    pub(in crate::grid::sweep) fn run_kernels_on_gpu(
        mut self,
        rank: &Rank,
        stencil: CudaStencil,
        rules: Vec<CudaStencil>,
    ) -> Result<()> {
        let schedule = self.build_schedule(rank, Device::Gpu, Ok(None))?;
        if schedule.has_reductions {
            return Err(ErrorKind::Invalid.with_message(
                "a sweep of `kernel!`s on the GPU does not support `reduce`. Reduce the grid after the sweep, or use \
                 `on_gpu` with CUDA code",
            ));
        }
        let shape = SweepShape {
            dimension_count: D,
            field_count: FIELDS,
            grid_count: FIELDS + CONSTANTS,
            cell_bytes: size_of::<T>(),
        };
        let local_region = self.get_first_field().window.get_local_region();
        let kernel = compile_kernel(rank, local_region, &schedule, shape, stencil, rules)?;
        let job = local_region.worker.job.clone();
        let with_backend = |operations: &StepOperations<T, FIELDS>, _: &Code, run_backend: RunBackendFn| {
            let apply_points = |buffers: &SweepBuffers, buffer_index, step, extent| {
                // SAFETY: `sweep-in-bounds`, which the backend guarantees for an `ApplyPointsFn`.
                unsafe {
                    apply_point_operations(&kernel.queue, &operations.points, buffers, buffer_index, step, extent)
                }
            };
            run_backend(&StepBackend { kernel: &kernel, job, rank: rank.id_in_job(), apply_points: &apply_points })
        };
        // SAFETY: `sweep-in-bounds`; the schedule and the kernel were built from this plan.
        unsafe { self.execute_schedule(rank, &schedule, with_backend) };
        Ok(())
    }
}

/// Compiles the kernel for the GPU that holds `local_region`, which is this rank's part of a grid. Collective.
#[track_caller]
fn compile_kernel(
    rank: &Rank,
    local_region: &MemoryRegion,
    schedule: &SweepSchedule,
    shape: SweepShape,
    stencil: CudaStencil,
    rules: Vec<CudaStencil>,
) -> Result<StepKernel> {
    // This rank's part of a GPU grid is reached through its GPU queue, unless a phase has failed.
    let Route::Gpu(queue) = &local_region.route else { local_region.worker.job.unwind_or_exit() };
    let mut updates = vec![stencil];
    updates.extend(rules);
    let source_hash = FxBuildHasher.hash_one(Vec::from_iter(updates.iter().map(|update| &update.function_body)));
    let compilation = StepKernel::new(queue.clone(), schedule, shape, updates);
    rank.propagate_error(call!("sweep compilation of kernels with hash {:x}", source_hash), compilation)
}

impl SweepBackend for StepBackend<'_> {
    unsafe fn run_round(&self, round: &SweepRound, buffers: &SweepBuffers, receive_halos: &mut dyn FnMut()) -> usize {
        receive_halos();
        for (index, step) in round.steps.clone().enumerate() {
            let extent = round.compute_valid_extent(index + 1);
            if buffers.layout.tile.is_empty() || extent.is_empty() {
                continue;
            }
            let source_buffer = index % 2;
            // SAFETY: `sweep-in-bounds`, which the caller guarantees.
            let launch_result = unsafe { self.kernel.launch_step(buffers, source_buffer, step, &extent) };
            self.job.unwrap_or_abort(self.rank, launch_result);
            self.job.unwrap_or_abort(self.rank, (self.apply_points)(buffers, 1 - source_buffer, step, extent));
        }
        if let Some(message) = self.job.unwrap_or_abort(self.rank, self.kernel.find_failure()) {
            panic!("{message}");
        }
        round.steps.len() % 2
    }
}
