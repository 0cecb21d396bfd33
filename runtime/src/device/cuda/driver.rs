//! Implements `Accelerator` with the CUDA driver API, on each device's primary context.

use std::ffi::{CStr, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Mutex;

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};

use super::error::CudaResultExt;
use super::{builtin_kernels, compiler};
use crate::device::accelerator::{Accelerator, DeviceProperties, KernelSource, PciAddress, RawIpcHandle};
use crate::device::kernel_arguments::BuiltinKernel;
use crate::error::{ByteSize, ErrorKind, Result};
use crate::util::sync::lock;

/// Serialises opening and closing IPC mappings. The driver counts a process's references to a mapping, but fails an
/// import that races with another of the same allocation.
static IPC_MAPPING_LOCK: Mutex<()> = Mutex::new(());

/// The existence of one proves that the driver is loaded and initialised.
#[derive(Clone, Copy)]
pub struct DeviceHandle(sys::CUdevice);

#[derive(Clone, Copy)]
pub struct StreamHandle(pub(super) sys::CUstream);

#[derive(Clone, Copy)]
pub struct KernelHandle(sys::CUfunction);

pub struct CudaAccelerator {
    device: DeviceHandle,
    /// The primary context, which is never released.
    pub(super) context: sys::CUcontext,
    /// 90 for `sm_90`.
    compute_capability: i32,
    multiprocessor_count: usize,
}

macro_rules! impl_send_and_sync {
    ($($type:ty),*) => {$(
        // SAFETY: `live-driver-handles`; the driver's handles are valid on every thread.
        unsafe impl Send for $type {}
        // SAFETY: `live-driver-handles`; the driver's calls are thread-safe.
        unsafe impl Sync for $type {}
    )*};
}

impl_send_and_sync!(StreamHandle, KernelHandle, CudaAccelerator);

impl DeviceHandle {
    fn query_attribute(self, attribute: sys::CUdevice_attribute) -> Result<i32> {
        // SAFETY: `live-driver-handles`; the handle came from enumeration.
        unsafe { result::device::get_attribute(self.0, attribute) }.with_operation(format_args!("query {attribute:?}"))
    }

    fn query_properties(self) -> Result<DeviceProperties<Self>> {
        let pci_address = PciAddress {
            domain: self.query_attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID).unwrap_or(0),
            bus: self.query_attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID).unwrap_or(0),
            device: self.query_attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID).unwrap_or(0),
        };
        let uuid = result::device::get_uuid(self.0).with_operation("query the GPU's UUID")?;
        let name = result::device::get_name(self.0).with_operation("query the GPU's name")?;
        // `c_char` is signed on x86-64 and unsigned on aarch64.
        let uuid = uuid.bytes.map(|byte| u8::from_ne_bytes(byte.to_ne_bytes()));
        Ok(DeviceProperties { handle: self, uuid, name, pci_address })
    }
}

impl CudaAccelerator {
    /// Makes the primary context current on the calling thread.
    fn make_current(&self) -> Result<()> {
        // SAFETY: `live-driver-handles`; the context is never released.
        unsafe { result::ctx::set_current(self.context) }.with_operation("make the GPU's context current")
    }
}

// SAFETY: each method makes the driver call whose documented effect the trait requires.
unsafe impl Accelerator for CudaAccelerator {
    type DeviceHandle = DeviceHandle;
    type StreamHandle = StreamHandle;
    type KernelHandle = KernelHandle;

    fn enumerate_devices() -> Result<Vec<DeviceProperties<DeviceHandle>>> {
        // SAFETY: `live-driver-handles`; this is the check that loads the driver. Without it, cudarc would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(ErrorKind::Gpu.with_message(
                "GPU memory needs the CUDA driver library, libcuda.so.1, which was not found. \
                 Install the NVIDIA driver or add its directory to LD_LIBRARY_PATH, or use host memory",
            ));
        }
        result::init().with_operation("start CUDA (check `nvidia-smi` and CUDA_VISIBLE_DEVICES)")?;
        let device_count = result::device::get_count().with_operation("count the GPUs")?;
        let mut devices = Vec::new();
        // If there is no device, the lookup of ordinal 0 produces the error.
        for ordinal in 0..device_count.max(1) {
            let handle = result::device::get(ordinal).with_operation(format_args!("find GPU {ordinal}"))?;
            devices.push(DeviceHandle(handle).query_properties()?);
        }
        Ok(devices)
    }

    fn open_device(device: DeviceHandle) -> Result<Self> {
        let major = device.query_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = device.query_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let multiprocessor_count = device.query_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        // SAFETY: `live-driver-handles`; the handle came from enumeration.
        let context = unsafe { result::primary_ctx::retain(device.0) }.with_operation("open the GPU")?;
        Ok(Self { device, context, compute_capability: 10 * major + minor, multiprocessor_count })
    }

    fn get_multiprocessor_count(&self) -> usize {
        self.multiprocessor_count
    }

    fn enable_peer_access(&self, peer: &Self) -> bool {
        let mut can_access = 0;
        // SAFETY: `live-driver-handles`; both devices are open. A failure leaves `can_access` at 0.
        unsafe { sys::cuDeviceCanAccessPeer(&mut can_access, self.device.0, peer.device.0) };
        if can_access == 0 || self.make_current().is_err() {
            return false;
        }
        // SAFETY: `live-driver-handles`; this device's context is current, and the peer's is never released.
        let status = unsafe { sys::cuCtxEnablePeerAccess(peer.context, 0) };
        matches!(status, CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    }

    fn get_free_bytes(&self) -> Result<usize> {
        self.make_current()?;
        let (free_bytes, _total_bytes) = result::mem_get_info().with_operation("query the free GPU memory")?;
        Ok(free_bytes)
    }

    fn allocate_device_memory(&self, size_bytes: usize) -> Result<u64> {
        self.make_current()?;
        // This avoids the stream-ordered pool, whose memory CUDA IPC rejects.
        // SAFETY: `live-driver-handles`; the context is current.
        unsafe { result::malloc_sync(size_bytes) }
            .with_operation(format_args!("allocate {} of GPU memory", ByteSize(size_bytes as u128)))
    }

    unsafe fn free_device_memory(&self, address: u64) {
        let _ = self.make_current();
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        let _ = unsafe { sys::cuMemFree_v2(address) };
    }

    fn allocate_pinned_memory(&self, size_bytes: usize) -> Result<*mut u8> {
        self.make_current()?;
        // SAFETY: `live-driver-handles`; the context is current.
        let address = unsafe { result::malloc_host(size_bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) }
            .with_operation(format_args!("allocate {} of pinned host memory", ByteSize(size_bytes as u128)))?;
        Ok(address.cast())
    }

    unsafe fn free_pinned_memory(&self, address: *mut u8) {
        let _ = self.make_current();
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        let _ = unsafe { result::free_host(address.cast()) };
    }

    fn export_ipc_handle(&self, address: u64) -> Option<(RawIpcHandle, u64)> {
        self.make_current().ok()?;
        let mut base_address = 0;
        let mut size_bytes = 0;
        let mut handle = RawIpcHandle::default();
        // SAFETY: `live-driver-handles`; the context is current, and a `CUipcMemHandle` is 64 plain bytes.
        unsafe {
            sys::cuMemGetAddressRange_v2(&mut base_address, &mut size_bytes, address).result().ok()?;
            sys::cuIpcGetMemHandle((&raw mut handle).cast(), base_address).result().ok()?;
        }
        Some((handle, address - base_address))
    }

    fn open_ipc_mapping(&self, handle: RawIpcHandle) -> Option<u64> {
        let _guard = lock(&IPC_MAPPING_LOCK);
        self.make_current().ok()?;
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let mut address = 0;
        // SAFETY: `live-driver-handles`; the context is current, and a `CUipcMemHandle` is 64 plain bytes.
        unsafe {
            let handle = std::mem::transmute::<RawIpcHandle, sys::CUipcMemHandle>(handle);
            sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags).result().ok()?;
        }
        Some(address)
    }

    unsafe fn close_ipc_mapping(&self, address: u64) {
        let _ = self.make_current();
        let _guard = lock(&IPC_MAPPING_LOCK);
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        let _ = unsafe { sys::cuIpcCloseMemHandle(address) };
    }

    /// Without a dma-buf, the NIC needs the `nvidia-peermem` module.
    fn export_for_rdma(&self, address: u64, size_bytes: usize) -> Result<Option<(OwnedFd, u64)>> {
        self.make_current()?;
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        let is_enabled = 1_u32;
        // SAFETY: `live-driver-handles`; the context is current, and the attribute's value is a `u32`.
        unsafe { sys::cuPointerSetAttribute((&raw const is_enabled).cast(), attribute, address) }
            .with_operation("prepare GPU memory for RDMA")?;
        if self.device.query_attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)? == 0 {
            return Ok(None);
        }

        let page_bytes = rustix::param::page_size() as u64;
        let start = address / page_bytes * page_bytes;
        let end = (address + size_bytes as u64).next_multiple_of(page_bytes);
        let handle_type = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        let mut fd = -1;
        // SAFETY: `live-driver-handles`; the context is current, and the caller owns the descriptor that is returned.
        unsafe {
            let status =
                sys::cuMemGetHandleForAddressRange((&raw mut fd).cast(), start, (end - start) as usize, handle_type, 0);
            if status != CUresult::CUDA_SUCCESS {
                return Ok(None);
            }
            Ok(Some((OwnedFd::from_raw_fd(fd), address - start)))
        }
    }

    fn flush_rdma_writes(&self) -> Result<()> {
        let scope = sys::CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER;
        let target = sys::CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX;
        let natively_ordered_scope =
            self.device.query_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)?;
        // The hardware already orders a NIC's writes for this scope.
        if natively_ordered_scope >= scope as i32 {
            return Ok(());
        }
        self.make_current()?;
        // SAFETY: `live-driver-handles`; the context is current.
        unsafe { sys::cuFlushGPUDirectRDMAWrites(target, scope) }.with_operation("flush a NIC's writes to the GPU")
    }

    unsafe fn create_stream(&self) -> Result<StreamHandle> {
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking);
        stream.map(StreamHandle).with_operation("create a CUDA stream")
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) {
        // SAFETY: `live-driver-handles`, which the caller guarantees.
        let _ = unsafe { result::stream::destroy(stream.0) };
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        self.make_current()?;
        // SAFETY: `live-driver-handles`, which the caller guarantees.
        unsafe { result::stream::synchronize(stream.0) }.with_operation("complete the work on a CUDA stream")
    }

    unsafe fn is_stream_idle(&self, stream: StreamHandle) -> Result<bool> {
        self.make_current()?;
        // SAFETY: `live-driver-handles`, which the caller guarantees.
        let status = unsafe { sys::cuStreamQuery(stream.0) };
        if status == CUresult::CUDA_ERROR_NOT_READY {
            return Ok(false);
        }
        status.with_operation("complete the work on a CUDA stream")?;
        Ok(true)
    }

    unsafe fn enqueue_copy(
        &self,
        stream: StreamHandle,
        destination: *mut u8,
        source: *const u8,
        byte_count: usize,
    ) -> Result<()> {
        self.make_current()?;
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { sys::cuMemcpyAsync(destination as u64, source as u64, byte_count, stream.0) }
            .with_operation("copy GPU memory")
    }

    unsafe fn enqueue_zero_fill(&self, stream: StreamHandle, address: u64, byte_count: usize) -> Result<()> {
        self.make_current()?;
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { result::memset_d8_async(address, 0, byte_count, stream.0) }.with_operation("zero GPU memory")
    }

    unsafe fn enqueue_wait_value(&self, stream: StreamHandle, address: u64, min_value: u64) -> Result<()> {
        self.make_current()?;
        let flags = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { sys::cuStreamWaitValue64_v2(stream.0, address, min_value, flags) }
            .with_operation("enqueue a wait on a CUDA stream")
    }

    unsafe fn enqueue_write_value(&self, stream: StreamHandle, address: u64, value: u64) -> Result<()> {
        self.make_current()?;
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { sys::cuStreamWriteValue64_v2(stream.0, address, value, 0) }
            .with_operation("enqueue a write on a CUDA stream")
    }

    fn get_builtin_kernel_source(kernel: BuiltinKernel) -> KernelSource {
        builtin_kernels::get_source(kernel)
    }

    fn compile_module(&self, source: &str, name: &CStr) -> Result<Vec<u8>> {
        compiler::compile_cubin(source, name, self.compute_capability)
    }

    unsafe fn load_kernel(&self, binary: &[u8], entry_point: &CStr) -> Result<KernelHandle> {
        self.make_current()?;
        // SAFETY: `live-driver-handles`; the context is current, and the caller guarantees that `binary` is NVRTC's.
        let function = unsafe {
            result::module::load_data(binary.as_ptr().cast())
                .and_then(|module| result::module::get_function(module, entry_point.into()))
        };
        function.map(KernelHandle).with_operation(format_args!("load the kernel {entry_point:?}"))
    }

    unsafe fn enqueue_kernel(
        &self,
        stream: StreamHandle,
        kernel: KernelHandle,
        block_count: usize,
        threads_per_block: usize,
        argument: *mut c_void,
    ) -> Result<()> {
        self.make_current()?;
        let grid_size = (block_count as u32, 1, 1);
        let block_size = (threads_per_block as u32, 1, 1);
        let shared_memory_bytes = 0;
        // SAFETY: `live-driver-handles` and `gpu-memory-lifetime`, which the caller guarantees.
        unsafe {
            result::launch_kernel(kernel.0, grid_size, block_size, shared_memory_bytes, stream.0, &mut [argument])
        }
        .with_operation("launch a kernel")
    }
}
