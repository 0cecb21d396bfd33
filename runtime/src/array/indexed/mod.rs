//! Gathers and scatters: accesses to the array element at each index of a list.
//!
//! One engine serves `gather`, the one-sided `scatter`, the `collective_scatter`, and the GPU proxy:
//!
//! 1. `index_runs` checks the list's bounds once, and divides it into uniform, affine and general runs, which
//!    `patterns` counts.
//! 2. The primitives of `crate::segment::indexed` split each run, or each batch of general indices, by owner.
//! 3. `scatter_encoder` makes index lists of the writes, and `fetch_batch` runs the requests that return values.
//!
//! A uniform run of the list repeats one index, an affine run has evenly spaced indices, and all other indices are
//! general. The GPU proxy is the host thread that executes requests for kernels.

pub(crate) mod collective_scatter;
mod fetch_batch;
mod gather;
mod index_runs;
pub(crate) mod patterns;
mod scatter;
mod scatter_encoder;

pub(crate) use fetch_batch::FetchBatch;

use super::element::Shared;
use super::shared_array::SharedArray;
use crate::segment::indexed::IndexTarget;
use crate::util::call_context::record_caller;
use index_runs::IndexRuns;
use patterns::Patterns;

impl<T: Shared> SharedArray<T> {
    /// Returns the patterns that this rank's gathers and scatters on the array have found in their index lists. Local.
    pub fn patterns(&self) -> Patterns {
        self.pattern_counters.load()
    }

    /// Panics if an index is out of bounds, or if the number of `indices` is not `value_count`.
    #[track_caller]
    fn check_indices<'a>(&'a self, indices: &'a [usize], value_count: usize) -> IndexRuns<'a> {
        record_caller();
        IndexRuns::new(
            IndexTarget::from_window(&self.window).get_space(),
            indices,
            value_count,
            self.segment().device(),
        )
    }
}
