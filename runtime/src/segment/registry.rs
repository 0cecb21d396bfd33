//! One rank's record of its segments, in all teams, and of the resources that they use.
//!
//! A segment is memory that a team allocates collectively, a part is one rank's share of it, and a window is one rank's
//! handle to it.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use super::window::DroppedSegments;
use crate::collective::PiggybackFlag;
use crate::device::{DeviceAllocation, GpuQueue};
use crate::memory::arena::{ArenaAllocator, ArenaBlock};
use crate::memory::budget::MemoryBudget;
use crate::memory::host::{ArenaMapping, MappingCache};
use crate::rma::{LocalRegionTable, Worker};
use crate::transport::RegistrationGuard;

/// Keeps one segment's memory accessible from this rank. Fields are dropped in order, so the NIC's registration ends
/// before the memory is freed.
#[derive(Default)]
pub(super) struct SegmentResources {
    /// The number of ranks that are not yet known to have dropped their window.
    pub holder_count: usize,
    /// The context IDs of the segment's team and its ancestors, each of which contains all holders.
    pub context_chain: Arc<[u64]>,
    pub nic_registration: Option<RegistrationGuard>,
    /// Set only on the node's leader, which allocated it.
    pub arena_block: Option<ArenaBlock>,
    pub mapping: Option<Arc<ArenaMapping>>,
    pub ipc_imports: Vec<DeviceAllocation>,
    pub gpu_allocation: Option<DeviceAllocation>,
    pub user_buffer: Option<Arc<dyn Any + Send + Sync>>,
}

pub(crate) struct SegmentRegistry {
    worker: Arc<Worker>,
    /// Filled only while the network is open.
    pub(super) region_table: Arc<LocalRegionTable>,
    /// Shared by all ranks of the process.
    pub(super) mappings: Arc<MappingCache>,
    /// The number of segments that the rank has ever registered.
    pub(super) registration_count: Cell<u64>,
    /// Indexed by segment ID.
    pub(super) live_segments: RefCell<HashMap<u64, SegmentResources>>,
    pub(super) dropped_segments: Arc<DroppedSegments>,
    /// While segments may be neither allocated nor freed, a phrase for the panic message that names the reason.
    pub(super) freeze_context: Cell<Option<&'static str>>,
    pub(super) arenas: RefCell<ArenaAllocator>,
    pub(super) budget: RefCell<MemoryBudget>,
    pub(super) gpu_queue: OnceCell<Arc<GpuQueue>>,
    pub(super) has_probed_gpu_direct: Cell<bool>,
    /// Whether the warning that a NIC failed to register a part has been logged.
    pub(super) has_warned_rdma_fallback: Cell<bool>,
}

impl SegmentRegistry {
    pub fn new(worker: Arc<Worker>, region_table: Arc<LocalRegionTable>, mappings: Arc<MappingCache>) -> Self {
        Self {
            worker,
            region_table,
            mappings,
            registration_count: Cell::new(0),
            live_segments: RefCell::default(),
            dropped_segments: Arc::default(),
            freeze_context: Cell::new(None),
            arenas: RefCell::default(),
            budget: RefCell::default(),
            gpu_queue: OnceCell::new(),
            has_probed_gpu_direct: Cell::new(false),
            has_warned_rdma_fallback: Cell::new(false),
        }
    }

    /// Creates the flag for one team's barriers. It is set if the rank has dropped a window since the team's last
    /// `reclaim_segments`.
    pub fn create_drop_flag(&self) -> PiggybackFlag {
        self.dropped_segments.create_flag()
    }

    /// Makes allocating or freeing a segment panic. `context` is a phrase for the panic message.
    pub fn freeze(&self, context: &'static str) {
        self.freeze_context.set(Some(context));
    }

    pub fn unfreeze(&self) {
        self.freeze_context.set(None);
    }

    #[inline]
    pub fn is_frozen(&self) -> bool {
        self.freeze_context.get().is_some()
    }
}

impl Drop for SegmentRegistry {
    fn drop(&mut self) {
        let mut live_segments = self.live_segments.take();
        // Only a job of several processes shares GPU memory by IPC.
        if self.worker.job.has_several_processes() {
            // A window has outlived the job on some rank, so another process may have this GPU memory open until it exits.
            for resources in live_segments.values_mut() {
                std::mem::forget(resources.gpu_allocation.take());
            }
        }
        // Windows can outlive their rank, and after a failure other ranks may still access the memory.
        self.worker.retain_memory(live_segments);
        // A region holds the worker, whose endpoint holds the table, so a region left there would leak all three.
        self.region_table.clear();
    }
}
