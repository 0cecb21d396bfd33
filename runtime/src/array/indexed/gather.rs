//! Gathers: reads of the element at each index of a list.
//!
//! A uniform run is one get, and an affine run is a strided get for each owner. General indices are read directly if
//! the whole array is mapped. Otherwise they are batched, and one batch's responses are in flight while the next is
//! sorted.
//!
//! A uniform run of the list repeats one index, an affine run has evenly spaced indices, and all other indices are
//! general. An array is mapped if plain loads can access it.

use std::cell::Cell;
use std::ops::Range;

use super::fetch_batch::FetchBatch;
use super::index_runs::{IndexRun, RunOrder};
use super::patterns::Patterns;
use crate::array::element::Shared;
use crate::array::shared_array::SharedArray;
use crate::memory::huge_page_vec;
use crate::segment::indexed::{
    CheckedIndices, IndexTarget, OwnerBatch, OwnerRun, PendingGets, RunSplit, compute_batch_length,
};
use crate::types::affine_run::AffineRun;
use crate::types::transfer_shape::StridedBlock;

impl<T: Shared> SharedArray<T> {
    /// Reads the elements at `indices`. Panics if one is out of range. One-sided.
    #[track_caller]
    pub fn gather(&self, indices: &[usize]) -> Vec<T> {
        let mut values = huge_page_vec::allocate_zeroed(indices.len());
        self.gather_into(indices, &mut values);
        values
    }

    /// Reads the element at each index into `values`. One-sided. It panics as [`scatter`](Self::scatter) does.
    #[track_caller]
    pub fn gather_into(&self, indices: &[usize], values: &mut [T]) {
        let runs = self.check_indices(indices, values.len());
        let target = IndexTarget::from_window(&self.window);
        let order = if target.is_fully_mapped() { RunOrder::ListOrder } else { RunOrder::OwnRunsLast };
        // Responses arrive in some entries while this thread writes others.
        let destination = Cell::from_mut(values).as_slice_of_cells();
        target.run_gets(destination, |gets| {
            let mut gather = GatherPipeline::new(target, runs.indices, destination);
            for run in runs.iter(gather.max_batch_length, RunSplit::TwoAxes, order) {
                gather.start_run(run, gets);
            }
            gather.complete(gets);
            self.pattern_counters.add(gather.patterns);
        });
    }
}

struct GatherPipeline<'a, T> {
    target: IndexTarget<'a, T>,
    indices: CheckedIndices<'a>,
    destination: &'a [Cell<T>],
    max_batch_length: usize,
    filling_batch: FetchBatch<'a, T>,
    in_flight_batch: FetchBatch<'a, T>,
    /// Ranges of `destination` that are to be filled with their first entry, once that has arrived.
    uniform_ranges: Vec<Range<usize>>,
    patterns: Patterns,
}

impl<'a, T: Shared> GatherPipeline<'a, T> {
    #[inline]
    fn new(target: IndexTarget<'a, T>, indices: CheckedIndices<'a>, destination: &'a [Cell<T>]) -> Self {
        let create_batch = || FetchBatch::new(target, OwnerBatch::new(target.get_space()), destination);
        Self {
            target,
            indices,
            destination,
            max_batch_length: compute_batch_length::<T>(target.get_space()),
            filling_batch: create_batch(),
            in_flight_batch: create_batch(),
            uniform_ranges: Vec::new(),
            patterns: Patterns::default(),
        }
    }

    fn start_run(&mut self, IndexRun { list_range, affine }: IndexRun, gets: &mut PendingGets<T>) {
        if !self.filling_batch.indices.has_capacity(&list_range, self.max_batch_length) {
            self.start_batch();
        }
        self.patterns.record_run(affine, list_range.len());
        let indices = self.indices.slice(list_range.clone());
        match affine {
            None if self.target.is_fully_mapped() => self.target.gather_mapped(indices, &self.destination[list_range]),
            None => self.filling_batch.indices.push(indices, list_range.start),
            Some(AffineRun { first, step: 0 }) => self.start_uniform_run(first as usize, list_range, gets),
            Some(run) => self.start_affine_run(run, list_range, gets),
        }
    }

    fn start_uniform_run(&mut self, index: usize, list_range: Range<usize>, gets: &mut PendingGets<T>) {
        if self.uniform_ranges.len() >= self.max_batch_length {
            self.complete_gets(gets);
        }
        let first_entry = list_range.start..list_range.start + 1;
        let owner_run = OwnerRun::from_repeated_index(self.target.get_space(), index, first_entry);
        gets.start_get(&owner_run);
        if self.target.is_remote(owner_run.get_owner()) {
            let omitted_count = list_range.len() - 1;
            self.patterns.record_savings(omitted_count, omitted_count * size_of::<T>());
        }
        self.uniform_ranges.push(list_range);
    }

    fn start_affine_run(&mut self, run: AffineRun, list_range: Range<usize>, gets: &mut PendingGets<T>) {
        OwnerRun::for_each_in_run(self.target.get_space(), run, list_range, RunSplit::TwoAxes, |owner_run| {
            gets.start_get(&owner_run);
            if self.target.is_remote(owner_run.get_owner()) {
                self.patterns.record_savings(owner_run.get_element_count(), 0);
            }
        });
    }

    /// Starts the requests of the batch that has been filled, and then completes the previous batch.
    fn start_batch(&mut self) {
        self.filling_batch.start_gather(StridedBlock::from_element_size(size_of::<T>()));
        self.in_flight_batch.complete();
        std::mem::swap(&mut self.filling_batch, &mut self.in_flight_batch);
    }

    fn complete_gets(&mut self, gets: &mut PendingGets<T>) {
        gets.wait_all();
        for list_range in self.uniform_ranges.drain(..) {
            let entries = &self.destination[list_range];
            let value = entries[0].get();
            for entry in entries {
                entry.set(value);
            }
        }
    }

    fn complete(&mut self, gets: &mut PendingGets<T>) {
        if !self.filling_batch.indices.is_empty() {
            self.start_batch();
        }
        self.complete_gets(gets);
        if !self.in_flight_batch.indices.is_empty() {
            self.in_flight_batch.complete();
        }
    }
}
