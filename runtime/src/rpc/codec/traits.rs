//! The interfaces of codecs. Encoding appends one value to an `Encoder`, and decoding removes one from the front of
//! `payload`.

use std::borrow::Borrow;

use super::encoder::Encoder;
use crate::error::Result;

/// Encodes and decodes a `T` that is passed by value.
pub trait ValueCodec<T> {
    fn encode<'a>(&self, value: &'a T, encoder: &mut Encoder<'a>) -> Result<()>;
    fn decode(&self, payload: &mut &[u8]) -> Result<T>;
}

/// Encodes and decodes an argument of type `&T`.
pub trait ReferenceCodec<T: ?Sized> {
    /// The value from which the handler borrows its argument. It may itself borrow from the message.
    type Decoded<'a>: Borrow<T>;

    fn encode_ref<'a>(&self, value: &'a T, encoder: &mut Encoder<'a>) -> Result<()>;
    fn decode_ref<'a>(&self, payload: &mut &'a [u8]) -> Result<Self::Decoded<'a>>;
}
