//! Captures a kernel's variables by value where they are `Copy`, and a `Vec` as a slice. The compiler then knows that
//! they are constant, and can load them under any condition.

use std::ops::Deref;

/// A value that is used like a reference to it.
#[derive(Clone, Copy)]
pub struct Copied<T>(pub(super) T);

impl<T> Deref for Copied<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// Method resolution tries the inherent `capture_variable`, then that of `CaptureByValue`, and then the one that needs
/// a reference to the `Capture`.
pub struct Capture<'a, T: ?Sized>(pub &'a T);

impl<'a, T> Capture<'a, Vec<T>> {
    pub fn capture_variable(self) -> &'a [T] {
        self.0
    }
}

pub trait CaptureByValue<T> {
    fn capture_variable(self) -> Copied<T>;
}

impl<T: Copy> CaptureByValue<T> for Capture<'_, T> {
    fn capture_variable(self) -> Copied<T> {
        Copied(*self.0)
    }
}

pub trait CaptureByReference<'a, T: ?Sized> {
    fn capture_variable(&self) -> &'a T;
}

impl<'a, T: ?Sized> CaptureByReference<'a, T> for Capture<'a, T> {
    fn capture_variable(&self) -> &'a T {
        self.0
    }
}
