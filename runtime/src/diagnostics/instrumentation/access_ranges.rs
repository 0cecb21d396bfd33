//! Enumerates the contiguous byte ranges of a segment that a request accesses, for the race checker.
//!
//! A segment is collectively allocated memory, like an MPI window, and a request is a one-sided operation on it. A run
//! is a contiguous range of bytes. A shape or a block repeats a run along strided axes.

use std::ops::Range;

use crate::rma::AccessRequest;
use crate::types::index_list::OffsetList;
use crate::types::transfer_shape::{StridedAxis, StridedBlock, TransferShape};

/// Calls `visit` with each range that `request` accesses, if its address is at `base_offset`. Signals have no ranges.
pub fn for_each_accessed_range(base_offset: usize, request: &AccessRequest, mut visit: impl FnMut(Range<usize>)) {
    match *request {
        AccessRequest::Gather { offsets, block, .. } => for_each_listed_run(base_offset, offsets, block, &mut visit),
        AccessRequest::Scatter(list) | AccessRequest::Atomic { list, .. } => {
            let block = StridedBlock::from_element_size(list.element_size);
            for_each_listed_run(base_offset, list.offsets, block, &mut visit)
        }
        AccessRequest::Put { shape, .. } | AccessRequest::StartDeviceCopy { shape, .. } => {
            for_each_run(base_offset, shape, |axis| axis.destination_stride, &mut visit)
        }
        AccessRequest::Get { shape, .. } => for_each_run(base_offset, shape, |axis| axis.source_stride, &mut visit),
        AccessRequest::Synchronize | AccessRequest::AddSignal { .. } | AccessRequest::PutWithSignal { .. } => {}
    }
}

/// Visits the runs of one `block` at each of `offsets`.
fn for_each_listed_run(
    base_offset: usize,
    offsets: OffsetList,
    block: StridedBlock,
    visit: &mut impl FnMut(Range<usize>),
) {
    let shape = block.to_shape();
    // The pointers only carry offsets, and are never dereferenced.
    offsets.for_each_address(std::ptr::without_provenance_mut(base_offset), |_, address| {
        for_each_run(address.addr(), &shape, |axis| axis.source_stride, visit)
    })
}

/// Visits the contiguous runs of `shape`. `get_stride` selects the source or the destination side of the transfer.
fn for_each_run(
    base_offset: usize,
    shape: &TransferShape,
    get_stride: fn(&StridedAxis) -> isize,
    visit: &mut impl FnMut(Range<usize>),
) {
    if shape.run_bytes == 0 {
        return;
    }
    let iter_offsets = |axis: &StridedAxis, start_offset: usize| {
        let stride = get_stride(axis);
        (0..axis.count as isize).map(move |index| start_offset.wrapping_add_signed(index.wrapping_mul(stride)))
    };
    let [outer_axis, middle_axis, inner_axis] = &shape.axes;
    for plane_offset in iter_offsets(outer_axis, base_offset) {
        for row_offset in iter_offsets(middle_axis, plane_offset) {
            for run_offset in iter_offsets(inner_axis, row_offset) {
                visit(run_offset..run_offset + shape.run_bytes);
            }
        }
    }
}
