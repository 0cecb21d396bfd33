//! The queue through which background threads send events to the supervisor, the launcher's event loop.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crate::bootstrap::pmi::PmiMessage;

pub enum SupervisorEvent {
    PmiRequest {
        process_index: usize,
        request: PmiMessage,
    },
    /// A child process has exited, and has not been reaped.
    Exited {
        process_index: usize,
    },
    /// The launcher has received this signal.
    Signal(i32),
    /// The relay, which copies the processes' output to the launcher's, could not write and has stopped reading.
    OutputFailed(io::Error),
    /// The output relay has finished.
    OutputDone,
}

pub struct EventQueue {
    sender: Sender<SupervisorEvent>,
    receiver: Receiver<SupervisorEvent>,
    /// Events that `wait_for_signal` has taken from `receiver`.
    buffered_events: VecDeque<SupervisorEvent>,
}

impl EventQueue {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver, buffered_events: VecDeque::new() }
    }

    pub fn create_sender(&self) -> Sender<SupervisorEvent> {
        self.sender.clone()
    }

    /// Returns the next event, or `None` if none arrives within `timeout`.
    pub fn receive(&mut self, timeout: Duration) -> Option<SupervisorEvent> {
        self.buffered_events.pop_front().or_else(|| self.receiver.recv_timeout(timeout).ok())
    }

    /// Waits until the queue contains `signal`, and returns false if no event arrives for `idle_timeout` before that.
    /// All events stay in the queue.
    pub fn wait_for_signal(&mut self, signal: i32, idle_timeout: Duration) -> bool {
        let is_expected_signal =
            |event: &SupervisorEvent| matches!(event, &SupervisorEvent::Signal(received) if received == signal);
        while !self.buffered_events.iter().any(is_expected_signal) {
            let Ok(event) = self.receiver.recv_timeout(idle_timeout) else { return false };
            self.buffered_events.push_back(event);
        }
        true
    }
}
