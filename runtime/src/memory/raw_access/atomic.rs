//! Loads, stores and atomic read-modify-write operations on single values in shared memory.
//!
//! The parent module states safety rule `atomic-access`. Every `address` must be mapped, and aligned for its value.
//!
//! A scalar is a type with `Plain::IS_SCALAR`: a single number of 1, 2, 4 or 8 bytes.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::copy::copy_contiguous;
use crate::types::plain::{Number, NumberClass, Plain, from_word, to_word};

/// A read-modify-write operation on a number. The variants' names and discriminants are printed into CUDA source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Add,
    Sub,
    And,
    Or,
    Xor,
    Min,
    Max,
    Swap,
    /// Stores the operand if the current value has the same bits as the expected value.
    CompareExchange,
}

impl AtomicOp {
    /// All operations, indexed by discriminant.
    pub const ALL: [Self; 9] =
        [Self::Add, Self::Sub, Self::And, Self::Or, Self::Xor, Self::Min, Self::Max, Self::Swap, Self::CompareExchange];

    /// Returns the value that replaces `value`. For `CompareExchange`, this assumes that the comparison succeeds.
    #[inline(always)]
    pub fn apply<T: Number>(self, value: T, operand: T) -> T {
        match self {
            Self::Add => value.add_wrapping(operand),
            Self::Sub => value.sub_wrapping(operand),
            Self::And => from_word(to_word(value) & to_word(operand)),
            Self::Or => from_word(to_word(value) | to_word(operand)),
            Self::Xor => from_word(to_word(value) ^ to_word(operand)),
            Self::Min => value.min_ignoring_nan(operand),
            Self::Max => value.max_ignoring_nan(operand),
            Self::Swap | Self::CompareExchange => operand,
        }
    }
}

/// Evaluates `$body` with `$atomic` bound to the atomic integer at `$address` that has the size of `$type`.
macro_rules! with_atomic {
    ($type:ty, $address:expr, |$atomic:ident| $body:expr) => {
        with_atomic!($type, $address, $atomic, $body, 1 AtomicU8, 2 AtomicU16, 4 AtomicU32, 8 AtomicU64)
    };
    ($type:ty, $address:expr, $atomic:ident, $body:expr, $($size:literal $atomic_type:ident),*) => {
        match size_of::<$type>() {
            $($size => {
                // SAFETY: `atomic-access`; the function's caller passes a mapped and aligned address.
                let $atomic = unsafe { $atomic_type::from_ptr($address.cast()) };
                $body
            })*
            _ => unreachable!("scalars have 1, 2, 4 or 8 bytes"),
        }
    };
}

/// Reinterprets the bits of a scalar as another scalar type of the same size.
#[inline(always)]
fn cast_bits<Source: Plain, Target: Plain>(value: Source) -> Target {
    from_word(to_word(value))
}

/// Reads the value at `address`: a scalar with a relaxed atomic load, and any other type with a copy that may tear.
#[inline(always)]
pub unsafe fn load<T: Plain>(address: *mut u8) -> T {
    if T::IS_SCALAR {
        return with_atomic!(T, address, |atomic| cast_bits(atomic.load(Relaxed)));
    }
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: `atomic-access`; the caller's address is mapped, and `plain-data` makes the copied bytes a valid value.
    unsafe {
        copy_contiguous(value.as_mut_ptr().cast(), address, size_of::<T>());
        value.assume_init()
    }
}

/// Writes `value` to `address`: a scalar with a relaxed atomic store, and any other type with a copy that may tear.
#[inline(always)]
pub unsafe fn store<T: Plain>(address: *mut u8, value: T) {
    if T::IS_SCALAR {
        with_atomic!(T, address, |atomic| atomic.store(cast_bits(value), Relaxed));
    } else {
        // SAFETY: `atomic-access`; the caller's address is mapped, and the source is a local variable.
        unsafe { copy_contiguous(address, (&raw const value).cast(), size_of::<T>()) }
    }
}

/// Atomically applies `op` at `address`, and returns the previous value. Only `CompareExchange` uses `expected`.
#[inline(always)]
pub unsafe fn fetch_and_op<T: Number>(address: *mut u8, op: AtomicOp, operand: T, expected: T) -> T {
    with_atomic!(T, address, |atomic| {
        let operand_bits = cast_bits(operand);
        let run_compare_exchange_loop =
            || atomic.update(AcqRel, Acquire, |old_bits| cast_bits(op.apply(cast_bits(old_bits), operand)));
        let old_bits = match op {
            AtomicOp::Add | AtomicOp::Sub if T::CLASS == NumberClass::Float => run_compare_exchange_loop(),
            AtomicOp::Add => atomic.fetch_add(operand_bits, AcqRel),
            AtomicOp::Sub => atomic.fetch_sub(operand_bits, AcqRel),
            AtomicOp::And => atomic.fetch_and(operand_bits, AcqRel),
            AtomicOp::Or => atomic.fetch_or(operand_bits, AcqRel),
            AtomicOp::Xor => atomic.fetch_xor(operand_bits, AcqRel),
            AtomicOp::Swap => atomic.swap(operand_bits, AcqRel),
            AtomicOp::Min | AtomicOp::Max => run_compare_exchange_loop(),
            AtomicOp::CompareExchange => {
                match atomic.compare_exchange(cast_bits(expected), operand_bits, AcqRel, Acquire) {
                    Ok(old_bits) | Err(old_bits) => old_bits,
                }
            }
        };
        cast_bits(old_bits)
    })
}

/// Returns the 64-bit counter of a signal at `address`, which must stay mapped for `'a`.
#[inline(always)]
pub unsafe fn as_atomic_counter<'a>(address: *mut u8) -> &'a AtomicU64 {
    // SAFETY: `atomic-access`; the caller passes a mapped and aligned address.
    unsafe { AtomicU64::from_ptr(address.cast()) }
}
