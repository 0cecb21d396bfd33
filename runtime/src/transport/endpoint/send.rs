//! Sends frames and batched writes. A call waits while its link's queue is full, and `SendMode` decides when the queue
//! is passed to the channel.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. Its *channel* is the byte
//! stream, a socket or an RDMA queue pair, that carries its *frames* (a header and a body). A *batch* is one frame of
//! small writes to one *segment* (a collective allocation), each a *record* of an offset and a value.

use std::io;

use super::Endpoint;
use super::completion::CompletionToken;
use crate::transport::channel::RawBuffer;
use crate::transport::link::{Link, MIN_ZERO_COPY_BYTES};
use crate::transport::wire::{FrameHeader, FrameKind, MAX_DATA_BYTES};

/// Small frames are held until a link has queued this many bytes.
const BATCH_BYTES: usize = 32 << 10;
/// A sender waits while its link has queued this many bytes.
const MAX_QUEUED_BYTES: usize = MAX_DATA_BYTES / 2;
/// A sender waits while its link's pending responses have this many bytes.
const MAX_PENDING_RESPONSE_BYTES: usize = 4 * MAX_DATA_BYTES;

#[derive(Clone, Copy)]
pub enum SendMode {
    /// A write that may be held for more frames, until a flush or a short idle time.
    Batched,
    /// A write that is sent at once, because the peer may be waiting for it.
    Immediate,
    /// A request whose response is written to this buffer. While an earlier request is pending, it is held like a
    /// `Batched` write.
    Request(RawBuffer),
    /// Part of the message stream. It is sent at once, and a flush does not wait for it.
    Message,
}

impl SendMode {
    #[inline]
    fn is_write(self) -> bool {
        matches!(self, Self::Batched | Self::Immediate)
    }

    /// Whether `link` should send its queue, after a frame was queued in this mode.
    #[inline]
    fn should_send_now(self, link: &Link) -> bool {
        match self {
            Self::Batched => link.count_unsent_bytes() >= BATCH_BYTES,
            Self::Request(response) => {
                !link.has_earlier_request() || link.count_unsent_bytes() + response.len() >= BATCH_BYTES
            }
            Self::Immediate | Self::Message => true,
        }
    }
}

/// A large payload also waits until the channel is not blocked, so that it can be sent without a copy.
#[inline]
fn has_send_capacity(link: &Link, payload_bytes: usize) -> bool {
    link.count_unsent_bytes() < MAX_QUEUED_BYTES
        && (payload_bytes < MIN_ZERO_COPY_BYTES || !link.is_send_blocked)
        && link.pending_response_bytes < MAX_PENDING_RESPONSE_BYTES
}

impl Endpoint {
    /// Sends `peer` a frame whose body is the slices of `prefix` followed by `payload`. The token is already complete
    /// unless `mode` is a `Request`.
    ///
    /// # Safety
    /// `payload` must be readable during the call, and the buffer of a `SendMode::Request` must stay writable until the
    /// token is complete (rule `network-buffer-lifetime`).
    pub unsafe fn send(
        &self,
        peer: usize,
        header: FrameHeader,
        prefix: &[&[u8]],
        payload: RawBuffer,
        mode: SendMode,
    ) -> CompletionToken {
        self.enqueue_with_backpressure(peer, &header, payload.len(), mode, |link| {
            if matches!(mode, SendMode::Batched) && payload.len() >= MIN_ZERO_COPY_BYTES {
                // SAFETY: `network-buffer-lifetime`; the caller keeps `payload` readable.
                unsafe { link.enqueue_large_write(header, prefix, payload) }?;
                return Ok(CompletionToken::default());
            }
            let response_count = match mode {
                // SAFETY: `network-buffer-lifetime`; the caller keeps `response` until the token is complete.
                SendMode::Request(response) => unsafe { link.expect_response(response) },
                _ => 0,
            };
            // SAFETY: `network-buffer-lifetime`; the caller keeps `payload` readable.
            unsafe { link.enqueue_frame(header, prefix, payload) }?;
            Ok(CompletionToken::from_response_count(response_count))
        })
    }

    /// Appends `record` to the open batch of writes to `peer`, and never waits for capacity. Returns false if no batch
    /// with `segment_id` and `opcode` (see `FrameHeader::get_opcode`) is open, or if the batch is full.
    #[inline(always)]
    pub fn try_append_record(&self, peer: usize, segment_id: u64, opcode: [u8; 4], record: [u64; 2]) -> bool {
        let mut state = self.lock_state();
        if let Some(link) = state.links.get_mut(&peer)
            && link.has_open_batch(segment_id, opcode)
            && link.count_unsent_bytes() < BATCH_BYTES
        {
            // A peer with an open batch is already in `unsent_peers` and `unflushed_peers`.
            link.write_tracker.count_write();
            link.append_record(record);
            return true;
        }
        false
    }

    /// As `try_append_record`, but waits for capacity and opens a batch if necessary.
    pub fn append_record(&self, peer: usize, segment_id: u64, opcode: [u8; 4], record: [u64; 2]) {
        if !self.try_append_record(peer, segment_id, opcode, record) {
            self.append_to_new_batch(peer, segment_id, opcode, record);
        }
    }

    fn append_to_new_batch(&self, peer: usize, segment_id: u64, opcode: [u8; 4], record: [u64; 2]) {
        let [kind_index, parameters @ ..] = opcode;
        let kind = FrameKind::ALL[usize::from(kind_index)];
        let header = FrameHeader { segment_id, parameters, ..FrameHeader::new(kind) };
        // The payload size is 0, because a record is always copied to the queue.
        self.enqueue_with_backpressure(peer, &header, 0, SendMode::Batched, |link| {
            link.begin_batch(header);
            link.append_record(record);
            Ok(())
        });
    }

    /// Waits until the link to `peer` is established and has capacity for `payload_bytes`, and then calls `enqueue`,
    /// which queues a frame with `header`.
    #[inline(always)]
    fn enqueue_with_backpressure<Output>(
        &self,
        peer: usize,
        header: &FrameHeader,
        payload_bytes: usize,
        mode: SendMode,
        enqueue: impl FnOnce(&mut Link) -> io::Result<Output>,
    ) -> Output {
        loop {
            let mut guard = self.lock_state();
            let state = &mut *guard;
            let link = match state.links.get_mut(&peer) {
                Some(link) if has_send_capacity(link, payload_bytes) && !state.is_closed => link,
                _ => {
                    drop(guard);
                    self.wait_for_link(peer, &|link| has_send_capacity(link, payload_bytes));
                    continue;
                }
            };
            if mode.is_write() {
                if link.uses_rdma() {
                    link.write_tracker.record_frame_write(header, payload_bytes);
                }
                // `count_write` returns true for the first write since the last flush.
                if link.write_tracker.count_write() {
                    state.unflushed_peers.insert(peer);
                }
            }
            let output = enqueue(link).unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
            if mode.should_send_now(link) {
                link.send_queued().unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
            }
            if link.count_unsent_bytes() > 0 && !state.unsent_peers.contains(&peer) {
                state.unsent_peers.push(peer);
                let is_batching = !link.is_send_blocked;
                self.progress_coordinator.notify_change(is_batching);
            }
            return output;
        }
    }
}
