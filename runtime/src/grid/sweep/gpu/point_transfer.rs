//! Applies a sweep's sources and probes, which are host code, to cells on the GPU.
//!
//! Sources modify single cells after each step, and probes record them.

use crate::device::{GpuQueue, WordKernelArguments};
use crate::error::Result;
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::SweepBuffers;
use crate::grid::sweep::point_operations::PointOperations;
use crate::memory::raw_access::AtomicOp;
use crate::types::plain::{Plain, as_bytes, as_bytes_mut, create_zeroed};
use crate::types::transfer_shape::StridedBlock;

/// Copies the cells of `extent` that have sources or probes to the host, and writes back those that sources modify.
/// `step` has written them to the fields' buffer `buffer_index`.
///
/// # Safety
///
/// `buffers` must hold cells of `T`, and satisfy rule `sweep-in-bounds` for the non-empty `extent`.
pub unsafe fn apply_point_operations<T: Plain, const FIELDS: usize>(
    queue: &GpuQueue,
    operations: &PointOperations<T, FIELDS>,
    buffers: &SweepBuffers,
    buffer_index: usize,
    step: usize,
    extent: Extent,
) -> Result<()> {
    let mut points = Vec::new();
    let mut addresses: Vec<[u64; FIELDS]> = Vec::new();
    for (&position, point) in operations.iter_points_in(extent) {
        points.push(point);
        addresses.push(buffers.get_field_addresses::<T, FIELDS>(buffer_index, position).map(|address| address as u64));
    }
    let mut values = vec![create_zeroed::<[T; FIELDS]>(); points.len()];
    let element = StridedBlock::from_element_size(size_of::<T>());
    // SAFETY: `sweep-in-bounds`; each address is that of a cell of `extent`.
    unsafe { queue.gather(addresses.as_flattened(), element, as_bytes_mut(&mut values))? };

    let mut modified_addresses = Vec::new();
    let mut modified_values = Vec::new();
    for (index, point) in points.into_iter().enumerate() {
        if let Some(new_values) = operations.apply_to_point(point, step, values[index]) {
            modified_addresses.extend(addresses[index]);
            modified_values.push(new_values);
        }
    }
    // SAFETY: `sweep-in-bounds`; each address is that of a cell of `extent`.
    unsafe { scatter_cells(queue, &modified_addresses, as_bytes(&modified_values), size_of::<T>(), align_of::<T>()) }
}

/// Writes `values` to the cells at `addresses`, which must be in bounds and have `alignment`.
unsafe fn scatter_cells(
    queue: &GpuQueue,
    addresses: &[u64],
    values: &[u8],
    cell_bytes: usize,
    alignment: usize,
) -> Result<()> {
    let word_bytes = alignment.min(size_of::<u64>());
    let mut word_addresses = Vec::new();
    for &address in addresses {
        word_addresses.extend((address..address + cell_bytes as u64).step_by(word_bytes));
    }
    let mut words = Vec::new();
    for bytes in values.chunks(word_bytes) {
        let mut word = [0; size_of::<u64>()];
        word[..word_bytes].copy_from_slice(bytes);
        words.push(u64::from_le_bytes(word));
    }
    // The swap serves as a scatter, and the old values are discarded.
    let swap = WordKernelArguments {
        opcode: AtomicOp::Swap as u64,
        element_size: word_bytes,
        ..WordKernelArguments::default()
    };
    // SAFETY: `sweep-in-bounds`; each word is an aligned part of a cell.
    unsafe { queue.fetch_and_op(swap, &word_addresses, &mut words) }
}
