//! Adapts `util::wait` to a job: a wait ends if the job fails, spins only while every rank has a core, and is
//! reported to a `WaitObserver` if it lasts.
//!
//! A rank is a thread, which may start other threads. A node is the set of ranks that share memory, normally those of
//! one machine. An event count lets threads sleep until another thread notifies it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::state::ACTIVE_RANK_COUNT;
use super::{Job, WakeupChannel};
use crate::bootstrap::affinity;
use crate::util::call_context::WaitReason;
use crate::util::event_count::EventCount;
use crate::util::wait::{self, PollResult, Wakeup, YIELD_DURATION};

/// A busy wait updates its tracker once in this many polls.
const POLLS_PER_TRACKER_UPDATE: u32 = 1024;

thread_local! {
    static MAY_SPIN: Cell<bool> = const { Cell::new(true) };
}

/// Runs `work` with waits that sleep at once, for a thread that shares its core.
pub fn run_without_spinning<R>(work: impl FnOnce() -> R) -> R {
    let previous_setting = MAY_SPIN.replace(false);
    let result = work();
    MAY_SPIN.set(previous_setting);
    result
}

/// Is notified of a process's long waits, or of all its waits if the job is instrumented.
pub trait WaitObserver: Send + Sync {
    /// `is_polling` means that the wait can end although no thread of the job runs, as a wait for a GPU can.
    fn begin_wait(&self, rank: usize, reason: WaitReason, is_polling: bool) -> Box<dyn WaitTracker + '_>;
}

/// An observer's state for one wait. It is dropped when the wait ends.
pub trait WaitTracker {
    /// A sleeping wait calls this at least four times a second.
    fn check_for_stall(&mut self);
}

/// Waits on behalf of any thread of one rank.
#[derive(Clone)]
pub struct Waiter {
    job: Arc<Job>,
    rank: usize,
    observer: Arc<dyn WaitObserver>,
    /// Whether the observer measures every wait, and not only long ones.
    observes_every_wait: bool,
}

impl Waiter {
    pub fn new(job: Arc<Job>, rank: usize, observer: Arc<dyn WaitObserver>) -> Self {
        let observes_every_wait = job.instrumentation.collects_statistics || job.instrumentation.trace_path.is_some();
        Self { job, rank, observer, observes_every_wait }
    }

    /// How long the calling thread should busy-wait before it sleeps.
    #[inline]
    pub fn get_default_busy_duration(&self) -> Duration {
        let has_own_core = ACTIVE_RANK_COUNT.load(Relaxed) <= self.job.cpu_count && MAY_SPIN.get();
        if has_own_core { YIELD_DURATION } else { Duration::ZERO }
    }

    /// Calls `wait::wait_until`, but unwinds or exits if the job fails first.
    #[inline]
    pub fn wait_until(
        &self,
        reason: WaitReason,
        wakeup: Wakeup,
        busy_duration: Duration,
        mut poll: impl FnMut(bool) -> PollResult,
    ) {
        let is_polling = matches!(wakeup, Wakeup::Timer);
        let begin_wait = move || self.observer.begin_wait(self.rank, reason, is_polling);
        let mut tracker = self.observes_every_wait.then(begin_wait);
        let mut poll_count = 0_u32;
        let mut has_failed = false;
        let failure_result = &mut has_failed;
        // Capturing by value keeps chains of dependent loads out of the spin loop.
        wait::wait_until(wakeup, busy_duration, move |is_busy_waiting| {
            let result = poll(is_busy_waiting);
            if result == PollResult::Ready {
                return result;
            }
            poll_count = poll_count.wrapping_add(1);
            if !is_busy_waiting || poll_count.is_multiple_of(POLLS_PER_TRACKER_UPDATE) {
                tracker.get_or_insert_with(begin_wait).check_for_stall();
            }
            if self.job.has_failed() {
                *failure_result = true;
                return PollResult::Ready;
            }
            result
        });
        if has_failed {
            self.job.unwind_or_exit();
        }
    }
}

impl Job {
    /// How many cores the calling rank can expect to have to itself.
    pub fn count_cores_per_rank(&self) -> usize {
        let fair_share = self.cpu_count / ACTIVE_RANK_COUNT.load(Relaxed).max(1);
        affinity::list_allowed_cpus().len().min(fair_share)
    }

    /// The event count on which threads of `rank`, which must be on this node, wait for `Signal` counters and network
    /// events.
    #[inline]
    pub fn get_rank_event_count(&self, rank: usize) -> &EventCount {
        self.get_event_count(rank, WakeupChannel::Default)
    }

    #[inline]
    pub fn get_event_count(&self, rank: usize, channel: WakeupChannel) -> &EventCount {
        let local_rank = self.topology.find_local_rank(rank).expect("the rank is on this node");
        self.control_block.get_signal_event_count(local_rank, channel)
    }
}
