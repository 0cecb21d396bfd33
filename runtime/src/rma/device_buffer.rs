//! `DeviceBuffer`: a borrowed, contiguous sequence of elements in the caller's own GPU memory.
//!
//! `with_span` presents it as a `MemoryRegion`, the type that describes shared memory, so that the same copies apply.

use std::ops::Range;
use std::sync::Arc;

use super::{GlobalSpan, MemoryRegion, Worker};
use crate::device::{GpuQueue, UserStream};
use crate::error::Result;

/// A user's GPU buffer. Its earlier uses are complete once `stream` is idle.
pub struct DeviceBuffer<'a, T> {
    base: *mut T,
    count: usize,
    stream: &'a dyn UserStream,
}

impl<'a, T> DeviceBuffer<'a, T> {
    /// # Safety
    /// `base` must point to `count` elements on the GPU of `stream`. They must be borrowed for `'a`, mutably if the
    /// buffer is a destination.
    pub unsafe fn from_raw_parts(base: *mut T, count: usize, stream: &'a dyn UserStream) -> Self {
        Self { base, count, stream }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Returns the device address of the first element.
    pub fn get_address(&self) -> *mut T {
        self.base
    }

    pub fn get_stream(&self) -> &'a dyn UserStream {
        self.stream
    }

    /// Borrows the elements in `range`. Panics if it is out of bounds.
    pub fn slice(&mut self, range: Range<usize>) -> DeviceBuffer<'_, T> {
        assert!(range.end <= self.count, "range {range:?} exceeds a buffer of {} elements", self.count);
        DeviceBuffer { base: self.base.wrapping_add(range.start), count: range.len(), stream: self.stream }
    }

    /// Synchronizes the stream, and calls `body` with the elements as the span of a temporary region. That region uses
    /// `preferred_queue` if the queue is on this buffer's GPU.
    pub fn with_span(
        self,
        worker: &Arc<Worker>,
        preferred_queue: Option<&Arc<GpuQueue>>,
        body: impl FnOnce(GlobalSpan),
    ) {
        let queue = worker.job.unwrap_or_abort(worker.rank, synchronize_and_select_queue(self.stream, preferred_queue));
        let size_bytes = self.count * size_of::<T>();
        // SAFETY: `gpu-memory-lifetime`; the buffer is borrowed during this call, and `body` completes its copies.
        let region = unsafe { MemoryRegion::from_device_buffer(queue, self.base.cast(), size_bytes, worker) };
        body(region.as_span())
    }
}

/// Waits until `stream` is idle, and returns a queue on its GPU.
fn synchronize_and_select_queue(
    stream: &dyn UserStream,
    preferred_queue: Option<&Arc<GpuQueue>>,
) -> Result<Arc<GpuQueue>> {
    let device = stream.synchronize_and_get_device()?;
    match preferred_queue {
        Some(queue) if queue.stream.device.ordinal == device.ordinal => Ok(queue.clone()),
        _ => GpuQueue::get_or_create(device),
    }
}
