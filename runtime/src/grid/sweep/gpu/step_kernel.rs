//! Compiles and launches `step.cu`, which takes one step of a sweep whose stencil and rules are `kernel!`s.
//!
//! An update is the stencil or a rule. Fields are the grids that a sweep updates, and constants those that it only
//! reads.

use std::fmt::Write;
use std::iter::once;
use std::sync::Arc;

use crate::device::{DeviceAllocation, GpuQueue, Kernel};
use crate::error::Result;
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::SweepBuffers;
use crate::grid::sweep::schedule::SweepSchedule;
use crate::kernel::cuda::{CUDA_PRELUDE, CudaStencil};
use crate::types::transfer_shape::TransferShape;

const THREADS_PER_BLOCK: usize = 128;
/// The sizes of `FailureRecord` and `Update` in `step.cu`.
const FAILURE_RECORD_WORDS: usize = 7;
const UPDATE_WORDS: usize = 8;

/// The constants for which `step.cu` is compiled.
#[derive(Clone, Copy)]
pub struct SweepShape {
    pub dimension_count: usize,
    pub field_count: usize,
    pub grid_count: usize,
    pub cell_bytes: usize,
}

pub struct StepKernel {
    pub queue: Arc<GpuQueue>,
    kernel: Kernel,
    /// Holds the `SweepData` of `step.cu`, and the parameters.
    data: DeviceAllocation,
    shape: SweepShape,
    /// The stencil and then the rules.
    updates: Vec<CudaStencil>,
}

impl StepKernel {
    /// Panics if an update was generated for another shape, or reads beyond the schedule's radius.
    pub fn new(
        queue: Arc<GpuQueue>,
        schedule: &SweepSchedule,
        shape: SweepShape,
        updates: Vec<CudaStencil>,
    ) -> Result<Self> {
        assert_eq!(updates.len(), 1 + schedule.rule_regions.len(), "expected a kernel for each rule");
        for update in &updates {
            assert!(is_in_bounds(update, schedule, shape), "a kernel's signature differs from its sweep's");
        }
        // Several boundaries often have the same rule, which is then compiled only once.
        let mut function_bodies: Vec<&str> = Vec::new();
        let mut words = vec![0; FAILURE_RECORD_WORDS];
        let mut parameter_offset = FAILURE_RECORD_WORDS + updates.len() * UPDATE_WORDS;
        for (update, region) in updates.iter().zip(once(&schedule.interior).chain(&schedule.rule_regions)) {
            let existing_index = function_bodies.iter().position(|&body| body == update.function_body);
            let function_index = existing_index.unwrap_or(function_bodies.len());
            if existing_index.is_none() {
                function_bodies.push(&update.function_body);
            }
            words.extend(region.start.into_iter().chain(region.end).map(|index| index as u64));
            words.extend([function_index as u64, parameter_offset as u64]);
            parameter_offset += update.parameters.len();
        }
        for update in &updates {
            words.extend(&update.parameters);
        }

        let device = queue.stream.device;
        let kernel = device.load_kernel(&generate_source(shape, updates.len(), &function_bodies), c"farside_step")?;
        let size_bytes = size_of_val(words.as_slice());
        let data = DeviceAllocation::new(device, size_bytes)?;
        let transfer_shape = TransferShape::new_contiguous(size_bytes);
        // SAFETY: `gpu-memory-lifetime`; the call blocks, and both operands have `size_bytes` bytes.
        unsafe { queue.put(data.get_address() as *mut u8, words.as_ptr().cast(), &transfer_shape)? };
        Ok(Self { queue, kernel, data, shape, updates })
    }

    /// Enqueues `step` for the cells of `extent`, reading the fields' buffer `source_buffer` and writing their other.
    ///
    /// # Safety
    ///
    /// `buffers` must belong to the schedule given to `new`, and satisfy rule `sweep-in-bounds` for the non-empty
    /// `extent`.
    pub unsafe fn launch_step(
        &self,
        buffers: &SweepBuffers,
        source_buffer: usize,
        step: usize,
        extent: &Extent,
    ) -> Result<()> {
        // The members of `StepArguments`, in order.
        let mut arguments = vec![self.data.get_address(), step as u64];
        arguments.extend(extent.start.map(|index| index as u64));
        arguments.extend(extent.get_lengths().map(|length| length as u64));
        arguments.extend(buffers.grid_size.map(|size| size as u64));
        arguments.extend(buffers.layout.get_outer_strides().map(|stride| stride as u64));
        let byte_offset = buffers.layout.compute_offset(extent.start) * self.shape.cell_bytes;
        for bases in [&buffers.fields[source_buffer], &buffers.constants, &buffers.fields[1 - source_buffer]] {
            arguments.extend(bases.iter().map(|base| base.wrapping_add(byte_offset) as u64));
        }
        let block_count = extent.count_cells().div_ceil(THREADS_PER_BLOCK);
        // SAFETY: `sweep-in-bounds`, as `new` checked the updates' accesses. `gpu-memory-lifetime`, as `drop` waits.
        unsafe { self.queue.stream.launch_with_words(self.kernel, block_count, THREADS_PER_BLOCK, &mut arguments) }
    }

    /// Waits for the enqueued steps if they can fail, and describes a failure of the earliest one that did.
    pub fn find_failure(&self) -> Result<Option<String>> {
        if self.updates.iter().all(|update| update.failures.is_empty()) {
            return Ok(None);
        }
        let mut record = [0_usize; FAILURE_RECORD_WORDS];
        let transfer_shape = TransferShape::new_contiguous(size_of_val(&record));
        // SAFETY: `gpu-memory-lifetime`; the call blocks, and `data` starts with the record.
        unsafe { self.queue.get(record.as_mut_ptr().cast(), self.data.get_address() as *const u8, &transfer_shape)? };
        let [is_set, update_index, failure_index, step, position @ ..] = record;
        if is_set == 0 {
            return Ok(None);
        }
        let (message, location) = self.updates[update_index].failures[failure_index];
        let position = &position[..self.shape.dimension_count];
        Ok(Some(format!("a kernel failed at cell {position:?} in step {step}: {message} (at {location})")))
    }
}

impl Drop for StepKernel {
    fn drop(&mut self) {
        // After a failure of the job, a step that reads `data` may still be enqueued.
        let _ = self.queue.stream.synchronize();
    }
}

fn is_in_bounds(update: &CudaStencil, schedule: &SweepSchedule, shape: SweepShape) -> bool {
    let [plane_radius, row_radius, column_radius] = schedule.radius;
    let radius = match shape.dimension_count {
        1 => [column_radius, 0, 0],
        2 => [plane_radius, column_radius, 0],
        _ => [plane_radius, row_radius, column_radius],
    };
    let are_reads_in_bounds = update
        .reads
        .iter()
        .all(|read| read.grid < shape.grid_count && (0..3).all(|axis| read.offset[axis].abs() <= radius[axis]));
    are_reads_in_bounds && update.field_count == shape.field_count && update.cell_bytes == shape.cell_bytes
}

fn generate_source(shape: SweepShape, update_count: usize, function_bodies: &[&str]) -> String {
    let SweepShape { dimension_count, field_count, grid_count, cell_bytes } = shape;
    let mut cases = String::new();
    for (index, body) in function_bodies.iter().enumerate() {
        // A default case spares a single function the dispatch.
        let label = if index == 0 { "default".to_owned() } else { format!("case {index}") };
        let _ = writeln!(cases, "{label}: {{\n{body}}}");
    }
    format!(
        "namespace farside {{\n{CUDA_PRELUDE}\
         constexpr int DIMENSION_COUNT = {dimension_count}, FIELD_COUNT = {field_count}, GRID_COUNT = {grid_count};\n\
         constexpr int UPDATE_COUNT = {update_count}, THREADS_PER_BLOCK = {THREADS_PER_BLOCK};\n\
         constexpr i64 CELL_BYTES = {cell_bytes};\n{}\
         __device__ __forceinline__ int call_update_function(u64 function_index, const Cell& cell, \
         const u64* parameters) {{\nswitch (function_index) {{\n{cases}}}\n}}\n}}\n",
        include_str!("step.cu")
    )
}
