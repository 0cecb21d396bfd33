//! Assigns a GPU to each rank. The ranks of a machine that see the same GPUs are distributed evenly over them, and
//! preferably get a GPU on their own NUMA node.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::manager::SegmentManager;
use crate::bootstrap::affinity;
use crate::collective::CollectiveCall;
use crate::device::{GpuDevice, GpuDeviceInfo, GpuQueue};
use crate::error::{ErrorKind, Result};
use crate::job::settings::{self, GPU_VARIABLE};
use crate::types::plain::record;

const UNKNOWN_NUMA_NODE: usize = usize::MAX;

record! {
    /// What each rank publishes for the assignment.
    struct RankLocality {
        /// Identifies the list of GPUs that the rank sees.
        device_list_hash: u64,
        numa_node: usize,
    }
}

impl RankLocality {
    fn get_numa_node(self) -> Option<usize> {
        if self.numa_node == UNKNOWN_NUMA_NODE { None } else { Some(self.numa_node) }
    }
}

/// Returns the index of each rank's GPU, given the NUMA nodes of the ranks and of the GPUs (`None` if unknown). In each
/// round every GPU gets one rank, from its own NUMA node if such a rank remains.
fn assign_devices(rank_numa_nodes: &[Option<usize>], device_numa_nodes: &[Option<usize>]) -> Vec<usize> {
    let mut unassigned_ranks = Vec::from_iter(0..rank_numa_nodes.len());
    let mut device_by_rank = vec![0; rank_numa_nodes.len()];
    while !unassigned_ranks.is_empty() {
        let mut unmatched_devices = Vec::new();
        for (device, &numa_node) in device_numa_nodes.iter().enumerate() {
            match unassigned_ranks.iter().position(|&rank| rank_numa_nodes[rank] == numa_node) {
                Some(position) => device_by_rank[unassigned_ranks.remove(position)] = device,
                None => unmatched_devices.push(device),
            }
        }
        let pair_count = unmatched_devices.len().min(unassigned_ranks.len());
        for (rank, device) in unassigned_ranks.drain(..pair_count).zip(unmatched_devices) {
            device_by_rank[rank] = device;
        }
    }
    device_by_rank
}

/// Parses the item of `FARSIDE_GPU` that applies to `job_rank`.
fn parse_forced_ordinal(text: &str, job_rank: usize, device_count: usize) -> Result<usize> {
    match text.parse() {
        Ok(ordinal) if ordinal < device_count => Ok(ordinal),
        _ => Err(ErrorKind::Invalid.with_message(format_args!(
            "{GPU_VARIABLE} has {text:?}, but rank {job_rank} sees GPUs 0 to {}",
            device_count - 1
        ))),
    }
}

impl SegmentManager<'_> {
    /// The queue for this rank's GPU. The call is collective until it has succeeded once on this team, and then local.
    pub fn get_or_create_gpu_queue(&self, call: CollectiveCall) -> Result<Arc<GpuQueue>> {
        let existing_queue = self.registry.gpu_queue.get();
        if let Some(queue) = existing_queue
            && self.team_state.has_assigned_devices.get()
        {
            return Ok(queue.clone());
        }
        let devices = self.collectives.propagate_error(call, GpuDeviceInfo::get_all())?;
        let ordinal = self.select_ordinal(call, devices);
        // A rank keeps the GPU that it was assigned in another team.
        let queue_result = match existing_queue {
            Some(queue) => Ok(queue.clone()),
            None => ordinal.and_then(GpuDevice::from_ordinal).and_then(GpuQueue::new),
        };
        let queue = self.collectives.propagate_error(call, queue_result)?;
        self.team_state.has_assigned_devices.set(true);
        Ok(self.registry.gpu_queue.get_or_init(|| queue).clone())
    }

    /// Selects this rank's GPU from `devices`. An error is local to this rank.
    fn select_ordinal(&self, call: CollectiveCall, devices: &[GpuDeviceInfo]) -> Result<usize> {
        let job = &self.communicator.job;
        let job_rank = self.communicator.job_rank;
        let device_ids = Vec::from_iter(devices.iter().map(|device| device.uuid_hash));
        let device_list_hash = rustc_hash::FxBuildHasher.hash_one(device_ids);
        let affinity = job.topology.compute_affinity(job_rank, &affinity::list_allowed_cpus());
        let own_locality =
            RankLocality { device_list_hash, numa_node: affinity.numa_node.unwrap_or(UNKNOWN_NUMA_NODE) };
        let team_localities = self.collectives.all_gather_checked(call, &[own_locality]).concat();
        if let Some(text) = settings::select_round_robin_item(GPU_VARIABLE, affinity.machine_rank) {
            return parse_forced_ordinal(&text, job_rank, devices.len());
        }

        // Ranks outside the team are assumed to see the same GPUs, from an unknown NUMA node.
        let mut localities = vec![RankLocality { device_list_hash, numa_node: UNKNOWN_NUMA_NODE }; job.rank_count];
        for (&rank, locality) in self.communicator.job_ranks.iter().zip(team_localities) {
            localities[rank] = locality;
        }
        let mut sharing_ranks = job.topology.machine_ranks.clone();
        sharing_ranks.retain(|&rank| localities[rank].device_list_hash == device_list_hash);
        let rank_numa_nodes = Vec::from_iter(sharing_ranks.iter().map(|&rank| localities[rank].get_numa_node()));
        let device_numa_nodes = Vec::from_iter(devices.iter().map(|device| device.numa_node));
        let own_index = sharing_ranks.partition_point(|&rank| rank < job_rank);
        Ok(assign_devices(&rank_numa_nodes, &device_numa_nodes)[own_index])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ranks_get_devices_on_their_numa_node() {
        const A: Option<usize> = Some(0);
        const B: Option<usize> = Some(1);
        assert_eq!(assign_devices(&[A, B], &[A, A, B, B]), [0, 2]);
        assert_eq!(assign_devices(&[A, B, A, B, A, B], &[B, A]), [1, 0, 1, 0, 1, 0]);
        assert_eq!(assign_devices(&[A, A, A, B], &[A, B]), [0, 0, 1, 1]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn rank_counts_of_devices_differ_by_at_most_one(
            ranks in prop::collection::vec(prop::option::of(0..3_usize), 1..40),
            devices in prop::collection::vec(prop::option::of(0..3_usize), 1..9),
        ) {
            let device_by_rank = assign_devices(&ranks, &devices);
            let expected_range = ranks.len() / devices.len()..=ranks.len().div_ceil(devices.len());
            for device in 0..devices.len() {
                let rank_count = device_by_rank.iter().filter(|&&assigned| assigned == device).count();
                prop_assert!(expected_range.contains(&rank_count));
            }
        }
    }
}
