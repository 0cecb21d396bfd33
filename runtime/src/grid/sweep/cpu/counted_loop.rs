//! The inner loop that suits any stencil: it has a known trip count, and none of its stores can alias a load.
//!
//! So that this holds, the loop writes only to back buffers and to scratch rows, which are copied after each row.
//!
//! A block is a box of cells that stays in the cache. Every function requires rule `block-in-bounds` of
//! `cache_block.rs`.

use std::mem::MaybeUninit;

use super::cache_block::{BlockRow, CacheBlock, get_lane_count};
use crate::grid::sweep::stencil::StencilFn;
use crate::kernel::host::unroll::build_array;
use crate::util::simd::{CACHE_LINE_BYTES, copy_non_temporal, fence_non_temporal_stores};

/// How a field's results reach its next buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum StoreMode {
    Direct,
    /// Through a scratch row, because the loop reads the buffer.
    Copied,
    /// Through a scratch row, and then by non-temporal stores, which do not read the buffer into the cache first.
    Streamed,
    /// The buffer already holds the results, so they go only to a scratch row.
    Discarded,
}

/// Where the loop stores each field's results.
pub struct OutputTargets<T, const FIELDS: usize> {
    stores: [StoreMode; FIELDS],
    /// It is empty for `StoreMode::Direct`.
    scratch_rows: [Vec<MaybeUninit<T>>; FIELDS],
}

impl<T: Copy, const FIELDS: usize> OutputTargets<T, FIELDS> {
    pub fn new(stores: [StoreMode; FIELDS]) -> Self {
        Self { stores, scratch_rows: [const { Vec::new() }; FIELDS] }
    }

    /// Returns where the first row of `block` goes, for each field.
    fn get_first_rows<const D: usize, const CONSTANTS: usize>(
        &mut self,
        block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
    ) -> [*mut T; FIELDS] {
        let mut first_rows = block.outputs;
        for ((first_row, scratch), store) in first_rows.iter_mut().zip(&mut self.scratch_rows).zip(self.stores) {
            if store != StoreMode::Direct {
                scratch.resize(scratch.len().max(block.get_width() + get_lane_count::<T>()), MaybeUninit::uninit());
                // The row has the output's position in a cache line, so that the same vectors are aligned.
                let start = first_row.addr().wrapping_sub(scratch.as_ptr().addr()) % CACHE_LINE_BYTES / size_of::<T>();
                *first_row = scratch[start..].as_mut_ptr().cast();
            }
        }
        first_rows
    }
}

/// The first and last columns of the parts of a row: its aligned vectors, and an overlapping vector at each end that
/// they leave, which is faster than a scalar loop.
struct RowSegments {
    columns: [[usize; 2]; 3],
    count: usize,
}

impl RowSegments {
    #[inline]
    fn new(width: usize, lane_count: usize, (aligned_start, vector_count): (usize, usize)) -> Self {
        if width < lane_count {
            return Self { columns: [[0, width - 1]; 3], count: 1 };
        }
        let aligned_end = aligned_start + vector_count * lane_count;
        let mut columns = [[0, lane_count - 1]; 3];
        let aligned_index = usize::from(aligned_start > 0);
        columns[aligned_index] = [aligned_start, aligned_end - 1];
        columns[aligned_index + 1] = [width - lane_count, width - 1];
        Self { columns, count: aligned_index + 1 + usize::from(aligned_end < width) }
    }
}

/// A local of this type makes the compiler align the stack frame, and so the vectors that it spills.
#[repr(align(64))]
struct VectorAligned(MaybeUninit<u8>);

/// Defines `update_row`. A `&mut` slice is `noalias` only as a function's parameter, so each listed field gets a
/// parameter for its output. A sweep with more fields is still correct, but does not vectorise.
macro_rules! define_update_row {
    ($($output:ident $field:literal)*) => {
        /// Computes `row` into `output_rows`, which have room for it, and which the stencil does not read. Returns
        /// false if a kernel has deferred a failure.
        #[inline(always)]
        unsafe fn update_row<T: Copy, const D: usize, R: Copy, const FIELDS: usize, const CONSTANTS: usize>(
            block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
            stencil: &impl StencilFn<T, D, R, FIELDS, CONSTANTS>,
            row: BlockRow,
            segments: &[[usize; 2]],
            output_rows: &[*mut T; FIELDS],
        ) -> bool {
            // Anything else in this function could capture an output's address, which would defeat `noalias`.
            #[cfg_attr(
                vectorises,
                multiversion::multiversion(
                    targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2+fma"),
                    attrs(inline(never))
                )
            )]
            #[allow(clippy::too_many_arguments)]
            unsafe fn run_with_noalias_outputs<
                T: Copy,
                const D: usize,
                R: Copy,
                const FIELDS: usize,
                const CONSTANTS: usize,
                F: StencilFn<T, D, R, FIELDS, CONSTANTS>,
            >(
                block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
                stencil: &F,
                row: BlockRow,
                segments: &[[usize; 2]],
                output_rows: &[*mut T; FIELDS],
                $($output: &mut [MaybeUninit<T>],)*
            ) -> bool {
                std::hint::black_box(&VectorAligned(MaybeUninit::uninit()).0);
                let mut output_rows = *output_rows;
                $(if const { $field < FIELDS } {
                    output_rows[$field] = $output.as_mut_ptr().cast();
                })*
                let mut has_succeeded = true;
                for &columns in segments {
                    // SAFETY: `block-in-bounds`; the outputs have the same addresses as before.
                    has_succeeded &= unsafe { block.update_row_segment(stencil, &output_rows, row, columns) };
                }
                has_succeeded
            }
            // SAFETY: `block-in-bounds`; each field has its own output row.
            unsafe {
                $(let $output = if const { $field < FIELDS } {
                    std::slice::from_raw_parts_mut(output_rows[$field].cast(), block.get_width())
                } else {
                    &mut []
                };)*
                run_with_noalias_outputs(block, stencil, row, segments, output_rows, $($output),*)
            }
        }
    };
}
define_update_row! {
    output_0 0 output_1 1 output_2 2 output_3 3 output_4 4 output_5 5 output_6 6 output_7 7 output_8 8 output_9 9
    output_10 10 output_11 11 output_12 12 output_13 13 output_14 14 output_15 15 output_16 16 output_17 17
    output_18 18 output_19 19 output_20 20 output_21 21 output_22 22 output_23 23 output_24 24 output_25 25
    output_26 26 output_27 27 output_28 28 output_29 29 output_30 30 output_31 31
}

pub unsafe fn run_counted_loop<T, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize, F>(
    block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
    targets: &mut OutputTargets<T, FIELDS>,
    stencil: &F,
) where
    T: Copy,
    R: Copy,
    F: StencilFn<T, D, R, FIELDS, CONSTANTS>,
{
    let width = block.get_width();
    let lane_count = get_lane_count::<T>();
    let segments = RowSegments::new(width, lane_count, block.find_aligned_vectors(lane_count));
    let first_rows = targets.get_first_rows(block);
    let stores = targets.stores;
    // A scratch row is reused for every row.
    let offset_masks = stores.map(|store| if store == StoreMode::Direct { usize::MAX } else { 0 });
    let has_row_copies = stores.iter().any(|store| matches!(store, StoreMode::Copied | StoreMode::Streamed));
    block.for_each_row(
        #[inline(always)]
        // SAFETY: `block-in-bounds`; every segment ends before column `width`, and every output has room for a row.
        |row| unsafe {
            let output_rows = build_array(|field| first_rows[field].add(row.offset & offset_masks[field]));
            if !update_row(block, stencil, row, &segments.columns[..segments.count], &output_rows) {
                block.report_failure(stencil, row);
            }
            for field in 0..if has_row_copies { FIELDS } else { 0 } {
                let destination = block.outputs[field].add(row.offset);
                match stores[field] {
                    StoreMode::Copied => destination.copy_from_nonoverlapping(first_rows[field], width),
                    StoreMode::Streamed => {
                        copy_non_temporal(destination.cast(), first_rows[field].cast(), width * size_of::<T>())
                    }
                    StoreMode::Direct | StoreMode::Discarded => {}
                }
            }
        },
    );
    if stores.contains(&StoreMode::Streamed) {
        fence_non_temporal_stores();
    }
}
