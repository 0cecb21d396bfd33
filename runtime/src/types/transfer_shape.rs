//! Describes which bytes a strided transfer copies, relative to its source and destination addresses.
//!
//! A run is a range of bytes that is contiguous in both. A contiguous transfer is a strided one with a single run.

use std::ops::Range;

const AXIS_COUNT: usize = 3;

/// One dimension of a strided transfer. The strides are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)] // It is passed to CUDA kernels.
pub struct StridedAxis {
    pub count: usize,
    pub destination_stride: isize,
    pub source_stride: isize,
}

impl StridedAxis {
    /// An unused dimension.
    pub const SINGLE: Self = Self { count: 1, destination_stride: 0, source_stride: 0 };
}

/// What a gather reads at each of its addresses: `count` values of `element_size` bytes, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StridedBlock {
    pub element_size: usize,
    pub count: u8,
    pub stride: isize,
}

impl StridedBlock {
    /// Returns a block of a single element.
    pub fn from_element_size(element_size: usize) -> Self {
        Self { element_size, count: 1, stride: 0 }
    }

    pub fn get_byte_count(self) -> usize {
        self.element_size * usize::from(self.count)
    }

    /// Returns the byte offsets that the block spans, relative to its address.
    pub fn compute_extent(self) -> Range<i128> {
        let last_offset = i128::from(self.count.saturating_sub(1)) * self.stride as i128;
        last_offset.min(0)..last_offset.max(0) + self.element_size as i128
    }

    /// Returns the transfer that packs the block into a contiguous buffer.
    pub fn to_shape(self) -> TransferShape {
        let axis = StridedAxis {
            count: self.count.into(),
            destination_stride: self.element_size as isize,
            source_stride: self.stride,
        };
        TransferShape::new(self.element_size, &[axis])
    }
}

/// Runs of `run_bytes` contiguous bytes, repeated along three axes, the outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)] // It is passed to CUDA kernels.
pub struct TransferShape {
    pub run_bytes: usize,
    pub axes: [StridedAxis; AXIS_COUNT],
}

impl TransferShape {
    #[inline]
    pub const fn new_contiguous(byte_count: usize) -> Self {
        Self { run_bytes: byte_count, axes: [StridedAxis::SINGLE; AXIS_COUNT] }
    }

    /// Returns the shape of elements of `element_size` bytes along up to three `axes`, the outermost first. Contiguous
    /// inner axes are merged into the run.
    #[inline]
    pub fn new(element_size: usize, axes: &[StridedAxis]) -> Self {
        let mut shape = Self::new_contiguous(element_size);
        let mut unused_axis_count = AXIS_COUNT;
        for &axis in axes.iter().rev().filter(|axis| axis.count != 1) {
            if axis.count == 0 {
                return Self::new_contiguous(0);
            }
            let extends_run = unused_axis_count == AXIS_COUNT
                && axis.destination_stride == shape.run_bytes as isize
                && axis.source_stride == axis.destination_stride;
            if extends_run {
                shape.run_bytes *= axis.count;
            } else {
                unused_axis_count -= 1;
                shape.axes[unused_axis_count] = axis;
            }
        }
        shape
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.axes.iter().all(|axis| axis.count == 1)
    }

    pub fn get_byte_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.count).product::<usize>() * self.run_bytes
    }

    /// Returns the transfer that packs the source into a contiguous buffer, and the one that unpacks that buffer into
    /// the destination.
    pub fn split_pack_unpack(&self) -> (Self, Self) {
        let mut pack_axes = self.axes;
        let mut unpack_axes = self.axes;
        let mut packed_stride = self.run_bytes as isize;
        for (pack_axis, unpack_axis) in pack_axes.iter_mut().zip(&mut unpack_axes).rev() {
            pack_axis.destination_stride = packed_stride;
            unpack_axis.source_stride = packed_stride;
            packed_stride *= pack_axis.count as isize;
        }
        (Self::new(self.run_bytes, &pack_axes), Self::new(self.run_bytes, &unpack_axes))
    }

    /// Splits the transfer into consecutive chunks of at most `max_bytes` bytes. Each item is a chunk's destination
    /// offset, source offset and shape.
    pub fn split_into_chunks(&self, max_bytes: usize) -> impl Iterator<Item = (isize, isize, Self)> + use<> {
        let mut max_counts = [1; AXIS_COUNT + 1];
        // How many steps along the current axis fit in a chunk.
        let mut max_step_count = max_bytes;
        for (max_count, axis) in max_counts.iter_mut().zip(self.get_axes_with_run()).rev() {
            *max_count = axis.count.min(max_step_count).max(1);
            max_step_count = if *max_count == axis.count { max_step_count / *max_count } else { 1 };
        }
        self.split_by_counts(max_counts)
    }

    /// Like `split_into_chunks`, but each chunk has at most `max_rows` by `max_columns` runs along the two inner axes.
    pub fn split_into_tiles(
        &self,
        [max_rows, max_columns]: [usize; 2],
    ) -> impl Iterator<Item = (isize, isize, Self)> + use<> {
        // A tile lies in one plane, and never splits a run.
        self.split_by_counts([1, max_rows, max_columns, self.run_bytes.max(1)])
    }

    /// Returns the axes, followed by an innermost one for the bytes of a run.
    fn get_axes_with_run(&self) -> [StridedAxis; AXIS_COUNT + 1] {
        let [planes, rows, columns] = self.axes;
        [planes, rows, columns, StridedAxis { count: self.run_bytes, destination_stride: 1, source_stride: 1 }]
    }

    /// Splits the transfer into chunks of at most `max_counts` steps along the axes of `get_axes_with_run`.
    fn split_by_counts(
        &self,
        max_counts: [usize; AXIS_COUNT + 1],
    ) -> impl Iterator<Item = (isize, isize, Self)> + use<> {
        let axes = self.get_axes_with_run();
        let chunk_counts: [usize; AXIS_COUNT + 1] =
            std::array::from_fn(|dimension| axes[dimension].count.div_ceil(max_counts[dimension]));
        (0..chunk_counts.iter().product()).map(move |mut chunk_index: usize| {
            let mut destination_offset = 0;
            let mut source_offset = 0;
            let mut chunk_axes = axes;
            for dimension in (0..axes.len()).rev() {
                let start = chunk_index % chunk_counts[dimension] * max_counts[dimension];
                chunk_index /= chunk_counts[dimension];
                chunk_axes[dimension].count = max_counts[dimension].min(axes[dimension].count - start);
                destination_offset += start as isize * axes[dimension].destination_stride;
                source_offset += start as isize * axes[dimension].source_stride;
            }
            let run_bytes = chunk_axes[AXIS_COUNT].count;
            (destination_offset, source_offset, Self::new(run_bytes, &chunk_axes[..AXIS_COUNT]))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Returns the destination offset and the source offset of every byte of `shape`, in order.
    fn list_byte_offsets(destination_start: isize, source_start: isize, shape: TransferShape) -> Vec<(isize, isize)> {
        let run_axis = StridedAxis { count: shape.run_bytes, destination_stride: 1, source_stride: 1 };
        let mut offsets = vec![(destination_start, source_start)];
        for axis in shape.axes.into_iter().chain([run_axis]) {
            for (destination, source) in std::mem::take(&mut offsets) {
                for index in 0..axis.count as isize {
                    offsets.push((destination + index * axis.destination_stride, source + index * axis.source_stride));
                }
            }
        }
        offsets
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn merging_axes_and_splitting_into_chunks_preserve_the_byte_offsets(
            run_bytes in 1..6_usize,
            axes in prop::array::uniform3((0..5_usize, -6..7_isize, -6..7_isize)),
            max_bytes in 1..80_usize,
        ) {
            let axes = axes.map(|(count, destination_stride, source_stride)| {
                StridedAxis { count, destination_stride, source_stride }
            });
            let expected = list_byte_offsets(0, 0, TransferShape { run_bytes, axes });
            let merged_shape = TransferShape::new(run_bytes, &axes);
            prop_assert_eq!(&list_byte_offsets(0, 0, merged_shape), &expected);

            let mut chunked_offsets = Vec::new();
            for (destination_offset, source_offset, chunk) in merged_shape.split_into_chunks(max_bytes) {
                prop_assert!(chunk.get_byte_count() <= max_bytes);
                chunked_offsets.extend(list_byte_offsets(destination_offset, source_offset, chunk));
            }
            prop_assert_eq!(chunked_offsets, expected);
        }
    }
}
