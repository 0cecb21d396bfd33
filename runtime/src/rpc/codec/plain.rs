//! The codecs for plain data, which is sent as its bytes. A slice is preceded by a word with its length in bytes.
//!
//! A `Plain` type has no padding or pointers, and any bytes are a valid value of it.

use std::borrow::Cow;

use super::encoder::{Encoder, take_item};
use super::traits::{ReferenceCodec, ValueCodec};
use crate::error::Result;
use crate::memory::huge_page_vec::copy_bytes_to_vec;
use crate::memory::raw_access::copy_slice;
use crate::types::plain::{Plain, as_bytes, as_bytes_mut, create_zeroed};

/// A value of at least this size is decoded with `copy_slice`, which avoids the slow cases of `memcpy`. A smaller one
/// uses a copy that the compiler can optimise.
const MIN_BULK_COPY_BYTES: usize = 2 << 10;

/// The codec for one plain value.
pub struct PlainCodec;

/// The codec for a slice or a `Vec` of plain values.
pub struct PlainSliceCodec;

impl<T: Plain> ValueCodec<T> for PlainCodec {
    #[inline]
    fn encode<'a>(&self, value: &'a T, encoder: &mut Encoder<'a>) -> Result<()> {
        encoder.append_item(as_bytes(std::slice::from_ref(value)))
    }

    #[inline]
    fn decode(&self, payload: &mut &[u8]) -> Result<T> {
        let item = take_item(payload, size_of::<T>())?;
        let mut value = create_zeroed();
        let value_bytes = as_bytes_mut(std::slice::from_mut(&mut value));
        if size_of::<T>() >= MIN_BULK_COPY_BYTES {
            copy_slice(value_bytes, item);
        } else {
            value_bytes.copy_from_slice(item);
        }
        Ok(value)
    }
}

impl<T: Plain> ReferenceCodec<T> for PlainCodec {
    type Decoded<'a> = T;

    fn encode_ref<'a>(&self, value: &'a T, encoder: &mut Encoder<'a>) -> Result<()> {
        self.encode(value, encoder)
    }

    fn decode_ref(&self, payload: &mut &[u8]) -> Result<T> {
        self.decode(payload)
    }
}

#[inline]
fn take_length_prefixed_item<'a>(payload: &mut &'a [u8]) -> Result<&'a [u8]> {
    let item_length = PlainCodec.decode(payload)?;
    take_item(payload, item_length)
}

impl<T: Plain> ReferenceCodec<[T]> for PlainSliceCodec {
    type Decoded<'a> = Cow<'a, [T]>;

    #[inline]
    fn encode_ref<'a>(&self, values: &'a [T], encoder: &mut Encoder<'a>) -> Result<()> {
        const { assert!(size_of::<T>() > 0, "the element type of a slice in a remote call cannot be zero-sized") };
        encoder.append_copy(&size_of_val(values).to_le_bytes())?;
        encoder.append_item(as_bytes(values))
    }

    /// Borrows the values from the message if they are aligned there, and otherwise copies them.
    #[inline]
    fn decode_ref<'a>(&self, payload: &mut &'a [u8]) -> Result<Cow<'a, [T]>> {
        let item = take_length_prefixed_item(payload)?;
        // SAFETY: `plain-data`; every bit pattern is a valid `T`.
        match unsafe { item.align_to() } {
            ([], values, []) => Ok(Cow::Borrowed(values)),
            _ => Ok(Cow::Owned(copy_bytes_to_vec(item))),
        }
    }
}

impl<T: Plain> ReferenceCodec<Vec<T>> for PlainSliceCodec {
    type Decoded<'a> = Vec<T>;

    fn encode_ref<'a>(&self, values: &'a Vec<T>, encoder: &mut Encoder<'a>) -> Result<()> {
        self.encode(values, encoder)
    }

    fn decode_ref(&self, payload: &mut &[u8]) -> Result<Vec<T>> {
        self.decode(payload)
    }
}

impl<T: Plain> ValueCodec<Vec<T>> for PlainSliceCodec {
    #[inline]
    fn encode<'a>(&self, values: &'a Vec<T>, encoder: &mut Encoder<'a>) -> Result<()> {
        self.encode_ref(&values[..], encoder)
    }

    #[inline]
    fn decode(&self, payload: &mut &[u8]) -> Result<Vec<T>> {
        take_length_prefixed_item(payload).map(copy_bytes_to_vec)
    }
}
