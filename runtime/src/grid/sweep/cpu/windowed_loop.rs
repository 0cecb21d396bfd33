//! An inner loop with straight-line code for each vector, for a stencil on a single grid.
//!
//! With AVX-512 it keeps a sliding window of three aligned vectors of the row in registers, so that a cell's neighbours
//! in the row come from shuffles and not from loads across cache lines. With narrower vectors, shuffles cost more than
//! those loads. It is a third faster than the counted loop for the stencils that the compiler vectorises in it, and far
//! slower for others.
//!
//! A block is a box of cells that stays in the cache, and a lane is one cell of a SIMD vector. Every function requires
//! rule `block-in-bounds` of `cache_block.rs`.

use multiversion::multiversion;
use multiversion::target::target_cfg_f;

use super::cache_block::{CacheBlock, get_lane_count};
use super::counted_loop::{OutputTargets, run_counted_loop};
use crate::grid::sweep::stencil::StencilFn;
use crate::kernel::host::context::{Flag, Invocation};

/// One cache line, in a type that the compiler keeps in a register.
#[cfg(target_arch = "x86_64")]
type SimdRegister = std::arch::x86_64::__m512d;
#[cfg(not(target_arch = "x86_64"))]
type SimdRegister = [u64; 8];

/// Like `run_counted_loop`. It also requires a single field with `StoreMode::Direct`, no constants, a cell size that
/// divides the vector size, and a radius of at most one vector.
pub unsafe fn run_windowed_loop<T, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize, F>(
    block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
    targets: &mut OutputTargets<T, FIELDS>,
    stencil: &F,
) where
    T: Copy,
    R: Copy,
    F: StencilFn<T, D, R, FIELDS, CONSTANTS>,
{
    // SAFETY: `block-in-bounds`; the step does not read the output buffer.
    unsafe {
        if block.get_width() < get_lane_count::<T>() / 4 {
            run_counted_loop(block, targets, stencil)
        } else if !update_rows_windowed(block.get_output_buffer(0), block, stencil) {
            block.for_each_row(|row| block.report_failure(stencil, row));
        }
    }
}

/// `block` must be at least a quarter of a cache line wide. `output` is a parameter so that it is `noalias`.
/// Returns false if a kernel has deferred a failure.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2+fma"))]
unsafe fn update_rows_windowed<
    T: Copy,
    const D: usize,
    R: Copy,
    const FIELDS: usize,
    const CONSTANTS: usize,
    F: StencilFn<T, D, R, FIELDS, CONSTANTS>,
>(
    output: &mut [T],
    block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
    stencil: &F,
) -> bool {
    let has_failed = Flag::new(false);
    let invocation = Invocation::Deferred(&has_failed);
    const HAS_AVX512: bool = target_cfg_f!(target_feature = "avx512f");
    let mut block = *block;
    block.outputs[0] = output.as_mut_ptr().wrapping_add(block.first_offset);
    // Without AVX-512, a vector is half a cache line.
    let lane_count = get_lane_count::<T>() / if HAS_AVX512 { 1 } else { 2 };
    let width = block.get_width();
    let (aligned_start, vector_count) = block.find_aligned_vectors(lane_count);
    if width < lane_count {
        // Narrow rows use vectors of a quarter of a cache line, of which the last may overlap the previous one.
        let narrow_lane_count = get_lane_count::<T>() / 4;
        block.for_each_row(
            #[inline(always)]
            |row| {
                for vector in 0..width.div_ceil(narrow_lane_count) {
                    let column = (vector * narrow_lane_count).min(width - narrow_lane_count);
                    // SAFETY: `block-in-bounds`; the vector ends at or before column `width`.
                    unsafe { block.update_vector(stencil, invocation, row, column, narrow_lane_count, None) }
                }
            },
        );
        return !has_failed.is_set();
    }
    block.for_each_row(
        #[inline(always)]
        // SAFETY: `block-in-bounds`; every vector ends at or before column `width`, and a window extends one vector
        // further.
        |row| unsafe {
            if aligned_start > 0 {
                block.update_vector(stencil, invocation, row, 0, lane_count, None);
            }
            if HAS_AVX512 {
                let source = block.inputs[0].add(row.offset + aligned_start).cast::<SimdRegister>();
                let mut previous = source.sub(1).read_unaligned();
                let mut current = source.read_unaligned();
                for vector in 0..vector_count {
                    let window = [previous, current, source.add(vector + 1).read_unaligned()];
                    let column = aligned_start + vector * lane_count;
                    block.update_vector(
                        stencil,
                        invocation,
                        row,
                        column,
                        lane_count,
                        Some(window.as_ptr().add(1).cast()),
                    );
                    previous = window[1];
                    current = window[2];
                }
            } else {
                for pair in 0..vector_count / 2 {
                    let column = aligned_start + 2 * pair * lane_count;
                    // With one address for both vectors, the compiler finds the cells that both load.
                    let first_cell = block.inputs[0].add(row.offset + column).cast_const();
                    block.update_vector(stencil, invocation, row, column, lane_count, Some(first_cell));
                    let window = Some(first_cell.add(lane_count));
                    block.update_vector(stencil, invocation, row, column + lane_count, lane_count, window);
                }
                if vector_count % 2 == 1 {
                    let column = aligned_start + (vector_count - 1) * lane_count;
                    block.update_vector(stencil, invocation, row, column, lane_count, None);
                }
            }
            if aligned_start + vector_count * lane_count < width {
                block.update_vector(stencil, invocation, row, width - lane_count, lane_count, None);
            }
        },
    );
    !has_failed.is_set()
}
