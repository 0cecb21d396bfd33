//! Passes a file descriptor between two processes over an abstract Unix socket, with `SCM_RIGHTS`.
//!
//! An abstract socket has no file to clean up, and only one socket can hold a name at a time. Two processes that
//! exchange their sockets' names through the launcher can therefore authenticate each other by those names.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};

const CONTROL_BUFFER_BYTES: usize = rustix::cmsg_space!(ScmRights(1));

fn get_abstract_name(address: SocketAddrAny) -> Option<String> {
    let address = SocketAddrUnix::try_from(address).ok()?;
    String::from_utf8(address.abstract_name()?.to_vec()).ok()
}

/// Returns a new stream socket, and the abstract name that the kernel assigned to it.
pub fn bind_abstract_socket() -> io::Result<(OwnedFd, String)> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
    let name = get_abstract_name(net::getsockname(&socket)?).ok_or(io::ErrorKind::AddrNotAvailable)?;
    Ok((socket, name))
}

/// Returns the next connection to `listener`, and the abstract name of the peer's socket if it has one.
pub fn accept_connection(listener: &OwnedFd) -> io::Result<(OwnedFd, Option<String>)> {
    let (socket, peer_address) = retry_on_intr(|| net::acceptfrom_with(listener, SocketFlags::CLOEXEC))?;
    Ok((socket, peer_address.and_then(get_abstract_name)))
}

pub fn send_descriptor(socket: &OwnedFd, descriptor: BorrowedFd) -> io::Result<()> {
    let descriptors = [descriptor];
    let mut storage = [MaybeUninit::uninit(); CONTROL_BUFFER_BYTES];
    let mut control_buffer = net::SendAncillaryBuffer::new(&mut storage);
    control_buffer.push(net::SendAncillaryMessage::ScmRights(&descriptors));
    // A stream socket carries a control message only together with at least one byte of data.
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control_buffer, net::SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Connects `socket` to the listener named `listener_name`, and returns the descriptor that its process sends.
pub fn connect_and_receive_descriptor(socket: &OwnedFd, listener_name: &str) -> io::Result<OwnedFd> {
    net::connect(socket, &SocketAddrUnix::new_abstract_name(listener_name.as_bytes())?)?;
    let mut storage = [MaybeUninit::uninit(); CONTROL_BUFFER_BYTES];
    let mut control_buffer = net::RecvAncillaryBuffer::new(&mut storage);
    retry_on_intr(|| {
        net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control_buffer, net::RecvFlags::CMSG_CLOEXEC)
    })?;
    for message in control_buffer.drain() {
        if let net::RecvAncillaryMessage::ScmRights(mut descriptors) = message
            && let Some(descriptor) = descriptors.next()
        {
            return Ok(descriptor);
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
