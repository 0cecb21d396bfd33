//! The server's state for one lane from one peer.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. Its *sibling* is the other of the two lanes
//! (priority and bulk) for calls from outside a handler. A *signal* is a counter that any rank can increment and its
//! owner can wait on. The *request region* is this rank's memory in which requests arrive.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::response_queue::ResponseQueue;
use crate::rma::{GlobalRef, MemoryRegion};
use crate::rpc::mailboxes::SIGNAL_BYTES;
use crate::rpc::ring_channel::RingReceiver;

/// The state that only the thread which is serving the lane accesses.
pub struct ServerLane {
    pub receiver: RingReceiver,
    pub responses: ResponseQueue,
}

/// The condition under which a lane has work: a signal in this rank's request region has reached a count. Threads poll
/// it without the lane's lock.
#[derive(Default)]
pub struct ReadyCondition {
    /// The index of the signal among the words of the region.
    signal_index: AtomicUsize,
    min_count: AtomicU64,
}

impl ReadyCondition {
    #[inline]
    pub fn set(&self, signal: GlobalRef<u64>, min_count: u64) {
        self.signal_index.store(signal.get_address().get_region_offset() / SIGNAL_BYTES, Relaxed);
        self.min_count.store(min_count, Relaxed);
    }

    /// Makes the condition false until the next `set`.
    #[inline]
    pub fn disable(&self) {
        self.min_count.store(u64::MAX, Relaxed);
    }

    #[inline]
    pub fn is_met(&self, request_region: &MemoryRegion) -> bool {
        let count = request_region.get_element::<u64>(self.signal_index.load(Relaxed)).read_signal();
        count >= self.min_count.load(Relaxed)
    }
}

/// The counts that order a lane after its sibling's one-way calls. Only the holder of the lane's lock writes them.
#[derive(Default)]
pub struct FenceState {
    pub handled_one_way_count: AtomicU64,
    /// The sibling's `handled_one_way_count` that this lane's latest fence requires.
    pub required_count: AtomicU64,
}
