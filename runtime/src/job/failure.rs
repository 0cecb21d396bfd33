//! Propagates an error or a panic to all ranks of a job. Only the first cause is reported.
//!
//! A failure sets a flag in the control block, which every wait checks. A job that owns its process then terminates all
//! its processes. An embedded job instead unwinds each rank, and stores the cause for the caller.
//!
//! An embedded job is one that `farside::run` starts inside another program. The control block is memory that the ranks
//! of a node, normally one machine, share. A phase is a collective scope in which each rank has exclusive access to its
//! own share of an array.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::thread;
use std::time::Duration;

use super::Job;
use super::process_exit::{FAILURE_EXIT_STATUS, terminate_process_tree, wait_for_kill, write_and_flush_output};
use super::state::FailureMode;
use crate::error::records::get_panic_message;
use crate::error::{Error, ErrorKind, Result};
use crate::util::wait::wait_with_timeout;

/// How long an error may take to propagate from the end of its phase to the end of the closure that its rank runs.
const DEFERRED_FAILURE_DELAY: Duration = Duration::from_secs(1);
/// A node delays its report by this duration times its index. If all nodes fail for the same reason, the abort of the
/// first one then terminates the others before they print duplicates.
const REPORT_DELAY_PER_NODE: Duration = Duration::from_millis(150);
const MAX_REPORT_DELAY: Duration = Duration::from_millis(600);

/// The panic payload that unwinds a rank whose job has failed.
struct JobAborted;

impl Job {
    /// Fails the job with `cause`. Returns only if the job does not own the process.
    pub fn signal_failure(&self, cause: Error) {
        match &self.failure_mode {
            FailureMode::Exit => self.exit_all_processes(&cause, FAILURE_EXIT_STATUS),
            FailureMode::Unwind(first_failure) => {
                let _ = first_failure.set(cause);
                self.control_block.get_failure_flag().store(true, Release);
                self.control_block.notify_all_waiters();
            }
        }
    }

    /// Fails the job for a panic on `rank`, unless an earlier failure caused that panic.
    pub fn signal_panic(&self, rank: usize, payload: &(dyn Any + Send)) {
        self.signal_panic_with_verb(rank, "panicked", payload)
    }

    /// As `signal_panic`, but the message has `verb` instead of "panicked".
    pub fn signal_panic_with_verb(&self, rank: usize, verb: &str, payload: &(dyn Any + Send)) {
        if !payload.is::<JobAborted>() {
            self.signal_failure(ErrorKind::Panic.with_message(get_panic_message(payload)).with_failed_rank(rank, verb));
        }
    }

    /// Fails the job with `fallback_cause` after `DEFERRED_FAILURE_DELAY`, so that a rank that is returning from a failed
    /// phase can report its own error first.
    pub fn defer_failure(&self, fallback_cause: Error) {
        if self.deferred_failure.set(fallback_cause.clone()).is_err() {
            return;
        }
        self.control_block.notify_all_waiters();
        let job = self.weak_self.upgrade().expect("the caller holds a reference to the job");
        let fail_after_delay = move || {
            thread::sleep(DEFERRED_FAILURE_DELAY);
            job.signal_failure(fallback_cause);
        };
        if thread::Builder::new().spawn(fail_after_delay).is_err() {
            self.signal_deferred_failure();
        }
    }

    pub fn has_deferred_failure(&self) -> bool {
        self.deferred_failure.get().is_some()
    }

    fn signal_deferred_failure(&self) {
        if let Some(fallback_cause) = self.deferred_failure.get() {
            self.signal_failure(fallback_cause.clone());
        }
    }

    /// Waits long enough for another rank that has called `defer_failure` to fail the job.
    pub fn wait_for_deferred_failure(&self) {
        wait_with_timeout(3 * DEFERRED_FAILURE_DELAY, || self.has_failed());
    }

    /// Runs `work` of `rank`, on which other ranks depend. A panic in it fails the job, even if it is caught later.
    pub fn abort_on_panic<R>(&self, rank: usize, work: impl FnOnce() -> R) -> R {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
            self.signal_panic(rank, &*payload);
            resume_unwind(payload)
        })
    }

    /// Fails the job with `cause`, and unwinds or exits.
    #[cold]
    pub fn abort_with_error(&self, cause: Error) -> ! {
        self.signal_failure(cause);
        self.unwind_or_exit()
    }

    /// Unwraps `result` in an operation of `rank` that cannot return an error. An error fails the job.
    pub fn unwrap_or_abort<T>(&self, rank: usize, result: Result<T>) -> T {
        result.unwrap_or_else(|error| self.abort_with_error(error.with_failed_rank(rank, "failed")))
    }

    /// Abandons a call that cannot complete because the job has failed.
    #[cold]
    pub fn unwind_or_exit(&self) -> ! {
        self.signal_deferred_failure();
        match self.failure_mode {
            FailureMode::Exit => wait_for_kill(FAILURE_EXIT_STATUS),
            FailureMode::Unwind(_) => resume_unwind(Box::new(JobAborted)),
        }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.control_block.get_failure_flag().load(Acquire)
    }

    /// Returns the cause of the failure of a job that does not own the process.
    pub fn get_first_failure(&self) -> Option<&Error> {
        match &self.failure_mode {
            FailureMode::Exit => None,
            FailureMode::Unwind(first_failure) => first_failure.get(),
        }
    }

    /// Prints `cause`, unless another rank of the node has already failed, and terminates every process of the job.
    pub fn exit_all_processes(&self, cause: &dyn Display, exit_status: i32) -> ! {
        let had_failed = self.control_block.get_failure_flag().swap(true, AcqRel);
        if had_failed {
            wait_for_kill(exit_status);
        }
        thread::sleep(MAX_REPORT_DELAY.min(REPORT_DELAY_PER_NODE * self.topology.own_node as u32));
        write_and_flush_output(format!("farside: {cause}\n"));
        self.flush_other_processes();
        if let Some(launcher) = &self.launcher {
            launcher.abort(exit_status);
            wait_for_kill(exit_status);
        }
        terminate_process_tree(exit_status)
    }
}
