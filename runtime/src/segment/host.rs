//! Allocates segments in host memory. All parts on one node lie in one block of the node's memory file, which the
//! node's leader allocates. Each rank commits the pages of its own part.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it. A node is the ranks
//! that share memory, and its leader is the team's first rank on it. An arena is a range of the file that is mapped as
//! a unit.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::access_path::{AccessPath, SegmentPaths};
use super::manager::SegmentManager;
use super::registry::SegmentResources;
use super::size::create_out_of_memory_error;
use super::window::get_segment_number;
use crate::collective::{CollectiveCall, Communicator};
use crate::error::Result;
use crate::job::{ControlBlock, Job, memory_file};
use crate::memory::Device;
use crate::memory::host::{self, ArenaMapping};
use crate::rma::Route;
use crate::types::plain::{as_bytes_mut, create_zeroed, record};

/// A larger request cannot succeed. Clamping it keeps the node's sum of reservations from overflowing.
const MAX_RESERVATION_BYTES: u128 = 1 << 48;

/// Bytes that an allocation has requested but not yet committed. Other teams' budget checks take them into account.
struct MemoryReservation<'a> {
    node_total: &'a AtomicUsize,
    byte_count: usize,
    /// The total of the node's other reservations when this one was made.
    previous_total: usize,
}

impl<'a> MemoryReservation<'a> {
    fn new(job: &'a Job, requested_bytes: u128) -> Self {
        let node_total = &job.control_block.get_counters().reserved_bytes;
        let byte_count = requested_bytes.min(MAX_RESERVATION_BYTES) as usize;
        Self { node_total, byte_count, previous_total: node_total.fetch_add(byte_count, SeqCst) }
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        self.node_total.fetch_sub(self.byte_count, SeqCst);
    }
}

/// One part's position in its node's block.
struct PartLayout {
    /// The bytes that the owner commits, which include the cache colouring offset.
    committed_range: Range<usize>,
    data_offset: usize,
}

struct BlockLayout {
    /// Indexed by local rank.
    parts: Vec<PartLayout>,
    size_bytes: usize,
    alignment: usize,
}

impl BlockLayout {
    fn new(segment_id: u64, part_sizes: impl Iterator<Item = usize>, element_alignment: usize) -> Self {
        let mut layout = Self { parts: Vec::new(), size_bytes: 0, alignment: 1 };
        for part_bytes in part_sizes {
            let part_alignment = host::compute_part_alignment(part_bytes, element_alignment);
            let start = layout.size_bytes.next_multiple_of(part_alignment);
            let data_offset =
                start + host::compute_cache_color_offset(part_bytes, get_segment_number(segment_id), element_alignment);
            layout.size_bytes = data_offset + part_bytes;
            layout.alignment = layout.alignment.max(part_alignment);
            layout.parts.push(PartLayout { committed_range: start..layout.size_bytes, data_offset });
        }
        layout
    }
}

record! {
    /// The offsets in the memory file of a block, and of the arena that contains it.
    struct BlockLocation {
        arena_start: usize,
        arena_end: usize,
        block_start: usize,
    }
}

/// Extends the node's memory file by `byte_count` bytes, and returns their offset.
fn reserve_file_range(job: &Job, byte_count: usize) -> Result<usize> {
    let allocated_bytes = &job.control_block.get_counters().allocated_file_bytes;
    let control_block_bytes = ControlBlock::compute_size_bytes(job.topology.get_node_ranks().len());
    let base_offset = control_block_bytes.next_multiple_of(host::HUGE_PAGE_BYTES);
    loop {
        let old_total = allocated_bytes.load(SeqCst);
        memory_file::grow_memory_file(&job.memory_file, base_offset + old_total + byte_count)?;
        if allocated_bytes.compare_exchange(old_total, old_total + byte_count, SeqCst, SeqCst).is_ok() {
            return Ok(base_offset + old_total);
        }
    }
}

impl SegmentManager<'_> {
    pub(super) fn allocate_host_parts(
        &self,
        call: CollectiveCall,
        segment_id: u64,
        part_sizes: &[u128],
        element_alignment: usize,
        resources: &mut SegmentResources,
    ) -> Result<SegmentPaths> {
        let communicator = self.communicator;
        let node_part_sizes = communicator.nodes.get_node_ranks().iter().map(|&rank| part_sizes[rank]);
        // Another team may have passed the budget check too, and be about to commit its memory.
        let reservation =
            communicator.is_leader().then(|| MemoryReservation::new(&communicator.job, node_part_sizes.clone().sum()));
        let reserved_bytes = reservation.as_ref().map_or(0, |reservation| reservation.previous_total);
        self.collectives.propagate_error(call, self.check_budget(part_sizes, reserved_bytes as u64))?;

        let layout = BlockLayout::new(segment_id, node_part_sizes.map(|size| size as usize), element_alignment);
        let allocation_result =
            if communicator.is_leader() { self.allocate_block(&layout, resources) } else { Ok(create_zeroed()) };
        let mut location = self.collectives.propagate_error(call, allocation_result)?;
        self.collectives.broadcast_from_leader(as_bytes_mut(std::slice::from_mut(&mut location)));

        let commit_result = self.map_and_commit_part(location, &layout.parts[communicator.local_rank]);
        let mapping = resources.mapping.insert(self.collectives.propagate_error(call, commit_result)?);
        let select_path = |owner| match communicator.nodes.find_local_rank(owner) {
            Some(local_rank) => {
                let base = mapping.get_address(location.block_start + layout.parts[local_rank].data_offset);
                AccessPath::Direct { route: Route::Mapped, base }
            }
            None => AccessPath::OwnerServed,
        };
        Ok(SegmentPaths::without_address_table((0..communicator.get_rank_count()).map(select_path).collect()))
    }

    /// Checks that the parts fit in the machine and in this rank's cgroups, in addition to `reserved_bytes`.
    ///
    /// Each part is charged to its owner's cgroups, so a cgroup's limit is compared with the parts of the ranks in it.
    /// Among the node's ranks that have the same cgroups, only the first one checks them.
    fn check_budget(&self, part_sizes: &[u128], reserved_bytes: u64) -> Result<()> {
        let Communicator { job, job_ranks, nodes, .. } = self.communicator;
        let get_cgroups = |rank: usize| &job.topology.memory_groups[job_ranks[rank] / job.ranks_per_process];
        let own_cgroups = get_cgroups(self.communicator.team_rank);
        let earlier_ranks = &nodes.get_node_ranks()[..self.communicator.local_rank];
        if earlier_ranks.iter().any(|&rank| get_cgroups(rank) == own_cgroups) {
            return Ok(());
        }
        // A `cgroup_id` of `None` means the whole machine.
        let list_charged_sizes = |cgroup_id: Option<u64>| {
            let is_charged =
                |rank| cgroup_id.is_none_or(|id| get_cgroups(rank) == own_cgroups || get_cgroups(rank).contains(&id));
            Vec::from_iter(nodes.machine_ranks.iter().filter(|&&rank| is_charged(rank)).map(|&rank| part_sizes[rank]))
        };
        let compute_demand = |cgroup_id| list_charged_sizes(cgroup_id).iter().sum();
        self.registry.budget.borrow_mut().try_reserve(compute_demand, reserved_bytes).map_err(|limit| {
            let charged_sizes = list_charged_sizes(limit.cgroup_id);
            create_out_of_memory_error(&charged_sizes, Device::Host, limit.available_bytes, limit.get_name())
        })
    }

    fn allocate_block(&self, layout: &BlockLayout, resources: &mut SegmentResources) -> Result<BlockLocation> {
        let grow_file = &mut |byte_count| reserve_file_range(&self.communicator.job, byte_count);
        let block = self.registry.arenas.borrow_mut().allocate(layout.size_bytes, layout.alignment, grow_file)?;
        let block = resources.arena_block.insert(block);
        Ok(BlockLocation {
            arena_start: block.arena.start,
            arena_end: block.arena.end,
            block_start: block.byte_range.start,
        })
    }

    fn map_and_commit_part(&self, location: BlockLocation, part: &PartLayout) -> Result<Arc<ArenaMapping>> {
        let BlockLocation { arena_start, arena_end, block_start } = location;
        let file = &self.communicator.job.memory_file;
        let mapping = self.registry.mappings.get_or_map(file, &(arena_start..arena_end))?;
        mapping.commit(file, block_start + part.committed_range.start..block_start + part.committed_range.end)?;
        Ok(mapping)
    }
}
