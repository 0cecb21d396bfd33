//! The watchdog reports stalled waits, and ends a job that can make no more progress.
//!
//! A thread in a long wait publishes that wait in its node's control block. The waiting threads themselves then compare
//! the published statuses from time to time, so the watchdog has no thread and short waits pay nothing for it.
//!
//! `stall_detector` tracks each wait, `status_query` collects the statuses of all ranks, and `report` analyses them.
//! `deadlock` ends a job in which `thread_scan` finds every thread blocked.
//!
//! A rank is a thread. The ranks of a node, normally one machine, share the memory of its control block. A team is a
//! group of ranks, like an MPI communicator. An endpoint is a rank's network state. A phase is a collective scope in
//! which each rank has exclusive access to its own share of an array.

mod deadlock;
mod deadlock_state;
mod report;
mod stall_detector;
mod status_query;
mod thread_scan;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::ThreadId;
use std::time::SystemTime;

use deadlock_state::DeadlockState;
use report::{RankStatus, WaitRecord};
use thread_scan::ThreadTable;

use crate::collective::BarrierCounter;
use crate::diagnostics::instrumentation::RankInstrumentation;
use crate::error::records;
use crate::job::Job;
use crate::transport::Endpoint;
use crate::util::sync::lock;

/// A published status has space for the barrier counts of this many teams.
const MAX_TRACKED_TEAMS: usize = 32;

fn get_unix_time_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The watchdog's state for one of this process's ranks.
#[derive(Default)]
struct RankEntry {
    barrier_counters: Mutex<Vec<Arc<BarrierCounter>>>,
    /// The long waits of the rank's threads. The most informative one is published.
    waits: Mutex<Vec<(ThreadId, WaitRecord)>>,
    instrumentation: OnceLock<Arc<RankInstrumentation>>,
}

/// Observes the waits of all ranks of one process.
pub struct Watchdog {
    job: Arc<Job>,
    rank_entries: Box<[RankEntry]>,
    /// The ranks' endpoints, once the network is open. Each holds the watchdog through its `Waiter`.
    endpoints: OnceLock<Vec<Weak<Endpoint>>>,
    thread_table: ThreadTable,
    deadlock_state: DeadlockState,
}

impl Watchdog {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            rank_entries: job.process_ranks.0.clone().map(|_| RankEntry::default()).collect(),
            job,
            endpoints: OnceLock::new(),
            thread_table: ThreadTable::default(),
            deadlock_state: DeadlockState::default(),
        }
    }

    pub fn set_endpoints(&self, endpoints: &[Arc<Endpoint>]) {
        let endpoints = endpoints.iter().map(Arc::downgrade).collect();
        assert!(self.endpoints.set(endpoints).is_ok(), "a job opens its network once");
    }

    /// Forwards the duration of each wait of `rank` to `instrumentation`.
    pub fn set_instrumentation(&self, rank: usize, instrumentation: Arc<RankInstrumentation>) {
        self.get_rank_entry(rank).instrumentation.get_or_init(|| instrumentation);
    }

    /// Marks the calling thread as a rank's own.
    pub fn register_rank_thread(&self) {
        self.thread_table.register_rank_thread();
        records::set_thread_job(self.deadlock_state.start_time);
    }

    /// Marks the calling thread as one that only collects the ranks' results.
    pub fn register_collector_thread(&self) {
        self.thread_table.register_collector();
    }

    /// Includes a team's barrier count in the status of `rank`. When the table is full, this evicts a team that has
    /// been dropped, or else the oldest one other than the whole job.
    pub fn register_team(&self, rank: usize, counter: Arc<BarrierCounter>) {
        let mut counters = lock(&self.get_rank_entry(rank).barrier_counters);
        if counters.len() == MAX_TRACKED_TEAMS {
            // Only this table refers to the counter of a dropped team. Index 0 is the whole job, so index 1 is the
            // oldest other team.
            let evicted_index = counters.iter().position(|counter| Arc::strong_count(counter) == 1).unwrap_or(1);
            counters.remove(evicted_index);
        }
        counters.push(counter);
    }

    /// Runs `wait`, in which a rank waits for the end of a phase whose closure returned an error.
    pub fn track_failed_phase(&self, wait: impl FnOnce()) {
        self.deadlock_state.failed_phase_count.fetch_add(1, Relaxed);
        wait();
        self.deadlock_state.failed_phase_count.fetch_sub(1, Relaxed);
    }

    fn iter_endpoints(&self) -> impl Iterator<Item = Arc<Endpoint>> {
        self.endpoints.get().into_iter().flatten().filter_map(Weak::upgrade)
    }

    fn get_rank_entry(&self, rank: usize) -> &RankEntry {
        &self.rank_entries[rank - self.job.process_ranks.0.start]
    }

    fn update_and_publish_waits(&self, rank: usize, update: impl FnOnce(&mut Vec<(ThreadId, WaitRecord)>)) {
        let mut waits = lock(&self.get_rank_entry(rank).waits);
        update(&mut waits);
        let records = waits.iter().map(|(_, record)| record);
        // A collective takes priority, then any other wait that is not idle. Among equals, the oldest does.
        let status = match records.min_by_key(|wait| (wait.team_key.is_none(), wait.is_idle, wait.start_time_ms)) {
            Some(wait) => RankStatus::Waiting(wait.clone()),
            None => RankStatus::Busy,
        };
        let encoded_status = postcard::to_vec(&status).expect("a status is plain data");
        let local_rank = self.job.topology.find_local_rank(rank).expect("the rank is on this node");
        self.job.control_block.write_status(local_rank, &encoded_status);
    }
}
