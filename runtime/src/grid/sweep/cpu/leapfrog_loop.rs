//! The inner loop of a scheme with two time levels, such as the wave equation, which needs no scratch rows.
//!
//! The first half of the fields are computed, and the second half inherit their buffers. Each result overwrites the
//! corresponding field of the second half. The loop reads and writes that buffer through one `noalias` parameter, so
//! the compiler sees that only a cell's own value is overwritten.
//!
//! A block is a box of cells that stays in the cache. Every function requires rule `block-in-bounds` of
//! `cache_block.rs`.

use super::cache_block::{BlockRow, CacheBlock};
use super::counted_loop::OutputTargets;
use crate::grid::sweep::stencil::StencilFn;

pub const MAX_LEAPFROG_FIELDS: usize = 6;

/// Like `run_counted_loop`. For each `field` of the first half, `block.outputs[field]` must be the input of
/// `FIELDS / 2 + field`. The stencil must not fail because of a cell's value, which could no longer be reported.
pub unsafe fn run_leapfrog_loop<T, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize, F>(
    block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
    _: &mut OutputTargets<T, FIELDS>,
    stencil: &F,
) where
    T: Copy,
    R: Copy,
    F: StencilFn<T, D, R, FIELDS, CONSTANTS>,
{
    assert!((0..FIELDS / 2).all(|field| block.outputs[field] == block.inputs[FIELDS / 2 + field]));
    block.for_each_row(
        #[inline(always)]
        // SAFETY: `block-in-bounds`; the row is in the block, and only this call accesses the output buffers.
        |row| unsafe {
            let get_buffer = |field: usize| if field < FIELDS / 2 { block.get_output_buffer(field) } else { &mut [] };
            if !update_in_place(block, stencil, row, get_buffer(0), get_buffer(1), get_buffer(2)) {
                block.report_failure(stencil, row);
            }
        },
    );
}

/// Updates `row` in the whole output buffers of the first half of the fields. Returns false if a
/// kernel has deferred a failure.
#[cfg_attr(
    vectorises,
    multiversion::multiversion(
        targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2+fma"),
        attrs(inline(never))
    )
)]
unsafe fn update_in_place<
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
    buffer_0: &mut [T],
    buffer_1: &mut [T],
    buffer_2: &mut [T],
) -> bool {
    let mut block = *block;
    let mut output_rows = block.outputs;
    let buffers = [buffer_0.as_mut_ptr(), buffer_1.as_mut_ptr(), buffer_2.as_mut_ptr()];
    // SAFETY: `block-in-bounds`; the pointers have the same addresses as before.
    unsafe {
        for field in 0..FIELDS / 2 {
            let first_cell = buffers[field].add(block.first_offset);
            block.inputs[FIELDS / 2 + field] = first_cell;
            output_rows[field] = first_cell.add(row.offset);
        }
        // A cell cannot be updated twice, so the row ends in a scalar loop and not in an overlapping vector.
        block.update_row_segment(stencil, &output_rows[..FIELDS / 2], row, [0, block.get_width() - 1])
    }
}
