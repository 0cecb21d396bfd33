//! The frame format. A frame is a header of four little-endian words, followed by a body.
//!
//! A frame is one message between two ranks. A *segment* is a collective allocation, and a *signal* is a counter in
//! one.
//!
//! | Header bytes | Field |
//! |---|---|
//! | 0 | `kind`, with `requests_ack` in the top bit |
//! | 1..4 | `parameters` |
//! | 4..8 | `body_length` |
//! | 8..32 | `segment_id`, `offset` and `argument` |

use crate::types::plain::{as_bytes, as_bytes_mut};

pub const HEADER_BYTES: usize = 32;
/// The maximum payload of one frame. Larger transfers are split, so that buffers stay small.
pub const MAX_DATA_BYTES: usize = 256 << 10;
/// A body may start with a transfer's shape or an index list's header, in addition to its payload.
pub const MAX_BODY_BYTES: usize = MAX_DATA_BYTES + 64;

const ACK_FLAG: u8 = 1 << 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// The response to the oldest pending request.
    Response,
    /// Bytes of the message stream, which collectives use.
    Message,
    /// An empty frame that requests an acknowledgement.
    Flush,
    /// The sender's job has ended, so its socket may close.
    Disconnect,
    // The remaining kinds are requests for the `RequestHandler`.
    Put,
    PutStrided,
    Get,
    /// Scalar puts, as records of an offset and a value of up to 8 bytes.
    PutBatch,
    /// Atomic updates that return nothing, as records of an offset and an operand.
    UpdateBatch,
    /// The body of this kind and of the next two is an encoded `IndexList`.
    Scatter,
    Gather,
    Atomic,
    AddSignal,
    PutWithSignal,
    /// Part of one rank's message in a sparse exchange.
    SparseMessage,
}

impl FrameKind {
    /// Every kind, indexed by its discriminant.
    pub const ALL: [Self; 15] = [
        Self::Response,
        Self::Message,
        Self::Flush,
        Self::Disconnect,
        Self::Put,
        Self::PutStrided,
        Self::Get,
        Self::PutBatch,
        Self::UpdateBatch,
        Self::Scatter,
        Self::Gather,
        Self::Atomic,
        Self::AddSignal,
        Self::PutWithSignal,
        Self::SparseMessage,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    pub kind: FrameKind,
    /// Whether the receiver sends an empty response, which shows that this frame and all earlier ones are executed.
    pub requests_ack: bool,
    /// Small arguments, whose meaning depends on `kind`.
    pub parameters: [u8; 3],
    /// The size of the body in bytes.
    pub body_length: usize,
    /// The segment that a request accesses.
    pub segment_id: u64,
    /// The position of the access in the receiver's part of the segment, in bytes.
    pub offset: u64,
    /// One more operand, whose meaning depends on `kind`.
    pub argument: u64,
}

impl FrameHeader {
    pub fn new(kind: FrameKind) -> Self {
        Self {
            kind,
            requests_ack: kind == FrameKind::Flush,
            parameters: [0; 3],
            body_length: 0,
            segment_id: 0,
            offset: 0,
            argument: 0,
        }
    }

    /// Returns `kind` followed by `parameters`.
    #[inline]
    pub fn get_opcode(&self) -> [u8; 4] {
        [self.kind as u8, self.parameters[0], self.parameters[1], self.parameters[2]]
    }

    #[inline]
    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let ack_flag = if self.requests_ack { ACK_FLAG } else { 0 };
        let flagged_opcode = u32::from_le_bytes(self.get_opcode()) | u32::from(ack_flag);
        let first_word = u64::from(flagged_opcode) | (self.body_length as u64) << 32;
        let words = [first_word, self.segment_id, self.offset, self.argument];
        as_bytes(&words).try_into().expect("a header is four words")
    }

    #[inline]
    pub fn decode(encoded: &[u8; HEADER_BYTES]) -> Result<Self, String> {
        let mut words = [0_u64; 4];
        as_bytes_mut(&mut words).copy_from_slice(encoded);
        let [first_word, segment_id, offset, argument] = words;
        let [flagged_kind, parameters @ ..] = (first_word as u32).to_le_bytes();

        let kind_index = flagged_kind & !ACK_FLAG;
        let Some(&kind) = FrameKind::ALL.get(usize::from(kind_index)) else {
            return Err(format!("unknown frame kind {kind_index}"));
        };
        let body_length = (first_word >> 32) as usize;
        if body_length > MAX_BODY_BYTES {
            return Err(format!("frame body length {body_length} exceeds MAX_BODY_BYTES ({MAX_BODY_BYTES})"));
        }
        let requests_ack = flagged_kind & ACK_FLAG != 0;
        Ok(Self { kind, requests_ack, parameters, body_length, segment_id, offset, argument })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn decode_rejects_invalid_headers_and_round_trips_valid_ones(
            mut encoded: [u8; HEADER_BYTES],
            kind in 0..17_u8,
            body_length in 0..300_000_u32,
            is_plausible: bool,
        ) {
            if is_plausible {
                encoded[0] = kind;
                encoded[4..8].copy_from_slice(&body_length.to_le_bytes());
            }
            let is_invalid = usize::from(kind) >= FrameKind::ALL.len() || body_length as usize > MAX_BODY_BYTES;
            match FrameHeader::decode(&encoded) {
                Ok(header) => prop_assert!(header.body_length <= MAX_BODY_BYTES && header.encode() == encoded),
                Err(_) => prop_assert!(!is_plausible || is_invalid),
            }
        }
    }
}
