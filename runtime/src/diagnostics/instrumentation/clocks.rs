//! The race checker's happens-before relation, as one matrix clock for each rank.
//!
//! A rank stamps its accesses with its epoch, which it increments at each flush and each release. Entry
//! `(writer, owner)` of a rank's clock is the epoch up to which that rank knows the writes of `writer` to the memory of
//! `owner` to be complete. Entry `(writer, writer)` also covers the reads of `writer`. A signal advances the entry for
//! its target in the sender's row, and a flush advances the whole row.
//!
//! Signals, locks and barriers transfer clocks through a hash table in shared memory: a release merges the rank's clock
//! into a bucket, and an acquire merges the bucket into the rank's clock. A hash collision adds ordering, so it can
//! hide a race but never causes a false report.
//!
//! A flush waits until all of a rank's one-sided writes are complete. A signal is an increment of a counter that the
//! target rank waits on, and it is ordered after the sender's earlier writes to that rank.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::FxBuildHasher;

use super::call_sites::CallSiteTable;
use crate::util::call_context::SourceLocation;
use crate::util::sync::lock;

/// The size of a clock is quadratic in the rank count, and an access record stores a rank in 6 bits.
pub const MAX_CHECKED_RANKS: usize = 64;
const BUCKET_COUNT: usize = 1021;

pub struct MatrixClocks {
    /// This rank's index in the whole job.
    pub job_rank: usize,
    rank_count: usize,
    epoch: AtomicU32,
    /// This rank's clock, indexed by `writer * rank_count + owner`.
    completed_epochs: Box<[AtomicU32]>,
    /// The version that each bucket had when this rank last acquired it.
    acquired_versions: Mutex<Vec<u32>>,
    /// The version and then the clock of each bucket, in shared memory.
    bucket_words: *const [AtomicU32],
    /// This follows the buckets in shared memory.
    call_site_table: *const CallSiteTable,
    /// The IDs of the locations that this rank has interned, by the address of the location.
    call_site_ids: Mutex<HashMap<usize, u16, FxBuildHasher>>,
}

// SAFETY: `atomic-access`; both pointers refer only to atomics.
unsafe impl Send for MatrixClocks {}
// SAFETY: `atomic-access`; both pointers refer only to atomics.
unsafe impl Sync for MatrixClocks {}

struct Bucket<'a> {
    index: usize,
    /// The number of releases into this bucket, which lets an acquire skip an unchanged clock.
    version: &'a AtomicU32,
    clock: &'a [AtomicU32],
}

/// Sets each entry of `destination` to the maximum of itself and the same entry of `source`.
fn merge_clock(destination: &[AtomicU32], source: &[AtomicU32]) {
    for (destination_entry, source_entry) in destination.iter().zip(source) {
        let source_epoch = source_entry.load(Relaxed);
        if source_epoch > destination_entry.load(Relaxed) {
            destination_entry.fetch_max(source_epoch, Relaxed);
        }
    }
}

/// One word holds the version, and the others hold the clock.
fn count_words_per_bucket(rank_count: usize) -> usize {
    1 + rank_count * rank_count
}

impl MatrixClocks {
    /// Returns the size of the shared memory that `new` requires.
    pub fn compute_size_bytes(rank_count: usize) -> usize {
        BUCKET_COUNT * count_words_per_bucket(rank_count) * size_of::<AtomicU32>() + size_of::<CallSiteTable>()
    }

    /// # Safety
    ///
    /// `shared_base` points to `compute_size_bytes(rank_count)` bytes that are zeroed, aligned to 4 bytes and mapped by
    /// all ranks. They outlive the result, and are accessed only through this type (rule `atomic-access`).
    pub unsafe fn new(job_rank: usize, rank_count: usize, shared_base: *mut u8) -> Self {
        let first_word = shared_base.cast_const().cast::<AtomicU32>();
        let word_count = BUCKET_COUNT * count_words_per_bucket(rank_count);
        Self {
            job_rank,
            rank_count,
            // Epochs start at 1, so that a clock entry of 0 covers no access.
            epoch: AtomicU32::new(1),
            completed_epochs: (0..rank_count * rank_count).map(|_| AtomicU32::new(0)).collect(),
            acquired_versions: Mutex::new(vec![0; BUCKET_COUNT]),
            bucket_words: std::ptr::slice_from_raw_parts(first_word, word_count),
            call_site_table: first_word.wrapping_add(word_count).cast(),
            call_site_ids: Mutex::default(),
        }
    }

    fn get_bucket(&self, key: impl Hash) -> Bucket<'_> {
        // SAFETY: `atomic-access`; the caller of `new` keeps these atomics mapped.
        let all_words = unsafe { &*self.bucket_words };
        let index = FxBuildHasher.hash_one(key) as usize % BUCKET_COUNT;
        let word_count = count_words_per_bucket(self.rank_count);
        let words = &all_words[index * word_count..][..word_count];
        Bucket { index, version: &words[0], clock: &words[1..] }
    }

    fn get_call_site_table(&self) -> &CallSiteTable {
        // SAFETY: `atomic-access`; the table consists of atomics, which the caller of `new` keeps mapped.
        unsafe { &*self.call_site_table }
    }

    pub(super) fn get_epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    /// Whether this rank knows that the accesses of `rank` in `epoch` to the memory of `owner_rank` are complete.
    #[inline]
    pub(super) fn is_known_complete(&self, rank: usize, epoch: u32, owner_rank: usize) -> bool {
        rank == self.job_rank || self.completed_epochs[rank * self.rank_count + owner_rank].load(Relaxed) >= epoch
    }

    /// Records that this rank's reads, and its writes to itself and `owner_ranks`, are complete. This starts an epoch.
    pub(super) fn mark_writes_complete(&self, owner_ranks: impl IntoIterator<Item = usize>) {
        let epoch = self.epoch.fetch_add(1, Relaxed);
        for owner_rank in owner_ranks.into_iter().chain([self.job_rank]) {
            self.completed_epochs[self.job_rank * self.rank_count + owner_rank].fetch_max(epoch, Relaxed);
        }
    }

    /// Records that all of this rank's accesses are complete.
    pub fn flush(&self) {
        self.mark_writes_complete(0..self.rank_count)
    }

    /// Publishes this rank's clock to the ranks that later acquire `key`.
    pub fn release(&self, key: impl Hash) {
        let bucket = self.get_bucket(key);
        merge_clock(bucket.clock, &self.completed_epochs);
        bucket.version.fetch_add(1, Release);
    }

    /// Merges the clocks that have been released under `key` into this rank's clock.
    pub fn acquire(&self, key: impl Hash) {
        let bucket = self.get_bucket(key);
        // The lock is held during the merge, so that another thread cannot skip a merge that is incomplete.
        let mut acquired_versions = lock(&self.acquired_versions);
        let version = bucket.version.load(Acquire);
        if acquired_versions[bucket.index] != version {
            acquired_versions[bucket.index] = version;
            merge_clock(&self.completed_epochs, bucket.clock);
        }
    }

    /// Returns an ID for `location` that any rank can pass to `format_call_site`.
    pub(super) fn intern_call_site(&self, location: Option<SourceLocation>) -> u16 {
        let location_address = location.map_or(0, |location| std::ptr::from_ref(location).addr());
        let mut call_site_ids = lock(&self.call_site_ids);
        *call_site_ids.entry(location_address).or_insert_with(|| self.get_call_site_table().insert_location(location))
    }

    pub(super) fn format_call_site(&self, call_site: u16) -> String {
        self.get_call_site_table().format_location(call_site)
    }
}
