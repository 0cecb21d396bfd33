//! Starts the processes of a local job, supervises them, and terminates them all at the first failure.
//!
//! Every operation that can block runs on a background thread, which sends events to one loop. A full output pipe
//! therefore never keeps a failed job alive.
//!
//! A local job runs on this machine only, and each of its processes runs one or more ranks as threads. A process
//! *joins* the job when it connects to the launcher through PMI-1, the start-up protocol that MPICH also uses. The
//! *relay* is the thread that copies the processes' output to the launcher's.

use std::io::{self, BufReader, PipeReader, PipeWriter};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1};
use signal_hook::low_level::signal_name;

use super::LaunchConfig;
use super::background::spawn_thread;
use super::events::{EventQueue, SupervisorEvent};
use super::failure::JobFailure;
use super::output::{ChildOutputStream, OutputMultiplexer, StreamKind};
use super::pmi_server::PmiClientState;
use super::process_set::ProcessSet;
use super::signals::reset_ignored_sigchld;
use super::spawn::{TerminalStreams, spawn_process};
use crate::bootstrap::pmi::PmiMessage;
use crate::bootstrap::resource_limits;
use crate::error::{ErrorContext, Result};
use crate::job::settings;

/// The PMI socket, standard output and standard error.
const DESCRIPTORS_PER_PROCESS: usize = 3;
/// After this long without an event, the loop checks for late and stopped processes.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The exit of a process behind a wrapper script causes no event, so the loop polls at this interval after SIGTERM.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A signal to the whole process group may kill a child this long before the launcher receives it.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(50);
/// How long an interrupted launcher waits for the remaining output to be written.
const INTERRUPTED_OUTPUT_TIMEOUT: Duration = Duration::from_millis(500);

pub struct SupervisorOptions {
    /// Whether it is a failure if no process joins the job. Otherwise, the processes may be ordinary programs.
    pub must_join: bool,
    /// Whether a failure kills all descendants of this process, and not only the job's children.
    pub kills_descendants: bool,
    pub terminals: TerminalStreams,
}

/// Controls the thread that relays the output.
struct RelayHandle {
    /// Closing this pipe makes the thread finish.
    job_end_writer: PipeWriter,
    /// The thread writes these messages after the processes' output.
    message_sender: mpsc::Sender<String>,
}

impl RelayHandle {
    fn finish(self, final_message: Option<String>) {
        if let Some(message) = final_message {
            let _ = self.message_sender.send(message);
        }
        drop(self.job_end_writer);
    }
}

pub struct Supervisor<'a> {
    config: &'a LaunchConfig,
    options: SupervisorOptions,
    events: EventQueue,
    join_timeout: Duration,
    stall_timeout: Duration,
    grace_period: Duration,
    processes: ProcessSet,
}

impl<'a> Supervisor<'a> {
    pub fn new(config: &'a LaunchConfig, events: EventQueue, options: SupervisorOptions) -> Result<Self> {
        config.size.check_single_machine_limit()?;
        settings::validate_environment()?;
        resource_limits::reserve_descriptors(DESCRIPTORS_PER_PROCESS * config.size.get_process_count());
        reset_ignored_sigchld();
        Ok(Self {
            config,
            options,
            events,
            join_timeout: settings::get_timeout()?,
            stall_timeout: settings::get_stall_timeout()?,
            grace_period: settings::get_grace_period()?,
            processes: ProcessSet::default(),
        })
    }

    /// Runs the job to completion, and returns its outcome. The outer error is a failure of the launcher itself.
    pub fn run_job(mut self, output: OutputMultiplexer) -> Result<Result<(), JobFailure>> {
        // The pipe is created first, so that the output is relayed even if the processes exhaust the descriptors.
        let job_end_pipe = io::pipe()?;
        let mut streams = Vec::new();
        let start_result = (0..self.config.size.get_process_count())
            .try_for_each(|process_index| self.start_process(process_index, &mut streams));
        let relay_result = self.start_relay(output, streams, job_end_pipe);

        let outcome = match (&start_result, &relay_result) {
            (Err(error), _) | (_, Err(error)) => Err(JobFailure::from_spawn_error(error)),
            _ => self.run_event_loop(),
        };
        let mut final_message = None;
        if let Err(failure) = &outcome {
            self.processes.flush_members();
            self.processes.kill_all(self.options.kills_descendants);
            final_message = failure.cause.clone();
        }
        relay_result?.finish(final_message);
        self.wait_for_output(outcome)
    }

    /// Spawns a process and the threads that monitor it, and appends its output streams to `streams`.
    fn start_process(&mut self, process_index: usize, streams: &mut Vec<ChildOutputStream>) -> Result<()> {
        let ranks = self.config.size.get_process_ranks(process_index);
        let process = spawn_process(self.config, process_index, self.options.terminals)
            .context(format_args!("start {:?} as {ranks}", self.config.command[0]))?;
        let label = if self.config.labels_output { format!("[{}] ", ranks.format_range()) } else { String::new() };
        streams.push(ChildOutputStream::new(process.stdout, StreamKind::Stdout, process_index, label.clone()));
        streams.push(ChildOutputStream::new(process.stderr, StreamKind::Stderr, process_index, label));

        let pid = Pid::from_child(&process.child);
        let pmi_socket = Arc::new(process.pmi_socket);
        self.processes.add_process(process.child, ranks, pmi_socket.clone());
        self.start_request_reader(process_index, pmi_socket)?;
        self.start_exit_waiter(process_index, pid)
    }

    fn start_request_reader(&self, process_index: usize, pmi_socket: Arc<UnixStream>) -> Result<()> {
        let event_sender = self.events.create_sender();
        spawn_thread(move || {
            let mut reader = BufReader::new(&*pmi_socket);
            while let Some(request) = PmiMessage::read_from(&mut reader) {
                if event_sender.send(SupervisorEvent::PmiRequest { process_index, request }).is_err() {
                    break;
                }
            }
        })
    }

    fn start_exit_waiter(&self, process_index: usize, pid: Pid) -> Result<()> {
        let event_sender = self.events.create_sender();
        spawn_thread(move || {
            // The event loop reaps the child, so that the PID cannot be reused while the loop may still signal it.
            let _ = retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            let _ = event_sender.send(SupervisorEvent::Exited { process_index });
        })
    }

    fn start_relay(
        &self,
        mut output: OutputMultiplexer,
        streams: Vec<ChildOutputStream>,
        (job_end_reader, job_end_writer): (PipeReader, PipeWriter),
    ) -> Result<RelayHandle> {
        let event_sender = self.events.create_sender();
        let (message_sender, message_receiver) = mpsc::channel::<String>();
        spawn_thread(move || {
            if let Err(error) = output.relay_streams(streams, &job_end_reader) {
                let _ = event_sender.send(SupervisorEvent::OutputFailed(error));
            }
            for message in message_receiver {
                let _ = output.write_launcher_message(&message);
            }
            let _ = event_sender.send(SupervisorEvent::OutputDone);
        })?;
        Ok(RelayHandle { job_end_writer, message_sender })
    }

    /// Handles events until every child has exited, or until the first failure.
    fn run_event_loop(&mut self) -> Result<(), JobFailure> {
        let mut running_child_count = self.config.size.get_process_count();
        let mut last_event_time = Instant::now();
        // The first process that exited without having joined the job.
        let mut unjoined_process = None;
        while running_child_count > 0 {
            let Some(event) = self.events.receive(IDLE_CHECK_INTERVAL) else {
                self.check_join_timeout(last_event_time)?;
                self.processes.report_stopped_processes(self.stall_timeout);
                continue;
            };
            last_event_time = Instant::now();
            match event {
                SupervisorEvent::PmiRequest { process_index, request } => {
                    self.processes.pmi_server.handle_request(process_index, &request)?;
                }
                SupervisorEvent::Signal(signal) => self.handle_signal(signal)?,
                SupervisorEvent::OutputFailed(error) => return Err(JobFailure::from_output_error(&error)),
                SupervisorEvent::OutputDone => unreachable!("the relay finishes only after the event loop"),
                SupervisorEvent::Exited { process_index } => {
                    self.processes.mark_exited(process_index);
                    self.check_exit_status(process_index)?;
                    running_child_count -= 1;
                    if self.processes.pmi_server.get_client_state(process_index) == PmiClientState::NotJoined {
                        unjoined_process.get_or_insert(process_index);
                    }
                }
            }
            // Processes that have joined would wait forever for one that never will.
            if let Some(process_index) = unjoined_process
                && (self.options.must_join || self.processes.pmi_server.has_joined_client())
            {
                let ranks = self.config.size.get_process_ranks(process_index);
                return Err(JobFailure::new(format!("{ranks} exited without joining the job")));
            }
        }
        Ok(())
    }

    fn check_join_timeout(&self, last_event_time: Instant) -> Result<(), JobFailure> {
        if last_event_time.elapsed() >= self.join_timeout
            && let Some(process_index) = self.processes.pmi_server.find_late_process()
        {
            return Err(JobFailure::new(format!(
                "{} did not join the job within {} s of the others. Increase FARSIDE_TIMEOUT to wait longer",
                self.config.size.get_process_ranks(process_index),
                self.join_timeout.as_secs()
            )));
        }
        Ok(())
    }

    /// Reaps a child that has exited. Returns a failure unless its status is 0 and it has either finalized or never
    /// joined.
    fn check_exit_status(&mut self, process_index: usize) -> Result<(), JobFailure> {
        let ranks = self.config.size.get_process_ranks(process_index);
        let status = self
            .processes
            .reap_child(process_index)
            .map_err(|error| JobFailure::new(format!("cannot get the exit status of {ranks}: {error}")))?;
        if let Some(signal) = status.signal() {
            // If the launcher receives the same signal, the whole job was interrupted, and this child is not the cause.
            if matches!(signal, SIGINT | SIGTERM) && self.events.wait_for_signal(signal, GROUP_SIGNAL_DELAY) {
                return self.handle_signal(signal);
            }
            let name = signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from);
            let hint = if signal == SIGKILL { ", which the kernel also sends when memory runs out" } else { "" };
            return Err(JobFailure::with_signal(signal, format!("{ranks} died of {name}{hint}")));
        }
        let exit_status = status.code().unwrap_or(1);
        if exit_status != 0 {
            return Err(JobFailure::with_exit_status(exit_status, format!("{ranks} exited with status {exit_status}")));
        }
        if self.processes.pmi_server.get_client_state(process_index) == PmiClientState::Joined {
            return Err(JobFailure::new(format!("{ranks} exited with status 0 before the job had ended")));
        }
        Ok(())
    }

    fn handle_signal(&mut self, signal: i32) -> Result<(), JobFailure> {
        match signal {
            SIGINT => return Err(JobFailure::from_interrupt(signal)),
            SIGTERM => {
                self.processes.request_termination();
                self.wait_for_termination()?;
                return Err(JobFailure::from_interrupt(signal));
            }
            SIGUSR1 => self.processes.request_report(),
            _ => self.processes.forward_signal(signal),
        }
        Ok(())
    }

    /// Handles events until every process has exited after SIGTERM. Fails if the grace period expires first.
    fn wait_for_termination(&mut self) -> Result<(), JobFailure> {
        let start_time = Instant::now();
        while let Some(live_process) = self.processes.find_live_process() {
            if start_time.elapsed() >= self.grace_period {
                let cause = format!(
                    "interrupted by SIGTERM. {} did not exit within {} s (FARSIDE_GRACE)",
                    self.config.size.get_process_ranks(live_process),
                    self.grace_period.as_secs()
                );
                return Err(JobFailure::with_signal(SIGTERM, cause));
            }
            match self.events.receive(EXIT_POLL_INTERVAL) {
                Some(SupervisorEvent::PmiRequest { process_index, request }) => {
                    self.processes.pmi_server.handle_request(process_index, &request)?;
                }
                Some(SupervisorEvent::Exited { process_index }) => self.processes.mark_exited(process_index),
                // A signal to the process group may follow the one to the launcher, so a second SIGTERM is ignored.
                Some(SupervisorEvent::Signal(signal)) if signal != SIGTERM => self.handle_signal(signal)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits until the relay has written the remaining output, and returns the job's final `outcome`. The outer error
    /// is a failure to write that output.
    ///
    /// A slow reader may delay this indefinitely, unless the launcher is interrupted.
    fn wait_for_output(&mut self, mut outcome: Result<(), JobFailure>) -> Result<Result<(), JobFailure>> {
        let mut is_interrupted = outcome
            .as_ref()
            .is_err_and(|failure| failure.is_caused_by_signal(SIGINT) || failure.is_caused_by_signal(SIGTERM));
        loop {
            let timeout = if is_interrupted { INTERRUPTED_OUTPUT_TIMEOUT } else { Duration::MAX };
            match self.events.receive(timeout) {
                Some(SupervisorEvent::OutputDone) | None => return Ok(outcome),
                Some(SupervisorEvent::Signal(signal @ (SIGINT | SIGTERM | SIGHUP))) => {
                    is_interrupted = true;
                    if outcome.is_ok() {
                        outcome = Err(JobFailure::from_interrupt(signal));
                    }
                }
                Some(SupervisorEvent::OutputFailed(error))
                    if outcome.is_ok() && error.kind() != io::ErrorKind::BrokenPipe =>
                {
                    return Err(error).context("write the job's output");
                }
                Some(_) => {}
            }
        }
    }
}
