//! Divides an index list into runs, and chooses the order in which they are executed.
//!
//! A *uniform* run repeats one index, an *affine* run has evenly spaced indices, and any other run is *general*.

use std::collections::VecDeque;
use std::ops::Range;

use crate::memory::Device;
use crate::segment::indexed::{CheckedIndices, IndexSpace, RunSplit};
use crate::types::affine_run::{self, AffineRun};

/// The bounds check caches this many runs. Later ones are found again, so that memory does not grow with the list.
const MAX_CACHED_RUNS: usize = 1024;
/// For the same reason, `RunOrder::OwnRunsLast` defers at most this many runs at a time.
const MAX_DEFERRED_RUNS: usize = 4096;
/// One strided transfer is assumed to cost as much as this many general indices, in host and in GPU memory.
const HOST_TRANSFER_COST: usize = 128;
const GPU_TRANSFER_COST: usize = 1024;

/// Consecutive entries of an index list.
pub struct IndexRun {
    pub list_range: Range<usize>,
    /// The indices, unless the run is general.
    pub affine: Option<AffineRun>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunOrder {
    /// Required if a later entry must overwrite an earlier entry with the same index.
    ListOrder,
    /// Defers the affine runs in the calling rank's part, so that they overlap with the transfers of the other runs.
    /// In list order, ranks with equal lists would all access the first owner at once, and then the second.
    OwnRunsLast,
}

/// A checked index list, with the runs that the check found.
pub struct IndexRuns<'a> {
    pub indices: CheckedIndices<'a>,
    cached_runs: Vec<(Range<usize>, AffineRun)>,
    /// The list index of the first run that is not in `cached_runs`.
    uncached_start: usize,
    transfer_cost: usize,
}

impl<'a> IndexRuns<'a> {
    /// Panics if an index is out of bounds, or if the number of `indices` is not `value_count`.
    #[track_caller]
    pub fn new(space: IndexSpace<'a>, indices: &'a [usize], value_count: usize, device: Device) -> Self {
        assert!(indices.len() == value_count, "there are {} indices but {value_count} values", indices.len());
        let mut cached_runs = Vec::new();
        let mut uncached_start = indices.len();
        let indices = CheckedIndices::check_and_find_runs(space, indices, |list_range, run| {
            if cached_runs.len() < MAX_CACHED_RUNS {
                cached_runs.push((list_range, run));
            } else {
                uncached_start = uncached_start.min(list_range.start);
            }
        });
        let transfer_cost = if device == Device::Gpu { GPU_TRANSFER_COST } else { HOST_TRANSFER_COST };
        Self { indices, cached_runs, uncached_start, transfer_cost }
    }

    /// Covers the whole list with runs of at most `max_length` entries. General runs are always in list order.
    ///
    /// An affine run is yielded as general if `split` would divide it into too many transfers.
    pub fn iter(&self, max_length: usize, split: RunSplit, order: RunOrder) -> impl Iterator<Item = IndexRun> {
        let mut runs = self.iter_in_list_order(max_length, split).fuse();
        let mut deferred_runs = VecDeque::new();
        std::iter::from_fn(move || {
            for run in runs.by_ref() {
                if order == RunOrder::ListOrder || !self.is_own_affine_run(&run) {
                    return Some(run);
                }
                deferred_runs.push_back(run);
                if deferred_runs.len() == MAX_DEFERRED_RUNS {
                    break;
                }
            }
            deferred_runs.pop_front()
        })
    }

    fn iter_in_list_order(&self, max_length: usize, split: RunSplit) -> impl Iterator<Item = IndexRun> {
        let indices = self.indices.as_slice();
        let uncached_start = self.uncached_start;
        let uncached_runs = affine_run::find_affine_runs(&indices[uncached_start..])
            .map(move |(range, run)| (uncached_start + range.start..uncached_start + range.end, run));
        let all_runs = self.cached_runs.iter().cloned().chain(uncached_runs);
        let profitable_runs = all_runs.filter(move |(range, run)| self.is_profitable(*run, range.len(), split));
        affine_run::insert_irregular_spans(profitable_runs, indices.len()).flat_map(move |(range, affine)| {
            range.clone().step_by(max_length).map(move |start| IndexRun {
                list_range: start..range.end.min(start + max_length),
                affine: affine.map(|run| run.skip(start - range.start)),
            })
        })
    }

    /// Whether `count` indices of `run` cost less as strided transfers than as general indices. A list that is a single
    /// transfer qualifies at any length.
    fn is_profitable(&self, run: AffineRun, count: usize, split: RunSplit) -> bool {
        let transfer_count = split.estimate_transfer_count(self.indices.get_space().distribution, run, count);
        let is_whole_list = count == self.indices.as_slice().len();
        transfer_count * self.transfer_cost <= count || (transfer_count == 1 && is_whole_list)
    }

    /// Whether `run` is affine, and starts and ends in the calling rank's part.
    fn is_own_affine_run(&self, run: &IndexRun) -> bool {
        let Some(affine) = run.affine else { return false };
        let space = self.indices.get_space();
        let is_own = |entry: usize| space.distribution.locate(affine.get_value(entry) as usize).0 == space.own_rank;
        affine.step != 0 && is_own(0) && is_own(run.list_range.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::distribution::{Distribution, Layout};

    /// Returns the start of each run of the list `0..length`, for rank 1 of 4.
    fn collect_run_starts(length: usize, max_length: usize, order: RunOrder) -> Vec<usize> {
        let distribution = Distribution::new(length, 4, Layout::Block);
        let space = IndexSpace { distribution: &distribution, element_bytes: 8, own_rank: 1 };
        let indices = Vec::from_iter(0..length);
        let runs = IndexRuns::new(space, &indices, length, Device::Host);
        runs.iter(max_length, RunSplit::OneAxis, order).map(|run| run.list_range.start).collect()
    }

    #[test]
    fn own_runs_are_deferred_only_on_request() {
        assert_eq!(collect_run_starts(4000, 1000, RunOrder::ListOrder), [0, 1000, 2000, 3000]);
        assert_eq!(collect_run_starts(4000, 1000, RunOrder::OwnRunsLast), [0, 2000, 3000, 1000]);
    }

    #[test]
    fn every_run_is_yielded_once_beyond_the_deferral_limit() {
        let length = 16 * MAX_DEFERRED_RUNS;
        let mut starts = collect_run_starts(length, 2, RunOrder::OwnRunsLast);
        starts.sort();
        assert!(starts.into_iter().eq((0..length).step_by(2)));
    }
}
