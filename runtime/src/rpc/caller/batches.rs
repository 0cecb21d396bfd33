//! Sends batches of requests. Any thread that waits for a response sends them all, and otherwise the flusher thread
//! does.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. Its *batch* is the requests that are held so that
//! they share one write. *Credit* is free space in the receiver's ring buffer.

use super::RpcCaller;
use crate::rpc::hints::{Protocol, Transport};
use crate::rpc::message::MAX_BATCH_BYTES;
use crate::util::sync::try_lock;

/// A write to shared memory needs no system call, so batches can be short, which keeps both ranks busy.
const MAX_SHARED_MEMORY_BATCH_BYTES: usize = 1 << 10;

impl RpcCaller {
    /// Returns the size in bytes at which a batch for `transport` is full.
    #[inline]
    pub(super) fn get_batch_capacity(&self, transport: Transport) -> usize {
        if transport == Transport::SharedMemory && !self.is_oversubscribed() {
            MAX_SHARED_MEMORY_BATCH_BYTES
        } else {
            MAX_BATCH_BYTES
        }
    }

    /// Sends as much of every open batch as is possible without blocking.
    #[inline]
    pub(super) fn send_batches(&self) {
        let Some(lane_indices) = self.open_batches.take_lanes() else { return };
        for lane_index in lane_indices {
            if !self.try_send_batch(lane_index) {
                // The server returns no credit while its responses are blocked.
                self.drain_responses(lane_index);
                self.open_batches.insert_lane(lane_index);
            }
        }
    }

    /// Returns false if the lane is locked, or if it lacks the credit for its whole batch.
    fn try_send_batch(&self, lane_index: usize) -> bool {
        let Some(mut outgoing) = try_lock(&self.lanes[lane_index].outgoing) else { return false };
        let outgoing = &mut *outgoing;
        outgoing.sender.write_queue(&self.mailboxes, &mut outgoing.batch, Protocol::Batch)
    }

    /// Runs the flusher thread until `stop_batch_flusher` is called.
    pub fn run_batch_flusher(&self) {
        self.open_batches.run_flusher(|| self.send_batches());
    }

    pub fn stop_batch_flusher(&self) {
        self.open_batches.stop_flusher();
    }
}
