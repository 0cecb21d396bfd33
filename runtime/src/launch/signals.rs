//! The signals that the launcher receives, and those that it sends to the job's processes.

use std::sync::mpsc::Sender;

use rustix::process::Pid;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::background::spawn_thread;
use super::events::SupervisorEvent;
use crate::bootstrap::proc_status::parse_signal_mask;
use crate::bootstrap::signal_disposition::get_disposition;
use crate::error::{ErrorContext, Result};

/// Starts a thread that sends an event for each signal that the launcher handles.
pub fn listen_for_signals(event_sender: Sender<SupervisorEvent>) -> Result<()> {
    // Under `nohup` the processes must inherit an ignored SIGHUP, which a handler here would reset to the default.
    let forwarded_signals = [SIGHUP, SIGUSR2].into_iter().filter(|&signal| get_disposition(signal) != libc::SIG_IGN);
    let mut signals = Signals::new(forwarded_signals.chain([SIGINT, SIGTERM, SIGUSR1])).context("handle signals")?;
    spawn_thread(move || {
        for signal in signals.forever() {
            if event_sender.send(SupervisorEvent::Signal(signal)).is_err() {
                break;
            }
        }
    })
}

/// Restores the default action if SIGCHLD is ignored, because the kernel would discard the children's exit statuses.
pub fn reset_ignored_sigchld() {
    if get_disposition(SIGCHLD) == libc::SIG_IGN {
        // SAFETY: the default action runs no code in this process.
        unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };
    }
}

/// Whether process `pid` has installed a handler for `signal`.
pub fn has_handler(pid: Pid, signal: i32) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    parse_signal_mask(&status, "SigCgt").is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

/// Sends `signal` to process `pid`. Errors are ignored, because the process may have just exited.
pub fn send_signal(pid: Pid, signal: i32) {
    // SAFETY: the arguments are plain integers.
    unsafe { libc::kill(pid.as_raw_pid(), signal) };
}

/// As `send_signal`, but the receiver sees the code `SI_QUEUE`.
pub fn queue_signal(pid: Pid, signal: i32) {
    // SAFETY: the arguments are plain integers and a pointer that nothing dereferences.
    unsafe { libc::sigqueue(pid.as_raw_pid(), signal, libc::sigval { sival_ptr: std::ptr::null_mut() }) };
}
