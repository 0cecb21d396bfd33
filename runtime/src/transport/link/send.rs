//! A link's send path: queues frames, batches small writes into one frame, and passes the queue to the channel.
//!
//! A *link* is a rank's connection to one peer. Its *channel* is the byte stream, a socket or an RDMA queue pair, that
//! carries its *frames* (a header and a body). A *batch* holds writes with one opcode to one *segment* (a collective
//! allocation), each a *record* of an offset and a value.

use std::io;

use super::{Link, MIN_ZERO_COPY_BYTES, OpenBatch};
use crate::transport::channel::RawBuffer;
use crate::transport::wire::{FrameHeader, FrameKind, HEADER_BYTES};
use crate::types::plain::as_bytes;

impl Link {
    #[inline]
    pub fn count_unsent_bytes(&self) -> usize {
        self.send_queue.len()
    }

    /// Whether a request before the latest one still awaits its response.
    #[inline]
    pub fn has_earlier_request(&self) -> bool {
        self.response_buffers.len() > 1
    }

    /// Records that the next queued frame has a response, which is written to `destination`. Returns the value that
    /// `response_count` has once that response has arrived.
    ///
    /// # Safety
    /// `destination` must stay writable until then (rule `network-buffer-lifetime`).
    pub unsafe fn expect_response(&mut self, destination: RawBuffer) -> u64 {
        self.response_buffers.push_back(destination);
        self.pending_response_bytes += destination.len();
        self.request_count += 1;
        self.request_count
    }

    /// Queues a frame whose body is the slices of `prefix` followed by `payload`. A large payload is passed to the
    /// channel at once, and only the part that the channel does not accept is copied.
    ///
    /// # Safety
    /// `payload` must be readable during the call (rule `network-buffer-lifetime`).
    #[inline]
    pub unsafe fn enqueue_frame(
        &mut self,
        header: FrameHeader,
        prefix: &[&[u8]],
        mut payload: RawBuffer,
    ) -> io::Result<()> {
        self.end_batch();
        let body_length = prefix.iter().map(|slice| slice.len()).sum::<usize>() + payload.len();
        self.send_queue.push_fixed_size(&FrameHeader { body_length, ..header }.encode());
        for slice in prefix {
            self.send_queue.push_parts(&[slice]);
        }
        if payload.len() >= MIN_ZERO_COPY_BYTES {
            // SAFETY: `network-buffer-lifetime`; the caller keeps `payload` readable.
            let sent_bytes = unsafe { self.send_queued_with(payload) }?;
            payload = payload.skip_bytes(sent_bytes);
        }
        // SAFETY: `network-buffer-lifetime`; the caller keeps `payload` readable.
        unsafe { self.send_queue.push_raw(payload.as_ptr(), payload.len()) };
        Ok(())
    }

    #[inline]
    pub(super) fn enqueue_empty_frame(&mut self, kind: FrameKind) -> io::Result<()> {
        // SAFETY: `network-buffer-lifetime`; the payload is empty.
        unsafe { self.enqueue_frame(FrameHeader::new(kind), &[], RawBuffer::EMPTY) }
    }

    /// Queues a write of at least `MIN_ZERO_COPY_BYTES`. It requests an acknowledgement if a flush is likely to follow.
    ///
    /// # Safety
    /// As for `enqueue_frame`.
    pub unsafe fn enqueue_large_write(
        &mut self,
        header: FrameHeader,
        prefix: &[&[u8]],
        payload: RawBuffer,
    ) -> io::Result<()> {
        let requests_ack = self.write_tracker.record_large_write(self.request_count + 1);
        if requests_ack {
            // SAFETY: `network-buffer-lifetime`; the destination is empty.
            unsafe { self.expect_response(RawBuffer::EMPTY) };
        }
        // SAFETY: `network-buffer-lifetime`; the caller keeps `payload` readable.
        unsafe { self.enqueue_frame(FrameHeader { requests_ack, ..header }, prefix, payload) }
    }

    #[inline]
    pub fn has_open_batch(&self, segment_id: u64, opcode: [u8; 4]) -> bool {
        self.open_batch
            .as_ref()
            .is_some_and(|batch| batch.header.segment_id == segment_id && batch.header.get_opcode() == opcode)
    }

    /// Opens a batch with `header`, unless the open batch has the same segment and opcode.
    pub fn begin_batch(&mut self, header: FrameHeader) {
        if !self.has_open_batch(header.segment_id, header.get_opcode()) {
            self.end_batch();
            self.open_batch = Some(OpenBatch { header, header_offset: self.send_queue.len() });
            self.send_queue.push_fixed_size(&[0; HEADER_BYTES]);
        }
    }

    /// Appends `record` to the batch, which must be open.
    #[inline]
    pub fn append_record(&mut self, record: [u64; 2]) {
        self.send_queue.push_fixed_size(as_bytes(&record));
    }

    /// Closes the open batch, if there is one, by writing its header with the final length.
    fn end_batch(&mut self) {
        if let Some(OpenBatch { header, header_offset }) = self.open_batch.take() {
            let frame = &mut self.send_queue.as_mut_slice()[header_offset..];
            let header = FrameHeader { body_length: frame.len() - HEADER_BYTES, ..header };
            frame[..HEADER_BYTES].copy_from_slice(&header.encode());
        }
    }

    /// Sends as much of the queue as the channel accepts.
    pub fn send_queued(&mut self) -> io::Result<()> {
        if self.count_unsent_bytes() > 0 {
            // SAFETY: `network-buffer-lifetime`; the payload is empty.
            unsafe { self.send_queued_with(RawBuffer::EMPTY) }?;
        }
        Ok(())
    }

    /// Sends the queue followed by `payload`, and returns the number of bytes of `payload` that the channel accepted.
    ///
    /// # Safety
    /// `payload` must be readable during the call.
    unsafe fn send_queued_with(&mut self, payload: RawBuffer) -> io::Result<usize> {
        self.end_batch();
        // Only a socket reports when it becomes writable, so an RDMA channel is always tried.
        if self.is_send_blocked && !self.uses_rdma() {
            return Ok(0);
        }
        let queued = RawBuffer::from_slice(self.send_queue.as_slice());
        // SAFETY: `network-buffer-lifetime`; the queue does not change during the call, and the caller keeps `payload`.
        let sent_bytes = unsafe { self.get_channel().send([queued, payload]) }?;
        self.is_send_blocked = sent_bytes < queued.len() + payload.len();
        self.send_queue.pop_front(sent_bytes.min(queued.len()));
        Ok(sent_bytes.saturating_sub(queued.len()))
    }
}
