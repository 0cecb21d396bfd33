//! The codec for serde types, which uses the postcard format.
//!
//! An encoded value, or *item*, is preceded by a word with its length in bytes in the low half and its field count in
//! the high half. Postcard does not store field names, so the count is what detects a type that skips a field in one
//! direction only.

use std::any::type_name;
use std::convert::Infallible;
use std::fmt::Display;

use postcard::DeserializerError::{UnsupportedDeserAny, UnsupportedDeserIdent, UnsupportedDeserIgnoredAny};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::encoder::{Encoder, create_decode_error, take_item};
use super::plain::PlainCodec;
use super::traits::{ReferenceCodec, ValueCodec};
use crate::error::{ErrorKind, Result};
use crate::rpc::message::WORD_BYTES;
use crate::util::serde_check::{deserialize_counting_fields, inspect_value};

pub struct SerdeCodec;

/// Appends postcard's output to an encoder.
struct PostcardOutput<'a, 'b>(&'a mut Encoder<'b>);

impl postcard::ser_flavors::Flavor for PostcardOutput<'_, '_> {
    type Output = ();
    type PushError = postcard::BufferFull;
    type FinalizeError = Infallible;

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), postcard::BufferFull> {
        self.0.append_copy(bytes).map_err(|_| postcard::BufferFull)
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<(), postcard::BufferFull> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> Result<(), Infallible> {
        Ok(())
    }
}

fn serialize_item<T: Serialize + ?Sized>(value: &T, encoder: &mut Encoder) -> Result<()> {
    let create_encode_error = |cause: &dyn Display| {
        ErrorKind::Invalid.with_message(format_args!("cannot encode a {}: {cause}", type_name::<T>()))
    };
    let findings = inspect_value(value).map_err(|error| create_encode_error(&error))?;
    if let Some(field) = findings.skipped_field {
        return Err(create_encode_error(&format_args!(
            "a call sends every field, so remove `skip_serializing_if` from `{field}`"
        )));
    }
    let prefix_offset = encoder.get_copied_length();
    encoder.append_copy(&[0; WORD_BYTES])?;
    let serialize_result = postcard::serialize_with_flavor(value, PostcardOutput(encoder));
    // This comes first because postcard would report an oversized payload only as a full buffer.
    encoder.check_payload_length()?;
    serialize_result.map_err(|error| create_encode_error(&error))?;
    let item_length = encoder.get_copied_length() - prefix_offset - WORD_BYTES;
    encoder.write_word(prefix_offset, u64::from(findings.field_count) << u32::BITS | item_length as u64);
    encoder.append_padding()
}

fn deserialize_item<T: DeserializeOwned>(payload: &mut &[u8]) -> Result<T> {
    let name = type_name::<T>();
    let [item_length, sent_field_count]: [u32; 2] = PlainCodec.decode(payload)?;
    let mut deserializer = postcard::Deserializer::from_bytes(take_item(payload, item_length as usize)?);
    let (value, field_count) = deserialize_counting_fields(&mut deserializer).map_err(|error| match error {
        UnsupportedDeserAny | UnsupportedDeserIdent | UnsupportedDeserIgnoredAny => create_decode_error(format_args!(
            "a {name} requires a self-describing format, as serde's `untagged`, `tag` and `flatten` do"
        )),
        error => create_decode_error(format_args!("{name}: {error}")),
    })?;
    if field_count != sent_field_count {
        return Err(create_decode_error(format_args!(
            "a {name} wrote {sent_field_count} fields but reads {field_count}: use serde's `skip` instead of skipping \
             a field in one direction only"
        )));
    }
    if !deserializer.finalize().is_ok_and(<[u8]>::is_empty) {
        return Err(create_decode_error(format_args!("a {name} wrote {item_length} bytes but reads fewer")));
    }
    Ok(value)
}

impl<T: Serialize + DeserializeOwned> ValueCodec<T> for SerdeCodec {
    fn encode<'a>(&self, value: &'a T, encoder: &mut Encoder<'a>) -> Result<()> {
        serialize_item(value, encoder)
    }

    fn decode(&self, payload: &mut &[u8]) -> Result<T> {
        deserialize_item(payload)
    }
}

impl<T: Serialize + ?Sized> ReferenceCodec<T> for SerdeCodec
where
    Box<T>: DeserializeOwned,
{
    type Decoded<'a> = Box<T>;

    fn encode_ref<'a>(&self, value: &'a T, encoder: &mut Encoder<'a>) -> Result<()> {
        serialize_item(value, encoder)
    }

    fn decode_ref(&self, payload: &mut &[u8]) -> Result<Box<T>> {
        deserialize_item(payload)
    }
}
