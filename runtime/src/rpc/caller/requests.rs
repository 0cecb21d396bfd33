//! Selects a request's lane, and sends or batches the request.
//!
//! A call must run after its thread's earlier one-way calls to the same rank, even if those are in the sibling lane.
//! Such a call is preceded by a *fence*, at which the server suspends the lane until it has handled them.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. Its *sibling* is the other of the two lanes
//! (priority and bulk) for calls from outside a handler. A *one-way* call has no response. *Credit* is free space in
//! the receiver's ring buffer, and a *label* is the field of a message's header that identifies its function or kind.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::lane::{CallerLane, OutgoingRequests};
use super::{CallId, RpcCaller};
use crate::error::{ErrorKind, Result};
use crate::rpc::codec::{Encoder, PlainCodec, ValueCodec};
use crate::rpc::hints::{Hints, Protocol};
use crate::rpc::mailboxes::{LANE_COUNT, get_lane_depth, get_nested_lane};
use crate::rpc::message::{FENCE_LABEL, FlushScope, ONE_WAY_FLAG};
use crate::rpc::nesting::{self, MAX_CALL_DEPTH};
use crate::util::sync::lock;

/// Returns this thread's bit in `CallerLane::unfenced_threads`. Threads that share a bit only cause redundant fences.
#[inline]
fn get_thread_bit() -> u64 {
    static THREAD_COUNT: AtomicU64 = AtomicU64::new(0);
    thread_local!(static THREAD_BIT: u64 = 1 << (THREAD_COUNT.fetch_add(1, Relaxed) % u64::from(u64::BITS)));
    THREAD_BIT.with(|&bit| bit)
}

/// Increments a counter that only the holder of a lock writes, without the cost of a read-modify-write.
#[inline]
fn increment_under_lock(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

impl RpcCaller {
    /// Returns the index of the lane for a call of the function at `function_index` to `peer`, at nesting `depth`.
    #[inline]
    pub fn select_lane(&self, peer: usize, function_index: usize, depth: usize) -> Result<usize> {
        let Some(&is_server) = self.is_server_by_rank.get(peer) else {
            let rank_count = self.is_server_by_rank.len();
            return Err(
                ErrorKind::Invalid.with_message(format_args!("there is no rank {peer}: there are {rank_count} ranks"))
            );
        };
        if !is_server {
            return Err(ErrorKind::Invalid.with_message(format_args!("rank {peer} does not serve this service")));
        }
        if depth >= MAX_CALL_DEPTH {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "RPC nesting depth {} exceeds MAX_CALL_DEPTH ({MAX_CALL_DEPTH})",
                depth + 1
            )));
        }
        let lane = if depth == 0 { self.lane_by_function[function_index] } else { get_nested_lane(depth) };
        Ok(peer * LANE_COUNT + lane)
    }

    /// Sends `message` with `label`, and blocks while the lane lacks credit. If `may_batch` and `hints` select
    /// batching, the message may instead be appended to the lane's batch. The result is meaningless for a one-way call.
    #[inline]
    pub fn send_request(
        &self,
        lane_index: usize,
        label: u32,
        hints: Hints,
        message: &mut Encoder,
        may_batch: bool,
    ) -> CallId {
        let lane = &self.lanes[lane_index];
        let depth = get_lane_depth(lane_index % LANE_COUNT);
        if depth > 0 {
            nesting::wake_standby_thread(depth);
        }
        let outgoing = &mut *lock(&lane.outgoing);
        let call_id = CallId { lane_index, sequence_number: outgoing.request_count };
        let thread_bit = get_thread_bit();
        if let Some(sibling) = self.get_sibling(lane_index)
            && sibling.unfenced_threads.load(Relaxed) & thread_bit != 0
        {
            // Other threads may share the bit. `Acquire` makes their counts visible, so the fence covers them too, and
            // this lane's lock orders their later calls after it.
            sibling.unfenced_threads.fetch_and(!thread_bit, Acquire);
            self.enqueue_fence(lane_index, outgoing, sibling.sent_counts.one_way_calls.load(Relaxed));
        }
        self.count_request(lane, outgoing, label, thread_bit);

        let OutgoingRequests { sender, batch, .. } = outgoing;
        let transport = self.mailboxes.transports[lane_index / LANE_COUNT];
        let protocol = hints.select_protocol(transport);
        if protocol == Protocol::Batch
            && may_batch
            && batch.len() + message.get_payload_length() < self.get_batch_capacity(transport)
        {
            if batch.is_empty() {
                self.open_batches.insert_lane(lane_index);
            }
            message.with_message_parts(label, &[], |parts| batch.push_parts(parts));
        } else {
            // The batch is sent first, in the same write, which keeps the requests in order.
            message.with_message_parts(label, batch.as_slice(), |parts| {
                self.wait_until(hints, || {
                    let is_sent = sender.write(&self.mailboxes, parts, protocol);
                    if !is_sent {
                        self.drain_responses(lane_index);
                    }
                    is_sent
                })
            });
            batch.clear();
        }
        call_id
    }

    /// Updates the counts on which sequence numbers, flushes and fences depend, for a request with `label`.
    #[inline(always)]
    fn count_request(&self, lane: &CallerLane, outgoing: &mut OutgoingRequests, label: u32, thread_bit: u64) {
        if label & ONE_WAY_FLAG == 0 {
            outgoing.request_count += 1;
            if FlushScope::from_label(label).is_none() {
                increment_under_lock(&lane.sent_counts.all_calls);
            }
            return;
        }
        increment_under_lock(&lane.sent_counts.one_way_calls);
        increment_under_lock(&lane.sent_counts.all_calls);
        if !self.has_one_way_calls.load(Relaxed) {
            self.has_one_way_calls.store(true, Relaxed);
        }
        if self.uses_both_lanes {
            lane.unfenced_threads.fetch_or(thread_bit, Release);
        }
    }

    /// Orders the next request of the lane at `lane_index` after the first `one_way_count` one-way calls of its
    /// sibling.
    #[inline(never)]
    fn enqueue_fence(&self, lane_index: usize, outgoing: &mut OutgoingRequests, one_way_count: u64) {
        // The one-way calls that the fence waits for may still be in the sibling's batch.
        self.send_batches();
        let mut fence = Encoder::from_fn(|encoder| PlainCodec.encode(&one_way_count, encoder))
            .expect("one word is less than MAX_PAYLOAD_BYTES");
        fence.with_message_parts(FENCE_LABEL, &[], |parts| outgoing.batch.push_parts(parts));
        // The `+ 1` includes the response to the request that follows the fence.
        self.lanes[lane_index].fenced_response_count.store(outgoing.request_count + 1, Relaxed);
        self.open_batches.insert_lane(lane_index);
    }
}
