//! The second level of a collective: the nodes' leaders communicate by recursive doubling. On all other ranks, these
//! operations do nothing.
//!
//! The checked barrier, which starts every collective and compares the ranks' calls, sends along the same edges,
//! whatever its payload, so ranks that make different calls still complete it and detect the mismatch.
//!
//! A *node* is the ranks that share memory, and its *leader* is its first rank. An *endpoint* is a rank's network
//! state, and a *term* is one rank's input to a reduction.

use super::algorithm::{self, InternodeReduceAlgorithm};
use super::combine::CombineFn;
use super::communicator::Communicator;
use super::doubling_schedule::{DoublingStep, plan_broadcast_steps, plan_doubling_steps};
use crate::memory::scratch::ScratchBuffer;
use crate::transport::Endpoint;
use crate::types::plain::{Plain, as_bytes, as_bytes_mut};

impl Communicator {
    /// This rank's endpoint, if it is the leader of one of several nodes.
    fn get_leader_endpoint(&self) -> Option<&Endpoint> {
        if !self.is_leader() || !self.spans_nodes {
            return None;
        }
        self.get_endpoint().map(|endpoint| &**endpoint)
    }

    fn get_leader_job_rank(&self, node: usize) -> usize {
        self.job_ranks[self.nodes.ranks_by_node[node][0]]
    }

    /// Copies `bytes` from the leader of `root_node` to the other leaders. It must follow a checked barrier.
    pub(super) fn broadcast_internode(&self, root_node: usize, bytes: &mut [u8]) {
        let Some(endpoint) = self.get_leader_endpoint() else { return };
        for step in plan_broadcast_steps(self.nodes.own_node, self.shape.node_count, root_node) {
            let peer = self.get_leader_job_rank(step.peer_node);
            // The empty slice is the prefix of `send_message`, or the outgoing bytes of `send_receive`.
            if step.is_send {
                endpoint.send_message(peer, &[], bytes);
            } else {
                endpoint.send_receive(peer, &[], bytes);
            }
        }
    }

    /// Replaces each leader's `values` with the merge of all leaders' values, whose lengths may differ. `merge` adds
    /// the values of later nodes to those of earlier nodes, and all leaders apply it in the same order.
    pub(super) fn merge_internode<T: Plain>(&self, values: &mut Vec<T>, merge: impl Fn(&mut Vec<T>, &[T])) {
        let Some(endpoint) = self.get_leader_endpoint() else { return };
        for step in plan_doubling_steps(self.nodes.own_node, self.shape.node_count) {
            let peer = self.get_leader_job_rank(step.get_peer_node());
            if let DoublingStep::Send(_) | DoublingStep::SendReceive(_) = step {
                let header = [self.context_id, size_of_val(&values[..]) as u64];
                endpoint.send_message(peer, as_bytes(&header), as_bytes(values));
            }
            if let DoublingStep::Send(_) = step {
                continue;
            }
            // If the peer is in a collective of another team, both leaders wait, and the stall report shows that.
            let received = endpoint.receive_message(peer, self.context_id);
            if let DoublingStep::ReceiveResult(_) = step {
                *values = received;
            } else if step.get_peer_node() > self.nodes.own_node {
                merge(values, &received);
            } else {
                let own_values = std::mem::replace(values, received);
                merge(values, &own_values);
            }
        }
    }

    /// Reduces the leaders' `terms` into each leader's `results`. If `terms` is `None`, `results` holds the terms. It
    /// must follow a checked barrier, which guarantees that the lengths are equal.
    pub(super) fn reduce_internode<T: Plain>(&self, terms: Option<&[T]>, results: &mut [T], combine: CombineFn<T>) {
        let Some(endpoint) = self.get_leader_endpoint() else { return };
        let steps = Vec::from_iter(plan_doubling_steps(self.nodes.own_node, self.shape.node_count));
        let mut reducer =
            InternodeReducer { communicator: self, endpoint, combine, receive_buffer: ScratchBuffer::default() };
        reducer.execute_steps(&steps, terms, results);
    }
}

struct InternodeReducer<'a, T> {
    communicator: &'a Communicator,
    endpoint: &'a Endpoint,
    combine: CombineFn<'a, T>,
    receive_buffer: ScratchBuffer,
}

impl<T: Plain> InternodeReducer<'_, T> {
    /// Executes `steps` recursively. With recursive halving, a leader sends about twice the payload in total, whatever
    /// the number of nodes.
    fn execute_steps(&mut self, steps: &[DoublingStep], terms: Option<&[T]>, results: &mut [T]) {
        let [step, later_steps @ ..] = steps else { return };
        let peer = self.communicator.get_leader_job_rank(step.get_peer_node());
        let is_peer_later = step.get_peer_node() > self.communicator.nodes.own_node;
        let exchange_count = steps.iter().take_while(|step| matches!(step, DoublingStep::SendReceive(_))).count();
        let is_halving = algorithm::select_internode_reduce(exchange_count, size_of_val(results))
            == InternodeReduceAlgorithm::RecursiveHalving;

        let length = results.len();
        // This leader receives and combines the elements in `reduced_range`, and sends those in `sent_range`.
        let (reduced_range, sent_range) = match step {
            DoublingStep::ReceiveResult(_) => return self.endpoint.send_receive(peer, &[], as_bytes_mut(results)),
            DoublingStep::Send(_) => (0..0, 0..length),
            DoublingStep::Receive(_) => (0..length, 0..0),
            DoublingStep::SendReceive(_) if !is_halving => (0..length, 0..length),
            DoublingStep::SendReceive(_) if is_peer_later => (0..length / 2, length / 2..length),
            DoublingStep::SendReceive(_) => (length / 2..length, 0..length / 2),
        };
        let peer_terms = self.receive_buffer.reserve_slice(reduced_range.len());
        let sent_terms = &terms.unwrap_or(results)[sent_range.clone()];
        self.endpoint.send_receive(peer, as_bytes(sent_terms), as_bytes_mut(peer_terms));
        let own_terms = terms.map(|terms| &terms[reduced_range.clone()]);
        if is_peer_later {
            (self.combine)(&mut results[reduced_range.clone()], own_terms, Some(peer_terms));
        } else {
            (self.combine)(&mut results[reduced_range.clone()], Some(peer_terms), own_terms);
        }
        if !is_halving {
            return self.execute_steps(later_steps, None, results);
        }

        // The remaining exchanges reduce only this leader's half. The two leaders then exchange their halves.
        let (later_exchanges, final_steps) = later_steps.split_at(exchange_count - 1);
        let [own_half, peer_half] =
            results.get_disjoint_mut([reduced_range, sent_range]).expect("the two halves are disjoint");
        self.execute_steps(later_exchanges, None, own_half);
        self.endpoint.send_receive(peer, as_bytes(own_half), as_bytes_mut(peer_half));
        self.execute_steps(final_steps, None, results);
    }
}
