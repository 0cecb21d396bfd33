//! Encodes the indices and values of a scatter as index lists that each have one owner.
//!
//! Uniform and affine runs of indices become a stride, and those of values become a first value and a step.
//!
//! A uniform run of the list repeats one index, an affine run has evenly spaced indices, and all other indices are
//! general. General indices are collected in a batch, which is sorted into a bucket for each owner.

use std::ops::Range;

use super::index_runs::IndexRun;
use super::patterns::Patterns;
use crate::memory::raw_access::AtomicOp;
use crate::memory::scratch::ScratchBuffer;
use crate::segment::indexed::{
    CheckedIndices, ListOrderRun, OwnerBatch, OwnerOffsets, OwnerRun, RunSplit, compute_batch_length,
};
use crate::types::affine_run::{self, AffineRun};
use crate::types::index_list::ValueList;
use crate::types::plain::{Number, NumberClass, Plain, as_bytes};

/// An affine run among other values must save this many bytes, because it splits their list into three.
const MIN_SAVED_BYTES: usize = 1024;
/// The fixed cost of an index list, in entries.
const LIST_OVERHEAD_ENTRIES: usize = 16;

/// How several values for one element combine.
#[derive(Clone, Copy)]
pub struct CombinePolicy<V> {
    /// Whether they must be applied in list order.
    pub is_ordered: bool,
    /// Returns one value that has exactly the effect of the given values, if such a function exists.
    pub merge: Option<fn(&[V]) -> V>,
}

impl<V: Number> CombinePolicy<V> {
    /// Returns the policy of `AtomicOp::ALL[OP]`.
    pub fn for_reduction<const OP: usize>() -> Self {
        if V::CLASS == NumberClass::Float {
            // Merging floats would change their rounding.
            return Self { is_ordered: false, merge: None };
        }
        let merge =
            |values: &[V]| values[1..].iter().fold(values[0], |merged, &value| AtomicOp::ALL[OP].apply(merged, value));
        Self { is_ordered: false, merge: Some(merge) }
    }
}

/// The consumer of the encoded index lists, whose values have the type `V`.
pub trait ScatterSink<V> {
    /// Whether a list for `owner` is transmitted, so that compressing it saves time.
    fn is_remote(&self, owner: usize) -> bool;

    fn submit_list(&mut self, offsets: OwnerOffsets, values: ValueList);
}

/// Compresses lists of values on their way to a sink, and counts the savings.
pub struct ScatterOutput<S> {
    pub sink: S,
    pub patterns: Patterns,
}

impl<S> ScatterOutput<S> {
    /// Submits `values`. For a remote owner, their long affine runs become separate, compressed lists.
    fn submit_values<V: Plain>(&mut self, offsets: OwnerOffsets, values: &[V])
    where
        S: ScatterSink<V>,
    {
        if !self.sink.is_remote(offsets.get_owner()) {
            return self.sink.submit_list(offsets, ValueList::Explicit(as_bytes(values)));
        }
        let profitable_runs = affine_run::find_affine_runs(values)
            .filter(|(range, _)| range.len() * size_of::<V>() >= MIN_SAVED_BYTES || range.len() == values.len());
        for (range, affine) in affine_run::insert_irregular_spans(profitable_runs, values.len()) {
            let span_offsets = offsets.slice(range.clone());
            match affine {
                Some(run) => self.submit_affine_values(span_offsets, run),
                None => self.sink.submit_list(span_offsets, ValueList::Explicit(as_bytes(&values[range]))),
            }
        }
    }

    fn submit_affine_values<V>(&mut self, offsets: OwnerOffsets, values: AffineRun)
    where
        S: ScatterSink<V>,
    {
        if self.sink.is_remote(offsets.get_owner()) {
            self.patterns.record_savings(0, offsets.get_count() * size_of::<V>());
        }
        self.sink.submit_list(offsets, ValueList::Affine(values));
    }

    /// Submits `values` at strided `offsets`. They stand for `entry_count` entries, which is more if they were merged.
    fn submit_strided<V: Plain>(&mut self, offsets: OwnerOffsets, values: &[V], entry_count: usize)
    where
        S: ScatterSink<V>,
    {
        if self.sink.is_remote(offsets.get_owner()) {
            self.patterns.record_savings(entry_count, (entry_count - values.len()) * size_of::<V>());
        }
        self.submit_values(offsets, values);
    }
}

pub struct ScatterEncoder<'a, V, S> {
    indices: CheckedIndices<'a>,
    values: &'a [V],
    policy: CombinePolicy<V>,
    /// No run may be longer than this.
    pub max_batch_length: usize,
    batch: OwnerBatch<'a>,
    /// Holds the values of one list, if they are not consecutive in `values`.
    value_buffer: ScratchBuffer,
    pub output: ScatterOutput<S>,
}

impl<'a, V: Plain, S: ScatterSink<V>> ScatterEncoder<'a, V, S> {
    pub fn new(indices: CheckedIndices<'a>, values: &'a [V], policy: CombinePolicy<V>, sink: S) -> Self {
        Self {
            indices,
            values,
            policy,
            max_batch_length: compute_batch_length::<V>(indices.get_space()),
            batch: OwnerBatch::new(indices.get_space()),
            value_buffer: ScratchBuffer::default(),
            output: ScatterOutput { sink, patterns: Patterns::default() },
        }
    }

    /// Encodes the next run of the list. A general run stays in the batch until that is full or flushed.
    pub fn push_run(&mut self, IndexRun { list_range, mut affine }: IndexRun) {
        // An ordered affine run must follow the pending batch, which may cost a list for every owner.
        let pending_list_count = self.batch.len().min(self.indices.get_space().distribution.rank_count);
        if self.policy.is_ordered && list_range.len() < LIST_OVERHEAD_ENTRIES * pending_list_count {
            affine = None;
        }
        let must_follow_batch = self.policy.is_ordered && affine.is_some();
        if must_follow_batch || !self.batch.has_capacity(&list_range, self.max_batch_length) {
            self.flush();
        }
        self.output.patterns.record_run(affine, list_range.len());
        match affine {
            None => self.batch.push(self.indices.slice(list_range.clone()), list_range.start),
            Some(AffineRun { first, step: 0 }) => self.submit_uniform_run(first as usize, list_range),
            Some(run) => self.submit_affine_run(run, list_range),
        }
    }

    fn submit_uniform_run(&mut self, index: usize, list_range: Range<usize>) {
        let values = &self.values[list_range.clone()];
        let owner_run = OwnerRun::from_repeated_index(self.indices.get_space(), index, list_range);
        match self.policy.merge {
            Some(merge) => self.output.submit_strided(owner_run.get_first_offset(), &[merge(values)], values.len()),
            None => self.output.submit_strided(owner_run.to_list_order().offsets, values, values.len()),
        }
    }

    fn submit_affine_run(&mut self, run: AffineRun, list_range: Range<usize>) {
        let list_values = self.values;
        OwnerRun::for_each_in_run(self.indices.get_space(), run, list_range, RunSplit::OneAxis, |owner_run| {
            let ListOrderRun { offsets, list_start, list_step } = owner_run.to_list_order();
            let count = offsets.get_count();
            let values = if list_step == 1 {
                &list_values[list_start..][..count]
            } else {
                self.value_buffer.fill_from_iter((0..count).map(|entry| list_values[list_start + entry * list_step]))
            };
            self.output.submit_strided(offsets, values, count);
        });
    }

    /// Submits the pending batch of general indices.
    pub fn flush(&mut self) {
        if self.batch.is_empty() {
            return;
        }
        if let Some(run) = affine_run::find_covering_run(&self.values[self.batch.get_list_range()])
            && run.step == 0
        {
            // Equal values need no permutation.
            self.batch.sort_offsets_only();
            for bucket in self.batch.iter_buckets() {
                self.output.submit_affine_values(bucket.offsets, run);
            }
        } else {
            self.batch.sort();
            for bucket in self.batch.iter_buckets() {
                self.output.submit_values(bucket.offsets, bucket.pack_values(self.values, &mut self.value_buffer));
            }
        }
        self.batch.clear();
    }
}
