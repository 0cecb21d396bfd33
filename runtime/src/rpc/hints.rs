//! Performance hints, and the table that selects a protocol and a wait policy from a function's hints and the
//! transport.
//!
//! A *lane* is an ordered queue of calls between two ranks: latency-sensitive calls use the priority lane, and others
//! the bulk lane. A *mailbox* is a lane's ring buffer at the receiver.

use std::time::Duration;

use crate::util::wait::SPIN_DURATION;

/// The largest payload for which `Protocol::Batch` is selected.
const MAX_BATCHED_BYTES: usize = 4 << 10;
/// The largest payload for which `Protocol::Eager` is selected on RDMA.
const MAX_EAGER_BYTES: usize = 1 << 10;
/// A function with a larger payload uses the bulk lane.
const MAX_PRIORITY_LANE_BYTES: usize = 16 << 10;
/// A function with a larger payload uses `Protocol::Rendezvous`, so mailboxes need not hold its messages.
pub const MAX_MAILBOX_PAYLOAD_BYTES: usize = 64 << 10;

/// The metric to optimise for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    /// The round-trip time of one call.
    Latency,
    /// Calls or bytes per second.
    Throughput,
    /// Low processor usage.
    Cpu,
}

/// The expected use of a function at the caller or at the server. Hints affect its speed, and never its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hints {
    /// The metric to optimise.
    pub goal: Option<Goal>,
    /// The typical size in bytes of the arguments (at the caller) or of the result (at the server).
    pub payload: Option<usize>,
    /// The number of a rank's threads that call or handle the function concurrently.
    pub concurrency: Option<usize>,
}

/// The name and hints of one function of a service.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct FunctionDescriptor {
    pub name: &'static str,
    pub caller_hints: Hints,
    pub server_hints: Hints,
}

/// The transport between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    /// The ranks are threads or processes of one node.
    SharedMemory,
    /// A TCP socket.
    Tcp,
    /// An RDMA queue pair.
    Rdma,
}

/// How arguments or results are transferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Sent immediately, in a message that the receiver copies to its mailbox.
    Eager,
    /// Written immediately to the receiver's mailbox, followed by a signal.
    Direct,
    /// The sender publishes the location of the data, and the receiver reads it when it is ready.
    Rendezvous,
    /// Many messages share one write, which is sent when it is full, at a wait or flush, or within about a millisecond.
    Batch,
}

/// How a thread waits for a request or a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    /// It spins until another thread needs the core.
    Spin,
    /// It spins for 100 µs, and then sleeps.
    SpinThenSleep,
    /// It sleeps until an event wakes it.
    Sleep,
}

impl Waiting {
    /// Returns how long a thread busy-waits before it sleeps.
    pub(super) fn get_busy_duration(self) -> Duration {
        match self {
            Self::Spin => Duration::MAX,
            Self::SpinThenSleep => SPIN_DURATION,
            Self::Sleep => Duration::ZERO,
        }
    }
}

impl Hints {
    #[inline]
    pub(super) fn select_protocol(self, transport: Transport) -> Protocol {
        match (self.goal, self.payload.unwrap_or(0), transport) {
            (_, payload_bytes, _) if payload_bytes > MAX_MAILBOX_PAYLOAD_BYTES => Protocol::Rendezvous,
            (Some(Goal::Throughput | Goal::Cpu), ..=MAX_BATCHED_BYTES, _) => Protocol::Batch,
            (_, _, Transport::Tcp) | (_, ..=MAX_EAGER_BYTES, Transport::Rdma) => Protocol::Eager,
            (_, _, Transport::SharedMemory | Transport::Rdma) => Protocol::Direct,
        }
    }

    /// A rank `is_oversubscribed` if it has more caller and handler threads than cores.
    #[inline]
    pub(super) fn select_wait_policy(self, is_oversubscribed: bool) -> Waiting {
        if is_oversubscribed {
            return Waiting::Sleep;
        }
        match self.goal {
            Some(Goal::Cpu) => Waiting::Sleep,
            Some(Goal::Latency) => Waiting::Spin,
            Some(Goal::Throughput) | None => Waiting::SpinThenSleep,
        }
    }

    fn is_bulk(self) -> bool {
        self.goal == Some(Goal::Throughput) || self.payload.is_some_and(|payload| payload > MAX_PRIORITY_LANE_BYTES)
    }
}

impl FunctionDescriptor {
    /// Whether the function uses the bulk lane, so that its calls do not delay latency-sensitive ones.
    pub(super) fn is_bulk(&self) -> bool {
        self.caller_hints.is_bulk() || self.server_hints.is_bulk()
    }

    /// Whether the function's requests may be batched, which does not depend on the transport.
    pub(super) fn has_batched_requests(&self) -> bool {
        self.caller_hints.select_protocol(Transport::Tcp) == Protocol::Batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rdma_protocol_depends_on_the_payload_size() {
        let select_protocol = |payload| Hints { payload, ..Hints::default() }.select_protocol(Transport::Rdma);
        assert_eq!(select_protocol(None), Protocol::Eager);
        assert_eq!(select_protocol(Some(8192)), Protocol::Direct);
        assert_eq!(select_protocol(Some(1 << 20)), Protocol::Rendezvous);
    }
}
