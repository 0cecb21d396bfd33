//! Two-sided messages for collectives: an ordered byte stream between each pair of ranks, and sparse messages, whose
//! receiver does not know their senders in advance.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. A *frame* is a header and a
//! body on a link. A *topic* identifies the team or the exchange that a message belongs to.

use super::Endpoint;
use super::send::SendMode;
use crate::transport::channel::RawBuffer;
use crate::transport::wire::{FrameHeader, FrameKind, MAX_DATA_BYTES};
use crate::types::plain::Plain;
use crate::util::call_context::WaitReason;

impl Endpoint {
    /// Appends `prefix` and then `payload` to the stream to `peer`.
    pub fn send_message(&self, peer: usize, prefix: &[u8], payload: &[u8]) {
        if prefix.is_empty() && payload.is_empty() {
            return;
        }
        let send_frame = |prefix: &[u8], chunk: &[u8]| {
            let header = FrameHeader::new(FrameKind::Message);
            // SAFETY: `network-buffer-lifetime`; `chunk` is borrowed for the call, and there is no response.
            let _ = unsafe { self.send(peer, header, &[prefix], RawBuffer::from_slice(chunk), SendMode::Message) };
        };
        let mut chunks = payload.chunks(MAX_DATA_BYTES);
        send_frame(prefix, chunks.next().unwrap_or_default());
        for chunk in chunks {
            send_frame(&[], chunk);
        }
    }

    /// Returns the payload of the next message from `peer`. The message's prefix must be two words: `topic`, and the
    /// length of the payload in bytes. If the message has another topic, the call never returns.
    pub fn receive_message<T: Plain>(&self, peer: usize, topic: u64) -> Vec<T> {
        let mut payload = None;
        self.wait_with_reason(WaitReason::Collective, |state| {
            payload = state.links.get_mut(&peer).and_then(|link| link.message_stream.take_message(topic));
            payload.is_some()
        });
        payload.expect("the wait ends only once a message has arrived")
    }

    /// Appends `outgoing` to the stream to `peer`, and fills `incoming` from the stream from `peer`, like
    /// `MPI_Sendrecv`.
    pub fn send_receive(&self, peer: usize, outgoing: &[u8], incoming: &mut [u8]) {
        let destination = RawBuffer::from_mut_slice(incoming);
        if !outgoing.is_empty() {
            // This establishes the link, so that the receive can be posted on it.
            self.wait_for_link(peer, &|_| true);
        }
        // The receive is posted before the send, so that the peer's bytes need not be buffered.
        self.wait_with_reason(WaitReason::Collective, |state| {
            let Some(link) = state.links.get_mut(&peer) else { return destination.is_empty() };
            // SAFETY: `network-buffer-lifetime`; `incoming` is borrowed until the last wait has seen it filled.
            unsafe { link.message_stream.post_receive(destination) };
            // The rest of a partly buffered frame can now be received directly into `incoming`.
            link.process_frames(&*self.request_handler).unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
            true
        });
        self.send_message(peer, &[], outgoing);
        if destination.is_empty() {
            return;
        }
        self.wait_with_reason(WaitReason::Collective, |state| {
            let link = &state.links[&peer];
            !link.message_stream.has_posted_receive() && !link.is_receiving_body(FrameKind::Message)
        });
    }

    /// Sends `payload` to the `RequestHandler` of `peer`, which stores it under `topic` and `sender_rank`. This counts
    /// as a write, so a flush completes it.
    pub fn send_sparse_message(&self, peer: usize, topic: [u64; 2], sender_rank: usize, payload: &[u8]) {
        // The rank fits in the three bytes of `parameters`. The topic and the total length reuse other header fields.
        let [parameters @ .., _] = (sender_rank as u32).to_le_bytes();
        let header = FrameHeader {
            parameters,
            segment_id: topic[0],
            offset: topic[1],
            argument: payload.len() as u64,
            ..FrameHeader::new(FrameKind::SparseMessage)
        };
        for chunk in payload.chunks(MAX_DATA_BYTES) {
            // SAFETY: `network-buffer-lifetime`; `chunk` is borrowed for the call, and there is no response.
            let _ = unsafe { self.send(peer, header, &[], RawBuffer::from_slice(chunk), SendMode::Batched) };
        }
    }
}
