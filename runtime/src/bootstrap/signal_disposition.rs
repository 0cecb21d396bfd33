//! Queries what this process does on receiving a signal. A process inherits ignored signals from its parent.

use std::ffi::c_int;

/// Returns `SIG_DFL`, `SIG_IGN` or the address of the handler of `signal`.
pub fn get_disposition(signal: c_int) -> libc::sighandler_t {
    // SAFETY: all-zero bytes are a valid `sigaction`, and with a null new action the call only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}
