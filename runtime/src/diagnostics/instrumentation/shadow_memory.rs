//! The race checker's shadow memory, which stores up to four recent accesses to each 8-byte word of a segment.
//!
//! A new access races with a stored one if they share a byte, at least one is a non-atomic write, and the rank's clock
//! does not order them. A new record may evict an older one, so a race can be missed.
//!
//! A segment is collectively allocated memory, like an MPI window, and a part is one rank's share of it. An epoch is a
//! rank's logical time, and its clock holds the epochs up to which it knows other ranks' accesses to be complete.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::clocks::{MAX_CHECKED_RANKS, MatrixClocks};

const WORD_BYTES: usize = 8;
const SLOTS_PER_WORD: usize = 4;

// The positions of the fields of an `AccessRecord`. Its lowest 8 bits are the mask of the accessed bytes of the word.
const KIND_SHIFT: u32 = 8;
const RANK_SHIFT: u32 = 10;
const CALL_SITE_SHIFT: u32 = 16;
const EPOCH_SHIFT: u32 = 32;
const _: () = assert!(MAX_CHECKED_RANKS == 1 << (CALL_SITE_SHIFT - RANK_SHIFT));

/// The variants are ordered from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum AccessKind {
    Read,
    /// An atomic operation that returns the previous value, and so is complete when it returns.
    AtomicFetch,
    AtomicUpdate,
    Write,
}

impl AccessKind {
    /// All kinds, indexed by discriminant.
    const ALL: [Self; 4] = [Self::Read, Self::AtomicFetch, Self::AtomicUpdate, Self::Write];
}

/// The epoch, call site, rank, kind and byte mask of an access to one word. Zero represents an empty slot.
#[derive(Clone, Copy, PartialEq)]
pub struct AccessRecord(u64);

impl AccessRecord {
    /// Creates a record with an empty byte mask, for this rank's current epoch.
    pub fn new(clocks: &MatrixClocks, call_site: u16, kind: AccessKind) -> Self {
        Self(
            u64::from(clocks.get_epoch()) << EPOCH_SHIFT
                | u64::from(call_site) << CALL_SITE_SHIFT
                | (clocks.job_rank as u64) << RANK_SHIFT
                | (kind as u64) << KIND_SHIFT,
        )
    }

    fn get_epoch(self) -> u32 {
        (self.0 >> EPOCH_SHIFT) as u32
    }

    pub fn get_call_site(self) -> u16 {
        (self.0 >> CALL_SITE_SHIFT) as u16
    }

    pub fn get_rank(self) -> usize {
        (self.0 >> RANK_SHIFT) as usize % MAX_CHECKED_RANKS
    }

    pub fn get_kind(self) -> AccessKind {
        AccessKind::ALL[(self.0 >> KIND_SHIFT) as usize % AccessKind::ALL.len()]
    }

    fn get_byte_mask(self) -> u8 {
        self.0 as u8
    }

    fn is_write(self) -> bool {
        self.get_kind() == AccessKind::Write
    }

    fn is_equal_except_for_mask(self, other: Self) -> bool {
        self.0 >> KIND_SHIFT == other.0 >> KIND_SHIFT
    }

    /// Whether this access includes all bytes of `other`, and is at least as strong.
    fn is_superset_of(self, other: Self) -> bool {
        other.get_byte_mask() & !self.get_byte_mask() == 0 && other.get_kind() <= self.get_kind()
    }

    /// Whether this rank knows that the access has been issued, although it may not be complete.
    pub fn is_known_issued(self, clocks: &MatrixClocks) -> bool {
        clocks.is_known_complete(self.get_rank(), self.get_epoch(), self.get_rank())
    }

    /// Whether this rank knows that the access, which was to the memory of `owner_rank`, is complete.
    #[inline]
    fn is_known_complete(self, clocks: &MatrixClocks, owner_rank: usize) -> bool {
        // A read or a fetch is complete when it returns, so it needs no flush to the owner.
        let completion_rank = if self.get_kind() >= AccessKind::AtomicUpdate { owner_rank } else { self.get_rank() };
        clocks.is_known_complete(self.get_rank(), self.get_epoch(), completion_rank)
    }
}

/// What a slot holds, relative to a new access. The new record overwrites the slot whose variant is last in this order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum SlotPreference {
    ConcurrentWrite,
    ConcurrentReadOrAtomic,
    /// An access that happens before the new one. It can still race with an access of a third rank.
    Ordered,
    Empty,
    /// An access that happens before the new one, and is a subset of it.
    Superseded,
    /// The same access to other bytes of the word, which is merged into the new record.
    Mergeable,
}

pub struct Race {
    /// The offset in the part of the first byte that both accesses include.
    pub byte_offset: usize,
    pub earlier_access: AccessRecord,
}

type WordSlots = [AtomicU64; SLOTS_PER_WORD];

pub struct ShadowMemory {
    /// The slots for each word of each part of the segment.
    parts: Vec<*const [WordSlots]>,
    /// This keeps `parts` mapped.
    _allocation: Box<dyn Send + Sync>,
}

// SAFETY: `atomic-access`; the pointers refer only to atomics.
unsafe impl Send for ShadowMemory {}
// SAFETY: `atomic-access`; the pointers refer only to atomics.
unsafe impl Sync for ShadowMemory {}

impl ShadowMemory {
    /// Returns the number of `u64`s of shadow memory for a part of `part_bytes` bytes.
    pub fn compute_word_count(part_bytes: usize) -> usize {
        part_bytes.div_ceil(WORD_BYTES) * SLOTS_PER_WORD
    }

    /// # Safety
    ///
    /// Each of `parts` is the address and the size in bytes of zeroed memory that is aligned to 8 bytes. It is mapped
    /// until `allocation` is dropped, and is accessed only through this type (rule `atomic-access`).
    pub unsafe fn new(parts: Vec<(*mut u8, usize)>, allocation: Box<dyn Send + Sync>) -> Self {
        let parts = parts.into_iter().map(|(base, size_bytes)| {
            std::ptr::slice_from_raw_parts(base.cast_const().cast(), size_bytes / size_of::<WordSlots>())
        });
        Self { parts: parts.collect(), _allocation: allocation }
    }

    /// Returns the first race of `access` to `byte_range` of a part, or `None` if there is no race. If `should_record`
    /// is true, this also stores the access for each word that has no race.
    #[inline]
    pub(super) fn find_race(
        &self,
        clocks: &MatrixClocks,
        part_index: usize,
        owner_rank: usize,
        byte_range: Range<usize>,
        access: AccessRecord,
        should_record: bool,
    ) -> Option<Race> {
        // SAFETY: `atomic-access`; `_allocation` keeps these atomics mapped.
        let part_slots = unsafe { &*self.parts[part_index] };
        let word_range = byte_range.start / WORD_BYTES..byte_range.end.div_ceil(WORD_BYTES);
        for (word_index, slots) in word_range.clone().zip(&part_slots[word_range]) {
            let word_offset = word_index * WORD_BYTES;
            let skipped_leading_bytes = byte_range.start.saturating_sub(word_offset);
            let skipped_trailing_bytes = (word_offset + WORD_BYTES).saturating_sub(byte_range.end);
            let byte_mask: u64 = (0xff << skipped_leading_bytes) & (0xff >> skipped_trailing_bytes);
            let mut new_record = AccessRecord(access.0 | byte_mask);

            // Ranks start at different slots, so that two concurrent accesses rarely select the same one.
            let mut best_slot_index = clocks.job_rank % SLOTS_PER_WORD;
            let mut best_preference = SlotPreference::ConcurrentWrite;
            for slot_index in (0..SLOTS_PER_WORD).map(|step| (clocks.job_rank + step) % SLOTS_PER_WORD) {
                let old_record = AccessRecord(slots[slot_index].load(Relaxed));
                let preference = if old_record.0 == 0 {
                    SlotPreference::Empty
                } else if old_record.is_equal_except_for_mask(new_record) {
                    new_record.0 |= old_record.0;
                    SlotPreference::Mergeable
                } else if old_record.is_known_complete(clocks, owner_rank) {
                    if new_record.is_superset_of(old_record) {
                        SlotPreference::Superseded
                    } else {
                        SlotPreference::Ordered
                    }
                } else {
                    let shared_mask = old_record.get_byte_mask() & byte_mask as u8;
                    if shared_mask != 0 && (old_record.is_write() || new_record.is_write()) {
                        let byte_offset = word_offset + shared_mask.trailing_zeros() as usize;
                        return Some(Race { byte_offset, earlier_access: old_record });
                    }
                    if old_record.is_write() {
                        SlotPreference::ConcurrentWrite
                    } else {
                        SlotPreference::ConcurrentReadOrAtomic
                    }
                };
                if preference > best_preference {
                    best_preference = preference;
                    best_slot_index = slot_index;
                }
            }
            if should_record && slots[best_slot_index].load(Relaxed) != new_record.0 {
                slots[best_slot_index].store(new_record.0, Relaxed);
            }
        }
        None
    }
}
