//! `TransferBuffer`: an operand of a transfer, in host, GPU or shared memory. `transfer.rs` copies between two of them.
//!
//! A region (`MemoryRegion`) describes memory that the RMA layer can address. `Worker` is the rank's communication
//! context.

use std::ops::Range;
use std::sync::Arc;

use super::GlobalSlice;
use crate::device::GpuQueue;
use crate::rma::{DeviceBuffer, HostBuffer, Worker};
use crate::types::plain::Plain;

#[inline]
#[track_caller]
pub fn assert_equal_lengths(source_length: usize, destination_length: usize) {
    assert!(
        source_length == destination_length,
        "the source has {source_length} elements but the destination has {destination_length}"
    );
}

/// The source or the destination of a transfer.
pub enum TransferBuffer<'a, T> {
    Host(HostBuffer<'a, T>),
    Device(DeviceBuffer<'a, T>),
    Shared(GlobalSlice<'a, T>),
}

impl<'a, T: Plain> TransferBuffer<'a, T> {
    #[inline(always)]
    pub fn from_slice(values: &'a [T]) -> Self {
        Self::Host(HostBuffer::from_slice(values))
    }

    #[inline(always)]
    pub fn from_mut_slice(values: &'a mut [T]) -> Self {
        Self::Host(HostBuffer::from_mut_slice(values))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        match self {
            Self::Host(buffer) => buffer.len(),
            Self::Device(buffer) => buffer.len(),
            Self::Shared(slice) => slice.len(),
        }
    }

    /// Borrows the elements in `range`. Panics if it is out of bounds.
    pub fn slice(&mut self, range: Range<usize>) -> TransferBuffer<'_, T> {
        match self {
            Self::Host(buffer) => TransferBuffer::Host(buffer.slice(range)),
            Self::Device(buffer) => TransferBuffer::Device(buffer.slice(range)),
            Self::Shared(slice) => TransferBuffer::Shared(slice.range(range)),
        }
    }

    /// Calls `body` with this buffer. A device buffer is first synchronized, and converted to a `GlobalSlice` of a
    /// temporary region. That region uses `preferred_queue` if the queue is on the buffer's GPU.
    #[inline(never)]
    pub fn with_routed_buffer(
        self,
        worker: &Arc<Worker>,
        preferred_queue: Option<&Arc<GpuQueue>>,
        body: &mut dyn FnMut(TransferBuffer<T>),
    ) {
        let Self::Device(buffer) = self else { return body(self) };
        let length = buffer.len();
        buffer.with_span(worker, preferred_queue, |span| {
            body(TransferBuffer::Shared(GlobalSlice::from_span_prefix(span, length)))
        })
    }
}
