//! The entry points of a job: `run`, `start` and `join`. They create the job, run this process's ranks, and collect
//! the results.

use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::bootstrap::affinity::{CoreSet, bind_thread, list_allowed_cpus};
use crate::bootstrap::connect::connect_to_launcher;
use crate::bootstrap::launcher::{AllGather, MAX_VALUE_BYTES};
use crate::bootstrap::resource_limits;
use crate::cuda;
use crate::error::{ErrorContext, Result, print_diagnostic, records};
use crate::job::{Job, create_all_gather, set_current_rank, settings};
use crate::rank::{ProcessState, Rank};
use crate::util::call_context::SourceLocation;

/// How long a failed job waits for ranks that are still computing.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// A failure on a helper thread sends no `RankResult`, so the collecting thread checks for one at this interval.
const FAILURE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a rank's function can return: `()`, or a `Result<(), E>` with any error type.
pub trait Outcome {
    #[doc(hidden)]
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl<E: Into<Box<dyn std::error::Error>>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<()> {
        self.map_err(|error| error.into().into())
    }
}

/// Runs `body` on `rank_count` new threads as one job, and returns their results in rank order.
///
/// Any number of these jobs can run in a process at once, so their ranks are not bound to cores.
///
/// # Errors
///
/// Returns the first failure: a rank's error or panic, or mismatched collective calls. Every rank that is waiting then
/// unwinds. A rank that is still computing after 2 s is detached, and keeps its memory.
///
/// ```
/// let totals = farside::run(4, |rank| Ok(rank.sum(rank.id()))).unwrap();
/// assert_eq!(totals, [6, 6, 6, 6]);
/// ```
#[track_caller]
pub fn run<T: Send + 'static>(
    rank_count: usize,
    body: impl Fn(&Rank) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    settings::validate_environment()?;
    let job = Job::new_embedded(rank_count)?;
    run_ranks(&job, ProcessState::new(&job), None, Location::caller(), body)
}

/// Runs `body` on each of this process's ranks, as [`#[farside::main]`](crate::main) does. Collective.
///
/// Call it once, from an ordinary `main` that has to do something first, such as parsing the arguments. Under a
/// launcher, the process joins that job. Otherwise the ranks are threads: `FARSIDE_RANKS` of them, or one for each core.
/// If a rank fails, this prints the rank and the cause, and terminates the process.
#[track_caller]
pub fn start<O: Outcome>(body: impl Fn(&Rank) -> O + Send + Sync + 'static) -> ExitCode {
    let cores = CoreSet::from_thread_affinity();
    run_process(cores.get_default_rank_count(), Some(cores), Location::caller(), body)
}

/// Runs `body` on this thread as `rank` of `rank_count` processes that another runtime, such as MPI, has started.
/// Collective. The thread keeps its affinity.
///
/// `all_gather(local_bytes, all_bytes)` must fill `all_bytes` with every rank's `local_bytes` in rank order, as
/// `MPI_Allgather` does. It is called once or twice, before `body`. If a rank fails, this prints the rank and the cause,
/// and terminates the process.
///
/// # Errors
///
/// Returns an error if the job cannot be set up.
#[track_caller]
pub fn join<T>(
    rank: usize,
    rank_count: usize,
    mut all_gather: impl FnMut(&[u8], &mut [u8]),
    body: impl FnOnce(&Rank) -> Result<T>,
) -> Result<T> {
    // Values contain no spaces, so they can be padded with spaces to a fixed length.
    let all_gather_strings = &mut |value: &str| {
        let mut all_bytes = vec![0; rank_count * MAX_VALUE_BYTES];
        all_gather(format!("{value:MAX_VALUE_BYTES$}").as_bytes(), &mut all_bytes);
        let padded_values = all_bytes.chunks(MAX_VALUE_BYTES);
        Ok(padded_values.map(|bytes| String::from_utf8_lossy(bytes).trim_end().into()).collect())
    };
    settings::validate_environment()?;
    let job = Job::from_all_gather(rank, rank_count, all_gather_strings)?;
    let process_state = create_process_state(&job, all_gather_strings, None)?;
    let value = run_rank(Rank::new(job.clone(), rank, process_state), Location::caller(), body)
        .expect("a failure would have terminated the process");
    job.finalize()?;
    Ok(value)
}

/// Implements `start`. The ranks are bound to `cores`, if given. `entry_location` is the user's call that starts the job.
pub(crate) fn run_process<O: Outcome>(
    default_rank_count: usize,
    cores: Option<CoreSet>,
    entry_location: SourceLocation,
    body: impl Fn(&Rank) -> O + Send + Sync + 'static,
) -> ExitCode {
    let run_job = || {
        let (job, process_state) = create_or_join_job(default_rank_count, cores.as_ref(), entry_location)?;
        job.install_exit_handler();
        let watchdog = process_state.watchdog.clone();
        job.start_signal_handler(move || watchdog.print_status_report())?;
        run_ranks(&job, process_state, cores.as_ref(), entry_location, move |rank| body(rank).into_result())?;
        job.finalize()
    };
    match run_job() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            print_diagnostic(error);
            ExitCode::FAILURE
        }
    }
}

/// Joins the launcher's job, or creates a standalone job if there is no launcher.
fn create_or_join_job(
    default_rank_count: usize,
    cores: Option<&CoreSet>,
    entry_location: SourceLocation,
) -> Result<(Arc<Job>, Arc<ProcessState>)> {
    settings::validate_environment()?;
    let Some(launcher) = connect_to_launcher(entry_location)? else {
        let job = Job::new_standalone(default_rank_count)?;
        let process_state = ProcessState::new(&job);
        return Ok((job, process_state));
    };
    let all_gather = &mut create_all_gather(launcher.clone());
    let job = Job::from_launcher(launcher, all_gather)?;
    let process_state =
        create_process_state(&job, all_gather, cores).unwrap_or_else(|error| job.abort_with_error(error));
    Ok((job, process_state))
}

/// Creates the process's state, and opens its network endpoints if the job has several nodes.
fn create_process_state(job: &Arc<Job>, all_gather: AllGather, cores: Option<&CoreSet>) -> Result<Arc<ProcessState>> {
    let process_state = ProcessState::new(job);
    if job.topology.ranks_by_node.len() > 1 {
        process_state.open_endpoints(all_gather, |rank| {
            let mut cpus = get_assigned_cpus(job, cores, rank);
            if cpus.is_empty() {
                cpus = list_allowed_cpus();
            }
            job.topology.compute_affinity(rank, &cpus)
        })?;
    }
    Ok(process_state)
}

/// Returns the CPUs to which `rank` is bound, or none if it is not bound.
fn get_assigned_cpus(job: &Job, cores: Option<&CoreSet>, rank: usize) -> Vec<usize> {
    let Some(cores) = cores else { return Vec::new() };
    let sharing_ranks = &job.topology.cpu_sharing_ranks;
    let rank_index = sharing_ranks.partition_point(|&other_rank| other_rank < rank);
    cores.assign_cpus(rank_index, sharing_ranks.len())
}

/// The message that a rank's thread sends before it exits.
struct RankResult<T> {
    rank: usize,
    /// This is `None` if the job has failed.
    value: Option<T>,
}

/// Runs `body` on a new thread for each of this process's ranks, and returns their results in rank order.
fn run_ranks<T: Send + 'static>(
    job: &Arc<Job>,
    process_state: Arc<ProcessState>,
    cores: Option<&CoreSet>,
    entry_location: SourceLocation,
    body: impl Fn(&Rank) -> Result<T> + Send + Sync + 'static,
) -> Result<Vec<T>> {
    let body = Arc::new(body);
    let (result_sender, result_receiver) = mpsc::channel();
    let stack_bytes = resource_limits::get_stack_size(job.process_ranks.0.len());
    process_state.watchdog.register_collector_thread();
    let mut threads = Vec::new();
    for rank in job.process_ranks.0.clone() {
        let cpus = get_assigned_cpus(job, cores, rank);
        let run_thread = {
            let job = job.clone();
            let process_state = process_state.clone();
            let body = body.clone();
            let result_sender = result_sender.clone();
            move || {
                set_current_rank(rank);
                bind_thread(&cpus);
                let value = run_rank(Rank::new(job, rank, process_state), entry_location, &*body);
                let _ = result_sender.send(RankResult { rank, value });
            }
        };
        let builder = thread::Builder::new().name(format!("rank {rank}")).stack_size(stack_bytes);
        match builder.spawn(run_thread).context("start its thread") {
            Ok(thread) => threads.push(thread),
            Err(error) => job.signal_failure(error.with_failed_rank(rank, "failed")),
        }
    }
    drop(result_sender);

    let mut results = collect_results(job, &result_receiver, threads);
    if let Some(failure) = job.get_first_failure() {
        return Err(failure.clone());
    }
    results.sort_by_key(|result| result.rank);
    Ok(results.into_iter().filter_map(|result| result.value).collect())
}

/// Receives results until all `threads` have finished, or until `FAILURE_GRACE_PERIOD` after a failure.
fn collect_results<T>(
    job: &Job,
    result_receiver: &Receiver<RankResult<T>>,
    threads: Vec<JoinHandle<()>>,
) -> Vec<RankResult<T>> {
    let mut results = Vec::new();
    let mut deadline = None;
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        match result_receiver.recv_timeout(FAILURE_POLL_INTERVAL) {
            Ok(result) => results.push(result),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                for thread in threads {
                    let _ = thread.join();
                }
                break;
            }
        }
        if deadline.is_none() && job.get_first_failure().is_some() {
            deadline = Some(Instant::now() + FAILURE_GRACE_PERIOD);
        }
    }
    results
}

/// Initializes `rank`, runs `body` and finalizes the rank. Returns a value only if every rank of the job has returned.
fn run_rank<T>(rank: Rank, entry_location: SourceLocation, body: impl FnOnce(&Rank) -> Result<T>) -> Option<T> {
    records::install_panic_hook();
    rank.state.process.watchdog.register_rank_thread();
    let run_lifecycle = || -> Result<T> {
        let trace = rank.initialize(entry_location).unwrap_or_else(|error| rank.job.abort_with_error(error));
        let value = body(&rank)?;
        rank.finalize(entry_location, trace, || cuda::release_stream_states(&rank.job))?;
        Ok(value)
    };
    let value = match catch_unwind(AssertUnwindSafe(run_lifecycle)) {
        Ok(Ok(value)) => Some(value),
        Ok(Err(error)) => {
            rank.job.signal_failure(error.with_failed_rank(rank.id(), "failed"));
            None
        }
        Err(payload) => {
            rank.job.signal_panic(rank.id(), &*payload);
            None
        }
    };
    // After a failure, `finalize` has not released them.
    cuda::release_stream_states(&rank.job);
    value
}
