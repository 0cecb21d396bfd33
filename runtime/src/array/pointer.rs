//! Global pointers: plain data that identifies an element of an array.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::element::{Element, Shared};
use super::shared_array::SharedArray;
use crate::types::plain::Plain;
use crate::types::type_descriptor::TypeDescriptor;
use crate::util::bounds::check_range;

/// Points to an element of a [`SharedArray`] or a [`Pool`](crate::Pool). It has the same meaning on every rank.
///
/// Shared memory can hold it, and zeroed memory holds null pointers. [`SharedArray::follow`] checks it and returns its
/// element. Pointer arithmetic steps through the array's global indices, and so follows its layout, as in UPC.
#[repr(transparent)]
pub struct Pointer<T> {
    /// The index plus 1, or 0 for null.
    encoded_index: usize,
    element_type: PhantomData<fn() -> T>,
}

// SAFETY: `plain-data`; it is a transparent `usize`.
unsafe impl<T: 'static> Plain for Pointer<T> {
    const IS_SCALAR: bool = true;
}

// SAFETY: `transparent-fields`; `Fields` is `()`.
unsafe impl<T: 'static> Shared for Pointer<T> {
    type Fields<'a> = ();

    fn __get_type_descriptor() -> TypeDescriptor {
        usize::__get_type_descriptor()
    }
}

impl<T> Pointer<T> {
    /// The null pointer.
    pub const NULL: Self = Self::from_encoded_index(0);

    const fn from_encoded_index(encoded_index: usize) -> Self {
        Self { encoded_index, element_type: PhantomData }
    }

    pub(super) fn from_index(index: usize) -> Self {
        Self::from_encoded_index(index + 1)
    }

    /// Whether this is the null pointer. Local.
    pub fn is_null(self) -> bool {
        self.encoded_index == 0
    }

    /// The index that this points to. Panics if the pointer is null. Local.
    #[inline]
    #[track_caller]
    pub fn index(self) -> usize {
        self.encoded_index.checked_sub(1).expect("the pointer is null")
    }

    #[inline]
    #[track_caller]
    fn offset_by(self, count: i128) -> Self {
        let index = self.index() as i128 + count;
        assert!((0..=isize::MAX as i128).contains(&index), "pointer arithmetic gave the invalid index {index}");
        Self::from_index(index as usize)
    }
}

macro_rules! impl_pointer_arithmetic {
    ($($trait:ident $method:ident $assign_trait:ident $assign_method:ident = $sign:literal;)*) => {$(
        impl<T> $trait<usize> for Pointer<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, count: usize) -> Self {
                self.offset_by((count as i128).wrapping_mul($sign))
            }
        }

        impl<T> $assign_trait<usize> for Pointer<T> {
            #[track_caller]
            fn $assign_method(&mut self, count: usize) {
                *self = $trait::$method(*self, count);
            }
        }
    )*};
}

impl_pointer_arithmetic! {
    Add add AddAssign add_assign = 1;
    Sub sub SubAssign sub_assign = -1;
}

/// The difference of the indices. Panics if either pointer is null.
impl<T> Sub for Pointer<T> {
    type Output = isize;

    #[track_caller]
    fn sub(self, other: Self) -> isize {
        self.index().wrapping_sub(other.index()) as isize
    }
}

// Deriving these would require the same traits of `T`.
impl<T> Copy for Pointer<T> {}

impl<T> Clone for Pointer<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Default for Pointer<T> {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T> Eq for Pointer<T> {}

impl<T> PartialEq for Pointer<T> {
    fn eq(&self, other: &Self) -> bool {
        self.encoded_index == other.encoded_index
    }
}

impl<T> Ord for Pointer<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.encoded_index.cmp(&other.encoded_index)
    }
}

impl<T> PartialOrd for Pointer<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Hash for Pointer<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.encoded_index.hash(hasher)
    }
}

impl<T> Serialize for Pointer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.encoded_index.serialize(serializer)
    }
}

impl<'de, T> Deserialize<'de> for Pointer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        usize::deserialize(deserializer).map(Self::from_encoded_index)
    }
}

impl<T> fmt::Debug for Pointer<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_null() { f.write_str("Pointer::NULL") } else { write!(f, "Pointer({})", self.index()) }
    }
}

impl<T: Shared> SharedArray<T> {
    /// A pointer to the element at `index`, or one past the end. Panics if `index` exceeds the length. Local.
    #[track_caller]
    pub fn pointer(&self, index: usize) -> Pointer<T> {
        check_range(..index, self.len());
        Pointer::from_index(index)
    }

    /// The element that `pointer` points to. Panics if `pointer` is null or out of range. One-sided.
    #[inline]
    #[track_caller]
    pub fn follow(&self, pointer: Pointer<T>) -> Element<'_, T> {
        self.at(pointer.index())
    }
}

/// Atomics on pointers.
impl<'a, T: 'static> Element<'a, Pointer<T>> {
    fn as_usize_element(self) -> Element<'a, usize> {
        Element::from_global_ref(self.as_global_ref().project_field(0))
    }

    /// Writes `new`, and returns the previous pointer. One-sided.
    #[track_caller]
    pub fn swap(self, new: Pointer<T>) -> Pointer<T> {
        Pointer::from_encoded_index(self.as_usize_element().swap(new.encoded_index))
    }

    /// Writes `new` if the pointer is `expected`. Returns the previous pointer, as `Ok` if it wrote. One-sided.
    #[track_caller]
    pub fn compare_exchange(self, expected: Pointer<T>, new: Pointer<T>) -> Result<Pointer<T>, Pointer<T>> {
        let result = self.as_usize_element().compare_exchange(expected.encoded_index, new.encoded_index);
        result.map(Pointer::from_encoded_index).map_err(Pointer::from_encoded_index)
    }
}
