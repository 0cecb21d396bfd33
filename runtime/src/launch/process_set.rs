//! Tracks the processes of a local job, and sends signals to them.
//!
//! Each process index has a *child*, which the launcher spawned, and a *member*, which joined the job through PMI. They
//! are the same process unless the child is a wrapper script.

use std::io;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use signal_hook::consts::{SIGCONT, SIGTERM, SIGUSR1};

use super::background::print_in_background;
use super::pmi_server::PmiServer;
use super::signals::{has_handler, queue_signal, send_signal};
use crate::bootstrap::process_tree;
use crate::job::RankRange;
use crate::job::signals::get_flush_signal;
use crate::util::wait::{PollResult, Wakeup, wait_until, wait_with_timeout};

/// How long the processes of a failed job may take to flush their output.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(600);

/// Whether a child is stopped by a signal such as SIGSTOP.
enum StopState {
    NotStopped,
    StoppedSince(Instant),
    /// The child is stopped, and `report_stopped_processes` has printed that.
    Reported,
}

struct ChildProcess {
    handle: Child,
    ranks: RankRange,
    has_exited: bool,
    stop_state: StopState,
}

impl ChildProcess {
    /// Returns `None` once the child has exited, because its PID may then be reused.
    fn get_pid(&self) -> Option<Pid> {
        (!self.has_exited).then(|| Pid::from_child(&self.handle))
    }
}

#[derive(Default)]
pub struct ProcessSet {
    children: Vec<ChildProcess>,
    pub pmi_server: PmiServer,
}

impl ProcessSet {
    /// Adds the process with the next index.
    pub fn add_process(&mut self, handle: Child, ranks: RankRange, pmi_socket: Arc<UnixStream>) {
        self.children.push(ChildProcess { handle, ranks, has_exited: false, stop_state: StopState::NotStopped });
        self.pmi_server.add_client(pmi_socket);
    }

    pub fn mark_exited(&mut self, process_index: usize) {
        self.children[process_index].has_exited = true;
    }

    pub fn reap_child(&mut self, process_index: usize) -> io::Result<ExitStatus> {
        self.children[process_index].handle.wait()
    }

    /// Returns the PID of the member, if it has joined and is still alive.
    fn get_member_pid(&self, process_index: usize) -> Option<Pid> {
        let pid = self.pmi_server.get_pid(process_index)?;
        if !process_tree::is_live_descendant(pid) {
            return None;
        }
        Pid::from_raw(pid)
    }

    /// Returns the first index whose child or member is still alive.
    pub fn find_live_process(&self) -> Option<usize> {
        (0..self.children.len()).find(|&index| !self.children[index].has_exited || self.get_member_pid(index).is_some())
    }

    /// Returns one PID for each live process. It prefers the member, because a signal would kill a wrapper script.
    fn list_signal_targets(&self) -> Vec<Pid> {
        let find_target = |index| self.get_member_pid(index).or_else(|| self.children[index].get_pid());
        (0..self.children.len()).filter_map(find_target).collect()
    }

    pub fn forward_signal(&self, signal: i32) {
        for pid in self.list_signal_targets() {
            send_signal(pid, signal);
        }
    }

    /// Forwards SIGUSR1 to the processes that handle it, because it would kill any other. The first one that is running
    /// prints the status report.
    pub fn request_report(&self) {
        let mut target_pids = self.list_signal_targets();
        target_pids.retain(|&pid| has_handler(pid, SIGUSR1));
        let reporter_pid = target_pids.iter().copied().find(|pid| process_tree::is_running(pid.as_raw_pid()));
        for pid in target_pids {
            if Some(pid) == reporter_pid {
                send_signal(pid, SIGUSR1);
            } else {
                // A process does not report for a queued signal.
                queue_signal(pid, SIGUSR1);
            }
        }
        if reporter_pid.is_none() {
            print_in_background("no process can report: the job is starting, ending or stopped".into());
        }
    }

    /// Sends SIGTERM to every member and child, followed by SIGCONT so that a stopped process handles it.
    pub fn request_termination(&self) {
        let terminate_process = |pid| {
            send_signal(pid, SIGTERM);
            send_signal(pid, SIGCONT);
        };
        for (index, child) in self.children.iter().enumerate() {
            let member_pid = self.get_member_pid(index);
            if let Some(member_pid) = member_pid {
                terminate_process(member_pid);
            }
            if let Some(child_pid) = child.get_pid()
                && Some(child_pid) != member_pid
            {
                terminate_process(child_pid);
            }
        }
    }

    /// Reports, once, each child that has been stopped for `stall_timeout`. While the job starts or ends, no rank is in
    /// a wait that could report it.
    pub fn report_stopped_processes(&mut self, stall_timeout: Duration) {
        for child in &mut self.children {
            let Some(pid) = child.get_pid() else { continue };
            let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let is_stopped = matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_)));
            if !is_stopped {
                child.stop_state = StopState::NotStopped;
                continue;
            }
            match child.stop_state {
                StopState::NotStopped => child.stop_state = StopState::StoppedSince(Instant::now()),
                StopState::StoppedSince(stop_time) if stop_time.elapsed() >= stall_timeout => {
                    child.stop_state = StopState::Reported;
                    print_in_background(format!(
                        "{} (process {}) has been stopped by a signal for {} s",
                        child.ranks,
                        child.handle.id(),
                        stop_time.elapsed().as_secs()
                    ));
                }
                StopState::StoppedSince(_) | StopState::Reported => {}
            }
        }
    }

    /// Makes the members of a failed job flush their output and exit, and waits at most `FLUSH_TIMEOUT` for them.
    pub fn flush_members(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        let mut member_pids = Vec::from_iter((0..self.children.len()).filter_map(|index| self.get_member_pid(index)));
        member_pids.retain(|&pid| has_handler(pid, get_flush_signal()));
        for &pid in &member_pids {
            send_signal(pid, get_flush_signal());
        }
        for pid in member_pids {
            let remaining_time = deadline.saturating_duration_since(Instant::now());
            wait_with_timeout(remaining_time, || !process_tree::is_running(pid.as_raw_pid()));
        }
    }

    /// Kills and reaps every child. With `includes_descendants`, this also kills all other descendants of this process.
    pub fn kill_all(&mut self, includes_descendants: bool) {
        for child in &mut self.children {
            let _ = child.handle.kill();
        }
        if includes_descendants {
            // A descendant may fork during a scan, so the scan repeats until it finds no live process.
            wait_until(Wakeup::Timer, Duration::ZERO, |_| PollResult::from_ready(!process_tree::kill_descendants()));
        }
        for child in &mut self.children {
            let _ = child.handle.wait();
        }
    }
}
