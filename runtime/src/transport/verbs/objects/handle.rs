//! An owning pointer to a libibverbs object, and the conversion of the library's errors.

use std::ffi::c_int;
use std::io;

type Destructor<Object> = unsafe extern "C" fn(*mut Object) -> c_int;

pub struct VerbsHandle<Object> {
    pointer: *mut Object,
    destructor: Destructor<Object>,
}

// SAFETY: `verbs-object-lifetime`; libibverbs is thread-safe.
unsafe impl<Object> Send for VerbsHandle<Object> {}
// SAFETY: as for `Send`.
unsafe impl<Object> Sync for VerbsHandle<Object> {}

impl<Object> VerbsHandle<Object> {
    /// Takes ownership of `pointer`, or returns the error in `errno` if it is null.
    ///
    /// # Safety
    /// `pointer` must be null or a new object that `destructor` destroys. The object's parent must outlive the handle.
    pub unsafe fn new(pointer: *mut Object, destructor: Destructor<Object>) -> io::Result<Self> {
        if pointer.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self { pointer, destructor }) }
    }

    pub fn as_ptr(&self) -> *mut Object {
        self.pointer
    }
}

impl<Object> Drop for VerbsHandle<Object> {
    fn drop(&mut self) {
        // SAFETY: `verbs-object-lifetime`; the handle owns the object, and its parent is still live.
        unsafe { (self.destructor)(self.pointer) };
    }
}

/// Converts the result of a call that returns 0 or an `errno` value.
pub fn check_status(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(status)) }
}
