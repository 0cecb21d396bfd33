//! Holds the contact records of the job's processes, and opens authenticated connections to their ranks.
//!
//! A *contact record* holds a process's addresses and its secret. A rank is a thread of a process. A *node* is the
//! ranks that share memory.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use socket2::{SockAddr, Socket, Type};

use super::contact_record::{ContactRecord, RdmaStatus};
use super::handshake::{self, Secret};
use crate::error::{ErrorContext, ErrorKind, Result, log_warning};
use crate::job::{Job, settings};
use crate::transport::tcp::liveness;
use crate::util::sync::lock;

/// The timeout for each of a peer's addresses in the first round of attempts. It doubles in each later round.
const INITIAL_CONNECT_TIMEOUT: Duration = Duration::from_millis(250);
const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// The connection state that all ranks of a process share.
pub struct ConnectionManager {
    pub(in crate::transport) job: Arc<Job>,
    pub(super) secret: Secret,
    /// The record of each process, in order.
    contact_records: Vec<ContactRecord>,
    /// How long a peer may be unreachable before the job is aborted.
    pub(super) timeout: Duration,
    /// The addresses of this host's interfaces.
    local_addresses: Vec<IpAddr>,
    /// The addresses at which a handshake has succeeded.
    reachable_addresses: Mutex<Vec<IpAddr>>,
    /// Whether any rank of the job has a NIC.
    pub(in crate::transport) is_rdma_in_job: bool,
    pub(super) tcp_fallback_warning: Once,
}

impl ConnectionManager {
    pub(super) fn new(
        job: Arc<Job>,
        contact_records: Vec<ContactRecord>,
        local_addresses: Vec<IpAddr>,
    ) -> Result<Self> {
        Ok(Self {
            job,
            secret: contact_records[0].secret,
            is_rdma_in_job: contact_records.iter().any(|record| record.rdma_status == RdmaStatus::Available),
            contact_records,
            timeout: settings::get_timeout()?,
            local_addresses,
            reachable_addresses: Mutex::default(),
            tcp_fallback_warning: Once::new(),
        })
    }

    /// Returns the record of the process that runs `rank`.
    pub(super) fn get_contact_record(&self, rank: usize) -> &ContactRecord {
        &self.contact_records[rank / self.job.ranks_per_process]
    }

    /// Whether `rank` and `peer` are on different nodes, and both have a NIC.
    pub(super) fn should_try_rdma(&self, rank: usize, peer: usize) -> bool {
        self.job.topology.find_local_rank(peer).is_none()
            && self.get_contact_record(rank).rdma_status == RdmaStatus::Available
            && self.get_contact_record(peer).rdma_status == RdmaStatus::Available
    }

    /// Returns the TCP addresses of `peer`, in the order in which to try them.
    pub(super) fn list_peer_addresses(&self, peer: usize) -> Vec<SocketAddr> {
        let record = self.get_contact_record(peer);
        let mut addresses: Vec<_> = record.addresses.iter().map(|&ip| SocketAddr::new(ip, record.tcp_port)).collect();
        let reachable_addresses = lock(&self.reachable_addresses);
        // Addresses that have worked come first. An address that this host also has, such as that of a container
        // bridge, most likely leads to this host, so it comes last.
        addresses.sort_by_key(|address| {
            (!reachable_addresses.contains(&address.ip()), self.local_addresses.contains(&address.ip()))
        });
        addresses
    }

    fn mark_reachable(&self, address: IpAddr) {
        let mut reachable_addresses = lock(&self.reachable_addresses);
        if !reachable_addresses.contains(&address) {
            reachable_addresses.push(address);
        }
    }

    /// Connects `rank` to `peer`. Returns `None` if `peer` is connecting to `rank`, and keeps that connection instead.
    pub(super) fn connect_to_peer(&self, rank: usize, peer: usize) -> Result<Option<Socket>> {
        if self.job.topology.find_local_rank(peer).is_none() {
            return self.connect_to_remote_peer(rank, peer);
        }
        let abstract_path = format!("\0{}", self.get_contact_record(peer).unix_socket_name);
        SockAddr::unix(abstract_path)
            .and_then(|address| self.connect_to_address(&address, self.timeout, rank, peer))
            .context(format_args!("connect rank {rank} to rank {peer}"))
    }

    /// As `connect_to_peer`, for a peer on another node. Tries each address of `peer` in turn, and repeats that until
    /// one works or `self.timeout` expires.
    fn connect_to_remote_peer(&self, rank: usize, peer: usize) -> Result<Option<Socket>> {
        let create_error = |reason: &str| {
            ErrorKind::System.with_message(format_args!("rank {rank} cannot reach rank {peer}: {reason}"))
        };
        let addresses = self.list_peer_addresses(peer);
        if addresses.is_empty() {
            return Err(create_error("the peer has only loopback addresses"));
        }
        let mut start_time = Instant::now();
        let mut connect_timeout = INITIAL_CONNECT_TIMEOUT;
        let mut has_warned = false;
        loop {
            let mut failures = Vec::new();
            let mut unresponsive_address = None;
            for &address in &addresses {
                match self.connect_to_address(&address.into(), connect_timeout, rank, peer) {
                    Ok(socket) => {
                        self.mark_reachable(address.ip());
                        return Ok(socket);
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => unresponsive_address = Some(address),
                    Err(error) => failures.push(format!("{address} ({error})")),
                }
            }
            // The kernel accepts connections for a stopped process. The peer is then reachable, so the timeout
            // restarts.
            if let Some(address) = unresponsive_address {
                start_time = Instant::now();
                if !has_warned {
                    has_warned = true;
                    log_warning(format_args!(
                        "rank {rank} is still waiting for {}, which does not respond at {address}",
                        self.job.describe_rank(peer)
                    ));
                }
            }
            if start_time.elapsed() >= self.timeout {
                return Err(create_error(&format!("tried {}", failures.join(", "))));
            }
            connect_timeout = (2 * connect_timeout).min(self.timeout / 4);
            std::thread::sleep(CONNECT_RETRY_INTERVAL);
        }
    }

    /// Connects to `address` and performs the handshake. `None` is as for `connect_to_peer`. Fails with `WouldBlock` if
    /// a TCP connection is accepted, but the hello gets no response.
    fn connect_to_address(
        &self,
        address: &SockAddr,
        connect_timeout: Duration,
        rank: usize,
        peer: usize,
    ) -> io::Result<Option<Socket>> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        if address.is_unix() {
            socket.connect(address)?;
        } else {
            socket.connect_timeout(address, connect_timeout)?;
            socket.set_read_timeout(Some(self.timeout))?;
            liveness::enable_keepalive(&socket, self.timeout)?;
        }
        let proof = handshake::exchange_hello(&socket, &self.secret, rank, peer)?;
        // A timeout after the proof is sent would leave the peer with a dead connection.
        socket.set_read_timeout(None)?;
        let is_accepted = handshake::send_proof(&socket, proof)?;
        Ok(is_accepted.then_some(socket))
    }
}
