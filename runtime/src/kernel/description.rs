//! How a kernel describes itself at run time.
//!
//! `kernel!` must expand to a closure, because the compiler infers the parameter types of nothing else. So it registers
//! the closure's type, and the closure passes on its `Function` when it is called with `Invocation::Describe`.
//!
//! A macro sees no types. The closure therefore passes each literal through a `TypeSlot`, to which inference gives the
//! literal's type, and the description reads the type from the slot.

use std::any::TypeId;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Mutex;

use super::host::arithmetic::{Operand, Primitive};
use super::host::context::Invocation;
use super::syntax::{External, Function};
use super::value::{ExternalValue, KernelValue};
use crate::error::Result;
use crate::util::sync::lock;

static KERNEL_TYPES: Mutex<BTreeSet<TypeId>> = Mutex::new(BTreeSet::new());

/// Returns the type of `closure` if `kernel!` created it. Another closure that calls a kernel is not one.
pub fn find_kernel_type<F>(_closure: &F) -> Option<TypeId> {
    find_registered_type(typeid::of::<F>())
}

fn find_registered_type(type_id: TypeId) -> Option<TypeId> {
    lock(&KERNEL_TYPES).get(&type_id).copied()
}

/// Returns the result of `analyse` on the description of the kernel that `call_kernel` calls with its argument.
pub fn analyse_description<R>(
    analyse: impl Fn(&Function) -> Result<R>,
    call_kernel: impl FnOnce(Invocation),
) -> Result<R> {
    let analysis = Cell::new(None);
    call_kernel(Invocation::Describe(&|function| analysis.set(Some(analyse(function)))));
    analysis.take().expect("a kernel describes itself")
}

fn register_kernel_type(type_id: TypeId) {
    lock(&KERNEL_TYPES).insert(type_id);
}

pub fn describe_constant(value: &(impl KernelValue + ?Sized)) -> External<'_> {
    External::Constant(value.to_external_value())
}

pub fn describe_capture(value: &(impl KernelValue + ?Sized)) -> External<'_> {
    External::Capture(value.to_external_value())
}

/// Keeps the code of a description out of the loops into which a kernel is inlined.
#[cold]
#[inline(never)]
pub fn call_out_of_line(callback: &dyn Fn(&Function), describe: impl FnOnce(&dyn Fn(&Function))) {
    describe(callback);
}

/// A zero-sized value whose type parameter is left to inference.
pub struct TypeSlot<T>(PhantomData<fn(T) -> T>);

impl<T> Clone for TypeSlot<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for TypeSlot<T> {}

impl<T> TypeSlot<T> {
    pub const EMPTY: Self = Self(PhantomData);

    #[inline(always)]
    pub fn bind_value(self, value: T) -> T {
        value
    }

    /// Binds the slot to the number that `operand` is or refers to.
    #[inline(always)]
    pub fn bind_operand(self, _operand: &impl Operand<Value = T>) {}

    /// Stands for a value of the slot's type, in code that never runs.
    pub fn get_unreachable_value(self) -> T {
        unreachable!("this call is only type-checked")
    }

    pub fn register_kernel(self) {
        register_kernel_type(typeid::of::<T>());
    }

    pub fn describe_constant<'a>(self, value: T) -> External<'a>
    where
        T: Primitive,
    {
        let ExternalValue::Scalar(scalar) = value.to_external_value() else { unreachable!("a primitive is a scalar") };
        External::Constant(ExternalValue::Scalar(scalar))
    }

    /// Returns an arbitrary constant of the slot's type.
    pub fn describe_type<'a>(self) -> External<'a>
    where
        T: Primitive,
    {
        self.describe_constant(T::default())
    }

    /// # Safety
    ///
    /// The slot's type must be that of a closure from `#[kernel_fn]`, which captures only slots.
    pub unsafe fn describe_helper<'a>(self) -> External<'a>
    where
        T: Fn() -> Function<'static>,
    {
        External::Helper(|| {
            const { assert!(size_of::<T>() == 0) };
            // SAFETY: the caller guarantees that the closure holds only slots, which have no bytes and no invariant.
            let describe: T = unsafe { std::mem::zeroed() };
            describe()
        })
    }
}

/// A slot for the length of an array. It omits the item type, which may borrow from an inner scope.
impl<const N: usize> TypeSlot<[(); N]> {
    #[inline(always)]
    pub fn bind_length<Item>(self, array: [Item; N]) -> [Item; N] {
        array
    }

    pub fn describe_length<'a>(self) -> External<'a> {
        TypeSlot::EMPTY.describe_constant(N)
    }
}
