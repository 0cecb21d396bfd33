//! Waiting on file descriptors with `poll(2)`, and the eventfd that interrupts the progress thread's wait.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use crate::util::batch_timer::WakeEvent;

/// Returns an entry that polls `fd` for input.
pub fn create_poll_fd(fd: RawFd) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

/// Returns whether any of `poll_fds` is ready, without waiting.
pub fn poll_descriptors(poll_fds: &mut [libc::pollfd]) -> bool {
    // SAFETY: the kernel accesses only the entries of `poll_fds`.
    unsafe { libc::poll(poll_fds.as_mut_ptr(), poll_fds.len() as libc::nfds_t, 0) > 0 }
}

/// Waits until any of `poll_fds` is ready. `None` is no timeout. Returns false if `timeout` expires or a signal
/// interrupts the wait.
fn wait_for_descriptors(poll_fds: &mut [libc::pollfd], timeout: Option<Duration>) -> bool {
    let timeout = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs() as libc::time_t,
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let timeout_pointer = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: the kernel accesses only the entries of `poll_fds` and `timeout`, which outlive the call.
    unsafe { libc::ppoll(poll_fds.as_mut_ptr(), poll_fds.len() as libc::nfds_t, timeout_pointer, std::ptr::null()) > 0 }
}

pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }
}

impl WakeEvent for EventFd {
    type PollSet = Vec<libc::pollfd>;

    fn notify(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    fn wait(&self, mut poll_fds: Self::PollSet, timeout: Option<Duration>) -> bool {
        let event_index = poll_fds.len();
        poll_fds.push(create_poll_fd(self.0.as_raw_fd()));
        if !wait_for_descriptors(&mut poll_fds, timeout) || poll_fds[event_index].revents == 0 {
            return false;
        }
        // The read resets the counter.
        rustix::io::read(&self.0, &mut [0; size_of::<u64>()]).is_ok()
    }
}
