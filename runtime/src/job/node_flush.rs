//! Makes other processes flush their buffered output before a failed job is killed.
//!
//! A request travels over the sockets in `siblings`, and a counter in the control block records the completions.
//!
//! A node is the set of processes that share memory, including the control block. A sibling is another process of this
//! node.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use super::process_exit::flush_output;
use super::{Job, settings};
use crate::util::wait::wait_with_timeout;

const NODE_FLUSH_TIMEOUT: Duration = Duration::from_millis(300);

impl Job {
    /// Forwards the request to the sibling processes, and flushes this process. Only the first call has an effect.
    pub(super) fn start_node_flush(&self) {
        if self.has_started_flush.swap(true, Relaxed) {
            return;
        }
        self.siblings.request_flush();
        flush_output();
        self.control_block.get_counters().flushed_rank_count.fetch_add(self.process_ranks.0.len(), Release);
    }

    /// Makes every process of this node flush its output, and waits at most `NODE_FLUSH_TIMEOUT` for the others.
    pub fn flush_node_output(&self) {
        let deadline = Instant::now() + NODE_FLUSH_TIMEOUT;
        self.start_node_flush();
        let flushed_rank_count = &self.control_block.get_counters().flushed_rank_count;
        let local_rank_count = self.topology.get_node_ranks().len();
        let timeout = deadline.saturating_duration_since(Instant::now());
        wait_with_timeout(timeout, || flushed_rank_count.load(Acquire) >= local_rank_count);
    }

    /// Flushes this node while the abort handler runs. It precedes an abort, on which most launchers kill every process
    /// immediately.
    pub(super) fn flush_other_processes(&self) {
        // `farside run` sends the flush signal to every process itself, and a single process has no others to flush.
        if settings::is_supervised() || !self.has_several_processes() {
            return;
        }
        let deadline = Instant::now() + NODE_FLUSH_TIMEOUT;
        let handler_completion = self.spawn_abort_handler();
        self.flush_node_output();
        if let Some(receiver) = handler_completion {
            let _ = receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }

    /// Starts the abort handler, and returns a channel that receives a message when the handler returns. Returns `None`
    /// if there is no handler, or if its thread cannot be started.
    fn spawn_abort_handler(&self) -> Option<mpsc::Receiver<()>> {
        let handler = self.abort_handler.get()?.clone();
        let (completion_sender, completion_receiver) = mpsc::channel();
        let run_handler = move || {
            handler();
            let _ = completion_sender.send(());
        };
        thread::Builder::new().spawn(run_handler).ok()?;
        Some(completion_receiver)
    }
}
