//! A best-fit allocator of integer ranges, which coalesces adjacent free ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A set of disjoint free ranges.
#[derive(Default)]
pub struct FreeList {
    /// Maps the start of each range to its end, for coalescing.
    by_start: BTreeMap<usize, usize>,
    /// The length and start of each range, for the best-fit search.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// Adds `range` without coalescing it.
    pub fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    /// Removes the free range that begins at `start`, and returns its end. Returns `None` if no free range begins
    /// there.
    pub fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.by_start.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }

    /// Removes and returns a range of `length` whose start is a multiple of `alignment`. Returns `None` if it finds
    /// none.
    pub fn allocate(&mut self, length: usize, alignment: usize) -> Option<Range<usize>> {
        let mut free_range = self.find_shortest_range(length)?;
        if free_range.start.next_multiple_of(alignment) + length > free_range.end {
            // A range of this length suffices wherever it starts, which avoids a linear search.
            free_range = self.find_shortest_range(length + alignment - 1)?;
        }
        let start = free_range.start.next_multiple_of(alignment);
        let end = start + length;
        self.remove(free_range.start);
        self.insert(free_range.start..start);
        self.insert(end..free_range.end);
        Some(start..end)
    }

    fn find_shortest_range(&self, min_length: usize) -> Option<Range<usize>> {
        let &(length, start) = self.by_length.range((min_length, 0)..).next()?;
        Some(start..start + length)
    }

    /// Adds `range`, coalesced with the adjacent free ranges inside `bounds`, and returns the coalesced range.
    pub fn free_and_coalesce(&mut self, mut range: Range<usize>, bounds: &Range<usize>) -> Range<usize> {
        if let Some((&previous_start, &previous_end)) = self.by_start.range(bounds.start..range.start).next_back()
            && previous_end == range.start
        {
            self.remove(previous_start);
            range.start = previous_start;
        }
        if range.end < bounds.end
            && let Some(next_end) = self.remove(range.end)
        {
            range.end = next_end;
        }
        self.insert(range.clone());
        range
    }
}
