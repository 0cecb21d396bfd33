//! The sparse exchange, in which each rank sends lists to any ranks, and no receiver knows its senders in advance.
//! Gather, scatter and all-to-all are special cases.
//!
//! Ranks of one node, which share memory, copy lists through it. A list for another node is one *sparse message*, which
//! the receiver stores under the exchange's ID.

use super::call::CollectiveCall;
use super::context::CollectiveContext;
use super::receive_buffer::ReceiveBuffer;
use crate::types::plain::{Plain, as_bytes};

impl CollectiveContext {
    /// Sends each list in `outgoing` to the rank that it is paired with, and returns the non-empty lists that were sent
    /// to this rank, with their senders, in rank order.
    ///
    /// `outgoing` has at most one list for each rank. It is a slice and not an iterator, because a panic in user code
    /// between two sends would leave this rank one exchange ahead of the others.
    pub fn run_sparse_exchange<T: Plain, Buffer: ReceiveBuffer>(
        &self,
        call: CollectiveCall,
        outgoing: &[(usize, &[T])],
    ) -> Vec<(usize, Buffer)> {
        self.assert_collectives_allowed();
        let communicator = &*self.communicator;
        let exchange_id = [communicator.context_id, self.exchange_count.get()];
        self.exchange_count.update(|count| count + 1);

        let mut intranode_outgoing: Vec<&[u8]> = vec![&[]; communicator.get_local_rank_count()];
        for &(destination, list) in outgoing {
            self.record_payload(call, size_of_val(list));
            if let Some(local_rank) = communicator.nodes.find_local_rank(destination) {
                intranode_outgoing[local_rank] = as_bytes(list);
            } else {
                let endpoint = communicator.get_endpoint().expect("a job of several nodes has a network");
                let job_rank = communicator.job_ranks[destination];
                endpoint.send_sparse_message(job_rank, exchange_id, communicator.team_rank, as_bytes(list));
            }
        }

        // A sparse message counts as a write, so all have arrived once the checked barrier is complete.
        let intranode_incoming = self.begin_intranode_collective(call).all_to_all(&intranode_outgoing);
        let mut incoming = Vec::from_iter(communicator.nodes.get_node_ranks().iter().copied().zip(intranode_incoming));
        if communicator.get_endpoint().is_some() {
            for (sender, list) in communicator.worker.sparse_messages.take_payloads(exchange_id) {
                incoming.push((sender, Buffer::from_scratch(list)));
            }
        }
        incoming.retain(|(_, list)| !list.is_empty());
        incoming.sort_by_key(|&(sender, _)| sender);
        incoming
    }

    /// Like `run_sparse_exchange`, but returns one list for each rank, which is empty if that rank sent nothing.
    pub fn run_dense_exchange<T: Plain>(&self, call: CollectiveCall, outgoing: &[(usize, &[T])]) -> Vec<Vec<T>> {
        self.index_by_sender(self.run_sparse_exchange(call, outgoing))
    }

    /// Converts the result of `run_sparse_exchange` to one list for each rank.
    pub fn index_by_sender<T: Plain>(&self, incoming: Vec<(usize, Vec<T>)>) -> Vec<Vec<T>> {
        let mut lists = vec![Vec::new(); self.communicator.get_rank_count()];
        for (sender, list) in incoming {
            lists[sender] = list;
        }
        lists
    }
}
