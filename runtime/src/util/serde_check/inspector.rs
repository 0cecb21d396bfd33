//! A serializer that writes nothing, and records the features of a value that a format may not preserve.

use serde::de::value::Error;
use serde::ser::{self, Serialize, Serializer};

/// The features of one value, including those of the values nested in it.
#[derive(Default)]
pub struct InspectionReport {
    /// The total number of fields of all structs and tuples. It wraps on overflow.
    pub field_count: u32,
    /// A field that `skip_serializing_if` has omitted.
    pub skipped_field: Option<&'static str>,
    /// Whether there is a `Some(None)` or a `Some(())`, which MessagePack cannot distinguish from `None`.
    pub has_some_of_nil: bool,
    /// Whether a 128-bit integer is inside a struct that has a `flatten` field.
    pub has_flattened_wide_integer: bool,
}

/// Traverses `value`, and fails only if its `Serialize` implementation fails.
#[inline]
pub fn inspect_value(value: &(impl Serialize + ?Sized)) -> Result<InspectionReport, Error> {
    let mut report = InspectionReport::default();
    value.serialize(Inspector { report: &mut report, is_flattened: false })?;
    Ok(report)
}

struct Inspector<'a> {
    report: &'a mut InspectionReport,
    /// Whether the value is inside a struct that has a `flatten` field.
    is_flattened: bool,
}

#[derive(PartialEq)]
enum ValueKind {
    /// MessagePack encodes the value as nil, like `None`.
    Nil,
    Other,
}

impl Inspector<'_> {
    #[inline]
    fn inspect_child(&mut self, value: &(impl Serialize + ?Sized)) -> Result<ValueKind, Error> {
        value.serialize(Inspector { report: self.report, is_flattened: self.is_flattened })
    }

    #[inline]
    fn inspect_field(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.report.field_count = self.report.field_count.wrapping_add(1);
        self.inspect_child(value)?;
        Ok(())
    }
}

/// Defines the methods for values of one `$kind` that contain no other values.
macro_rules! define_leaf_methods {
    ($kind:ident: $($method:ident($($argument:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<ValueKind, Error> {
            Ok(ValueKind::$kind)
        }
    )*};
}

/// Defines the methods that start a compound value, for which the inspector itself is the `$state`.
macro_rules! define_compound_methods {
    ($($state:ident $method:ident($($argument:ty),*))*) => {$(
        type $state = Self;

        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

impl Serializer for Inspector<'_> {
    type Ok = ValueKind;
    type Error = Error;
    type SerializeMap = Self;

    define_leaf_methods!(Nil: serialize_none() serialize_unit());
    define_leaf_methods!(Other:
        serialize_bool(bool) serialize_char(char) serialize_f32(f32) serialize_f64(f64)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_str(&str) serialize_bytes(&[u8])
        serialize_unit_struct(&'static str) serialize_unit_variant(&'static str, u32, &'static str)
    );
    define_compound_methods!(
        SerializeSeq serialize_seq(Option<usize>)
        SerializeTuple serialize_tuple(usize)
        SerializeTupleStruct serialize_tuple_struct(&'static str, usize)
        SerializeTupleVariant serialize_tuple_variant(&'static str, u32, &'static str, usize)
        SerializeStruct serialize_struct(&'static str, usize)
        SerializeStructVariant serialize_struct_variant(&'static str, u32, &'static str, usize)
    );

    #[inline]
    fn serialize_u128(self, _: u128) -> Result<ValueKind, Error> {
        self.report.has_flattened_wide_integer |= self.is_flattened;
        Ok(ValueKind::Other)
    }

    #[inline]
    fn serialize_i128(self, value: i128) -> Result<ValueKind, Error> {
        self.serialize_u128(value.cast_unsigned())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<ValueKind, Error> {
        let kind = self.inspect_child(value)?;
        self.report.has_some_of_nil |= kind == ValueKind::Nil;
        Ok(kind)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<ValueKind, Error> {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> Result<ValueKind, Error> {
        value.serialize(self)?;
        Ok(ValueKind::Other)
    }

    /// serde serializes a struct with a `flatten` field as a map of unknown length.
    #[inline]
    fn serialize_map(mut self, length: Option<usize>) -> Result<Self, Error> {
        self.is_flattened |= length.is_none();
        Ok(self)
    }

    #[inline]
    fn collect_str<T: ?Sized>(self, _: &T) -> Result<ValueKind, Error> {
        Ok(ValueKind::Other)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Implements the `$trait` of a compound value, in which each `$method` passes its value to `$inspect`.
macro_rules! impl_compound_trait {
    ($trait:ident: $inspect:ident $($method:ident($($key:ty)?))* $(; $extra:item)?) => {
        impl ser::$trait for Inspector<'_> {
            type Ok = ValueKind;
            type Error = Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &T) -> Result<(), Error> {
                self.$inspect(value)?;
                Ok(())
            })*

            $($extra)?

            #[inline]
            fn end(self) -> Result<ValueKind, Error> {
                Ok(ValueKind::Other)
            }
        }
    };
}

/// Implements the traits of compound values with named fields, which can be skipped.
macro_rules! impl_struct_traits {
    ($($trait:ident)*) => {$(
        impl_compound_trait!($trait: inspect_field serialize_field(&'static str);
            #[inline]
            fn skip_field(&mut self, name: &'static str) -> Result<(), Error> {
                self.report.skipped_field = Some(name);
                Ok(())
            }
        );
    )*};
}

impl_compound_trait!(SerializeSeq: inspect_child serialize_element());
impl_compound_trait!(SerializeMap: inspect_child serialize_key() serialize_value());
impl_compound_trait!(SerializeTuple: inspect_field serialize_element());
impl_compound_trait!(SerializeTupleStruct: inspect_field serialize_field());
impl_compound_trait!(SerializeTupleVariant: inspect_field serialize_field());
impl_struct_traits!(SerializeStruct SerializeStructVariant);
