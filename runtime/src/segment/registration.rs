//! The steps that create a segment from any kind of memory: agree on an ID, exchange the parts' sizes, obtain the
//! memory, and choose the route to each part.
//!
//! A segment is memory that a team allocates collectively, a part is one rank's share of it, and a window is one rank's
//! handle to it. A path (`AccessPath`) says how this rank can reach one part, and becomes the route of that part's
//! region. The endpoint is the rank's network state.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use super::access_path::{AccessPath, SegmentPaths};
use super::manager::SegmentManager;
use super::registry::SegmentResources;
use super::size::compute_part_bytes;
use super::window::{Window, create_segment_id};
use crate::collective::{CollectiveCall, select_first};
use crate::error::Result;
use crate::job::WakeupChannel;
use crate::memory::Device;
use crate::rma::{MemoryRegion, RemoteRoute, Route};
use crate::types::plain::Plain;

/// How a window that the library uses internally differs from a user's.
#[derive(Clone, Copy, Default)]
pub(crate) struct WindowOptions {
    /// Which of its owner's event counts a signal in the window notifies.
    pub wakeup_channel: WakeupChannel,
    /// Whether the window carries messages, which instrumentation does not treat as array accesses.
    pub is_message_buffer: bool,
}

/// Obtains the memory of a segment, collectively. The arguments are the segment's ID, each rank's part size in bytes,
/// and the resources to which the function adds what it acquires, even if it then fails.
type AcquireMemoryFn<'a> = &'a dyn Fn(u64, &[u128], &mut SegmentResources) -> Result<SegmentPaths>;

impl SegmentManager<'_> {
    /// Allocates a zeroed segment in which this rank's part has `element_count` elements.
    pub fn allocate_window<T: Plain>(
        &self,
        call: CollectiveCall,
        element_count: usize,
        device: Device,
        wakeup_channel: WakeupChannel,
    ) -> Result<Window> {
        let allocate: AcquireMemoryFn = &|segment_id, part_sizes, resources| match device {
            Device::Host => self.allocate_host_parts(call, segment_id, part_sizes, align_of::<T>(), resources),
            Device::Gpu => self.allocate_gpu_parts(call, part_sizes, resources),
        };
        self.register_segment(call, compute_part_bytes::<T>(element_count), device, wakeup_channel, allocate)
    }

    pub(super) fn register_segment(
        &self,
        call: CollectiveCall,
        part_bytes: u128,
        device: Device,
        wakeup_channel: WakeupChannel,
        acquire_memory: AcquireMemoryFn,
    ) -> Result<Window> {
        if let Some(context) = self.registry.freeze_context.get() {
            panic!("nothing can be allocated {context}: allocate before it");
        }
        let communicator = self.communicator;
        let proposed_id = create_segment_id(communicator.job_rank, self.registry.registration_count.get() + 1);
        // All ranks adopt the first rank's proposal. A set flag means that some rank has dropped a window.
        let summary = self.collectives.all_reduce_word(call, proposed_id, select_first);
        if summary.is_any_flag_set() {
            self.reclaim_segments(call);
        }
        let segment_id = summary.word;
        let part_sizes = self.collectives.all_gather_checked(call, &[part_bytes]).concat();

        let mut resources = SegmentResources {
            holder_count: communicator.get_rank_count(),
            context_chain: self.team_state.context_chain.clone(),
            ..SegmentResources::default()
        };
        let mut acquire_regions = || -> Result<_> {
            let SegmentPaths { paths, gpu_address_table } = acquire_memory(segment_id, &part_sizes, &mut resources)?;
            let regions = self.create_regions(call, segment_id, &part_sizes, paths, wakeup_channel, &mut resources)?;
            Ok((regions, gpu_address_table))
        };
        let (regions, gpu_address_table) = match acquire_regions() {
            Ok(acquired) => acquired,
            Err(error) => {
                self.free_segments(call, vec![(segment_id, resources)]);
                return Err(error);
            }
        };

        self.registry.registration_count.update(|count| count + 1);
        self.registry.live_segments.borrow_mut().insert(segment_id, resources);
        let window = Window {
            id: segment_id,
            context_id: communicator.context_id,
            device,
            regions,
            local_index: communicator.team_rank,
            gpu_address_table,
            observer: None,
            dropped_segments: self.registry.dropped_segments.clone(),
        };
        if communicator.get_endpoint().is_some() {
            self.registry.region_table.insert(segment_id, window.get_local_region().clone());
            // No request may arrive before its target has inserted the segment.
            self.collectives.run_checked_barrier(call);
        }
        tracing::debug!(rank = communicator.job_rank, bytes = window.get_local_region().size_bytes, "{call}");
        Ok(window)
    }

    /// Converts `paths` to regions. This opens the network if any rank's path needs it.
    fn create_regions(
        &self,
        call: CollectiveCall,
        segment_id: u64,
        part_sizes: &[u128],
        paths: Vec<AccessPath>,
        wakeup_channel: WakeupChannel,
        resources: &mut SegmentResources,
    ) -> Result<Box<[MemoryRegion]>> {
        let communicator = self.communicator;
        // This test precedes the barrier, after which another rank of this process may open the network. Creating a
        // team opens it if the job has several processes, so only the whole job can open it here.
        if communicator.get_endpoint().is_none() {
            let needs_network = paths.iter().any(AccessPath::needs_network);
            if self.collectives.all_reduce_word(call, needs_network.into(), u64::max).word != 0 {
                self.network_opener.open_network(call);
            }
        }

        let create_region = |owner: usize, route, base| MemoryRegion {
            base,
            route,
            size_bytes: part_sizes[owner] as usize,
            part_index: owner,
            owner_rank: communicator.job_ranks[owner],
            worker: communicator.worker.clone(),
            wakeup_channel,
            observer: None,
        };
        let AccessPath::Direct { route, base } = &paths[communicator.team_rank] else {
            unreachable!("a rank accesses its own part directly")
        };
        let local_region = create_region(communicator.team_rank, route.clone(), *base);
        let remote_keys = self.register_and_exchange_keys(call, &local_region, resources)?;

        let create_remote_region = |owner: usize| {
            communicator.worker.has_intranode_links.fetch_or(communicator.is_on_node(owner), Relaxed);
            let endpoint = communicator.get_endpoint().expect("the network is open").clone();
            let route = Route::Remote(RemoteRoute { endpoint, segment_id, remote_key: remote_keys[owner] });
            create_region(owner, route, null_mut())
        };
        let convert_path = |(owner, path)| match path {
            AccessPath::Direct { route, base } => create_region(owner, route, base),
            AccessPath::Peer { own_queue, base, owner_queue } => {
                let atomics_region = match owner_queue {
                    Some(owner_queue) => create_region(owner, Route::Gpu(owner_queue), base),
                    None => create_remote_region(owner),
                };
                create_region(owner, Route::Peer(own_queue, atomics_region.into()), base)
            }
            AccessPath::OwnerServed => create_remote_region(owner),
        };
        Ok(paths.into_iter().enumerate().map(convert_path).collect())
    }
}
