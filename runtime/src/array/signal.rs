//! The `Signal` element type, and its operations that do not wait. `sync/signal.rs` adds the waits.

use super::element::{Element, Shared};
use crate::rma::GlobalRef;
use crate::types::plain::{NumberClass, Plain};
use crate::types::type_descriptor::TypeDescriptor;

/// A counter that any rank can raise and its owner can wait on. It starts at 0.
///
/// Use it as an array's element or a struct's field, through [`Element::raise`], [`Element::wait`]
/// and `put_signal`. Putting a whole struct overwrites the count of a signal in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Signal(u64);

// SAFETY: `plain-data`; it is a transparent `u64`.
unsafe impl Plain for Signal {
    const IS_SCALAR: bool = true;
}

// SAFETY: `transparent-fields`; `Fields` is `()`.
unsafe impl Shared for Signal {
    type Fields<'a> = ();

    fn __get_type_descriptor() -> TypeDescriptor {
        let class = Some(NumberClass::Unsigned);
        TypeDescriptor::Number { class, size_bytes: size_of::<Self>(), cuda_name: "farside::Signal" }
    }
}

impl<'a> Element<'a, Signal> {
    /// Adds 1 and wakes the owner. A thread that reads the new count also sees this thread's earlier writes to that
    /// owner. One-sided.
    #[inline(always)]
    pub fn raise(self) {
        self.as_counter().add_signal(1)
    }

    /// The number of times that the signal has been raised. One-sided, and does not wait.
    #[inline]
    pub fn count(self) -> u64 {
        self.as_counter().read_signal()
    }

    #[inline(always)]
    pub(crate) fn as_counter(self) -> GlobalRef<'a, u64> {
        self.as_global_ref().project_field(0)
    }
}

impl<T: Shared> Element<'_, T> {
    /// Writes `value`, then raises `signal`. A thread that reads the new count also sees the value. One-sided.
    ///
    /// This is fastest when both are fields of one small struct, and so share a cache line.
    #[inline(always)]
    #[track_caller]
    pub fn put_signal(self, value: T, signal: Element<Signal>) {
        self.put(value);
        self.get_address().fence_before_signal(signal.get_address());
        signal.raise();
    }
}
