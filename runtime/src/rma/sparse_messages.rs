//! Holds the payloads of sparse exchanges that arrive over the network, until their collective takes them.
//!
//! A sparse exchange is a collective in which each rank sends a payload to only some ranks. A payload arrives as one or
//! more frames.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::memory::scratch::ScratchBuffer;
use crate::transport::wire::FrameHeader;
use crate::util::sync::lock;

/// The payloads of one sparse exchange, by sender.
type PayloadsBySender = HashMap<usize, ScratchBuffer>;

#[derive(Default)]
pub struct SparseMessageStore {
    /// By the tag of the exchange, which a frame carries in its `segment_id` and `offset`.
    exchanges: Mutex<HashMap<[u64; 2], PayloadsBySender>>,
}

impl SparseMessageStore {
    pub fn take_payloads(&self, tag: [u64; 2]) -> PayloadsBySender {
        lock(&self.exchanges).remove(&tag).unwrap_or_default()
    }

    /// Returns where the body of the frame with `header` continues its sender's payload.
    pub(super) fn extend_payload(&self, header: &FrameHeader) -> *mut u8 {
        // The parameters are the sender's rank, as a 24-bit little-endian integer.
        let [low, middle, high] = header.parameters;
        let sender = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let mut exchanges = lock(&self.exchanges);
        let payload = exchanges.entry([header.segment_id, header.offset]).or_default().entry(sender).or_default();
        // `argument` is the payload's total length. Reserving it at the first frame keeps the returned pointers valid,
        // and the payload is taken only after all its frames have arrived.
        payload.reserve_slice::<u8>(header.argument as usize);
        payload.extend_by(header.body_length).as_mut_ptr()
    }
}
