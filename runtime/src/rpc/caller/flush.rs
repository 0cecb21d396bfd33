//! Completes a rank's outstanding calls.
//!
//! A flush sends a flush request on each lane that has incomplete calls. The server handles it after those calls,
//! flushes the calls and writes that their handlers made, and then responds.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. Its *depth* is the number of handlers that its calls
//! are nested in. A *one-way* call has no response.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{CallId, RpcCaller};
use crate::rma::FlushHandler;
use crate::rpc::codec::Encoder;
use crate::rpc::hints::Hints;
use crate::rpc::mailboxes::{LANE_COUNT, get_lane_depth};
use crate::rpc::message::FlushScope;
use crate::rpc::nesting;

/// A flush request, and the numbers of calls that preceded it in its lane.
struct PendingFlush {
    call_id: CallId,
    one_way_count: u64,
    call_count: u64,
}

impl RpcCaller {
    /// Waits until the earlier calls in `scope` are complete. In a handler, it skips the lanes of lesser depths, whose
    /// calls may be waiting for that handler.
    pub fn flush(&self, scope: FlushScope) {
        let min_depth = nesting::get_depth();
        let hints = Hints::default();
        let mut pending_flushes = Vec::new();
        for (lane_index, lane) in self.lanes.iter().enumerate() {
            if get_lane_depth(lane_index % LANE_COUNT) < min_depth {
                continue;
            }
            let one_way_count = lane.sent_counts.one_way_calls.load(Relaxed);
            let call_count = lane.sent_counts.all_calls.load(Relaxed);
            let sent_count = if scope == FlushScope::AllCalls { call_count } else { one_way_count };
            if sent_count > lane.completed_counts.get_counter(scope).load(Acquire) {
                // `false` forbids batching, because this thread is about to wait for the response.
                let call_id = self.send_request(lane_index, scope.to_label(), hints, &mut Encoder::new_empty(), false);
                pending_flushes.push(PendingFlush { call_id, one_way_count, call_count });
            }
        }
        for PendingFlush { call_id, one_way_count, call_count } in pending_flushes {
            self.wait_for_response(call_id, hints, |_label, _payload| ());
            let completed_counts = &self.lanes[call_id.lane_index].completed_counts;
            completed_counts.one_way_calls.fetch_max(one_way_count, Release);
            if scope == FlushScope::AllCalls {
                completed_counts.all_calls.fetch_max(call_count, Release);
            }
        }
    }
}

/// A one-way call counts as a write, so a flush or barrier of the rank completes it.
impl FlushHandler for RpcCaller {
    fn complete_writes(&self) {
        if self.has_one_way_calls.load(Relaxed) {
            self.flush(FlushScope::OneWayCalls);
        }
    }
}
