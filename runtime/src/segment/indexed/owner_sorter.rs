//! A stable sort of global indices by owner, which turns them into 32-bit positions in the owners' parts.
//!
//! It uses a vectorised pass for each bucket if there are few buckets, and otherwise a counting sort.
//!
//! An owner's part is its share of the array, and a *position* counts elements from the start of a part. A *list index*
//! numbers the entries of the caller's list. A *page* is 2^32 positions, not a page of memory.

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute};

use crate::memory::scratch::ScratchBuffer;
use crate::types::distribution::Distribution;
use crate::util::simd::{prefetch_ahead, run_vectorised};

/// A stored position has this many bits. A larger part is divided into pages, with a bucket for each.
const PAGE_BITS: u32 = 32;
/// The number of indices that are located between two prefetches.
const PREFETCH_CHUNK_LENGTH: usize = 128;
/// Up to these bucket counts, a vectorised pass for each bucket is faster than one scalar pass.
#[cfg(target_arch = "x86_64")]
const MAX_AVX512_BUCKETS: usize = 8;
#[cfg(target_arch = "x86_64")]
const MAX_AVX2_BUCKETS: usize = 4;

/// The indices that lie in one page of one owner, in the order in which they were pushed.
pub(super) struct SortedBucket<'a> {
    pub owner: usize,
    /// The position in the owner's part from which `positions` count.
    pub base_position: usize,
    pub positions: &'a [u32],
    /// The list index of each position. It is empty if the sort did not keep them.
    pub list_indices: &'a [u32],
    /// The number of indices in the buckets with lower keys.
    pub sorted_start: usize,
}

/// The indices of one call of `push`, which have consecutive list indices.
#[derive(Clone, Copy)]
struct InputRun {
    length: usize,
    first_list_index: u32,
}

/// Every scratch buffer holds one `u32` for each index.
#[derive(Default)]
pub struct OwnerSorter {
    index_count: usize,
    /// The key of an index is `page * rank_count + owner`.
    bucket_keys: ScratchBuffer,
    unsorted_positions: ScratchBuffer,
    input_runs: Vec<InputRun>,
    sorted_positions: ScratchBuffer,
    list_indices: ScratchBuffer,
    has_list_indices: bool,
    /// The end of each bucket in the sorted buffers. It is empty unless the indices are sorted.
    bucket_ends: Vec<usize>,
}

impl OwnerSorter {
    pub(super) fn len(&self) -> usize {
        self.index_count
    }

    pub(super) fn clear(&mut self) {
        self.index_count = 0;
        self.input_runs.clear();
        self.bucket_ends.clear();
    }

    /// Adds `indices`, which are in bounds, with list indices that count from `first_list_index`.
    pub(super) fn push(&mut self, distribution: &Distribution, indices: &[usize], first_list_index: u32) {
        let start = self.index_count;
        self.index_count += indices.len();
        self.input_runs.push(InputRun { length: indices.len(), first_list_index });
        self.bucket_ends.clear();
        let keys = &mut self.bucket_keys.reserve_slice(self.index_count)[start..];
        let positions = &mut self.unsorted_positions.reserve_slice(self.index_count)[start..];
        let distribution = *distribution;
        run_vectorised(
            #[inline(always)]
            || {
                let output_chunks =
                    keys.chunks_mut(PREFETCH_CHUNK_LENGTH).zip(positions.chunks_mut(PREFETCH_CHUNK_LENGTH));
                for (indices, (keys, positions)) in indices.chunks(PREFETCH_CHUNK_LENGTH).zip(output_chunks) {
                    prefetch_ahead(indices);
                    distribution.locate_each(
                        indices.iter().copied().zip(keys.iter_mut().zip(positions)),
                        |owner, part_position, (key, position)| {
                            *key = ((part_position >> PAGE_BITS) * distribution.rank_count + owner) as u32;
                            *position = part_position as u32;
                        },
                    )
                }
            },
        )
    }

    pub(super) fn sort(&mut self, distribution: &Distribution, keeps_list_indices: bool) {
        if self.index_count == 0 {
            return;
        }
        self.bucket_ends.clear();
        self.has_list_indices = keeps_list_indices;
        // Rank 0 has the longest part.
        let page_count = (distribution.get_local_length(0) >> PAGE_BITS) + 1;
        let bucket_count = distribution.rank_count * page_count;
        #[cfg(target_arch = "x86_64")]
        if bucket_count <= MAX_AVX512_BUCKETS && is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has AVX-512F, which implies POPCNT.
            return unsafe { self.partition_avx512(bucket_count, keeps_list_indices) };
        } else if bucket_count <= MAX_AVX2_BUCKETS && is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2, which implies POPCNT.
            return unsafe { self.partition_avx2(bucket_count, keeps_list_indices) };
        }
        self.sort_by_counting(bucket_count, keeps_list_indices)
    }

    fn sort_by_counting(&mut self, bucket_count: usize, keeps_list_indices: bool) {
        let keys = self.bucket_keys.as_u32_slice(self.index_count);
        let unsorted_positions = self.unsorted_positions.as_u32_slice(self.index_count);
        let sorted_positions = self.sorted_positions.reserve_slice(self.index_count);
        let list_indices = self.list_indices.reserve_slice(self.index_count);
        self.bucket_ends.resize(bucket_count, 0);

        // Each cursor holds its bucket's size, then its start, and finally its end.
        let cursors = &mut self.bucket_ends[..];
        for &key in keys {
            cursors[key as usize] += 1;
        }
        let mut bucket_start = 0;
        for cursor in cursors.iter_mut() {
            let bucket_size = *cursor;
            *cursor = bucket_start;
            bucket_start += bucket_size;
        }
        let mut run_start = 0;
        for &InputRun { length, first_list_index } in &self.input_runs {
            let run_range = run_start..run_start + length;
            let entries = keys[run_range.clone()].iter().zip(&unsorted_positions[run_range]);
            for (run_offset, (&key, &position)) in entries.enumerate() {
                let sorted_index = cursors[key as usize];
                cursors[key as usize] = sorted_index + 1;
                sorted_positions[sorted_index] = position;
                if keeps_list_indices {
                    list_indices[sorted_index] = first_list_index + run_offset as u32;
                }
            }
            run_start += length;
        }
    }

    /// Makes one pass over the keys for each bucket.
    ///
    /// `compare(keys, key)` returns a mask of the lanes that equal `key`. `compress(vector, mask)` moves the lanes in
    /// `mask` to the front, and may leave any values in the other lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn partition_simd<const LANES: usize>(
        &mut self,
        bucket_count: usize,
        keeps_list_indices: bool,
        compare: impl Fn([u32; LANES], u32) -> u32,
        compress: impl Fn([u32; LANES], u32) -> [u32; LANES],
    ) {
        let padded_length = self.index_count + LANES;
        let keys = self.bucket_keys.reserve_slice::<u32>(padded_length).as_mut_ptr();
        let unsorted_positions = self.unsorted_positions.reserve_slice::<u32>(padded_length).as_mut_ptr();
        let sorted_positions = self.sorted_positions.reserve_slice::<u32>(padded_length).as_mut_ptr();
        let list_indices = self.list_indices.reserve_slice::<u32>(padded_length).as_mut_ptr();
        let mut sorted_count = 0;
        for bucket_key in 0..bucket_count {
            let mut run_start = 0;
            for &InputRun { length, first_list_index } in &self.input_runs {
                let mut lane_list_indices: [u32; LANES] = std::array::from_fn(|lane| first_list_index + lane as u32);
                for run_offset in (0..length).step_by(LANES) {
                    // SAFETY: the runs' lengths add up to `index_count`, each index matches at most one bucket, and
                    // every buffer has one vector of padding.
                    unsafe {
                        let load = |buffer: *mut u32| buffer.add(run_start + run_offset).cast::<[u32; LANES]>().read();
                        let valid_lanes = (1 << (length - run_offset).min(LANES)) - 1;
                        let mask = compare(load(keys), bucket_key as u32) & valid_lanes;
                        let positions = compress(load(unsorted_positions), mask);
                        sorted_positions.add(sorted_count).cast::<[u32; LANES]>().write(positions);
                        if keeps_list_indices {
                            let selected = compress(lane_list_indices, mask);
                            list_indices.add(sorted_count).cast::<[u32; LANES]>().write(selected);
                        }
                        sorted_count += mask.count_ones() as usize;
                    }
                    lane_list_indices.iter_mut().for_each(|index| *index = index.wrapping_add(LANES as u32));
                }
                run_start += length;
            }
            self.bucket_ends.push(sorted_count);
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,popcnt")]
    fn partition_avx512(&mut self, bucket_count: usize, keeps_list_indices: bool) {
        // SAFETY: `plain-data`; both types are 64 bytes in which any bits are valid.
        let to_vector = |lanes| unsafe { transmute::<[u32; 16], __m512i>(lanes) };
        // SAFETY: as above.
        let to_lanes = |vector| unsafe { transmute::<__m512i, [u32; 16]>(vector) };
        let compare = |keys, key| _mm512_cmpeq_epi32_mask(to_vector(keys), _mm512_set1_epi32(key as i32)).into();
        let compress =
            |lanes, mask| to_lanes(_mm512_mask_compress_epi32(to_vector(lanes), mask as u16, to_vector(lanes)));
        self.partition_simd(bucket_count, keeps_list_indices, compare, compress)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,popcnt")]
    fn partition_avx2(&mut self, bucket_count: usize, keeps_list_indices: bool) {
        /// For each mask, the numbers of its lanes, in one byte each.
        static COMPRESS_PERMUTATIONS: [u64; 256] = {
            let mut permutations = [0; 256];
            let mut mask = 1_usize;
            while mask < 256 {
                // The mask's lowest lane goes in the lowest byte, before the lanes of the mask without that bit.
                permutations[mask] = permutations[mask & (mask - 1)] << 8 | mask.trailing_zeros() as u64;
                mask += 1;
            }
            permutations
        };
        // SAFETY: `plain-data`; both types are 32 bytes in which any bits are valid.
        let to_vector = |lanes| unsafe { transmute::<[u32; 8], __m256i>(lanes) };
        // SAFETY: as above.
        let to_lanes = |vector| unsafe { transmute::<__m256i, [u32; 8]>(vector) };
        let compare = |keys, key| {
            let equal_lanes = _mm256_cmpeq_epi32(to_vector(keys), _mm256_set1_epi32(key as i32));
            _mm256_movemask_ps(_mm256_castsi256_ps(equal_lanes)) as u32
        };
        let compress = |lanes, mask: u32| {
            let packed_permutation = _mm_cvtsi64_si128(COMPRESS_PERMUTATIONS[mask as usize % 256] as i64);
            to_lanes(_mm256_permutevar8x32_epi32(to_vector(lanes), _mm256_cvtepu8_epi32(packed_permutation)))
        };
        self.partition_simd(bucket_count, keeps_list_indices, compare, compress)
    }

    /// Returns the non-empty buckets in cyclic order, ending with the first page of `last_owner`.
    pub(super) fn iter_buckets(&self, rank_count: usize, last_owner: usize) -> impl Iterator<Item = SortedBucket<'_>> {
        let bucket_count = self.bucket_ends.len();
        let first_key = bucket_count.min(last_owner + 1);
        (first_key..bucket_count).chain(0..first_key).filter_map(move |key| {
            let start = if key == 0 { 0 } else { self.bucket_ends[key - 1] };
            let end = self.bucket_ends[key];
            if start == end {
                return None;
            }
            Some(SortedBucket {
                owner: key % rank_count,
                base_position: (key / rank_count) << PAGE_BITS,
                positions: &self.sorted_positions.as_u32_slice(end)[start..],
                list_indices: if self.has_list_indices { &self.list_indices.as_u32_slice(end)[start..] } else { &[] },
                sorted_start: start,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::types::distribution::Layout;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn indices_are_bucketed_by_owner_in_list_order(
            length in prop_oneof![1..500_usize, (1_usize << 31) - 3..(1 << 31) + 3, 1..1_usize << 36],
            rank_count in 1..12_usize,
            block_length in prop_oneof![0..3_usize, 0..1_usize << 32],
            runs in prop::collection::vec(prop::collection::vec(prop_oneof![any::<usize>(), Just(0)], 0..70), 0..4),
        ) {
            let layout = if block_length == 0 { Layout::Block } else { Layout::Cyclic(block_length) };
            let distribution = Distribution::new(length, rank_count, layout);
            let mut sorter = OwnerSorter::default();
            let mut expected = Vec::new();
            for (first_list_index, run) in (0..).step_by(100).zip(runs) {
                let indices = Vec::from_iter(run.iter().map(|index| length - 1 - index % length));
                sorter.push(&distribution, &indices, first_list_index);
                expected.extend((first_list_index..).zip(indices.iter().map(|&index| distribution.locate(index))));
            }
            sorter.sort(&distribution, true);
            let mut actual = Vec::new();
            for bucket in sorter.iter_buckets(rank_count, rank_count / 2) {
                prop_assert!(bucket.list_indices.is_sorted());
                for (&list_index, &position) in bucket.list_indices.iter().zip(bucket.positions) {
                    actual.push((list_index, (bucket.owner, bucket.base_position + position as usize)));
                }
            }
            actual.sort();
            prop_assert_eq!(actual, expected);
        }
    }
}
