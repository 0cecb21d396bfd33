//! Applies a reduction operator element by element.
//!
//! `earlier` holds the operands from lower ranks, and `later` those from higher ranks.

use crate::memory::huge_page_vec::copy_bytes_to_vec;
use crate::memory::raw_access::copy_slice;
use crate::types::plain::{Plain, as_bytes};

/// `combine_slices` with a fixed operator. Its arguments are `results`, `earlier` and `later`.
pub(super) type CombineFn<'a, T> = &'a dyn Fn(&mut [T], Option<&[T]>, Option<&[T]>);

/// Sets `results[i]` to `operator(earlier[i], later[i])`. An operand that is `None` is `results` itself.
#[inline(always)]
pub(super) fn combine_slices<T: Plain>(
    results: &mut [T],
    earlier: Option<&[T]>,
    later: Option<&[T]>,
    operator: &impl Fn(T, T) -> T,
) {
    match (earlier, later) {
        (Some(earlier), Some(later)) => {
            for (result, (&left, &right)) in results.iter_mut().zip(earlier.iter().zip(later)) {
                *result = operator(left, right);
            }
        }
        (None, Some(later)) => {
            for (result, &right) in results.iter_mut().zip(later) {
                *result = operator(*result, right);
            }
        }
        (Some(earlier), None) => {
            for (result, &left) in results.iter_mut().zip(earlier) {
                *result = operator(left, *result);
            }
        }
        (None, None) => unreachable!("at least one operand comes from another rank"),
    }
}

/// Combines the elements in `later` into those in `earlier`. They are copied only if they are not aligned for `T`.
pub(super) fn combine_bytes<T: Plain>(earlier: &mut [u8], later: &[u8], combine: CombineFn<T>) {
    // SAFETY: `plain-data`; any bytes are a value of `T`, and a value has no padding.
    let aligned_parts = unsafe { (earlier.align_to_mut::<T>(), later.align_to::<T>()) };
    if let (([], results, []), ([], terms, [])) = aligned_parts {
        combine(results, None, Some(terms));
        return;
    }
    let mut results = copy_bytes_to_vec(earlier);
    combine(&mut results, None, Some(&copy_bytes_to_vec(later)));
    copy_slice(earlier, as_bytes(&results));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::plain::as_bytes_mut;

    #[test]
    fn bytes_are_combined_at_any_alignment() {
        const BYTE_COUNT: usize = 2 * size_of::<u64>();
        let subtract: CombineFn<u64> =
            &|results, earlier, later| combine_slices(results, earlier, later, &u64::wrapping_sub);
        for (earlier_offset, later_offset) in [(0, 0), (1, 0), (0, 3), (5, 5)] {
            let mut earlier_storage = [0_u64; 3];
            let mut later_storage = [0_u64; 3];
            let earlier = &mut as_bytes_mut(&mut earlier_storage)[earlier_offset..][..BYTE_COUNT];
            let later = &mut as_bytes_mut(&mut later_storage)[later_offset..][..BYTE_COUNT];
            earlier.copy_from_slice(as_bytes(&[1000_u64, 50]));
            later.copy_from_slice(as_bytes(&[1_u64, 20]));
            combine_bytes(earlier, later, subtract);
            assert_eq!(earlier, as_bytes(&[999_u64, 30]));
        }
    }
}
