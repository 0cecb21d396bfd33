//! A process's listener thread. It accepts connections, authenticates them, and passes each to the endpoint of the rank
//! that it names. It also checks periodically that the endpoints' peers are reachable.
//!
//! A rank is a thread of the process. An *endpoint* is a rank's network state, and a *link* is its connection to one
//! peer.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::Socket;

use super::handshake::{ConnectionRequest, PendingHandshake};
use super::manager::ConnectionManager;
use super::query::NodeQuery;
use crate::transport::endpoint::Endpoint;

/// Beyond this many unauthenticated connections, the one that has been idle longest is closed.
const MAX_PENDING_HANDSHAKES: usize = 128;
const LINK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the delay of a link check, and of the thread's exit after the job has finished.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub struct Listener {
    manager: Arc<ConnectionManager>,
    /// The non-blocking listening sockets.
    sockets: Vec<Socket>,
    /// The endpoint of each of the process's ranks, in order.
    endpoints: Vec<Arc<Endpoint>>,
    /// The unauthenticated connections, starting with the one that has been idle longest.
    handshakes: VecDeque<PendingHandshake>,
}

impl Listener {
    pub fn new(manager: Arc<ConnectionManager>, sockets: Vec<Socket>, endpoints: Vec<Arc<Endpoint>>) -> Self {
        Self { manager, sockets, endpoints, handshakes: VecDeque::new() }
    }

    /// Returns once the job has finished.
    pub fn run_accept_loop(mut self) {
        let mut last_check_time = Instant::now();
        while !self.manager.job.is_finished() {
            if last_check_time.elapsed() >= LINK_CHECK_INTERVAL {
                for endpoint in &self.endpoints {
                    endpoint.check_link_liveness(self.manager.timeout);
                }
                last_check_time = Instant::now();
            }
            // In descending order, removing a handshake does not change the indices that remain.
            for index in self.wait_for_input().into_iter().rev() {
                let handshake = self.handshakes.remove(index).expect("the index is in bounds");
                self.advance_handshake(handshake);
            }
            self.accept_connections();
        }
    }

    /// Waits for input on any socket, and returns the indices of the handshakes that have input.
    fn wait_for_input(&self) -> Vec<usize> {
        let sockets = self.handshakes.iter().map(|handshake| &handshake.socket).chain(&self.sockets);
        let mut poll_fds: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        let _ = poll(&mut poll_fds, Some(&POLL_TIMEOUT));
        (0..self.handshakes.len()).filter(|&index| !poll_fds[index].revents().is_empty()).collect()
    }

    fn advance_handshake(&mut self, mut handshake: PendingHandshake) {
        let process_ranks = &self.manager.job.process_ranks.0;
        match handshake.advance(&self.manager.secret, process_ranks) {
            // The handshake needs more input.
            Ok(None) => self.handshakes.push_back(handshake),
            Ok(Some(ConnectionRequest { client_rank, server_rank })) => {
                if let Some(query) = NodeQuery::from_client_id(client_rank) {
                    let _ = self.manager.respond_to_query(&handshake.socket, query);
                } else {
                    self.endpoints[server_rank - process_ranks.start].accept_connection(client_rank, handshake.socket);
                }
            }
            // Dropping the handshake closes its connection.
            Err(_) => {}
        }
    }

    /// Accepts at most one connection on each listening socket.
    fn accept_connections(&mut self) {
        for listening_socket in &self.sockets {
            match accept_nonblocking(listening_socket) {
                Ok(socket) => self.handshakes.push_back(PendingHandshake::new(socket)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // The process has most likely run out of descriptors, which unauthenticated clients must not hold.
                Err(_) => {
                    if self.handshakes.pop_front().is_none() {
                        std::thread::sleep(ACCEPT_RETRY_INTERVAL);
                    }
                }
            }
        }
        let excess_count = self.handshakes.len().saturating_sub(MAX_PENDING_HANDSHAKES);
        self.handshakes.drain(..excess_count);
    }
}

fn accept_nonblocking(listening_socket: &Socket) -> io::Result<Socket> {
    let (socket, _) = listening_socket.accept()?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
