//! `==` without a loop, a branch or a call of `memcmp`.

use super::unroll::for_each_index;
use crate::kernel::value::for_each_tuple;

#[diagnostic::on_unimplemented(
    message = "a kernel cannot compare values of the type `{Self}`",
    note = "compare numbers, arrays or tuples of them, or an enum that has `#[derive(farside::KernelValue)]`"
)]
pub trait Equality {
    fn is_equal(&self, other: &Self) -> bool;
}

macro_rules! impl_for_primitives {
    ($($type:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Equality for $type {
            #[inline(always)]
            fn is_equal(&self, other: &Self) -> bool {
                *self == *other
            }
        }
    )*};
}
impl_for_primitives!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64);

#[diagnostic::do_not_recommend]
impl<T: Equality> Equality for &T {
    #[inline(always)]
    fn is_equal(&self, other: &Self) -> bool {
        T::is_equal(self, other)
    }
}

impl<T: Equality, const N: usize> Equality for [T; N] {
    #[inline(always)]
    fn is_equal(&self, other: &Self) -> bool {
        let mut are_all_equal = true;
        for_each_index::<N>(
            #[inline(always)]
            |index| are_all_equal &= self[index].is_equal(&other[index]),
        );
        are_all_equal
    }
}

macro_rules! impl_for_tuple {
    ($($item:ident $index:tt),*) => {
        #[diagnostic::do_not_recommend]
        impl<$($item: Equality),*> Equality for ($($item,)*) {
            #[inline(always)]
            fn is_equal(&self, other: &Self) -> bool {
                $(self.$index.is_equal(&other.$index))&*
            }
        }
    };
}
for_each_tuple!(impl_for_tuple);
