//! Divides an N-dimensional array into chunks, which are rectangular regions that are contiguous in a file.

use std::ops::Range;

/// A chunk of this size stays in the L2 cache between its copy to a buffer and its copy from that buffer.
const MAX_CHUNK_BYTES: usize = 512 << 10;

/// A rectangular region of an array whose elements are contiguous in a file.
pub struct FileChunk {
    /// The region's index range along each axis.
    pub ranges: Vec<Range<usize>>,
    /// Whether the first axis varies fastest in the file. Otherwise the last one does.
    pub is_fortran_order: bool,
    /// The number of elements that precede the chunk in the file.
    pub element_offset: usize,
    pub element_count: usize,
}

/// The chunks of one array, numbered in file order.
pub struct ChunkLayout<'a> {
    array_shape: &'a [usize],
    /// The last chunk along an axis may be shorter than this.
    chunk_shape: Vec<usize>,
    is_fortran_order: bool,
}

/// Iterates over the axes, from the one that varies fastest in the file to the one that varies slowest.
fn iter_axes_fastest_first(axis_count: usize, is_fortran_order: bool) -> impl Iterator<Item = usize> {
    (0..axis_count).map(move |index| if is_fortran_order { index } else { axis_count - 1 - index })
}

impl<'a> ChunkLayout<'a> {
    /// `element_bytes` is the larger of an element's sizes in memory and in the file.
    pub fn new(array_shape: &'a [usize], element_bytes: usize, is_fortran_order: bool) -> Self {
        let mut chunk_shape = vec![1; array_shape.len()];
        let mut remaining_element_budget = (MAX_CHUNK_BYTES / element_bytes.max(1)).max(1);
        for axis in iter_axes_fastest_first(array_shape.len(), is_fortran_order) {
            chunk_shape[axis] = array_shape[axis].clamp(1, remaining_element_budget);
            remaining_element_budget /= chunk_shape[axis];
        }
        Self { array_shape, chunk_shape, is_fortran_order }
    }

    fn count_chunks_along(&self, axis: usize) -> usize {
        self.array_shape[axis].div_ceil(self.chunk_shape[axis])
    }

    pub fn count_chunks(&self) -> usize {
        (0..self.array_shape.len()).map(|axis| self.count_chunks_along(axis)).product()
    }

    pub fn get_chunk(&self, chunk_index: usize) -> FileChunk {
        let axis_count = self.array_shape.len();
        let mut chunk = FileChunk {
            ranges: vec![0..0; axis_count],
            is_fortran_order: self.is_fortran_order,
            element_offset: 0,
            element_count: 1,
        };
        let mut remaining_index = chunk_index;
        let mut element_stride = 1;
        for axis in iter_axes_fastest_first(axis_count, self.is_fortran_order) {
            let chunk_count = self.count_chunks_along(axis);
            let start = remaining_index % chunk_count * self.chunk_shape[axis];
            let end = self.array_shape[axis].min(start + self.chunk_shape[axis]);
            chunk.ranges[axis] = start..end;
            chunk.element_offset += start * element_stride;
            chunk.element_count *= end - start;
            remaining_index /= chunk_count;
            element_stride *= self.array_shape[axis];
        }
        chunk
    }
}
