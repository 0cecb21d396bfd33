//! Establishes an endpoint's link to a peer on first use.
//!
//! Either rank may open the connection. If both do so at once, the lower rank's connection is kept. If the ranks are on
//! different nodes and both have a NIC, they then use the connection to set up an RDMA channel.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. A *node* is the ranks that
//! share memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use socket2::Socket;

use super::handshake;
use crate::error::{ErrorKind, log_warning};
use crate::job::settings::{GID_VARIABLE, NIC_VARIABLE};
use crate::transport::endpoint::Endpoint;
use crate::transport::link::Link;
use crate::transport::nic::RdmaChannel;
use crate::transport::rdma;
use crate::transport::tcp::{self, liveness};

impl Endpoint {
    /// Connects to `peer` if necessary, and waits until `is_ready` returns true for its link.
    ///
    /// # Panics
    /// If the endpoint is closed.
    #[cold]
    pub(in crate::transport) fn wait_for_link(&self, peer: usize, is_ready: &dyn Fn(&Link) -> bool) {
        let mut state = self.lock_state();
        if state.is_closed {
            drop(state);
            panic!("cannot access the memory of rank {peer}, because the job has ended");
        }
        // Of the threads that need this link, only the first connects.
        let should_connect = match state.links.get(&peer) {
            Some(link) if is_ready(link) => return,
            Some(_) => false,
            None => state.connecting_peers.insert(peer),
        };
        drop(state);

        if should_connect {
            match self.connection_manager.connect_to_peer(self.rank, peer) {
                Ok(Some(socket)) => self.install_link(peer, socket),
                // The listener thread installs the peer's connection.
                Ok(None) => {}
                Err(error) => self.job.abort_with_error(error),
            }
        }
        self.wait_until(|state| state.links.get(&peer).is_some_and(is_ready));
    }

    /// Completes the handshake on `socket`, which `peer` opened, and makes it a link unless another connection is kept.
    pub(super) fn accept_connection(self: &Arc<Self>, peer: usize, socket: Socket) {
        let mut state = self.lock_state();
        let is_accepted =
            !state.links.contains_key(&peer) && (peer < self.rank || !state.connecting_peers.contains(&peer));
        if handshake::send_accept_status(&socket, is_accepted).is_err() || !is_accepted {
            return;
        }
        state.connecting_peers.insert(peer);
        drop(state);

        if !self.connection_manager.should_try_rdma(self.rank, peer) {
            self.install_link(peer, socket);
            return;
        }
        // RDMA set-up waits for the peer, and must not block the listener thread.
        let endpoint = self.clone();
        if let Err(error) = std::thread::Builder::new().spawn(move || endpoint.install_link(peer, socket)) {
            self.abort_on_disconnect(peer, error);
        }
    }

    /// Creates the link to `peer` from the authenticated `socket`, and wakes the threads that wait for it.
    fn install_link(&self, peer: usize, socket: Socket) {
        self.has_links.store(true, Relaxed);
        let rdma_channel =
            self.connect_rdma_channel(peer, &socket).unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
        let uses_rdma = rdma_channel.is_some();

        let state = &mut *self.lock_state();
        tcp::configure_socket(&socket, self.connection_manager.timeout)
            .unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
        state
            .socket_poller
            .register_socket(peer, &socket, !uses_rdma)
            .unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
        tracing::debug!(rank = self.rank, peer, rdma = uses_rdma, "connected");
        state.has_socket_links |= !uses_rdma;
        state.links.insert(peer, Link::new(socket, rdma_channel));
        state.readable_peers.push(peer);
        // `false` reports a new socket and not a batch, so the progress thread polls at once.
        self.progress_coordinator.notify_change(false);
        self.job.get_rank_event_count(self.rank).notify_all();
    }

    /// Sets up an RDMA channel to `peer` through `socket`. Returns `None` unless both ranks have NICs that reach each
    /// other.
    fn connect_rdma_channel(&self, peer: usize, socket: &Socket) -> io::Result<Option<Box<dyn RdmaChannel>>> {
        let manager = &self.connection_manager;
        let Some(nic) = &self.nic else { return Ok(None) };
        if !manager.should_try_rdma(self.rank, peer) {
            return Ok(None);
        }
        socket.set_nonblocking(false)?;
        socket.set_tcp_nodelay(true)?;
        liveness::enable_keepalive(socket, manager.timeout)?;
        // The outer error is a failure of the socket. The inner error is a failure of RDMA, which both ranks see.
        let error = match nic.clone().connect(peer, socket)? {
            Ok(channel) => return Ok(Some(channel)),
            Err(error) => error,
        };

        let reason = format!(
            "rank {} cannot reach rank {peer} through {}: {error}. Set {NIC_VARIABLE} or {GID_VARIABLE} to select \
             another port or address",
            self.rank,
            nic.get_name(),
        );
        if rdma::is_forced() {
            let error = ErrorKind::System.with_message(format_args!("the transport is forced to rdma: {reason}"));
            self.job.abort_with_error(error);
        }
        // Both ranks fall back, and the lower one reports it.
        if self.rank < peer {
            manager.tcp_fallback_warning.call_once(|| log_warning(format_args!("using TCP, because {reason}")));
        }
        Ok(None)
    }
}
