//! Safe strided copies between shared memory and borrowed host memory, in any combination.
//!
//! A `CopySource` or `CopyDestination` is a position in a buffer whose bounds it knows. Each copy checks the extent of
//! its `TransferShape` against those bounds once. An `ArraySource` or `ArrayDestination` is an `ndarray` view, which
//! does not own the gaps between its elements, so its shape comes from the view itself.
//!
//! A `GlobalSpan` is a bounds-checked range of bytes in one rank's shared memory, on the host, a GPU or another node.
//!
//! Safety rule `checked-operand`: an operand's buffer is a `GlobalSpan`, or host memory that stays borrowed for the
//! operand's lifetime, mutably if the operand is writable. Operands are `Copy` and give out no references, so copies
//! that overlap each other or themselves produce unspecified values, as races do (rule `atomic-access`).

use std::marker::PhantomData;

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::{CopyOperand, GlobalSpan, PendingRequests};
use crate::types::plain::{Plain, as_bytes, as_bytes_mut};
use crate::types::transfer_shape::{StridedAxis, TransferShape};

/// A position in a `GlobalSpan` or in a borrowed host slice. Create one with `From`.
#[derive(Clone, Copy)]
pub struct CheckedOperand<'a, const IS_WRITABLE: bool> {
    buffer_start: CopyOperand<'a>,
    buffer_bytes: usize,
    /// The offset of the first byte of a copy from `buffer_start`. It is checked only by the copy.
    byte_offset: usize,
}

pub type CopySource<'a> = CheckedOperand<'a, false>;
pub type CopyDestination<'a> = CheckedOperand<'a, true>;

impl<'a, const IS_WRITABLE: bool> From<GlobalSpan<'a>> for CheckedOperand<'a, IS_WRITABLE> {
    #[inline]
    fn from(span: GlobalSpan<'a>) -> Self {
        Self { buffer_start: span.get_address().into(), buffer_bytes: span.get_byte_count(), byte_offset: 0 }
    }
}

impl<'a, T: Plain> From<&'a [T]> for CopySource<'a> {
    #[inline]
    fn from(values: &'a [T]) -> Self {
        let buffer_start = CopyOperand::Direct(as_bytes(values).as_ptr().cast_mut());
        Self { buffer_start, buffer_bytes: size_of_val(values), byte_offset: 0 }
    }
}

impl<'a, T: Plain> From<&'a mut [T]> for CopyDestination<'a> {
    #[inline]
    fn from(values: &'a mut [T]) -> Self {
        let buffer_bytes = size_of_val(values);
        Self { buffer_start: CopyOperand::Direct(as_bytes_mut(values).as_mut_ptr()), buffer_bytes, byte_offset: 0 }
    }
}

impl<'a, const IS_WRITABLE: bool> CheckedOperand<'a, IS_WRITABLE> {
    /// Advances the position by `byte_count`. Negative strides can still reach the bytes before it.
    #[inline]
    pub fn add_offset(self, byte_count: usize) -> Self {
        Self { byte_offset: self.byte_offset.saturating_add(byte_count), ..self }
    }

    #[inline]
    pub fn as_source(self) -> CopySource<'a> {
        CopySource { buffer_start: self.buffer_start, buffer_bytes: self.buffer_bytes, byte_offset: self.byte_offset }
    }

    /// Returns the unchecked operand at this position. Panics unless `shape` stays inside the buffer, with the
    /// destination's strides if this operand is writable, and otherwise the source's.
    #[inline]
    #[track_caller]
    pub fn check_shape(self, shape: &TransferShape) -> CopyOperand<'a> {
        let mut bytes_before = 0_usize;
        let mut bytes_after = shape.run_bytes;
        let mut is_empty = shape.run_bytes == 0;
        for axis in shape.axes.iter().filter(|axis| axis.count != 1) {
            let stride = if IS_WRITABLE { axis.destination_stride } else { axis.source_stride };
            let distance = stride.unsigned_abs().saturating_mul(axis.count.saturating_sub(1));
            if stride < 0 {
                bytes_before = bytes_before.saturating_add(distance);
            } else {
                bytes_after = bytes_after.saturating_add(distance);
            }
            is_empty |= axis.count == 0;
        }
        if is_empty {
            return self.buffer_start;
        }
        if bytes_before > self.byte_offset || self.byte_offset.saturating_add(bytes_after) > self.buffer_bytes {
            panic_shape_out_of_bounds(shape, self.byte_offset, self.buffer_bytes);
        }
        self.buffer_start.add_offset(self.byte_offset as isize)
    }

    /// Waits for every GPU copy that this rank has started on this operand's route.
    #[inline]
    pub fn wait_for_copies(self) {
        self.buffer_start.wait_for_copies();
    }
}

#[cold]
#[track_caller]
fn panic_shape_out_of_bounds(shape: &TransferShape, byte_offset: usize, buffer_bytes: usize) -> ! {
    panic!("{shape:?} at byte offset {byte_offset} exceeds a buffer of {buffer_bytes} bytes")
}

impl CopyDestination<'_> {
    /// Copies `shape` from `source`. Panics if it exceeds either buffer.
    ///
    /// Host memory is not accessed after this returns. Only a copy between two operands on one GPU queue may still be
    /// running, until `wait_for_copies`.
    #[inline(always)]
    #[track_caller]
    pub fn start_copy_from(self, source: CopySource, shape: &TransferShape) {
        // SAFETY: `checked-operand`; the shape is checked against both buffers.
        unsafe { self.check_shape(shape).start_copy_from(source.check_shape(shape), shape) }
    }
}

/// A borrowed `ndarray` view of at most 3 dimensions, extended to 3 with leading axes of length 1. Create one with
/// `From`.
#[derive(Clone, Copy)]
pub struct ArrayOperand<'a, T, const IS_WRITABLE: bool> {
    first_element: *mut T,
    lengths: [usize; 3],
    /// In elements.
    strides: [isize; 3],
    borrow: PhantomData<&'a ()>,
}

pub type ArraySource<'a, T> = ArrayOperand<'a, T, false>;
pub type ArrayDestination<'a, T> = ArrayOperand<'a, T, true>;

impl<'a, T: Plain, D: Dimension> From<ArrayView<'a, T, D>> for ArraySource<'a, T> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        Self::new(view.as_ptr().cast_mut(), view.shape(), view.strides())
    }
}

impl<'a, T: Plain, D: Dimension> From<ArrayViewMut<'a, T, D>> for ArrayDestination<'a, T> {
    fn from(mut view: ArrayViewMut<'a, T, D>) -> Self {
        Self::new(view.as_mut_ptr(), view.shape(), view.strides())
    }
}

impl<T: Plain, const IS_WRITABLE: bool> ArrayOperand<'_, T, IS_WRITABLE> {
    fn new(first_element: *mut T, view_lengths: &[usize], view_strides: &[isize]) -> Self {
        let () = T::NO_PADDING;
        let first_axis = 3_usize.checked_sub(view_lengths.len()).expect("a view has at most 3 dimensions");
        let mut lengths = [1; 3];
        let mut strides = [0; 3];
        lengths[first_axis..].copy_from_slice(view_lengths);
        strides[first_axis..].copy_from_slice(view_strides);
        Self { first_element, lengths, strides, borrow: PhantomData }
    }

    /// Returns the box of `lengths` elements that starts at index `start`. Panics if it is out of bounds.
    #[inline]
    #[track_caller]
    pub fn slice(self, start: [usize; 3], lengths: [usize; 3]) -> Self {
        let mut first_element = self.first_element;
        for axis in 0..3 {
            assert!(
                start[axis].saturating_add(lengths[axis]) <= self.lengths[axis],
                "a box of {lengths:?} at {start:?} exceeds a view of {:?}",
                self.lengths
            );
            first_element = first_element.wrapping_offset(self.strides[axis].wrapping_mul(start[axis] as isize));
        }
        Self { first_element, lengths, ..self }
    }

    /// Returns the shape of a copy of the whole view, with the given strides in elements.
    #[inline]
    fn build_shape(self, destination_strides: [isize; 3], source_strides: [isize; 3]) -> TransferShape {
        // An axis of length 1 may have any stride, which `TransferShape::new` ignores.
        let to_bytes = |stride: isize| stride.wrapping_mul(size_of::<T>() as isize);
        let axes: [StridedAxis; 3] = std::array::from_fn(|axis| StridedAxis {
            count: self.lengths[axis],
            destination_stride: to_bytes(destination_strides[axis]),
            source_stride: to_bytes(source_strides[axis]),
        });
        TransferShape::new(size_of::<T>(), &axes)
    }
}

/// Starts copies that overlap each other on the network, in the scope of `run_copy_batch`.
pub struct CopyBatch<'env> {
    pending_requests: PendingRequests,
    /// Makes `'env` invariant, so that it cannot shrink to a borrow that ends inside the scope.
    environment: PhantomData<&'env mut &'env ()>,
}

/// Runs `body`, and then waits until the host memory of every copy that it started is no longer accessed.
///
/// This function owns the batch, so `body` cannot leak it with `mem::forget`, and a panic also waits.
#[inline]
pub fn run_copy_batch<'env, R>(body: impl FnOnce(&mut CopyBatch<'env>) -> R) -> R {
    body(&mut CopyBatch { pending_requests: PendingRequests::default(), environment: PhantomData })
}

impl<'env> CopyBatch<'env> {
    /// Starts copying all of `source` to `destination`, whose `destination_strides` are in elements.
    #[inline]
    #[track_caller]
    pub fn start_copy_from_array<T: Plain>(
        &mut self,
        destination: CopyDestination<'env>,
        destination_strides: [isize; 3],
        source: ArraySource<'env, T>,
    ) {
        let shape = source.build_shape(destination_strides, source.strides);
        let destination = destination.check_shape(&shape);
        let source = CopyOperand::Direct(source.first_element.cast());
        // SAFETY: `checked-operand`; the shape covers exactly the view's elements. `network-buffer-lifetime` holds
        // because `'env` outlives the batch.
        unsafe { destination.start_nonblocking_copy_from(source, &shape, &mut self.pending_requests) }
    }

    /// Starts filling all of `destination` from `source`, whose `source_strides` are in elements.
    #[inline]
    #[track_caller]
    pub fn start_copy_to_array<T: Plain>(
        &mut self,
        destination: ArrayDestination<'env, T>,
        source: CopySource<'env>,
        source_strides: [isize; 3],
    ) {
        let shape = destination.build_shape(destination.strides, source_strides);
        let source = source.check_shape(&shape);
        let destination = CopyOperand::Direct(destination.first_element.cast());
        // SAFETY: `checked-operand`; the shape covers exactly the view's elements. `network-buffer-lifetime` holds
        // because `'env` outlives the batch.
        unsafe { destination.start_nonblocking_copy_from(source, &shape, &mut self.pending_requests) }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use ndarray::{Array2, s};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn shape_is_accepted_exactly_if_every_byte_is_in_bounds(
            byte_offset in 0..40_usize,
            run_bytes in 0..5_usize,
            axes in prop::array::uniform3((0..4_usize, -9..10_isize)),
        ) {
            const BUFFER: [u8; 32] = [0; 32];
            let axes = axes.map(|(count, source_stride)| StridedAxis { count, destination_stride: 0, source_stride });
            let shape = TransferShape { run_bytes, axes };
            let bounds = 0..BUFFER.len() as isize;
            let mut offsets = shape.split_into_chunks(1).map(|(_, source_offset, _)| source_offset);
            let expected = offsets.all(|offset| bounds.contains(&(byte_offset as isize + offset)));
            let check = || _ = CopySource::from(&BUFFER[..]).add_offset(byte_offset).check_shape(&shape);
            prop_assert_eq!(catch_unwind(check).is_ok(), expected);
        }
    }

    #[test]
    #[should_panic(expected = "exceeds a buffer of 8 bytes")]
    fn overflowing_stride_is_rejected() {
        let axis = StridedAxis { count: 5, destination_stride: 1 << 62, source_stride: 0 };
        CopyDestination::from(&mut [0_u8; 8][..]).check_shape(&TransferShape::new(1, &[axis]));
    }

    #[test]
    fn copy_to_strided_view_leaves_its_gaps_unchanged() {
        let mut array = Array2::<u32>::zeros((2, 4));
        let values = [1_u32, 2, 3, 4];
        let destination = ArrayDestination::from(array.slice_mut(s![.., ..;-2]));
        run_copy_batch(|batch| batch.start_copy_to_array(destination, CopySource::from(&values[..]), [0, 2, 1]));
        assert_eq!(array, ndarray::array![[0, 2, 0, 1], [0, 4, 0, 3]]);
    }
}
