//! The wire format of requests and responses.
//!
//! A message is a little-endian header word followed by a payload. The low half of the header is the payload length in
//! bytes, which is a multiple of `WORD_BYTES`, and the high half is a label.
//!
//! A *lane* is an ordered queue of calls between two ranks. Its requests and its responses are separate byte streams,
//! so their labels can overlap, and responses are matched to requests by order. Calls from outside a handler use two
//! lanes, each the *sibling* of the other, and a *fence* suspends one until the server has handled earlier one-way
//! calls in the other. The *function index* is the function's position in its service's trait. It must be less than
//! `FENCE_LABEL`.
//!
//! | Message | Label | Payload |
//! |---|---|---|
//! | Call | The function index, with `ONE_WAY_FLAG` if no response is expected | The arguments |
//! | Flush | `FlushScope::to_label` | Empty |
//! | Fence | `FENCE_LABEL` | The number of one-way calls that the sibling lane must handle first |
//! | Response | `SUCCESS_LABEL` | The result |
//! | Error response | `FIRST_ERROR_LABEL` plus the `ErrorKind` | The error message |

/// The maximum size in bytes of one call's arguments, or of its result: 512 MiB.
pub const MAX_PAYLOAD_BYTES: usize = 512 << 20;
pub const WORD_BYTES: usize = size_of::<u64>();
pub const HEADER_BYTES: usize = WORD_BYTES;
/// A send threshold, and not a limit on messages: a batch of requests or responses that reaches this size is sent
/// without waiting for more.
pub const MAX_BATCH_BYTES: usize = 16 << 10;

pub const ONE_WAY_FLAG: u32 = 1 << 31;
const FLUSH_ONE_WAY_CALLS_LABEL: u32 = 1 << 30;
const FLUSH_ALL_CALLS_LABEL: u32 = 1 << 30 | 1;
pub const FENCE_LABEL: u32 = 1 << 29;

pub const SUCCESS_LABEL: u32 = 0;
pub const FIRST_ERROR_LABEL: u32 = 1;

/// Selects which earlier calls a flush completes: only one-way calls, or all. The flush also completes the calls of
/// that kind that their handlers made.
#[derive(Clone, Copy, PartialEq)]
pub enum FlushScope {
    OneWayCalls,
    AllCalls,
}

impl FlushScope {
    pub fn to_label(self) -> u32 {
        match self {
            Self::OneWayCalls => FLUSH_ONE_WAY_CALLS_LABEL,
            Self::AllCalls => FLUSH_ALL_CALLS_LABEL,
        }
    }

    /// Returns `None` unless `label` is that of a flush request.
    #[inline]
    pub fn from_label(label: u32) -> Option<Self> {
        match label {
            FLUSH_ONE_WAY_CALLS_LABEL => Some(Self::OneWayCalls),
            FLUSH_ALL_CALLS_LABEL => Some(Self::AllCalls),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct MessageHeader {
    pub label: u32,
    pub payload_length: usize,
}

impl MessageHeader {
    /// Parses the header at the start of `stream`. Returns `None` if `stream` is shorter than a header.
    #[inline]
    pub fn parse(stream: &[u8]) -> Option<Self> {
        let word = u64::from_le_bytes(*stream.first_chunk()?);
        Some(Self { label: (word >> u32::BITS) as u32, payload_length: word as u32 as usize })
    }

    #[inline]
    pub fn to_word(self) -> u64 {
        u64::from(self.label) << u32::BITS | self.payload_length as u64
    }

    /// Returns the length in bytes of the header and the payload.
    #[inline]
    pub fn get_message_length(self) -> usize {
        HEADER_BYTES + self.payload_length
    }
}
