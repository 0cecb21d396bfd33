//! Maps each global index of an array to its owner, and to a local index in that owner's part.
//!
//! `block_partition` has the arithmetic of the block layout, and `pieces` splits a strided range of indices by owner.
//!
//! A rank's *part* is the elements that it owns, stored contiguously in the order of their global indices.

mod block_partition;
mod pieces;

use std::ops::Range;

pub use block_partition::BlockPartition;

use crate::util::fast_divisor::FastDivisor;

/// From this length, `locate_each` cannot use the 32-bit division of `FastDivisor`.
const MIN_64_BIT_LENGTH: usize = (1 << 31) - 1;

/// How an array's elements are distributed over the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    /// One contiguous block for each rank. If the rank count does not divide the length, the first ranks have one more
    /// element.
    #[default]
    Block,
    /// Blocks of this many elements, assigned to the ranks round-robin.
    Cyclic(usize),
}

impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Block => f.write_str("block"),
            Self::Cyclic(block_length) => write!(f, "cyclic({block_length})"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum DistributionKind {
    Block(BlockPartition),
    Cyclic { block_length: usize, block_divisor: FastDivisor, rank_divisor: FastDivisor },
}

/// A `Layout` for one length and rank count, with its divisors precomputed.
#[derive(Clone, Copy, Debug)]
pub struct Distribution {
    pub length: usize,
    pub rank_count: usize,
    kind: DistributionKind,
}

/// `count` indices from `start`, `step` apart.
#[derive(Clone, Copy, Debug)]
pub struct IndexSpan {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

/// A part of an `IndexSpan` that has one owner: `row_count` rows of `row_length` elements.
///
/// The elements of a row are consecutive in the span, and are the span's `step` apart in the owner's part.
#[derive(Clone, Copy, Debug)]
pub struct OwnerPiece {
    pub owner: usize,
    /// The local index of the first element.
    pub local_start: usize,
    /// The position of the first element in the span.
    pub span_start: usize,
    pub row_length: usize,
    pub row_count: usize,
    /// The distance between consecutive rows in local indices.
    pub local_pitch: usize,
    /// The distance between consecutive rows in positions of the span.
    pub span_pitch: usize,
}

impl OwnerPiece {
    pub fn from_single_row(owner: usize, local_start: usize, span_start: usize, row_length: usize) -> Self {
        Self { owner, local_start, span_start, row_length, row_count: 1, local_pitch: 0, span_pitch: 0 }
    }
}

impl Distribution {
    /// A cyclic block length is clamped to at least 1 and at most `length`. With one rank every layout is a block
    /// layout.
    pub fn new(length: usize, rank_count: usize, layout: Layout) -> Self {
        let kind = match layout {
            Layout::Cyclic(block_length) if rank_count > 1 => {
                let block_length = block_length.min(length).max(1);
                DistributionKind::Cyclic {
                    block_length,
                    block_divisor: FastDivisor::new(block_length),
                    rank_divisor: FastDivisor::new(rank_count),
                }
            }
            _ => DistributionKind::Block(BlockPartition::new(length, rank_count)),
        };
        Self { length, rank_count, kind }
    }

    pub fn is_cyclic(&self) -> bool {
        matches!(self.kind, DistributionKind::Cyclic { .. })
    }

    /// Returns the inputs of `locate` in `farside.cuh`: the block length, the number of long blocks, and two divisors.
    /// Those divide by the long and the short block length, or in a cyclic layout by the block length and rank count.
    pub fn get_kernel_parameters(&self) -> (usize, usize, [FastDivisor; 2]) {
        match self.kind {
            DistributionKind::Block(blocks) => {
                let divisors = [blocks.long_block_divisor, blocks.short_block_divisor];
                (blocks.short_block_length, blocks.long_block_count, divisors)
            }
            DistributionKind::Cyclic { block_length, block_divisor, rank_divisor } => {
                (block_length, 0, [block_divisor, rank_divisor])
            }
        }
    }

    /// Returns the number of elements that `rank` owns.
    pub fn get_local_length(&self, rank: usize) -> usize {
        match self.kind {
            DistributionKind::Block(blocks) => blocks.get_range(rank).len(),
            DistributionKind::Cyclic { block_length, .. } => {
                let full_block_count = self.length / block_length;
                let owned_block_count = BlockPartition::new(full_block_count, self.rank_count).get_range(rank).len();
                let owns_partial_block = full_block_count % self.rank_count == rank;
                owned_block_count * block_length + if owns_partial_block { self.length % block_length } else { 0 }
            }
        }
    }

    /// Returns the owner and the local index of `index`, which must be less than `length`.
    #[inline(always)]
    pub fn locate(&self, index: usize) -> (usize, usize) {
        self.locate_with_kind::<false>(&self.kind, index)
    }

    #[inline(always)]
    fn locate_with_kind<const IS_32_BIT: bool>(&self, kind: &DistributionKind, index: usize) -> (usize, usize) {
        match kind {
            DistributionKind::Block(blocks) => blocks.locate::<IS_32_BIT>(index),
            &DistributionKind::Cyclic { block_length, block_divisor, rank_divisor } => {
                let global_block = block_divisor.divide::<IS_32_BIT>(index);
                let local_block = rank_divisor.divide::<IS_32_BIT>(global_block);
                (global_block - local_block * self.rank_count, index - (global_block - local_block) * block_length)
            }
        }
    }

    /// Calls `visit(owner, local_index, item)` for each global index and item of `items`.
    ///
    /// Each kind of distribution has its own copy of the loop, in which the kind is a constant, so that it vectorises.
    #[inline(always)]
    pub fn locate_each<I>(self, items: impl Iterator<Item = (usize, I)>, mut visit: impl FnMut(usize, usize, I)) {
        macro_rules! run_loop {
            ($is_32_bit:literal, $kind:expr) => {
                for (index, item) in items {
                    let (owner, local_index) = self.locate_with_kind::<$is_32_bit>(&$kind, index);
                    visit(owner, if $is_32_bit { local_index as u32 as usize } else { local_index }, item)
                }
            };
        }
        match self.kind {
            kind if self.length >= MIN_64_BIT_LENGTH => run_loop!(false, kind),
            DistributionKind::Block(blocks @ BlockPartition { long_block_count: 0, .. }) => {
                run_loop!(true, DistributionKind::Block(BlockPartition { long_block_count: 0, ..blocks }))
            }
            kind @ DistributionKind::Block(_) => run_loop!(true, kind),
            kind @ DistributionKind::Cyclic { .. } => run_loop!(true, kind),
        }
    }

    /// The inverse of `locate`.
    #[inline(always)]
    pub fn get_global_index(&self, rank: usize, local_index: usize) -> usize {
        match self.kind {
            DistributionKind::Block(blocks) => blocks.get_start(rank) + local_index,
            DistributionKind::Cyclic { block_length, block_divisor, .. } => {
                let local_block = block_divisor.divide::<false>(local_index);
                local_index + (local_block * (self.rank_count - 1) + rank) * block_length
            }
        }
    }

    /// Returns the global index of each element of `rank`'s part, in order.
    pub fn iter_global_indices(&self, rank: usize) -> impl ExactSizeIterator<Item = usize> + use<> {
        let distribution = *self;
        (0..self.get_local_length(rank)).map(move |local_index| distribution.get_global_index(rank, local_index))
    }

    /// Returns the global indices in `range` that `rank` owns, as spans that are contiguous in its part, each with its
    /// first local index.
    pub fn iter_local_spans(
        &self,
        rank: usize,
        range: Range<usize>,
    ) -> impl Iterator<Item = (usize, IndexSpan)> + use<> {
        let first_block = match self.kind {
            DistributionKind::Block(blocks) => {
                IndexSpan { start: blocks.get_start(rank), count: self.get_local_length(rank), step: 1 }
            }
            // All the rank's blocks of one element are treated as a single strided block.
            DistributionKind::Cyclic { block_length: 1, .. } => {
                IndexSpan { start: rank, count: self.get_local_length(rank), step: self.rank_count }
            }
            DistributionKind::Cyclic { block_length, .. } => {
                IndexSpan { start: rank * block_length, count: block_length, step: 1 }
            }
        };
        let IndexSpan { start: first_index, count: block_length, step } = first_block;
        // A cycle has one block of each rank. If a rank has only `first_block`, the whole array is one cycle.
        let cycle_length =
            if self.is_cyclic() && step == 1 { self.rank_count * block_length } else { self.length.max(1) };
        let intersect_block = move |cycle: usize| {
            let block_start = first_index + cycle * cycle_length;
            let count_elements_below = |index: usize| {
                let distance = index.saturating_sub(block_start).min(block_length * step);
                if step == 1 { distance } else { distance.div_ceil(step) }
            };
            let skipped_count = count_elements_below(range.start);
            let count = count_elements_below(range.end) - skipped_count;
            (cycle * block_length + skipped_count, IndexSpan { start: block_start + skipped_count * step, count, step })
        };
        let cycles = range.start / cycle_length..range.end.div_ceil(cycle_length);
        cycles.map(intersect_block).filter(|(_, span)| span.count > 0)
    }

    /// Returns the number of elements from `local_index` to the end of its block in the part of `owner`. The last block
    /// of a cyclic array is counted as if it were full.
    #[inline(always)]
    pub fn get_block_remainder(&self, owner: usize, local_index: usize) -> usize {
        match self.kind {
            DistributionKind::Block(blocks) => {
                blocks.short_block_length + usize::from(owner < blocks.long_block_count) - local_index
            }
            DistributionKind::Cyclic { block_length, block_divisor, .. } => {
                (block_divisor.divide::<false>(local_index) + 1) * block_length - local_index
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn longer_blocks_come_first() {
        let distribution = Distribution::new(10, 6, Layout::Block);
        let local_lengths: Vec<_> = (0..6).map(|rank| distribution.get_local_length(rank)).collect();
        assert_eq!(local_lengths, [2, 2, 2, 2, 1, 1]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn global_indices_locations_and_pieces_agree(
            length in 0..400_usize,
            rank_count in 1..9_usize,
            block_length in 0..12_usize,
            start in 0..50_usize,
            step in 1..9_usize,
            uses_owner_runs: bool,
        ) {
            let layout = if block_length == 0 { Layout::Block } else { Layout::Cyclic(block_length) };
            let distribution = Distribution::new(length, rank_count, layout);
            let mut locations = vec![None; length];
            for rank in 0..rank_count {
                for (local_index, index) in distribution.iter_global_indices(rank).enumerate() {
                    prop_assert_eq!(distribution.locate(index), (rank, local_index));
                    prop_assert!(block_length == 0 || rank == index / block_length % rank_count);
                    locations[index] = Some((rank, local_index));
                }
            }
            prop_assert!(locations.iter().all(Option::is_some));

            let expected: Vec<_> = locations.into_iter().skip(start).step_by(step).collect();
            let span = IndexSpan { start, count: expected.len(), step };
            let mut actual = vec![None; expected.len()];
            let record_piece = |piece: OwnerPiece| {
                for row in 0..piece.row_count {
                    for column in 0..piece.row_length {
                        let location = (piece.owner, piece.local_start + row * piece.local_pitch + column * step);
                        let position = piece.span_start + row * piece.span_pitch + column;
                        assert!(actual[position].replace(location).is_none());
                    }
                }
            };
            if uses_owner_runs {
                distribution.for_each_owner_run(span, record_piece);
            } else {
                distribution.for_each_piece(span, record_piece);
            }
            prop_assert_eq!(actual, expected);
        }
    }
}
