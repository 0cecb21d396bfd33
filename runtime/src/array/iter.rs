//! `Iter`: a sequential read of a slice by one rank, which fetches the elements in chunks.

use std::panic::Location;

use super::element::Shared;
use super::shared_array::SharedArray;
use super::slice::Slice;
use crate::util::call_context::{SourceLocation, record_location};

/// The size of a chunk that is contiguous in mapped memory. It stays in the L1 cache.
const MAPPED_CHUNK_BYTES: usize = 8 << 10;
/// The size of any other chunk.
const CHUNK_BYTES: usize = 512 << 10;

/// Reads the elements of a [`Slice`] or a [`SharedArray`] in order, up to 512 KiB ahead. One-sided.
pub struct Iter<'a, T> {
    buffered: std::vec::IntoIter<T>,
    /// The elements that have not been fetched yet.
    remaining: Slice<'a, T>,
    call_site: SourceLocation,
}

impl<'a, T: Shared> Iter<'a, T> {
    /// Reads the next chunk of `remaining`. It does not take `&self`, so that a loop can keep the iterator in
    /// registers.
    #[inline(never)]
    fn fetch_chunk(remaining: Slice<'a, T>, call_site: SourceLocation) -> Vec<T> {
        record_location(Some(call_site));
        let get_prefix = |byte_count: usize| {
            let length = byte_count.div_ceil(size_of::<T>().max(1));
            remaining.range(..length.min(remaining.len()))
        };
        let is_mapped = get_prefix(MAPPED_CHUNK_BYTES).elements.as_contiguous_ptr().is_some();
        get_prefix(if is_mapped { MAPPED_CHUNK_BYTES } else { CHUNK_BYTES }).get()
    }

    #[inline(always)]
    fn refill_buffer(&mut self) {
        let chunk = Self::fetch_chunk(self.remaining, self.call_site);
        self.remaining = self.remaining.range(chunk.len()..);
        self.buffered = chunk.into_iter();
    }
}

impl<T: Shared> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline(always)]
    fn next(&mut self) -> Option<T> {
        if self.buffered.as_slice().is_empty() {
            self.refill_buffer();
        }
        self.buffered.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let length = self.buffered.len() + self.remaining.len();
        (length, Some(length))
    }

    // Unlike a loop over `next`, a loop over each chunk can be vectorised.
    fn fold<B, F: FnMut(B, T) -> B>(mut self, mut accumulator: B, mut combine: F) -> B {
        while self.len() > 0 {
            accumulator = std::mem::take(&mut self.buffered).fold(accumulator, &mut combine);
            self.refill_buffer();
        }
        accumulator
    }
}

impl<T: Shared> ExactSizeIterator for Iter<'_, T> {}

impl<'a, T: Shared> IntoIterator for Slice<'a, T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    #[track_caller]
    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<'a, T: Shared> IntoIterator for &'a SharedArray<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    #[track_caller]
    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T: Shared> SharedArray<T> {
    /// Reads all the elements in order, in chunks. One-sided.
    #[track_caller]
    pub fn iter(&self) -> Iter<'_, T> {
        self.range(..).iter()
    }
}

impl<'a, T: Shared> Slice<'a, T> {
    /// Reads the elements in order, in chunks. One-sided.
    #[track_caller]
    pub fn iter(self) -> Iter<'a, T> {
        Iter { buffered: Default::default(), remaining: self, call_site: Location::caller() }
    }
}
