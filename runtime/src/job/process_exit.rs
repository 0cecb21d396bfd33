//! Flushes the output of a process whose job has failed, and terminates that process while its ranks are still running.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::fs::{FileType, fstat};
use rustix::io::ioctl_fionread;
use rustix::stdio;

use crate::bootstrap::process_tree;
use crate::util::wait::wait_with_timeout;

pub const FAILURE_EXIT_STATUS: i32 = 1;

const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a process waits to be killed by the launcher before it exits by itself.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

unsafe extern "C" {
    #[link_name = "stdout"]
    static C_STDOUT: *mut libc::FILE;
}

/// Flushes standard output, and waits at most `FLUSH_TIMEOUT` for the launcher to read all output.
pub fn flush_output() {
    write_and_flush_output(String::new());
}

/// As `flush_output`, but first writes `message` to standard error.
pub fn write_and_flush_output(message: String) {
    let (completion_sender, completion_receiver) = mpsc::channel();
    let write_output = move || {
        let _ = rustix::io::write(std::io::stderr(), message.as_bytes());
        let _ = std::io::stdout().flush();
        // SAFETY: the C library locks each stream that it flushes, and initializes `stdout` before `main`.
        unsafe { libc::fflush(C_STDOUT) };
        // MPICH's launcher discards unread output when it receives an abort.
        wait_with_timeout(FLUSH_TIMEOUT, || !has_unread_bytes(stdio::stdout()) && !has_unread_bytes(stdio::stderr()));
        let _ = completion_sender.send(());
    };
    // A helper thread writes, so that a full pipe or a held lock cannot keep the job alive.
    if thread::Builder::new().spawn(write_output).is_ok() {
        let _ = completion_receiver.recv_timeout(FLUSH_TIMEOUT);
    }
}

/// Whether `descriptor` is a pipe that contains data.
fn has_unread_bytes(descriptor: BorrowedFd) -> bool {
    fstat(descriptor).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_fifo())
        && ioctl_fionread(descriptor).is_ok_and(|byte_count| byte_count > 0)
}

/// Delays the exit of this process, so that the launcher does not report it as the cause of the failure.
pub fn wait_for_kill(exit_status: i32) -> ! {
    thread::sleep(KILL_TIMEOUT);
    terminate_process_tree(exit_status)
}

/// Kills all descendants and exits. Exit handlers do not run, because other ranks are still running.
pub fn terminate_process_tree(exit_status: i32) -> ! {
    process_tree::kill_descendants();
    signal_hook::low_level::exit(exit_status)
}
