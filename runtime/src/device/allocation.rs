//! Owners of GPU-accessible memory: device memory, which is either allocated here or imported from another process,
//! and pinned host memory.

use std::sync::atomic::AtomicU64;

use super::accelerator::{Accelerator, RawIpcHandle};
use super::gpu_device::GpuDevice;
use crate::error::Result;
use crate::types::plain::record;

record! {
    /// Identifies an address in device memory to the other processes of the machine.
    pub struct IpcHandle {
        allocation: RawIpcHandle,
        /// The offset of the address in its allocation, in bytes.
        pub offset: u64,
    }
}

impl IpcHandle {
    /// Returns `None` for memory that cannot be shared, such as that of a stream-ordered pool.
    pub fn from_address(device: &GpuDevice, address: u64) -> Option<Self> {
        let (allocation, offset) = device.backend.export_ipc_handle(address)?;
        Some(Self { allocation, offset })
    }
}

/// Device memory, which is freed or unmapped on drop.
pub struct DeviceAllocation {
    device: &'static GpuDevice,
    address: u64,
    is_imported: bool,
}

impl DeviceAllocation {
    /// Allocates uninitialised memory.
    pub fn new(device: &'static GpuDevice, size_bytes: usize) -> Result<Self> {
        let address = device.backend.allocate_device_memory(size_bytes)?;
        Ok(Self { device, address, is_imported: false })
    }

    /// Maps the whole allocation that `handle` points into. The exporting process must not free the allocation before
    /// the result is dropped. Returns `None` if `device` cannot access it.
    pub fn import(device: &'static GpuDevice, handle: IpcHandle) -> Option<Self> {
        let address = device.backend.open_ipc_mapping(handle.allocation)?;
        Some(Self { device, address, is_imported: true })
    }

    pub fn get_address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        // SAFETY: `live-driver-handles`, as `self` owns `address`. By `gpu-memory-lifetime`, no enqueued work uses it.
        unsafe {
            if self.is_imported {
                self.device.backend.close_ipc_mapping(self.address);
            } else {
                self.device.backend.free_device_memory(self.address);
            }
        }
    }
}

/// Page-locked host memory, which the GPU accesses at the same address.
pub struct PinnedBuffer {
    device: &'static GpuDevice,
    address: usize,
    size_bytes: usize,
}

impl PinnedBuffer {
    /// Allocates zeroed memory.
    pub fn new(device: &'static GpuDevice, size_bytes: usize) -> Result<Self> {
        let address = device.backend.allocate_pinned_memory(size_bytes)?;
        // SAFETY: `atomic-access` does not apply yet, because nothing else has the address of these `size_bytes` bytes.
        unsafe { address.write_bytes(0, size_bytes) };
        Ok(Self { device, address: address as usize, size_bytes })
    }

    pub(super) fn as_mut_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// Returns the buffer as words that the GPU may access concurrently.
    pub fn as_atomic_words(&self) -> &[AtomicU64] {
        // SAFETY: `atomic-access`; the memory is aligned and initialised, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.as_mut_ptr().cast(), self.size_bytes / size_of::<AtomicU64>()) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: `live-driver-handles`, as `self` owns the memory. By `gpu-memory-lifetime`, no enqueued work uses it.
        unsafe { self.device.backend.free_pinned_memory(self.as_mut_ptr()) };
    }
}
