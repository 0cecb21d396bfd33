//! `BlockPartition`: splits a range of indices into contiguous blocks whose lengths differ by at most 1.

use std::ops::Range;

use crate::util::fast_divisor::FastDivisor;

/// A partition of `0..length`. The first `long_block_count` blocks have one more index than the others.
#[derive(Clone, Copy, Debug)]
pub struct BlockPartition {
    pub short_block_length: usize,
    pub(super) long_block_count: usize,
    pub(super) short_block_divisor: FastDivisor,
    pub(super) long_block_divisor: FastDivisor,
}

impl BlockPartition {
    pub fn new(length: usize, block_count: usize) -> Self {
        let short_block_length = length / block_count;
        Self {
            short_block_length,
            long_block_count: length % block_count,
            short_block_divisor: FastDivisor::new(short_block_length),
            long_block_divisor: FastDivisor::new(short_block_length.saturating_add(1)),
        }
    }

    /// Returns the first index of block number `block`.
    #[inline(always)]
    pub(super) fn get_start(&self, block: usize) -> usize {
        block * self.short_block_length + block.min(self.long_block_count)
    }

    /// Returns the indices of block number `block`.
    pub fn get_range(&self, block: usize) -> Range<usize> {
        self.get_start(block)..self.get_start(block + 1)
    }

    /// Returns the number of the block that contains `index`, and the offset of `index` in that block. `IS_32_BIT` is
    /// passed to `FastDivisor::divide`.
    #[inline(always)]
    pub fn locate<const IS_32_BIT: bool>(&self, index: usize) -> (usize, usize) {
        if self.long_block_count == 0 {
            let block = self.short_block_divisor.divide::<IS_32_BIT>(index);
            return (block, index - block * self.short_block_length);
        }
        // One quotient is exact in the long blocks and the other in the short blocks. Elsewhere each is too small, so
        // taking the maximum avoids a branch that random indices would mispredict.
        let long_quotient = self.long_block_divisor.divide::<IS_32_BIT>(index);
        let short_quotient = self.short_block_divisor.divide::<IS_32_BIT>(index.saturating_sub(self.long_block_count));
        let block = long_quotient.max(short_quotient);
        (block, index - self.get_start(block))
    }
}
