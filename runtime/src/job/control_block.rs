//! The control block that a node's ranks share, at the start of the node's memory file.
//!
//! It contains, in order: the failure flag, the node's counters, the event count for collectives, two event counts for
//! each rank, a status slot for each rank, and the job's `ShmCollectiveArea`.
//!
//! A node is the set of ranks that share memory, normally those of one machine. A local rank is an index among those
//! ranks. An event count lets threads sleep until it is notified. A signal is a counter in shared memory that a rank
//! can wait on, not a Unix signal. A segment is collectively allocated memory, and a team is a group of ranks.
//!
//! Safety rule `control-block-layout`: the mapping is initially zero, lives as long as the `ControlBlock`, and is
//! accessed only through atomics, except for the collective area's mailboxes, which follow `mailbox-ownership`. Its
//! sections do not overlap. The same holds for a team's `ShmCollectiveArea`.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use memmap2::{MmapOptions, MmapRaw};

use super::collective_area::{AREA_ALIGNMENT_BYTES, ShmCollectiveArea};
use super::status_slot::StatusSlot;
use crate::error::{ErrorContext, Result};
use crate::util::event_count::EventCount;

/// An event count is padded against false sharing. The flag and the counters each get the same space.
const EVENT_COUNT_BYTES: usize = size_of::<EventCount>();
const FAILURE_FLAG_OFFSET: usize = 0;
const COUNTERS_OFFSET: usize = EVENT_COUNT_BYTES;
const EVENT_COUNTS_OFFSET: usize = 2 * EVENT_COUNT_BYTES;
const _: () = assert!(COUNTERS_OFFSET + size_of::<NodeCounters>() <= EVENT_COUNTS_OFFSET);

/// The number of variants of `WakeupChannel`.
const CHANNELS_PER_RANK: usize = 2;

/// Selects one of a rank's two event counts for signals.
#[derive(Clone, Copy, Default)]
pub enum WakeupChannel {
    /// Network events and most signals notify this one.
    #[default]
    Default,
    /// For segments that dedicated threads wait on, such as the RPC servers', so that those and the rank's other
    /// threads do not wake each other.
    Dedicated,
}

/// Counters that a node's ranks share. They are atomic because teams allocate segments concurrently.
#[repr(C)]
pub struct NodeCounters {
    /// The allocated bytes of the memory file, excluding the control block.
    pub allocated_file_bytes: AtomicUsize,
    /// The bytes that have passed the check for free memory, and are not yet committed.
    pub reserved_bytes: AtomicUsize,
    /// The number of ranks whose processes have flushed their output after a failure.
    pub flushed_rank_count: AtomicUsize,
}

/// This process's mapping of the control block.
pub struct ControlBlock {
    mapping: MmapRaw,
    local_rank_count: usize,
}

impl ControlBlock {
    /// Counts the event count for collectives, and those of each rank.
    #[inline]
    fn count_event_counts(local_rank_count: usize) -> usize {
        1 + CHANNELS_PER_RANK * local_rank_count
    }

    fn compute_statuses_offset(local_rank_count: usize) -> usize {
        EVENT_COUNTS_OFFSET + Self::count_event_counts(local_rank_count) * EVENT_COUNT_BYTES
    }

    fn compute_collective_area_offset(local_rank_count: usize) -> usize {
        let statuses_end = Self::compute_statuses_offset(local_rank_count) + local_rank_count * size_of::<StatusSlot>();
        statuses_end.next_multiple_of(AREA_ALIGNMENT_BYTES)
    }

    pub fn compute_size_bytes(local_rank_count: usize) -> usize {
        Self::compute_collective_area_offset(local_rank_count) + ShmCollectiveArea::compute_size_bytes(local_rank_count)
    }

    /// Maps the start of `memory_file`, which has at least `compute_size_bytes(local_rank_count)` bytes.
    pub(super) fn from_file(memory_file: &File, local_rank_count: usize) -> Result<Self> {
        let size_bytes = Self::compute_size_bytes(local_rank_count);
        let mapping = MmapOptions::new().len(size_bytes).map_raw(memory_file).context("map the job's control block")?;
        Ok(Self { mapping, local_rank_count })
    }

    #[inline]
    fn get_pointer<T>(&self, offset: usize) -> *mut T {
        self.mapping.as_mut_ptr().wrapping_add(offset).cast()
    }

    #[inline]
    pub fn get_failure_flag(&self) -> &AtomicBool {
        // SAFETY: `control-block-layout`; the flag is zero or was stored as an `AtomicBool`.
        unsafe { &*self.get_pointer(FAILURE_FLAG_OFFSET) }
    }

    pub fn get_counters(&self) -> &NodeCounters {
        // SAFETY: `control-block-layout`; the counters are atomics, and end before the event counts.
        unsafe { &*self.get_pointer(COUNTERS_OFFSET) }
    }

    /// Returns the event count for collectives, followed by one for each rank and `WakeupChannel`.
    #[inline]
    fn get_event_counts(&self) -> &[EventCount] {
        let length = Self::count_event_counts(self.local_rank_count);
        // SAFETY: `control-block-layout`; zero is a valid event count, and the status slots start after `length` of
        // them.
        unsafe { std::slice::from_raw_parts(self.get_pointer(EVENT_COUNTS_OFFSET), length) }
    }

    #[inline]
    pub fn get_collective_event_count(&self) -> &EventCount {
        &self.get_event_counts()[0]
    }

    #[inline]
    pub fn get_signal_event_count(&self, local_rank: usize, channel: WakeupChannel) -> &EventCount {
        &self.get_event_counts()[1 + CHANNELS_PER_RANK * local_rank + channel as usize]
    }

    /// Wakes every thread of the node that sleeps on one of these event counts.
    pub(super) fn notify_all_waiters(&self) {
        for event_count in self.get_event_counts() {
            event_count.notify_all();
        }
    }

    /// Returns the status slot of each local rank.
    fn get_status_slots(&self) -> &[StatusSlot] {
        let first_slot = self.get_pointer(Self::compute_statuses_offset(self.local_rank_count));
        // SAFETY: `control-block-layout`; each local rank has a slot, which consists of atomics.
        unsafe { std::slice::from_raw_parts(first_slot, self.local_rank_count) }
    }

    /// Publishes `status` for `local_rank`. Calls for one rank must not overlap.
    pub fn write_status(&self, local_rank: usize, status: &[u8]) {
        self.get_status_slots()[local_rank].write_status(status);
    }

    /// Returns the latest status of each local rank, without its trailing zeros.
    pub fn read_statuses(&self) -> Vec<Vec<u8>> {
        self.get_status_slots().iter().map(StatusSlot::read_status).collect()
    }

    /// Returns the job's collective area.
    ///
    /// # Safety
    /// The area must not be used after the control block is dropped.
    pub unsafe fn get_collective_area(&self) -> ShmCollectiveArea {
        let base = self.get_pointer(Self::compute_collective_area_offset(self.local_rank_count));
        // SAFETY: `control-block-layout`; the mapping ends with this area, and the caller keeps it mapped.
        unsafe { ShmCollectiveArea::from_raw_parts(base, self.local_rank_count) }
    }
}
