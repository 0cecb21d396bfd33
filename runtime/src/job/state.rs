//! `Job`, the state that all ranks of one process share. Other files of this directory add its methods.
//!
//! A rank is a thread, and a process runs one or more ranks. A node is the set of ranks that share memory, normally
//! those of one machine.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::settings::InstrumentationSettings;
use super::siblings::SiblingSet;
use super::{ControlBlock, NodeTopology, RankRange};
use crate::bootstrap::launcher::Launcher;
use crate::error::{Error, Result};

/// The ranks that compete for this process's CPUs, summed over all jobs in which the process takes part.
pub(super) static ACTIVE_RANK_COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) enum FailureMode {
    /// The job owns the process, and a failure terminates it.
    Exit,
    /// A failure unwinds every wait. The first one is stored here for the caller.
    Unwind(OnceLock<Error>),
}

/// This process's state for a job.
pub struct Job {
    /// A random number, which is the same in all the job's processes.
    pub id: u64,
    pub rank_count: usize,
    /// The ranks that are threads of this process.
    pub process_ranks: RankRange,
    /// The number of ranks in each process, except that the last process may have fewer.
    pub ranks_per_process: usize,
    pub topology: NodeTopology,
    pub control_block: ControlBlock,
    /// Contains the control block, followed by all of the node's collectively allocated host memory.
    pub memory_file: File,
    /// `None` unless the process has connected to a PMI-1 or PMIx launcher.
    pub(super) launcher: Option<Arc<dyn Launcher>>,
    /// Runs before the job is aborted through the launcher, like an `atexit` handler.
    pub(super) abort_handler: OnceLock<Arc<dyn Fn() + Send + Sync>>,
    pub instrumentation: InstrumentationSettings,
    /// How long a wait lasts before it is reported as stalled.
    pub stall_timeout: Duration,
    pub(super) failure_mode: FailureMode,
    /// The argument of the first call of `defer_failure`.
    pub(super) deferred_failure: OnceLock<Error>,
    /// The sockets to other processes of this node.
    pub(super) siblings: SiblingSet,
    /// Whether this process has started to flush its output after a failure.
    pub(super) has_started_flush: AtomicBool,
    pub(super) weak_self: Weak<Self>,
    pub(super) is_finished: AtomicBool,
    /// The number of CPUs that this process could use when the job started.
    pub(super) cpu_count: usize,
}

impl Job {
    pub fn has_several_processes(&self) -> bool {
        self.ranks_per_process < self.rank_count
    }

    /// Whether every rank has returned.
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Relaxed)
    }

    /// Records that every rank has returned, and notifies the sibling processes and the launcher.
    pub fn finalize(&self) -> Result<()> {
        self.is_finished.store(true, Relaxed);
        self.siblings.notify_finished();
        if let Some(launcher) = &self.launcher {
            launcher.finalize()?;
        }
        Ok(())
    }

    /// Sets a `handler` that runs on its own thread before a launcher aborts the job. The abort waits for it only briefly.
    pub fn set_abort_handler(&self, handler: impl Fn() + Send + Sync + 'static) {
        assert!(self.abort_handler.set(Arc::new(handler)).is_ok(), "the job already has an abort handler");
    }

    /// Returns the host and PID of `rank`, such as `node7, process 5944`.
    pub fn describe_process_of(&self, rank: usize) -> &str {
        &self.topology.process_descriptions[rank / self.ranks_per_process]
    }

    /// Returns a description such as `rank 3 (node7, process 5944)`.
    pub fn describe_rank(&self, rank: usize) -> String {
        format!("rank {rank} ({})", self.describe_process_of(rank))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        ACTIVE_RANK_COUNT.fetch_sub(self.topology.cpu_sharing_ranks.len(), Relaxed);
    }
}
