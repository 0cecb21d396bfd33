//! Encodes arguments and results: plain data as its bytes, and any other type through serde.
//!
//! A payload is a sequence of *items*, one for each value. Every item is padded to 8 bytes, so that a handler can
//! borrow a slice from the message. `encoder` builds a payload, `traits` defines what a codec does, `plain` and
//! `serialized` implement the codecs, and `selector` chooses one for a type at compile time.
//!
//! The code that `#[farside::service]` generates refers to the public items here.

mod encoder;
mod errors;
mod plain;
mod selector;
mod serialized;
mod traits;

pub use encoder::Encoder;
pub use errors::convert_handler_error;
pub(super) use errors::{decode_error_response, encode_error_response};
pub use plain::{PlainCodec, PlainSliceCodec};
pub use selector::{CodecSelector, SelectPlainCodec, SelectPlainSliceCodec, SelectSerdeCodec};
pub use serialized::SerdeCodec;
pub use traits::{ReferenceCodec, ValueCodec};
