//! Builds a message from padded items, and splits a received payload into items.
//!
//! An *item* is one encoded value, padded to a multiple of `WORD_BYTES`.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Result};
use crate::memory::scratch::ScratchBuffer;
use crate::rpc::message::{HEADER_BYTES, MAX_PAYLOAD_BYTES, MessageHeader, WORD_BYTES};

/// An item of at least this size is borrowed until it is sent, instead of being copied into the encoder.
const MIN_ZERO_COPY_BYTES: usize = 2 << 10;

struct BorrowedItem<'a> {
    /// The number of copied bytes that precede the item in the message.
    copied_offset: usize,
    bytes: &'a [u8],
}

/// One message that is being built.
pub struct Encoder<'a> {
    /// The header, and the payload without the borrowed items.
    copied_bytes: ScratchBuffer,
    borrowed_items: Vec<BorrowedItem<'a>>,
    payload_length: usize,
}

#[cold]
fn create_payload_limit_error(payload_length: usize) -> Error {
    ErrorKind::Invalid.with_message(format_args!(
        "a payload of at least {payload_length} bytes is over the limit of {} MiB (MAX_PAYLOAD_BYTES): pass a shared \
         array's indices instead",
        MAX_PAYLOAD_BYTES >> 20
    ))
}

impl<'a> Encoder<'a> {
    /// Creates a message with the items that `encode_items` appends.
    #[inline]
    pub fn from_fn(encode_items: impl FnOnce(&mut Self) -> Result<()>) -> Result<Self> {
        let mut encoder = Self::new_empty();
        encode_items(&mut encoder)?;
        Ok(encoder)
    }

    #[inline]
    pub(in crate::rpc) fn new_empty() -> Self {
        let mut copied_bytes = ScratchBuffer::default();
        copied_bytes.append(&[0; HEADER_BYTES]);
        Self { copied_bytes, borrowed_items: Vec::new(), payload_length: 0 }
    }

    #[inline]
    pub(in crate::rpc) fn get_payload_length(&self) -> usize {
        self.payload_length
    }

    /// Returns the offset among the copied bytes at which the next copy will be appended.
    #[inline]
    pub(super) fn get_copied_length(&self) -> usize {
        self.copied_bytes.get_appended_bytes().len()
    }

    /// Fails if an append has exceeded `MAX_PAYLOAD_BYTES`.
    #[inline]
    pub(super) fn check_payload_length(&self) -> Result<()> {
        if self.payload_length > MAX_PAYLOAD_BYTES {
            return Err(create_payload_limit_error(self.payload_length));
        }
        Ok(())
    }

    /// Appends a copy of `bytes`, without padding.
    #[inline]
    pub(super) fn append_copy(&mut self, bytes: &[u8]) -> Result<()> {
        self.payload_length += bytes.len();
        self.check_payload_length()?;
        self.copied_bytes.append(bytes);
        Ok(())
    }

    /// Pads the payload to a multiple of `WORD_BYTES`.
    #[inline]
    pub(super) fn append_padding(&mut self) -> Result<()> {
        if self.payload_length.is_multiple_of(WORD_BYTES) {
            return Ok(());
        }
        self.append_copy(&[0; WORD_BYTES][self.payload_length % WORD_BYTES..])
    }

    /// Appends `bytes` and their padding.
    #[inline]
    pub(super) fn append_item(&mut self, bytes: &'a [u8]) -> Result<()> {
        if bytes.len() < MIN_ZERO_COPY_BYTES {
            self.append_copy(bytes)?;
        } else {
            self.payload_length += bytes.len();
            self.check_payload_length()?;
            self.borrowed_items.push(BorrowedItem { copied_offset: self.get_copied_length(), bytes });
        }
        self.append_padding()
    }

    /// Overwrites the word at `copied_offset` among the copied bytes.
    pub(super) fn write_word(&mut self, copied_offset: usize, word: u64) {
        let bytes = self.copied_bytes.reserve_slice(copied_offset + WORD_BYTES);
        bytes[copied_offset..].copy_from_slice(&word.to_le_bytes());
    }

    /// Completes the header with `label`, and calls `send` with slices whose concatenation is `prefix` and the message.
    #[inline]
    pub(in crate::rpc) fn with_message_parts<R>(
        &mut self,
        label: u32,
        prefix: &[u8],
        send: impl FnOnce(&mut [&[u8]]) -> R,
    ) -> R {
        self.write_word(0, MessageHeader { label, payload_length: self.payload_length }.to_word());
        let copied_bytes = self.copied_bytes.get_appended_bytes();
        if self.borrowed_items.is_empty() {
            return send(&mut [prefix, copied_bytes]);
        }
        // Each item is preceded by a copied slice. The other two parts are `prefix` and the last copied slice.
        let mut parts = Vec::with_capacity(2 * self.borrowed_items.len() + 2);
        parts.push(prefix);
        let mut copied_start = 0;
        for item in &self.borrowed_items {
            parts.push(&copied_bytes[copied_start..item.copied_offset]);
            parts.push(item.bytes);
            copied_start = item.copied_offset;
        }
        parts.push(&copied_bytes[copied_start..]);
        send(&mut parts)
    }
}

pub fn create_decode_error(cause: impl Display) -> Error {
    ErrorKind::Invalid.with_message(format_args!("cannot decode a value: {cause}"))
}

#[cold]
fn create_truncation_error(item_length: usize, remaining_bytes: usize) -> Error {
    create_decode_error(format_args!("expected an item of {item_length} bytes, but {remaining_bytes} bytes remain"))
}

/// Removes an item of `item_length` bytes and its padding from the front of `payload`, and returns the item.
#[inline]
pub fn take_item<'a>(payload: &mut &'a [u8], item_length: usize) -> Result<&'a [u8]> {
    if let Some(padded_length) = item_length.checked_next_multiple_of(WORD_BYTES)
        && let Some(padded_item) = payload.split_off(..padded_length)
    {
        return Ok(&padded_item[..item_length]);
    }
    Err(create_truncation_error(item_length, payload.len()))
}
