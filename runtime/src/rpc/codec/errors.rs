//! Transfers a handler's error to the caller, as a response with the error's kind in its label and the error's message
//! as its payload.
//!
//! The *label* is the field of a message's header that identifies its kind.

use super::encoder::Encoder;
use super::plain::PlainSliceCodec;
use super::traits::ReferenceCodec;
use crate::error::{Error, ErrorKind};
use crate::rpc::message::FIRST_ERROR_LABEL;

/// A longer error message is truncated.
const MAX_ERROR_MESSAGE_BYTES: usize = 1 << 20;

/// Converts the error of a handler that returns `Result<T>`.
pub fn convert_handler_error(error: impl Into<Box<dyn std::error::Error>>) -> Error {
    error.into().into()
}

/// Returns the label and the payload of the response for an error.
#[cold]
pub fn encode_error_response(kind: ErrorKind, error_message: &str) -> (u32, Encoder<'_>) {
    let bytes = &error_message.as_bytes()[..error_message.len().min(MAX_ERROR_MESSAGE_BYTES)];
    let encoder = Encoder::from_fn(|encoder| PlainSliceCodec.encode_ref(bytes, encoder));
    (FIRST_ERROR_LABEL + kind as u32, encoder.expect("MAX_ERROR_MESSAGE_BYTES is less than MAX_PAYLOAD_BYTES"))
}

/// Reverses `encode_error_response`. If `payload` cannot be decoded, it returns the decoding error.
#[cold]
pub fn decode_error_response(label: u32, mut payload: &[u8]) -> Error {
    match ReferenceCodec::<[u8]>::decode_ref(&PlainSliceCodec, &mut payload) {
        Ok(error_message) => Error::from_wire((label - FIRST_ERROR_LABEL) as usize, &error_message),
        Err(decode_error) => decode_error,
    }
}
