//! Counts the struct and tuple fields that a type reads from a deserializer.
//!
//! postcard encodes neither the names nor the number of fields. A type that reads more fields than it wrote decodes the
//! following bytes as those fields, which only a comparison with the sender's field count detects.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// Returns the deserialized value and the number of fields read, to compare with `InspectionReport::field_count`.
#[inline]
pub fn deserialize_counting_fields<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<(T, u32), D::Error> {
    let field_count = Cell::new(0);
    let value = T::deserialize(FieldCounter::<_> { inner: deserializer, field_count: &field_count })?;
    Ok((value, field_count.get()))
}

/// Forwards each of serde's deserialization traits to `inner`. With `HAS_FIELDS`, it counts the elements of the visited
/// sequence as fields.
struct FieldCounter<'a, I, const HAS_FIELDS: bool = false> {
    inner: I,
    field_count: &'a Cell<u32>,
}

impl<'a, I, const HAS_FIELDS: bool> FieldCounter<'a, I, HAS_FIELDS> {
    #[inline]
    fn wrap_child<C, const CHILD_HAS_FIELDS: bool>(&self, inner: C) -> FieldCounter<'a, C, CHILD_HAS_FIELDS> {
        FieldCounter { inner, field_count: self.field_count }
    }
}

/// Defines methods that forward to `inner` with a wrapped visitor. `$has_fields` is true for those that read a struct
/// or a tuple.
macro_rules! forward_with_wrapped_visitor {
    ($has_fields:literal: $($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            let visitor = self.wrap_child::<_, $has_fields>(visitor);
            self.inner.$method($($name,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for FieldCounter<'_, D> {
    type Error = D::Error;

    forward_with_wrapped_visitor!(false:
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str) deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    );
    forward_with_wrapped_visitor!(true:
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    );

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// Defines the visitor methods for values that contain no other values.
macro_rules! forward_leaf_visits {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        #[inline]
        fn $method<E: Error>(self, $($name: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($name)?)
        }
    )*};
}

/// Defines the visitor methods that read nested values through `child`.
macro_rules! forward_nested_visits {
    ($($method:ident($trait:ident, $has_fields:tt))*) => {$(
        #[inline]
        fn $method<C: $trait<'de>>(self, child: C) -> Result<V::Value, C::Error> {
            let child = self.wrap_child::<_, $has_fields>(child);
            self.inner.$method(child)
        }
    )*};
}

impl<'de, V: Visitor<'de>, const HAS_FIELDS: bool> Visitor<'de> for FieldCounter<'_, V, HAS_FIELDS> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    forward_leaf_visits!(
        visit_none() visit_unit() visit_bool(value: bool) visit_char(value: char)
        visit_f32(value: f32) visit_f64(value: f64)
        visit_i8(value: i8) visit_i16(value: i16) visit_i32(value: i32) visit_i64(value: i64) visit_i128(value: i128)
        visit_u8(value: u8) visit_u16(value: u16) visit_u32(value: u32) visit_u64(value: u64) visit_u128(value: u128)
        visit_str(value: &str) visit_borrowed_str(value: &'de str) visit_string(value: String)
        visit_bytes(value: &[u8]) visit_borrowed_bytes(value: &'de [u8]) visit_byte_buf(value: Vec<u8>)
    );
    forward_nested_visits!(
        visit_some(Deserializer, false) visit_newtype_struct(Deserializer, false)
        visit_seq(SeqAccess, HAS_FIELDS) visit_map(MapAccess, false) visit_enum(EnumAccess, false)
    );
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for FieldCounter<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let deserializer = self.wrap_child::<_, false>(deserializer);
        self.inner.deserialize(deserializer)
    }
}

impl<'de, A: SeqAccess<'de>, const HAS_FIELDS: bool> SeqAccess<'de> for FieldCounter<'_, A, HAS_FIELDS> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        let element = self.inner.next_element_seed(self.wrap_child::<_, false>(seed))?;
        if HAS_FIELDS && element.is_some() {
            self.field_count.update(|count| count.wrapping_add(1));
        }
        Ok(element)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for FieldCounter<'_, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.next_key_seed(self.wrap_child::<_, false>(seed))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.next_value_seed(self.wrap_child::<_, false>(seed))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for FieldCounter<'a, A> {
    type Error = A::Error;
    type Variant = FieldCounter<'a, A::Variant>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        let (value, inner) = self.inner.variant_seed(seed)?;
        Ok((value, FieldCounter { inner, field_count: self.field_count }))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for FieldCounter<'_, A> {
    type Error = A::Error;

    forward_with_wrapped_visitor!(true: tuple_variant(length: usize) struct_variant(fields: &'static [&'static str]));

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        let seed = self.wrap_child::<_, false>(seed);
        self.inner.newtype_variant_seed(seed)
    }
}
