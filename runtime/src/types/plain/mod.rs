//! Plain data, which is all that shared memory can store, and its conversion to and from bytes.
//!
//! `number` adds the arithmetic of the primitive integers and floats.
//!
//! A *word* is a `u64` that holds a smaller value in its low bytes.

mod number;

pub(crate) use number::Arithmetic;
pub use number::{Integer, Number, NumberClass};

/// A type whose values are fully represented by their bytes. Implement it with `#[derive(Shared)]`.
///
/// # Safety
///
/// Rule `plain-data`: if `NO_PADDING` compiles, every bit pattern is a valid value, and the type has no padding and
/// no pointers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in shared memory",
    label = "not plain data",
    note = "use integers, floats, arrays of them, or structs with `#[derive(Shared)]`"
)]
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// Whether the type is a single number, which is read and written atomically.
    #[doc(hidden)]
    const IS_SCALAR: bool = false;
    /// Fails to compile for a generic struct whose parameters give it padding.
    #[doc(hidden)]
    const NO_PADDING: () = ();
}

// SAFETY: `plain-data` holds for the elements, and arrays add no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    const NO_PADDING: () = T::NO_PADDING;
}

// SAFETY: `plain-data` holds for primitive numbers.
unsafe impl Plain for u128 {}
// SAFETY: `plain-data` holds for primitive numbers.
unsafe impl Plain for i128 {}

/// Defines a `Plain` struct that ranks send each other as bytes, for the layers below `#[derive(Shared)]`.
macro_rules! record {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
        }

        // SAFETY: `plain-data` holds for each field, and `NO_PADDING` checks that the fields fill the struct.
        unsafe impl $crate::types::plain::Plain for $name where $($type: $crate::types::plain::Plain,)* {
            const NO_PADDING: () = assert!(size_of::<Self>() == 0 $(+ size_of::<$type>())*);
        }
    };
}
pub(crate) use record;

#[inline]
pub fn create_zeroed<T: Plain>() -> T {
    // SAFETY: `plain-data`; every bit pattern is a valid value.
    unsafe { std::mem::zeroed() }
}

#[inline]
pub fn as_bytes<T: Plain>(values: &[T]) -> &[u8] {
    let () = T::NO_PADDING;
    // SAFETY: `plain-data`; without padding, every byte is initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

#[inline]
pub fn as_bytes_mut<T: Plain>(values: &mut [T]) -> &mut [u8] {
    let () = T::NO_PADDING;
    // SAFETY: `plain-data`; every byte is initialised, and any bytes that the caller writes form valid values.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// Returns the bits of `value`, which has at most 8 bytes, zero-extended to a word.
#[inline]
pub fn to_word<T: Plain>(value: T) -> u64 {
    let mut word_bytes = [0; 8];
    word_bytes[..size_of::<T>()].copy_from_slice(as_bytes(&[value]));
    u64::from_le_bytes(word_bytes)
}

/// Returns the value in the low bytes of `word`. This is the inverse of `to_word`.
#[inline]
pub fn from_word<T: Plain>(word: u64) -> T {
    let mut value = [create_zeroed()];
    as_bytes_mut(&mut value).copy_from_slice(&word.to_le_bytes()[..size_of::<T>()]);
    value[0]
}
