//! `KernelValue`, through which a kernel's graph reads the constants and the captured variables that the kernel uses.

use std::rc::Rc;
use std::sync::Arc;

/// Defines `ScalarType`, and implements `KernelValue` for each of its types.
macro_rules! define_scalar_types {
    ($($variant:ident($type:ty) = $to_bits:expr),* $(,)?) => {
        /// The type of a number or a `bool`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ScalarType {
            $($variant),*
        }

        $(impl KernelValue for $type {
            fn to_external_value(&self) -> ExternalValue<'_> {
                ExternalValue::Scalar(ScalarValue { scalar_type: ScalarType::$variant, bits: $to_bits(*self) })
            }
        })*
    };
}

define_scalar_types!(
    Bool(bool) = u64::from,
    U8(u8) = u64::from,
    U16(u16) = u64::from,
    U32(u32) = u64::from,
    U64(u64) = u64::from,
    Usize(usize) = |value| value as u64,
    I8(i8) = |value: i8| u64::from(value.cast_unsigned()),
    I16(i16) = |value: i16| u64::from(value.cast_unsigned()),
    I32(i32) = |value: i32| u64::from(value.cast_unsigned()),
    I64(i64) = i64::cast_unsigned,
    Isize(isize) = |value| value as u64,
    F32(f32) = |value: f32| u64::from(value.to_bits()),
    F64(f64) = f64::to_bits,
);

/// A number or a `bool` whose type is known at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScalarValue {
    pub scalar_type: ScalarType,
    /// The value's bits, zero-extended.
    pub bits: u64,
}

/// A view of a [`KernelValue`]. An enum is the `usize` index of its variant.
#[derive(Clone)]
pub enum ExternalValue<'a> {
    Scalar(ScalarValue),
    /// An array, a slice or a tuple. Its items are converted on demand, because a table may be long.
    List {
        length: usize,
        get_item: Rc<dyn Fn(usize) -> ExternalValue<'a> + 'a>,
    },
    /// A struct's fields. Those of a tuple struct are named by their decimal indices.
    Struct(Vec<(&'static str, ExternalValue<'a>)>),
}

/// A value that a [`kernel!`](crate::kernel!) can capture, or read from a constant.
///
/// Numbers and `bool` implement it, and so do arrays, slices, vectors and tuples of such values. Derive it for a struct
/// or for an enum without fields. A struct needs it only if the kernel uses the struct as a whole, and not just its
/// fields.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot use a value of the type `{Self}` from outside it",
    label = "not a `KernelValue`",
    note = "use numbers, or arrays, slices and tuples of them. Add `#[derive(farside::KernelValue)]` to your own type",
    note = "to pass a function, wrap its call in a closure"
)]
pub trait KernelValue {
    #[doc(hidden)]
    fn to_external_value(&self) -> ExternalValue<'_>;
}

impl<T: KernelValue> KernelValue for [T] {
    fn to_external_value(&self) -> ExternalValue<'_> {
        ExternalValue::List { length: self.len(), get_item: Rc::new(|index| self[index].to_external_value()) }
    }
}

impl<T: KernelValue, const N: usize> KernelValue for [T; N] {
    fn to_external_value(&self) -> ExternalValue<'_> {
        self.as_slice().to_external_value()
    }
}

impl<T: KernelValue> KernelValue for Vec<T> {
    fn to_external_value(&self) -> ExternalValue<'_> {
        self.as_slice().to_external_value()
    }
}

macro_rules! impl_for_pointers {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: KernelValue + ?Sized> KernelValue for $pointer {
            fn to_external_value(&self) -> ExternalValue<'_> {
                T::to_external_value(self)
            }
        }
    )*};
}
impl_for_pointers!(&T, &mut T, Box<T>, Arc<T>);

/// Calls `$implement!` with the type parameters and the field indices of each supported tuple.
macro_rules! for_each_tuple {
    ($implement:ident) => {
        $implement!(A 0);
        $implement!(A 0, B 1);
        $implement!(A 0, B 1, C 2);
        $implement!(A 0, B 1, C 2, D 3);
        $implement!(A 0, B 1, C 2, D 3, E 4);
        $implement!(A 0, B 1, C 2, D 3, E 4, F 5);
    };
}
pub(super) use for_each_tuple;

macro_rules! impl_for_tuple {
    ($($item:ident $index:tt),*) => {
        #[diagnostic::do_not_recommend]
        impl<$($item: KernelValue),*> KernelValue for ($($item,)*) {
            fn to_external_value(&self) -> ExternalValue<'_> {
                let items = [$(self.$index.to_external_value()),*];
                ExternalValue::List { length: items.len(), get_item: Rc::new(move |index| items[index].clone()) }
            }
        }
    };
}
for_each_tuple!(impl_for_tuple);
