//! Spawns one process of a local job, with its PMI socket, output streams and environment.
//!
//! A local job runs on this machine only. A process *joins* it by connecting to the launcher over the PMI socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio;
use rustix::termios::{self, OptionalActions};

use super::LaunchConfig;
use crate::bootstrap::variables::{
    LAUNCHED_VARIABLE, PMI_FD_VARIABLE, PMI_RANK_VARIABLE, PMI_SIZE_VARIABLE, RANKS_VARIABLE, THREADS_VARIABLE,
};

/// Which of the launcher's output streams are terminals.
///
/// For those, each process gets a pseudoterminal, so that its progress bars, colours and buffering are the same as
/// without a launcher.
#[derive(Clone, Copy, Default)]
pub struct TerminalStreams {
    pub stdout: bool,
    pub stderr: bool,
}

/// A child process, and the launcher's ends of its socket and streams.
pub struct SpawnedProcess {
    pub child: Child,
    pub pmi_socket: UnixStream,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// A pipe or a pseudoterminal.
struct OutputChannel {
    launcher_end: OwnedFd,
    child_end: OwnedFd,
}

/// Creates the channel for output that the launcher relays to `destination`.
fn create_output_channel(destination: BorrowedFd, is_terminal: bool) -> io::Result<OutputChannel> {
    if !is_terminal {
        let (reader, writer) = io::pipe()?;
        return Ok(OutputChannel { launcher_end: reader.into(), child_end: writer.into() });
    }
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let launcher_end = pty::openpt(flags)?;
    pty::unlockpt(&launcher_end)?;
    let child_end = pty::ioctl_tiocgptpeer(&launcher_end, flags)?;
    let mut attributes = termios::tcgetattr(&child_end)?;
    attributes.make_raw();
    termios::tcsetattr(&child_end, OptionalActions::Now, &attributes)?;
    termios::tcsetwinsize(&child_end, termios::tcgetwinsize(destination)?)?;
    Ok(OutputChannel { launcher_end, child_end })
}

/// Spawns process `process_index` of the job. Only process 0 inherits standard input.
///
/// The child receives SIGKILL when the calling thread exits, unless it has joined the job. It then monitors its PMI
/// socket instead.
pub fn spawn_process(
    config: &LaunchConfig,
    process_index: usize,
    terminals: TerminalStreams,
) -> io::Result<SpawnedProcess> {
    let (pmi_socket, child_socket) = UnixStream::pair()?;
    let stdout = create_output_channel(stdio::stdout(), terminals.stdout)?;
    let stderr = create_output_channel(stdio::stderr(), terminals.stderr)?;
    let stdin = if process_index == 0 { Stdio::inherit() } else { Stdio::null() };
    let mut command = Command::new(&config.command[0]);
    command
        .args(&config.command[1..])
        .env(PMI_FD_VARIABLE, child_socket.as_raw_fd().to_string())
        .env(PMI_RANK_VARIABLE, process_index.to_string())
        .env(PMI_SIZE_VARIABLE, config.size.get_process_count().to_string())
        .env(LAUNCHED_VARIABLE, "1")
        .env(RANKS_VARIABLE, config.size.rank_count.to_string())
        .env(THREADS_VARIABLE, config.size.ranks_per_process.to_string())
        .envs(config.environment.clone())
        .stdin(stdin)
        .stdout(stdout.child_end)
        .stderr(stderr.child_end);

    let launcher_pid = getpid();
    let prepare_child = move || {
        // Clearing `FD_CLOEXEC` only after the fork keeps the socket from other children.
        fcntl_setfd(&child_socket, FdFlags::empty())?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // The launcher may have exited before the parent-death signal was set.
        if getppid() != Some(launcher_pid) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `prepare_child` only makes system calls. It neither locks nor allocates.
    let child = unsafe { command.pre_exec(prepare_child) }.spawn()?;
    Ok(SpawnedProcess { child, pmi_socket, stdout: stdout.launcher_end, stderr: stderr.launcher_end })
}
