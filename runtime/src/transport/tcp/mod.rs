//! The socket transport: TCP between nodes, and Unix sockets within a node (the ranks that share memory).
//!
//! `socket` implements `Channel`, `poller` finds the sockets that are ready, and `liveness` detects dead connections.

pub(super) mod liveness;
mod poller;
mod socket;

pub(super) use poller::SocketPoller;
pub(super) use socket::configure_socket;
