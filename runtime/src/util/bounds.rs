//! Checks indices and ranges, and panics with messages like those of slice indexing.

use std::ops::{Bound, Range, RangeBounds};

#[cold]
#[track_caller]
pub fn panic_out_of_bounds(index: usize, length: usize) -> ! {
    panic!("index out of bounds: the length is {length} but the index is {index}")
}

/// Converts `range` to a half-open range, in which an unbounded end becomes `length`. The result is not checked.
#[inline]
pub fn resolve_range(range: &impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    start..end
}

/// Like `resolve_range`, but panics if the range is reversed or its end exceeds `length`.
#[inline]
#[track_caller]
pub fn check_range(range: impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let Range { start, end } = resolve_range(&range, length);
    assert!(
        start <= end && end <= length,
        "range out of bounds: the length is {length} but the range is {start}..{end}"
    );
    start..end
}
