//! The primitive numbers that atomics and reductions operate on, and their arithmetic.
//!
//! A `Plain` type has no padding or pointers, and every bit pattern is a valid value. `to_word` zero-extends the bits
//! of such a value to a `u64`, and `from_word` is its inverse.

use std::ops::{Add, Sub};

use super::{Plain, from_word, to_word};

/// A primitive integer or float of up to 64 bits.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Number: Plain + PartialOrd + Arithmetic {}

/// A primitive integer of up to 64 bits.
pub trait Integer: Number + Eq {}

/// Together with a size, this identifies a number type at run time. The variants' names and discriminants are printed
/// into CUDA source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(unnameable_types, reason = "`__TypeDescriptor` holds it, and it is only a tag")]
pub enum NumberClass {
    Unsigned,
    Signed,
    Float,
}

impl NumberClass {
    /// All classes, indexed by discriminant.
    pub const ALL: [Self; 3] = [Self::Unsigned, Self::Signed, Self::Float];
}

/// The private operations of a [`Number`]. A public bound does not expose the items of a private supertrait.
pub(crate) trait Arithmetic: Copy + PartialOrd {
    /// The name of the equivalent type in CUDA C++.
    const CUDA_NAME: &str;
    const CLASS: NumberClass;

    /// Integers wrap on overflow, here and in `sub_wrapping`.
    fn add_wrapping(self, other: Self) -> Self;
    fn sub_wrapping(self, other: Self) -> Self;
    /// If one operand is NaN, this and `max_ignoring_nan` return the other. Atomics use these two.
    fn min_ignoring_nan(self, other: Self) -> Self;
    fn max_ignoring_nan(self, other: Self) -> Self;

    /// Returns the minimum, or NaN if either operand is NaN. It orders -0.0 before 0.0, so that it is commutative. The
    /// collective `min` and `max` reductions use this and `select_max`.
    #[inline]
    fn select_min(self, other: Self) -> Self
    where
        Self: Plain,
    {
        if Self::CLASS != NumberClass::Float {
            return self.min_ignoring_nan(other);
        }
        // If the operands are unordered or equal, each comparison selects a different one. The bitwise or then
        // preserves a NaN, and the sign bit of a zero.
        let preferring_other = if self < other { self } else { other };
        let preferring_self = if other < self { other } else { self };
        from_word(to_word(preferring_other) | to_word(preferring_self))
    }

    /// Returns the maximum, or NaN if either operand is NaN. It orders -0.0 before 0.0, so that it is commutative.
    #[inline]
    fn select_max(self, other: Self) -> Self
    where
        Self: Plain,
    {
        if Self::CLASS != NumberClass::Float {
            return self.max_ignoring_nan(other);
        }
        let preferring_other = to_word(if self > other { self } else { other });
        let preferring_self = to_word(if other > self { other } else { self });
        // As in `select_min`, the bitwise or preserves a NaN. The exclusive or then clears the sign bit if the signs
        // differ, so that the maximum of -0.0 and 0.0 is 0.0.
        let sign_bit = 1 << (8 * size_of::<Self>() - 1);
        from_word((preferring_other | preferring_self) ^ ((preferring_other ^ preferring_self) & sign_bit))
    }
}

/// Implements `Number` for types of one `$class`, whose `$add` and `$subtract` methods never panic.
macro_rules! impl_number {
    ($class:ident, $add:ident, $subtract:ident: $($type:ty = $cuda_name:literal),*) => {$(
        // SAFETY: `plain-data` holds for primitive numbers.
        unsafe impl Plain for $type {
            // Gets and puts of a scalar are atomic, whereas those of other types may tear.
            const IS_SCALAR: bool = true;
        }
        impl Number for $type {}
        impl Arithmetic for $type {
            const CUDA_NAME: &str = $cuda_name;
            const CLASS: NumberClass = NumberClass::$class;
            #[inline]
            fn add_wrapping(self, other: Self) -> Self {
                self.$add(other)
            }
            #[inline]
            fn sub_wrapping(self, other: Self) -> Self {
                self.$subtract(other)
            }
            #[inline]
            fn min_ignoring_nan(self, other: Self) -> Self {
                self.min(other)
            }
            #[inline]
            fn max_ignoring_nan(self, other: Self) -> Self {
                self.max(other)
            }
        }
    )*};
}

macro_rules! impl_integer {
    ($class:ident: $($type:ty = $cuda_name:literal),*) => {
        impl_number!($class, wrapping_add, wrapping_sub: $($type = $cuda_name),*);
        $(impl Integer for $type {})*
    };
}

impl_number!(Float, add, sub: f32 = "float", f64 = "double");
impl_integer!(Signed: i8 = "signed char", i16 = "short", i32 = "int", i64 = "long long", isize = "long long");
impl_integer!(
    Unsigned: u8 = "unsigned char",
    u16 = "unsigned short",
    u32 = "unsigned",
    u64 = "unsigned long long",
    usize = "unsigned long long"
);
