//! An axis-aligned box of cells, and set operations on boxes. The three internal axes are planes, rows and columns.

use std::array::from_fn;
use std::ops::Range;

use super::coordinates::{Coordinates, project_from_3d};
use crate::types::transfer_shape::{StridedAxis, TransferShape};

/// The cells from `start` (inclusive) to `end` (exclusive) along each internal axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)] // It is also a kernel argument.
pub struct Extent {
    pub start: Coordinates,
    pub end: Coordinates,
}

/// A number of cells below and above a box, along each axis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Margins {
    pub lower: Coordinates,
    pub upper: Coordinates,
}

impl Margins {
    pub fn from_depth(depth: Coordinates) -> Self {
        Self { lower: depth, upper: depth }
    }

    /// Returns the greater margin on each side.
    pub fn merge_with(self, other: Self) -> Self {
        Self {
            lower: from_fn(|axis| self.lower[axis].max(other.lower[axis])),
            upper: from_fn(|axis| self.upper[axis].max(other.upper[axis])),
        }
    }
}

impl Extent {
    /// Creates the box that covers `get_range(axis)` along each axis.
    #[inline]
    pub fn from_fn(mut get_range: impl FnMut(usize) -> Range<isize>) -> Self {
        let planes = get_range(0);
        let rows = get_range(1);
        let columns = get_range(2);
        Self { start: [planes.start, rows.start, columns.start], end: [planes.end, rows.end, columns.end] }
    }

    pub fn from_cell(position: Coordinates) -> Self {
        Self { start: position, end: position.map(|index| index + 1) }
    }

    #[inline]
    pub fn get_range(&self, axis: usize) -> Range<isize> {
        self.start[axis]..self.end[axis]
    }

    /// The position of the last cell in row-major order, if the box is not empty.
    #[inline(always)]
    pub fn get_last_position(&self) -> Coordinates {
        self.end.map(|end| end - 1)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        (0..3).any(|axis| self.start[axis] >= self.end[axis])
    }

    #[inline]
    pub fn contains(&self, position: Coordinates) -> bool {
        (0..3).all(|axis| self.get_range(axis).contains(&position[axis]))
    }

    pub fn get_lengths(&self) -> [usize; 3] {
        from_fn(|axis| (self.end[axis] - self.start[axis]).max(0) as usize)
    }

    pub fn count_cells(&self) -> usize {
        self.get_lengths().iter().product()
    }

    #[inline]
    pub fn intersect(&self, other: &Self) -> Self {
        Self::from_fn(|axis| self.start[axis].max(other.start[axis])..self.end[axis].min(other.end[axis]))
    }

    /// Returns the intersection with `other`, unless it is empty.
    #[inline]
    pub fn find_overlap(&self, other: &Self) -> Option<Self> {
        let overlap = self.intersect(other);
        if overlap.is_empty() { None } else { Some(overlap) }
    }

    /// Moves every face outwards by `factor * margin[axis]` cells. A negative `factor` shrinks the box.
    #[inline]
    pub fn expand_by(&self, margin: Coordinates, factor: isize) -> Self {
        Self::from_fn(|axis| self.start[axis] - factor * margin[axis]..self.end[axis] + factor * margin[axis])
    }

    pub fn add_margins(&self, margins: Margins) -> Self {
        Self::from_fn(|axis| self.start[axis] - margins.lower[axis]..self.end[axis] + margins.upper[axis])
    }

    #[inline]
    pub fn shift_by(&self, distance: Coordinates) -> Self {
        Self::from_fn(|axis| self.start[axis] + distance[axis]..self.end[axis] + distance[axis])
    }

    /// Returns the cells that are not in `excluded`, as disjoint boxes that are not empty.
    pub fn subtract_extent(&self, excluded: &Self) -> Vec<Self> {
        let mut boxes = Vec::new();
        // Along each axis in turn, the slabs below and above `excluded` are cut off `remainder`.
        let mut remainder = *self;
        for axis in 0..3 {
            let cut_start = excluded.start[axis].max(remainder.start[axis]).min(remainder.end[axis]);
            let cut_end = excluded.end[axis].min(remainder.end[axis]).max(cut_start);
            let mut lower = remainder;
            lower.end[axis] = cut_start;
            let mut upper = remainder;
            upper.start[axis] = cut_end;
            boxes.extend([lower, upper].into_iter().filter(|side| !side.is_empty()));
            remainder.start[axis] = cut_start;
            remainder.end[axis] = cut_end;
        }
        boxes
    }

    /// Yields every position in row-major order.
    pub fn iter_positions(self) -> impl Iterator<Item = Coordinates> {
        let rows = self.get_range(0).flat_map(move |plane| self.get_range(1).map(move |row| (plane, row)));
        rows.flat_map(move |(plane, row)| self.get_range(2).map(move |column| [plane, row, column]))
    }

    /// The range along each of a user's `D` axes. No bound may be negative.
    pub fn to_index_ranges<const D: usize>(self) -> [Range<usize>; D] {
        let start = project_from_3d::<_, D>(self.start);
        let end = project_from_3d::<_, D>(self.end);
        from_fn(|axis| start[axis] as usize..end[axis] as usize)
    }

    /// The strides, in cells, of a row-major array that holds only these cells.
    pub fn compute_dense_strides(&self) -> Coordinates {
        let [_, row_count, column_count] = self.get_lengths();
        [(row_count * column_count) as isize, column_count as isize, 1]
    }

    /// Describes a copy of these cells between two buffers, whose strides are in cells.
    pub fn to_transfer_shape(
        self,
        cell_bytes: usize,
        destination_strides: Coordinates,
        source_strides: Coordinates,
    ) -> TransferShape {
        let lengths = self.get_lengths();
        // The stride of an axis of length 1 is unused and may have any value, so the product may overflow.
        let axes: [StridedAxis; 3] = from_fn(|axis| StridedAxis {
            count: lengths[axis],
            destination_stride: destination_strides[axis].wrapping_mul(cell_bytes as isize),
            source_stride: source_strides[axis].wrapping_mul(cell_bytes as isize),
        });
        TransferShape::new(cell_bytes, &axes)
    }
}
