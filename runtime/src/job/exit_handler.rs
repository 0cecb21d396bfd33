//! Turns a call of `exit` in an unfinished job into a failure, even if its status is 0.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use super::Job;
use super::process_exit::FAILURE_EXIT_STATUS;
use crate::error::Error;

struct RegisteredJob {
    job: Arc<Job>,
    /// A forked child inherits the handler but is not a rank, which its different PID reveals.
    pid: u32,
}

static REGISTERED_JOB: OnceLock<RegisteredJob> = OnceLock::new();

thread_local! {
    static CURRENT_RANK: Cell<Option<usize>> = const { Cell::new(None) };
}

unsafe extern "C" {
    /// Unlike `atexit`, this glibc function passes the exit status to `handler`.
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Records that the calling thread runs `rank`, so that the handler's message can name it.
pub fn set_current_rank(rank: usize) {
    CURRENT_RANK.set(Some(rank));
}

impl Job {
    /// Installs the handler for this job. Only the first call in a process has an effect.
    pub fn install_exit_handler(self: &Arc<Self>) {
        if REGISTERED_JOB.set(RegisteredJob { job: self.clone(), pid: std::process::id() }).is_ok() {
            on_exit(handle_exit, std::ptr::null_mut());
        }
    }
}

extern "C" fn handle_exit(exit_status: c_int, _argument: *mut c_void) {
    let Some(RegisteredJob { job, pid }) = REGISTERED_JOB.get() else { return };
    if job.is_finished() || *pid != std::process::id() {
        return;
    }
    let caller = match CURRENT_RANK.get() {
        Some(rank) => format!("rank {rank}"),
        None => format!("a thread of {}", job.process_ranks),
    };
    let cause = Error::other(format_args!("{caller} exited with status {exit_status} before the job had ended"));
    // The parent process sees only the low 8 bits of the status.
    let job_exit_status = if exit_status as u8 == 0 { FAILURE_EXIT_STATUS } else { exit_status };
    job.exit_all_processes(&cause, job_exit_status);
}
