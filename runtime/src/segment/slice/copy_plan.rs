//! Decomposes a transfer to or from a `GlobalSlice` into strided copies, each between two single regions or buffers.
//!
//! These functions only compute addresses and shapes. Their callers execute the copies, or enqueue them on a stream.
//!
//! A region is one rank's part of a shared allocation. A piece is rows of a slice's elements that have one owner. A
//! slice is cyclic if its array's blocks are assigned to the ranks round-robin.

use std::ops::Range;

use super::{GlobalSlice, SliceStorage};
use crate::rma::CopyOperand;
use crate::types::distribution::{IndexSpan, OwnerPiece};
use crate::types::plain::Plain;
use crate::types::transfer_shape::{StridedAxis, TransferShape};

impl<'a, T: Plain> GlobalSlice<'a, T> {
    /// Calls `visit(destination, source, shape)` for each copy between this slice and `buffer`, whose elements are
    /// `buffer_stride` bytes apart. The slice is the destination if `is_put`, and otherwise the source.
    #[inline]
    pub(super) fn plan_transfer(
        self,
        buffer: CopyOperand<'a>,
        buffer_stride: isize,
        is_put: bool,
        visit: &mut impl FnMut(CopyOperand<'a>, CopyOperand<'a>, &TransferShape),
    ) {
        self.for_each_piece(|address, piece| {
            let slice_operand = CopyOperand::from(address);
            let buffer_operand = buffer.add_offset(piece.span_start as isize * buffer_stride);
            let shape = self.build_piece_shape(&piece, buffer_stride, is_put);
            if is_put {
                visit(slice_operand, buffer_operand, &shape)
            } else {
                visit(buffer_operand, slice_operand, &shape)
            }
        });
    }

    /// Returns the shape of the copy of one piece. `buffer_stride` and `is_put` are as for `plan_transfer`.
    #[inline(always)]
    pub(super) fn build_piece_shape(&self, piece: &OwnerPiece, buffer_stride: isize, is_put: bool) -> TransferShape {
        let build_axis = |count, slice_step: usize, buffer_step: usize| {
            let slice_stride = (slice_step * self.element_bytes) as isize;
            let buffer_stride = buffer_step as isize * buffer_stride;
            if is_put {
                StridedAxis { count, destination_stride: slice_stride, source_stride: buffer_stride }
            } else {
                StridedAxis { count, destination_stride: buffer_stride, source_stride: slice_stride }
            }
        };
        let rows = build_axis(piece.row_count, piece.local_pitch, piece.span_pitch);
        let columns = build_axis(piece.row_length, self.span.step, 1);
        TransferShape::new(size_of::<T>(), &[rows, columns])
    }

    /// Calls `visit(destination, source, shape)` for each copy from `source`, which has the same length, to this slice.
    ///
    /// Returns false, without any call, if the transfer needs a staging buffer: if the slices may overlap, or both are
    /// cyclic.
    pub fn plan_copy(
        self,
        source: Self,
        visit: &mut impl FnMut(CopyOperand<'a>, CopyOperand<'a>, &TransferShape),
    ) -> bool {
        if self.may_overlap(source) || (self.is_cyclic() && source.is_cyclic()) {
            return false;
        }
        // Each piece of a slice that is not cyclic is one strided run, so it can take the role of a local buffer.
        let is_put = !source.is_cyclic();
        let (buffer_side, slice_side) = if is_put { (source, self) } else { (self, source) };
        let buffer_stride = (buffer_side.span.step * buffer_side.element_bytes) as isize;
        buffer_side.for_each_piece(|address, piece| {
            let counterpart = slice_side.range(piece.span_start..piece.span_start + piece.row_length);
            counterpart.plan_transfer(address.into(), buffer_stride, is_put, visit)
        });
        true
    }

    fn is_cyclic(self) -> bool {
        matches!(self.storage, SliceStorage::Distributed(_, distribution) if distribution.is_cyclic())
    }

    /// Whether the two slices may have an element in common. False positives are possible.
    pub(super) fn may_overlap(self, other: Self) -> bool {
        let intersects = |a: Range<usize>, b: Range<usize>| a.start < b.end && b.start < a.end;
        match (self.storage, other.storage) {
            (SliceStorage::SingleOwner(base), SliceStorage::SingleOwner(other_base)) => {
                base.region.owner_rank == other_base.region.owner_rank
                    && intersects(
                        self.compute_byte_extent(base.address.addr()),
                        other.compute_byte_extent(other_base.address.addr()),
                    )
            }
            (SliceStorage::Distributed(window, _), SliceStorage::Distributed(other_window, _)) => {
                window.id == other_window.id && intersects(self.compute_byte_extent(0), other.compute_byte_extent(0))
            }
            (SliceStorage::SingleOwner(base), SliceStorage::Distributed(window, _))
            | (SliceStorage::Distributed(window, _), SliceStorage::SingleOwner(base)) => {
                window.regions.get(base.region.part_index).is_some_and(|region| region.base == base.region.base)
            }
        }
    }

    /// Returns a range of addresses that contains the slice, if its storage were contiguous from `base`.
    fn compute_byte_extent(self, base: usize) -> Range<usize> {
        let IndexSpan { start, count, step } = self.span;
        base + start * self.element_bytes..base + (start + count * step) * self.element_bytes
    }
}
