//! Registers host or GPU memory with a protection domain.

use std::ffi::c_int;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;

use super::domain::VerbsDomain;
use super::handle::VerbsHandle;
use crate::transport::nic::RegistrableMemory;

/// Which NICs may read and write a memory region.
#[derive(Clone, Copy)]
pub enum MemoryAccess {
    Local,
    /// The peers' NICs, in addition to the local one.
    Remote,
}

impl MemoryAccess {
    fn to_flags(self) -> c_int {
        let local_flags = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE;
        let remote_flags = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_READ;
        let flags = match self {
            Self::Local => local_flags,
            Self::Remote => local_flags | remote_flags,
        };
        flags.0 as c_int
    }
}

pub struct VerbsMemoryRegion {
    _handle: VerbsHandle<ibv_mr>,
    _domain: Arc<VerbsDomain>,
    pub lkey: u32,
    pub rkey: u32,
}

impl VerbsMemoryRegion {
    /// Registers `memory` through its dma-buf if it has one, and otherwise, or if that fails, by its address.
    ///
    /// # Safety
    /// `memory` must outlive the region.
    pub unsafe fn new(domain: &Arc<VerbsDomain>, memory: RegistrableMemory, access: MemoryAccess) -> io::Result<Self> {
        let protection_domain = domain.protection_domain.as_ptr();
        let buffer = memory.get_buffer();
        let flags = access.to_flags();
        // SAFETY: `verbs-object-lifetime`; the region holds its domain, and the caller keeps `memory`.
        unsafe {
            let mut region = null_mut();
            if let RegistrableMemory::Gpu(_, Some((dma_buf, offset))) = memory {
                let address = buffer.as_ptr() as u64;
                region =
                    ibv_reg_dmabuf_mr(protection_domain, offset, buffer.len(), address, dma_buf.as_raw_fd(), flags);
            }
            if region.is_null() {
                region = ibv_reg_mr(protection_domain, buffer.as_ptr().cast(), buffer.len(), flags);
            }
            let handle = VerbsHandle::new(region, ibv_dereg_mr)?;
            Ok(Self { _handle: handle, _domain: domain.clone(), lkey: (*region).lkey, rkey: (*region).rkey })
        }
    }
}
