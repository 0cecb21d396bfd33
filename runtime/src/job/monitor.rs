//! The thread that terminates this process and its descendants if the launcher or another process of the node dies.
//!
//! Not every launcher aborts a job when one process dies. The thread also serves other processes' flush requests.
//!
//! A node is the set of processes that share memory, and a sibling is another process of this node. A flush request
//! makes a process write its buffered standard output before a failed job is killed.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use super::process_exit::{FAILURE_EXIT_STATUS, flush_output, terminate_process_tree};
use super::siblings::{SiblingEvent, SiblingProcess};
use super::{Job, settings};
use crate::error::{ErrorContext, Result};

/// The deadlock detector recognizes the thread by this name.
const THREAD_NAME: &str = "farside monitor";
/// The report of a dead process is delayed, so that the launcher or that process can print the cause first.
const REPORT_DELAY: Duration = Duration::from_secs(1);

impl Job {
    pub(super) fn start_monitor(self: &Arc<Self>) -> Result<()> {
        let job = self.clone();
        let builder = thread::Builder::new().name(THREAD_NAME.into());
        builder.spawn(move || job.monitor_processes()).context("start a thread")?;
        Ok(())
    }

    fn monitor_processes(&self) {
        let mut live_siblings = Vec::from_iter(self.siblings.iter());
        while !self.is_finished() && (self.launcher.is_some() || !live_siblings.is_empty()) {
            let mut poll_entries: Vec<_> =
                live_siblings.iter().map(|sibling| PollFd::new(&sibling.socket, PollFlags::IN)).collect();
            if let Some(launcher) = &self.launcher {
                poll_entries.push(PollFd::from_borrowed_fd(launcher.get_hang_up_descriptor(), PollFlags::RDHUP));
            }
            if retry_on_intr(|| poll(&mut poll_entries, None)).is_err() || self.is_finished() {
                return;
            }
            // The launcher's entry is the last, and takes priority.
            let Some(index) = poll_entries.iter().rposition(|entry| !entry.revents().is_empty()) else { continue };
            let has_launcher_exited = index == live_siblings.len();
            if has_launcher_exited {
                flush_output();
                terminate_process_tree(FAILURE_EXIT_STATUS);
            }
            match live_siblings[index].receive_event() {
                SiblingEvent::FlushRequested => self.start_node_flush(),
                SiblingEvent::Finished => {
                    live_siblings.swap_remove(index);
                }
                SiblingEvent::Died => self.handle_dead_sibling(live_siblings.swap_remove(index)),
            }
        }
    }

    fn handle_dead_sibling(&self, sibling: &SiblingProcess) {
        self.start_node_flush();
        // `farside run` reports a dead process and terminates the job itself.
        if settings::is_supervised() {
            return;
        }
        thread::sleep(REPORT_DELAY);
        let ranks = &sibling.ranks;
        let process = self.describe_process_of(ranks.0.start);
        self.exit_all_processes(
            &format_args!("{ranks} ({process}) died before the job had ended"),
            FAILURE_EXIT_STATUS,
        );
    }
}
