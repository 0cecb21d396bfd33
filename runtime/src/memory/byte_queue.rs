//! A contiguous FIFO of bytes, which buffers outgoing and incoming data for network connections and remote calls.

use std::ops::Range;

use super::raw_access::{copy_contiguous, copy_slice};
use super::scratch::ScratchBuffer;

/// A queue keeps its storage between messages of up to this size.
pub const MAX_RETAINED_BYTES: usize = 1 << 20;

/// The contents are aligned to 8 bytes, provided that bytes are removed in multiples of 8.
#[derive(Default)]
pub struct ByteQueue {
    storage: ScratchBuffer,
    /// The position of the contents in `storage`.
    range: Range<usize>,
}

impl ByteQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.range.end - self.range.start
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.storage.as_bytes()[self.range.clone()]
    }

    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.storage.as_bytes_mut()[self.range.clone()]
    }

    /// Allocates storage for contents of `capacity_bytes` in total.
    pub fn reserve_total(&mut self, capacity_bytes: usize) {
        self.compact_contents();
        self.storage.reserve_slice::<u8>(capacity_bytes);
    }

    /// Appends `byte_count` unspecified bytes, and returns them for the caller to fill.
    #[inline]
    pub fn extend_by(&mut self, byte_count: usize) -> &mut [u8] {
        let free_byte_count = self.storage.as_bytes().len() - self.range.end;
        if self.range.start > 0 || byte_count > free_byte_count {
            self.reserve_additional(byte_count);
        }
        let previous_end = self.range.end;
        self.range.end += byte_count;
        &mut self.storage.as_bytes_mut()[previous_end..previous_end + byte_count]
    }

    #[inline(never)]
    fn reserve_additional(&mut self, byte_count: usize) {
        // Compacting only once half of the bytes have been removed takes amortised constant time for each byte.
        if self.range.start >= self.len() {
            self.compact_contents();
        }
        self.storage.reserve_slice::<u8>(self.range.end.saturating_add(byte_count));
    }

    /// Appends the concatenation of `parts`.
    #[inline]
    pub fn push_parts(&mut self, parts: &[&[u8]]) {
        for part in parts {
            if !part.is_empty() {
                copy_slice(self.extend_by(part.len()), part);
            }
        }
    }

    /// Appends a header or a record. Its size is constant, so the copy compiles to a few moves.
    #[inline]
    pub fn push_fixed_size(&mut self, bytes: &[u8]) {
        self.extend_by(bytes.len()).copy_from_slice(bytes);
    }

    /// Appends bytes that may be in shared memory.
    ///
    /// # Safety
    /// `source` must be readable for `byte_count` bytes during the call.
    #[inline]
    pub unsafe fn push_raw(&mut self, source: *const u8, byte_count: usize) {
        let destination = self.extend_by(byte_count);
        // SAFETY: `atomic-access`; the caller keeps `source` readable, and `destination` has `byte_count` bytes.
        unsafe { copy_contiguous(destination.as_mut_ptr(), source, byte_count) };
    }

    /// Removes and returns the first `byte_count` bytes, which must be present.
    #[inline]
    pub fn pop_front(&mut self, byte_count: usize) -> &[u8] {
        let contents = &self.storage.as_bytes()[self.range.clone()];
        let removed_bytes = &contents[..byte_count];
        self.range.start += byte_count;
        removed_bytes
    }

    #[inline]
    pub fn clear(&mut self) {
        self.range = 0..0;
    }

    /// Moves the contents to new storage if more than `MAX_RETAINED_BYTES` have been removed before them.
    #[inline]
    pub fn release_excess_storage(&mut self) {
        if self.range.start > MAX_RETAINED_BYTES {
            self.replace_storage();
        }
    }

    #[cold]
    fn replace_storage(&mut self) {
        let mut replacement = Self::default();
        replacement.push_parts(&[self.as_slice()]);
        *self = replacement;
    }

    /// Moves the contents to the start of the storage.
    #[inline]
    fn compact_contents(&mut self) {
        if self.is_empty() {
            self.clear();
        } else if self.range.start > 0 {
            self.move_contents_to_start();
        }
    }

    fn move_contents_to_start(&mut self) {
        let byte_count = self.len();
        let bytes = self.storage.reserve_slice::<u8>(self.range.end);
        if byte_count <= self.range.start {
            let (removed_bytes, contents) = bytes.split_at_mut(self.range.start);
            copy_slice(&mut removed_bytes[..byte_count], contents);
        } else {
            bytes.copy_within(self.range.clone(), 0);
        }
        self.range = 0..byte_count;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn contents_match_a_deque(steps in prop::collection::vec((prop::collection::vec(any::<u8>(), 0..200), 0..300_usize), 1..40)) {
            let mut queue = ByteQueue::default();
            let mut expected = VecDeque::new();
            for (pushed_bytes, pop_limit) in steps {
                queue.push_parts(&[&pushed_bytes]);
                expected.extend(pushed_bytes);
                let pop_count = pop_limit.min(expected.len());
                prop_assert_eq!(queue.pop_front(pop_count), Vec::from_iter(expected.drain(..pop_count)));
                prop_assert_eq!(queue.as_slice(), &*expected.make_contiguous());
            }
        }
    }
}
