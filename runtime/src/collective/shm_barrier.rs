//! The shared-memory barrier that underlies every collective. Each rank publishes two `u64`s, a *tag* that identifies
//! its call and a *word* of payload, and reads those of all other ranks.
//!
//! A rank alternates between two slots. It reuses a slot only after every rank has arrived at the round in between, and
//! has therefore finished reading that slot. Two ranks' slots share a cache line: with few ranks a round then costs one
//! cache line transfer, and with many ranks each reads half as many cache lines.

use crate::util::event_count::EventCount;
use crate::util::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::util::sync::{AtomicU64, fence};

/// One rank's tag and word for even rounds, followed by its tag and word for odd rounds.
pub type BarrierSlots = [AtomicU64; 4];

/// The low bits of a tag hold the round number, which distinguishes this round from the slot's previous use.
pub const ROUND_MASK: u64 = 3;

/// One round of the barrier. Rounds are numbered from 1.
#[derive(Clone, Copy)]
pub struct ShmBarrier<'a> {
    /// Indexed by local rank.
    pub slots: &'a [BarrierSlots],
    pub round: u64,
}

/// One rank's slot for one round.
struct Slot<'a> {
    tag: &'a AtomicU64,
    word: &'a AtomicU64,
}

impl ShmBarrier<'_> {
    #[inline]
    fn get_slot(&self, local_rank: usize) -> Slot<'_> {
        let tag_index = 2 * (self.round as usize % 2);
        Slot { tag: &self.slots[local_rank][tag_index], word: &self.slots[local_rank][tag_index + 1] }
    }

    /// Publishes `tag` and `word`, and returns whether all other ranks have already arrived. If they have not, the
    /// caller waits on `event_count` until `is_complete`.
    #[inline]
    pub fn arrive(&self, local_rank: usize, tag: u64, word: u64, event_count: &EventCount) -> bool {
        let slot = self.get_slot(local_rank);
        slot.word.store(word, Relaxed);
        slot.tag.store((tag & !ROUND_MASK) | (self.round & ROUND_MASK), Release);
        // The last rank to execute this fence sees all arrivals, so only a rank that sees them all has to notify.
        fence(SeqCst);
        let is_complete = self.is_complete(&mut 0);
        if is_complete {
            event_count.notify_all_after_fence();
        }
        is_complete
    }

    /// Whether all ranks have arrived. The first `arrived_count` ranks are known to have arrived, and this advances it.
    #[inline]
    pub fn is_complete(&self, arrived_count: &mut usize) -> bool {
        while *arrived_count < self.slots.len() && self.has_arrived(*arrived_count) {
            *arrived_count += 1;
        }
        *arrived_count == self.slots.len()
    }

    #[inline]
    fn has_arrived(&self, local_rank: usize) -> bool {
        (self.get_slot(local_rank).tag.load(Acquire) ^ self.round) & ROUND_MASK == 0
    }

    /// The tag that `local_rank` published. It is valid from the completion of the round until the caller's next
    /// arrival.
    #[inline]
    pub fn get_tag(&self, local_rank: usize) -> u64 {
        self.get_slot(local_rank).tag.load(Relaxed) & !ROUND_MASK
    }

    /// The word that `local_rank` published. It is valid for as long as the tag.
    #[inline]
    pub fn get_word(&self, local_rank: usize) -> u64 {
        self.get_slot(local_rank).word.load(Relaxed)
    }
}
