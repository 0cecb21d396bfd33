//! The communication schedule of recursive doubling, for any number of nodes.
//!
//! Recursive doubling needs a power of two of participants. If there are `k` nodes too many, the first `2k` nodes form
//! pairs: the odd node of a pair sends its data to the even node first, and receives the result from it last.

/// One step of a node's schedule, with the peer node.
#[derive(Clone, Copy, Debug)]
pub(super) enum DoublingStep {
    Send(usize),
    /// Receives the peer's data, and merges it with the node's own.
    Receive(usize),
    /// Both of the above: an exchange between two participants.
    SendReceive(usize),
    /// Receives the final result, which replaces the node's data.
    ReceiveResult(usize),
}

impl DoublingStep {
    pub fn get_peer_node(self) -> usize {
        let (Self::Send(node) | Self::Receive(node) | Self::SendReceive(node) | Self::ReceiveResult(node)) = self;
        node
    }
}

/// One step of a node's schedule for a broadcast.
#[derive(Clone, Copy)]
pub(super) struct BroadcastStep {
    pub peer_node: usize,
    pub is_send: bool,
}

/// The number of nodes beyond the largest power of two, which is `k` above.
fn count_pairs(node_count: usize) -> usize {
    node_count - (1 << node_count.ilog2())
}

/// The index among the participants of `node`, or of the even node of its pair.
fn compute_participant_index(node: usize, pair_count: usize) -> usize {
    node - pair_count.min(node.div_ceil(2))
}

/// The steps of `node` in an all-reduce. All nodes merge the data in node order, and with the same association.
pub(super) fn plan_doubling_steps(node: usize, node_count: usize) -> impl Iterator<Item = DoublingStep> {
    let pair_count = count_pairs(node_count);
    let mut level_count = node_count.ilog2();
    let mut first_step = None;
    let mut last_step = None;
    if node < 2 * pair_count {
        if node.is_multiple_of(2) {
            first_step = Some(DoublingStep::Receive(node + 1));
            last_step = Some(DoublingStep::Send(node + 1));
        } else {
            first_step = Some(DoublingStep::Send(node - 1));
            last_step = Some(DoublingStep::ReceiveResult(node - 1));
            level_count = 0;
        }
    }
    let own_index = compute_participant_index(node, pair_count);
    let exchanges = (0..level_count).map(move |level| {
        let peer_index = own_index ^ (1 << level);
        // The inverse of `compute_participant_index`: each earlier pair adds one node.
        DoublingStep::SendReceive(peer_index + pair_count.min(peer_index))
    });
    first_step.into_iter().chain(exchanges).chain(last_step)
}

/// The steps of `node` in a broadcast from `root_node`. They form a binomial tree over the edges of the all-reduce.
pub(super) fn plan_broadcast_steps(
    node: usize,
    node_count: usize,
    root_node: usize,
) -> impl Iterator<Item = BroadcastStep> {
    let pair_count = count_pairs(node_count);
    let own_index = compute_participant_index(node, pair_count);
    let root_index = compute_participant_index(root_node, pair_count);
    plan_doubling_steps(node, node_count).enumerate().filter_map(move |(step_index, step)| {
        let peer_node = step.get_peer_node();
        let is_send = match step {
            // Within a pair, an odd node sends only if it is the root, and otherwise receives from the even node last.
            DoublingStep::Send(_) if step_index == 0 && node == root_node => true,
            DoublingStep::Send(_) if step_index > 0 && peer_node != root_node => true,
            DoublingStep::Receive(_) if peer_node == root_node => false,
            DoublingStep::ReceiveResult(_) if node != root_node => false,
            // Before each level, a participant has the data if its index differs from the root's only in lower bits.
            DoublingStep::SendReceive(_) => {
                let level = (own_index ^ compute_participant_index(peer_node, pair_count)).ilog2();
                match (own_index ^ root_index) >> level {
                    0 => true,
                    1 => false,
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(BroadcastStep { peer_node, is_send })
    })
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, VecDeque};

    use super::*;

    fn check_broadcast_tree(node_count: usize, root_node: usize) {
        const MAX_PATH_NODES: usize = 9;
        // Each edge is a receiver and its sender.
        let mut sent_edges = Vec::new();
        let mut received_edges = Vec::new();
        for node in 0..node_count {
            for (step_index, step) in plan_broadcast_steps(node, node_count, root_node).enumerate() {
                assert_eq!(step.is_send, step_index > 0 || node == root_node);
                if step.is_send {
                    sent_edges.push((step.peer_node, node));
                } else {
                    received_edges.push((node, step.peer_node));
                }
            }
        }
        sent_edges.sort();
        assert_eq!(sent_edges, received_edges);
        assert_eq!(sent_edges.len(), node_count - 1);
        let senders = HashMap::<usize, usize>::from_iter(sent_edges);
        for node in 0..node_count {
            let path = std::iter::successors(Some(node), |receiver| senders.get(receiver).copied());
            assert_eq!(path.take(MAX_PATH_NODES).last(), Some(root_node));
        }
    }

    #[test]
    fn broadcast_reaches_every_node_once() {
        for node_count in 1..40 {
            for root_node in 0..node_count {
                check_broadcast_tree(node_count, root_node);
            }
        }
    }

    /// Runs all nodes' schedules on symbolic data, and returns each node's result as a parenthesised expression.
    fn simulate_all_reduce(node_count: usize) -> Vec<String> {
        const PASS_COUNT: usize = 20;
        let mut schedules =
            Vec::from_iter((0..node_count).map(|node| VecDeque::from_iter(plan_doubling_steps(node, node_count))));
        assert!(schedules.iter().all(|steps| steps.len() <= node_count.ilog2() as usize + 2));
        let mut expressions = Vec::from_iter((0..node_count).map(|node| node.to_string()));
        let mut messages = HashMap::new();
        for node in (0..node_count).cycle().take(PASS_COUNT * node_count) {
            let Some(step) = schedules[node].pop_front() else { continue };
            let peer = step.get_peer_node();
            if let DoublingStep::Send(_) | DoublingStep::SendReceive(_) = step {
                messages.insert((node, peer), expressions[node].clone());
                if let DoublingStep::SendReceive(_) = step {
                    schedules[node].push_front(DoublingStep::Receive(peer));
                }
                continue;
            }
            let Some(received) = messages.remove(&(peer, node)) else {
                schedules[node].push_front(step);
                continue;
            };
            expressions[node] = match step {
                DoublingStep::ReceiveResult(_) => received,
                _ if peer > node => format!("({} {received})", expressions[node]),
                _ => format!("({received} {})", expressions[node]),
            };
        }
        assert!(messages.is_empty());
        expressions
    }

    #[test]
    fn every_node_merges_in_the_same_order() {
        for node_count in 1..70 {
            let expressions = simulate_all_reduce(node_count);
            assert!(expressions.iter().all(|expression| *expression == expressions[0]));
            let operands = expressions[0].replace(['(', ')'], "");
            assert!(operands.split(' ').eq((0..node_count).map(|node| node.to_string())));
        }
    }
}
