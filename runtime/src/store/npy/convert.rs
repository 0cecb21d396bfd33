//! Converts a file's elements to their in-memory type, if the numeric types, byte order, padding or field order differ.
//!
//! An element type is flattened into one `ScalarConversion` for each of its scalars. Each conversion then runs over all
//! elements of a chunk of the file, so that its loops do not dispatch on the type.

use super::dtype::{BaseDtype, Dtype, ScalarDtype};
use crate::error::Result;
use crate::store::errors::fail_invalid;
use crate::types::plain::NumberClass;

/// The conversion of one scalar of an element. The source is in the file, and the destination is in memory.
pub struct ScalarConversion {
    source_dtype: ScalarDtype,
    source_offset: usize,
    destination_dtype: ScalarDtype,
    destination_offset: usize,
}

/// A field of a record that is not padding.
struct NamedField<'a> {
    name: &'a str,
    dtype: &'a Dtype,
    offset: usize,
}

fn iter_named_fields(fields: &[(String, Dtype)], record_offset: usize) -> impl Iterator<Item = NamedField<'_>> {
    let mut next_offset = record_offset;
    let all_fields = fields.iter().map(move |(name, dtype)| {
        let offset = next_offset;
        next_offset += dtype.compute_size_bytes();
        NamedField { name, dtype, offset }
    });
    all_fields.filter(|field| !field.name.is_empty())
}

/// Raw bytes must match exactly, and a float cannot be converted to an integer.
fn can_convert_scalar(source: ScalarDtype, destination: ScalarDtype) -> bool {
    match (source.class, destination.class) {
        (None, _) | (_, None) => source == destination,
        (Some(source_class), Some(destination_class)) => {
            source_class != NumberClass::Float || destination_class == NumberClass::Float
        }
    }
}

/// Appends the conversions from a `source` at `source_offset` to a `destination` at `destination_offset`.
///
/// Fields are matched by name. Returns `None` if the types are incompatible.
pub fn collect_conversions(
    source: &BaseDtype,
    source_offset: usize,
    destination: &BaseDtype,
    destination_offset: usize,
    conversions: &mut Vec<ScalarConversion>,
) -> Option<()> {
    match (source, destination) {
        (&BaseDtype::Number(source_dtype), &BaseDtype::Number(destination_dtype)) => {
            if !can_convert_scalar(source_dtype, destination_dtype) {
                return None;
            }
            conversions.push(ScalarConversion { source_dtype, source_offset, destination_dtype, destination_offset });
        }
        (BaseDtype::Record(source_fields), BaseDtype::Record(destination_fields)) => {
            if iter_named_fields(source_fields, 0).count() != destination_fields.len() {
                return None;
            }
            for destination_field in iter_named_fields(destination_fields, destination_offset) {
                let Dtype { shape, base: destination_base } = destination_field.dtype;
                let source_field = iter_named_fields(source_fields, source_offset)
                    .find(|field| field.name == destination_field.name && field.dtype.shape == *shape)?;
                let source_base = &source_field.dtype.base;
                for item_index in 0..shape.iter().product::<usize>() {
                    collect_conversions(
                        source_base,
                        source_field.offset + item_index * source_base.compute_size_bytes(),
                        destination_base,
                        destination_field.offset + item_index * destination_base.compute_size_bytes(),
                        conversions,
                    )?;
                }
            }
        }
        _ => return None,
    }
    Some(())
}

/// Evaluates `$body` with the constant `$name` equal to `$size`, so that each copy of that size is a single move.
macro_rules! with_constant_size {
    ($size:expr, $name:ident => $body:expr) => {
        with_constant_size!($size, $name => $body; 1 2 4 8)
    };
    ($size:expr, $name:ident => $body:expr; $($byte_count:literal)*) => {
        match $size {
            $($byte_count => { const $name: usize = $byte_count; $body })*
            size => unreachable!("a number has {size} bytes, expected 1, 2, 4 or 8"),
        }
    };
}

impl ScalarConversion {
    /// Whether the source type has values that are out of range for the destination type.
    pub fn can_fail(&self) -> bool {
        let source = self.source_dtype;
        let destination = self.destination_dtype;
        match (source.class, destination.class) {
            _ if source.class == destination.class => source.size_bytes > destination.size_bytes,
            (Some(NumberClass::Unsigned), Some(NumberClass::Signed)) => source.size_bytes >= destination.size_bytes,
            _ => destination.class == Some(NumberClass::Unsigned),
        }
    }

    /// Converts this scalar of each element in `source_bytes`. The strides are the distances between elements in bytes.
    pub fn convert_elements(
        &self,
        source_bytes: &[u8],
        source_stride: usize,
        destination_bytes: &mut [u8],
        destination_stride: usize,
    ) -> Result<()> {
        let source_dtype = self.source_dtype;
        let destination_size = self.destination_dtype.size_bytes;
        let sources = source_bytes[self.source_offset..].chunks(source_stride);
        let destinations = destination_bytes[self.destination_offset..].chunks_mut(destination_stride);
        // A type without a class is raw bytes, which are copied unchanged.
        let Some(source_class) = source_dtype.class else {
            for (destination, source) in destinations.zip(sources) {
                destination[..destination_size].copy_from_slice(&source[..destination_size]);
            }
            return Ok(());
        };

        // Each value is widened to a `u64` word: an integer by sign or zero extension, and a float as its bits.
        let extension_bits = 64 - 8 * source_dtype.size_bytes;
        let sources = sources.take(destinations.len());
        let mut words = with_constant_size!(source_dtype.size_bytes, SIZE => Vec::from_iter(sources.map(|source| {
            let mut bytes = [0; 8];
            bytes[..SIZE].copy_from_slice(&source[..SIZE]);
            let left_aligned = if source_dtype.is_big_endian {
                u64::from_be_bytes(bytes)
            } else {
                u64::from_le_bytes(bytes) << extension_bits
            };
            if source_class == NumberClass::Signed {
                (left_aligned as i64 >> extension_bits) as u64
            } else {
                left_aligned >> extension_bits
            }
        })));

        if self.can_fail() {
            self.check_range(source_class, &words)?;
        }
        if self.destination_dtype.class == Some(NumberClass::Float) {
            self.convert_to_float_bits(source_class, &mut words);
        }
        with_constant_size!(destination_size, SIZE => {
            for (destination, word) in destinations.zip(words) {
                destination[..SIZE].copy_from_slice(&word.to_le_bytes()[..SIZE]);
            }
        });
        Ok(())
    }

    /// Returns the value of a widened source scalar, rounded to an `f64`.
    #[inline]
    fn decode_float(&self, source_class: NumberClass, word: u64) -> f64 {
        match source_class {
            NumberClass::Float if self.source_dtype.size_bytes == 4 => f32::from_bits(word as u32).into(),
            NumberClass::Float => f64::from_bits(word),
            NumberClass::Signed => word as i64 as f64,
            NumberClass::Unsigned => word as f64,
        }
    }

    /// Fails if one of the widened source scalars in `words` is out of range for the destination type.
    fn check_range(&self, source_class: NumberClass, words: &[u64]) -> Result<()> {
        let invalid_value = if self.destination_dtype.class == Some(NumberClass::Float) {
            // Only the conversion from `f64` to `f32` can overflow.
            let mut values = words.iter().map(|&word| self.decode_float(source_class, word));
            values.find(|&value| !(value as f32).is_finite() && value.is_finite()).map(|value| format!("{value:e}"))
        } else {
            let bit_count = 8 * self.destination_dtype.size_bytes;
            let is_destination_signed = self.destination_dtype.class == Some(NumberClass::Signed);
            let minimum: i128 = if is_destination_signed { -1 << (bit_count - 1) } else { 0 };
            let valid_range = minimum..minimum + (1 << bit_count);
            let is_source_signed = source_class == NumberClass::Signed;
            let mut values =
                words.iter().map(|&word| if is_source_signed { i128::from(word as i64) } else { word.into() });
            values.find(|value| !valid_range.contains(value)).map(|value| value.to_string())
        };
        if let Some(value) = invalid_value {
            let descr = BaseDtype::Number(self.destination_dtype).to_descr();
            return fail_invalid(format_args!("it has the value {value}, which does not fit in {descr}"));
        }
        Ok(())
    }

    /// Replaces each widened source scalar in `words` with the bits of the nearest float of the destination type.
    fn convert_to_float_bits(&self, source_class: NumberClass, words: &mut [u64]) {
        let destination_size = self.destination_dtype.size_bytes;
        if source_class == NumberClass::Float && self.source_dtype.size_bytes == destination_size {
            return;
        }
        if destination_size == 8 {
            for word in words {
                *word = self.decode_float(source_class, *word).to_bits();
            }
        } else if source_class == NumberClass::Float {
            for word in words {
                *word = (self.decode_float(source_class, *word) as f32).to_bits().into();
            }
        } else {
            // Converting an integer through an `f64` would round it twice.
            for word in words {
                let value = if source_class == NumberClass::Signed { *word as i64 as f32 } else { *word as f32 };
                *word = value.to_bits().into();
            }
        }
    }
}
