//! Receives responses, and matches them to calls by sequence number.
//!
//! A *lane* is an ordered queue of remote calls between two ranks, whose responses arrive in a ring buffer (*mailbox*)
//! in the order of the requests. Its *sibling* is the other of the two lanes (priority and bulk) for calls from outside
//! a handler. A *fence* suspends a lane until the server has handled earlier calls in its sibling.

use std::sync::atomic::Ordering::Relaxed;

use super::lane::CallerLane;
use super::{CallId, RpcCaller};
use crate::rpc::hints::Hints;
use crate::util::sync::lock;
use crate::util::sync::try_lock;

impl RpcCaller {
    /// Buffers all responses that have arrived in the lane at `lane_index` and in its sibling, unless they are locked.
    ///
    /// A blocked caller must do this to avoid deadlock: a server handles no more requests from a lane whose response
    /// mailbox is full, nor from a lane that is fenced behind such a lane.
    pub(super) fn drain_responses(&self, lane_index: usize) {
        let drain_lane = |lane: &CallerLane| {
            if let Some(mut incoming) = try_lock(&lane.incoming) {
                incoming.buffer_responses_until(&self.mailboxes, u64::MAX);
            }
        };
        drain_lane(&self.lanes[lane_index]);
        if let Some(sibling) = self.get_sibling(lane_index) {
            drain_lane(sibling);
        }
    }

    /// Consumes the response to `call_id` and returns `decode(label, payload)`, or `None` if it has not arrived.
    #[inline]
    pub fn poll_response<R>(&self, call_id: CallId, decode: impl FnOnce(u32, &[u8]) -> R) -> Option<R> {
        let CallId { lane_index, sequence_number } = call_id;
        let lane = &self.lanes[lane_index];
        let incoming = &mut *lock(&lane.incoming);
        if incoming.response_count < lane.fenced_response_count.load(Relaxed) {
            // This lane is locked, so only its sibling is drained.
            self.drain_responses(lane_index);
        }
        incoming.buffer_responses_until(&self.mailboxes, sequence_number);
        if incoming.response_count > sequence_number {
            let response = incoming.buffered_responses.remove(&sequence_number)?;
            return Some(decode(response.label, &response.payload));
        }
        if incoming.response_count < sequence_number {
            return None;
        }
        while !incoming.receiver.has_message() {
            if !incoming.receiver.read_frame(&self.mailboxes) {
                return None;
            }
        }
        incoming.receiver.consume_message(|label, payload| {
            incoming.response_count += 1;
            decode(label, payload)
        })
    }

    /// Like `poll_response`, but waits for the response. `hints` select the wait policy.
    #[inline]
    pub fn wait_for_response<R>(&self, call_id: CallId, hints: Hints, decode: impl Fn(u32, &[u8]) -> R) -> R {
        let mut result = None;
        self.wait_until(hints, || {
            result = self.poll_response(call_id, &decode);
            result.is_some()
        });
        result.expect("the wait ends only when the response has been decoded")
    }

    /// Drops the response to `call_id`, now or when it arrives.
    pub fn discard_response(&self, CallId { lane_index, sequence_number }: CallId) {
        let mut incoming = lock(&self.lanes[lane_index].incoming);
        if incoming.response_count > sequence_number {
            incoming.buffered_responses.remove(&sequence_number);
        } else {
            incoming.discarded_sequence_numbers.insert(sequence_number);
        }
    }
}
