//! Allocates vectors, with huge pages if they are large.
//!
//! Faulting in a large vector 4 KiB at a time would cost ten times as much as filling it.

use std::alloc::{Layout, alloc_zeroed, handle_alloc_error};

use super::host::HUGE_PAGE_BYTES;
use super::raw_access::copy_contiguous;
use crate::types::plain::{Plain, create_zeroed};

/// A smaller vector is not guaranteed to contain an aligned huge page.
pub const MIN_HUGE_PAGE_VEC_BYTES: usize = 2 * HUGE_PAGE_BYTES;

/// Requests huge pages for the aligned interior of an allocation. A failure affects only speed, so it is ignored.
#[cold]
fn advise_huge_pages(start: *mut u8, byte_count: usize) {
    let unaligned_bytes = start.addr().wrapping_neg() % HUGE_PAGE_BYTES;
    let aligned_bytes = (byte_count - unaligned_bytes) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(start.wrapping_add(unaligned_bytes).cast(), aligned_bytes, libc::MADV_HUGEPAGE) };
}

/// Returns an empty vector with a capacity of `capacity` values.
#[inline]
pub fn allocate_with_capacity<T>(capacity: usize) -> Vec<T> {
    let mut values = Vec::<T>::with_capacity(capacity);
    let byte_count = capacity * size_of::<T>();
    if byte_count >= MIN_HUGE_PAGE_VEC_BYTES {
        advise_huge_pages(values.as_mut_ptr().cast(), byte_count);
    }
    values
}

/// Returns a vector of `length` zeroed values.
#[inline]
pub fn allocate_zeroed<T: Plain>(length: usize) -> Vec<T> {
    let layout = match Layout::array::<T>(length) {
        Ok(layout) if layout.size() >= MIN_HUGE_PAGE_VEC_BYTES => layout,
        _ => return vec![create_zeroed(); length],
    };
    // SAFETY: the size of `layout` is not zero.
    let start = unsafe { alloc_zeroed(layout) };
    if start.is_null() {
        handle_alloc_error(layout);
    }
    advise_huge_pages(start, layout.size());
    // SAFETY: `plain-data` makes zero bytes valid values, and `layout` is that of a vector with capacity `length`.
    unsafe { Vec::from_raw_parts(start.cast(), length, length) }
}

/// Copies the complete values in `bytes`, which need not be aligned, to a new vector.
#[inline]
pub fn copy_bytes_to_vec<T: Plain>(bytes: &[u8]) -> Vec<T> {
    let length = bytes.len() / size_of::<T>();
    let mut values = allocate_with_capacity::<T>(length);
    // SAFETY: `plain-data` makes the copied bytes valid values, and the vector has capacity for `length` of them.
    unsafe {
        copy_contiguous(values.as_mut_ptr().cast(), bytes.as_ptr(), length * size_of::<T>());
        values.set_len(length);
    }
    values
}
