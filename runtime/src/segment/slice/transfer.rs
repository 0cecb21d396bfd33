//! Gets and puts of a `GlobalSlice`, and the copy between any two `TransferBuffer`s that implements them.
//!
//! A contiguous transfer on mapped memory is inlined as one `memcpy`. Any other is split by `copy_plan.rs`. The copies
//! are not bounds-checked one by one, because rules `slice-in-bounds` and `host-buffer-borrow` cover both operands once
//! their lengths are equal.
//!
//! A shared buffer is a `GlobalSlice`: evenly spaced elements on any ranks. Host and device buffers are the caller's
//! own memory. A slice is cyclic if its array's blocks are assigned to the ranks round-robin.

use super::{GlobalSlice, TransferBuffer, assert_equal_lengths};
use crate::memory::{huge_page_vec, raw_access};
use crate::rma::{CopyOperand, GlobalAddress, PendingRequests};
use crate::types::plain::Plain;
use crate::util::call_context::record_caller;

/// The size of the staging buffer for a copy between two cyclic slices that do not overlap.
const MAX_STAGING_BYTES: usize = 1 << 20;

impl<'a, T: Plain> GlobalSlice<'a, T> {
    /// Reads the elements into a new vector.
    #[track_caller]
    pub fn get(self) -> Vec<T> {
        record_caller();
        let mut values = huge_page_vec::allocate_with_capacity::<T>(self.len());
        // SAFETY: `network-buffer-lifetime`; the capacity holds the slice, and dropping the temporary `PendingRequests`
        // completes the transfer. By `plain-data` the bytes that it wrote are valid values.
        unsafe {
            self.start_transfer(values.as_mut_ptr(), size_of::<T>() as isize, false, &mut PendingRequests::default());
            values.set_len(self.len());
        }
        values
    }

    /// Writes `source` to the elements, and returns once `source` may be reused. Panics if the lengths differ.
    #[inline]
    #[track_caller]
    fn put(self, source: &[T]) {
        TransferBuffer::Shared(self).copy_from(TransferBuffer::from_slice(source));
    }

    /// Orders the earlier writes to this slice before a later update of `signal`.
    #[inline]
    pub fn fence_before_signal(self, signal: GlobalAddress) {
        self.for_each_piece(|address, _| {
            if !address.is_mapped() {
                address.fence_before_signal(signal)
            }
        });
    }

    /// Starts a put from `buffer` if `is_put`, and otherwise a get into it.
    ///
    /// # Safety
    ///
    /// `buffer` must be host memory for `self.len()` elements that are `stride_bytes` apart, and meet rule
    /// `network-buffer-lifetime`.
    #[inline]
    unsafe fn start_transfer(self, buffer: *mut T, stride_bytes: isize, is_put: bool, pending: &mut PendingRequests) {
        let buffer = CopyOperand::Direct(buffer.cast());
        self.plan_transfer(buffer, stride_bytes, is_put, &mut |destination, source, shape| {
            // SAFETY: `slice-in-bounds` for this slice, and the caller's guarantee for `buffer`.
            unsafe { destination.start_nonblocking_copy_from(source, shape, pending) }
        });
    }

    /// Copies `source`, which has the same length, and waits for the copies on GPU queues.
    fn copy_from_shared(self, source: Self) {
        assert_equal_lengths(source.len(), self.len());
        // The latest destination on a GPU queue. Consecutive copies on one queue need only one wait.
        let mut unsynchronized_destination = None::<CopyOperand>;
        let is_planned = self.plan_copy(source, &mut |destination, source, shape| {
            if let Some(queue) = destination.get_gpu_queue()
                && let Some(previous) = unsynchronized_destination.replace(destination)
                && !previous.uses_queue(queue)
            {
                previous.wait_for_copies();
            }
            // SAFETY: `slice-in-bounds`, for both slices.
            unsafe { destination.start_copy_from(source, shape) }
        });
        if !is_planned {
            return self.copy_through_staging_buffer(source);
        }
        if let Some(destination) = unsynchronized_destination {
            destination.wait_for_copies();
        }
    }

    fn copy_through_staging_buffer(self, source: Self) {
        // An overlapping source must be read completely before the first write.
        let chunk_length =
            if self.may_overlap(source) { self.len().max(1) } else { MAX_STAGING_BYTES.div_ceil(size_of::<T>()) };
        for start in (0..self.len()).step_by(chunk_length) {
            let chunk = start..self.len().min(start + chunk_length);
            self.range(chunk.clone()).put(&source.range(chunk).get());
        }
    }

    /// Calls `body` with `device_buffer` as a slice, on this slice's queue if that is on the same GPU.
    fn with_device_buffer(self, device_buffer: TransferBuffer<T>, body: &mut dyn FnMut(TransferBuffer<T>)) {
        let region = self.get_any_region();
        device_buffer.with_routed_buffer(&region.worker, region.get_gpu_queue(), body);
    }
}

impl<T: Plain> TransferBuffer<'_, T> {
    /// Copies `source` to this buffer. Panics if the lengths differ. If one is a device buffer, the other must be
    /// shared.
    #[inline(always)]
    #[track_caller]
    pub fn copy_from(self, source: TransferBuffer<T>) {
        // Two slices may overlap, which `memcpy` does not allow.
        if !matches!((&self, &source), (Self::Shared(_), TransferBuffer::Shared(_)))
            && self.len() == source.len()
            && let Some(destination_pointer) = self.as_contiguous_destination()
            && let Some(source_pointer) = source.as_contiguous_source()
        {
            let byte_count = self.len() * size_of::<T>();
            // SAFETY: `slice-in-bounds` and `host-buffer-borrow`; both operands are contiguous and equally long.
            return unsafe { raw_access::copy_contiguous(destination_pointer, source_pointer, byte_count) };
        }
        self.copy_piecewise(source)
    }

    #[inline(always)]
    fn as_contiguous_destination(&self) -> Option<*mut u8> {
        match self {
            Self::Host(buffer) if buffer.is_contiguous() => Some(buffer.as_mut_ptr().cast()),
            Self::Shared(slice) => slice.as_contiguous_ptr(),
            _ => None,
        }
    }

    #[inline(always)]
    fn as_contiguous_source(&self) -> Option<*const u8> {
        match self {
            Self::Host(buffer) if buffer.is_contiguous() => Some(buffer.as_ptr().cast()),
            Self::Shared(slice) => Some(slice.as_contiguous_ptr()?),
            _ => None,
        }
    }

    #[inline(never)]
    #[track_caller]
    fn copy_piecewise(self, source: TransferBuffer<T>) {
        record_caller();
        // SAFETY: `network-buffer-lifetime`; dropping the temporary `PendingRequests` completes the transfer.
        unsafe { self.start_copy_from(source, &mut PendingRequests::default()) }
    }

    /// Like `copy_from`, but a transfer over the network may run until `pending` has completed it.
    ///
    /// # Safety
    ///
    /// A host buffer must meet rule `network-buffer-lifetime` until then.
    #[inline]
    #[track_caller]
    pub unsafe fn start_copy_from(self, source: TransferBuffer<T>, pending: &mut PendingRequests) {
        assert_equal_lengths(source.len(), self.len());
        match (self, source) {
            // SAFETY: `host-buffer-borrow`, the lengths are equal, and a put only reads the buffer.
            (Self::Shared(slice), TransferBuffer::Host(buffer)) => unsafe {
                slice.start_transfer(buffer.as_ptr().cast_mut(), buffer.get_stride_bytes(), true, pending)
            },
            // SAFETY: `host-buffer-borrow`, and the lengths are equal.
            (Self::Host(buffer), TransferBuffer::Shared(slice)) => unsafe {
                slice.start_transfer(buffer.as_mut_ptr(), buffer.get_stride_bytes(), false, pending)
            },
            (Self::Host(destination), TransferBuffer::Host(source)) => destination.copy_from(source),
            (Self::Shared(destination), TransferBuffer::Shared(source)) => destination.copy_from_shared(source),
            (Self::Shared(slice), source @ TransferBuffer::Device(_)) => {
                slice.with_device_buffer(source, &mut |source| Self::Shared(slice).copy_from(source))
            }
            (destination @ Self::Device(_), TransferBuffer::Shared(slice)) => slice
                .with_device_buffer(destination, &mut |destination| {
                    destination.copy_from(TransferBuffer::Shared(slice))
                }),
            _ => unreachable!("a device buffer is copied only to or from a slice"),
        }
    }
}
