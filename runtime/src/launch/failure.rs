//! The exit status and the message with which the launcher reports a failed job.

use std::io;

use signal_hook::consts::SIGPIPE;
use signal_hook::low_level::signal_name;

// These statuses follow the conventions of a shell.
const GENERIC_FAILURE_STATUS: i32 = 1;
const SPAWN_FAILURE_STATUS: i32 = 127;
const SIGNAL_STATUS_BASE: i32 = 128;

pub struct JobFailure {
    pub exit_status: u8,
    /// This is `None` if a rank has already printed the cause, or if the output has no reader.
    pub cause: Option<String>,
}

impl JobFailure {
    pub(super) fn new(cause: String) -> Self {
        Self::with_exit_status(GENERIC_FAILURE_STATUS, cause)
    }

    /// Uses the low 8 bits of `exit_status`, or 1 if those are 0.
    pub(super) fn with_exit_status(exit_status: i32, cause: String) -> Self {
        Self { exit_status: (exit_status as u8).max(1), cause: Some(cause) }
    }

    pub(super) fn with_signal(signal: i32, cause: String) -> Self {
        Self::with_exit_status(SIGNAL_STATUS_BASE + signal, cause)
    }

    /// A process has requested an abort through PMI.
    pub(super) fn from_abort(exit_status: u8) -> Self {
        Self { exit_status, cause: None }
    }

    /// The launcher itself has received `signal`.
    pub(super) fn from_interrupt(signal: i32) -> Self {
        Self::with_signal(signal, format!("interrupted by {}", signal_name(signal).unwrap_or("a signal")))
    }

    pub(super) fn from_spawn_error(error: &crate::error::Error) -> Self {
        Self::with_exit_status(SPAWN_FAILURE_STATUS, error.to_string())
    }

    pub(super) fn from_output_error(error: &io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return Self { exit_status: (SIGNAL_STATUS_BASE + SIGPIPE) as u8, cause: None };
        }
        Self::new(format!("cannot write the job's output: {error}"))
    }

    pub(super) fn is_caused_by_signal(&self, signal: i32) -> bool {
        i32::from(self.exit_status) == SIGNAL_STATUS_BASE + signal
    }
}
