//! Out-of-band queries between nodes. Each uses a short-lived connection, so it works even if the links are blocked.
//!
//! A *node* is the ranks that share memory. A *link* is a rank's connection to one peer.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use socket2::Socket;

use super::handshake;
use super::manager::ConnectionManager;

const QUERY_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CONCURRENT_QUERIES: usize = 32;
const MAX_ADDRESSES_PER_QUERY: usize = 3;
/// Any process of a node can respond, and one may be stopped.
const MAX_PROCESSES_PER_QUERY: usize = 2;

#[derive(Clone, Copy)]
pub enum NodeQuery {
    /// Requests the status of each of the node's ranks, for a stall report. The response is
    /// `ControlBlock::read_statuses`.
    Statuses,
    /// Every process of the node flushes its output. The response is empty.
    FlushOutput,
}

impl NodeQuery {
    /// Returns the ID that replaces the client's rank in the handshake. It counts down from `usize::MAX`, so it is no
    /// rank.
    fn to_client_id(self) -> usize {
        usize::MAX - self as usize
    }

    pub(super) fn from_client_id(client_id: usize) -> Option<Self> {
        [Self::Statuses, Self::FlushOutput].into_iter().find(|&query| query.to_client_id() == client_id)
    }
}

/// One entry for each rank of the responding node, or none if the query returns no data.
type QueryResponse = Vec<Vec<u8>>;

impl ConnectionManager {
    /// Sends `query` to every other node. Yields each node's index with its response, if any, in order of arrival.
    /// Dropping the iterator cancels the queries that have not started.
    pub fn query_remote_nodes(self: &Arc<Self>, query: NodeQuery) -> mpsc::IntoIter<(usize, Option<QueryResponse>)> {
        let node_count = self.job.topology.ranks_by_node.len();
        let next_node = Arc::new(AtomicUsize::new(0));
        let (sender, receiver) = mpsc::channel();
        for _ in 0..MAX_CONCURRENT_QUERIES.min(node_count - 1) {
            let manager = self.clone();
            let next_node = next_node.clone();
            let sender = sender.clone();
            // If no thread starts, the nodes count as unresponsive.
            let _ = thread::Builder::new().spawn(move || {
                loop {
                    let node = next_node.fetch_add(1, Relaxed);
                    if node == manager.job.topology.own_node {
                        continue;
                    }
                    if node >= node_count || sender.send((node, manager.query_node(node, query))).is_err() {
                        return;
                    }
                }
            });
        }
        receiver.into_iter()
    }

    /// Returns `None` if no process that it tries responds.
    fn query_node(&self, node: usize, query: NodeQuery) -> Option<QueryResponse> {
        let first_rank_of_each_process =
            self.job.topology.ranks_by_node[node].iter().step_by(self.job.ranks_per_process);
        for &peer in first_rank_of_each_process.take(MAX_PROCESSES_PER_QUERY) {
            for address in self.list_peer_addresses(peer).into_iter().take(MAX_ADDRESSES_PER_QUERY) {
                if let Ok(response) = self.query_address(address, peer, query) {
                    return Some(response);
                }
            }
        }
        None
    }

    fn query_address(&self, address: SocketAddr, peer: usize, query: NodeQuery) -> io::Result<QueryResponse> {
        let mut socket = Socket::from(TcpStream::connect_timeout(&address, QUERY_TIMEOUT)?);
        socket.set_read_timeout(Some(QUERY_TIMEOUT))?;
        let proof = handshake::exchange_hello(&socket, &self.secret, query.to_client_id(), peer)?;
        handshake::send_proof(&socket, proof)?;
        let mut response = Vec::new();
        socket.read_to_end(&mut response)?;
        postcard::from_bytes(&response).map_err(io::Error::other)
    }

    /// Completes the handshake on `socket`, and sends the response to `query`.
    pub(super) fn respond_to_query(&self, mut socket: &Socket, query: NodeQuery) -> io::Result<()> {
        socket.set_nonblocking(false)?;
        socket.set_write_timeout(Some(QUERY_TIMEOUT))?;
        handshake::send_accept_status(socket, true)?;
        let response: QueryResponse = match query {
            NodeQuery::Statuses => self.job.control_block.read_statuses(),
            NodeQuery::FlushOutput => {
                self.job.flush_node_output();
                Vec::new()
            }
        };
        socket.write_all(&postcard::to_vec(&response).map_err(io::Error::other)?)
    }
}
