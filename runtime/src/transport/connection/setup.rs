//! Opens a process's network: its listening sockets, its NICs, an endpoint for each rank, and the network threads.
//!
//! A rank is a thread of the process, and its *endpoint* is its network state. A *contact record* holds a process's
//! addresses and its secret. A *node* is the ranks that share memory.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use socket2::{Domain, Socket, Type};

use super::contact_record::{ContactRecord, MAX_ADVERTISED_ADDRESSES, RdmaStatus};
use super::handshake;
use super::listener::Listener;
use super::manager::ConnectionManager;
use super::query::NodeQuery;
use crate::bootstrap::affinity::Affinity;
use crate::bootstrap::descriptor_passing::bind_abstract_socket;
use crate::bootstrap::launcher::AllGather;
use crate::error::{ErrorContext, ErrorKind, Result, log_warning};
use crate::job::settings::{self, Transport};
use crate::job::{Job, Waiter};
use crate::transport::endpoint::Endpoint;
use crate::transport::nic::Nic;
use crate::transport::rdma;
use crate::transport::request_handler::RequestHandler;

/// The kernel reduces this to its own maximum.
const LISTEN_BACKLOG: i32 = i32::MAX;

/// The parameters of one rank's endpoint.
pub struct EndpointConfig {
    pub waiter: Waiter,
    pub request_handler: Arc<dyn RequestHandler>,
    /// Selects the nearest NIC.
    pub affinity: Affinity,
}

/// Collective over processes: creates an endpoint for each of this process's ranks, from its entry in `configs`.
pub fn open_endpoints(
    job: &Arc<Job>,
    all_gather: AllGather,
    configs: Vec<EndpointConfig>,
) -> Result<Vec<Arc<Endpoint>>> {
    let local_addresses = list_local_addresses()?;
    let listening = ListeningSockets::open(job, &local_addresses).context("open a listening socket")?;
    let nics = if should_open_nics(job)? { open_nics(&configs) } else { Ok(Vec::new()) };
    let rdma_status = match &nics {
        Ok(nics) if nics.is_empty() => RdmaStatus::Disabled,
        Ok(_) => RdmaStatus::Available,
        Err(error) if rdma::is_forced() => {
            return Err(error.kind().with_message(format_args!("the transport is forced to rdma: {error}")));
        }
        Err(_) => RdmaStatus::Unusable,
    };

    let own_record = ContactRecord {
        secret: handshake::generate_random_bytes()?,
        rdma_status,
        unix_socket_name: listening.unix_socket_name,
        tcp_port: listening.tcp_port,
        addresses: listening.advertised_addresses,
    };
    let contact_records = exchange_contact_records(all_gather, &own_record)?;
    let manager = Arc::new(ConnectionManager::new(job.clone(), contact_records, local_addresses)?);
    let process_ranks = job.process_ranks.0.clone();
    // Only the first process that cannot use its NICs reports it.
    if let Err(error) = &nics
        && (0..process_ranks.start).all(|rank| manager.get_contact_record(rank).rdma_status != RdmaStatus::Unusable)
    {
        log_warning(format_args!("rank {} uses TCP instead of RDMA: {error}", process_ranks.start));
    }

    let mut nics = nics.unwrap_or_default().into_iter();
    let mut endpoints = Vec::new();
    for (rank, config) in process_ranks.zip(configs) {
        let endpoint = Endpoint::new(rank, config.waiter, manager.clone(), config.request_handler, nics.next())?;
        endpoints.push(Arc::new(endpoint));
    }
    for endpoint in &endpoints {
        let endpoint = endpoint.clone();
        spawn_network_thread("farside progress", move || endpoint.run_progress_thread())?;
    }
    let listener = Listener::new(manager.clone(), listening.sockets, endpoints.clone());
    // Before the job is aborted, the handler waits until every other node has flushed its output or timed out. The
    // reference is weak to avoid a cycle: the manager holds the job, which holds the handler.
    let weak_manager = Arc::downgrade(&manager);
    job.set_abort_handler(move || {
        if let Some(manager) = weak_manager.upgrade() {
            manager.query_remote_nodes(NodeQuery::FlushOutput).for_each(drop);
        }
    });
    spawn_network_thread("farside listener", move || listener.run_accept_loop())?;
    Ok(endpoints)
}

/// The watchdog recognises the network threads by `name`.
fn spawn_network_thread(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(body).context("start a network thread")?;
    Ok(())
}

fn should_open_nics(job: &Job) -> Result<bool> {
    let spans_nodes = job.topology.ranks_by_node.len() > 1;
    Ok(match settings::get_forced_transport()? {
        Some(transport) => spans_nodes && transport == Transport::Rdma,
        None => spans_nodes && !rdma::list_devices().is_empty(),
    })
}

fn open_nics(configs: &[EndpointConfig]) -> Result<Vec<Arc<dyn Nic>>> {
    configs.iter().map(|config| rdma::open_nic(config.affinity)).collect()
}

/// Collective over processes: returns the record of each process.
fn exchange_contact_records(all_gather: AllGather, own_record: &ContactRecord) -> Result<Vec<ContactRecord>> {
    let mut records = Vec::new();
    for (process_index, text) in all_gather(&own_record.encode())?.iter().enumerate() {
        // The message omits `text`, which contains a secret.
        let record = ContactRecord::parse(text).ok_or_else(|| {
            ErrorKind::System.with_message(format_args!("the contact record of process {process_index} is malformed"))
        })?;
        records.push(record);
    }
    Ok(records)
}

/// Returns the addresses of this host's interfaces, with IPv4 before IPv6.
fn list_local_addresses() -> Result<Vec<IpAddr>> {
    let interfaces = if_addrs::get_if_addrs().context("list the network interfaces")?;
    let mut addresses: Vec<_> = interfaces.iter().map(|interface| interface.ip()).collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    Ok(addresses)
}

/// A Unix socket for the ranks of this node, and a TCP socket if the job has other nodes.
struct ListeningSockets {
    sockets: Vec<Socket>,
    unix_socket_name: String,
    /// This is 0 without a TCP socket.
    tcp_port: u16,
    advertised_addresses: Vec<IpAddr>,
}

impl ListeningSockets {
    fn open(job: &Job, local_addresses: &[IpAddr]) -> io::Result<Self> {
        let (unix_socket, unix_socket_name) = bind_abstract_socket()?;
        let mut sockets = vec![Socket::from(unix_socket)];
        let mut tcp_port = 0;
        let mut advertised_addresses = Vec::new();
        if job.topology.ranks_by_node.len() > 1 {
            let uses_loopback = job.topology.is_loopback_reachable;
            advertised_addresses = select_advertised_addresses(local_addresses, uses_loopback);
            let tcp_socket = bind_tcp_socket(&advertised_addresses, uses_loopback)?;
            tcp_port = tcp_socket.local_addr()?.as_socket().map_or(0, |address| address.port());
            sockets.push(tcp_socket);
        }
        for socket in &sockets {
            socket.listen(LISTEN_BACKLOG)?;
            socket.set_nonblocking(true)?;
        }
        Ok(Self { sockets, unix_socket_name, tcp_port, advertised_addresses })
    }
}

/// Returns the IPv4 loopback addresses if the job `uses_loopback`, and otherwise those that other hosts may reach.
fn select_advertised_addresses(local_addresses: &[IpAddr], uses_loopback: bool) -> Vec<IpAddr> {
    let is_advertised = |address: &IpAddr| match address {
        IpAddr::V4(address) => address.is_loopback() == uses_loopback,
        IpAddr::V6(address) => !uses_loopback && !address.is_loopback() && !address.is_unicast_link_local(),
    };
    local_addresses.iter().copied().filter(is_advertised).take(MAX_ADVERTISED_ADDRESSES).collect()
}

/// Binds an ephemeral port: on loopback only if the job `uses_loopback`, and otherwise on every interface.
fn bind_tcp_socket(advertised_addresses: &[IpAddr], uses_loopback: bool) -> io::Result<Socket> {
    let bind_ip: IpAddr = if uses_loopback {
        Ipv4Addr::LOCALHOST.into()
    } else if advertised_addresses.iter().any(IpAddr::is_ipv6) {
        Ipv6Addr::UNSPECIFIED.into()
    } else {
        Ipv4Addr::UNSPECIFIED.into()
    };
    let bind_address = SocketAddr::new(bind_ip, 0);
    let socket = Socket::new(Domain::for_address(bind_address), Type::STREAM, None)?;
    if bind_address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&bind_address.into())?;
    Ok(socket)
}
