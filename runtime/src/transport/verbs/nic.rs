//! The `Nic` interface over verbs.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use socket2::Socket;

use super::buffer_pool::RegisteredRange;
use super::connection_setup;
use super::context::VerbsNic;
use super::objects::{MemoryAccess, VerbsMemoryRegion};
use crate::transport::channel::RawBuffer;
use crate::transport::nic::{Nic, RdmaChannel, RdmaTransfer, RegistrableMemory, RegistrationGuard, RemoteKey};

/// Keeps a memory region in the NIC's `registered_ranges`. The entry is removed before the region is deregistered.
struct Registration {
    nic: Arc<VerbsNic>,
    start_address: usize,
    _region: VerbsMemoryRegion,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.nic.lock_buffer_pool().registered_ranges.remove(&self.start_address);
    }
}

impl Nic for VerbsNic {
    fn get_name(&self) -> &str {
        &self.name
    }

    fn has_atomic_word_transfers(&self) -> bool {
        // Soft-RoCE may copy one byte at a time.
        !self.is_software
    }

    unsafe fn register_memory(self: Arc<Self>, memory: RegistrableMemory) -> io::Result<RegistrationGuard> {
        // SAFETY: `network-buffer-lifetime`; the caller keeps `memory` until the guard, which owns the region, is
        // dropped.
        let region = unsafe { VerbsMemoryRegion::new(&self.domain, memory, MemoryAccess::Remote) }?;
        let buffer = memory.get_buffer();
        let start_address = buffer.as_ptr().addr();
        let is_on_gpu = matches!(memory, RegistrableMemory::Gpu(..));
        let range = RegisteredRange { end_address: start_address + buffer.len(), lkey: region.lkey, is_on_gpu };
        self.lock_buffer_pool().registered_ranges.insert(start_address, range);

        let key = RemoteKey { address: buffer.as_ptr() as u64, rkey: region.rkey, is_on_gpu: is_on_gpu.into() };
        Ok(RegistrationGuard {
            remote_key: key,
            _registration: Box::new(Registration { nic: self, start_address, _region: region }),
        })
    }

    fn is_registered(&self, local_address: *const u8) -> bool {
        self.lock_buffer_pool().find_registered_range(RawBuffer(local_address.cast_mut(), 1)).is_some()
    }

    unsafe fn probe_loopback_transfer(self: Arc<Self>, transfer: RdmaTransfer) -> io::Result<()> {
        // SAFETY: `network-buffer-lifetime`; the caller keeps `transfer.local` valid.
        unsafe { connection_setup::probe_loopback_transfer(self, transfer) }
    }

    fn connect(self: Arc<Self>, peer: usize, socket: &Socket) -> io::Result<io::Result<Box<dyn RdmaChannel>>> {
        connection_setup::connect_to_peer(self, peer, socket)
    }

    fn poll_completions(&self, on_ready: &mut dyn FnMut(usize)) {
        let mut pool = self.lock_buffer_pool();
        pool.poll_completions();
        for peer in pool.ready_peers.drain(..) {
            on_ready(peer);
        }
    }

    fn arm_notification(&self) -> RawFd {
        self.domain.arm_notification()
    }
}
