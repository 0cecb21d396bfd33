//! Runs a job on this machine, for `farside run` or for `#[farside::test]`.

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;
use std::sync::mpsc;

use rustix::process::{getpid, set_child_subreaper};

use super::events::EventQueue;
use super::failure::JobFailure;
use super::output::OutputMultiplexer;
use super::spawn::TerminalStreams;
use super::supervisor::{Supervisor, SupervisorOptions};
use super::{LaunchConfig, signals};
use crate::error::{ErrorContext, Result};
use crate::util::file::BlockingWriter;

impl LaunchConfig {
    /// Runs the job on this process's standard streams. This process must do no other work, because the call installs
    /// signal handlers and, after a failure, kills all descendants.
    pub fn run_job(&self) -> Result<ExitCode> {
        let events = EventQueue::new();
        signals::listen_for_signals(events.create_sender())?;
        // Orphaned descendants are reparented to this process, so that it can kill them after a failure.
        set_child_subreaper(Some(getpid())).context("become a child subreaper")?;

        let stdout = io::stdout().as_fd().try_clone_to_owned()?;
        let stderr = io::stderr().as_fd().try_clone_to_owned()?;
        let terminals = TerminalStreams { stdout: stdout.is_terminal(), stderr: stderr.is_terminal() };
        let is_same_file = get_file_id(&stdout) == get_file_id(&stderr);
        let output = OutputMultiplexer::new(BlockingWriter(stdout), BlockingWriter(stderr), is_same_file);
        let options = SupervisorOptions { must_join: false, kills_descendants: true, terminals };
        match Supervisor::new(self, events, options)?.run_job(output)? {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(failure) => Ok(ExitCode::from(failure.exit_status)),
        }
    }

    /// Runs a job that every process must join, and returns its outcome and its merged output. A process joins by
    /// connecting to the launcher. The outer error is a failure of the launcher itself.
    pub(crate) fn run_and_capture_output(&self) -> Result<(Result<(), JobFailure>, Vec<u8>)> {
        let (chunk_sender, chunk_receiver) = mpsc::channel();
        // Both streams go to one channel, so `is_same_file` is true.
        let output = OutputMultiplexer::new(ChannelWriter(chunk_sender.clone()), ChannelWriter(chunk_sender), true);
        let options =
            SupervisorOptions { must_join: true, kills_descendants: false, terminals: TerminalStreams::default() };
        let outcome = Supervisor::new(self, EventQueue::new(), options)?.run_job(output)?;
        Ok((outcome, chunk_receiver.try_iter().flatten().collect()))
    }
}

/// Returns the device and inode numbers of `descriptor`.
fn get_file_id(descriptor: &OwnedFd) -> Option<(u64, u64)> {
    let stat = rustix::fs::fstat(descriptor).ok()?;
    Some((stat.st_dev, stat.st_ino))
}

/// Sends the bytes of each write through a channel.
struct ChannelWriter(mpsc::Sender<Vec<u8>>);

impl Write for ChannelWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
