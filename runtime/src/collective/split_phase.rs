//! Checked barriers during which the rank's own thread does something else.
//!
//! The *checked barrier* starts every collective: it verifies that all ranks make the same call, and reduces one `u64`
//! word from each. It publishes the word with a *tag*, which identifies the call.

use std::ops::BitOr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use super::call::CollectiveCall;
use super::context::CollectiveContext;
use super::reducing_barrier::BarrierSummary;
use crate::error::ErrorContext;
use crate::util::call_context;

/// A barrier round that a helper thread runs on behalf of a rank.
///
/// A round cannot be cancelled, so dropping this detaches the thread. Until the round is complete, the rank must make
/// no other collective call on the team. Afterwards it passes the summary to `finish_barrier_round`.
pub(crate) struct BackgroundBarrier {
    summary: Arc<OnceLock<BarrierSummary>>,
    helper_thread: JoinHandle<()>,
}

impl BackgroundBarrier {
    /// The summary, if the round is complete. The helper thread notifies the rank's event count at completion.
    pub fn get_summary(&self) -> Option<BarrierSummary> {
        self.summary.get().copied()
    }

    /// Waits for the round. The result is an error if the helper thread unwound, as it does when the job fails.
    fn join(self) -> thread::Result<BarrierSummary> {
        self.helper_thread.join()?;
        Ok(*self.summary.get().expect("the helper thread sets the summary before it returns"))
    }
}

impl CollectiveContext {
    /// Starts `all_reduce_word` on a helper thread.
    pub fn start_background_barrier(
        &self,
        call: CollectiveCall,
        word: u64,
        combine: fn(u64, u64) -> u64,
    ) -> BackgroundBarrier {
        self.complete_writes(call.location);
        let tag = self.begin_barrier_round(call);
        let CollectiveCall { format_string, location, .. } = call;
        let summary = Arc::new(OnceLock::new());
        let shared_summary = summary.clone();
        let communicator = self.communicator.clone();
        let spawn_result = thread::Builder::new().spawn(move || {
            call_context::record_helper_collective(format_string, location);
            shared_summary.get_or_init(|| communicator.run_reducing_barrier(tag, word, combine));
            communicator.worker.get_event_count().notify_all();
        });
        let helper_thread =
            self.communicator.job.unwrap_or_abort(self.communicator.job_rank, spawn_result.context("start a thread"));
        BackgroundBarrier { summary, helper_thread }
    }

    /// Like `all_reduce_word` with a bitwise or, but runs `work` between this rank's arrival and its wait.
    pub fn run_split_phase_barrier(&self, call: CollectiveCall, word: u64, work: impl FnOnce()) -> BarrierSummary {
        if !self.communicator.spans_nodes {
            self.complete_writes(call.location);
            let tag = self.begin_barrier_round(call);
            let barrier = self.communicator.run_node_barrier(tag, word, work);
            return self.finish_barrier_round(call, BarrierSummary::from_barrier(barrier, u64::bitor));
        }
        // Other nodes depend on this rank's messages, so a helper thread progresses the barrier while `work` runs.
        let barrier = self.start_background_barrier(call, word, u64::bitor);
        let work_result = catch_unwind(AssertUnwindSafe(work));
        let barrier_result = barrier.join();
        match (work_result, barrier_result) {
            (Ok(()), Ok(summary)) => self.finish_barrier_round(call, summary),
            (Err(panic), _) | (_, Err(panic)) => resume_unwind(panic),
        }
    }
}
