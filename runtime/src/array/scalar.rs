//! `Scalar`: a shared array of one element, with that element's methods.

use super::element::{Element, Shared};
use super::shared_array::SharedArray;
use crate::error::Result;
use crate::memory::Device;
use crate::rank::Rank;
use crate::types::distribution::Layout;
use crate::types::plain::{Integer, Number};

/// One value in rank 0's memory, such as a counter. Create one with `shared!(rank, u64)`.
///
/// It has the methods of its [`element`](Self::element), which are one-sided.
#[derive(Debug)]
pub struct Scalar<T>(SharedArray<T>);

macro_rules! forward_to_element {
    ($($name:ident($($argument:ident),*) -> $result:ty $(where $bound:ident)?;)*) => {$(
        #[doc = concat!("See [`Element::", stringify!($name), "`]. One-sided.")]
        #[inline]
        #[track_caller]
        pub fn $name(&self, $($argument: T),*) -> $result $(where T: $bound)? {
            self.element().$name($($argument),*)
        }
    )*};
}

impl<T: Shared> Scalar<T> {
    /// Allocates the value, zeroed. It fails as [`SharedArray::new`] does. Collective.
    #[track_caller]
    pub fn new(rank: &Rank, device: Device) -> Result<Self> {
        SharedArray::new(rank, 1, Layout::Block, device).map(Self)
    }

    /// The value as an [`Element`], which also gives access to its fields. One-sided.
    #[inline]
    pub fn element(&self) -> Element<'_, T> {
        self.0.at(0)
    }

    forward_to_element! {
        get() -> T;
        put(value) -> ();
        swap(value) -> T where Number;
        compare_exchange(expected, new) -> Result<T, T> where Number;
        fetch_add(value) -> T where Number;
        fetch_sub(value) -> T where Number;
        fetch_min(value) -> T where Number;
        fetch_max(value) -> T where Number;
        fetch_and(value) -> T where Integer;
        fetch_or(value) -> T where Integer;
        fetch_xor(value) -> T where Integer;
        add(value) -> () where Number;
        sub(value) -> () where Number;
        min(value) -> () where Number;
        max(value) -> () where Number;
        and(value) -> () where Integer;
        or(value) -> () where Integer;
        xor(value) -> () where Integer;
    }
}
