//! Allocates segments in GPU memory, and selects the fastest path from this rank to each part.
//!
//! Each rank makes one device allocation. It holds the rank's part, then the table of all parts' addresses for kernels,
//! and then one *probe word* for each rank of the node, with which that rank can test peer-to-peer copies.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it. A rank is a thread, so
//! an owner may be in this process, in another process of the node, or on another node.

use std::sync::Arc;

use super::access_path::{AccessPath, SegmentPaths};
use super::manager::SegmentManager;
use super::registry::SegmentResources;
use super::size::create_out_of_memory_error;
use crate::collective::CollectiveCall;
use crate::device::{DeviceAllocation, GpuDevice, GpuQueue, IpcHandle};
use crate::error::{ErrorKind, Result};
use crate::memory::Device;
use crate::rma::Route;
use crate::types::plain::{create_zeroed, record};
use crate::types::transfer_shape::TransferShape;

const WORD_BYTES: usize = size_of::<u64>();
/// In an entry of the address table, marks a part that is on another GPU.
const PEER_DEVICE_BIT: u64 = 1;

record! {
    /// What each rank publishes about its part.
    struct GpuPartDescriptor {
        address: u64,
        device_id: u64,
        ordinal: usize,
        /// The offset of the probe words from `address`, or 0 if there are none.
        probe_offset: u64,
        /// 1 if `ipc_handle` is valid, and otherwise 0.
        is_exported: u64,
        ipc_handle: IpcHandle,
    }
}

/// Whether a word that `queue` copies from `local_address` to `peer_address` and back is unchanged.
///
/// # Safety
///
/// Both addresses must be words of device memory that nothing else uses, and `local_address` must be on the GPU of
/// `queue`.
unsafe fn probe_peer_copy(queue: &GpuQueue, local_address: u64, peer_address: u64) -> bool {
    let shape = &TransferShape::new_contiguous(WORD_BYTES);
    let local_word = local_address as *mut u8;
    let peer_word = peer_address as *mut u8;
    let pattern = !local_address ^ peer_address.rotate_left(32);
    let mut read_value = 0_u64;
    // SAFETY: `gpu-memory-lifetime`; the caller provides both words, and each step waits for the previous one.
    let mut copy_round_trip = || unsafe {
        queue.put(local_word, (&raw const pattern).cast(), shape)?;
        queue.stream.enqueue_copy(peer_word, local_word, shape)?;
        queue.stream.enqueue_zero_fill(local_address, WORD_BYTES)?;
        queue.stream.enqueue_copy(local_word, peer_word, shape)?;
        queue.get((&raw mut read_value).cast(), local_word, shape)
    };
    copy_round_trip().is_ok() && read_value == pattern
}

/// Allocates zeroed device memory, adds it to `resources`, and returns its address.
fn allocate_zeroed(queue: &GpuQueue, byte_count: usize, resources: &mut SegmentResources) -> Result<u64> {
    let address =
        resources.gpu_allocation.insert(DeviceAllocation::new(queue.stream.device, byte_count)?).get_address();
    // SAFETY: `gpu-memory-lifetime`; the allocation has `byte_count` bytes, and the next statement waits for the fill.
    unsafe { queue.stream.enqueue_zero_fill(address, byte_count) }?;
    queue.stream.synchronize()?;
    Ok(address)
}

/// Returns the address at which kernels on `own_queue` access the part, or 0 if they cannot.
fn encode_address_table_entry(path: &AccessPath, own_queue: &Arc<GpuQueue>) -> u64 {
    match path {
        AccessPath::Direct { route: Route::Gpu(queue), base } if Arc::ptr_eq(queue, own_queue) => *base as u64,
        AccessPath::Peer { base, .. } => *base as u64 | PEER_DEVICE_BIT,
        _ => 0,
    }
}

impl SegmentManager<'_> {
    pub(super) fn allocate_gpu_parts(
        &self,
        call: CollectiveCall,
        part_sizes: &[u128],
        resources: &mut SegmentResources,
    ) -> Result<SegmentPaths> {
        let communicator = self.communicator;
        let queue = self.get_or_create_gpu_queue(call)?;
        // This query precedes every rank's allocation, so that an error reports the memory that all ranks had to share.
        let free_bytes = self.collectives.propagate_error(call, queue.stream.device.get_free_bytes())? as u64;
        let create_size_error = || create_out_of_memory_error(part_sizes, Device::Gpu, free_bytes, "the GPU");

        // The kernel for atomics accesses whole words.
        let table_offset = part_sizes[communicator.team_rank].next_multiple_of(WORD_BYTES as u128);
        let table_bytes = WORD_BYTES * communicator.get_rank_count();
        let probe_offset = table_offset + table_bytes as u128;
        let total_bytes = probe_offset + (WORD_BYTES * communicator.get_local_rank_count()) as u128;
        let allocation_result = if total_bytes > free_bytes.into() {
            Err(create_size_error())
        } else {
            allocate_zeroed(&queue, total_bytes as usize, resources)
                .map_err(|error| if error.kind() == ErrorKind::OutOfMemory { create_size_error() } else { error })
        };
        let address = self.collectives.propagate_error(call, allocation_result)?;
        let paths = self.resolve_gpu_paths(call, &queue, address, Some(probe_offset as u64), resources)?;

        let gpu_address_table = address + table_offset as u64;
        let entries = Vec::from_iter(paths.iter().map(|path| encode_address_table_entry(path, &queue)));
        let table_shape = TransferShape::new_contiguous(table_bytes);
        // SAFETY: `gpu-memory-lifetime`; the allocation and `entries` both have one word for each rank.
        let put_result = unsafe { queue.put(gpu_address_table as *mut u8, entries.as_ptr().cast(), &table_shape) };
        self.collectives.propagate_error(call, put_result)?;
        Ok(SegmentPaths { paths, gpu_address_table })
    }

    /// Publishes this rank's part at `address`, and selects the path to every rank's part. Peer-to-peer copies are used
    /// only if they pass a test on the probe words, which start `probe_offset` bytes after `address`.
    pub(super) fn resolve_gpu_paths(
        &self,
        call: CollectiveCall,
        queue: &Arc<GpuQueue>,
        address: u64,
        probe_offset: Option<u64>,
        resources: &mut SegmentResources,
    ) -> Result<Vec<AccessPath>> {
        let communicator = self.communicator;
        let device = queue.stream.device;
        let has_importers = communicator.nodes.get_node_ranks().iter().any(|&rank| !communicator.is_in_process(rank));
        let ipc_handle = if has_importers && address != 0 { IpcHandle::from_address(device, address) } else { None };
        let own_part = GpuPartDescriptor {
            address,
            device_id: device.info.uuid_hash,
            ordinal: device.ordinal,
            probe_offset: probe_offset.unwrap_or(0),
            is_exported: ipc_handle.is_some().into(),
            ipc_handle: ipc_handle.unwrap_or(create_zeroed()),
        };
        let parts = self.collectives.all_gather_checked(call, &[own_part]).concat();

        let selector = PathSelector { queue, own_part, local_rank: communicator.local_rank };
        let select_path = |(owner, part)| {
            if communicator.is_in_process(owner) {
                selector.select_in_process_path(part)
            } else if communicator.is_on_node(owner) {
                Ok(selector.select_ipc_path(part, resources))
            } else {
                Ok(AccessPath::OwnerServed)
            }
        };
        self.collectives.propagate_error(call, parts.iter().enumerate().map(select_path).collect())
    }
}

/// Selects the paths from one rank to the parts on its node.
struct PathSelector<'a> {
    queue: &'a Arc<GpuQueue>,
    own_part: GpuPartDescriptor,
    local_rank: usize,
}

impl PathSelector<'_> {
    fn select_in_process_path(&self, part: &GpuPartDescriptor) -> Result<AccessPath> {
        let base = part.address as *mut u8;
        if part.device_id == self.own_part.device_id {
            return Ok(AccessPath::Direct { route: Route::Gpu(self.queue.clone()), base });
        }
        let owner_queue = GpuQueue::get_or_create(GpuDevice::from_ordinal(part.ordinal)?)?;
        if part.probe_offset != 0
            && self.queue.stream.device.enable_peer_access(owner_queue.stream.device)
            && self.can_copy_to_peer(part, part.address)
        {
            return Ok(AccessPath::Peer { own_queue: self.queue.clone(), base, owner_queue: Some(owner_queue) });
        }
        Ok(AccessPath::Direct { route: Route::Gpu(owner_queue), base })
    }

    /// Selects the path to a part in another process, and adds any IPC import to `resources`.
    fn select_ipc_path(&self, part: &GpuPartDescriptor, resources: &mut SegmentResources) -> AccessPath {
        let is_same_device = part.device_id == self.own_part.device_id;
        if part.is_exported == 0 || (!is_same_device && part.probe_offset == 0) {
            return AccessPath::OwnerServed;
        }
        let Some(import) = DeviceAllocation::import(self.queue.stream.device, part.ipc_handle) else {
            return AccessPath::OwnerServed;
        };
        let mapped_address = import.get_address() + part.ipc_handle.offset;
        resources.ipc_imports.push(import);
        let base = mapped_address as *mut u8;
        if is_same_device {
            AccessPath::Direct { route: Route::Gpu(self.queue.clone()), base }
        } else if self.can_copy_to_peer(part, mapped_address) {
            AccessPath::Peer { own_queue: self.queue.clone(), base, owner_queue: None }
        } else {
            AccessPath::OwnerServed
        }
    }

    /// Tests peer-to-peer copies to `part`, which this process maps at `mapped_address`.
    fn can_copy_to_peer(&self, part: &GpuPartDescriptor, mapped_address: u64) -> bool {
        if part.probe_offset == 0 {
            return false;
        }
        let word_offset = (WORD_BYTES * self.local_rank) as u64;
        let local_address = self.own_part.address + self.own_part.probe_offset + word_offset;
        let peer_address = mapped_address + part.probe_offset + word_offset;
        // SAFETY: `gpu-memory-lifetime`; all parts of a segment have probe words if one has, and these two are this
        // rank's.
        unsafe { probe_peer_copy(self.queue, local_address, peer_address) }
    }
}
