//! The interface that an RDMA transport implements in addition to `Channel`: memory registration, and one-sided reads
//! and writes of a peer's registered memory.
//!
//! A `Channel` is a byte stream to one peer, and a *link* is a rank's connection to that peer.

#![cfg_attr(not(feature = "rdma"), allow(dead_code))]

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use socket2::Socket;

use super::channel::{Channel, RawBuffer};
use crate::error::ByteSize;
use crate::types::plain::record;

record! {
    /// An address in a peer's registered memory, with the key that grants access to it.
    #[derive(Default)]
    pub struct RemoteKey {
        pub address: u64,
        pub rkey: u32,
        /// 1 for GPU memory, and 0 for host memory.
        pub is_on_gpu: u32,
    }
}

/// An RDMA write or read of `local.len()` bytes.
#[derive(Clone, Copy)]
pub struct RdmaTransfer {
    pub remote: RemoteKey,
    pub local: RawBuffer,
    pub is_write: bool,
}

/// A channel that also executes RDMA transfers, in one order with the bytes of its stream.
pub trait RdmaChannel: Channel {
    /// Posts as much of `transfer` as the queues allow, and advances `transfer` past that part. Returns the value that
    /// `get_completed_count` must reach before the NIC is done with the local memory, or 0 if it is done already.
    ///
    /// # Safety
    /// `transfer.local` must stay valid until that value is reached (rule `network-buffer-lifetime`).
    unsafe fn start_transfer(&mut self, transfer: &mut RdmaTransfer) -> io::Result<u64>;

    /// Returns the number of work requests that are known to be complete.
    fn get_completed_count(&self) -> u64;

    /// Whether the peer has received every byte of the stream that was sent.
    fn is_idle(&self) -> bool;
}

/// Memory to register with a NIC.
#[derive(Clone, Copy)]
pub enum RegistrableMemory<'a> {
    Host(RawBuffer),
    /// The second field is the memory's dma-buf and its offset in that dma-buf, if the driver exports one.
    Gpu(RawBuffer, Option<(BorrowedFd<'a>, u64)>),
}

impl RegistrableMemory<'_> {
    pub(super) fn get_buffer(self) -> RawBuffer {
        match self {
            Self::Host(buffer) | Self::Gpu(buffer, _) => buffer,
        }
    }
}

/// The key of registered memory. Dropping the guard deregisters the memory.
pub struct RegistrationGuard {
    pub remote_key: RemoteKey,
    pub(super) _registration: Box<dyn Send>,
}

/// One rank's handle to an RDMA port.
pub trait Nic: Send + Sync {
    /// Returns the device, port and address, for messages.
    fn get_name(&self) -> &str;

    /// Whether a transfer of one aligned word is never torn.
    fn has_atomic_word_transfers(&self) -> bool;

    /// Registers `memory` for local and remote access.
    ///
    /// # Safety
    /// `memory` must outlive the guard.
    unsafe fn register_memory(self: Arc<Self>, memory: RegistrableMemory) -> io::Result<RegistrationGuard>;

    /// Whether `local_address` is registered, so that a transfer needs no copy by the CPU.
    fn is_registered(&self, local_address: *const u8) -> bool;

    /// Executes `transfer`, whose remote memory is registered with this NIC, over a loopback connection, so that a
    /// failure affects no link.
    ///
    /// # Safety
    /// `transfer.local` must be valid during the call (rule `network-buffer-lifetime`).
    unsafe fn probe_loopback_transfer(self: Arc<Self>, transfer: RdmaTransfer) -> io::Result<()>;

    /// Connects to `peer`, which makes the same call at the other end of the blocking `socket`.
    ///
    /// The outer error means that `socket` failed. Otherwise, either both ranks get a channel that has already carried
    /// data, or both get the inner error.
    fn connect(self: Arc<Self>, peer: usize, socket: &Socket) -> io::Result<io::Result<Box<dyn RdmaChannel>>>;

    /// Polls the completion queue, and calls `on_ready(peer)` for each peer with completions.
    fn poll_completions(&self, on_ready: &mut dyn FnMut(usize));

    /// Returns a descriptor that the next completion makes readable.
    fn arm_notification(&self) -> RawFd;
}

/// Explains that registering `byte_count` more bytes of host memory failed with `error`.
pub fn describe_registration_error(byte_count: usize, error: &io::Error) -> String {
    let message = format!("cannot register {} with the NIC: {error}", ByteSize(byte_count as u128));
    match getrlimit(Resource::Memlock).current {
        Some(limit) => format!(
            "{message}. A process may lock {} in all; raise that with `ulimit -l unlimited`, or memlock in limits.conf",
            ByteSize(limit.into())
        ),
        None => message,
    }
}
