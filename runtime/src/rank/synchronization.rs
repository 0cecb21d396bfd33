//! The public methods of `Rank` that order memory accesses or synchronise ranks.
//!
//! Barriers also free *segments* (collective allocations) once every rank has dropped its handle, or *window*. They do
//! not while any rank has *frozen* its segments, because freeing can deadlock behind a wait that is queued on a GPU.

use std::panic::Location;
use std::sync::atomic::{Ordering::SeqCst, fence};

use super::Rank;
use crate::collective::{BarrierSummary, CollectiveCall, call};
use crate::job::TerminationListener;

impl Rank {
    /// Completes every earlier write of this rank, from any of its threads. Local.
    #[inline]
    #[track_caller]
    pub fn flush(&self) {
        // Within a node, a write is complete when it returns, except that it may still be in the CPU's store buffer.
        fence(SeqCst);
        self.collectives.complete_writes(Location::caller());
    }

    /// Waits for all ranks, and completes the earlier writes of all ranks. Collective.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) {
        self.run_barrier_and_reclaim(call!("barrier"));
    }

    /// A split-phase barrier: arrives, runs `work`, and then waits until all ranks have arrived. Collective.
    ///
    /// Every rank's writes from before its call are then complete. No rank waits for another rank's `work`, which
    /// cannot make collective calls. A panic in `work` ends the job.
    #[track_caller]
    pub fn barrier_during<R>(&self, work: impl FnOnce() -> R) -> R {
        let call = call!("split-phase barrier");
        let mut result = None;
        let summary = self.collectives.run_split_phase_barrier(call, self.are_segments_frozen().into(), || {
            result = Some(self.collectives.forbid_collectives(&"inside `barrier_during`", work));
        });
        self.reclaim_segments_if_needed(call, summary);
        result.expect("the barrier has run `work`")
    }

    /// Whether any rank's process has received SIGTERM, which a batch system sends some time before it kills a job.
    /// Collective: all ranks get the same result, so they can save a checkpoint and return.
    ///
    /// Until the first call, SIGTERM ends a process immediately, so make one early. After that the signal is only
    /// recorded.
    ///
    /// ```
    /// farside::run(2, |rank| {
    ///     let mut step = 0;
    ///     while step < 100 && !rank.is_termination_requested() {
    ///         step += 1;
    ///     }
    ///     Ok(step)
    /// })
    /// .unwrap();
    /// ```
    #[track_caller]
    pub fn is_termination_requested(&self) -> bool {
        let create_listener = || self.job.unwrap_or_abort(self.id_in_job(), TerminationListener::new());
        let is_requested = self.state.termination_listener.get_or_init(create_listener).is_requested();
        self.all_reduce_word(call!("check for a termination request"), is_requested.into(), u64::max).word != 0
    }

    /// Runs a checked barrier, and then frees the segments that all ranks have dropped.
    #[inline]
    pub(super) fn run_barrier_and_reclaim(&self, call: CollectiveCall) {
        let summary = self.all_reduce_word(call, self.are_segments_frozen().into(), |earlier, later| earlier | later);
        self.reclaim_segments_if_needed(call, summary);
    }

    /// The word of `summary` is non-zero if any rank's segments are frozen, and its flag is set if any rank has dropped
    /// a window.
    #[inline]
    fn reclaim_segments_if_needed(&self, call: CollectiveCall, summary: BarrierSummary) {
        if summary.is_any_flag_set() && summary.word == 0 {
            self.reclaim_segments(call);
        }
    }
}
