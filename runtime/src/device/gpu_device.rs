//! Enumerates the GPUs that this process can see, and opens each on first use.

use std::ffi::CStr;
use std::hash::BuildHasher;
use std::os::fd::OwnedFd;

use once_cell::sync::OnceCell;
use rustc_hash::FxBuildHasher;

use super::Backend;
use super::accelerator::{Accelerator, DeviceProperties, PciAddress};
use super::kernel::{Kernel, KernelCache};
use super::kernel_arguments::BuiltinKernel;
use crate::bootstrap::affinity::read_device_numa_node;
use crate::error::{ErrorKind, Result};

type DeviceHandle = <Backend as Accelerator>::DeviceHandle;

/// A visible GPU, which need not be open.
pub struct GpuDeviceInfo {
    handle: DeviceHandle,
    /// Identifies the GPU across processes, whose ordinals for it may differ.
    pub uuid_hash: u64,
    pub name: String,
    pub numa_node: Option<usize>,
    opened_device: OnceCell<GpuDevice>,
}

impl GpuDeviceInfo {
    /// Returns the visible GPUs by ordinal. There is at least one. This opens none, because an open GPU costs memory.
    pub fn get_all() -> Result<&'static [Self]> {
        static VISIBLE_DEVICES: OnceCell<Vec<GpuDeviceInfo>> = OnceCell::new();
        let enumerate = || Ok(Backend::enumerate_devices()?.into_iter().map(Self::from_properties).collect());
        VISIBLE_DEVICES.get_or_try_init(enumerate).map(Vec::as_slice)
    }

    fn from_properties(properties: DeviceProperties<DeviceHandle>) -> Self {
        let PciAddress { domain, bus, device } = properties.pci_address;
        Self {
            handle: properties.handle,
            uuid_hash: FxBuildHasher.hash_one(properties.uuid),
            name: properties.name,
            numa_node: read_device_numa_node(&format!("/sys/bus/pci/devices/{domain:04x}:{bus:02x}:{device:02x}.0")),
            opened_device: OnceCell::new(),
        }
    }
}

/// An open GPU. It stays open until the process exits.
pub struct GpuDevice {
    pub(super) backend: Backend,
    pub ordinal: usize,
    pub info: &'static GpuDeviceInfo,
    pub multiprocessor_count: usize,
    kernel_cache: KernelCache,
}

impl GpuDevice {
    /// Returns the GPU with this `ordinal`, and opens it on the first call.
    pub fn from_ordinal(ordinal: usize) -> Result<&'static Self> {
        let visible_devices = GpuDeviceInfo::get_all()?;
        let Some(info) = visible_devices.get(ordinal) else {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "GPU ordinal {ordinal} is out of range: this process has {} visible GPUs",
                visible_devices.len()
            )));
        };
        info.opened_device.get_or_try_init(|| {
            let backend = Backend::open_device(info.handle)?;
            let multiprocessor_count = backend.get_multiprocessor_count();
            Ok(Self { backend, ordinal, info, multiprocessor_count, kernel_cache: KernelCache::default() })
        })
    }

    pub fn get_free_bytes(&self) -> Result<usize> {
        self.backend.get_free_bytes()
    }

    /// Maps the allocations of `peer` for this GPU's copies and kernels. Returns false if that is not possible.
    pub fn enable_peer_access(&self, peer: &Self) -> bool {
        self.backend.enable_peer_access(&peer.backend)
    }

    /// Prepares `size_bytes` at `address` for registration with a NIC. Returns a dma-buf and the offset of `address` in
    /// it, if the driver exports one.
    pub fn export_for_rdma(&self, address: u64, size_bytes: usize) -> Result<Option<(OwnedFd, u64)>> {
        self.backend.export_for_rdma(address, size_bytes)
    }

    /// Makes the writes that a NIC has completed visible to kernels that are already running.
    pub fn flush_rdma_writes(&self) -> Result<()> {
        self.backend.flush_rdma_writes()
    }

    /// Compiles `source` into a binary for this GPU, without caching or loading it.
    pub fn compile_module(&self, source: &str, name: &CStr) -> Result<Vec<u8>> {
        self.backend.compile_module(source, name)
    }

    /// Returns the kernel `entry_point`, which must be the only one in `source`. The first call compiles and loads it.
    pub fn load_kernel(&self, source: &str, entry_point: &CStr) -> Result<Kernel> {
        self.kernel_cache.get_or_load(&self.backend, source, entry_point)
    }

    /// Call this before enqueueing a wait on a stream, because loading a kernel can deadlock behind a wait.
    pub fn load_builtin_kernels(&self) -> Result<()> {
        for kernel in BuiltinKernel::ALL {
            self.get_builtin_kernel(kernel)?;
        }
        Ok(())
    }

    pub(super) fn get_builtin_kernel(&self, kernel: BuiltinKernel) -> Result<Kernel> {
        self.kernel_cache.get_or_load_builtin(&self.backend, kernel)
    }
}
