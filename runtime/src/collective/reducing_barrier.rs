//! A barrier over all nodes of a team, which compares the ranks' tags and reduces one word from each rank.
//!
//! From the lowest bits up, a tag holds the round number, the piggybacked flag, and the digest of the collective call.
//!
//! The flag is a bit that is reduced with a logical or, and the digest is a hash that must be equal on all ranks. A
//! *node* is the ranks that share memory, and its *leader* is its first rank.

use super::communicator::Communicator;
use super::shm_barrier::{ROUND_MASK, ShmBarrier};
use crate::types::plain::record;

const FLAG_BIT: u64 = ROUND_MASK + 1;

#[inline]
pub(super) fn create_tag(call_digest: u64, is_flag_set: bool) -> u64 {
    let flag = if is_flag_set { FLAG_BIT } else { 0 };
    (call_digest & !(ROUND_MASK | FLAG_BIT)) | flag
}

/// The reduction operator whose result is the first rank's word.
#[inline]
pub(crate) fn select_first(first: u64, _second: u64) -> u64 {
    first
}

record! {
    /// The reduction of the tags and words that a group of consecutive ranks contributed to a barrier.
    pub(crate) struct BarrierSummary {
        /// The tag of the group's first rank.
        tag: u64,
        /// The bits in which the tag of any other rank differs from `tag`.
        tag_differences: u64,
        pub word: u64,
    }
}

impl BarrierSummary {
    /// Summarises a complete round of one node's ranks, in local rank order.
    #[inline]
    pub(super) fn from_barrier(barrier: ShmBarrier, combine: impl Fn(u64, u64) -> u64) -> Self {
        let read_slot = |local_rank| Self {
            tag: barrier.get_tag(local_rank),
            tag_differences: 0,
            word: barrier.get_word(local_rank),
        };
        (1..barrier.slots.len())
            .fold(read_slot(0), |summary, local_rank| summary.merge(read_slot(local_rank), &combine))
    }

    /// Merges in the summary of the group of ranks that follows this one.
    #[inline]
    pub(super) fn merge(self, later: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let tag_differences = self.tag_differences | later.tag_differences | (self.tag ^ later.tag);
        Self { tag: self.tag, tag_differences, word: combine(self.word, later.word) }
    }

    #[inline]
    pub fn has_matching_calls(self) -> bool {
        self.tag_differences & !FLAG_BIT == 0
    }

    /// Whether any rank's `PiggybackFlag` was set.
    #[inline]
    pub fn is_any_flag_set(self) -> bool {
        (self.tag | self.tag_differences) & FLAG_BIT != 0
    }
}

impl Communicator {
    /// Waits for all ranks of the team, and returns the summary of their tags and words.
    #[inline(always)]
    pub(super) fn run_reducing_barrier(
        &self,
        tag: u64,
        word: u64,
        combine: impl Fn(u64, u64) -> u64,
    ) -> BarrierSummary {
        let node_summary = BarrierSummary::from_barrier(self.run_node_barrier(tag, word, || {}), &combine);
        if self.spans_nodes { self.reduce_summary_internode(node_summary, &combine) } else { node_summary }
    }

    #[inline(never)]
    fn reduce_summary_internode(
        &self,
        node_summary: BarrierSummary,
        combine: &dyn Fn(u64, u64) -> u64,
    ) -> BarrierSummary {
        let mut message = vec![node_summary];
        self.merge_internode(&mut message, |earlier, later| earlier[0] = earlier[0].merge(later[0], combine));
        if self.get_local_rank_count() == 1 { message[0] } else { self.broadcast_summary_intranode(message[0]) }
    }

    /// Returns the leader's `summary` on all ranks of the node. The result does not include the call's digest.
    pub(super) fn broadcast_summary_intranode(&self, summary: BarrierSummary) -> BarrierSummary {
        // The tag field carries the differences, with the first rank's flag merged in so that `is_any_flag_set` still
        // holds. The leader has local rank 0.
        let tag = summary.tag_differences | (summary.tag & FLAG_BIT);
        let barrier = self.run_node_barrier(tag, summary.word, || {});
        BarrierSummary { tag: 0, tag_differences: barrier.get_tag(0), word: barrier.get_word(0) }
    }
}
