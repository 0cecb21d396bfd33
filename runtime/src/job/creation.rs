//! The constructors of `Job`, one for each way in which a program can be started.
//!
//! A rank is a thread, and a process runs one or more ranks. A job *owns* its process if a failure terminates that
//! process.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::node_setup::{NodeResources, bootstrap_node, create_single_process_node};
use super::settings::{self, InstrumentationSettings, RANKS_VARIABLE};
use super::siblings::SiblingSet;
use super::state::{ACTIVE_RANK_COUNT, FailureMode};
use super::{ControlBlock, Job, JobSize};
use crate::bootstrap::affinity;
use crate::bootstrap::launcher::{AllGather, Launcher};
use crate::error::{ErrorContext, ErrorKind, Result};

impl Job {
    /// Creates a job of threads that does not own the process, and so unwinds on failure.
    pub fn new_embedded(rank_count: usize) -> Result<Arc<Self>> {
        Self::new_single_process(rank_count, FailureMode::Unwind(OnceLock::new()))
    }

    /// Creates a job of threads that owns the process. `FARSIDE_RANKS` overrides `default_rank_count`.
    pub fn new_standalone(default_rank_count: usize) -> Result<Arc<Self>> {
        let rank_count = settings::read_integer(RANKS_VARIABLE)?.unwrap_or(default_rank_count);
        match Self::new_single_process(rank_count, FailureMode::Exit) {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                Err(ErrorKind::Invalid.with_message(format_args!("{RANKS_VARIABLE}: {error}")))
            }
            result => result,
        }
    }

    fn new_single_process(rank_count: usize, failure_mode: FailureMode) -> Result<Arc<Self>> {
        let size = JobSize::new(rank_count, rank_count)?;
        size.check_single_machine_limit()?;
        // The only process has index 0, and no launcher.
        Self::new(size, 0, create_single_process_node(size)?, None, failure_mode)
    }

    /// Joins the job that `launcher` started. Collective over processes.
    pub fn from_launcher(launcher: Arc<dyn Launcher>, all_gather: AllGather) -> Result<Arc<Self>> {
        let process_index = launcher.get_process_index();
        let process_count = launcher.get_process_count();
        let ranks_per_process = settings::get_ranks_per_process()?;
        let default_rank_count = process_count.saturating_mul(ranks_per_process);
        let rank_count = settings::read_integer(RANKS_VARIABLE)?.unwrap_or(default_rank_count);
        let size = JobSize::new(rank_count, ranks_per_process)?;
        if size.get_process_count() != process_count || process_index >= process_count {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "{rank_count} ranks with {ranks_per_process} per process need {} processes, but this is process \
                 {process_index} of {process_count}. Unset {RANKS_VARIABLE}",
                size.get_process_count(),
            )));
        }
        let resources = bootstrap_node(all_gather, size, process_index, settings::get_forced_transport()?)?;
        let job = Self::new(size, process_index, resources, Some(launcher), FailureMode::Exit)?;
        job.start_monitor()?;
        // The monitor thread replaces the parent-death signal, which would kill this process but not its descendants.
        rustix::process::set_parent_process_death_signal(None).context("clear the parent-death signal")?;
        Ok(job)
    }

    /// Joins a job of one rank per process, whose processes another runtime has started. Collective over processes.
    pub fn from_all_gather(rank: usize, rank_count: usize, all_gather: AllGather) -> Result<Arc<Self>> {
        let size = JobSize::new(rank_count, 1)?;
        if rank >= rank_count {
            return Err(ErrorKind::Invalid
                .with_message(format_args!("rank {rank} is out of range for a job of {rank_count} ranks")));
        }
        let resources = bootstrap_node(all_gather, size, rank, settings::get_forced_transport()?)?;
        let job = Self::new(size, rank, resources, None, FailureMode::Exit)?;
        job.start_monitor()?;
        Ok(job)
    }

    fn new(
        size: JobSize,
        process_index: usize,
        resources: NodeResources,
        launcher: Option<Arc<dyn Launcher>>,
        failure_mode: FailureMode,
    ) -> Result<Arc<Self>> {
        let NodeResources { job_id, topology, memory_file, siblings } = resources;
        let control_block = ControlBlock::from_file(&memory_file, topology.get_node_ranks().len())?;
        let instrumentation = InstrumentationSettings::from_environment()?;
        let stall_timeout = settings::get_stall_timeout()?;
        // Dropping the job subtracts this again.
        ACTIVE_RANK_COUNT.fetch_add(topology.cpu_sharing_ranks.len(), Relaxed);
        Ok(Arc::new_cyclic(|weak_self| Self {
            id: job_id,
            rank_count: size.rank_count,
            process_ranks: size.get_process_ranks(process_index),
            ranks_per_process: size.ranks_per_process,
            topology,
            control_block,
            memory_file,
            launcher,
            abort_handler: OnceLock::new(),
            instrumentation,
            stall_timeout,
            failure_mode,
            deferred_failure: OnceLock::new(),
            siblings: SiblingSet::new(siblings),
            has_started_flush: AtomicBool::new(false),
            weak_self: weak_self.clone(),
            is_finished: AtomicBool::new(false),
            cpu_count: affinity::count_usable_cpus(),
        }))
    }
}
