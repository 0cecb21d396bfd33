//! What higher layers can attach to collectives: an observer, and a flag that every checked barrier reduces.
//!
//! A *checked barrier* starts every collective, and verifies that all ranks of the team make the same call.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::call::CollectiveCall;

/// Identifies a checked barrier among those that can be in progress at the same time. It is equal on all ranks.
#[derive(Clone, Copy, Hash)]
pub(crate) struct BarrierRoundKey {
    pub team_key: u64,
    /// Alternates, so that a rank that has already arrived at the next barrier does not affect this one.
    pub parity: u64,
}

/// Observes one rank's collectives, on that rank's thread.
pub(crate) trait CollectiveObserver {
    /// `call` runs a checked barrier. This is called only if the job collects statistics.
    fn record_barrier(&self, call: CollectiveCall);
    /// The rank contributes `byte_count` bytes to `call`. This is called only if the job collects statistics.
    fn record_payload(&self, call: CollectiveCall, byte_count: usize);
    /// The rank is about to arrive at a checked barrier. This is called only if the job checks for races.
    fn on_barrier_arrival(&self, round: BarrierRoundKey);
    /// All ranks have arrived at that barrier. This is called only if the job checks for races.
    fn on_barrier_completion(&self, round: BarrierRoundKey);
}

/// One bit that a rank piggybacks on each checked barrier of a team, and that the barrier reduces with a logical or.
///
/// The flag is set while a counter differs from its last acknowledged value. One increment, from any thread, therefore
/// sets the flags of all teams that share the counter, and each team clears its own flag separately.
pub(crate) struct PiggybackFlag {
    counter: Arc<AtomicU64>,
    acknowledged_count: Cell<u64>,
}

impl PiggybackFlag {
    pub fn new(counter: Arc<AtomicU64>) -> Self {
        Self { counter, acknowledged_count: Cell::new(0) }
    }

    #[inline]
    pub(super) fn is_set(&self) -> bool {
        self.counter.load(Relaxed) != self.acknowledged_count.get()
    }

    /// Clears the flag, unless the counter has advanced beyond `count`.
    pub fn acknowledge_count(&self, count: u64) {
        self.acknowledged_count.set(count);
    }
}
