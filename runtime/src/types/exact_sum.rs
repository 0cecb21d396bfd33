//! Sums floats without intermediate rounding, so that the result does not depend on the order of the terms.
//!
//! The accumulator is a fixed-point integer that spans the whole range of `f64`. Adding each term to it would be slow,
//! so a block of terms is first reduced to a few partial sums, with vector operations that cannot round.

use crate::util::simd::run_vectorised;

/// The number of fraction bits of an `f64`.
const FRACTION_BITS: u32 = 52;
const EXPONENT_MASK: u64 = 0x7ff;
const EXPONENT_BIAS: i64 = 1023;
const MAX_FINITE_BIASED_EXPONENT: u64 = 0x7fe;
/// The accumulator's lowest bit has the value 2^-1074, the smallest positive `f64`.
const LOWEST_BIT_EXPONENT: i64 = -1074;

/// Each digit is stored in an `i64`, so that carries can be deferred.
const DIGIT_BITS: usize = 32;
/// Enough digits for the sum of 2^64 terms of the largest `f64`.
const DIGIT_COUNT: usize = 68;
/// The 53 bits of a significand overlap at most this many digits.
const DIGITS_PER_SIGNIFICAND: usize = 3;
/// Carries are propagated once a word has more bits than this, which leaves headroom for adding accumulators.
const MAX_DEFERRED_CARRY_BITS: u32 = 46;
/// The words after the digits count the terms that are not finite.
const NAN_COUNT_INDEX: usize = DIGIT_COUNT;
const INFINITY_COUNT_INDEX: usize = DIGIT_COUNT + 1;
const NEGATIVE_INFINITY_COUNT_INDEX: usize = DIGIT_COUNT + 2;
const WORD_COUNT: usize = DIGIT_COUNT + 3;

const SIMD_LANE_COUNT: usize = 32;
/// The maximum number of terms in one call of `add_block`.
pub const TERMS_PER_BLOCK: usize = 1 << LOG2_TERMS_PER_BLOCK;
const LOG2_TERMS_PER_BLOCK: u64 = 10;
/// Each pass extracts 53 - 10 - 2 = 41 bits (see `splitter_exponent`) from a block's terms. Any remainders after the
/// last pass are added one by one.
const MAX_EXTRACTION_PASSES: usize = 6;

/// An exact sum: the digits from the least significant, and then the counts of non-finite terms. Two accumulators are
/// added by adding their words.
pub struct ExactAccumulator(pub [i64; WORD_COUNT]);

impl Default for ExactAccumulator {
    fn default() -> Self {
        Self([0; WORD_COUNT])
    }
}

/// Rounds each term to the precision that it has when added to `splitter`, and leaves the remainder in `terms`.
///
/// Returns the sum of the rounded terms, which is exact, and the bits of the largest magnitude among the remainders.
/// `terms.len()` must be a multiple of `SIMD_LANE_COUNT`.
#[inline(always)]
fn extract_high_parts(terms: &mut [f64], splitter: f64) -> (f64, u64) {
    let mut sums = [0.0; SIMD_LANE_COUNT];
    let mut max_magnitudes = [0; SIMD_LANE_COUNT];
    for chunk in terms.as_chunks_mut::<SIMD_LANE_COUNT>().0 {
        for lane in 0..SIMD_LANE_COUNT {
            let high_part = (splitter + chunk[lane]) - splitter;
            chunk[lane] -= high_part;
            sums[lane] += high_part;
            max_magnitudes[lane] = chunk[lane].abs().to_bits().max(max_magnitudes[lane]);
        }
    }
    (sums.iter().sum(), max_magnitudes.into_iter().fold(0, u64::max))
}

/// Returns 2^`exponent`, which must be a normal `f64`.
fn compute_power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + EXPONENT_BIAS) as u64) << FRACTION_BITS)
}

impl ExactAccumulator {
    fn add_term(&mut self, term: f64) {
        if !term.is_finite() {
            let counter_index = match term {
                f64::INFINITY => INFINITY_COUNT_INDEX,
                f64::NEG_INFINITY => NEGATIVE_INFINITY_COUNT_INDEX,
                _ => NAN_COUNT_INDEX,
            };
            self.0[counter_index] += 1;
            return;
        }
        let biased_exponent = ((term.to_bits() >> FRACTION_BITS) & EXPONENT_MASK) as usize;
        let fraction = term.to_bits() & ((1 << FRACTION_BITS) - 1);
        // A subnormal number has no implicit leading bit, and the scale of biased exponent 1.
        let significand = fraction | (u64::from(biased_exponent > 0) << FRACTION_BITS);
        let bit_position = biased_exponent.max(1) - 1;
        let shifted_significand = u128::from(significand) << (bit_position % DIGIT_BITS);
        let sign = term.signum() as i64;
        for index in 0..DIGITS_PER_SIGNIFICAND {
            let digit = (shifted_significand >> (DIGIT_BITS * index)) as u32;
            self.0[bit_position / DIGIT_BITS + index] += sign * i64::from(digit);
        }
    }

    /// Adds at most `TERMS_PER_BLOCK` terms, each converted by `to_f64`.
    pub fn add_block<T: Copy>(&mut self, terms: &[T], to_f64: impl Fn(T) -> f64) {
        let mut buffer = [0.0; TERMS_PER_BLOCK];
        let remainders = &mut buffer[..terms.len().next_multiple_of(SIMD_LANE_COUNT)];
        run_vectorised(
            #[inline(always)]
            || {
                // The bits of non-negative floats are ordered like their values, and those of NaN are the largest.
                let mut max_magnitude_bits = 0;
                for (remainder, &term) in remainders.iter_mut().zip(terms) {
                    *remainder = to_f64(term);
                    max_magnitude_bits = remainder.abs().to_bits().max(max_magnitude_bits);
                }
                for _ in 0..MAX_EXTRACTION_PASSES {
                    // The splitter exceeds twice the magnitude of any partial sum of the block.
                    let splitter_exponent = (max_magnitude_bits >> FRACTION_BITS) + LOG2_TERMS_PER_BLOCK + 2;
                    if max_magnitude_bits == 0 || splitter_exponent >= MAX_FINITE_BIASED_EXPONENT {
                        break;
                    }
                    let splitter = f64::from_bits(splitter_exponent << FRACTION_BITS);
                    let (high_sum, max_remainder_bits) = extract_high_parts(remainders, splitter);
                    max_magnitude_bits = max_remainder_bits;
                    self.add_term(high_sum);
                }
                if max_magnitude_bits != 0 {
                    for &remainder in remainders.iter() {
                        self.add_term(remainder);
                    }
                }
            },
        );
        let used_bits = self.0.iter().fold(0, |bits, word| bits | word.unsigned_abs());
        if used_bits >> MAX_DEFERRED_CARRY_BITS != 0 {
            self.propagate_carries();
        }
    }

    /// Normalises every digit but the last, which has the sum's sign, to `0..2^32`.
    pub fn propagate_carries(&mut self) {
        for index in 0..DIGIT_COUNT - 1 {
            self.0[index + 1] += self.0[index] >> DIGIT_BITS;
            self.0[index] &= (1 << DIGIT_BITS) - 1;
        }
    }

    /// Returns the `f64` nearest to the sum. With `is_for_f32`, returns instead an `f64` whose nearest `f32` is the
    /// one nearest to the sum.
    pub fn round_to_f64(mut self, is_for_f32: bool) -> f64 {
        // These are the counts of NaN, infinity and negative infinity.
        match self.0[DIGIT_COUNT..] {
            [0, 0, 0] => {}
            [0, _, 0] => return f64::INFINITY,
            [0, 0, _] => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        // Replace the sum with its magnitude.
        self.propagate_carries();
        let sign = if self.0[DIGIT_COUNT - 1] < 0 { -1 } else { 1 };
        for digit in &mut self.0 {
            *digit *= sign;
        }
        self.propagate_carries();

        let top_index = self.0.iter().rposition(|&digit| digit != 0).unwrap_or(0);
        let start_index = top_index.saturating_sub(DIGITS_PER_SIGNIFICAND - 1);
        let leading_digits: u128 = (0..DIGITS_PER_SIGNIFICAND)
            .map(|index| (self.0[start_index + index] as u128) << (DIGIT_BITS * index))
            .sum();

        // Truncate, and set the lowest bit if that is inexact. This rounding to odd prevents double rounding: only
        // the conversion to `f64`, or with `is_for_f32` the caller's conversion to `f32`, rounds to nearest.
        let kept_bit_count = if is_for_f32 { f64::MANTISSA_DIGITS } else { u64::BITS };
        let dropped_bit_count = (u128::BITS - leading_digits.leading_zeros()).saturating_sub(kept_bit_count);
        let is_inexact = !leading_digits.is_multiple_of(1 << dropped_bit_count)
            || self.0[..start_index].iter().any(|&digit| digit != 0);
        let significand = (leading_digits >> dropped_bit_count) as u64 | u64::from(is_inexact);

        // 2^`exponent` may be outside the normal range, so it is applied as two factors.
        let exponent = (DIGIT_BITS * start_index) as i64 + i64::from(dropped_bit_count) + LOWEST_BIT_EXPONENT;
        let first_factor = compute_power_of_two(exponent / 2);
        let second_factor = compute_power_of_two(exponent - exponent / 2);
        sign as f64 * significand as f64 * first_factor * second_factor
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn accumulate_terms(terms: &[f64]) -> ExactAccumulator {
        let mut accumulator = ExactAccumulator::default();
        for block in terms.chunks(TERMS_PER_BLOCK) {
            accumulator.add_block(block, |term| term);
        }
        accumulator
    }

    #[test]
    fn edge_cases_are_rounded_once() {
        let min_subnormal = f64::from_bits(1);
        let ulp = f64::EPSILON;
        for (terms, expected) in [
            (&[][..], 0.0),
            (&[min_subnormal, min_subnormal, -1.0, 1.0], 2.0 * min_subnormal),
            (&[f64::MAX, f64::MAX, -f64::MAX], f64::MAX),
            (&[-f64::MAX, -f64::MAX], f64::NEG_INFINITY),
            (&[1.0, ulp / 2.0], 1.0),
            (&[-1.0, -ulp / 2.0, -min_subnormal], -1.0 - ulp),
            (&[f64::INFINITY, -1.0], f64::INFINITY),
            (&[f64::NEG_INFINITY, 1.0], f64::NEG_INFINITY),
            (&[f64::INFINITY, f64::NEG_INFINITY], f64::NAN),
            (&[1.0, -f64::NAN], f64::NAN),
        ] {
            assert_eq!(accumulate_terms(terms).round_to_f64(false).to_bits(), expected.to_bits(), "{terms:?}");
        }
        let just_above_tie = accumulate_terms(&[1.0, f64::from(f32::EPSILON) / 2.0, 1e-40]);
        assert_eq!(just_above_tie.round_to_f64(true) as f32, 1.0 + f32::EPSILON);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn sum_matches_integer_arithmetic(
            significands_and_shifts in prop::collection::vec((-1_i64 << 53..1 << 53, 0..60_u32), 0..2500),
            exponent in -1000..850_i32,
        ) {
            let scale = 2_f64.powi(exponent);
            let integers: Vec<_> =
                significands_and_shifts.iter().map(|&(significand, shift)| i128::from(significand) << shift).collect();
            let terms: Vec<_> = integers.iter().map(|&integer| integer as f64 * scale).collect();
            let expected = integers.iter().sum::<i128>() as f64 * scale;
            prop_assert_eq!(accumulate_terms(&terms).round_to_f64(false), expected);
        }

        #[test]
        fn terms_of_any_magnitude_cancel_exactly(
            terms in prop::collection::vec(prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL, 2..1500),
        ) {
            let mut all_terms = terms.clone();
            all_terms.extend(terms[2..].iter().map(|term| -term));
            prop_assert_eq!(accumulate_terms(&all_terms).round_to_f64(false), terms[0] + terms[1]);
        }
    }
}
