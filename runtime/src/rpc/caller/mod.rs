//! `RpcCaller`: the untyped client side of a service on one rank, which all of the rank's threads share.
//!
//! A *lane* is an ordered queue of calls between two ranks. There is a `CallerLane` for each lane to each rank, at the
//! index `peer * LANE_COUNT + lane`. A lane's responses arrive in the order of its requests, so a sequence number
//! identifies a call. No thread is dedicated to receiving: whichever thread waits on a lane reads its responses.
//!
//! `lane` holds the state of one lane, and `batch_list` tracks the lanes with unsent batches. The operations are in
//! `requests`, `responses`, `batches` and `flush`.

mod batch_list;
mod batches;
mod flush;
mod lane;
mod requests;
mod responses;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::hints::{FunctionDescriptor, Hints};
use super::mailboxes::{
    BULK_LANE, LANE_COUNT, MailboxSet, PRIORITY_LANE, RingDirection, get_sibling_lane, select_top_level_lane,
};
use crate::util::call_context::WaitReason;
use batch_list::BatchList;
use lane::CallerLane;

/// Identifies a call whose response is outstanding.
#[derive(Clone, Copy)]
pub struct CallId {
    lane_index: usize,
    sequence_number: u64,
}

/// A rank's cores, and the number of threads that the service's hints expect to use them.
pub struct ThreadCounts {
    pub core_count: usize,
    pub handler_thread_count: usize,
    pub caller_thread_count: usize,
}

pub struct RpcCaller {
    pub mailboxes: MailboxSet,
    pub functions: Vec<FunctionDescriptor>,
    /// The lane of each function, for calls at depth 0, which are those from outside a handler.
    lane_by_function: Vec<usize>,
    /// Whether the service uses both the priority lane and the bulk lane, and so may need fences to order a call after
    /// one-way calls in the other lane.
    uses_both_lanes: bool,
    is_server_by_rank: Vec<bool>,
    pub core_count: usize,
    pub handler_thread_count: usize,
    caller_thread_count: AtomicUsize,
    /// The number of threads that are in `wait_until`.
    waiting_thread_count: AtomicUsize,
    lanes: Box<[CallerLane]>,
    open_batches: BatchList,
    /// Whether this rank has ever made a one-way call. Until then, a flush of the rank has no calls to complete.
    has_one_way_calls: AtomicBool,
}

impl RpcCaller {
    pub fn new(
        mailboxes: MailboxSet,
        functions: Vec<FunctionDescriptor>,
        is_server_by_rank: Vec<bool>,
        thread_counts: ThreadCounts,
    ) -> Self {
        let lanes = (0..mailboxes.get_rank_count() * LANE_COUNT)
            .map(|lane_index| CallerLane::new(lane_index / LANE_COUNT, lane_index % LANE_COUNT))
            .collect();
        let lane_by_function: Vec<usize> = functions.iter().map(select_top_level_lane).collect();
        let uses_both_lanes = lane_by_function.contains(&PRIORITY_LANE) && lane_by_function.contains(&BULK_LANE);
        Self {
            mailboxes,
            functions,
            lane_by_function,
            uses_both_lanes,
            is_server_by_rank,
            core_count: thread_counts.core_count,
            handler_thread_count: thread_counts.handler_thread_count,
            caller_thread_count: AtomicUsize::new(thread_counts.caller_thread_count),
            waiting_thread_count: AtomicUsize::new(0),
            lanes,
            open_batches: BatchList::new(),
            has_one_way_calls: AtomicBool::new(false),
        }
    }

    /// Whether this rank has more caller and handler threads than cores.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        let caller_thread_count = self.caller_thread_count.load(Relaxed).max(self.waiting_thread_count.load(Relaxed));
        self.handler_thread_count + caller_thread_count > self.core_count
    }

    /// Records that the rank's own calls have ended, so that its caller threads no longer count as needing cores.
    pub fn clear_caller_thread_count(&self) {
        self.caller_thread_count.store(0, Relaxed);
    }

    /// Sends the open batches and polls the network once, for a thread that polls for a response without waiting.
    pub fn make_progress(&self) {
        self.send_batches();
        let worker = &self.mailboxes.get_local_region(RingDirection::Responses).worker;
        if let Some(endpoint) = worker.get_connected_endpoint() {
            // `true` means that this thread polls again soon, and does not sleep.
            endpoint.make_progress(true);
        }
    }

    /// Sends open batches and progresses the network until `is_ready` returns true. `hints` select the wait policy.
    #[inline]
    fn wait_until(&self, hints: Hints, mut is_ready: impl FnMut() -> bool) {
        if is_ready() {
            return;
        }
        let region = self.mailboxes.get_local_region(RingDirection::Responses);
        self.waiting_thread_count.fetch_add(1, Relaxed);
        let busy_duration = hints.select_wait_policy(self.is_oversubscribed()).get_busy_duration();
        let reason = WaitReason::Operation("a remote call");
        region.worker.wait_with_busy_duration(reason, region.get_event_count(), busy_duration, || {
            self.send_batches();
            is_ready()
        });
        self.waiting_thread_count.fetch_sub(1, Relaxed);
    }

    /// Returns the other lane of depth 0 to the same peer, or `None` for a lane of nested calls.
    #[inline]
    fn get_sibling(&self, lane_index: usize) -> Option<&CallerLane> {
        let lane = lane_index % LANE_COUNT;
        Some(&self.lanes[lane_index - lane + get_sibling_lane(lane)?])
    }
}
