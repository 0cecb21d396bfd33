//! Which ranks share memory, a machine or a set of CPUs.
//!
//! A node is a set of ranks that share memory. A machine has several nodes if its processes are in different network
//! namespaces, or if a network transport is forced. A rank is a thread, and a process runs one or more ranks. A team is
//! a group of ranks, like an MPI communicator.

use std::collections::HashMap;
use std::hash::Hash;

use super::JobSize;
use crate::bootstrap::affinity::{Affinity, find_numa_node};
use crate::bootstrap::cgroup::decode_memory_group_ids;

/// Where one process runs.
#[derive(Clone, Copy, Default)]
pub(super) struct ProcessLocation<'a> {
    /// The kernel's boot ID identifies the machine, because host names may be duplicated or unresolvable.
    pub boot_id: &'a str,
    /// Abstract Unix sockets, over which the memory file is passed, work only within one network namespace.
    pub network_namespace: &'a str,
    /// Identifies the set of CPUs that the process inherited.
    pub cpu_set_hash: &'a str,
    /// The encoded IDs of the control groups that limit the process's memory.
    pub memory_groups: &'a str,
    /// The host name and the PID are used only in messages.
    pub host_name: &'a str,
    pub pid: &'a str,
}

impl ProcessLocation<'_> {
    fn is_on_same_machine(&self, other: &Self) -> bool {
        self.boot_id == other.boot_id
    }

    fn is_in_same_network_namespace(&self, other: &Self) -> bool {
        self.is_on_same_machine(other) && self.network_namespace == other.network_namespace
    }
}

/// Processes with equal keys form a node.
#[derive(PartialEq, Eq, Hash)]
struct NodeKey<'a> {
    boot_id: &'a str,
    network_namespace: &'a str,
    /// This is `Some` if every process must be a separate node.
    process_index: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct RankLocation {
    node: usize,
    /// The rank's index among the ranks of `node`.
    local_rank: usize,
}

/// The nodes of a job or a team, as seen from one process.
pub struct NodeTopology {
    /// The ranks of each node, in increasing order. The first is the node's leader.
    pub ranks_by_node: Vec<Vec<usize>>,
    rank_locations: Vec<RankLocation>,
    /// The host name and PID of each process, for messages. This is empty for a team.
    pub process_descriptions: Vec<String>,
    /// For each process on this machine, the IDs of the control groups that limit its memory. Other processes have no
    /// IDs. This is empty for a team.
    pub memory_groups: Vec<Vec<u64>>,
    /// The index of this process's node.
    pub own_node: usize,
    /// The ranks that run on this machine, in any node.
    pub machine_ranks: Vec<usize>,
    /// The `machine_ranks` that inherited the same CPUs as this process. A launcher may give each process different CPUs.
    pub cpu_sharing_ranks: Vec<usize>,
    /// Whether the whole job is in one network namespace, so that the loopback interface reaches every rank.
    pub is_loopback_reachable: bool,
    /// Whether the concatenation of `ranks_by_node` is in increasing order.
    pub has_consecutive_ranks: bool,
}

impl NodeTopology {
    /// `locations` has an entry for each process. With `isolates_processes`, every process is a separate node.
    pub(super) fn new(
        size: JobSize,
        locations: &[ProcessLocation],
        own_process_index: usize,
        isolates_processes: bool,
    ) -> Self {
        let get_node_key = |process_index: usize| NodeKey {
            boot_id: locations[process_index].boot_id,
            network_namespace: locations[process_index].network_namespace,
            process_index: isolates_processes.then_some(process_index),
        };
        let node_keys = (0..size.rank_count).map(|rank| get_node_key(size.get_process_index(rank)));
        let mut topology = Self::from_node_keys(node_keys, get_node_key(own_process_index));

        let own_location = &locations[own_process_index];
        for (process_index, location) in locations.iter().enumerate() {
            topology.process_descriptions.push(format!("{}, process {}", location.host_name, location.pid));
            if !location.is_on_same_machine(own_location) {
                topology.memory_groups.push(Vec::new());
                continue;
            }
            topology.memory_groups.push(decode_memory_group_ids(location.memory_groups));
            let ranks = size.get_process_ranks(process_index).0;
            topology.machine_ranks.extend(ranks.clone());
            if location.cpu_set_hash == own_location.cpu_set_hash {
                topology.cpu_sharing_ranks.extend(ranks);
            }
        }
        topology.is_loopback_reachable =
            locations.iter().all(|location| location.is_in_same_network_namespace(own_location));
        topology
    }

    /// Groups ranks with equal `node_keys` into nodes. The caller fills in the fields about processes and machines.
    fn from_node_keys<Key: Eq + Hash>(node_keys: impl Iterator<Item = Key>, own_key: Key) -> Self {
        let mut nodes_by_key = HashMap::new();
        let mut ranks_by_node: Vec<Vec<usize>> = Vec::new();
        let mut rank_locations = Vec::new();
        for (rank, key) in node_keys.enumerate() {
            let node = *nodes_by_key.entry(key).or_insert(ranks_by_node.len());
            if node == ranks_by_node.len() {
                ranks_by_node.push(Vec::new());
            }
            rank_locations.push(RankLocation { node, local_rank: ranks_by_node[node].len() });
            ranks_by_node[node].push(rank);
        }
        Self {
            has_consecutive_ranks: rank_locations.is_sorted(),
            ranks_by_node,
            rank_locations,
            process_descriptions: Vec::new(),
            memory_groups: Vec::new(),
            own_node: nodes_by_key[&own_key],
            machine_ranks: Vec::new(),
            cpu_sharing_ranks: Vec::new(),
            is_loopback_reachable: false,
        }
    }

    /// Returns the topology of the team in which `members[i]` has rank `i`. One member must be in this process.
    pub fn restrict_to_ranks(&self, members: &[usize]) -> Self {
        let to_team_ranks = |sorted_ranks: &[usize]| {
            (0..members.len()).filter(|&team_rank| sorted_ranks.binary_search(&members[team_rank]).is_ok()).collect()
        };
        let node_keys = members.iter().map(|&rank| self.rank_locations[rank].node);
        Self {
            machine_ranks: to_team_ranks(&self.machine_ranks),
            cpu_sharing_ranks: to_team_ranks(&self.cpu_sharing_ranks),
            is_loopback_reachable: self.is_loopback_reachable,
            ..Self::from_node_keys(node_keys, self.own_node)
        }
    }

    /// Returns the ranks that share memory with this process.
    pub fn get_node_ranks(&self) -> &[usize] {
        &self.ranks_by_node[self.own_node]
    }

    /// Returns the affinity of `rank`, which is in this process and runs on `cpus`.
    pub fn compute_affinity(&self, rank: usize, cpus: &[usize]) -> Affinity {
        Affinity {
            machine_rank: self.machine_ranks.partition_point(|&other_rank| other_rank < rank),
            numa_node: find_numa_node(cpus),
        }
    }

    /// Returns the index of `rank` among the ranks of this process's node, or `None` if it is in another node.
    #[inline]
    pub fn find_local_rank(&self, rank: usize) -> Option<usize> {
        let RankLocation { node, local_rank } = self.rank_locations[rank];
        (node == self.own_node).then_some(local_rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_location<'a>(boot_id: &'a str, network_namespace: &'a str) -> ProcessLocation<'a> {
        ProcessLocation { boot_id, network_namespace, cpu_set_hash: network_namespace, ..ProcessLocation::default() }
    }

    #[test]
    fn round_robin_processes_are_grouped_by_machine_and_namespace() {
        let size = JobSize::new(7, 2).unwrap();
        let locations = [
            create_location("a", "1"),
            create_location("b", "1"),
            create_location("a", "1"),
            create_location("a", "2"),
        ];
        let topology = NodeTopology::new(size, &locations, 2, false);
        assert_eq!(topology.ranks_by_node, [vec![0, 1, 4, 5], vec![2, 3], vec![6]]);
        assert_eq!(topology.find_local_rank(5), Some(3));
        assert_eq!(topology.find_local_rank(2), None);
        assert_eq!(topology.machine_ranks, [0, 1, 4, 5, 6]);
        assert_eq!(topology.cpu_sharing_ranks, [0, 1, 4, 5]);
        assert!(!topology.is_loopback_reachable);
        assert!(!topology.has_consecutive_ranks);

        let team_topology = topology.restrict_to_ranks(&[6, 5, 0]);
        assert_eq!(team_topology.ranks_by_node, [vec![0], vec![1, 2]]);
        assert_eq!(team_topology.find_local_rank(2), Some(1));
        assert!(team_topology.has_consecutive_ranks);

        assert_eq!(NodeTopology::new(size, &locations, 2, true).get_node_ranks(), [4, 5]);
    }
}
