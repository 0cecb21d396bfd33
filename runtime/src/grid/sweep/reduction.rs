//! Reductions over all cells at selected steps of a sweep.
//!
//! Partial results are integers, so the order of the cells cannot affect them: a sum is an exact fixed-point number,
//! and an extremum is a key with the same order as the floats. Ranks combine them only when the sweep ends.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::collective::{CollectiveCall, call};
use crate::rank::Rank;
use crate::types::exact_sum::{ExactAccumulator, TERMS_PER_BLOCK};
use crate::util::simd::run_vectorised;

/// The maximum number of steps whose sums are stored at full size at one time.
const MAX_DENSE_SUMS: usize = 256;

/// How a [sweep](crate::Plan) combines one term from each cell. The result is NaN if any term is NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The maximum.
    Max,
    /// The minimum.
    Min,
    /// The exact sum, rounded once.
    Sum,
}

/// One rank's state for one reduction.
pub struct ReductionState<'a> {
    pub operation: Reduction,
    /// Returns whether the reduction is computed at a given step.
    pub is_active_at: Box<dyn Fn(usize) -> bool + 'a>,
    results: &'a mut Vec<f64>,
    /// For `Max` and `Min`, the maximum key of each step so far.
    max_keys: RefCell<BTreeMap<usize, i64>>,
    /// For `Sum`.
    sums: RefCell<StepSums>,
}

/// The partial sum of each step. Older sums are compressed, to limit the memory of a long sweep.
#[derive(Default)]
struct StepSums {
    dense: BTreeMap<usize, ExactAccumulator>,
    /// The index and value of each nonzero word of an accumulator.
    sparse: BTreeMap<usize, Box<[(usize, i64)]>>,
}

impl StepSums {
    /// Removes and returns the sum of `step`, which is zero if it has no terms.
    fn take_sum(&mut self, step: usize) -> ExactAccumulator {
        let mut sum = self.dense.remove(&step).unwrap_or_default();
        if let Some(nonzero_words) = self.sparse.remove(&step) {
            for (index, word) in nonzero_words {
                sum.0[index] = word;
            }
        }
        sum
    }

    fn get_sum_mut(&mut self, step: usize) -> &mut ExactAccumulator {
        if !self.dense.contains_key(&step) {
            if self.dense.len() == MAX_DENSE_SUMS
                && let Some((oldest_step, ExactAccumulator(words))) = self.dense.pop_first()
            {
                let nonzero_words = words.into_iter().enumerate().filter(|&(_, word)| word != 0).collect();
                self.sparse.insert(oldest_step, nonzero_words);
            }
            let sum = self.take_sum(step);
            self.dense.insert(step, sum);
        }
        self.dense.entry(step).or_default()
    }
}

/// Converts between a float's bits and an integer key with the same order. It is its own inverse.
#[inline(always)]
fn convert_ordered_bits(bits: i64) -> i64 {
    // A negative float decreases as its magnitude bits increase, so those bits are inverted.
    bits ^ (bits >> 63 & i64::MAX)
}

impl<'a> ReductionState<'a> {
    pub fn new(operation: Reduction, is_active_at: Box<dyn Fn(usize) -> bool + 'a>, results: &'a mut Vec<f64>) -> Self {
        Self { operation, is_active_at, results, max_keys: RefCell::default(), sums: RefCell::default() }
    }

    /// The factor that turns this extremum into a maximum: `min(x)` is `-max(-x)`.
    pub fn get_sign(&self) -> f64 {
        if self.operation == Reduction::Min { -1.0 } else { 1.0 }
    }

    /// Accumulates `terms` into the partial result of `step`.
    pub fn add_terms(&self, step: usize, terms: &[f64]) {
        if self.operation == Reduction::Sum {
            let mut sums = self.sums.borrow_mut();
            let sum = sums.get_sum_mut(step);
            for block in terms.chunks(TERMS_PER_BLOCK) {
                sum.add_block(block, |term| term);
            }
            return;
        }
        let sign = self.get_sign();
        // `i64::MAX` is the key of a NaN, so a NaN is the maximum.
        let compute_key =
            |&term: &f64| if term.is_nan() { i64::MAX } else { convert_ordered_bits((sign * term).to_bits() as i64) };
        let max_key = run_vectorised(
            #[inline(always)]
            || terms.iter().map(compute_key).fold(i64::MIN, i64::max),
        );
        self.max_keys.borrow_mut().entry(step).and_modify(|key| *key = max_key.max(*key)).or_insert(max_key);
    }

    /// Appends the result of each active step in `steps` to `results`, on every rank. Collective.
    #[track_caller]
    pub fn all_reduce_results(self, rank: &Rank, steps: Range<usize>) {
        let active_steps: Vec<_> = steps.filter(|&step| (self.is_active_at)(step)).collect();
        let call = call!("reduction at the steps {:.200}", format!("{active_steps:?}"));
        match self.operation {
            Reduction::Sum => self.all_reduce_sums(rank, call, &active_steps),
            Reduction::Max | Reduction::Min => self.all_reduce_extrema(rank, call, &active_steps),
        }
    }

    #[track_caller]
    fn all_reduce_sums(self, rank: &Rank, call: CollectiveCall, steps: &[usize]) {
        let mut sums = self.sums.into_inner();
        for batch in steps.chunks(MAX_DENSE_SUMS) {
            let mut words_by_step = Vec::with_capacity(batch.len());
            for &step in batch {
                let mut sum = sums.take_sum(step);
                sum.propagate_carries();
                words_by_step.push(sum.0);
            }
            // The reduction is in place (`None`), and integer addition needs no rank order (`false`).
            rank.reduce_slices(call, None, words_by_step.as_flattened_mut(), false, i64::wrapping_add);
            // `false` selects rounding for an `f64` result, not an `f32`.
            self.results.extend(words_by_step.into_iter().map(|words| ExactAccumulator(words).round_to_f64(false)));
        }
    }

    #[track_caller]
    fn all_reduce_extrema(self, rank: &Rank, call: CollectiveCall, steps: &[usize]) {
        let sign = self.get_sign();
        let max_keys = self.max_keys.into_inner();
        let identity_key = convert_ordered_bits(f64::NEG_INFINITY.to_bits() as i64);
        let mut keys: Vec<_> = steps.iter().map(|step| max_keys.get(step).copied().unwrap_or(identity_key)).collect();
        // In place and unordered, as for sums.
        rank.reduce_slices(call, None, &mut keys, false, i64::max);
        // Adding 0.0 turns -0.0 into 0.0, because the GPU's comparison does not distinguish them.
        self.results.extend(keys.into_iter().map(|key| sign * f64::from_bits(convert_ordered_bits(key) as u64) + 0.0));
    }
}
