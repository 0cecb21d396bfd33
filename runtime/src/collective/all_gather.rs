//! All-gather of lists whose lengths may differ, like `MPI_Allgatherv` without the counts.
//!
//! A *node* is the ranks that share memory, and its *leader* is its first rank. The *checked barrier* starts every
//! collective: it verifies that all ranks make the same call, and reduces one `u64` word from each.

use super::algorithm::{self, AllGatherAlgorithm};
use super::call::CollectiveCall;
use super::context::CollectiveContext;
use super::intranode::IntranodeCollective;
use crate::memory::huge_page_vec;
use crate::types::plain::{Plain, as_bytes};

impl CollectiveContext {
    /// Returns every rank's `list`, in rank order. It selects the algorithm by the size of the longest list.
    pub fn all_gather<T: Plain>(&self, call: CollectiveCall, list: &[T]) -> Vec<Vec<T>> {
        let communicator = &*self.communicator;
        // One node has only one algorithm, so it needs no separate barrier to find the longest list.
        if !communicator.spans_nodes {
            return self.all_gather_checked(call, list);
        }
        let max_list_bytes = self.all_reduce_word(call, size_of_val(list) as u64, u64::max).word as usize;
        match algorithm::select_all_gather(communicator.shape, max_list_bytes) {
            AllGatherAlgorithm::Direct => {
                // Each rank starts at a different destination, which spreads the load.
                let own_rank = communicator.team_rank;
                let destinations = (own_rank..communicator.get_rank_count()).chain(0..own_rank);
                self.run_dense_exchange(call, &Vec::from_iter(destinations.map(|destination| (destination, list))))
            }
            AllGatherAlgorithm::Hierarchical => {
                self.record_payload(call, size_of_val(list));
                self.all_gather_unchecked(list)
            }
        }
    }

    /// Like `all_gather`, but always hierarchical, which suits short lists.
    pub fn all_gather_checked<T: Plain>(&self, call: CollectiveCall, list: &[T]) -> Vec<Vec<T>> {
        self.record_payload(call, size_of_val(list));
        self.all_gather_hierarchically(self.begin_intranode_collective(call), list)
    }

    /// A hierarchical all-gather for ranks that have just completed a barrier round together.
    pub(super) fn all_gather_unchecked<T: Plain>(&self, list: &[T]) -> Vec<Vec<T>> {
        self.all_gather_hierarchically(IntranodeCollective::new_unchecked(self), list)
    }

    fn all_gather_hierarchically<T: Plain>(&self, mut intranode: IntranodeCollective, list: &[T]) -> Vec<Vec<T>> {
        let communicator = &*self.communicator;
        let node_lists = intranode.all_gather(list);
        if !communicator.spans_nodes {
            return node_lists;
        }

        // A record is a list's size in bytes, followed by the list. The leaders concatenate them in node order.
        let mut lists = vec![Vec::new(); communicator.get_rank_count()];
        let mut records = Vec::new();
        for (&rank, node_list) in communicator.nodes.get_node_ranks().iter().zip(node_lists) {
            if communicator.is_leader() {
                records.extend_from_slice(&size_of_val(&node_list[..]).to_le_bytes());
                records.extend_from_slice(as_bytes(&node_list));
            }
            lists[rank] = node_list;
        }
        communicator.merge_internode(&mut records, Vec::extend_from_slice);
        if communicator.get_local_rank_count() > 1 {
            // Only the leader has records, so this is a broadcast of unknown length.
            records = intranode.all_gather(&records).swap_remove(0);
        }

        let mut unread_records = &records[..];
        for &rank in communicator.nodes.ranks_by_node.iter().flatten() {
            let (size_field, body) = unread_records.split_first_chunk().expect("every rank has a record");
            let (list_bytes, remainder) = body.split_at(usize::from_le_bytes(*size_field));
            if !communicator.is_on_node(rank) {
                lists[rank] = huge_page_vec::copy_bytes_to_vec(list_bytes);
            }
            unread_records = remainder;
        }
        lists
    }
}
