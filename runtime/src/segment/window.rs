//! A rank's only handle to a registered segment. It has no element type or layout.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it. A region describes one
//! part, and the route by which this rank reaches it. A phase is a collective scope in which each rank has exclusive
//! access to its own part.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::collective::{CollectiveCall, CollectiveContext, Communicator, PiggybackFlag};
use crate::device::GpuQueue;
use crate::memory::Device;
use crate::rma::{AccessObserver, MemoryRegion, Route};
use crate::util::sync::lock;

/// The low bits of a segment ID count the segments of the team's first rank. The high bits are that rank's job rank.
const SEGMENT_NUMBER_BITS: u32 = 40;

pub(super) fn create_segment_id(job_rank: usize, segment_number: u64) -> u64 {
    ((job_rank as u64) << SEGMENT_NUMBER_BITS) | segment_number
}

/// The number by which error messages and reports identify a segment.
pub(crate) fn get_segment_number(segment_id: u64) -> u64 {
    segment_id % (1 << SEGMENT_NUMBER_BITS)
}

pub struct Window {
    /// Equal on all ranks, and never reused in the job.
    pub id: u64,
    /// The context ID of the team that owns the segment.
    pub context_id: u64,
    pub device: Device,
    /// Each rank's part, indexed by team rank.
    pub regions: Box<[MemoryRegion]>,
    /// The team rank of the rank that holds this handle.
    pub local_index: usize,
    /// The device address of a table of the parts' addresses, for kernels, or 0 if there is none. An entry is 0 if
    /// kernels cannot access that part, and has its lowest bit set if the part is on another GPU.
    pub gpu_address_table: u64,
    /// The regions' observer, as a type that `get_observer` can downcast.
    pub(super) observer: Option<Arc<dyn Any + Send + Sync>>,
    pub(super) dropped_segments: Arc<DroppedSegments>,
}

impl Window {
    /// The part of the rank that holds this handle.
    pub fn get_local_region(&self) -> &MemoryRegion {
        &self.regions[self.local_index]
    }

    /// Completes the holder's writes to all windows, for a protocol whose next step is an atomic operation.
    pub fn complete_writes(&self) {
        self.get_local_region().worker.complete_writes();
    }

    /// Unwinds or exits if a phase on this window has failed. It is for callers that do not check each region's route.
    #[inline]
    pub fn abort_if_closed(&self) {
        if let MemoryRegion { route: Route::Closed, worker, .. } = self.get_local_region() {
            worker.job.unwind_or_exit();
        }
    }

    /// Whether `queue` can perform every operation on every part, without another queue or the network.
    pub fn is_fully_accessible_from(&self, queue: &Arc<GpuQueue>) -> bool {
        let uses_queue =
            |region: &MemoryRegion| matches!(&region.route, Route::Gpu(other) if Arc::ptr_eq(other, queue));
        self.regions.iter().all(uses_queue)
    }

    /// Makes every later access through this handle fail.
    pub(crate) fn close(&mut self) {
        for region in &mut self.regions {
            region.route = Route::Closed;
        }
    }

    /// Panics unless this handle is open, and belongs to the rank and the team of `communicator`.
    #[track_caller]
    pub(crate) fn assert_usable_by(&self, communicator: &Communicator) {
        let region = self.get_local_region();
        assert!(
            Arc::ptr_eq(&region.worker.job, &communicator.job) && region.worker.rank == communicator.job_rank,
            "this handle belongs to another rank"
        );
        assert!(
            self.context_id == communicator.context_id,
            "this handle belongs to another team: pass the one that allocated it"
        );
        assert!(!matches!(region.route, Route::Closed), "an earlier phase on this handle failed");
    }

    /// Reports every later access through this handle to `observer`.
    pub(crate) fn set_observer(&mut self, observer: Arc<impl AccessObserver + 'static>) {
        for region in &mut self.regions {
            region.observer = Some(observer.clone());
            if let Route::Mapped = region.route {
                region.route = Route::Instrumented;
            }
        }
        self.observer = Some(observer);
    }

    /// The argument of `set_observer`, if it has the type `Observer`.
    pub(crate) fn get_observer<Observer: 'static>(&self) -> Option<&Observer> {
        self.observer.as_ref()?.downcast_ref()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.dropped_segments.push(self.id);
    }
}

/// Runs a checked barrier, and also ends the job unless all ranks pass the same `segment_id`.
pub(crate) fn run_segment_barrier(collectives: &CollectiveContext, call: CollectiveCall, segment_id: u64) {
    if !collectives.is_equal_on_all_ranks(call, segment_id) {
        let describe = &|| format!("{} on allocation {}", (call.describe)(), get_segment_number(segment_id));
        collectives.abort_on_mismatch(CollectiveCall { describe, ..call });
    }
}

/// The segments whose windows a rank has dropped, on any thread, and not yet reported to the other ranks.
#[derive(Default)]
pub(super) struct DroppedSegments {
    /// The number of windows that the rank has ever dropped. It changes only while `ids` is locked.
    total_count: Arc<AtomicU64>,
    ids: Mutex<Vec<u64>>,
}

impl DroppedSegments {
    /// Creates a flag for one team's barriers, which every drop sets.
    pub fn create_flag(&self) -> PiggybackFlag {
        PiggybackFlag::new(self.total_count.clone())
    }

    fn push(&self, segment_id: u64) {
        let mut ids = lock(&self.ids);
        ids.push(segment_id);
        self.total_count.fetch_add(1, Relaxed);
    }

    /// Removes and returns the IDs for which `is_selected` is true, and clears `flag` until the next drop.
    pub fn take_matching(&self, flag: &PiggybackFlag, is_selected: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut ids = lock(&self.ids);
        flag.acknowledge_count(self.total_count.load(Relaxed));
        ids.extract_if(.., |&mut id| is_selected(id)).collect()
    }
}
