//! Selects the algorithm and the chunk size of each collective, from the payload size and the team's topology.
//!
//! The ranks that run an algorithm together must select the same one. Every input is therefore equal on those ranks: a
//! `TeamShape`, or a size that the checked barrier compares or reduces.
//!
//! A *team* is a group of ranks, like an MPI communicator. A *node* is the ranks that share memory, and its *leader* is
//! its first rank. A *mailbox* is a rank's staging buffer in that memory. The *checked barrier* starts every
//! collective: it verifies that all ranks make the same call, and reduces one `u64` word from each. A *term* is one
//! rank's input to a reduction.

use crate::job::MAILBOX_BYTES;

/// A leader combines the eager payloads of all ranks of its node, so this limits their total size.
const MAX_EAGER_BYTES: usize = 16 << 10;
/// Up to this total size of a node's terms, every rank combines all of them, which saves a barrier round.
const MAX_REDUNDANT_REDUCE_BYTES: usize = 16 << 10;
/// A smaller payload does not repay the extra steps of recursive halving.
const MIN_RECURSIVE_HALVING_BYTES: usize = 32 << 10;
/// Forwarding lists saves messages but copies each list more often, which costs more from this size on.
const MIN_DIRECT_ALL_GATHER_BYTES: usize = 256 << 10;
/// The largest alignment of an element that is reduced inside a mailbox.
const MAX_MAILBOX_ELEMENT_ALIGNMENT: usize = 256;

/// The largest message of a pipelined broadcast.
pub(super) const BROADCAST_CHUNK_BYTES: usize = 1 << 20;
/// This many bytes stay in the cache between their arrival from the network and their reduction.
const REDUCE_MESSAGE_BYTES: usize = 256 << 10;
/// Limits how many times larger than `REDUCE_MESSAGE_BYTES` the chunks of an internode reduction are.
const MAX_REDUCE_CHUNK_SCALE: usize = 16;
/// The total size of the terms that `ReduceAlgorithm::AllGather` collects at a time.
const GATHERED_TERMS_BYTES: usize = 4 << 20;

/// The properties of a team's topology that are the same on all its ranks.
#[derive(Clone, Copy, Debug)]
pub(super) struct TeamShape {
    pub rank_count: usize,
    pub node_count: usize,
    pub max_ranks_per_node: usize,
    /// Whether listing the ranks node by node gives them in rank order.
    pub has_consecutive_ranks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BroadcastAlgorithm {
    /// The payload is the word of the checked barrier.
    BarrierWord,
    /// The payload is appended to the messages of the checked barrier.
    Eager,
    /// Chunks pass through the mailboxes within nodes, and along a binomial tree between nodes.
    Pipelined,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReduceAlgorithm {
    /// There is nothing to combine, so the ranks only run the checked barrier.
    BarrierOnly,
    /// Every rank gathers all terms and combines them in rank order. This supports any element type and topology.
    AllGather,
    /// The terms are appended to the messages of the checked barrier.
    Eager,
    /// An `IntranodeReduceAlgorithm`, followed by an `InternodeReduceAlgorithm` between the leaders.
    Hierarchical,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum IntranodeReduceAlgorithm {
    /// Two ranks swap their mailboxes.
    Pairwise,
    /// Every rank combines all terms, in one barrier round.
    Redundant,
    /// Every rank combines one share and then collects the other shares, in two barrier rounds.
    ReduceScatter,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum InternodeReduceAlgorithm {
    /// Two leaders exchange the whole payload.
    RecursiveDoubling,
    /// Two leaders each reduce one half of the payload, and finally exchange the reduced halves.
    RecursiveHalving,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AllGatherAlgorithm {
    /// Leaders forward their nodes' lists by recursive doubling, and the ranks of a node share one received copy.
    Hierarchical,
    /// Every rank sends its list to every other rank.
    Direct,
}

/// The arguments of a reduction that affect its algorithm.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReduceParameters {
    pub element_bytes: usize,
    pub element_alignment: usize,
    pub element_count: usize,
    /// Whether the terms must be combined in rank order.
    pub is_ordered: bool,
}

impl TeamShape {
    /// Whether the payload can be appended to the barrier's network messages, which a team on one node does not send.
    fn fits_eager_protocol(self, payload_bytes: usize) -> bool {
        self.node_count > 1 && payload_bytes * self.max_ranks_per_node <= MAX_EAGER_BYTES
    }
}

#[inline]
pub(super) fn select_broadcast(team: TeamShape, payload_bytes: usize) -> BroadcastAlgorithm {
    if payload_bytes <= size_of::<u64>() {
        BroadcastAlgorithm::BarrierWord
    } else if team.fits_eager_protocol(payload_bytes) {
        BroadcastAlgorithm::Eager
    } else {
        BroadcastAlgorithm::Pipelined
    }
}

#[inline]
pub(super) fn select_reduce(team: TeamShape, parameters: ReduceParameters) -> ReduceAlgorithm {
    let ReduceParameters { element_bytes, element_alignment, element_count, is_ordered } = parameters;
    let payload_bytes = element_count * element_bytes;
    let fits_mailbox = element_bytes <= MAILBOX_BYTES && element_alignment <= MAX_MAILBOX_ELEMENT_ALIGNMENT;
    if payload_bytes == 0 || team.rank_count == 1 {
        ReduceAlgorithm::BarrierOnly
    } else if !fits_mailbox || (is_ordered && !team.has_consecutive_ranks) {
        ReduceAlgorithm::AllGather
    } else if team.fits_eager_protocol(payload_bytes) {
        ReduceAlgorithm::Eager
    } else {
        ReduceAlgorithm::Hierarchical
    }
}

/// Selects the algorithm for one chunk, on a node that has at least two ranks. `Pairwise` is selected for all chunks or
/// for none.
#[inline]
pub(super) fn select_intranode_reduce(local_rank_count: usize, chunk_bytes: usize) -> IntranodeReduceAlgorithm {
    if local_rank_count == 2 {
        IntranodeReduceAlgorithm::Pairwise
    } else if local_rank_count * chunk_bytes <= MAX_REDUNDANT_REDUCE_BYTES {
        IntranodeReduceAlgorithm::Redundant
    } else {
        IntranodeReduceAlgorithm::ReduceScatter
    }
}

/// Selects the algorithm for a leader's next step. `exchange_count` is the number of its remaining pairwise exchanges,
/// including that step. Halving the last exchange would save nothing.
#[inline]
pub(super) fn select_internode_reduce(exchange_count: usize, payload_bytes: usize) -> InternodeReduceAlgorithm {
    if exchange_count > 1 && payload_bytes >= MIN_RECURSIVE_HALVING_BYTES {
        InternodeReduceAlgorithm::RecursiveHalving
    } else {
        InternodeReduceAlgorithm::RecursiveDoubling
    }
}

/// `max_list_bytes` is the size of the longest list of any rank.
#[inline]
pub(super) fn select_all_gather(team: TeamShape, max_list_bytes: usize) -> AllGatherAlgorithm {
    if team.node_count > 1 && team.max_ranks_per_node == 1 && max_list_bytes >= MIN_DIRECT_ALL_GATHER_BYTES {
        AllGatherAlgorithm::Direct
    } else {
        AllGatherAlgorithm::Hierarchical
    }
}

/// The elements in each chunk of an internode reduction. After halving, the last exchange has about
/// `REDUCE_MESSAGE_BYTES`.
#[inline]
pub(super) fn compute_internode_reduce_chunk_length(team: TeamShape, element_bytes: usize) -> usize {
    REDUCE_MESSAGE_BYTES * (team.node_count / 2).clamp(1, MAX_REDUCE_CHUNK_SCALE) / element_bytes
}

/// The elements that each rank contributes to each chunk of `ReduceAlgorithm::AllGather`.
#[inline]
pub(super) fn compute_gathered_reduce_chunk_length(team: TeamShape, element_bytes: usize) -> usize {
    GATHERED_TERMS_BYTES.div_ceil(team.rank_count * element_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_team(node_count: usize, ranks_per_node: usize) -> TeamShape {
        TeamShape {
            rank_count: node_count * ranks_per_node,
            node_count,
            max_ranks_per_node: ranks_per_node,
            has_consecutive_ranks: true,
        }
    }

    fn describe_u64_reduction(element_count: usize) -> ReduceParameters {
        ReduceParameters { element_bytes: 8, element_alignment: 8, element_count, is_ordered: false }
    }

    #[test]
    fn broadcast_is_eager_only_for_small_internode_payloads() {
        use BroadcastAlgorithm::*;
        for (team, payload_bytes, expected) in [
            (create_team(1, 4), 0, BarrierWord),
            (create_team(2, 4), 8, BarrierWord),
            (create_team(1, 4), 9, Pipelined),
            (create_team(2, 4), 9, Eager),
            (create_team(2, 4), 4096, Eager),
            (create_team(2, 4), 4097, Pipelined),
            (create_team(8, 1), 16384, Eager),
            (create_team(8, 1), 16385, Pipelined),
        ] {
            assert_eq!(select_broadcast(team, payload_bytes), expected, "{team:?}, {payload_bytes} bytes");
        }
    }

    #[test]
    fn reduce_depends_on_size_element_type_and_rank_order() {
        use ReduceAlgorithm::*;
        let scalar = describe_u64_reduction(1);
        let ordered = ReduceParameters { is_ordered: true, ..scalar };
        let interleaved_team = TeamShape { has_consecutive_ranks: false, ..create_team(2, 2) };
        for (team, parameters, expected) in [
            (create_team(1, 1), scalar, BarrierOnly),
            (create_team(2, 2), describe_u64_reduction(0), BarrierOnly),
            (create_team(2, 2), ReduceParameters { element_bytes: 0, ..scalar }, BarrierOnly),
            (create_team(1, 2), scalar, Hierarchical),
            (create_team(2, 2), describe_u64_reduction(1024), Eager),
            (create_team(2, 2), describe_u64_reduction(1025), Hierarchical),
            (create_team(2, 2), ordered, Eager),
            (interleaved_team, scalar, Eager),
            (interleaved_team, ordered, AllGather),
            (create_team(1, 2), ReduceParameters { element_bytes: MAILBOX_BYTES, ..scalar }, Hierarchical),
            (create_team(1, 2), ReduceParameters { element_bytes: MAILBOX_BYTES + 8, ..scalar }, AllGather),
            (create_team(2, 2), ReduceParameters { element_bytes: 256, element_alignment: 256, ..scalar }, Eager),
            (create_team(2, 2), ReduceParameters { element_bytes: 512, element_alignment: 512, ..scalar }, AllGather),
        ] {
            assert_eq!(select_reduce(team, parameters), expected, "{team:?}, {parameters:?}");
        }
    }

    #[test]
    fn intranode_reduce_scatters_large_chunks() {
        use IntranodeReduceAlgorithm::*;
        assert_eq!(select_intranode_reduce(2, 8), Pairwise);
        assert_eq!(select_intranode_reduce(2, MAILBOX_BYTES), Pairwise);
        assert_eq!(select_intranode_reduce(4, 4096), Redundant);
        assert_eq!(select_intranode_reduce(4, 4097), ReduceScatter);
    }

    #[test]
    fn internode_reduce_halves_large_payloads_before_the_last_exchange() {
        use InternodeReduceAlgorithm::*;
        assert_eq!(select_internode_reduce(2, 32768), RecursiveHalving);
        assert_eq!(select_internode_reduce(2, 32767), RecursiveDoubling);
        assert_eq!(select_internode_reduce(1, 1 << 20), RecursiveDoubling);
        assert_eq!(select_internode_reduce(0, 1 << 20), RecursiveDoubling);
    }

    #[test]
    fn all_gather_is_direct_only_for_long_lists_without_shared_memory() {
        use AllGatherAlgorithm::*;
        assert_eq!(select_all_gather(create_team(4, 1), 256 << 10), Direct);
        assert_eq!(select_all_gather(create_team(4, 1), (256 << 10) - 1), Hierarchical);
        assert_eq!(select_all_gather(create_team(4, 2), 1 << 20), Hierarchical);
        assert_eq!(select_all_gather(create_team(1, 1), 1 << 20), Hierarchical);
    }

    #[test]
    fn chunk_lengths_scale_with_the_team_and_are_never_zero() {
        assert_eq!(compute_internode_reduce_chunk_length(create_team(3, 1), 8), 32 << 10);
        assert_eq!(compute_internode_reduce_chunk_length(create_team(8, 1), 8), 128 << 10);
        assert_eq!(compute_internode_reduce_chunk_length(create_team(100, 1), 8), 512 << 10);
        assert_eq!(compute_internode_reduce_chunk_length(create_team(2, 1), MAILBOX_BYTES), 2);
        assert_eq!(compute_gathered_reduce_chunk_length(create_team(2, 2), 8), 128 << 10);
        assert_eq!(compute_gathered_reduce_chunk_length(create_team(2, 2), 8 << 20), 1);
    }
}
