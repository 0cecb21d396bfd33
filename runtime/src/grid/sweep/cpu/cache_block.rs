//! `CacheBlock`, the unit of work of the inner loops: one step on one box of cells.
//!
//! Everything here is inlined into the inner loops, and is shaped so that the compiler vectorises them.
//!
//! Fields are the grids that a sweep updates, and constants those that it only reads. A tile is the larger box that
//! this rank owns. A vector is a SIMD vector, with one cell in each lane.
//!
//! Safety rule `block-in-bounds`: a `CacheBlock` was created from arguments that satisfy rule `sweep-in-bounds`, and
//! the rows and columns passed to its `unsafe` methods are inside it. The windowed loop may also load the vector of
//! slack that a tile's buffer has at each end.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use crate::grid::coordinates::Coordinates;
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::SweepBuffers;
use crate::grid::sweep::stencil::{Near, Point, StencilFn};
use crate::kernel::host::context::{Flag, Invocation};
use crate::kernel::host::unroll::{build_array, for_each_index};
use crate::util::simd::CACHE_LINE_BYTES;

/// In a row of fewer vectors, aligning them costs more than it saves.
const MIN_ALIGNED_ROW_VECTORS: usize = 4;

/// The number of cells in the widest vector, which is one cache line.
pub const fn get_lane_count<T>() -> usize {
    if size_of::<T>() < CACHE_LINE_BYTES { CACHE_LINE_BYTES / size_of::<T>() } else { 1 }
}

#[derive(Clone, Copy)]
pub struct SweepStep {
    /// The entry of `SweepBuffers::fields` that the step reads. The next entry has its results.
    pub source_buffer: usize,
    pub number: usize,
}

/// Each pointer is the address of the block's first cell in one buffer.
#[derive(Clone, Copy)]
pub struct CacheBlock<T, const D: usize, const FIELDS: usize, const CONSTANTS: usize> {
    pub inputs: [*mut T; FIELDS],
    pub outputs: [*mut T; FIELDS],
    constants: [*mut T; CONSTANTS],
    /// The strides of planes and of rows, in cells.
    strides: [isize; 2],
    extent: Extent,
    /// The offset of the first cell in each buffer.
    pub first_offset: usize,
    allocated_cell_count: usize,
    /// The position of the first cell, wrapped into the grid.
    first_position: Coordinates,
    step: usize,
}

/// One row of a block.
#[derive(Clone, Copy)]
pub struct BlockRow {
    /// This and `row` are the row's position in the grid.
    plane: isize,
    row: isize,
    /// The offset of the row's first cell from the block's first cell.
    pub offset: usize,
}

impl<T: Copy, const D: usize, const FIELDS: usize, const CONSTANTS: usize> CacheBlock<T, D, FIELDS, CONSTANTS> {
    /// `extent` must not be empty.
    #[inline(always)]
    pub fn new(buffers: &SweepBuffers, step: SweepStep, extent: &Extent) -> Self {
        let layout = &buffers.layout;
        Self {
            inputs: buffers.get_field_addresses(step.source_buffer, extent.start),
            outputs: buffers.get_field_addresses(step.source_buffer + 1, extent.start),
            constants: buffers.get_constant_addresses(extent.start),
            strides: layout.get_outer_strides(),
            extent: *extent,
            first_offset: layout.compute_offset(extent.start),
            allocated_cell_count: layout.allocated_cell_count,
            // A block lies within one period of each axis, which is at most one period from the grid.
            first_position: build_array(|axis| {
                let [index, size] = [extent.start[axis], buffers.grid_size[axis]];
                index + if index < 0 { size } else { 0 } - if index >= size { size } else { 0 }
            }),
            step: step.number,
        }
    }

    /// Returns the whole output buffer of `field`.
    ///
    /// # Safety
    ///
    /// Rule `block-in-bounds` must hold, and nothing else may access that buffer while the slice exists.
    #[inline(always)]
    pub unsafe fn get_output_buffer<'a>(&self, field: usize) -> &'a mut [T] {
        // SAFETY: `block-in-bounds`; these are the buffer's bounds, and the caller has exclusive access to it.
        unsafe { std::slice::from_raw_parts_mut(self.outputs[field].sub(self.first_offset), self.allocated_cell_count) }
    }

    /// The number of columns.
    #[inline(always)]
    pub fn get_width(&self) -> usize {
        (self.extent.end[2] - self.extent.start[2]) as usize
    }

    /// Returns the column at which a row's aligned vectors start, and their count. The loops cover the remaining
    /// columns with one overlapping vector at each end, which is faster than a scalar loop.
    #[inline(always)]
    pub fn find_aligned_vectors(&self, lane_count: usize) -> (usize, usize) {
        let first_column = if self.get_width() < MIN_ALIGNED_ROW_VECTORS * lane_count {
            0
        } else {
            // The number of cells before the first output address that is aligned to a vector.
            (self.outputs[0].addr() / size_of::<T>()).wrapping_neg() % lane_count
        };
        (first_column, self.get_width().saturating_sub(first_column) / lane_count)
    }

    #[inline(always)]
    pub fn for_each_row(&self, mut visit_row: impl FnMut(BlockRow)) {
        let start = self.first_position;
        let end: Coordinates = build_array(|axis| start[axis] + self.extent.end[axis] - self.extent.start[axis]);
        // A block has few planes, so with planes as the inner loop, the neighbouring rows are still in L1.
        for row in if D == 3 { start[1]..end[1] } else { 0..1 } {
            let mut offset = if D == 3 { (row - start[1]) * self.strides[1] } else { 0 };
            for plane in start[0]..end[0] {
                visit_row(BlockRow { plane, row, offset: offset as usize });
                offset += self.strides[0];
            }
        }
    }

    #[inline(always)]
    unsafe fn get_point(&self, row: BlockRow, column: usize) -> Point<D> {
        // SAFETY: `block-in-bounds`; the sum is a column of the grid. Knowing that lets the compiler drop bounds
        // checks.
        let column = unsafe { (self.first_position[2] as usize).unchecked_add(column) };
        Point { position: [row.plane, row.row, column as isize], step: self.step }
    }

    /// Returns the arguments of a measure for one cell: its point, its fields before and after the step, and its
    /// constants. Requires rule `block-in-bounds`.
    #[inline(always)]
    pub unsafe fn read_cell_values(
        &self,
        row: BlockRow,
        column: usize,
    ) -> (Point<D>, [T; FIELDS], [T; FIELDS], [T; CONSTANTS]) {
        // SAFETY: `block-in-bounds`; the cell is in the block.
        let read_cell = |origin: *mut T| unsafe { origin.add(row.offset + column).read() };
        let before = build_array(|field| read_cell(self.inputs[field]));
        let after = build_array(|field| read_cell(self.outputs[field]));
        // SAFETY: `block-in-bounds`; the cell is in the block.
        let point = unsafe { self.get_point(row, column) };
        (point, before, after, build_array(|constant| read_cell(self.constants[constant])))
    }

    /// Returns the next values of one cell. If `window` is given, it points to that cell in a copy of its row, from
    /// which the stencil then reads. Requires rule `block-in-bounds`.
    #[inline(always)]
    unsafe fn evaluate_stencil<R: Copy>(
        &self,
        stencil: &(impl StencilFn<T, D, R, FIELDS, CONSTANTS> + ?Sized),
        invocation: Invocation,
        row: BlockRow,
        column: usize,
        window: Option<*const T>,
    ) -> [T; FIELDS] {
        // A closure can have an attribute only as an argument, hence `identity`.
        let create_near = std::convert::identity(
            #[inline(always)]
            |origin: *mut T| {
                // SAFETY: `block-in-bounds`; the cell is in the block.
                let centre = unsafe { origin.add(row.offset + column) };
                Near {
                    centre,
                    row_centre: window.unwrap_or(centre),
                    strides: self.strides,
                    invocation,
                    borrow: PhantomData,
                }
            },
        );
        // SAFETY: `block-in-bounds`; the cell is in the block.
        let point = unsafe { self.get_point(row, column) };
        stencil(
            point,
            build_array(
                #[inline(always)]
                |field| create_near(self.inputs[field]),
            ),
            build_array(
                #[inline(always)]
                |constant| create_near(self.constants[constant]),
            ),
        )
    }

    /// Computes an inclusive range of `row`, in a loop for the loop vectoriser, and stores as many fields as there are
    /// `output_rows`. Returns false if a kernel has deferred a failure. Requires rule `block-in-bounds`, and room for
    /// the block's width at each output.
    #[inline(always)]
    pub unsafe fn update_row_segment<R: Copy>(
        &self,
        stencil: &impl StencilFn<T, D, R, FIELDS, CONSTANTS>,
        output_rows: &[*mut T],
        row: BlockRow,
        [first_column, last_column]: [usize; 2],
    ) -> bool {
        let has_failed = Flag::new(false);
        let invocation = Invocation::Deferred(&has_failed);
        // Only the checks remain of this call. From them the compiler can prove that a slice which is indexed by the
        // position is in bounds for the whole segment.
        // SAFETY: `block-in-bounds`; the segment is in the block.
        unsafe { self.evaluate_stencil(stencil, Invocation::Strict, row, last_column, None) };
        let mut column = first_column;
        while column <= last_column {
            // SAFETY: `block-in-bounds`; the segment is in the block.
            unsafe {
                let values = self.evaluate_stencil(stencil, invocation, row, column, None);
                for_each_index::<FIELDS>(
                    #[inline(always)]
                    |field| {
                        if field < output_rows.len() {
                            output_rows[field].add(column).write(values[field]);
                        }
                    },
                );
                column = column.unchecked_add(1);
            }
        }
        !has_failed.is_set()
    }

    /// Evaluates a row again, so that a failure which a kernel has deferred panics. Requires rule `block-in-bounds`.
    #[cold]
    #[inline(never)]
    pub unsafe fn report_failure<R: Copy>(&self, stencil: &dyn StencilFn<T, D, R, FIELDS, CONSTANTS>, row: BlockRow) {
        for column in 0..self.get_width() {
            // SAFETY: `block-in-bounds`; the cell is in the block.
            unsafe { self.evaluate_stencil(stencil, Invocation::Strict, row, column, None) };
        }
    }

    /// Updates one vector of the only field, as straight-line code for the SLP vectoriser. `window` is
    /// as for `evaluate_stencil`. Requires rule `block-in-bounds`.
    #[inline(always)]
    pub unsafe fn update_vector<R: Copy>(
        &self,
        stencil: &impl StencilFn<T, D, R, FIELDS, CONSTANTS>,
        invocation: Invocation,
        row: BlockRow,
        first_column: usize,
        lane_count: usize,
        window: Option<*const T>,
    ) {
        // A vector has at most `CACHE_LINE_BYTES` lanes, which is the count for cells of one byte.
        let mut results = [MaybeUninit::<T>::uninit(); CACHE_LINE_BYTES];
        // SAFETY: `block-in-bounds`; the vector is in the block, and the assembly is empty.
        unsafe {
            // This stops the compiler from also vectorising the loops around this call, which would need gathers.
            std::arch::asm!("", options(nomem, nostack, preserves_flags));
            for (lane, result) in results[..lane_count].iter_mut().enumerate() {
                let lane_window = window.map(|window| window.add(lane));
                result.write(self.evaluate_stencil(stencil, invocation, row, first_column + lane, lane_window)[0]);
            }
            self.outputs[0]
                .add(row.offset + first_column)
                .copy_from_nonoverlapping(results.as_ptr().cast(), lane_count);
        }
    }
}
