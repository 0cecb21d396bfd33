//! Ends a job whose threads are all blocked, typically by an error that cannot propagate out of a rank's closure.
//!
//! An error cannot leave a phase until the other ranks leave it, or a `thread::scope` until its threads end, and those
//! may be waiting for the thread that failed. The program might still handle such an error, so the job is ended only
//! once repeated scans show that no thread of any process can run again. If there is no evidence of a failure, the job
//! is ended only after its stall report.
//!
//! A phase is a collective scope in which each rank has exclusive access to its own share of an array. A *scan* checks
//! whether all threads of one process are blocked, and its fingerprint changes if any has run since. A *query* collects
//! the latest scans of all processes.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Watchdog;
use super::report::RankStatus;
use super::thread_scan::BlockedProcess;
use crate::error::{ErrorKind, records};

const SCAN_INTERVAL: Duration = Duration::from_millis(400);
/// Querying every node is expensive, so the interval between queries grows with the wait, up to this limit.
const MAX_QUERY_INTERVAL: Duration = Duration::from_secs(5);
/// A waiting thread polls its condition at least once during this many scans.
const CONFIRMING_SCAN_COUNT: u64 = 2;
/// How long a blocked job without a known failure continues after its stall report.
const DELAY_AFTER_REPORT: Duration = Duration::from_secs(5);

/// An error or a panic that a thread of this process has recorded, and that may not have been handled.
struct UnhandledError {
    rank: usize,
    kind: ErrorKind,
    message: String,
}

impl Watchdog {
    /// Publishes whether this process is blocked. If it is, and it may be unable to propagate a failure, this checks
    /// the other processes too, and ends the job if all of them remain blocked.
    ///
    /// The caller is a thread of `rank` that has been waiting for `wait_duration`.
    pub(super) fn detect_blocked_failure(&self, rank: usize, wait_duration: Duration) {
        let Ok(mut history) = self.deadlock_state.scan_history.try_lock() else { return };
        if history.last_scan_time.is_some_and(|time| time.elapsed() < SCAN_INTERVAL) {
            return;
        }
        history.last_scan_time = Some(Instant::now());
        // Any early return that does not restore these scans restarts the confirmation.
        let first_scans = std::mem::take(&mut history.first_scans);

        let has_failed_phase = self.deadlock_state.failed_phase_count.load(Relaxed) > 0;
        let unhandled_error = records::find_latest_record(self.deadlock_state.start_time, |record| UnhandledError {
            rank: record.rank.unwrap_or(rank),
            kind: record.kind,
            message: record.message.to_string(),
        });
        let has_known_failure = has_failed_phase || unhandled_error.is_some();
        let has_data_in_flight = || self.iter_endpoints().any(|endpoint| endpoint.has_data_in_flight());
        // This is `None` unless the process is blocked. Data in the network could still end a wait.
        let own_scan = self.thread_table.scan_threads(has_known_failure).filter(|_| !has_data_in_flight());
        for rank in self.job.process_ranks.0.clone() {
            self.update_and_publish_waits(rank, |waits| {
                for (_, wait) in waits {
                    wait.blocked_process = own_scan;
                }
            });
        }

        let may_have_failure = self.deadlock_state.waiting_worker_count.load(Relaxed) > 0
            || wait_duration >= self.job.stall_timeout.saturating_add(DELAY_AFTER_REPORT);
        if own_scan.is_none() || !(has_known_failure || may_have_failure) {
            return;
        }
        // This delays detection by at most 1/4 of the wait's duration.
        let query_interval = MAX_QUERY_INTERVAL.min(wait_duration / 4);
        if first_scans.is_empty() && history.last_query_time.is_some_and(|time| time.elapsed() < query_interval) {
            return;
        }
        history.last_query_time = Some(Instant::now());
        let Some(statuses) = self.collect_statuses(|status| *status == RankStatus::Unresponsive) else { return };
        let Some(scans) = self.extract_process_scans(&statuses) else { return };
        // A process with a known failure ends the job instead, because it can report the cause. Without any known
        // failure, an unrelated thread that is sleeping might still end a wait.
        if !has_known_failure && scans.iter().any(|scan| scan.has_known_failure || scan.has_unrelated_sleeper) {
            return;
        }
        if !first_scans.iter().map(|scan| scan.fingerprint).eq(scans.iter().map(|scan| scan.fingerprint)) {
            history.first_scans = scans;
            return;
        }
        let is_confirmed = first_scans
            .iter()
            .zip(&scans)
            .all(|(first_scan, latest_scan)| latest_scan.scan_number >= first_scan.scan_number + CONFIRMING_SCAN_COUNT);
        if !is_confirmed {
            history.first_scans = first_scans;
            return;
        }
        self.fail_blocked_job(&statuses, has_failed_phase, unhandled_error);
    }

    /// Returns the latest scan of each process, or `None` if any process is not blocked.
    fn extract_process_scans(&self, statuses: &[RankStatus]) -> Option<Vec<BlockedProcess>> {
        statuses
            .chunks(self.job.ranks_per_process)
            .map(|process_statuses| process_statuses.iter().find_map(|status| status.as_wait()?.blocked_process))
            .collect()
    }

    fn fail_blocked_job(
        &self,
        statuses: &[RankStatus],
        has_failed_phase: bool,
        unhandled_error: Option<UnhandledError>,
    ) {
        let report = self.format_status_report(statuses);
        if has_failed_phase {
            self.job.defer_failure(ErrorKind::Mismatch.with_message(format_args!(
                "a phase's closure returned an error, and the other ranks cannot end the phase:{report}"
            )));
        } else if let Some(UnhandledError { rank, kind, message }) = unhandled_error {
            let verb = if kind == ErrorKind::Panic { "panicked" } else { "failed" };
            let error = kind.with_message(format_args!("{message}\nSince then, no wait can end:{report}"));
            self.job.signal_failure(error.with_failed_rank(rank, verb));
        } else {
            self.job.signal_failure(ErrorKind::Other.with_message(format_args!(
                "every thread is blocked, so no wait can end. A thread may have failed before it was joined:{report}"
            )));
        }
    }
}
