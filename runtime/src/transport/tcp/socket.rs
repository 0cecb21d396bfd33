//! A non-blocking TCP or Unix socket as a `Channel`, the byte stream of a connection to one peer.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Domain, Socket};

use super::liveness;
use crate::transport::channel::{Channel, RawBuffer};

/// Sets the options of a connected socket. `timeout` is how long the peer may be unreachable.
pub fn configure_socket(socket: &Socket, timeout: Duration) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    if socket.domain()? == Domain::UNIX {
        return Ok(());
    }
    // BBR paces bursts, and every ten seconds it nearly stops a connection to measure the path. That suits a long
    // download, but not ranks that wait for each other. Any other system default is kept.
    let uses_bbr = socket.tcp_congestion().is_ok_and(|algorithm| algorithm.starts_with(b"bbr"));
    if uses_bbr && socket.set_tcp_congestion(b"cubic").is_err() {
        let _ = socket.set_tcp_congestion(b"reno");
    }
    socket.set_tcp_nodelay(true)?;
    liveness::enable_keepalive(socket, timeout)
}

/// Passes `buffers` to `system_call`, and retries it if it is interrupted. Returns the number of bytes transferred, or
/// `None` if the call would block.
fn run_vectored_io(
    buffers: [RawBuffer; 2],
    mut system_call: impl FnMut(&mut libc::msghdr) -> isize,
) -> io::Result<Option<usize>> {
    let mut io_vectors = buffers.map(|buffer| libc::iovec { iov_base: buffer.as_ptr().cast(), iov_len: buffer.len() });
    // SAFETY: zeros are a valid, empty `msghdr`.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = io_vectors.as_mut_ptr();
    message.msg_iovlen = io_vectors.len();
    loop {
        if let Ok(byte_count) = usize::try_from(system_call(&mut message)) {
            return Ok(Some(byte_count));
        }
        let error = io::Error::last_os_error();
        match error.kind() {
            io::ErrorKind::Interrupted => {}
            io::ErrorKind::WouldBlock => return Ok(None),
            _ => return Err(error),
        }
    }
}

// With one buffer, `send` and `recv` save the kernel from copying a `msghdr` and its vectors.
impl Channel for Socket {
    unsafe fn send(&mut self, buffers @ [first, second]: [RawBuffer; 2]) -> io::Result<usize> {
        let fd = self.as_raw_fd();
        // SAFETY: `network-buffer-lifetime`; the caller keeps `buffers` readable.
        let sent_bytes = run_vectored_io(buffers, |message| unsafe {
            if second.is_empty() {
                libc::send(fd, first.as_ptr().cast(), first.len(), libc::MSG_NOSIGNAL)
            } else {
                libc::sendmsg(fd, message, libc::MSG_NOSIGNAL)
            }
        })?;
        Ok(sent_bytes.unwrap_or(0))
    }

    unsafe fn receive(&mut self, buffers @ [first, second]: [RawBuffer; 2]) -> io::Result<usize> {
        let fd = self.as_raw_fd();
        // SAFETY: `network-buffer-lifetime`; the caller keeps `buffers` writable.
        let received_bytes = run_vectored_io(buffers, |message| unsafe {
            if first.is_empty() {
                libc::recv(fd, second.as_ptr().cast(), second.len(), 0)
            } else {
                libc::recvmsg(fd, message, 0)
            }
        })?;
        match received_bytes {
            Some(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Some(byte_count) => Ok(byte_count),
            None => Ok(0),
        }
    }
}
