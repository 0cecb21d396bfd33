//! The accelerator interface: everything that farside needs of a GPU's driver and run-time compiler.
//!
//! A vendor's implementation is one directory, such as `cuda`. It only translates these calls. Ownership, caching,
//! staging and launch sizes are shared between vendors, and are in the other files of `device`.

use std::ffi::{CStr, c_void};
use std::os::fd::OwnedFd;

use super::kernel_arguments::BuiltinKernel;
use crate::error::Result;

/// The driver's opaque name for an allocation, which is valid in the other processes of the machine.
pub type RawIpcHandle = [u64; 8];

pub struct PciAddress {
    pub domain: i32,
    pub bus: i32,
    pub device: i32,
}

/// What enumeration reports about a device, without opening it.
pub struct DeviceProperties<Handle> {
    pub handle: Handle,
    pub uuid: [u8; 16],
    pub name: String,
    pub pci_address: PciAddress,
}

/// The source of one kernel, in the vendor's language.
pub struct KernelSource {
    pub text: String,
    pub entry_point: &'static CStr,
}

/// An open GPU. It is never closed, and any thread may use it.
///
/// Device memory and pinned memory share one address space with the host. A method that allocates, frees, enqueues or
/// synchronises first makes the device current on the calling thread.
///
/// The `unsafe` methods need handles that came from `self` and have not been freed (rule `live-driver-handles`). Those
/// that enqueue work also need its addresses to be in bounds, and to follow rule `gpu-memory-lifetime`.
///
/// # Safety
///
/// Safe code relies on the documented effect of each method, such as the size and alignment of pinned memory.
pub unsafe trait Accelerator: Sized + Send + Sync {
    /// Identifies a device that need not be open. Only `enumerate_devices` creates one.
    type DeviceHandle: Copy + Send + Sync;
    type StreamHandle: Copy + Send + Sync;
    type KernelHandle: Copy + Send + Sync;

    // Devices.

    /// Loads the driver, and lists the visible devices by ordinal. It is an error if there is none.
    fn enumerate_devices() -> Result<Vec<DeviceProperties<Self::DeviceHandle>>>;

    fn open_device(handle: Self::DeviceHandle) -> Result<Self>;

    fn get_multiprocessor_count(&self) -> usize;

    /// Maps the allocations of `peer` for this device's copies and kernels. Returns false if that is not possible.
    fn enable_peer_access(&self, peer: &Self) -> bool;

    // Memory.

    fn get_free_bytes(&self) -> Result<usize>;

    /// Allocates uninitialised device memory that `export_ipc_handle` accepts, and returns its address.
    fn allocate_device_memory(&self, size_bytes: usize) -> Result<u64>;

    unsafe fn free_device_memory(&self, address: u64);

    /// Allocates uninitialised, page-locked host memory that the device accesses at the same address. It is aligned to
    /// at least 16 bytes.
    fn allocate_pinned_memory(&self, size_bytes: usize) -> Result<*mut u8>;

    unsafe fn free_pinned_memory(&self, address: *mut u8);

    // Sharing between the processes of a machine.

    /// Returns the handle of the allocation that contains `address`, and the offset of `address` in it. Returns `None`
    /// if that allocation cannot be shared.
    fn export_ipc_handle(&self, address: u64) -> Option<(RawIpcHandle, u64)>;

    /// Maps another process's allocation and returns its base address, or `None` if this device cannot access it.
    fn open_ipc_mapping(&self, handle: RawIpcHandle) -> Option<u64>;

    unsafe fn close_ipc_mapping(&self, address: u64);

    // Direct access by a NIC (GPUDirect RDMA).

    /// Prepares `size_bytes` at `address` for registration with a NIC. Returns a dma-buf and the offset of `address` in
    /// it, or `None` if the driver exports none, in which case the NIC needs a peer-memory kernel module.
    fn export_for_rdma(&self, address: u64, size_bytes: usize) -> Result<Option<(OwnedFd, u64)>>;

    /// Makes the writes that a NIC has completed visible to kernels that are already running.
    fn flush_rdma_writes(&self) -> Result<()>;

    // Streams. Each `enqueue_` method returns without waiting, and takes effect after the stream's earlier work.

    /// Creates a stream that does not synchronise with the default stream. The device must already be current on the
    /// calling thread.
    unsafe fn create_stream(&self) -> Result<Self::StreamHandle>;

    unsafe fn destroy_stream(&self, stream: Self::StreamHandle);

    /// Waits for all work enqueued so far.
    unsafe fn synchronize_stream(&self, stream: Self::StreamHandle) -> Result<()>;

    unsafe fn is_stream_idle(&self, stream: Self::StreamHandle) -> Result<bool>;

    /// Enqueues a contiguous copy. `destination` and `source` may each be device memory or pinned memory.
    unsafe fn enqueue_copy(
        &self,
        stream: Self::StreamHandle,
        destination: *mut u8,
        source: *const u8,
        byte_count: usize,
    ) -> Result<()>;

    unsafe fn enqueue_zero_fill(&self, stream: Self::StreamHandle, address: u64, byte_count: usize) -> Result<()>;

    /// Blocks the stream's later work until the `u64` at `address` is at least `min_value`. The comparison may wrap, so
    /// the two must differ by less than 2^63.
    unsafe fn enqueue_wait_value(&self, stream: Self::StreamHandle, address: u64, min_value: u64) -> Result<()>;

    /// Enqueues a write of `value`, which becomes visible after every earlier write of the stream.
    unsafe fn enqueue_write_value(&self, stream: Self::StreamHandle, address: u64, value: u64) -> Result<()>;

    // Kernels.

    fn get_builtin_kernel_source(kernel: BuiltinKernel) -> KernelSource;

    /// Compiles `source` into a binary for this device. `name` labels it in the compiler's messages. Multiplications
    /// and additions must not be fused, so that floating-point results equal the CPU's.
    fn compile_module(&self, source: &str, name: &CStr) -> Result<Vec<u8>>;

    /// Loads a `binary` from `compile_module`, and returns its kernel `entry_point`. The module is never unloaded.
    unsafe fn load_kernel(&self, binary: &[u8], entry_point: &CStr) -> Result<Self::KernelHandle>;

    /// Enqueues a one-dimensional launch. `argument` points to the kernel's only parameter, which this call copies.
    unsafe fn enqueue_kernel(
        &self,
        stream: Self::StreamHandle,
        kernel: Self::KernelHandle,
        block_count: usize,
        threads_per_block: usize,
        argument: *mut c_void,
    ) -> Result<()>;
}
