//! Splits a uniform or affine run of an index list into strided pieces that each have one owner.
//!
//! A uniform run repeats one index, and an affine run has evenly spaced indices. A *list index* numbers the entries of
//! the list. An owner's part is its share of the array, and offsets count bytes from the start of a part.

use std::ops::Range;

use super::checked_indices::{IndexSpace, OwnerOffsets};
use crate::types::affine_run::AffineRun;
use crate::types::distribution::{Distribution, IndexSpan, OwnerPiece};
use crate::types::index_list::OffsetList;
use crate::types::transfer_shape::{StridedAxis, TransferShape};

/// The number of axes that one piece may have. A block-cyclic layout needs fewer pieces with two.
#[derive(Clone, Copy)]
pub enum RunSplit {
    /// For scatters, whose index lists have a single stride.
    OneAxis,
    /// For gathers, which use strided gets.
    TwoAxes,
}

impl RunSplit {
    /// Returns the approximate number of pieces in the first `count` indices of `run`.
    pub fn estimate_transfer_count(self, distribution: &Distribution, run: AffineRun, count: usize) -> usize {
        if run.step == 0 {
            return 1;
        }
        let span = convert_run_to_span(run, count);
        match self {
            Self::OneAxis => distribution.estimate_owner_run_count(span),
            Self::TwoAxes => distribution.estimate_piece_count(span),
        }
    }
}

/// Returns the first `count` indices of `run`, which are in bounds, in ascending order.
fn convert_run_to_span(run: AffineRun, count: usize) -> IndexSpan {
    let start = run.first.min(run.get_value(count - 1)) as usize;
    IndexSpan { start, count, step: (run.step as isize).unsigned_abs() }
}

#[derive(Clone, Copy)]
struct RunAxis {
    count: usize,
    /// The distance between two elements in the owner's part, in bytes.
    byte_stride: isize,
    /// The distance between their entries in the index list. It is negative in a descending run.
    list_stride: isize,
}

impl RunAxis {
    const SINGLE: Self = Self { count: 1, byte_stride: 0, list_stride: 0 };
}

/// Strided elements of one owner in ascending address order, and their entries in the index list.
///
/// The elements are in bounds, as those of an `OwnerOffsets` are (rule `checked-indices`).
#[derive(Clone, Copy)]
pub struct OwnerRun<'a> {
    space: IndexSpace<'a>,
    owner: usize,
    first_offset: usize,
    first_list_index: usize,
    rows: RunAxis,
    columns: RunAxis,
}

/// An `OwnerRun` with one axis, in list order. Offset `i` belongs to entry `list_start + i * list_step`.
pub struct ListOrderRun<'a> {
    pub offsets: OwnerOffsets<'a>,
    pub list_start: usize,
    pub list_step: usize,
}

impl<'a> OwnerRun<'a> {
    /// Returns the entries in `list_range`, which all have `index`. Panics if it is out of bounds.
    pub fn from_repeated_index(space: IndexSpace<'a>, index: usize, list_range: Range<usize>) -> Self {
        assert!(index < space.distribution.length && !list_range.is_empty());
        let (owner, position) = space.distribution.locate(index);
        Self {
            space,
            owner,
            first_offset: position * space.element_bytes,
            first_list_index: list_range.start,
            rows: RunAxis { count: list_range.len(), byte_stride: 0, list_stride: 1 },
            columns: RunAxis::SINGLE,
        }
    }

    /// Visits the pieces of the entries in `list_range`, whose indices are `run`.
    /// Panics if `run` is uniform or out of bounds.
    #[inline]
    pub fn for_each_in_run(
        space: IndexSpace<'a>,
        run: AffineRun,
        list_range: Range<usize>,
        split: RunSplit,
        mut visit: impl FnMut(Self),
    ) {
        assert!(run.step != 0 && !list_range.is_empty() && space.contains_run(run, list_range.len()));
        let span = convert_run_to_span(run, list_range.len());
        let is_ascending = run.step as i64 > 0;
        let direction = if is_ascending { 1 } else { -1 };
        // The strides of an axis with one element are arbitrary, and may overflow.
        let create_axis = |count: usize, element_stride: usize, span_stride: usize| RunAxis {
            count,
            byte_stride: element_stride.wrapping_mul(space.element_bytes) as isize,
            list_stride: (span_stride as isize).wrapping_mul(direction),
        };
        let visit_piece = |piece: OwnerPiece| {
            let first_list_index =
                if is_ascending { list_range.start + piece.span_start } else { list_range.end - 1 - piece.span_start };
            visit(Self {
                space,
                owner: piece.owner,
                first_offset: piece.local_start * space.element_bytes,
                first_list_index,
                rows: create_axis(piece.row_count, piece.local_pitch, piece.span_pitch),
                columns: create_axis(piece.row_length, span.step, 1),
            })
        };
        match split {
            RunSplit::OneAxis => space.distribution.for_each_owner_run(span, visit_piece),
            RunSplit::TwoAxes => space.distribution.for_each_piece(span, visit_piece),
        }
    }

    pub fn get_owner(&self) -> usize {
        self.owner
    }

    pub fn get_element_count(&self) -> usize {
        self.rows.count * self.columns.count
    }

    pub fn get_first_list_index(&self) -> usize {
        self.first_list_index
    }

    /// Returns the highest list index of any element.
    pub fn compute_max_list_index(&self) -> usize {
        let compute_extent = |axis: RunAxis| (axis.count - 1) * axis.list_stride.max(0) as usize;
        self.first_list_index + compute_extent(self.rows) + compute_extent(self.columns)
    }

    /// Returns the offset of the first element.
    pub fn get_first_offset(&self) -> OwnerOffsets<'a> {
        let offsets = OffsetList::from_stride(self.first_offset, 0, 1);
        // SAFETY: `checked-indices`; a run is never empty, and its elements are in bounds.
        unsafe { OwnerOffsets::new_unchecked(self.space, self.owner, offsets) }
    }

    /// Returns the shape of a copy from the first element to the first entry, in a list of `T`.
    #[inline]
    pub fn create_get_shape<T>(&self) -> TransferShape {
        let axes = [self.rows, self.columns].map(|axis| StridedAxis {
            count: axis.count,
            destination_stride: axis.list_stride.wrapping_mul(size_of::<T>() as isize),
            source_stride: axis.byte_stride,
        });
        TransferShape::new(size_of::<T>(), &axes)
    }

    /// Panics if the run has a second axis, which only `RunSplit::TwoAxes` produces.
    pub fn to_list_order(self) -> ListOrderRun<'a> {
        assert!(self.columns.count == 1);
        let RunAxis { count, mut byte_stride, list_stride } = self.rows;
        let list_step = list_stride.unsigned_abs();
        let mut first_offset = self.first_offset;
        let mut list_start = self.first_list_index;
        if list_stride < 0 {
            first_offset += (count - 1) * byte_stride as usize;
            byte_stride = byte_stride.wrapping_neg();
            list_start -= (count - 1) * list_step;
        }
        let offsets = OffsetList::from_stride(first_offset, byte_stride, count);
        // SAFETY: `checked-indices`; these are the run's own elements, possibly reversed.
        let offsets = unsafe { OwnerOffsets::new_unchecked(self.space, self.owner, offsets) };
        ListOrderRun { offsets, list_start, list_step }
    }
}
