//! Unchecked copies between two operands, each on any route. `checked_copy.rs` is the safe interface to them.
//!
//! A route is how the caller reaches shared memory: mapped memory, a GPU or the network. `pack` is the shape that
//! copies a strided source to a contiguous chunk, and `unpack` copies that chunk to a strided destination.

use std::sync::Arc;

use super::{AccessRequest, GlobalAddress, PendingRequests, Route};
use crate::device::{GpuQueue, StagingLane};
use crate::memory::raw_access;
use crate::types::transfer_shape::TransferShape;

/// The size of the host buffer for a copy between two routed operands that are not on a GPU.
const BOUNCE_BUFFER_BYTES: usize = 1 << 20;

/// The source or the destination of a copy.
#[derive(Clone, Copy)]
pub enum CopyOperand<'a> {
    /// Memory that the CPU accesses with plain loads and stores.
    Direct(*mut u8),
    /// Memory that is accessed by requests.
    Routed(GlobalAddress<'a>),
}

// SAFETY: as for `GlobalAddress`.
unsafe impl Send for CopyOperand<'_> {}

impl<'a> From<GlobalAddress<'a>> for CopyOperand<'a> {
    #[inline]
    fn from(address: GlobalAddress<'a>) -> Self {
        if address.is_mapped() { Self::Direct(address.address) } else { Self::Routed(address) }
    }
}

impl<'a> CopyOperand<'a> {
    #[inline]
    pub fn add_offset(self, byte_count: isize) -> Self {
        match self {
            Self::Direct(pointer) => Self::Direct(pointer.wrapping_offset(byte_count)),
            Self::Routed(address) => Self::Routed(address.add_offset(byte_count as usize)),
        }
    }

    /// Copies `shape` from `source`, which should not overlap this operand. Only a copy between two operands on one GPU
    /// queue may still be running on return, until `wait_for_copies`.
    ///
    /// # Safety
    ///
    /// Both operands must meet rule `address-in-bounds` for `shape`.
    #[inline]
    pub unsafe fn start_copy_from(self, source: CopyOperand, shape: &TransferShape) {
        // Creating and dropping the queue of pending requests would double the cost of a small direct copy.
        if let (Self::Direct(destination), CopyOperand::Direct(source)) = (self, source) {
            // SAFETY: `address-in-bounds`, by the caller.
            return unsafe { raw_access::copy(destination, source, shape) };
        }
        // SAFETY: `address-in-bounds` by the caller, and `network-buffer-lifetime` because the drop waits.
        unsafe { self.start_nonblocking_copy_from(source, shape, &mut PendingRequests::default()) }
    }

    /// Like `start_copy_from`, but a copy over the network may run until `pending_requests` has completed it.
    ///
    /// # Safety
    ///
    /// As for `start_copy_from`, and a direct operand must meet rule `network-buffer-lifetime`.
    #[inline]
    pub unsafe fn start_nonblocking_copy_from(
        self,
        source: CopyOperand,
        shape: &TransferShape,
        pending_requests: &mut PendingRequests,
    ) {
        // SAFETY: `address-in-bounds` and `network-buffer-lifetime`, by the caller.
        unsafe {
            match (self, source) {
                (Self::Direct(destination), CopyOperand::Direct(source)) => {
                    raw_access::copy(destination, source, shape)
                }
                (Self::Routed(destination), CopyOperand::Direct(source)) => {
                    destination.start_request(AccessRequest::Put { source, shape }, pending_requests)
                }
                (Self::Direct(destination), CopyOperand::Routed(source)) => {
                    source.start_request(AccessRequest::Get { destination, shape }, pending_requests)
                }
                (Self::Routed(destination), CopyOperand::Routed(source)) => {
                    copy_between_routes(destination, source, shape)
                }
            }
        }
    }

    /// Returns the queue on which a copy to this operand may still be running when `start_copy_from` returns.
    pub fn get_gpu_queue(self) -> Option<&'a Arc<GpuQueue>> {
        if let Self::Routed(address) = self { address.region.get_gpu_queue() } else { None }
    }

    pub fn uses_queue(self, queue: &Arc<GpuQueue>) -> bool {
        self.get_gpu_queue().is_some_and(|own_queue| Arc::ptr_eq(own_queue, queue))
    }

    /// Waits for every GPU copy that this rank has started on this operand's route.
    #[inline]
    pub fn wait_for_copies(self) {
        if let Self::Routed(address) = self {
            // SAFETY: `address-in-bounds` holds because no memory is accessed.
            unsafe { address.execute_request(AccessRequest::Synchronize) };
        }
    }
}

/// Whether the NIC can transfer all of `shape` between `remote` and the GPU memory at `local` (GPUDirect RDMA).
fn is_gpu_direct(remote: GlobalAddress, local: GlobalAddress, shape: &TransferShape) -> bool {
    let Route::Remote(route) = &remote.region.route else { return false };
    route.is_zero_copy(remote.region.owner_rank, local.address, shape)
}

/// Copies between two routed operands, which must meet rule `address-in-bounds` for `shape`.
///
/// Unless one GPU or the NIC can do the whole copy, it is staged through host memory in chunks. With a GPU operand the
/// chunks are pipelined.
unsafe fn copy_between_routes(destination: GlobalAddress, source: GlobalAddress, shape: &TransferShape) {
    let put_chunk = |chunk, offset, unpack: &TransferShape| {
        let chunk_destination = CopyOperand::Routed(destination).add_offset(offset);
        // SAFETY: `address-in-bounds`; `unpack` at `offset` is a part of `shape`, and `chunk` holds it.
        unsafe { chunk_destination.start_copy_from(CopyOperand::Direct(chunk), unpack) }
    };
    let get_chunk = |chunk, offset, pack: &TransferShape| {
        let chunk_source = CopyOperand::Routed(source).add_offset(offset);
        // SAFETY: as in `put_chunk`.
        unsafe { CopyOperand::Direct(chunk).start_copy_from(chunk_source, pack) }
    };
    // SAFETY: `address-in-bounds`, by the caller.
    unsafe {
        match (destination.region.get_gpu_queue(), source.region.get_gpu_queue()) {
            (Some(destination_queue), Some(source_queue)) if Arc::ptr_eq(destination_queue, source_queue) => {
                destination.execute_request(AccessRequest::StartDeviceCopy { source: source.address, shape })
            }
            (_, Some(_)) if is_gpu_direct(destination, source, shape) => {
                source.execute_request(AccessRequest::Synchronize);
                destination.execute_request(AccessRequest::Put { source: source.address, shape });
            }
            (Some(queue), _) if is_gpu_direct(source, destination, shape) => {
                destination.execute_request(AccessRequest::Synchronize);
                source.execute_request(AccessRequest::Get { destination: destination.address, shape });
                destination.abort_on_error(queue.stream.device.flush_rdma_writes());
            }
            (_, Some(queue)) => {
                source.abort_on_error(queue.download(source.address, shape, StagingLane::Relay, &put_chunk))
            }
            (Some(queue), _) => {
                destination.abort_on_error(queue.upload(destination.address, shape, StagingLane::Relay, &get_chunk))
            }
            (None, None) => {
                let mut buffer = vec![0; shape.get_byte_count().min(BOUNCE_BUFFER_BYTES)];
                for (destination_offset, source_offset, chunk) in shape.split_into_chunks(BOUNCE_BUFFER_BYTES) {
                    let (pack, unpack) = chunk.split_pack_unpack();
                    get_chunk(buffer.as_mut_ptr(), source_offset, &pack);
                    put_chunk(buffer.as_mut_ptr(), destination_offset, &unpack);
                }
            }
        }
    }
}
