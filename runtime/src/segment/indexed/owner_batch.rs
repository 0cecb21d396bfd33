//! Buckets a batch of general indices by owner, and permutes values between list order and bucket order.
//!
//! The *list* is the caller's list of global array indices, and a *list index* numbers its entries. General indices are
//! those that are not in a long, evenly spaced run.
//!
//! Safety rule `bucket-list-indices`: each of an `OwnerBucket`'s list indices is below the length of its `list_range`.

use std::cell::Cell;
use std::ops::Range;

use super::checked_indices::{CheckedIndices, IndexSpace, OwnerOffsets};
use super::owner_sorter::OwnerSorter;
use crate::memory::scratch::ScratchBuffer;
use crate::types::index_list::OffsetList;
use crate::types::plain::Plain;

/// A batch holds this many bytes of values for each rank, clamped to `MIN_BATCH_BYTES..=MAX_BATCH_BYTES` in total.
const BATCH_BYTES_PER_RANK: usize = 16 << 10;
const MIN_BATCH_BYTES: usize = 256 << 10;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Returns the maximum number of list entries in a batch with values of type `V`.
pub fn compute_batch_length<V>(space: IndexSpace) -> usize {
    let batch_bytes = (BATCH_BYTES_PER_RANK * space.distribution.rank_count).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
    // An entry counts as at least the size of its index.
    batch_bytes.div_ceil(size_of::<V>().max(size_of::<usize>()))
}

/// General indices that are sorted by owner and sent together.
pub struct OwnerBatch<'a> {
    space: IndexSpace<'a>,
    sorter: OwnerSorter,
    /// The range of the index list that spans the batch. The sorter's list indices count from its start.
    list_range: Range<usize>,
}

impl<'a> OwnerBatch<'a> {
    pub fn new(space: IndexSpace<'a>) -> Self {
        Self::with_sorter(space, OwnerSorter::default())
    }

    /// Creates an empty batch that reuses the allocations of `sorter`.
    pub fn with_sorter(space: IndexSpace<'a>, mut sorter: OwnerSorter) -> Self {
        sorter.clear();
        Self { space, sorter, list_range: 0..0 }
    }

    pub fn into_sorter(self) -> OwnerSorter {
        self.sorter
    }

    pub fn len(&self) -> usize {
        self.sorter.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get_list_range(&self) -> Range<usize> {
        self.list_range.clone()
    }

    /// Whether the batch would span at most `max_length` entries if it were extended to `list_range`.
    pub fn has_capacity(&self, list_range: &Range<usize>, max_length: usize) -> bool {
        self.is_empty() || list_range.end <= self.list_range.start + max_length
    }

    /// Adds `indices`, which are the list's entries from `list_start`. They must follow all earlier entries.
    pub fn push(&mut self, indices: CheckedIndices, list_start: usize) {
        self.space.assert_same(indices.get_space());
        let indices = indices.as_slice();
        if self.is_empty() {
            self.list_range = list_start..list_start;
        }
        let list_end = list_start.strict_add(indices.len());
        assert!(list_start >= self.list_range.end && list_end - self.list_range.start <= u32::MAX as usize);
        self.list_range.end = list_end;
        self.sorter.push(self.space.distribution, indices, (list_start - self.list_range.start) as u32);
    }

    /// Sorts the indices into buckets.
    pub fn sort(&mut self) {
        self.sorter.sort(self.space.distribution, true);
    }

    /// Is faster than `sort`, but the buckets then have only offsets, and cannot permute values.
    pub fn sort_offsets_only(&mut self) {
        self.sorter.sort(self.space.distribution, false);
    }

    /// Returns the non-empty buckets of a sorted batch. They start at the owner after the calling rank, so that ranks
    /// do not all access the same owner first.
    pub fn iter_buckets(&self) -> impl Iterator<Item = OwnerBucket<'_>> {
        let space = self.space;
        self.sorter.iter_buckets(space.distribution.rank_count, space.own_rank).map(move |bucket| {
            let base_offset = bucket.base_position * space.element_bytes;
            let offsets = OffsetList::from_indices(base_offset, space.element_bytes, bucket.positions);
            OwnerBucket {
                // SAFETY: `checked-indices`; `push` accepts only indices that were checked for `space`.
                offsets: unsafe { OwnerOffsets::new_unchecked(space, bucket.owner, offsets) },
                sorted_start: bucket.sorted_start,
                list_indices: bucket.list_indices,
                list_range: self.get_list_range(),
            }
        })
    }

    pub fn clear(&mut self) {
        self.list_range = 0..0;
        self.sorter.clear();
    }
}

/// Some of a batch's indices that have one owner, in list order.
pub struct OwnerBucket<'a> {
    pub offsets: OwnerOffsets<'a>,
    /// The number of indices that precede this bucket in the sorted batch.
    pub sorted_start: usize,
    /// The entry of each offset, counted from the start of `list_range`.
    list_indices: &'a [u32],
    list_range: Range<usize>,
}

impl OwnerBucket<'_> {
    /// Returns the part of `list` that the batch spans, and the index in that part of each offset's entry.
    #[inline]
    pub(super) fn select_entries<'list, V>(&self, list: &'list [V]) -> (&'list [V], &[u32]) {
        assert!(self.list_indices.len() == self.offsets.get_count(), "the batch was sorted without list indices");
        (&list[self.list_range.clone()], self.list_indices)
    }

    /// Copies this bucket's entries of `list_values` to `buffer`, in the order of the offsets.
    #[inline]
    pub fn pack_values<'buffer, V: Plain>(
        &self,
        list_values: &[V],
        buffer: &'buffer mut ScratchBuffer,
    ) -> &'buffer [V] {
        let (values, list_indices) = self.select_entries(list_values);
        // SAFETY: `bucket-list-indices`; `values` has the length of `list_range`.
        buffer.fill_from_iter(list_indices.iter().map(|&index| unsafe { *values.get_unchecked(index as usize) }))
    }

    /// Copies this bucket's part of the batch's `sorted_results` to its entries of `destination`.
    #[inline]
    pub fn unpack_results<V: Plain>(&self, sorted_results: &[V], destination: &[Cell<V>]) {
        let (destination, list_indices) = self.select_entries(destination);
        for (&result, &index) in sorted_results[self.sorted_start..].iter().zip(list_indices) {
            // SAFETY: `bucket-list-indices`; `destination` has the length of `list_range`.
            unsafe { destination.get_unchecked(index as usize) }.set(result);
        }
    }

    /// Is `unpack_results` for `block_length` results per index, which go to consecutive entries of `destination`.
    pub fn unpack_blocks<V: Plain>(&self, sorted_results: &[V], block_length: usize, destination: &[Cell<V>]) {
        let blocks = sorted_results[self.sorted_start * block_length..].chunks_exact(block_length);
        for (block, &index) in blocks.zip(self.list_indices) {
            let entries = &destination[self.list_range.start + index as usize..][..block_length];
            for (entry, &result) in entries.iter().zip(block) {
                entry.set(result);
            }
        }
    }
}
