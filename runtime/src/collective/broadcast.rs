//! Broadcast of a byte buffer whose length all ranks know.
//!
//! A *node* is the ranks that share memory, and its *leader* has local rank 0. The *checked barrier* starts every
//! collective: it verifies that all ranks make the same call, and reduces one `u64` word from each.

use super::algorithm::{self, BROADCAST_CHUNK_BYTES, BroadcastAlgorithm};
use super::call::CollectiveCall;
use super::context::CollectiveContext;
use super::eager::PayloadMerge;
use super::intranode::IntranodeCollective;

impl CollectiveContext {
    /// Copies `bytes` from rank `root` to all other ranks.
    pub fn broadcast_bytes(&self, call: CollectiveCall, root: usize, bytes: &mut [u8]) {
        let is_root = self.communicator.team_rank == root;
        self.record_payload(call, if is_root { bytes.len() } else { 0 });
        match algorithm::select_broadcast(self.communicator.shape, bytes.len()) {
            BroadcastAlgorithm::BarrierWord => {
                let mut own_word = [0; size_of::<u64>()];
                if is_root {
                    own_word[..bytes.len()].copy_from_slice(bytes);
                }
                // The other ranks contribute 0, so the bitwise or is the root's word.
                let summary =
                    self.all_reduce_word(call, u64::from_le_bytes(own_word), |earlier, later| earlier | later);
                bytes.copy_from_slice(&summary.word.to_le_bytes()[..bytes.len()]);
            }
            BroadcastAlgorithm::Eager => {
                // The other ranks contribute empty payloads, so the concatenation is the root's payload.
                let input = if is_root { None } else { Some(&[][..]) };
                self.run_eager_collective(call, input, bytes, PayloadMerge::Concatenate);
            }
            BroadcastAlgorithm::Pipelined => self.broadcast_pipelined(call, root, bytes),
        }
    }

    fn broadcast_pipelined(&self, call: CollectiveCall, root: usize, bytes: &mut [u8]) {
        let mut intranode = self.begin_intranode_collective(call);
        let topology = &self.communicator.nodes;
        // This is `None` on the other nodes, whose leaders receive each chunk before they can forward it.
        let root_local_rank = topology.find_local_rank(root);
        let root_node =
            topology.ranks_by_node.iter().position(|ranks| ranks.contains(&root)).expect("the root is in the team");
        for chunk in bytes.chunks_mut(BROADCAST_CHUNK_BYTES) {
            if let Some(root_local_rank) = root_local_rank {
                intranode.broadcast_bytes(root_local_rank, chunk);
                self.communicator.broadcast_internode(root_node, chunk);
            } else {
                self.communicator.broadcast_internode(root_node, chunk);
                intranode.broadcast_bytes(0, chunk);
            }
        }
    }

    /// Copies `bytes` from each node's leader to the node's other ranks. It does not check the call, so it must follow
    /// a checked barrier of the same collective.
    pub fn broadcast_from_leader(&self, bytes: &mut [u8]) {
        IntranodeCollective::new_unchecked(self).broadcast_bytes(0, bytes);
    }
}
