//! Finds affine runs: ranges of a slice whose values form an arithmetic progression, which two numbers describe.
//!
//! Values are compared by their bits, as wrapping integers of their own width. The ranges between runs are irregular.
//! A *span* is either kind of range. A *word* is a value's bits, zero-extended to a `u64`.

use std::ops::Range;

use super::plain::{Plain, to_word};
use crate::util::simd::{prefetch_ahead, run_vectorised};

/// A slice is probed in chunks of this many values, so every run of twice this length is found. Handling a shorter
/// run separately would cost more than it saves.
const PROBE_CHUNK_LENGTH: usize = 128;
/// A slice that is shorter than a chunk is probed as a whole, if it has at least this many values.
const MIN_RUN_LENGTH: usize = 4;
/// An irregular span ends after this many values, so that they are still cached when the caller processes them.
const MAX_IRREGULAR_SPAN_LENGTH: usize = 2048;
/// The vectorised comparison checks for a mismatch once per this many values.
const COMPARISON_BLOCK_LENGTH: usize = 64;

/// The sequence of words `first + index * step`, with wrapping arithmetic. It is constant if `step` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AffineRun {
    pub first: u64,
    pub step: u64,
}

/// A range of a slice, with its affine run, or with `None` if the range is irregular.
pub type ValueSpan = (Range<usize>, Option<AffineRun>);

/// Returns zero if and only if `value` equals `word` truncated to the size of `T`.
#[inline(always)]
fn compute_word_mismatch<T: Plain>(word: u64, value: T) -> u64 {
    let unused_bit_count = 64 - 8 * size_of::<T>().min(8);
    (word ^ to_word(value)) << unused_bit_count
}

impl AffineRun {
    #[inline(always)]
    pub fn get_value(self, index: usize) -> u64 {
        self.first.wrapping_add(self.step.wrapping_mul(index as u64))
    }

    /// Returns the sequence without its first `count` values.
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self { first: self.get_value(count), ..self }
    }

    /// Returns zero if and only if `value` matches the sequence at `index`.
    #[inline(always)]
    fn compute_mismatch<T: Plain>(self, index: usize, value: T) -> u64 {
        compute_word_mismatch(self.get_value(index), value)
    }

    /// Returns the length of the longest prefix of `values` that matches the sequence.
    fn count_matching_prefix<T: Plain>(self, values: &[T]) -> usize {
        let matching_block_count = run_vectorised(
            #[inline(always)]
            || {
                let (blocks, _) = values.as_chunks::<COMPARISON_BLOCK_LENGTH>();
                let increments: [u64; COMPARISON_BLOCK_LENGTH] =
                    std::array::from_fn(|index| self.step.wrapping_mul(index as u64));
                for (block_index, block) in blocks.iter().enumerate() {
                    prefetch_ahead(block);
                    let first_word = self.get_value(COMPARISON_BLOCK_LENGTH * block_index);
                    let mut mismatch_bits = 0;
                    for (&value, &increment) in block.iter().zip(&increments) {
                        mismatch_bits |= compute_word_mismatch(first_word.wrapping_add(increment), value);
                    }
                    if mismatch_bits != 0 {
                        return block_index;
                    }
                }
                blocks.len()
            },
        );
        (COMPARISON_BLOCK_LENGTH * matching_block_count..values.len())
            .find(|&index| self.compute_mismatch(index, values[index]) != 0)
            .unwrap_or(values.len())
    }
}

/// Returns the first run that covers one of the probe chunks that begin in `start..end`. The run is extended in both
/// directions, but not before `start`.
#[inline]
fn find_next_run<T: Plain>(values: &[T], start: usize, end: usize) -> Option<(Range<usize>, AffineRun)> {
    let chunk_length = PROBE_CHUNK_LENGTH.min(values.len());
    if chunk_length < MIN_RUN_LENGTH || !matches!(size_of::<T>(), 1 | 2 | 4 | 8) {
        return None;
    }
    for chunk_start in (start..end.min(values.len() - chunk_length + 1)).step_by(PROBE_CHUNK_LENGTH) {
        let first = to_word(values[chunk_start]);
        let run = AffineRun { first, step: to_word(values[chunk_start + 1]).wrapping_sub(first) };
        // The next two values are already cached, and reject nearly every irregular chunk.
        if run.compute_mismatch(2, values[chunk_start + 2]) | run.compute_mismatch(3, values[chunk_start + 3]) != 0
            || run.compute_mismatch(chunk_length - 1, values[chunk_start + chunk_length - 1]) != 0
        {
            continue;
        }
        let forward_length = run.count_matching_prefix(&values[chunk_start..]);
        if forward_length >= chunk_length {
            // Indices wrap, so a negated distance addresses the sequence before its first value.
            let backward_length = (1..=chunk_start - start)
                .take_while(|&distance| {
                    run.compute_mismatch(distance.wrapping_neg(), values[chunk_start - distance]) == 0
                })
                .count();
            let range = chunk_start - backward_length..chunk_start + forward_length;
            return Some((range, run.skip(backward_length.wrapping_neg())));
        }
    }
    None
}

/// Splits `values` into consecutive affine runs and irregular spans.
pub fn split_into_spans<T: Plain>(values: &[T]) -> impl Iterator<Item = ValueSpan> {
    let mut start = 0;
    // A run that has been found, and follows the irregular span that was returned last.
    let mut pending_run = None;
    std::iter::from_fn(move || {
        let end = values.len().min(start + MAX_IRREGULAR_SPAN_LENGTH);
        let (range, run) = match pending_run.take().or_else(|| find_next_run(values, start, end)) {
            Some((run_range, run)) if run_range.start == start => (run_range, Some(run)),
            Some((run_range, run)) => {
                let irregular_range = start..run_range.start;
                pending_run = Some((run_range, run));
                (irregular_range, None)
            }
            None => (start..end, None),
        };
        start = range.end;
        if range.is_empty() { None } else { Some((range, run)) }
    })
}

/// Returns the affine runs of `values`, in order.
pub fn find_affine_runs<T: Plain>(values: &[T]) -> impl Iterator<Item = (Range<usize>, AffineRun)> {
    split_into_spans(values).filter_map(|(range, run)| Some((range, run?)))
}

/// Returns the ordered `runs` of a slice of `length` values, interleaved with the irregular spans that they omit.
pub fn insert_irregular_spans(
    runs: impl Iterator<Item = (Range<usize>, AffineRun)>,
    length: usize,
) -> impl Iterator<Item = ValueSpan> {
    let mut runs = runs.peekable();
    let mut start = 0;
    std::iter::from_fn(move || {
        let (range, run) = match runs.next_if(|(run_range, _)| run_range.start == start) {
            Some((run_range, run)) => (run_range, Some(run)),
            None => {
                let end = runs.peek().map_or(length, |(run_range, _)| run_range.start);
                (start..end, None)
            }
        };
        start = range.end;
        if range.is_empty() { None } else { Some((range, run)) }
    })
}

/// Returns the affine run that covers all of `values`, if there is one.
pub fn find_covering_run<T: Plain>(values: &[T]) -> Option<AffineRun> {
    // The range `0..1` probes only the first chunk, which a covering run must include.
    let (range, run) = find_next_run(values, 0, 1)?;
    if range.len() == values.len() { Some(run) } else { None }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::types::plain::from_word;

    /// A part of a test's input. Its values are pseudo-random if it has no `step`.
    #[derive(Debug)]
    struct InputSpan {
        first: u64,
        step: Option<u64>,
        length: usize,
    }

    impl InputSpan {
        fn get_word(&self, index: usize) -> u64 {
            match self.step {
                Some(step) => AffineRun { first: self.first, step }.get_value(index),
                None => (self.first ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(index as u32),
            }
        }
    }

    fn generate_input_span() -> impl Strategy<Value = InputSpan> {
        let step = prop_oneof![Just(0), Just(1), Just(u64::MAX), Just(1 << 63), any::<u64>()];
        let length = prop_oneof![0..4_usize, 0..600_usize, 2000..2200_usize];
        (any::<u64>(), prop::option::of(step), length).prop_map(|(first, step, length)| InputSpan {
            first,
            step,
            length,
        })
    }

    fn check_round_trip<T: Plain>(input_spans: &[InputSpan]) -> Result<(), TestCaseError> {
        let mut values = Vec::<T>::new();
        for span in input_spans {
            values.extend((0..span.length).map(|index| from_word::<T>(span.get_word(index))));
        }

        let mut rebuilt_values = Vec::new();
        let mut affine_value_count = 0;
        for (range, run) in insert_irregular_spans(find_affine_runs(&values), values.len()) {
            prop_assert_eq!(range.start, rebuilt_values.len());
            if let Some(run) = run {
                affine_value_count += range.len();
                rebuilt_values.extend((0..range.len()).map(|index| from_word::<T>(run.get_value(index))));
            } else {
                rebuilt_values.extend_from_slice(&values[range]);
            }
        }
        prop_assert!(rebuilt_values.into_iter().map(to_word).eq(values.into_iter().map(to_word)));

        let long_runs = input_spans.iter().filter(|span| span.step.is_some() && span.length >= 3 * PROBE_CHUNK_LENGTH);
        prop_assert!(affine_value_count >= long_runs.map(|span| span.length - PROBE_CHUNK_LENGTH).sum());
        Ok(())
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn spans_rebuild_the_values_and_include_every_long_run(
            input_spans in prop::collection::vec(generate_input_span(), 0..6),
        ) {
            check_round_trip::<u8>(&input_spans)?;
            check_round_trip::<f32>(&input_spans)?;
            check_round_trip::<u64>(&input_spans)?;
        }
    }

    #[test]
    fn floats_are_compared_by_their_bits() {
        assert_eq!(find_covering_run(&[0.0, 0.0, 0.0, -0.0, 0.0_f64]), None);
        assert_eq!(find_covering_run(&[f64::NAN; 5]), Some(AffineRun { first: f64::NAN.to_bits(), step: 0 }));
    }
}
