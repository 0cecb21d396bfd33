//! `MemoryRegion`: one rank's part of a segment, with the route by which the accessing rank reaches it.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it. A rank is a thread, so
//! several may share a process. A phase is a collective scope in which each rank has exclusive access to its own part.

use std::sync::Arc;

use super::{AccessObserver, RemoteRoute, Worker};
use crate::device::GpuQueue;
use crate::job::WakeupChannel;
use crate::util::event_count::EventCount;

/// How a region is accessed. The route is selected once, when the segment is registered.
#[derive(Clone)]
pub enum Route {
    /// CPU loads and stores.
    Mapped,
    /// CPU loads and stores, but issued as requests so that the region's observer is notified.
    Instrumented,
    /// Copies and kernels on a stream of the GPU that holds the memory.
    Gpu(Arc<GpuQueue>),
    /// Copies on a stream of another GPU, by peer access. Atomics must run on the GPU that holds the memory, so they
    /// are forwarded to the second field: the same memory by another route.
    Peer(Arc<GpuQueue>, Arc<MemoryRegion>),
    /// RDMA transfers, or requests that the owner serves.
    Remote(RemoteRoute),
    /// No access, because a phase failed and other ranks may still hold slices of the memory.
    Closed,
}

/// One rank's part of a segment, as seen by one accessing rank, which may be the owner.
#[derive(Clone)]
pub struct MemoryRegion {
    /// The address of the first byte. It is null for `Route::Remote`, whose addresses are offsets in the region.
    pub base: *mut u8,
    pub route: Route,
    pub size_bytes: usize,
    /// The owner's rank in the segment's team.
    pub part_index: usize,
    /// The owner's rank in the job.
    pub owner_rank: usize,
    /// The worker of the rank that accesses the memory through this region.
    pub worker: Arc<Worker>,
    /// Which of the owner's event counts a signal in this region notifies.
    pub wakeup_channel: WakeupChannel,
    /// Present if the race checker, statistics or tracing is enabled.
    pub observer: Option<Arc<dyn AccessObserver>>,
}

// SAFETY: `atomic-access`; every access through `base` tolerates data races.
unsafe impl Send for MemoryRegion {}
// SAFETY: as for `Send`.
unsafe impl Sync for MemoryRegion {}

impl MemoryRegion {
    /// Describes a user's device buffer on the GPU of `queue`, owned by the rank of `worker`.
    ///
    /// # Safety
    /// `base` must point to `size_bytes` of memory on that GPU, which stays allocated while the region is used.
    pub unsafe fn from_device_buffer(
        queue: Arc<GpuQueue>,
        base: *mut u8,
        size_bytes: usize,
        worker: &Arc<Worker>,
    ) -> Self {
        Self {
            base,
            route: Route::Gpu(queue),
            size_bytes,
            part_index: worker.rank,
            owner_rank: worker.rank,
            worker: worker.clone(),
            wakeup_channel: WakeupChannel::Default,
            observer: None,
        }
    }

    /// Returns the queue whose copies and kernels access this region. Returns `None` unless the route is `Gpu` or
    /// `Peer`.
    pub fn get_gpu_queue(&self) -> Option<&Arc<GpuQueue>> {
        if let Route::Gpu(queue) | Route::Peer(queue, _) = &self.route { Some(queue) } else { None }
    }

    /// Returns the event count that this region's signals notify. The owner must be on this node.
    #[inline]
    pub fn get_event_count(&self) -> &EventCount {
        self.worker.job.get_event_count(self.owner_rank, self.wakeup_channel)
    }

    /// Describes the route for reports and statistics.
    pub fn describe_route(&self) -> String {
        let is_same_process = self.worker.job.process_ranks.0.contains(&self.owner_rank);
        match &self.route {
            Route::Gpu(queue) if is_same_process => format!("same process, GPU {}", queue.stream.device.ordinal),
            Route::Mapped | Route::Instrumented if is_same_process => "same process".into(),
            Route::Mapped | Route::Instrumented => "shm".into(),
            Route::Gpu(_) => "CUDA IPC".into(),
            Route::Peer(..) => "peer access".into(),
            Route::Remote(remote) => remote.describe_route(self.owner_rank, &self.worker.job),
            Route::Closed => "closed".into(),
        }
    }
}
