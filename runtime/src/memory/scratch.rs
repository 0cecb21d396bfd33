//! Temporary buffers whose allocations come from a thread-local pool.
//!
//! A new allocation for each call would cost as much in page faults as filling it does.

use std::cell::RefCell;
use std::mem::{self, ManuallyDrop};

use super::huge_page_vec::{self, MIN_HUGE_PAGE_VEC_BYTES};
use super::raw_access::copy_slice;
use crate::types::plain::{Plain, as_bytes, as_bytes_mut};

const MAX_POOLED_BUFFERS: usize = 16;
const MAX_POOLED_BUFFER_BYTES: usize = 4 << 20;
/// The size and alignment of the words that a buffer consists of.
const WORD_BYTES: usize = size_of::<u64>();

thread_local! {
    static FREE_BUFFERS: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}

/// A growable buffer for values of any `Plain` type, for which every bit pattern is valid.
/// Its initial contents are arbitrary.
///
/// It is used either as a slice, through `reserve_slice`, or as a byte vector, through `append`.
#[derive(Default)]
pub struct ScratchBuffer {
    words: Vec<u64>,
    appended_byte_count: usize,
}

impl ScratchBuffer {
    /// Returns the buffer's first `length` values, and grows it if necessary. Growing preserves the values if their
    /// alignment is at most 8 bytes.
    #[inline]
    pub fn reserve_slice<T: Plain>(&mut self, length: usize) -> &mut [T] {
        let padding_bytes = align_of::<T>().saturating_sub(WORD_BYTES);
        // An overflow saturates, which makes `grow` panic.
        let word_count = length.saturating_mul(size_of::<T>()).saturating_add(padding_bytes).div_ceil(WORD_BYTES);
        if word_count > self.words.len() {
            self.grow(word_count);
        }
        let start = self.words.as_mut_ptr().map_addr(|address| address.next_multiple_of(align_of::<T>()));
        // SAFETY: `plain-data`; `start` is aligned, and `word_count` covers the padding and `length` values.
        unsafe { std::slice::from_raw_parts_mut(start.cast(), length) }
    }

    fn grow(&mut self, word_count: usize) {
        // The pool is inaccessible while the thread exits.
        if self.words.is_empty()
            && let Ok(Some(pooled_words)) = FREE_BUFFERS.try_with(|pool| pool.borrow_mut().pop())
        {
            self.words = pooled_words;
        }
        let old_word_count = self.words.len();
        if word_count <= self.words.capacity().max(MIN_HUGE_PAGE_VEC_BYTES / WORD_BYTES) {
            self.words.resize(old_word_count.max(word_count), 0);
            return;
        }
        // Doubling is cheap, because pages that are never written are never committed.
        let mut new_words = huge_page_vec::allocate_zeroed(word_count.max(2 * old_word_count));
        copy_slice(&mut new_words[..old_word_count], &self.words);
        self.words = new_words;
    }

    /// Returns the first `length` values, which `reserve_slice::<u32>` must have reserved.
    #[inline]
    pub fn as_u32_slice(&self, length: usize) -> &[u32] {
        // SAFETY: `plain-data`; each word consists of two aligned `u32` values.
        let values = unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), 2 * self.words.len()) };
        &values[..length]
    }

    /// Stores `values` at the start of the buffer, and returns them as a slice.
    pub fn fill_from_iter<T: Plain>(&mut self, values: impl ExactSizeIterator<Item = T>) -> &mut [T] {
        let slots = self.reserve_slice(values.len());
        slots.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        slots
    }

    #[inline]
    pub fn append(&mut self, bytes: &[u8]) {
        copy_slice(self.extend_by(bytes.len()), bytes);
    }

    /// Appends `byte_count` arbitrary bytes, and returns them for the caller to fill.
    #[inline]
    pub fn extend_by(&mut self, byte_count: usize) -> &mut [u8] {
        let start = self.appended_byte_count;
        self.appended_byte_count += byte_count;
        &mut self.reserve_slice(self.appended_byte_count)[start..]
    }

    /// Returns all the bytes that have been reserved.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        as_bytes(&self.words)
    }

    #[inline]
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        as_bytes_mut(&mut self.words)
    }

    pub fn get_appended_bytes(&self) -> &[u8] {
        &self.as_bytes()[..self.appended_byte_count]
    }

    /// Converts the appended bytes to values. An allocation that is too large for the pool becomes the vector's
    /// without a copy, if its layout suits `T`.
    pub fn into_values<T: Plain>(mut self) -> Vec<T> {
        let bytes = self.get_appended_bytes();
        let capacity_bytes = WORD_BYTES * self.words.capacity();
        let has_compatible_layout = align_of::<T>() == WORD_BYTES && capacity_bytes.is_multiple_of(size_of::<T>());
        if bytes.len() <= MAX_POOLED_BUFFER_BYTES || !has_compatible_layout {
            return huge_page_vec::copy_bytes_to_vec(bytes);
        }
        let length = bytes.len() / size_of::<T>();
        let mut words = ManuallyDrop::new(mem::take(&mut self.words));
        // SAFETY: `plain-data`; the allocation has the same size and alignment for both element types.
        unsafe { Vec::from_raw_parts(words.as_mut_ptr().cast(), length, capacity_bytes / size_of::<T>()) }
    }
}

impl Drop for ScratchBuffer {
    #[inline]
    fn drop(&mut self) {
        if (1..=MAX_POOLED_BUFFER_BYTES / WORD_BYTES).contains(&self.words.len()) {
            let _ = FREE_BUFFERS.try_with(|pool| {
                let mut pool = pool.borrow_mut();
                if pool.len() < MAX_POOLED_BUFFERS {
                    pool.push(mem::take(&mut self.words));
                }
            });
        }
    }
}
