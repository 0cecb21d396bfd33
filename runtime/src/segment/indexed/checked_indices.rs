//! Types which prove that indices and offsets are in bounds, so that the code which routes them needs no `unsafe`.
//!
//! An owner's part is its share of the array. A uniform run of a list repeats one index, and an affine run has evenly
//! spaced indices.
//!
//! Safety rule `checked-indices`: every index of a `CheckedIndices` is below the length of its `IndexSpace`. Every
//! offset of an `OwnerOffsets` is the start of an element in its owner's part of its `IndexSpace`. Code that relies
//! on either first asserts that the space is its own.

use std::ops::Range;

use crate::types::affine_run::{self, AffineRun};
use crate::types::distribution::Distribution;
use crate::types::index_list::{IndexList, OffsetList, ValueList};
use crate::util::bounds::panic_out_of_bounds;
use crate::util::simd::{prefetch_ahead, run_vectorised};

/// How one array's global indices map to owners and byte offsets, as seen by one rank.
#[derive(Clone, Copy)]
pub struct IndexSpace<'a> {
    pub distribution: &'a Distribution,
    pub element_bytes: usize,
    /// The calling rank's number among the owners.
    pub own_rank: usize,
}

impl IndexSpace<'_> {
    /// Panics unless bounds that were checked for `other` also hold for this space.
    #[inline]
    pub(super) fn assert_same(self, other: IndexSpace) {
        assert!(
            std::ptr::eq(self.distribution, other.distribution) && self.element_bytes == other.element_bytes,
            "the indices were checked for another array"
        );
    }

    /// Whether the first `count` indices of `run` are in bounds.
    pub(super) fn contains_run(self, run: AffineRun, count: usize) -> bool {
        // A run may wrap around, so its last index is computed in 128 bits.
        let last_index = i128::from(run.first) + i128::from(run.step as i64) * (count as i128 - 1);
        let length = self.distribution.length;
        run.first < length as u64 && (0..length as i128).contains(&last_index)
    }
}

/// Global indices that are all in bounds.
#[derive(Clone, Copy)]
pub struct CheckedIndices<'a> {
    space: IndexSpace<'a>,
    indices: &'a [usize],
}

impl<'a> CheckedIndices<'a> {
    /// Checks a short list. Returns the first index that is out of bounds as the error.
    #[inline]
    pub fn new(space: IndexSpace<'a>, indices: &'a [usize]) -> Result<Self, usize> {
        match indices.iter().find(|&&index| index >= space.distribution.length) {
            Some(&invalid_index) => Err(invalid_index),
            None => Ok(Self { space, indices }),
        }
    }

    /// Checks a list of any length, and calls `on_run` for each of its uniform and affine runs in the same pass.
    /// Panics if an index is out of bounds.
    #[inline]
    #[track_caller]
    pub fn check_and_find_runs(
        space: IndexSpace<'a>,
        indices: &'a [usize],
        mut on_run: impl FnMut(Range<usize>, AffineRun),
    ) -> Self {
        let length = space.distribution.length;
        let mut checked_count = 0;
        for (range, affine) in affine_run::split_into_spans(indices) {
            // Checking ahead of the search streams the indices into the cache, which the search's probes would not.
            let check_end = if affine.is_none() { indices.len().min(range.end + range.len()) } else { range.end };
            let unchecked_indices = &indices[checked_count..check_end.max(checked_count)];
            checked_count += unchecked_indices.len();
            let is_valid_run = affine.is_some_and(|run| space.contains_run(run, range.len()));
            if !is_valid_run && !are_all_in_bounds(unchecked_indices, length) {
                let invalid_index = unchecked_indices.iter().copied().find(|&index| index >= length);
                panic_out_of_bounds(invalid_index.unwrap_or_default(), length);
            }
            if let Some(run) = affine {
                on_run(range, run);
            }
        }
        Self { space, indices }
    }

    #[inline]
    pub fn get_space(self) -> IndexSpace<'a> {
        self.space
    }

    #[inline]
    pub fn as_slice(self) -> &'a [usize] {
        self.indices
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { indices: &self.indices[range], ..self }
    }
}

/// Whether all `indices` are below `length`, which is at most `isize::MAX`.
///
/// It combines sign bits, because only AVX-512 has a vector maximum of 64-bit integers.
fn are_all_in_bounds(indices: &[usize], length: usize) -> bool {
    const BLOCK_LENGTH: usize = 32;
    let (blocks, remainder) = indices.as_chunks::<BLOCK_LENGTH>();
    // The result is negative exactly if `index` is out of bounds.
    let compute_sign = move |index: usize| index | length.wrapping_sub(1).wrapping_sub(index);
    let block_signs = run_vectorised(
        #[inline(always)]
        move || {
            let mut lanes = [0; BLOCK_LENGTH];
            for block in blocks {
                prefetch_ahead(block);
                lanes.iter_mut().zip(block).for_each(|(lane, &index)| *lane |= compute_sign(index));
            }
            lanes.into_iter().fold(0, |signs, lane| signs | lane)
        },
    );
    remainder.iter().fold(block_signs, |signs, &index| signs | compute_sign(index)) as isize >= 0
}

/// The byte offsets of some elements in one owner's part.
#[derive(Clone, Copy)]
pub struct OwnerOffsets<'a> {
    space: IndexSpace<'a>,
    owner: usize,
    offsets: OffsetList<'a>,
}

impl<'a> OwnerOffsets<'a> {
    /// The arguments must meet rule `checked-indices`.
    #[inline]
    pub(super) unsafe fn new_unchecked(space: IndexSpace<'a>, owner: usize, offsets: OffsetList<'a>) -> Self {
        Self { space, owner, offsets }
    }

    #[inline]
    pub fn get_space(self) -> IndexSpace<'a> {
        self.space
    }

    #[inline]
    pub fn get_owner(self) -> usize {
        self.owner
    }

    #[inline]
    pub fn get_count(self) -> usize {
        self.offsets.get_count()
    }

    #[inline]
    pub(super) fn as_offset_list(self) -> OffsetList<'a> {
        self.offsets
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { offsets: self.offsets.slice(range), ..self }
    }

    /// Pairs the offsets with `values`. Panics unless there is one `V` for each offset.
    #[inline]
    pub fn to_index_list<V>(self, values: ValueList<'a>) -> IndexList<'a> {
        match values {
            ValueList::Explicit(bytes) => assert!(bytes.len() == self.get_count() * size_of::<V>()),
            ValueList::Affine(_) => assert!(size_of::<V>() <= size_of::<u64>()),
        }
        IndexList { offsets: self.offsets, element_size: size_of::<V>(), values }
    }
}
