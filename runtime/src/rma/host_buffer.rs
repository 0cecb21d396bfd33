//! `HostBuffer`: a borrowed, evenly strided sequence of elements in the caller's own memory.
//!
//! Safety rule `host-buffer-borrow`: a `HostBuffer<'a, T>` borrows each of its elements for `'a`, mutably if it is
//! writable. It is not `Copy`, so no other buffer overlaps a writable one.

use std::marker::PhantomData;
use std::ops::Range;

use ndarray::{ArrayView1, ArrayViewMut1};

use crate::memory::raw_access;
use crate::types::plain::Plain;
use crate::types::transfer_shape::{StridedAxis, TransferShape};

pub struct HostBuffer<'a, T> {
    first_element: *mut T,
    length: usize,
    /// In elements.
    stride: isize,
    is_writable: bool,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T> HostBuffer<'a, T> {
    #[inline(always)]
    fn new(first_element: *mut T, length: usize, stride: isize, is_writable: bool) -> Self {
        Self { first_element, length, stride, is_writable, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn from_slice(values: &'a [T]) -> Self {
        Self::new(values.as_ptr().cast_mut(), values.len(), 1, false)
    }

    #[inline(always)]
    pub fn from_mut_slice(values: &'a mut [T]) -> Self {
        Self::new(values.as_mut_ptr(), values.len(), 1, true)
    }

    #[inline(always)]
    pub fn from_view(view: &'a ArrayView1<T>) -> Self {
        Self::new(view.as_ptr().cast_mut(), view.len(), view.strides()[0], false)
    }

    #[inline(always)]
    pub fn from_mut_view(view: &'a mut ArrayViewMut1<T>) -> Self {
        Self::new(view.as_mut_ptr(), view.len(), view.strides()[0], true)
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline(always)]
    pub fn is_contiguous(&self) -> bool {
        self.stride == 1
    }

    /// Returns the distance between consecutive elements in bytes, or 0 if there are fewer than two.
    #[inline]
    pub fn get_stride_bytes(&self) -> isize {
        // A view of one element may have any stride, whose product could overflow.
        if self.length > 1 { self.stride * size_of::<T>() as isize } else { 0 }
    }

    /// Returns the address of the first element, for reading.
    #[inline(always)]
    pub fn as_ptr(&self) -> *const T {
        self.first_element
    }

    /// Returns the address of the first element, for writing. Panics unless the buffer is borrowed mutably.
    #[inline(always)]
    pub fn as_mut_ptr(&self) -> *mut T {
        assert!(self.is_writable, "a source buffer is not writable");
        self.first_element
    }

    /// Returns the elements as a slice, if they are contiguous. Panics unless the buffer is borrowed mutably.
    #[inline]
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        if !self.is_contiguous() {
            return None;
        }
        // SAFETY: `host-buffer-borrow`; the elements are contiguous and writable, and the result borrows `self`.
        Some(unsafe { std::slice::from_raw_parts_mut(self.as_mut_ptr(), self.length) })
    }

    /// Borrows the elements in `range`. Panics if it is out of bounds.
    pub fn slice(&mut self, range: Range<usize>) -> HostBuffer<'_, T> {
        assert!(range.end <= self.length, "range {range:?} exceeds a buffer of {} elements", self.length);
        let first_element = self.first_element.wrapping_offset(range.start.min(range.end) as isize * self.stride);
        HostBuffer::new(first_element, range.len(), self.stride, self.is_writable)
    }
}

impl<T: Plain> HostBuffer<'_, T> {
    /// Copies `source` to this buffer. Panics if the lengths differ, or if this buffer is not writable.
    #[inline]
    pub fn copy_from(self, source: HostBuffer<T>) {
        assert_eq!(source.length, self.length);
        let axis = StridedAxis {
            count: self.length,
            destination_stride: self.get_stride_bytes(),
            source_stride: source.get_stride_bytes(),
        };
        let shape = TransferShape::new(size_of::<T>(), &[axis]);
        // SAFETY: `host-buffer-borrow`; the shape covers exactly the elements of both buffers.
        unsafe { raw_access::copy(self.as_mut_ptr().cast(), source.as_ptr().cast(), &shape) }
    }
}
