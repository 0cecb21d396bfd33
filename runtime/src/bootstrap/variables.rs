//! The names of the environment variables that a process needs to connect to its launcher.
//!
//! `job::settings` names the other `FARSIDE_*` variables. A rank is a thread, and a process runs one or more ranks.

/// The number of ranks in the job.
pub const RANKS_VARIABLE: &str = "FARSIDE_RANKS";
/// The number of ranks, and so of rank threads, in each process.
pub const THREADS_VARIABLE: &str = "FARSIDE_THREADS";
/// The path of the trace file. It is defined here because, like the rank counts, it must not apply to a job that a rank
/// starts as a child process.
pub const TRACE_VARIABLE: &str = "FARSIDE_TRACE";
/// `farside run` sets this to `1` in the processes that it starts on its own machine. If it has any non-empty value, a
/// process leaves it to `farside run` to report dead processes and to flush the output of a failed job.
pub const LAUNCHED_VARIABLE: &str = "FARSIDE_LAUNCHED";

/// The descriptor of the socket to a PMI-1 launcher.
pub const PMI_FD_VARIABLE: &str = "PMI_FD";
/// The index of this process. PMI calls each process a rank.
pub const PMI_RANK_VARIABLE: &str = "PMI_RANK";
/// The number of processes.
pub const PMI_SIZE_VARIABLE: &str = "PMI_SIZE";

/// The index of this process under a PMIx launcher.
pub const PMIX_RANK_VARIABLE: &str = "PMIX_RANK";
/// The name of the job under a PMIx launcher.
pub const PMIX_NAMESPACE_VARIABLE: &str = "PMIX_NAMESPACE";
