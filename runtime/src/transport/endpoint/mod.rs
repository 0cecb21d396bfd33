//! An endpoint holds one rank's links (a link is the connection to one peer), under one lock. Any thread of the rank
//! may use it.
//!
//! This file has the endpoint's state and its shutdown. The operations are in:
//!
//! - `progress`: polls the links, from a waiting thread or else from the rank's progress thread.
//! - `send`: frames and batched writes, with flow control.
//! - `transfer`: memory registration, and RDMA reads and writes.
//! - `completion` and `flush`: waiting for one operation, and for all writes.
//! - `messages`: two-sided messages for collectives.
//!
//! A link is established on first use, in `connection::link_setup`.

mod completion;
mod flush;
mod messages;
mod progress;
mod send;
mod transfer;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::connection::ConnectionManager;
use super::link::Link;
use super::nic::Nic;
use super::poll::EventFd;
use super::request_handler::RequestHandler;
use super::tcp::SocketPoller;
use crate::error::{ErrorContext, ErrorKind, Result};
use crate::job::{Job, Waiter};
use crate::util::progress_coordinator::ProgressCoordinator;

pub use completion::CompletionToken;
pub use send::SendMode;

const LOCK_ATTEMPTS_PER_SLEEP: usize = 128;
const LOCK_SLEEP_DURATION: Duration = Duration::from_micros(1);
/// If a peer has failed, it or the launcher reports the root cause within this time.
const DISCONNECT_REPORT_DELAY: Duration = Duration::from_secs(1);

/// Links by the rank of their peer. A link is never removed.
type LinkTable = HashMap<usize, Link, FxBuildHasher>;

/// Returns the link to `peer`, which must be established.
#[inline]
fn get_link(links: &mut LinkTable, peer: usize) -> &mut Link {
    links.get_mut(&peer).expect("the link is established, and links are never removed")
}

pub(super) struct EndpointState {
    pub socket_poller: SocketPoller,
    pub links: LinkTable,
    /// The peers for which link set-up has started.
    pub connecting_peers: BTreeSet<usize>,
    /// The peers whose links may have input.
    pub readable_peers: Vec<usize>,
    /// The peers whose links have queued output.
    unsent_peers: Vec<usize>,
    /// The peers that have been sent writes since their last flush.
    unflushed_peers: BTreeSet<usize>,
    /// Whether any link carries its frames on its socket.
    pub has_socket_links: bool,
    pub is_closed: bool,
}

pub struct Endpoint {
    pub(super) rank: usize,
    pub(super) job: Arc<Job>,
    waiter: Waiter,
    pub connection_manager: Arc<ConnectionManager>,
    pub(super) has_links: AtomicBool,
    request_handler: Arc<dyn RequestHandler>,
    /// `None` if the rank uses only sockets.
    pub nic: Option<Arc<dyn Nic>>,
    /// A spin lock, because a lock that wakes its waiters needs a second atomic operation, which is a third of the cost
    /// of a small put.
    state: SpinMutex<EndpointState>,
    pub(super) progress_coordinator: ProgressCoordinator<EventFd>,
}

impl Endpoint {
    pub(super) fn new(
        rank: usize,
        waiter: Waiter,
        connection_manager: Arc<ConnectionManager>,
        request_handler: Arc<dyn RequestHandler>,
        nic: Option<Arc<dyn Nic>>,
    ) -> Result<Self> {
        let state = EndpointState {
            socket_poller: SocketPoller::new().context("create an epoll instance")?,
            links: LinkTable::default(),
            connecting_peers: BTreeSet::new(),
            readable_peers: Vec::new(),
            unsent_peers: Vec::new(),
            unflushed_peers: BTreeSet::new(),
            has_socket_links: false,
            is_closed: false,
        };
        let wake_event = EventFd::new().context("create an eventfd")?;
        Ok(Self {
            rank,
            job: connection_manager.job.clone(),
            waiter,
            connection_manager,
            has_links: AtomicBool::new(false),
            request_handler,
            nic,
            state: SpinMutex::new(state),
            progress_coordinator: ProgressCoordinator::new(wake_event),
        })
    }

    /// Until this is true, there is nothing to progress or flush.
    #[inline]
    pub fn has_links(&self) -> bool {
        self.has_links.load(Relaxed)
    }

    /// Whether any peer has yet to receive bytes that were queued or sent.
    pub fn has_data_in_flight(&self) -> bool {
        self.lock_state().links.values().any(Link::has_data_in_flight)
    }

    #[inline]
    pub(super) fn lock_state(&self) -> SpinMutexGuard<'_, EndpointState> {
        self.state.try_lock().unwrap_or_else(|| self.lock_state_contended())
    }

    /// Unlike `util::wait`, this sleeps and never yields: the lock's holder may be waiting for this core, and a yield
    /// would give it a whole time slice.
    #[cold]
    fn lock_state_contended(&self) -> SpinMutexGuard<'_, EndpointState> {
        loop {
            for _ in 0..LOCK_ATTEMPTS_PER_SLEEP {
                if !self.state.is_locked()
                    && let Some(state) = self.state.try_lock()
                {
                    return state;
                }
                std::hint::spin_loop();
            }
            std::thread::sleep(LOCK_SLEEP_DURATION);
        }
    }

    /// Aborts the job because the link to `peer` failed with `error`.
    #[cold]
    pub(super) fn abort_on_disconnect(&self, peer: usize, error: io::Error) -> ! {
        std::thread::sleep(DISCONNECT_REPORT_DELAY);
        let message = format!("rank {} lost its connection to rank {peer}: {error}", self.rank);
        self.job.abort_with_error(ErrorKind::System.with_message(message))
    }

    /// Aborts the job if any peer has been unreachable for `timeout`.
    pub(super) fn check_link_liveness(&self, timeout: Duration) {
        let peers: Vec<_> = self.lock_state().links.keys().copied().collect();
        for peer in peers {
            // The lock is released between peers, so that the check does not delay a rank with many links.
            let is_unreachable = self.lock_state().links[&peer].is_unreachable(timeout);
            if is_unreachable {
                self.abort_on_disconnect(peer, io::Error::other(format!("no response for {} s", timeout.as_secs())));
            }
        }
    }

    /// Sends all queued output, notifies the peers that the links may close, and stops the progress thread. It is
    /// called once the job has ended.
    pub fn close(&self) {
        self.wait_until(|state| state.links.values().all(Link::is_drained));
        self.send_disconnects();
        self.wait_until(|state| state.unsent_peers.is_empty());
        self.lock_state().is_closed = true;
        self.progress_coordinator.stop();
    }

    fn send_disconnects(&self) {
        let state = &mut *self.lock_state();
        state.unsent_peers.clear();
        for (&peer, link) in &mut state.links {
            link.send_disconnect();
            // An RDMA link has sent its notification on its socket. Any other link has only queued it.
            if !link.uses_rdma() {
                state.unsent_peers.push(peer);
            }
        }
    }
}
