//! Finds the socket that a PMI-1 launcher passes to each process that it starts.

use std::os::fd::{BorrowedFd, RawFd};

use rustix::io::fcntl_getfd;
use rustix::net::sockopt::socket_type;

use super::variables::PMI_FD_VARIABLE;

/// Returns the descriptor in `PMI_FD` if it is a socket without `FD_CLOEXEC`.
///
/// A rank sets that flag when it connects, so its child processes inherit the variable but not the socket.
pub fn find_inherited_socket() -> Option<BorrowedFd<'static>> {
    let number: usize = std::env::var(PMI_FD_VARIABLE).ok()?.trim().parse().ok()?;
    let raw_descriptor = RawFd::try_from(number).ok()?;
    // SAFETY: the two queries below fail if the descriptor is not open. If they succeed, it is the launcher's socket,
    // which nothing in this process closes.
    let descriptor = unsafe { BorrowedFd::borrow_raw(raw_descriptor) };
    socket_type(descriptor).ok()?;
    let flags = fcntl_getfd(descriptor).ok()?;
    flags.is_empty().then_some(descriptor)
}

pub fn has_inherited_socket() -> bool {
    find_inherited_socket().is_some()
}
