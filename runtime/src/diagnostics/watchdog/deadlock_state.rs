//! The state that a process keeps between the scans of `deadlock`, which looks for a job that can no longer progress.
//!
//! A scan checks whether all threads of this process are blocked, and a query collects the other processes' scans. A
//! published wait is a long one that other ranks can read. A phase is a collective scope in which each rank has
//! exclusive access to its own share of an array.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use super::thread_scan::BlockedProcess;

pub struct DeadlockState {
    /// Errors that were recorded before this time belong to an earlier job in the process.
    pub start_time: Instant,
    /// The number of this process's ranks that are waiting at the end of a phase whose closure returned an error.
    pub failed_phase_count: AtomicUsize,
    /// The number of published waits in threads that this process's ranks have started.
    pub waiting_worker_count: AtomicUsize,
    /// The thread that locks this performs the next scan.
    pub scan_history: Mutex<ScanHistory>,
}

#[derive(Default)]
pub struct ScanHistory {
    pub last_scan_time: Option<Instant>,
    pub last_query_time: Option<Instant>,
    /// Each process's scan from when all processes were first found blocked. It is empty unless they still are.
    pub first_scans: Vec<BlockedProcess>,
}

impl Default for DeadlockState {
    fn default() -> Self {
        Self {
            start_time: Instant::now(),
            failed_phase_count: AtomicUsize::new(0),
            waiting_worker_count: AtomicUsize::new(0),
            scan_history: Mutex::default(),
        }
    }
}
