//! The checked barrier, which starts every collective. It verifies that all ranks make the same call, and reduces one
//! word from each rank.
//!
//! Within a node it takes about 100 ns, so its path is inlined into the caller and everything optional is `#[cold]`.
//!
//! A rank publishes the word with a *tag*, which holds a hash of its call. The `BarrierSummary` is the reduction of
//! both.

use std::sync::atomic::Ordering::Relaxed;

use super::call::CollectiveCall;
use super::context::CollectiveContext;
use super::hooks::BarrierRoundKey;
use super::reducing_barrier::{BarrierSummary, create_tag, select_first};
use crate::util::call_context;

impl CollectiveContext {
    /// Completes this rank's writes and waits for all ranks. Ends the job unless all ranks make the same `call`.
    pub fn run_checked_barrier(&self, call: CollectiveCall) -> BarrierSummary {
        self.all_reduce_word(call, 0, select_first)
    }

    /// Like `run_checked_barrier`, but does not complete writes.
    pub fn run_unflushed_barrier(&self, call: CollectiveCall) {
        self.all_reduce_word_unflushed(call, 0, select_first);
    }

    /// Like `run_checked_barrier`, and reduces every rank's `word` in an order that depends only on the topology.
    // Passing the arguments and the result through memory would make a barrier 50% slower.
    #[inline(always)]
    pub fn all_reduce_word(
        &self,
        call: CollectiveCall,
        word: u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> BarrierSummary {
        self.complete_writes(call.location);
        self.all_reduce_word_unflushed(call, word, combine)
    }

    #[inline(always)]
    fn all_reduce_word_unflushed(
        &self,
        call: CollectiveCall,
        word: u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> BarrierSummary {
        let tag = self.begin_barrier_round(call);
        let summary = call_context::with_description(
            call.describe,
            #[inline(always)]
            || self.communicator.run_reducing_barrier(tag, word, combine),
        );
        self.finish_barrier_round(call, summary)
    }

    /// Records the rank's entry into a checked barrier, and returns the tag that it must publish.
    #[inline]
    pub(super) fn begin_barrier_round(&self, call: CollectiveCall) -> u64 {
        self.assert_collectives_allowed();
        let counter = &self.communicator.barrier_counter;
        // Only this thread writes the count, so it needs no atomic increment.
        counter.barrier_count.store(counter.barrier_count.load(Relaxed) + 1, Relaxed);
        call_context::record_collective(call.format_string, counter.team_key, call.location);
        if self.collects_statistics {
            self.notify_barrier(call);
        }
        if self.checks_races {
            self.notify_barrier_arrival();
        }
        create_tag(call.digest, self.flag.is_set())
    }

    /// Returns `summary` if the ranks' calls match, and ends the job otherwise.
    #[inline(always)]
    pub fn finish_barrier_round(&self, call: CollectiveCall, summary: BarrierSummary) -> BarrierSummary {
        if !summary.has_matching_calls() {
            self.abort_on_mismatch(call);
        }
        if self.checks_races {
            self.notify_barrier_completion();
        }
        summary
    }

    #[cold]
    fn notify_barrier(&self, call: CollectiveCall) {
        self.notify_observer(|observer| observer.record_barrier(call));
    }

    #[cold]
    fn notify_barrier_arrival(&self) {
        self.notify_observer(|observer| observer.on_barrier_arrival(self.get_round_key()));
    }

    #[cold]
    fn notify_barrier_completion(&self) {
        self.notify_observer(|observer| observer.on_barrier_completion(self.get_round_key()));
    }

    fn get_round_key(&self) -> BarrierRoundKey {
        let counter = &self.communicator.barrier_counter;
        BarrierRoundKey { team_key: counter.team_key, parity: counter.barrier_count.load(Relaxed) % 2 }
    }
}
