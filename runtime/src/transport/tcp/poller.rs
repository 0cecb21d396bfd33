//! Finds which of a rank's sockets are ready.
//!
//! The kernel notifies epoll of every packet, which adds a tenth to a round trip. So a rank's first few sockets, which
//! lead to its neighbours in most programs, are polled directly with `poll(2)`, and only the others through epoll.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::Socket;

use crate::transport::poll::create_poll_fd;

const MAX_DIRECTLY_POLLED_SOCKETS: usize = 8;
const MAX_EVENTS_PER_POLL: usize = 64;
/// `poll(2)` skips an entry with a negative descriptor.
const IGNORED_FD: libc::c_int = -1;

/// The events of one socket.
pub struct SocketEvents {
    /// Whether a read would return data or an error.
    pub is_readable: bool,
    /// Whether the peer has closed a socket that is polled through epoll, which reports that only once.
    pub is_read_closed: bool,
    pub is_writable: bool,
}

pub struct SocketPoller {
    /// The sockets of `direct_peers`, followed by the descriptor of `epoll` if that has any sockets.
    poll_fds: Vec<libc::pollfd>,
    direct_peers: Vec<usize>,
    epoll: Poll,
    epoll_events: Events,
}

impl SocketPoller {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            poll_fds: Vec::new(),
            direct_peers: Vec::new(),
            epoll: Poll::new()?,
            epoll_events: Events::with_capacity(MAX_EVENTS_PER_POLL),
        })
    }

    /// `socket` must stay open for the lifetime of the poller. It is polled directly only if it `carries_frames`, and
    /// is not just the liveness socket of an RDMA connection.
    pub fn register_socket(&mut self, peer: usize, socket: &Socket, carries_frames: bool) -> io::Result<()> {
        let direct_count = self.direct_peers.len();
        if carries_frames && direct_count < MAX_DIRECTLY_POLLED_SOCKETS {
            self.poll_fds.insert(direct_count, create_poll_fd(socket.as_raw_fd()));
            self.direct_peers.push(peer);
            return Ok(());
        }
        if self.poll_fds.len() == direct_count {
            self.poll_fds.push(create_poll_fd(self.epoll.as_raw_fd()));
        }
        let interests = Interest::READABLE | Interest::WRITABLE;
        self.epoll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(peer), interests)
    }

    /// Stops polling the closed socket of `peer` directly, because it would always be ready.
    pub fn deregister_socket(&mut self, peer: usize) {
        if let Some(index) = self.direct_peers.iter().position(|&direct_peer| direct_peer == peer) {
            self.poll_fds[index].fd = IGNORED_FD;
        }
    }

    /// Returns the entries to poll: every socket for input, and the sockets of `unsent_peers` also for output.
    #[inline]
    pub fn prepare_poll_fds(&mut self, unsent_peers: &[usize]) -> &mut [libc::pollfd] {
        for (peer, poll_fd) in self.direct_peers.iter().zip(&mut self.poll_fds) {
            poll_fd.events = if unsent_peers.contains(peer) { libc::POLLIN | libc::POLLOUT } else { libc::POLLIN };
        }
        &mut self.poll_fds
    }

    /// After the entries of `prepare_poll_fds` have been polled, calls `on_ready(peer, events)` for each ready socket.
    /// Epoll is edge-triggered, so an event may be reported only once.
    pub fn for_each_ready(&mut self, mut on_ready: impl FnMut(usize, SocketEvents)) {
        for (&peer, poll_fd) in self.direct_peers.iter().zip(&self.poll_fds) {
            if poll_fd.revents != 0 {
                let is_readable = poll_fd.revents & !libc::POLLOUT != 0;
                let is_writable = poll_fd.revents & libc::POLLOUT != 0;
                on_ready(peer, SocketEvents { is_readable, is_read_closed: false, is_writable });
            }
        }
        let is_epoll_ready = self.poll_fds.get(self.direct_peers.len()).is_some_and(|poll_fd| poll_fd.revents != 0);
        if is_epoll_ready && self.epoll.poll(&mut self.epoll_events, Some(Duration::ZERO)).is_ok() {
            for event in &self.epoll_events {
                let Token(peer) = event.token();
                let events = SocketEvents {
                    is_readable: event.is_readable() || event.is_error(),
                    is_read_closed: event.is_read_closed(),
                    is_writable: event.is_writable(),
                };
                on_ready(peer, events);
            }
        }
    }
}
