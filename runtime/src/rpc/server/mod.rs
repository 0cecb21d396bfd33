//! `RpcServer`: the untyped server side of a service on one rank. Its threads poll the lanes from every rank, and run
//! the handlers of the requests that arrive.
//!
//! A server never waits for a caller: a response that does not fit in the caller's mailbox is queued, and blocks only
//! its own lane. This file has the event loop, `dispatch` handles one request, and `lane` and `response_queue` hold the
//! state of one lane.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. Its *depth* is the number of handlers that its calls
//! are nested in, and *standby* threads serve depths above 0. Depth 0 has a priority lane and a bulk lane, each the
//! *sibling* of the other. A *mailbox* is a ring buffer in which a lane's bytes arrive, in *frames* that each start
//! with a *signal* (a counter).

mod dispatch;
mod lane;
mod response_queue;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::caller::RpcCaller;
use super::codec::Encoder;
use super::hints::Hints;
use super::mailboxes::{
    BULK_LANE, LANE_COUNT, RingDirection, RingId, get_lane_depth, get_nested_lane, get_sibling_lane,
};
use super::nesting::{self, StandbyThreads};
use super::ring_channel::RingReceiver;
use crate::error::Result;
use crate::rma::MemoryRegion;
use crate::util::call_context::WaitReason;
use crate::util::sync::try_lock;
use lane::{FenceState, ReadyCondition, ServerLane};
use response_queue::ResponseQueue;

/// Sends a handler's encoded result, or its error, to the caller.
pub type RespondFn<'a> = &'a mut dyn FnMut(Result<Encoder>);

/// Decodes the arguments of a call from its payload, runs the handler, and responds.
pub type DispatchFn<'a> = &'a (dyn Fn(IncomingCall, &[u8], RespondFn) -> Result<()> + Sync);

pub struct IncomingCall {
    pub function_index: usize,
    pub source_rank: usize,
    pub depth: usize,
}

pub struct RpcServer<'a> {
    service_name: &'static str,
    caller: &'a RpcCaller,
    /// This rank's part of the request window, which holds every signal that the server waits for.
    request_region: &'a MemoryRegion,
    dispatch: DispatchFn<'a>,
    /// These three are indexed by `lane * rank_count + peer`. They are separate so that polling reads dense memory.
    lanes: Box<[Mutex<ServerLane>]>,
    ready_conditions: Box<[ReadyCondition]>,
    fence_states: Box<[FenceState]>,
    pub standby_threads: Arc<StandbyThreads>,
    is_stopped: AtomicBool,
}

impl<'a> RpcServer<'a> {
    pub fn new(service_name: &'static str, caller: &'a RpcCaller, dispatch: DispatchFn<'a>) -> Self {
        let mailboxes = &caller.mailboxes;
        let mut lanes = Vec::new();
        let mut ready_conditions = Vec::new();
        let mut fence_states = Vec::new();
        for lane in 0..LANE_COUNT {
            for peer in 0..mailboxes.get_rank_count() {
                let receiver = RingReceiver::new(RingId { direction: RingDirection::Requests, peer, lane });
                let responses = ResponseQueue::new(RingId { direction: RingDirection::Responses, peer, lane });
                let ready_condition = ReadyCondition::default();
                // The signal is 0 until the frame arrives.
                ready_condition.set(receiver.get_next_frame_signal(mailboxes), 1);
                lanes.push(Mutex::new(ServerLane { receiver, responses }));
                ready_conditions.push(ready_condition);
                fence_states.push(FenceState::default());
            }
        }
        Self {
            service_name,
            caller,
            request_region: mailboxes.get_local_region(RingDirection::Requests),
            dispatch,
            lanes: lanes.into(),
            ready_conditions: ready_conditions.into(),
            fence_states: fence_states.into(),
            standby_threads: Arc::default(),
            is_stopped: AtomicBool::new(false),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Acquire)
    }

    /// Makes every event loop return, including those of the standby threads.
    pub fn stop(&self) {
        self.is_stopped.store(true, Release);
        self.standby_threads.request_depth(usize::MAX);
        self.request_region.get_event_count().notify_all();
    }

    #[inline]
    fn has_work(&self, lane_index: usize) -> bool {
        self.ready_conditions[lane_index].is_met(self.request_region) && !self.is_fenced(lane_index)
    }

    /// Whether the lane at `lane_index` must wait for one-way calls in its sibling.
    #[inline]
    fn is_fenced(&self, lane_index: usize) -> bool {
        let required_count = self.fence_states[lane_index].required_count.load(Relaxed);
        // The lane has received no fence.
        if required_count == 0 {
            return false;
        }
        let rank_count = self.caller.mailboxes.get_rank_count();
        let sibling_lane = get_sibling_lane(lane_index / rank_count).expect("only a lane with a sibling has fences");
        let sibling_state = &self.fence_states[sibling_lane * rank_count + lane_index % rank_count];
        sibling_state.handled_one_way_count.load(Acquire) < required_count
    }

    /// Serves the lanes of depth `min_depth` and greater, until the server is stopped or `is_done` returns true. Only
    /// the main thread of a rank in `serve_only` passes `is_done`.
    pub fn run_event_loop(&self, min_depth: usize, is_done: Option<&dyn Fn() -> bool>) {
        let _handler_context = nesting::enter_handler_context(&self.standby_threads);
        let reason = if is_done.is_some() { WaitReason::Idle } else { WaitReason::Unreported };
        let should_exit = || self.is_stopped() || is_done.is_some_and(|is_done| is_done());
        let region = self.request_region;
        let rank_count = self.caller.mailboxes.get_rank_count();
        let is_standby_thread = min_depth > 0;
        let first_index = if is_standby_thread { get_nested_lane(min_depth) * rank_count } else { 0 };
        let served_indices = first_index..self.lanes.len();
        let bulk_indices = BULK_LANE * rank_count..(BULK_LANE + 1) * rank_count;
        let mut bulk_cursor = bulk_indices.start;
        // The hints of the function that this thread ran last select its wait policy.
        let mut latest_hints: Option<Hints> = None;
        loop {
            let busy_duration = match latest_hints {
                Some(hints) => {
                    hints.select_wait_policy(is_standby_thread || self.caller.is_oversubscribed()).get_busy_duration()
                }
                None => Duration::ZERO,
            };
            region.worker.wait_with_busy_duration(reason, region.get_event_count(), busy_duration, || {
                served_indices.clone().any(|lane_index| self.has_work(lane_index)) || should_exit()
            });
            if should_exit() {
                return;
            }
            // Each iteration serves all other lanes, but only one bulk lane, which is selected round-robin.
            let bulk_index = if is_standby_thread {
                None
            } else {
                let mut candidates = (bulk_cursor..bulk_indices.end).chain(bulk_indices.start..bulk_cursor);
                candidates.find(|&lane_index| self.has_work(lane_index))
            };
            for lane_index in served_indices.clone() {
                if !bulk_indices.contains(&lane_index) && self.has_work(lane_index) {
                    latest_hints = self.serve_lane(lane_index).or(latest_hints);
                }
            }
            if let Some(lane_index) = bulk_index {
                bulk_cursor = lane_index + 1;
                latest_hints = self.serve_lane(lane_index).or(latest_hints);
            }
        }
    }

    /// Reads at most one frame from the lane at `lane_index` and handles the complete requests, unless another thread
    /// is serving that lane. Returns the server hints of the last function that it ran, or `None` if it ran none.
    fn serve_lane(&self, lane_index: usize) -> Option<Hints> {
        let mailboxes = &self.caller.mailboxes;
        let mut lane = try_lock(&self.lanes[lane_index])?;
        let ServerLane { receiver, responses } = &mut *lane;
        // Other threads can ignore the lane, because this one checks it again before sleeping.
        let ready_condition = &self.ready_conditions[lane_index];
        ready_condition.disable();
        nesting::set_depth(get_lane_depth(lane_index / mailboxes.get_rank_count()) + 1);

        if responses.send_queued(mailboxes) && !receiver.has_message() && !self.is_fenced(lane_index) {
            receiver.read_frame(mailboxes);
        }
        let mut latest_hints = None;
        while !self.is_fenced(lane_index)
            && (!responses.is_full() || responses.send_queued(mailboxes))
            && let Some(hints) =
                receiver.consume_message(|label, payload| self.handle_request(lane_index, label, payload, responses))
        {
            latest_hints = hints.or(latest_hints);
        }

        if responses.send_queued(mailboxes) {
            // A buffered request needs no new frame.
            let min_count = if receiver.has_message() { 0 } else { 1 };
            ready_condition.set(receiver.get_next_frame_signal(mailboxes), min_count);
        } else {
            let (credit_signal, min_count) = responses.sender.get_resume_condition(mailboxes);
            ready_condition.set(credit_signal, min_count);
        }
        latest_hints
    }
}
