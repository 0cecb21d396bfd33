//! `Element`: a reference to one element, or to one field of an element, on any rank. `Shared` marks the types that it
//! can refer to.

use std::ops::Deref;

use crate::memory::raw_access::AtomicOp;
use crate::rma::{GlobalAddress, GlobalRef};
use crate::types::plain::{Arithmetic, Integer, Number, Plain, to_word};
use crate::types::type_descriptor::TypeDescriptor;

/// A type that shared memory can hold: a number, a [`Signal`](crate::Signal), an array of such types, or a struct
/// with [`#[derive(Shared)]`](derive@crate::Shared).
///
/// # Safety
///
/// Rule `transparent-fields`: `Fields<'a>` is `()`, or a `#[repr(transparent)]` wrapper of `Element<'a, Self>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in shared memory",
    label = "not plain data",
    note = "use integers, floats, arrays of them, or structs with `#[derive(Shared)]`"
)]
pub unsafe trait Shared: Plain {
    /// The accessors of the fields, which an [`Element`] dereferences to.
    type Fields<'a>;

    #[doc(hidden)]
    fn __get_type_descriptor() -> TypeDescriptor;
}

macro_rules! impl_shared_for_primitives {
    ($($type:ty = ($class:expr, $cuda_name:expr)),*) => {$(
        // SAFETY: `transparent-fields`; `Fields` is `()`.
        unsafe impl Shared for $type {
            type Fields<'a> = ();

            fn __get_type_descriptor() -> TypeDescriptor {
                TypeDescriptor::Number { class: $class, size_bytes: size_of::<Self>(), cuda_name: $cuda_name }
            }
        }
    )*};
    ($($number:ty),*) => {
        impl_shared_for_primitives!($($number = (Some(<$number>::CLASS), <$number>::CUDA_NAME)),*);
    };
}
impl_shared_for_primitives!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);
impl_shared_for_primitives!(u128 = (None, "farside::Bits128"), i128 = (None, "farside::Bits128"));

// SAFETY: `transparent-fields`; `Fields` is `()`.
unsafe impl<T: Shared, const N: usize> Shared for [T; N] {
    type Fields<'a> = ();

    fn __get_type_descriptor() -> TypeDescriptor {
        TypeDescriptor::Array(T::__get_type_descriptor().into(), N)
    }
}

/// A reference to a `T` on any rank, in host or GPU memory. Accesses through it do not involve the owner's code.
///
/// The element of a struct has a method for each field, which returns that field's element.
pub struct Element<'a, T> {
    pub(super) address: GlobalRef<'a, T>,
}

impl<T> Clone for Element<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Element<'_, T> {}

impl<'a, T: Shared> Deref for Element<'a, T> {
    type Target = T::Fields<'a>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        // SAFETY: `transparent-fields`; the target is zero-sized or has the layout of `Self`.
        unsafe { &*(self as *const Self).cast() }
    }
}

impl<'a, T: Shared> Element<'a, T> {
    /// Creates an element without a check. `address` must meet rule `element-in-bounds`.
    #[inline(always)]
    pub(crate) unsafe fn new(address: GlobalAddress<'a>) -> Self {
        // SAFETY: `element-in-bounds`, by the caller.
        Self::from_global_ref(unsafe { GlobalRef::from_address(address) })
    }

    #[inline(always)]
    pub(crate) fn from_global_ref(address: GlobalRef<'a, T>) -> Self {
        Self { address }
    }

    #[inline(always)]
    pub(crate) fn as_global_ref(self) -> GlobalRef<'a, T> {
        self.address
    }

    #[inline(always)]
    pub(crate) fn get_address(self) -> GlobalAddress<'a> {
        self.address.get_address()
    }

    /// Reads the value. A number is never torn, but a racing write can tear a struct or an array. One-sided.
    #[inline(always)]
    #[track_caller]
    pub fn get(self) -> T {
        self.address.get()
    }

    /// Writes the value. It is guaranteed to be visible to other ranks after a flush, barrier or signal. One-sided.
    #[inline(always)]
    #[track_caller]
    pub fn put(self, value: T) {
        self.address.put(value)
    }

    /// The rank that owns this element, numbered in the array's team. Local.
    pub fn owner(self) -> usize {
        self.address.get_region().part_index
    }

    /// Returns the field at `byte_offset`, for the accessors that `#[derive(Shared)]` generates.
    ///
    /// # Safety
    ///
    /// `T` must have a field of type `F` at `byte_offset`.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn __project_field<F: Shared>(self, byte_offset: usize) -> Element<'a, F> {
        Element::from_global_ref(self.address.project_field(byte_offset))
    }
}

impl<'a, T: Shared, const N: usize> Element<'a, [T; N]> {
    /// One item of the array. Panics if `index` is out of range. Local.
    #[inline(always)]
    #[track_caller]
    pub fn at(self, index: usize) -> Element<'a, T> {
        Element::from_global_ref(self.address.get_item(index))
    }
}

macro_rules! define_fetching_atomics {
    ($($(#[$doc:meta])* $name:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        /// One-sided.
        #[inline(always)]
        #[track_caller]
        pub fn $name(self, value: T) -> T {
            self.address.fetch_and_op(AtomicOp::$op, value, value)
        }
    )*};
}

macro_rules! define_non_fetching_atomics {
    ($($(#[$doc:meta])* $name:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        /// One-sided.
        ///
        /// Like a put, it does not wait for the owner, and is sent in a batch.
        #[inline(always)]
        #[track_caller]
        pub fn $name(self, value: T) {
            self.address.accumulate(AtomicOp::$op, value)
        }
    )*};
}

/// Atomics on integers.
impl<T: Shared + Integer> Element<'_, T> {
    define_fetching_atomics! {
        /// Bitwise and with `value`. Returns the previous value.
        fetch_and = And;
        /// Bitwise or with `value`. Returns the previous value.
        fetch_or = Or;
        /// Bitwise exclusive or with `value`. Returns the previous value.
        fetch_xor = Xor;
    }

    define_non_fetching_atomics! {
        /// Bitwise and with `value`.
        and = And;
        /// Bitwise or with `value`.
        or = Or;
        /// Bitwise exclusive or with `value`.
        xor = Xor;
    }
}

/// Atomics. Those on one number are atomic with respect to each other, from any rank or thread.
impl<T: Shared + Number> Element<'_, T> {
    define_fetching_atomics! {
        /// Adds `value`, and returns the previous value. Integers wrap.
        fetch_add = Add;
        /// Subtracts `value`, and returns the previous value. Integers wrap.
        fetch_sub = Sub;
        /// Stores the minimum of the element and `value`, ignoring NaN, and returns the previous value.
        fetch_min = Min;
        /// Stores the maximum of the element and `value`, ignoring NaN, and returns the previous value.
        fetch_max = Max;
        /// Writes `value`, and returns the previous value.
        swap = Swap;
    }

    define_non_fetching_atomics! {
        /// Adds `value`. Integers wrap.
        add = Add;
        /// Subtracts `value`. Integers wrap.
        sub = Sub;
        /// Stores the minimum of the element and `value`, ignoring NaN.
        min = Min;
        /// Stores the maximum of the element and `value`, ignoring NaN.
        max = Max;
    }

    /// Writes `new` if the element has the bits of `expected`. Returns the previous value, as `Ok` if it wrote.
    /// One-sided.
    #[inline(always)]
    #[track_caller]
    pub fn compare_exchange(self, expected: T, new: T) -> Result<T, T> {
        let previous = self.address.fetch_and_op(AtomicOp::CompareExchange, new, expected);
        if to_word(previous) == to_word(expected) { Ok(previous) } else { Err(previous) }
    }
}
