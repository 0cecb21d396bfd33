//! Groups a job's processes into nodes, and gives the processes of each node the same memory file.
//!
//! The processes all-gather their locations and socket names through the launcher. The first process of each node, its
//! leader, then creates the file and sends it to the others. Their connections stay open for `monitor`.
//!
//! A rank is a thread, and a process runs one or more ranks. A node is the set of ranks that share memory, normally
//! those of one machine. A process's siblings are the other processes of its node.

use std::collections::HashMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use super::memory_file::create_memory_file;
use super::settings::Transport;
use super::siblings::SiblingProcess;
use super::topology::ProcessLocation;
use super::{ControlBlock, JobSize, NodeTopology};
use crate::bootstrap::descriptor_passing::bind_abstract_socket;
use crate::bootstrap::launcher::AllGather;
use crate::bootstrap::{affinity, cgroup, descriptor_passing, resource_limits};
use crate::error::{ErrorContext, ErrorKind, Result};

/// The descriptors that each rank needs in addition to one connection to every rank.
const EXTRA_DESCRIPTORS_PER_RANK: usize = 8;

/// What a process obtains from the set-up of its node.
pub(super) struct NodeResources {
    pub job_id: u64,
    pub topology: NodeTopology,
    pub memory_file: File,
    pub siblings: Vec<SiblingProcess>,
}

/// What each process publishes, encoded as comma-separated fields.
struct ProcessRecord<'a> {
    location: ProcessLocation<'a>,
    /// The name of the socket on which the process accepts connections if it is a leader.
    listener_name: &'a str,
    /// The name of the socket from which it connects to its leader otherwise.
    client_name: &'a str,
    /// The job uses the proposal of process 0.
    proposed_job_id: u64,
}

impl<'a> ProcessRecord<'a> {
    fn encode(&self) -> String {
        let Self { location, listener_name, client_name, proposed_job_id } = self;
        let ProcessLocation { boot_id, network_namespace, cpu_set_hash, memory_groups, host_name, pid } = location;
        format!(
            "{boot_id},{network_namespace},{cpu_set_hash},{listener_name},{client_name},{proposed_job_id},\
             {memory_groups},{host_name},{pid}"
        )
    }

    fn decode(text: &'a str) -> Self {
        let mut fields = text.split(',');
        let mut take_field = || fields.next().unwrap_or_default();
        let boot_id = take_field();
        let network_namespace = take_field();
        let cpu_set_hash = take_field();
        let listener_name = take_field();
        let client_name = take_field();
        let proposed_job_id = take_field().parse().unwrap_or_default();
        let memory_groups = take_field();
        let host_name = take_field();
        let pid = take_field();
        let location = ProcessLocation { boot_id, network_namespace, cpu_set_hash, memory_groups, host_name, pid };
        Self { location, listener_name, client_name, proposed_job_id }
    }
}

fn generate_job_id() -> Result<u64> {
    getrandom::u64().map_err(io::Error::other).context("generate a job ID")
}

/// Returns this host's name, with `?` for each character that a launcher might not transmit unchanged.
fn get_host_name() -> String {
    let is_unsupported = |character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character);
    rustix::system::uname().nodename().to_string_lossy().replace(is_unsupported, "?")
}

fn encode_own_record(listener_name: &str, client_name: &str) -> Result<String> {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").context("read this machine's boot ID")?;
    let network_namespace = rustix::fs::stat("/proc/self/ns/net").map_or(0, |stat| stat.st_ino);
    let cpu_set_hash = rustc_hash::FxBuildHasher.hash_one(affinity::list_allowed_cpus());
    let location = ProcessLocation {
        boot_id: boot_id.trim(),
        network_namespace: &network_namespace.to_string(),
        cpu_set_hash: &format!("{cpu_set_hash:x}"),
        memory_groups: &cgroup::encode_memory_group_ids(),
        host_name: &get_host_name(),
        pid: &std::process::id().to_string(),
    };
    Ok(ProcessRecord { location, listener_name, client_name, proposed_job_id: generate_job_id()? }.encode())
}

/// Sets up a job whose ranks are all threads of this process.
pub(super) fn create_single_process_node(size: JobSize) -> Result<NodeResources> {
    let host_name = &get_host_name();
    let pid = &std::process::id().to_string();
    let location = ProcessLocation { host_name, pid, ..ProcessLocation::default() };
    // The only process has index 0, and there are no other processes to isolate it from.
    let topology = NodeTopology::new(size, &[location], 0, false);
    let memory_file = create_memory_file(ControlBlock::compute_size_bytes(size.rank_count))?;
    Ok(NodeResources { job_id: generate_job_id()?, topology, memory_file, siblings: Vec::new() })
}

/// Sets up the node of process `process_index`, which is this process. Collective over processes.
pub(super) fn bootstrap_node(
    all_gather: AllGather,
    size: JobSize,
    process_index: usize,
    forced_transport: Option<Transport>,
) -> Result<NodeResources> {
    let descriptors_per_rank = size.rank_count + EXTRA_DESCRIPTORS_PER_RANK;
    resource_limits::reserve_descriptors(descriptors_per_rank * size.ranks_per_process + size.get_process_count());
    let (listener, listener_name) = bind_abstract_socket().context("open a Unix socket")?;
    let (client_socket, client_name) = bind_abstract_socket().context("open a Unix socket")?;
    // The kernel reduces the backlog to its maximum.
    rustix::net::listen(&listener, i32::MAX).context("listen on a Unix socket")?;

    let encoded_records = all_gather(&encode_own_record(&listener_name, &client_name)?)?;
    let records: Vec<_> = encoded_records.iter().map(|text| ProcessRecord::decode(text)).collect();
    let job_id = records[0].proposed_job_id;
    let topology = build_topology(size, &records, process_index, forced_transport)?;

    let node_ranks = topology.get_node_ranks();
    let leader_rank = node_ranks[0];
    let leader_index = size.get_process_index(leader_rank);
    if process_index == leader_index {
        let memory_file = create_memory_file(ControlBlock::compute_size_bytes(node_ranks.len()))?;
        let node_processes = node_ranks.iter().map(|&rank| size.get_process_index(rank));
        let clients = node_processes.filter(|&index| index != leader_index);
        let clients_by_name = clients.map(|index| (records[index].client_name, index)).collect();
        let siblings = distribute_memory_file(&memory_file, &listener, size, clients_by_name)?;
        return Ok(NodeResources { job_id, topology, memory_file, siblings });
    }
    let descriptor =
        descriptor_passing::connect_and_receive_descriptor(&client_socket, records[leader_index].listener_name)
            .context(format_args!("share memory with rank {leader_rank}"))?;
    let leader = SiblingProcess { ranks: size.get_process_ranks(leader_index), socket: client_socket };
    Ok(NodeResources { job_id, topology, memory_file: File::from(descriptor), siblings: vec![leader] })
}

fn build_topology(
    size: JobSize,
    records: &[ProcessRecord],
    process_index: usize,
    forced_transport: Option<Transport>,
) -> Result<NodeTopology> {
    let locations: Vec<_> = records.iter().map(|record| record.location).collect();
    // A forced network transport makes each process a separate node, so that processes share no memory.
    let isolates_processes = forced_transport.is_some_and(|transport| transport != Transport::Shm);
    let topology = NodeTopology::new(size, &locations, process_index, isolates_processes);
    if forced_transport == Some(Transport::Shm)
        && let Some(second_node_ranks) = topology.ranks_by_node.get(1)
    {
        return Err(ErrorKind::Invalid.with_message(format_args!(
            "the transport is forced to shm, but ranks 0 and {} are on different machines or network namespaces",
            second_node_ranks[0]
        )));
    }
    Ok(topology)
}

/// Sends `memory_file` to each of `pending_clients`, which maps socket names to process indices. A connection from any
/// other socket is closed.
fn distribute_memory_file(
    memory_file: &File,
    listener: &OwnedFd,
    size: JobSize,
    mut pending_clients: HashMap<&str, usize>,
) -> Result<Vec<SiblingProcess>> {
    let mut siblings = Vec::new();
    while !pending_clients.is_empty() {
        let (socket, peer_name) =
            descriptor_passing::accept_connection(listener).context("accept a connection from a rank")?;
        if let Some(peer_name) = peer_name
            && let Some(process_index) = pending_clients.remove(peer_name.as_str())
        {
            descriptor_passing::send_descriptor(&socket, memory_file.as_fd()).context("send the job's memory file")?;
            siblings.push(SiblingProcess { ranks: size.get_process_ranks(process_index), socket });
        }
    }
    Ok(siblings)
}
