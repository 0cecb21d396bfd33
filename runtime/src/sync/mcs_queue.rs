//! The protocol of the MCS queue lock (Mellor-Crummey and Scott), which is fair and lets each waiter wait on its own
//! memory.
//!
//! A lock is one word, its tail: the ID of the last node in the queue, or 0 if the lock is free. A node is two signals
//! (counters that any rank can increment) in the memory of the rank that uses it. The loom tests compile this file, so
//! it imports nothing.

/// The tail of a free lock, and the `Next` field of a node without a successor. Node IDs start at 1.
const NO_NODE: u64 = 0;

#[derive(Clone, Copy)]
pub enum McsNodeField {
    /// The ID of the node's successor in the queue.
    Next,
    /// Becomes 1 when the predecessor passes the lock to this node.
    Granted,
}

/// The memory of one lock, and the protocol on top of it.
pub trait McsQueue {
    /// Returns the previous tail.
    fn swap_tail(&self, node_id: u64) -> u64;
    /// Sets the tail to `node_id` if it is `expected`, and returns whether it did.
    fn compare_exchange_tail(&self, expected: u64, node_id: u64) -> bool;
    fn add_signal(&self, node_id: u64, field: McsNodeField, amount: u64);
    /// Sets the field to 0. The node must belong to the calling rank.
    fn reset_signal(&self, node_id: u64, field: McsNodeField);
    /// Waits until the field is at least `min_count`, and returns it. The node must belong to the calling rank.
    fn wait_for_signal(&self, node_id: u64, field: McsNodeField, min_count: u64) -> u64;

    fn acquire(&self, node_id: u64) {
        let predecessor = self.swap_tail(node_id);
        if predecessor != NO_NODE {
            self.add_signal(predecessor, McsNodeField::Next, node_id);
            self.wait_for_signal(node_id, McsNodeField::Granted, 1);
            self.reset_signal(node_id, McsNodeField::Granted);
        }
    }

    /// Returns whether the lock was free, and is now held.
    fn try_acquire(&self, node_id: u64) -> bool {
        self.compare_exchange_tail(NO_NODE, node_id)
    }

    /// Frees the lock or passes it to the successor. The node can then be reused.
    fn release(&self, node_id: u64) {
        // A wait for a count of 0 only reads the field.
        let has_successor = self.wait_for_signal(node_id, McsNodeField::Next, 0) != NO_NODE;
        if !has_successor && self.compare_exchange_tail(node_id, NO_NODE) {
            return;
        }
        // A successor has swapped the tail, but may not have written its ID yet.
        let successor = self.wait_for_signal(node_id, McsNodeField::Next, 1);
        self.reset_signal(node_id, McsNodeField::Next);
        self.add_signal(successor, McsNodeField::Granted, 1);
    }
}
