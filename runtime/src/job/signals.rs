//! The thread that handles SIGUSR1, which requests a status report, and the flush signal of `farside run`.

use std::ffi::c_int;

use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::process_exit::{FAILURE_EXIT_STATUS, flush_output, terminate_process_tree};
use super::{Job, settings};
use crate::error::{ErrorContext, Result};

/// The deadlock detector recognizes the thread by this name.
const THREAD_NAME: &str = "farside signals";
/// An arbitrary offset from `SIGRTMIN`.
const FLUSH_SIGNAL_OFFSET: c_int = 7;

/// Returns the signal that makes a process flush its output and exit. `farside run` sends it before it kills a failed job.
pub fn get_flush_signal() -> c_int {
    libc::SIGRTMIN() + FLUSH_SIGNAL_OFFSET
}

impl Job {
    /// Starts the thread. For each SIGUSR1, one process of the job calls `print_report`.
    ///
    /// `farside run` selects that process by sending the signal to all others with `sigqueue`. Under another launcher, it
    /// is the process of rank 0.
    pub fn start_signal_handler(&self, print_report: impl Fn() + Send + 'static) -> Result<()> {
        // A process is supervised if `farside run` started it.
        let is_supervised = settings::is_supervised();
        let is_first_process = self.process_ranks.0.start == 0;
        let mut signals = SignalsInfo::<WithRawSiginfo>::new([SIGUSR1]).context("handle signals")?;
        if is_supervised {
            signals.add_signal(get_flush_signal()).context("handle signals")?;
        }
        let handle_signals = move || {
            for signal_info in signals.forever() {
                if signal_info.si_signo == get_flush_signal() {
                    flush_output();
                    terminate_process_tree(FAILURE_EXIT_STATUS);
                }
                let is_reporter = if is_supervised { signal_info.si_code != libc::SI_QUEUE } else { is_first_process };
                if is_reporter {
                    print_report();
                }
            }
        };
        std::thread::Builder::new().name(THREAD_NAME.into()).spawn(handle_signals).context("start a thread")?;
        Ok(())
    }
}
