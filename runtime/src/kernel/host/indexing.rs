//! Indexing that reports an index out of bounds to the `Context`, and then returns an arbitrary item.

use std::ops::Deref;

use super::capture::Copied;
use super::context::{Context, panic_at_cell};
use crate::kernel::value::for_each_tuple;

pub trait KernelIndex {
    type Index;
    type Item<'a>: Deref
    where
        Self: 'a;

    fn index_in_kernel(&self, context: &Context, index: Self::Index) -> Self::Item<'_>;
}

pub trait KernelIndexMut {
    type Item;

    fn index_mut_in_kernel(&mut self, context: &Context, index: usize) -> &mut Self::Item;
}

/// A value that stands for the result of a failed operation.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a value of the type `{Self}` from a slice, or from a branch that panics",
    note = "use numbers, arrays, tuples, or a `Copy` type that has `#[derive(farside::KernelValue)]`"
)]
pub trait Placeholder: Sized {
    const PLACEHOLDER: Self;
}

impl Placeholder for bool {
    const PLACEHOLDER: Self = false;
}

impl Placeholder for () {
    const PLACEHOLDER: Self = ();
}

impl<T> Placeholder for &[T] {
    const PLACEHOLDER: Self = &[];
}

impl<T: Placeholder, const N: usize> Placeholder for [T; N] {
    const PLACEHOLDER: Self = [T::PLACEHOLDER; N];
}

macro_rules! impl_for_tuple {
    ($($item:ident $index:tt),*) => {
        #[diagnostic::do_not_recommend]
        impl<$($item: Placeholder),*> Placeholder for ($($item,)*) {
            const PLACEHOLDER: Self = ($($item::PLACEHOLDER,)*);
        }
    };
}
for_each_tuple!(impl_for_tuple);

/// Returns whether `index` is less than `length`.
#[inline(always)]
#[track_caller]
fn check_index(context: &Context, index: usize, length: usize) -> bool {
    if let Some(label) = context.record_check(index >= length) {
        panic_at_cell(
            label,
            format_args!("index out of bounds: the length is {} but the index is {}", { length }, { index }),
        );
    }
    index < length
}

impl<T, const N: usize> KernelIndex for [T; N] {
    type Index = usize;
    type Item<'a>
        = &'a T
    where
        T: 'a;

    #[inline(always)]
    #[track_caller]
    fn index_in_kernel(&self, context: &Context, index: usize) -> &T {
        &self[if check_index(context, index, N) { index } else { 0 }]
    }
}

impl<T, const N: usize> KernelIndexMut for [T; N] {
    type Item = T;

    #[inline(always)]
    #[track_caller]
    fn index_mut_in_kernel(&mut self, context: &Context, index: usize) -> &mut T {
        &mut self[if check_index(context, index, N) { index } else { 0 }]
    }
}

/// A slice may be empty, so it has no item to fall back on. Leaving the index unchanged also lets consecutive cells
/// read consecutive items with one masked load.
impl<T: Copy + Placeholder> KernelIndex for [T] {
    type Index = usize;
    type Item<'a>
        = Copied<T>
    where
        T: 'a;

    #[inline(always)]
    #[track_caller]
    fn index_in_kernel(&self, context: &Context, index: usize) -> Copied<T> {
        Copied(if check_index(context, index, self.len()) { self[index] } else { T::PLACEHOLDER })
    }
}
