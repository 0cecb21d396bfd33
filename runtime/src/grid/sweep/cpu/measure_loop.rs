//! The inner loop of a reduction. A measure computes each cell's term, and a block is a box of cells in the cache.

use std::mem::MaybeUninit;

use super::cache_block::CacheBlock;
use crate::grid::sweep::stencil::Point;
use crate::types::exact_sum::TERMS_PER_BLOCK;

/// Evaluates `measure` at every cell of `block`, which must satisfy rule `block-in-bounds`. Passes the resulting terms
/// to `add_terms` in batches.
#[inline(always)]
pub unsafe fn measure_block<T: Copy, const D: usize, const FIELDS: usize, const CONSTANTS: usize>(
    block: &CacheBlock<T, D, FIELDS, CONSTANTS>,
    measure: &impl Fn(Point<D>, [T; FIELDS], [T; FIELDS], [T; CONSTANTS]) -> f64,
    add_terms: &dyn Fn(&[f64]),
) {
    let block = *block;
    let mut batch = [MaybeUninit::<f64>::uninit(); TERMS_PER_BLOCK];
    let mut batch_length = 0;
    // SAFETY: both calls pass only the first `batch_length` terms, which are initialised.
    let flush_batch = |terms: &[MaybeUninit<f64>]| add_terms(unsafe { terms.assume_init_ref() });
    block.for_each_row(
        #[inline(always)]
        |row| {
            let mut first_column = 0;
            while first_column < block.get_width() {
                let term_count = (block.get_width() - first_column).min(TERMS_PER_BLOCK - batch_length);
                // Unlike that of `batch`, this array's address never escapes, so the compiler knows that no field
                // aliases it.
                let mut terms = [MaybeUninit::<f64>::uninit(); TERMS_PER_BLOCK];
                for (index, term) in terms[..term_count].iter_mut().enumerate() {
                    // SAFETY: `block-in-bounds`; the column is less than the width.
                    let (point, before, after, constants) =
                        unsafe { block.read_cell_values(row, first_column + index) };
                    term.write(measure(point, before, after, constants));
                }
                batch[batch_length..][..term_count].copy_from_slice(&terms[..term_count]);
                first_column += term_count;
                batch_length += term_count;
                if batch_length == TERMS_PER_BLOCK {
                    flush_batch(&batch[..std::mem::take(&mut batch_length)]);
                }
            }
        },
    );
    flush_batch(&batch[..batch_length]);
}
