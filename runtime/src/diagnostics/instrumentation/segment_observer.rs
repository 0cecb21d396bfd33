//! Receives one rank's accesses to one segment, and passes them to the race checker, the statistics and the trace.
//!
//! A segment is collectively allocated memory, like an MPI window, and a part is one rank's share of it. A region
//! describes how to reach one part. A signal is a counter that one rank increments and its owner waits on. The clocks
//! record which accesses happen before which: a release publishes this rank's clock, and an acquire merges the
//! published ones.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::sync::{Arc, OnceLock};

use super::access_ranges::for_each_accessed_range;
use super::clocks::MatrixClocks;
use super::rank_instrumentation::RankInstrumentation;
use super::shadow_memory::{AccessKind, AccessRecord, Race, ShadowMemory};
use super::statistics::TransferCounters;
use super::trace::TracedTransfer;
use crate::error::{Error, ErrorKind};
use crate::rma::{AccessObserver, AccessRequest, GlobalAddress};
use crate::util::call_context;
use crate::util::sync::lock;

const SIGNAL_BYTES: usize = size_of::<u64>();

/// Takes a part's index and a byte offset in that part, and formats the element's index as the user would write it.
pub type IndexFormatter = Box<dyn Fn(usize, usize) -> String + Send + Sync>;

struct RaceDetection {
    shadow_memory: ShadowMemory,
    format_index: IndexFormatter,
}

pub struct SegmentObserver {
    instrumentation: Arc<RankInstrumentation>,
    segment_id: u64,
    name: Arc<str>,
    /// The statistics of each part, which are created at its first access.
    counters: Box<[OnceLock<Arc<TransferCounters>>]>,
    /// This is set only for segments that hold the user's data.
    race_detection: OnceLock<RaceDetection>,
    /// Whether the segment holds message buffers (mailboxes). Their signals have varying offsets, so all signals of one
    /// part then share a clock.
    has_mailboxes: bool,
}

struct RequestSummary {
    operation_name: &'static str,
    byte_count: usize,
    /// `None` if the request increments a signal.
    access_kind: Option<AccessKind>,
}

/// Returns `None` for a request that transfers nothing.
fn summarize_request(request: &AccessRequest) -> Option<RequestSummary> {
    let (operation_name, byte_count, access_kind) = match request {
        AccessRequest::Put { shape, .. } | AccessRequest::StartDeviceCopy { shape, .. } => {
            ("put", shape.get_byte_count(), Some(AccessKind::Write))
        }
        AccessRequest::Get { shape, .. } => ("get", shape.get_byte_count(), Some(AccessKind::Read)),
        AccessRequest::Gather { offsets, block, .. } => {
            ("gather", offsets.get_count() * block.get_byte_count(), Some(AccessKind::Read))
        }
        AccessRequest::Scatter(list) => {
            ("scatter", list.offsets.get_count() * list.element_size, Some(AccessKind::Write))
        }
        AccessRequest::Atomic { list, old_values, .. } => {
            let kind = if old_values.is_some() { AccessKind::AtomicFetch } else { AccessKind::AtomicUpdate };
            ("atomic", list.offsets.get_count() * list.element_size, Some(kind))
        }
        AccessRequest::AddSignal { .. } => ("signal", SIGNAL_BYTES, None),
        AccessRequest::PutWithSignal { buffers, .. } => {
            ("message", buffers.iter().map(|buffer| buffer.len()).sum(), None)
        }
        AccessRequest::Synchronize => return None,
    };
    Some(RequestSummary { operation_name, byte_count, access_kind })
}

fn describe_access(clocks: &MatrixClocks, access: AccessRecord) -> String {
    let verb = match access.get_kind() {
        AccessKind::Read => "reads",
        AccessKind::AtomicFetch | AccessKind::AtomicUpdate => "updates",
        AccessKind::Write => "writes",
    };
    format!("rank {} {verb} it at {}", access.get_rank(), clocks.format_call_site(access.get_call_site()))
}

impl SegmentObserver {
    pub fn new(
        instrumentation: Arc<RankInstrumentation>,
        segment_id: u64,
        name: String,
        part_count: usize,
        has_mailboxes: bool,
    ) -> Self {
        Self {
            instrumentation,
            segment_id,
            name: name.into(),
            counters: (0..part_count).map(|_| OnceLock::new()).collect(),
            race_detection: OnceLock::new(),
            has_mailboxes,
        }
    }

    pub fn enable_race_detection(&self, shadow_memory: ShadowMemory, format_index: IndexFormatter) {
        self.race_detection.get_or_init(|| RaceDetection { shadow_memory, format_index });
    }

    /// Returns the key under which the signal or the lock at `address` transfers clocks. It consists of the segment ID,
    /// the owner's rank and the byte offset.
    fn get_clock_key(&self, address: GlobalAddress) -> (u64, usize, usize) {
        let offset = if self.has_mailboxes { 0 } else { address.get_region_offset() };
        (self.segment_id, address.region.owner_rank, offset)
    }

    /// Records the access in the shadow memory, and aborts the job if it races with an earlier one.
    fn check_for_race(&self, clocks: &MatrixClocks, address: GlobalAddress, request: &AccessRequest, kind: AccessKind) {
        let Some(RaceDetection { shadow_memory, format_index }) = self.race_detection.get() else { return };
        let access = AccessRecord::new(clocks, clocks.intern_call_site(call_context::get_caller_location()), kind);
        let region = address.region;
        // The check is repeated after a fence. Of two concurrent accesses, the one that passes its fence later then
        // finds the other's record.
        for should_record in [true, false] {
            for_each_accessed_range(address.get_region_offset(), request, |byte_range| {
                if let Some(Race { byte_offset, earlier_access }) = shadow_memory.find_race(
                    clocks,
                    region.part_index,
                    region.owner_rank,
                    byte_range,
                    access,
                    should_record,
                ) {
                    let index = format_index(region.part_index, byte_offset);
                    region.worker.job.abort_with_error(self.create_race_error(clocks, &index, earlier_access, access))
                }
            });
            fence(SeqCst);
        }
    }

    #[cold]
    fn create_race_error(
        &self,
        clocks: &MatrixClocks,
        index: &str,
        earlier_access: AccessRecord,
        later_access: AccessRecord,
    ) -> Error {
        let cause = if earlier_access.is_known_issued(clocks) {
            format!("Rank {} did not flush before the signal or call that orders them", earlier_access.get_rank())
        } else {
            "No barrier, signal, lock or call orders them".into()
        };
        ErrorKind::Race.with_message(format_args!(
            "a data race on {index} of {}:\n  {}\n  {}\n  {cause}",
            self.name,
            describe_access(clocks, earlier_access),
            describe_access(clocks, later_access)
        ))
    }
}

impl AccessObserver for SegmentObserver {
    fn on_request_start(&self, address: GlobalAddress, request: &AccessRequest) {
        let Some(RequestSummary { operation_name, byte_count, access_kind }) = summarize_request(request) else {
            return;
        };
        if let Some(clocks) = &self.instrumentation.clocks {
            match access_kind {
                Some(kind) => self.check_for_race(clocks, address, request, kind),
                None => self.on_release(address),
            }
        }
        let region = address.region;
        if let Some(statistics) = &self.instrumentation.statistics {
            self.counters[region.part_index]
                .get_or_init(|| statistics.get_counters(&self.name, region.owner_rank, region.describe_route()))
                .record_transfer(byte_count);
        }
        if let Some(trace) = &self.instrumentation.trace {
            let transfer = TracedTransfer { array_name: &self.name, peer: region.owner_rank, byte_count };
            lock(trace).begin_transfer(operation_name, call_context::get_caller_location(), transfer);
        }
    }

    fn on_request_end(&self) {
        if let Some(trace) = &self.instrumentation.trace {
            lock(trace).end_transfer();
        }
    }

    fn on_release(&self, address: GlobalAddress) {
        self.on_fence(address);
        if let Some(clocks) = &self.instrumentation.clocks {
            clocks.release(self.get_clock_key(address));
        }
    }

    fn on_acquire(&self, address: GlobalAddress) {
        if let Some(clocks) = &self.instrumentation.clocks {
            clocks.acquire(self.get_clock_key(address));
        }
    }

    fn on_fence(&self, address: GlobalAddress) {
        if let Some(clocks) = &self.instrumentation.clocks {
            clocks.mark_writes_complete([address.region.owner_rank]);
        }
    }
}
