//! `GlobalSpan`: a safe reference to a range of bytes of a memory region, with contiguous puts and gets.
//!
//! A region is one rank's part of a shared allocation. A phase is a collective scope in which each rank has exclusive
//! access to its own part.
//!
//! Safety rule `span-in-bounds`: all the bytes of a `GlobalSpan` are inside its region. Phases exclude a span as they
//! do a `GlobalRef`.

use std::ops::RangeBounds;

use super::{AccessRequest, CopyOperand, GlobalAddress, GlobalRef, MemoryRegion};
use crate::types::index_list::{IndexList, ValueList};
use crate::types::plain::{Plain, as_bytes, as_bytes_mut};
use crate::types::transfer_shape::TransferShape;
use crate::util::bounds::check_range;

/// A contiguous range of bytes in shared memory.
#[derive(Clone, Copy)]
pub struct GlobalSpan<'a> {
    start: GlobalAddress<'a>,
    byte_count: usize,
}

impl MemoryRegion {
    /// Returns the span of the whole region.
    #[inline(always)]
    pub fn as_span(&self) -> GlobalSpan<'_> {
        GlobalSpan { start: self.get_address(0), byte_count: self.size_bytes }
    }
}

impl<'a, T: Plain> From<GlobalRef<'a, T>> for GlobalSpan<'a> {
    #[inline(always)]
    fn from(element: GlobalRef<'a, T>) -> Self {
        Self { start: element.get_address(), byte_count: size_of::<T>() }
    }
}

impl<'a> GlobalSpan<'a> {
    /// Returns the address of the first byte.
    #[inline(always)]
    pub fn get_address(self) -> GlobalAddress<'a> {
        self.start
    }

    #[inline(always)]
    pub fn get_byte_count(self) -> usize {
        self.byte_count
    }

    /// Returns the bytes in `byte_range`. Panics if it is out of bounds.
    #[inline]
    #[track_caller]
    pub fn slice(self, byte_range: impl RangeBounds<usize>) -> Self {
        let byte_range = check_range(byte_range, self.byte_count);
        Self { start: self.start.add_offset(byte_range.start), byte_count: byte_range.len() }
    }

    /// Returns the `T` at `byte_offset`. Panics unless it is inside this span and aligned.
    #[inline]
    #[track_caller]
    pub fn get_element_at<T: Plain>(self, byte_offset: usize) -> GlobalRef<'a, T> {
        let start = self.slice(byte_offset..byte_offset.wrapping_add(size_of::<T>())).start;
        assert!(start.address.cast::<T>().is_aligned(), "byte offset {byte_offset} is misaligned for the element type");
        // SAFETY: `element-in-bounds`; the bounds and the alignment were checked.
        unsafe { GlobalRef::from_address(start) }
    }

    /// Writes `values` to the start of this span, and returns once they may be reused. Panics if they do not fit.
    #[inline]
    #[track_caller]
    pub fn put<T: Plain>(self, values: &[T]) {
        let bytes = as_bytes(values);
        let destination = CopyOperand::from(self.slice(..bytes.len()).start);
        let source = CopyOperand::Direct(bytes.as_ptr().cast_mut());
        // SAFETY: `span-in-bounds`; both operands have `bytes.len()` bytes, and the source is only read.
        unsafe { destination.start_copy_from(source, &TransferShape::new_contiguous(bytes.len())) }
    }

    /// Fills `values` from the start of this span. Panics if the span is too short.
    #[inline]
    #[track_caller]
    pub fn get_into<T: Plain>(self, values: &mut [T]) {
        let bytes = as_bytes_mut(values);
        let source = CopyOperand::from(self.slice(..bytes.len()).start);
        let shape = TransferShape::new_contiguous(bytes.len());
        // SAFETY: `span-in-bounds`; both operands have `bytes.len()` bytes, and by `plain-data` any bytes are valid.
        unsafe { CopyOperand::Direct(bytes.as_mut_ptr()).start_copy_from(source, &shape) }
    }

    /// Writes a message to this span of host memory with one request. The span starts with a signal word.
    ///
    /// The request zeroes `word_to_clear`, copies `buffers` to the bytes after the signal, and then adds `amount` to
    /// the signal. Panics if the message does not fit, or if `word_to_clear` is in another region.
    #[inline]
    #[track_caller]
    pub fn put_with_signal(self, buffers: &[&[u8]], amount: u64, word_to_clear: GlobalRef<u64>) {
        let signal = self.get_element_at::<u64>(0).get_address();
        // These slices only check the bounds.
        let mut remainder = self.slice(size_of::<u64>()..);
        for buffer in buffers {
            remainder = remainder.slice(buffer.len()..);
        }
        assert!(std::ptr::eq(word_to_clear.get_region(), signal.region), "word_to_clear is in another region");
        let clear_offset = word_to_clear.get_address().get_region_offset();
        // SAFETY: `span-in-bounds`; the signal, the payload and the cleared word were checked.
        unsafe { signal.execute_request(AccessRequest::PutWithSignal { clear_offset, buffers, amount }) }
    }

    /// Writes each value of `list` at its offset in this span. Panics if an offset is out of bounds.
    #[track_caller]
    pub fn scatter(self, list: IndexList) {
        let IndexList { offsets, element_size, values } = list;
        let has_all_values = match values {
            ValueList::Explicit(bytes) => offsets.get_count().checked_mul(element_size) == Some(bytes.len()),
            ValueList::Affine(_) => element_size <= size_of::<u64>(),
        };
        assert!(has_all_values, "the index list lacks a value of {element_size} bytes for each offset");
        assert!(
            offsets.is_in_bounds_and_aligned(self.byte_count, 0..element_size as i128, 1),
            "the index list exceeds a span of {} bytes",
            self.byte_count
        );
        // SAFETY: `span-in-bounds`; the offsets and the values were checked.
        unsafe { self.start.execute_request(AccessRequest::Scatter(list)) }
    }

    /// Waits for every GPU copy that this rank has started on this span's route.
    #[inline]
    pub fn wait_for_copies(self) {
        CopyOperand::from(self.start).wait_for_copies();
    }
}
