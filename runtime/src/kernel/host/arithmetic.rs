//! The operators and methods of numbers that can fail, or whose result Rust leaves open, in a form that never panics.
//!
//! The macro also emits the original operator in a branch that never runs, so types are inferred as usual.

use super::context::{Context, MethodReceiver, panic_at_cell};
use super::indexing::Placeholder;
use crate::kernel::value::KernelValue;

/// A number or a `bool`.
#[diagnostic::on_unimplemented(message = "a kernel cannot compute with the type `{Self}`", label = "not a number")]
pub trait Primitive: KernelValue + Copy + Default + PartialOrd {}

/// A `Primitive`, or a reference to one.
#[diagnostic::on_unimplemented(
    message = "in a kernel, this operation needs a number or a `bool`, and not `{Self}`",
    label = "not a number",
    note = "apply it to each field or item, or call a function that has `#[farside::kernel_fn]`"
)]
pub trait Operand {
    type Value: Primitive;

    fn load_value(&self) -> Self::Value;
}

#[diagnostic::do_not_recommend]
impl<T: Operand> Operand for &T {
    type Value = T::Value;

    #[inline(always)]
    fn load_value(&self) -> T::Value {
        T::load_value(self)
    }
}

/// Rejects a user's overloaded operator or method, which the graph could not follow.
#[inline(always)]
pub fn check_operand<T: Operand>(operand: T) -> T {
    operand
}

/// Each operation also returns whether it has overflowed. A division returns `None` if it is invalid.
pub trait Arithmetic: Primitive {
    /// Testing it as a constant keeps the checks out of an unoptimised build.
    const CAN_FAIL: bool;
    const SUM_IDENTITY: Self;
    const PRODUCT_IDENTITY: Self;

    fn add(self, other: Self) -> (Self, bool);
    fn subtract(self, other: Self) -> (Self, bool);
    fn multiply(self, other: Self) -> (Self, bool);
    fn negate(self) -> (Self, bool);
    fn abs(self) -> (Self, bool);
    fn divide(self, other: Self) -> Option<Self>;
    fn remainder(self, other: Self) -> Option<Self>;
    fn div_euclid(self, other: Self) -> Option<Self>;
    fn rem_euclid(self, other: Self) -> Option<Self>;
    fn is_nan(self) -> bool;
}

pub trait IntegerArithmetic: Arithmetic {
    fn shift_left(self, amount: u64) -> (Self, bool);
    fn shift_right(self, amount: u64) -> (Self, bool);
    fn pow(self, exponent: u32) -> (Self, bool);
    /// Sign-extends or zero-extends the value. `from_word` truncates.
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! impl_primitive {
    ($($type:ty),*) => {$(
        impl Primitive for $type {}
        impl MethodReceiver for $type {}
        impl Placeholder for $type {
            const PLACEHOLDER: Self = 0_u8 as _;
        }
        impl_operand!($type);
    )*};
}

macro_rules! impl_operand {
    ($type:ty) => {
        #[diagnostic::do_not_recommend]
        impl Operand for $type {
            type Value = Self;

            #[inline(always)]
            fn load_value(&self) -> Self {
                *self
            }
        }
    };
}

/// Defines methods that are always inlined.
macro_rules! define_inline {
    ($(fn $name:ident $parameters:tt -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name $parameters -> $result {
            $body
        }
    )*};
}

macro_rules! impl_float {
    ($($type:ty),*) => {$(
        impl_primitive!($type);
        impl Arithmetic for $type {
            const CAN_FAIL: bool = false;
            // Unlike 0.0, this preserves the sign of a zero. `Iterator::sum` starts from it too.
            const SUM_IDENTITY: Self = -0.0;
            const PRODUCT_IDENTITY: Self = 1.0;
            define_inline! {
                fn add(self, other: Self) -> (Self, bool) = (self + other, false);
                fn subtract(self, other: Self) -> (Self, bool) = (self - other, false);
                fn multiply(self, other: Self) -> (Self, bool) = (self * other, false);
                fn negate(self) -> (Self, bool) = (-self, false);
                fn abs(self) -> (Self, bool) = (self.abs(), false);
                fn divide(self, other: Self) -> Option<Self> = Some(self / other);
                fn remainder(self, other: Self) -> Option<Self> = Some(self % other);
                fn div_euclid(self, other: Self) -> Option<Self> = Some(self.div_euclid(other));
                fn rem_euclid(self, other: Self) -> Option<Self> = Some(self.rem_euclid(other));
                fn is_nan(self) -> bool = self.is_nan();
            }
        }
    )*};
}

macro_rules! impl_integer {
    ($($type:ty),*) => {$(
        impl_primitive!($type);
        impl Arithmetic for $type {
            const CAN_FAIL: bool = true;
            const SUM_IDENTITY: Self = 0;
            const PRODUCT_IDENTITY: Self = 1;
            define_inline! {
                fn add(self, other: Self) -> (Self, bool) = self.overflowing_add(other);
                fn subtract(self, other: Self) -> (Self, bool) = self.overflowing_sub(other);
                fn multiply(self, other: Self) -> (Self, bool) = self.overflowing_mul(other);
                fn negate(self) -> (Self, bool) = self.overflowing_neg();
                fn abs(self) -> (Self, bool) = if self < Self::default() { self.negate() } else { (self, false) };
                fn divide(self, other: Self) -> Option<Self> = self.checked_div(other);
                fn remainder(self, other: Self) -> Option<Self> = self.checked_rem(other);
                fn div_euclid(self, other: Self) -> Option<Self> = self.checked_div_euclid(other);
                fn rem_euclid(self, other: Self) -> Option<Self> = self.checked_rem_euclid(other);
                fn is_nan(self) -> bool = false;
            }
        }
        impl IntegerArithmetic for $type {
            define_inline! {
                fn shift_left(self, amount: u64) -> (Self, bool) =
                    (self.wrapping_shl(amount as u32), amount >= Self::BITS.into());
                fn shift_right(self, amount: u64) -> (Self, bool) =
                    (self.wrapping_shr(amount as u32), amount >= Self::BITS.into());
                fn pow(self, exponent: u32) -> (Self, bool) = self.overflowing_pow(exponent);
                fn to_word(self) -> u64 = self as u64;
                fn from_word(word: u64) -> Self = word as Self;
            }
        }
    )*};
}

impl_float!(f32, f64);
impl_integer!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);
impl_operand!(bool);
impl Primitive for bool {}
impl MethodReceiver for bool {}

/// Defines functions that report an overflow, each with its trait and the operands after the first.
macro_rules! define_overflowing {
    ($($trait:ident::$name:ident($($operand:ident: $operand_type:ty => $argument:expr)?);)*) => {$(
        #[inline(always)]
        #[track_caller]
        pub fn $name<T: $trait>(context: &Context, first: impl Operand<Value = T> $(, $operand: $operand_type)?) -> T {
            let (value, has_overflowed) = $trait::$name(first.load_value() $(, $argument)?);
            if const { T::CAN_FAIL } {
                context.check_overflow(has_overflowed);
            }
            value
        }
    )*};
}

define_overflowing! {
    Arithmetic::add(second: impl Operand<Value = T> => second.load_value());
    Arithmetic::subtract(second: impl Operand<Value = T> => second.load_value());
    Arithmetic::multiply(second: impl Operand<Value = T> => second.load_value());
    Arithmetic::negate();
    Arithmetic::abs();
    IntegerArithmetic::shift_left(amount: impl Operand<Value: IntegerArithmetic> => amount.load_value().to_word());
    IntegerArithmetic::shift_right(amount: impl Operand<Value: IntegerArithmetic> => amount.load_value().to_word());
    IntegerArithmetic::pow(exponent: u32 => exponent);
}

macro_rules! define_divisions {
    ($($name:ident),*) => {$(
        #[inline(always)]
        #[track_caller]
        pub fn $name<T: Arithmetic>(
            context: &Context,
            dividend: impl Operand<Value = T>,
            divisor: impl Operand<Value = T>,
        ) -> T {
            let result = dividend.load_value().$name(divisor.load_value());
            if const { T::CAN_FAIL } && let Some(label) = context.record_check(result.is_none()) {
                panic_at_cell(label, format_args!("integer division by zero, or of the minimum value by -1"));
            }
            result.unwrap_or_default()
        }
    )*};
}
define_divisions!(divide, remainder, div_euclid, rem_euclid);

/// Rust lets `min` and `max` return either of 0.0 and -0.0. These return the first, on every device.
#[inline(always)]
pub fn min<T: Arithmetic>(_: &Context, first: impl Operand<Value = T>, second: T) -> T {
    let first = first.load_value();
    let ordered_minimum = if second < first { second } else { first };
    if first.is_nan() { second } else { ordered_minimum }
}

#[inline(always)]
pub fn max<T: Arithmetic>(_: &Context, first: impl Operand<Value = T>, second: T) -> T {
    let first = first.load_value();
    let ordered_maximum = if second > first { second } else { first };
    if first.is_nan() { second } else { ordered_maximum }
}

#[inline(always)]
#[track_caller]
pub fn clamp<T: Arithmetic>(context: &Context, value: impl Operand<Value = T>, min: T, max: T) -> T {
    let are_limits_ordered = min <= max;
    if let Some(label) = context.record_check(!are_limits_ordered) {
        panic_at_cell(label, format_args!("the minimum of `clamp` exceeds its maximum, or one of them is NaN"));
    }
    let value = value.load_value();
    let value = if value < min { min } else { value };
    if value > max { max } else { value }
}
