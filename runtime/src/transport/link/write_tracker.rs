//! Tracks a link's writes that may not be complete at the peer, so that a flush can complete them in the cheapest way:
//! with an RDMA read, with an acknowledgement that is already requested, or with a `Flush` frame.
//!
//! A *link* is a rank's connection to one peer. A write on it is either an RDMA write, or a *frame* that the peer's CPU
//! executes. A *segment* is a collective allocation, and a *signal* is a `u64` counter in one.

use std::collections::HashMap;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use crate::transport::nic::RemoteKey;
use crate::transport::wire::{FrameHeader, FrameKind};

const SIGNAL_BYTES: u64 = size_of::<u64>() as u64;

/// A write that was sent at once because of its size.
#[derive(Default)]
struct LargeWrite {
    /// The value of `write_count` that includes this write.
    write_count: u64,
    /// The number of the response that acknowledges the write, if it requested one.
    ack_number: Option<u64>,
}

#[derive(Default)]
pub struct WriteTracker {
    /// The number of writes so far.
    pub write_count: u64,
    /// The value of `write_count` when all writes were last known to be complete.
    flushed_count: u64,
    /// The target of the last RDMA write, if an RDMA read of it would show that all writes are complete.
    pub flush_read_key: Option<RemoteKey>,
    last_large_write: LargeWrite,
    /// Whether a flush directly followed `last_large_write`.
    is_flush_predicted: bool,
    /// For each segment ID, the byte range that frames may still write. An RDMA transfer could overtake those frames.
    pending_frame_ranges: HashMap<u64, Range<u64>, FxBuildHasher>,
}

impl WriteTracker {
    /// Counts a write, and returns whether it is the first since all writes were complete.
    #[inline]
    pub fn count_write(&mut self) -> bool {
        self.write_count += 1;
        self.write_count == self.flushed_count + 1
    }

    /// Records an RDMA write to `target`, before it is counted.
    pub fn record_rdma_write(&mut self, target: RemoteKey) {
        // Only its owner can complete a write to GPU memory. A read also cannot complete earlier pending writes, unless
        // a read could have completed those too.
        let can_flush_by_read =
            target.is_on_gpu == 0 && (self.write_count == self.flushed_count || self.flush_read_key.is_some());
        self.flush_read_key = can_flush_by_read.then_some(target);
    }

    /// Records a write that is sent as a frame on an RDMA link.
    pub fn record_frame_write(&mut self, header: &FrameHeader, payload_bytes: usize) {
        let written_range = match header.kind {
            FrameKind::Put => header.offset..header.offset + payload_bytes as u64,
            FrameKind::AddSignal => header.offset..header.offset + SIGNAL_BYTES,
            // The header does not bound the bytes that other kinds write, so the whole segment counts.
            _ => 0..u64::MAX,
        };
        let pending_range = self.pending_frame_ranges.entry(header.segment_id).or_insert(written_range.clone());
        pending_range.start = pending_range.start.min(written_range.start);
        pending_range.end = pending_range.end.max(written_range.end);
        self.flush_read_key = None;
    }

    /// Records that the write just counted is large. Returns whether it should request an acknowledgement, which would
    /// be response `next_response_number`. It should if a flush followed the previous large write, because the next
    /// flush then needs no packet of its own.
    pub fn record_large_write(&mut self, next_response_number: u64) -> bool {
        let requests_ack = std::mem::take(&mut self.is_flush_predicted);
        let ack_number = requests_ack.then_some(next_response_number);
        self.last_large_write = LargeWrite { write_count: self.write_count, ack_number };
        requests_ack
    }

    /// Records a flush. Returns the number of a response that acknowledges all writes, if one is already requested.
    pub fn find_pending_ack(&mut self) -> Option<u64> {
        self.is_flush_predicted = self.last_large_write.write_count == self.write_count;
        if self.is_flush_predicted { self.last_large_write.ack_number } else { None }
    }

    pub fn overlaps_pending_frames(&self, segment_id: u64, byte_range: &Range<u64>) -> bool {
        self.pending_frame_ranges
            .get(&segment_id)
            .is_some_and(|pending_range| pending_range.start < byte_range.end && byte_range.start < pending_range.end)
    }

    /// Whether the first `write_count` writes are known to be complete.
    pub fn is_flushed(&self, write_count: u64) -> bool {
        self.flushed_count >= write_count
    }

    /// Records that the first `write_count` writes are complete, and returns whether those are all the writes.
    pub fn mark_flushed(&mut self, write_count: u64) -> bool {
        if write_count != self.write_count {
            return false;
        }
        self.flushed_count = write_count;
        self.flush_read_key = None;
        self.pending_frame_ranges.clear();
        true
    }
}
