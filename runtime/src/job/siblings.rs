//! The Unix sockets between the processes that share memory, which form a *node*, and their one-byte messages.
//!
//! The node's first process has a socket to each of the others. If a socket closes without a `Finished` message, the
//! process at its other end has died.

use std::os::fd::OwnedFd;

use rustix::io::{read, retry_on_intr};
use rustix::net::{SendFlags, Shutdown, send, shutdown};

use super::RankRange;

const FLUSH_REQUEST_BYTE: u8 = 1;
const FINISHED_BYTE: u8 = 2;

pub enum SiblingEvent {
    /// The job has failed, and this process must flush its standard output.
    FlushRequested,
    /// All ranks of the job have returned.
    Finished,
    Died,
}

/// Another process of this node.
pub struct SiblingProcess {
    pub ranks: RankRange,
    pub socket: OwnedFd,
}

impl SiblingProcess {
    /// Blocks until the socket has a message or is closed.
    pub fn receive_event(&self) -> SiblingEvent {
        // At the end of the stream or on an error, the buffer stays 0.
        let mut buffer = [0];
        let _ = retry_on_intr(|| read(&self.socket, &mut buffer));
        match buffer {
            [FLUSH_REQUEST_BYTE] => SiblingEvent::FlushRequested,
            [FINISHED_BYTE] => SiblingEvent::Finished,
            _ => SiblingEvent::Died,
        }
    }
}

/// The processes to which this process has a socket.
pub struct SiblingSet {
    processes: Vec<SiblingProcess>,
}

impl SiblingSet {
    pub fn new(processes: Vec<SiblingProcess>) -> Self {
        Self { processes }
    }

    pub fn iter(&self) -> impl Iterator<Item = &SiblingProcess> {
        self.processes.iter()
    }

    fn send_to_all(&self, message: u8) {
        for sibling in &self.processes {
            let _ = send(&sibling.socket, &[message], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        }
    }

    pub fn request_flush(&self) {
        self.send_to_all(FLUSH_REQUEST_BYTE);
    }

    /// Also shuts the sockets down, which wakes this process's monitor thread.
    pub fn notify_finished(&self) {
        self.send_to_all(FINISHED_BYTE);
        for sibling in &self.processes {
            let _ = shutdown(&sibling.socket, Shutdown::Both);
        }
    }
}
