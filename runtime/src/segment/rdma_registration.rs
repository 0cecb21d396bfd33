//! Registers a rank's part with its NIC, and exchanges the remote keys. A part without a key is served by its owner's
//! CPU.
//!
//! A part is one rank's share of a collective allocation, and a `MemoryRegion` describes it. The endpoint is the rank's
//! network state.

use std::io;
use std::os::fd::AsFd;

use super::manager::SegmentManager;
use super::registry::SegmentResources;
use crate::collective::CollectiveCall;
use crate::device::{DeviceAllocation, GpuQueue};
use crate::error::{ErrorKind, Result, log_warning};
use crate::rma::{MemoryRegion, Route};
use crate::transport::describe_registration_error;
use crate::transport::{Endpoint, RawBuffer, RdmaTransfer, RegistrableMemory, RegistrationGuard, RemoteKey, rdma};
use crate::types::transfer_shape::TransferShape;

const WORD_BYTES: usize = size_of::<u64>();
const PROBE_ALLOCATION_BYTES: usize = 64 << 10;
const PROBE_PATTERN: u64 = 0x0123_4567_89ab_cdef;

/// Returns `None` if the GPU or the NIC does not support the registration.
///
/// # Safety
///
/// The `size_bytes` of device memory at `base` must outlive the result (rule `network-buffer-lifetime`).
unsafe fn register_gpu_memory(
    endpoint: &Endpoint,
    queue: &GpuQueue,
    base: *mut u8,
    size_bytes: usize,
) -> Option<RegistrationGuard> {
    let dma_buffer = queue.stream.device.export_for_rdma(base as u64, size_bytes).ok()?;
    let borrowed_dma_buffer = dma_buffer.as_ref().map(|(descriptor, offset)| (descriptor.as_fd(), *offset));
    let memory = RegistrableMemory::Gpu(RawBuffer(base, size_bytes), borrowed_dma_buffer);
    // SAFETY: `network-buffer-lifetime`; the caller keeps the memory allocated.
    unsafe { endpoint.register_memory(memory) }?.ok()
}

/// Whether the NIC can both read and write the GPU's memory. Registration can succeed even if it cannot.
fn probe_gpu_direct(endpoint: &Endpoint, queue: &GpuQueue) -> bool {
    let device = queue.stream.device;
    let Ok(allocation) = DeviceAllocation::new(device, PROBE_ALLOCATION_BYTES) else { return false };
    let device_base = allocation.get_address() as *mut u8;
    // SAFETY: `network-buffer-lifetime`; the registration is dropped before the allocation.
    let Some(registration) = (unsafe { register_gpu_memory(endpoint, queue, device_base, PROBE_ALLOCATION_BYTES) })
    else {
        return false;
    };

    let shape = &TransferShape::new_contiguous(WORD_BYTES);
    let mut pattern = PROBE_PATTERN;
    let mut read_by_nic = 0_u64;
    let mut written_by_nic = 0_u64;
    let pattern_address = (&raw mut pattern).cast::<u8>();
    let describe_transfer = |device_offset: usize, host_address, is_write| RdmaTransfer {
        remote: RemoteKey {
            address: registration.remote_key.address + device_offset as u64,
            ..registration.remote_key
        },
        local: RawBuffer(host_address, WORD_BYTES),
        is_write,
    };
    // The NIC reads the allocation's second word, and writes its first.
    // SAFETY: `gpu-memory-lifetime` and `network-buffer-lifetime`; every step waits for its completion.
    let has_transferred = unsafe {
        queue.put(device_base.add(WORD_BYTES), pattern_address, shape).is_ok()
            && endpoint.probe_loopback_transfer(describe_transfer(WORD_BYTES, (&raw mut read_by_nic).cast(), false))
            && endpoint.probe_loopback_transfer(describe_transfer(0, pattern_address, true))
            && device.flush_rdma_writes().is_ok()
            && queue.get((&raw mut written_by_nic).cast(), device_base, shape).is_ok()
    };
    has_transferred && read_by_nic == PROBE_PATTERN && written_by_nic == PROBE_PATTERN
}

impl SegmentManager<'_> {
    /// Registers `local_region`, whose memory `resources` owns, with this rank's NIC. Returns each rank's remote key,
    /// if that rank has registered its part and this rank has a NIC.
    pub(super) fn register_and_exchange_keys(
        &self,
        call: CollectiveCall,
        local_region: &MemoryRegion,
        resources: &mut SegmentResources,
    ) -> Result<Vec<Option<RemoteKey>>> {
        let communicator = self.communicator;
        let Some(endpoint) = communicator.get_endpoint().filter(|endpoint| endpoint.is_rdma_in_job()) else {
            return Ok(vec![None; communicator.get_rank_count()]);
        };
        // SAFETY: `network-buffer-lifetime`; `resources` drops the registration before the memory.
        let registration_result = match unsafe { self.register_region(endpoint, local_region) } {
            Ok(registration) => {
                resources.nic_registration = registration;
                Ok(())
            }
            Err(error) => Err(ErrorKind::OutOfMemory.with_message(format_args!(
                "rank {} {}",
                communicator.job_rank,
                describe_registration_error(local_region.size_bytes, &error)
            ))),
        };
        if let Err(error) = self.collectives.propagate_error(call, registration_result) {
            if rdma::is_forced() {
                return Err(error.kind().with_message(format_args!("the transport is forced to rdma: {error}")));
            }
            let has_warned = self.registry.has_warned_rdma_fallback.replace(true);
            if !has_warned && communicator.team_rank == 0 {
                log_warning(format_args!(
                    "some arrays are served by their owners' CPUs instead of by RDMA, because {error}"
                ));
            }
        }

        let own_key = resources.nic_registration.as_ref().map(|registration| registration.remote_key);
        let key_lists = self.collectives.all_gather_checked(call, own_key.as_slice());
        if endpoint.nic.is_none() {
            return Ok(vec![None; key_lists.len()]);
        }
        Ok(key_lists.iter().map(|keys| keys.first().copied()).collect())
    }

    /// Returns `None` for an empty region, without a NIC, or for GPU memory that the NIC cannot access.
    ///
    /// # Safety
    ///
    /// The memory of `region` must outlive the registration (rule `network-buffer-lifetime`).
    unsafe fn register_region(
        &self,
        endpoint: &Endpoint,
        region: &MemoryRegion,
    ) -> io::Result<Option<RegistrationGuard>> {
        if region.size_bytes == 0 || endpoint.nic.is_none() {
            return Ok(None);
        }
        let Route::Gpu(queue) = &region.route else {
            let memory = RegistrableMemory::Host(RawBuffer(region.base, region.size_bytes));
            // SAFETY: `network-buffer-lifetime`; the caller keeps the memory allocated.
            return unsafe { endpoint.register_memory(memory) }.transpose();
        };
        if !self.try_enable_gpu_direct(endpoint, queue) {
            return Ok(None);
        }
        // SAFETY: `network-buffer-lifetime`; the caller keeps the memory allocated.
        Ok(unsafe { register_gpu_memory(endpoint, queue, region.base, region.size_bytes) })
    }

    /// Whether this rank uses GPUDirect RDMA. The first call probes for it.
    fn try_enable_gpu_direct(&self, endpoint: &Endpoint, queue: &GpuQueue) -> bool {
        let has_probed = self.registry.has_probed_gpu_direct.replace(true);
        if !has_probed && probe_gpu_direct(endpoint, queue) {
            self.registry.region_table.gpu_direct_device.get_or_init(|| queue.stream.device);
        }
        self.registry.region_table.gpu_direct_device.get().is_some()
    }
}
