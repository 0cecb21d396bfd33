//! The collectives from which higher layers build their operations. Each forwards to the method of `CollectiveContext`
//! that has the same name, and is documented there.

use super::Rank;
use crate::collective::{BarrierSummary, CollectiveCall, ReceiveBuffer};
use crate::error::Result;
use crate::types::plain::Plain;

impl Rank {
    #[inline]
    pub(crate) fn run_checked_barrier(&self, call: CollectiveCall) -> BarrierSummary {
        self.collectives.run_checked_barrier(call)
    }

    #[inline]
    pub(crate) fn run_unflushed_barrier(&self, call: CollectiveCall) {
        self.collectives.run_unflushed_barrier(call)
    }

    #[inline(always)]
    pub(crate) fn all_reduce_word(
        &self,
        call: CollectiveCall,
        word: u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> BarrierSummary {
        self.collectives.all_reduce_word(call, word, combine)
    }

    #[inline]
    pub(crate) fn reduce_slices<T: Plain>(
        &self,
        call: CollectiveCall,
        terms: Option<&[T]>,
        results: &mut [T],
        is_ordered: bool,
        operator: impl Fn(T, T) -> T,
    ) {
        self.collectives.reduce_slices(call, terms, results, is_ordered, operator)
    }

    #[inline]
    pub(crate) fn broadcast_bytes(&self, call: CollectiveCall, root: usize, bytes: &mut [u8]) {
        self.collectives.broadcast_bytes(call, root, bytes)
    }

    #[inline]
    pub(crate) fn all_gather_checked<T: Plain>(&self, call: CollectiveCall, list: &[T]) -> Vec<Vec<T>> {
        self.collectives.all_gather_checked(call, list)
    }

    #[inline]
    pub(crate) fn run_sparse_exchange<T: Plain, Buffer: ReceiveBuffer>(
        &self,
        call: CollectiveCall,
        outgoing: &[(usize, &[T])],
    ) -> Vec<(usize, Buffer)> {
        self.collectives.run_sparse_exchange(call, outgoing)
    }

    #[inline]
    pub(crate) fn is_equal_on_all_ranks(&self, call: CollectiveCall, word: u64) -> bool {
        self.collectives.is_equal_on_all_ranks(call, word)
    }

    #[inline]
    pub(crate) fn propagate_error<T>(&self, call: CollectiveCall, result: Result<T>) -> Result<T> {
        self.collectives.propagate_error(call, result)
    }

    #[inline]
    pub(crate) fn forbid_collectives<R>(&self, context: &'static &'static str, work: impl FnOnce() -> R) -> R {
        self.collectives.forbid_collectives(context, work)
    }

    #[inline]
    pub(crate) fn run_with_team_restriction<R>(
        &self,
        restriction: Option<&'static str>,
        work: impl FnOnce() -> R,
    ) -> R {
        self.collectives.run_with_team_restriction(restriction, work)
    }
}
