//! The properties of scalar types that the constant folder and the printers need.

use crate::kernel::value::{ScalarType, ScalarValue};
use crate::types::plain::NumberClass;

impl ScalarType {
    pub(in crate::kernel) fn from_class(class: NumberClass, size_bytes: usize) -> Option<Self> {
        Some(match (class, size_bytes) {
            (NumberClass::Unsigned, 1) => Self::U8,
            (NumberClass::Unsigned, 2) => Self::U16,
            (NumberClass::Unsigned, 4) => Self::U32,
            (NumberClass::Unsigned, 8) => Self::U64,
            (NumberClass::Signed, 1) => Self::I8,
            (NumberClass::Signed, 2) => Self::I16,
            (NumberClass::Signed, 4) => Self::I32,
            (NumberClass::Signed, 8) => Self::I64,
            (NumberClass::Float, 4) => Self::F32,
            (NumberClass::Float, 8) => Self::F64,
            _ => return None,
        })
    }

    /// A graph has no pointer-sized types, because a cell's descriptor does not distinguish them.
    pub(in crate::kernel) fn to_fixed_width(self) -> Self {
        match self {
            Self::Usize => Self::U64,
            Self::Isize => Self::I64,
            other => other,
        }
    }

    pub(in crate::kernel) fn get_size_bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::Usize | Self::Isize | Self::F64 => 8,
        }
    }

    pub(in crate::kernel) fn get_bit_count(self) -> u32 {
        if self == Self::Bool { 1 } else { 8 * self.get_size_bytes() as u32 }
    }

    pub(in crate::kernel) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    pub(in crate::kernel) fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Isize)
    }

    /// Returns the type of `class` that has the size of this one.
    pub(in crate::kernel) fn with_class(self, class: NumberClass) -> Self {
        Self::from_class(class, self.get_size_bytes()).unwrap_or(self)
    }

    /// Returns the minimum and the maximum of an integer type.
    pub(in crate::kernel) fn get_integer_bounds(self) -> (i128, i128) {
        let value_count = 1 << self.get_bit_count();
        if self.is_signed_integer() { (-value_count / 2, value_count / 2 - 1) } else { (0, value_count - 1) }
    }
}

impl ScalarValue {
    /// Converts `value` to `scalar_type` as `as` does.
    pub(in crate::kernel) fn from_integer(scalar_type: ScalarType, value: i128) -> Self {
        let bits = match scalar_type {
            ScalarType::F32 => u64::from((value as f32).to_bits()),
            ScalarType::F64 => (value as f64).to_bits(),
            _ => value as u64 & (u64::MAX >> (64 - scalar_type.get_bit_count())),
        };
        Self { scalar_type, bits }
    }

    /// Converts `value` to `scalar_type` as `as` does.
    pub(in crate::kernel) fn from_float(scalar_type: ScalarType, value: f64) -> Self {
        match scalar_type {
            ScalarType::F32 => Self { scalar_type, bits: u64::from((value as f32).to_bits()) },
            ScalarType::F64 => Self { scalar_type, bits: value.to_bits() },
            _ => {
                let (min, max) = scalar_type.get_integer_bounds();
                Self::from_integer(scalar_type, (value as i128).clamp(min, max))
            }
        }
    }

    /// Returns the value of an integer or a `bool`.
    pub(in crate::kernel) fn to_integer(self) -> i128 {
        if !self.scalar_type.is_signed_integer() {
            return self.bits.into();
        }
        let unused_bit_count = 128 - self.scalar_type.get_bit_count();
        (i128::from(self.bits) << unused_bit_count) >> unused_bit_count
    }

    /// Returns the value of a float.
    pub(in crate::kernel) fn to_float(self) -> f64 {
        match self.scalar_type {
            ScalarType::F32 => f32::from_bits(self.bits as u32).into(),
            _ => f64::from_bits(self.bits),
        }
    }
}
