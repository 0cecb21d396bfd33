//! Assigns each segment (a collective allocation) a byte range in the memory file that a node's ranks share.
//!
//! An arena is a range of whole huge pages in that file, which a process maps with one `mmap`. Small segments share
//! arenas, so that the kernel's limit on mappings does not limit their number. A large segment has its own arena.

use std::collections::BTreeMap;
use std::ops::Range;

use super::host::{HUGE_PAGE_BYTES, PAGE_BYTES};
use crate::error::Result;
use crate::util::free_list::FreeList;

const MIN_SHARED_ARENA_BYTES: usize = 2 * HUGE_PAGE_BYTES;
const MAX_SHARED_ARENA_BYTES: usize = 64 * HUGE_PAGE_BYTES;

/// A segment's byte range and the arena that contains it, both as file offsets.
#[derive(Clone, Debug, Default)]
pub struct ArenaBlock {
    pub arena: Range<usize>,
    pub byte_range: Range<usize>,
}

/// Manages the ranges of the file that one rank has reserved.
#[derive(Default)]
pub struct ArenaAllocator {
    /// Reserved ranges that belong to no arena.
    free_file_ranges: FreeList,
    /// Unused ranges inside arenas.
    free_arena_ranges: FreeList,
    /// Maps the start of each arena to its end.
    arena_ends: BTreeMap<usize, usize>,
}

impl ArenaAllocator {
    /// Allocates a non-empty block of at least `byte_count` bytes. `alignment` is a power of two, at most a huge page.
    ///
    /// `reserve_file_range` takes a size in bytes, which is a multiple of the huge page size, and returns the start
    /// of an unused range of the file.
    pub fn allocate(
        &mut self,
        byte_count: usize,
        alignment: usize,
        reserve_file_range: &mut dyn FnMut(usize) -> Result<usize>,
    ) -> Result<ArenaBlock> {
        let byte_count = byte_count.max(1).next_multiple_of(alignment.min(PAGE_BYTES));
        if byte_count >= HUGE_PAGE_BYTES {
            let arena = self.create_arena(byte_count.next_multiple_of(HUGE_PAGE_BYTES), reserve_file_range)?;
            return Ok(ArenaBlock { byte_range: arena.clone(), arena });
        }
        loop {
            if let Some(byte_range) = self.free_arena_ranges.allocate(byte_count, alignment) {
                return Ok(ArenaBlock { arena: self.find_arena(byte_range.start), byte_range });
            }
            // New arenas grow linearly with the number that exist, up to the maximum.
            let arena_bytes = (MIN_SHARED_ARENA_BYTES * (1 + self.arena_ends.len())).min(MAX_SHARED_ARENA_BYTES);
            let arena = self.create_arena(arena_bytes, reserve_file_range)?;
            self.free_arena_ranges.insert(arena);
        }
    }

    fn find_arena(&self, offset: usize) -> Range<usize> {
        let (&start, &end) = self.arena_ends.range(..=offset).next_back().expect("every block is inside an arena");
        start..end
    }

    fn create_arena(
        &mut self,
        byte_count: usize,
        reserve_file_range: &mut dyn FnMut(usize) -> Result<usize>,
    ) -> Result<Range<usize>> {
        // Every free file range starts on a huge page, so no alignment is requested.
        let arena = match self.free_file_ranges.allocate(byte_count, 1) {
            Some(arena) => arena,
            None => {
                let start = reserve_file_range(byte_count)?;
                start..start + byte_count
            }
        };
        self.arena_ends.insert(arena.start, arena.end);
        Ok(arena)
    }

    /// Frees `block`, and returns the coalesced free range of its arena that now contains it.
    pub fn free(&mut self, block: &ArenaBlock) -> Range<usize> {
        let free_range = self.free_arena_ranges.free_and_coalesce(block.byte_range.clone(), &block.arena);
        if free_range == block.arena {
            self.free_arena_ranges.remove(free_range.start);
            self.arena_ends.remove(&free_range.start);
            // The bounds `0..usize::MAX` let the range coalesce with any neighbour.
            self.free_file_ranges.free_and_coalesce(free_range.clone(), &(0..usize::MAX));
        }
        free_range
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_disjoint(range: &Range<usize>, blocks: &[ArenaBlock]) -> bool {
        blocks.iter().all(|block| range.end <= block.byte_range.start || block.byte_range.end <= range.start)
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn blocks_never_overlap_and_all_space_is_reclaimed(
            steps in prop::collection::vec((0..24_u32, 0..1000_usize, 7..22_u32, any::<bool>()), 1..120),
        ) {
            let mut allocator = ArenaAllocator::default();
            let mut file_bytes = 0;
            let mut live_blocks: Vec<ArenaBlock> = Vec::new();
            for (log2_size, random_number, log2_alignment, should_free) in steps {
                if should_free && !live_blocks.is_empty() {
                    let block = live_blocks.swap_remove(random_number % live_blocks.len());
                    let free_range = allocator.free(&block);
                    prop_assert!(is_disjoint(&free_range, &live_blocks));
                    continue;
                }
                let byte_count = (1 << log2_size) + random_number;
                let alignment = 1 << log2_alignment;
                let mut extend_file = |extra_bytes| {
                    let start = file_bytes;
                    file_bytes += extra_bytes;
                    Ok(start)
                };
                let block = allocator.allocate(byte_count, alignment, &mut extend_file).unwrap();
                let ArenaBlock { arena, byte_range } = &block;
                prop_assert!(byte_range.len() >= byte_count && byte_range.start.is_multiple_of(alignment));
                prop_assert!(arena.start <= byte_range.start && byte_range.end <= arena.end && arena.end <= file_bytes);
                prop_assert!(is_disjoint(byte_range, &live_blocks));
                live_blocks.push(block);
            }
            for block in &live_blocks {
                allocator.free(block);
            }
            prop_assert_eq!(allocator.free_file_ranges.allocate(file_bytes, 1), Some(0..file_bytes));
        }
    }
}
