//! The shared memory through which the ranks of one communicator on one node run collectives.
//!
//! It contains a barrier slot for each rank, followed by two mailboxes for each rank. The job's area is in the control
//! block, and a team's is in a segment. Both follow the safety rule `control-block-layout` in `control_block.rs`.
//!
//! A node is the set of ranks that share memory, normally those of one machine. A local rank is an index among the
//! communicator's ranks on the node. A team is a communicator other than the whole job, and a segment is collectively
//! allocated memory. A round is one barrier of the communicator.

use std::sync::atomic::AtomicU64;

/// The size of each of a rank's two mailboxes, through which collectives move bulk data.
pub const MAILBOX_BYTES: usize = 128 << 10;
/// Rounds alternate between the mailboxes, so that a rank can write one while other ranks read the other.
const MAILBOXES_PER_RANK: usize = 2;
const BARRIER_SLOT_WORDS: usize = 4;
/// The alignment of an area, and of its mailboxes.
pub(super) const AREA_ALIGNMENT_BYTES: usize = 4096;

type BarrierSlot = [AtomicU64; BARRIER_SLOT_WORDS];

/// A pointer to such an area. It does not own the memory.
#[derive(Clone, Copy)]
pub struct ShmCollectiveArea {
    base: *mut u8,
    local_rank_count: usize,
}

// SAFETY: `control-block-layout`; the memory belongs to no particular thread.
unsafe impl Send for ShmCollectiveArea {}
// SAFETY: `control-block-layout`; the methods return only atomics and raw pointers.
unsafe impl Sync for ShmCollectiveArea {}

impl ShmCollectiveArea {
    fn compute_mailboxes_offset(local_rank_count: usize) -> usize {
        (local_rank_count * size_of::<BarrierSlot>()).next_multiple_of(AREA_ALIGNMENT_BYTES)
    }

    pub fn compute_size_bytes(local_rank_count: usize) -> usize {
        Self::compute_mailboxes_offset(local_rank_count) + MAILBOXES_PER_RANK * local_rank_count * MAILBOX_BYTES
    }

    /// # Safety
    ///
    /// `base` must point to `compute_size_bytes(local_rank_count)` aligned bytes, which satisfy `control-block-layout`
    /// for as long as the result is used.
    pub unsafe fn from_raw_parts(base: *mut u8, local_rank_count: usize) -> Self {
        Self { base, local_rank_count }
    }

    #[inline]
    pub fn get_barrier_slots(&self) -> &[BarrierSlot] {
        // SAFETY: `control-block-layout`; the area starts with one slot for each local rank.
        unsafe { std::slice::from_raw_parts(self.base.cast(), self.local_rank_count) }
    }

    /// Returns the `MAILBOX_BYTES` bytes that `local_rank` writes in rounds with the same parity as `round`.
    pub fn get_mailbox(&self, local_rank: usize, round: u64) -> *mut u8 {
        assert!(local_rank < self.local_rank_count);
        let mailbox_index = MAILBOXES_PER_RANK * local_rank + round as usize % MAILBOXES_PER_RANK;
        self.base.wrapping_add(Self::compute_mailboxes_offset(self.local_rank_count) + mailbox_index * MAILBOX_BYTES)
    }
}
