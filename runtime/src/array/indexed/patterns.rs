//! Statistics on the uniform, affine and general runs in an array's index lists.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::types::affine_run::AffineRun;

/// The patterns in one rank's gathers and scatters on an array, from
/// [`SharedArray::patterns`](crate::SharedArray::patterns).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Patterns {
    /// The number of indices in runs that repeated one index.
    pub uniform: u64,
    /// The number of indices in evenly spaced runs, which became strided transfers.
    pub affine: u64,
    /// The number of all other indices.
    pub general: u64,
    /// The bytes of indices and values that did not have to be sent, because they were uniform or affine.
    pub bytes_saved: u64,
}

impl Patterns {
    pub(super) fn record_run(&mut self, affine: Option<AffineRun>, index_count: usize) {
        let counter = match affine {
            Some(AffineRun { step: 0, .. }) => &mut self.uniform,
            Some(_) => &mut self.affine,
            None => &mut self.general,
        };
        *counter += index_count as u64;
    }

    /// Records that `index_count` indices and `value_bytes` bytes of values did not have to be sent.
    pub(super) fn record_savings(&mut self, index_count: usize, value_bytes: usize) {
        // A request encodes an index as a `u32`.
        self.bytes_saved += (index_count * size_of::<u32>() + value_bytes) as u64;
    }
}

/// An array's running total of `Patterns`, which a rank's threads share.
#[derive(Default)]
pub struct PatternCounters([AtomicU64; 4]);

impl PatternCounters {
    pub(super) fn add(&self, Patterns { uniform, affine, general, bytes_saved }: Patterns) {
        for (counter, increment) in self.0.iter().zip([uniform, affine, general, bytes_saved]) {
            if increment > 0 {
                counter.fetch_add(increment, Relaxed);
            }
        }
    }

    pub(super) fn load(&self) -> Patterns {
        let [uniform, affine, general, bytes_saved] = self.0.each_ref().map(|counter| counter.load(Relaxed));
        Patterns { uniform, affine, general, bytes_saved }
    }
}
