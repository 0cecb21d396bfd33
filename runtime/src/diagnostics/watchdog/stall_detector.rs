//! Tracks one wait: publishes it after `PUBLISH_DELAY`, and then schedules deadlock checks and stall reports.
//!
//! To publish a wait is to write it to the rank's status slot in shared memory, where other ranks can read it. A team
//! is a group of ranks, like an MPI communicator.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::report::WaitRecord;
use super::{MAX_TRACKED_TEAMS, Watchdog, get_unix_time_ms, thread_scan};
use crate::error::records;
use crate::job::status_slot::STATUS_BYTES;
use crate::job::{WaitObserver, WaitTracker};
use crate::util::call_context::{self, WaitReason};
use crate::util::sync::lock;

const PUBLISH_DELAY: Duration = Duration::from_millis(200);
/// How often a node whose ranks are all in collectives checks for a deadlock. The interval grows with the wait.
const MIN_DEADLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_DEADLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// What a status slot has left for text. Each team's key and barrier count are two varints of at most 10 bytes, and 80
/// bytes are reserved for the other fields of a `WaitRecord`.
const MAX_DESCRIPTION_BYTES: usize = STATUS_BYTES - 20 * MAX_TRACKED_TEAMS - 80;

/// When a published wait next acts, measured from its start.
struct Deadlines {
    deadlock_check: Duration,
    stall_report: Duration,
}

struct StallDetector<'a> {
    watchdog: &'a Watchdog,
    rank: usize,
    reason: WaitReason,
    start_time: Instant,
    /// `None` until the wait is published.
    deadlines: Option<Deadlines>,
    /// Whether the wait can end although no thread of the job runs, as a wait for a GPU can.
    is_polling: bool,
    /// Whether the thread scan counts this thread as blocked.
    is_registered: bool,
}

impl WaitObserver for Watchdog {
    fn begin_wait(&self, rank: usize, reason: WaitReason, is_polling: bool) -> Box<dyn WaitTracker + '_> {
        Box::new(StallDetector::new(self, rank, reason, is_polling))
    }
}

impl<'a> StallDetector<'a> {
    fn new(watchdog: &'a Watchdog, rank: usize, reason: WaitReason, is_polling: bool) -> Self {
        Self { watchdog, rank, reason, start_time: Instant::now(), deadlines: None, is_polling, is_registered: false }
    }

    /// Whether this is a wait for a named operation, in a thread that a rank has started.
    fn is_worker_thread_wait(&self) -> bool {
        matches!(self.reason, WaitReason::Operation(_)) && !self.watchdog.thread_table.is_rank_thread()
    }

    fn publish_wait(&self, elapsed: Duration) -> Deadlines {
        let watchdog = self.watchdog;
        if self.is_worker_thread_wait() {
            watchdog.deadlock_state.waiting_worker_count.fetch_add(1, Relaxed);
        }
        let location = call_context::format_location(call_context::get_caller_location());
        let description = format!("{} at {location}", self.reason.format_description());
        // Truncation keeps the end, which has the source location.
        let description_start = description.ceil_char_boundary(description.len().saturating_sub(MAX_DESCRIPTION_BYTES));
        let barrier_counts: Vec<_> = lock(&watchdog.get_rank_entry(self.rank).barrier_counters)
            .iter()
            .map(|counter| (counter.team_key, counter.barrier_count.load(Relaxed)))
            .collect();
        // With a single team, mismatched collectives enter the same barrier, which detects them.
        let can_deadlock = self.reason == WaitReason::Collective && barrier_counts.len() > 1;
        let record = WaitRecord {
            start_time_ms: get_unix_time_ms().saturating_sub(elapsed.as_millis() as u64),
            description: description[description_start..].into(),
            is_idle: self.reason == WaitReason::Idle,
            team_key: self.reason.get_team_key(),
            barrier_counts,
            last_report_time_ms: 0,
            blocked_process: None,
        };
        watchdog.update_and_publish_waits(self.rank, |waits| waits.push((thread::current().id(), record)));
        Deadlines {
            deadlock_check: if can_deadlock { MIN_DEADLOCK_CHECK_INTERVAL } else { Duration::MAX },
            stall_report: watchdog.job.stall_timeout,
        }
    }
}

impl WaitTracker for StallDetector<'_> {
    fn check_for_stall(&mut self) {
        let elapsed = self.start_time.elapsed();
        if elapsed < PUBLISH_DELAY {
            return;
        }
        if !self.is_registered && !self.is_polling {
            self.is_registered = true;
            thread_scan::begin_wait();
            records::clear_own_record();
        }
        if self.reason == WaitReason::Unreported {
            return;
        }
        let deadlines = self.deadlines.take().unwrap_or_else(|| self.publish_wait(elapsed));
        let deadlines = self.deadlines.insert(deadlines);

        let watchdog = self.watchdog;
        watchdog.detect_blocked_failure(self.rank, elapsed);
        if elapsed >= deadlines.deadlock_check {
            // Within the limits, this delays detection by at most 1/8 of the wait's duration.
            let interval = (elapsed / 8).clamp(MIN_DEADLOCK_CHECK_INTERVAL, MAX_DEADLOCK_CHECK_INTERVAL);
            deadlines.deadlock_check = elapsed + interval;
            watchdog.fail_if_deadlocked(self.rank);
        }
        if elapsed >= deadlines.stall_report {
            deadlines.stall_report = elapsed.saturating_add(watchdog.job.stall_timeout);
            watchdog.report_stall_if_selected(self.rank, elapsed);
        }
    }
}

impl Drop for StallDetector<'_> {
    fn drop(&mut self) {
        let watchdog = self.watchdog;
        if self.is_registered {
            thread_scan::end_wait();
        }
        if self.deadlines.is_some() {
            if self.is_worker_thread_wait() {
                watchdog.deadlock_state.waiting_worker_count.fetch_sub(1, Relaxed);
            }
            let own_thread = thread::current().id();
            watchdog.update_and_publish_waits(self.rank, |waits| waits.retain(|(thread, _)| *thread != own_thread));
        }
        if let Some(instrumentation) = watchdog.get_rank_entry(self.rank).instrumentation.get() {
            instrumentation.record_wait(self.reason, self.start_time);
        }
    }
}
