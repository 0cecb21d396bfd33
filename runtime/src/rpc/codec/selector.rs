//! Selects the codec for a type at compile time, by autoref specialisation.
//!
//! `(&CodecSelector::<T>::NEW).select_codec()` returns a plain-data codec if one applies to `T`. Method resolution
//! prefers those to `SerdeCodec`, whose implementation needs one more reference to the receiver.
//!
//! A `Plain` type has no padding or pointers, so it can be sent as its bytes.

use std::marker::PhantomData;

use super::plain::{PlainCodec, PlainSliceCodec};
use super::serialized::SerdeCodec;
use crate::types::plain::Plain;

pub struct CodecSelector<T: ?Sized>(PhantomData<T>);

impl<T: ?Sized> CodecSelector<T> {
    pub const NEW: Self = Self(PhantomData);
}

pub trait SelectPlainCodec {
    #[inline]
    fn select_codec(&self) -> PlainCodec {
        PlainCodec
    }
}

pub trait SelectPlainSliceCodec {
    #[inline]
    fn select_codec(&self) -> PlainSliceCodec {
        PlainSliceCodec
    }
}

pub trait SelectSerdeCodec {
    #[inline]
    fn select_codec(&self) -> SerdeCodec {
        SerdeCodec
    }
}

impl<T: Plain> SelectPlainCodec for CodecSelector<T> {}
impl<T: Plain> SelectPlainSliceCodec for CodecSelector<[T]> {}
impl<T: Plain> SelectPlainSliceCodec for CodecSelector<Vec<T>> {}
impl<T: ?Sized> SelectSerdeCodec for &CodecSelector<T> {}
