//! A rank's own GPU stream, and blocking transfers between the host and the GPU on it. A rank is a thread, so a process
//! can have several queues.
//!
//! Host data is staged in pinned memory, because a copy from or to pageable memory may return before the data has
//! arrived. A staging buffer has two chunks, so the CPU packs or unpacks one while the GPU copies the other.
//!
//! Each `unsafe` method needs the addresses that it is given to be in bounds. It synchronises the stream before it
//! returns, even after an error, which satisfies rule `gpu-memory-lifetime`.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::accelerator::Accelerator;
use super::allocation::PinnedBuffer;
use super::gpu_device::GpuDevice;
use super::kernel_arguments::{OPCODE_GET, WordKernelArguments};
use super::stream::GpuStream;
use crate::error::Result;
use crate::memory::raw_access;
use crate::types::plain::{as_bytes, as_bytes_mut};
use crate::types::transfer_shape::{StridedBlock, TransferShape};
use crate::util::sync::lock;

const STAGING_CHUNK_BYTES: usize = 1 << 20;
const WORDS_PER_CHUNK: usize = STAGING_CHUNK_BYTES / size_of::<u64>();

/// The queues of this process, oldest first, each with the ordinal of its device.
static QUEUES: Mutex<Vec<(usize, Weak<GpuQueue>)>> = Mutex::new(Vec::new());

/// Selects one of a queue's two staging buffers.
#[derive(Clone, Copy)]
pub enum StagingLane {
    /// For a transfer from or to this process's host memory.
    Host,
    /// For a transfer that waits for the network or another GPU while it holds the buffer. During that wait, the thread
    /// may have to execute a `Host` transfer.
    Relay,
}

/// Two chunks of pinned memory, which a pipeline uses alternately.
struct StagingBuffer(PinnedBuffer);

impl StagingBuffer {
    fn new(device: &'static GpuDevice) -> Result<Self> {
        PinnedBuffer::new(device, 2 * STAGING_CHUNK_BYTES).map(Self)
    }

    fn get_chunk_address(&self, chunk_index: usize) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(chunk_index % 2 * STAGING_CHUNK_BYTES)
    }
}

pub struct GpuQueue {
    pub stream: GpuStream,
    /// Indexed by `StagingLane`.
    staging_buffers: [Mutex<StagingBuffer>; 2],
}

impl GpuQueue {
    /// The maximum `result_count` of `collect_partial_results`, which fills one chunk.
    pub const MAX_PARTIAL_RESULTS: usize = STAGING_CHUNK_BYTES / size_of::<f64>();

    pub fn new(device: &'static GpuDevice) -> Result<Arc<Self>> {
        let staging_buffers = [Mutex::new(StagingBuffer::new(device)?), Mutex::new(StagingBuffer::new(device)?)];
        // SAFETY: `live-driver-handles`; allocating the buffers made `device` current.
        let handle = unsafe { device.backend.create_stream()? };
        let queue = Arc::new(Self { stream: GpuStream { device, handle }, staging_buffers });
        let mut queues = lock(&QUEUES);
        queues.retain(|(_, queue)| queue.strong_count() > 0);
        queues.push((device.ordinal, Arc::downgrade(&queue)));
        Ok(queue)
    }

    /// Returns any rank's queue on `device` if there is one, because a GPU has few hardware queues for its streams.
    pub fn get_or_create(device: &'static GpuDevice) -> Result<Arc<Self>> {
        for (ordinal, queue) in lock(&QUEUES).iter().rev() {
            if *ordinal == device.ordinal
                && let Some(queue) = queue.upgrade()
            {
                return Ok(queue);
            }
        }
        Self::new(device)
    }

    /// Calls `enqueue` with the staging buffer of `lane`, and then synchronises the stream. Returns the buffer, still
    /// locked, so that the caller can read results from it.
    fn run_with_staging(
        &self,
        lane: StagingLane,
        enqueue: impl FnOnce(&StagingBuffer) -> Result<()>,
    ) -> Result<MutexGuard<'_, StagingBuffer>> {
        let mutex = &self.staging_buffers[lane as usize];
        let staging = lock(mutex);
        if mutex.is_poisoned() {
            // A thread of a failed job unwound out of `enqueue`, and its last copy may still be running.
            let _ = self.stream.synchronize();
        }
        let enqueue_result = enqueue(&staging);
        let synchronize_result = self.stream.synchronize();
        enqueue_result?;
        synchronize_result?;
        Ok(staging)
    }

    /// Copies `shape` to `destination` on the GPU. `pack(chunk, source_offset, pack_shape)` must copy `pack_shape` from
    /// that offset in the source to `chunk`.
    pub unsafe fn upload(
        &self,
        destination: *mut u8,
        shape: &TransferShape,
        lane: StagingLane,
        pack: &dyn Fn(*mut u8, isize, &TransferShape),
    ) -> Result<()> {
        let pieces = shape.split_into_chunks(STAGING_CHUNK_BYTES);
        let _staging = self.run_with_staging(lane, |staging| {
            for (chunk_index, (destination_offset, source_offset, piece)) in pieces.enumerate() {
                let (pack_shape, unpack_shape) = piece.split_pack_unpack();
                // The previous iteration waited for the last copy out of this chunk.
                let chunk = staging.get_chunk_address(chunk_index);
                pack(chunk, source_offset, &pack_shape);
                if chunk_index > 0 {
                    self.stream.synchronize()?;
                }
                let destination = destination.wrapping_offset(destination_offset);
                // SAFETY: `gpu-memory-lifetime`; `run_with_staging` synchronises, and `piece` fits in a chunk.
                unsafe { self.stream.enqueue_copy(destination, chunk, &unpack_shape)? };
            }
            Ok(())
        })?;
        Ok(())
    }

    /// Copies `shape` from `source` on the GPU. `unpack(chunk, destination_offset, unpack_shape)` must copy
    /// `unpack_shape` from `chunk` to that offset in the destination.
    pub unsafe fn download(
        &self,
        source: *const u8,
        shape: &TransferShape,
        lane: StagingLane,
        unpack: &dyn Fn(*mut u8, isize, &TransferShape),
    ) -> Result<()> {
        let pieces = shape.split_into_chunks(STAGING_CHUNK_BYTES);
        // The arguments of `unpack` for the last copy enqueued. It is called while the next copy runs.
        let mut pending_unpack = None;
        let _staging = self.run_with_staging(lane, |staging| {
            for (chunk_index, (destination_offset, source_offset, piece)) in pieces.enumerate() {
                let (pack_shape, unpack_shape) = piece.split_pack_unpack();
                let chunk = staging.get_chunk_address(chunk_index);
                if chunk_index > 0 {
                    self.stream.synchronize()?;
                }
                // SAFETY: `gpu-memory-lifetime`; `run_with_staging` synchronises, and `piece` fits in a chunk.
                unsafe { self.stream.enqueue_copy(chunk, source.wrapping_offset(source_offset), &pack_shape)? };
                if let Some((previous_chunk, offset, shape)) = pending_unpack {
                    unpack(previous_chunk, offset, &shape);
                }
                pending_unpack = Some((chunk, destination_offset, unpack_shape));
            }
            Ok(())
        })?;
        if let Some((last_chunk, offset, shape)) = pending_unpack {
            unpack(last_chunk, offset, &shape);
        }
        Ok(())
    }

    /// Copies from the host to the GPU.
    pub unsafe fn put(&self, destination: *mut u8, source: *const u8, shape: &TransferShape) -> Result<()> {
        // SAFETY: `atomic-access`; the caller guarantees that `shape` is in bounds at both ends.
        unsafe {
            self.upload(destination, shape, StagingLane::Host, &|chunk, source_offset, pack_shape| {
                raw_access::copy(chunk, source.wrapping_offset(source_offset), pack_shape)
            })
        }
    }

    /// Copies from the GPU to the host.
    pub unsafe fn get(&self, destination: *mut u8, source: *const u8, shape: &TransferShape) -> Result<()> {
        // SAFETY: `atomic-access`; the caller guarantees that `shape` is in bounds at both ends.
        unsafe {
            self.download(source, shape, StagingLane::Host, &|chunk, destination_offset, unpack_shape| {
                raw_access::copy(destination.wrapping_offset(destination_offset), chunk, unpack_shape)
            })
        }
    }

    /// Reads `block` at each of `addresses`, and stores the elements densely in `values`.
    pub unsafe fn gather(&self, addresses: &[u64], block: StridedBlock, values: &mut [u8]) -> Result<()> {
        let block_bytes = block.get_byte_count();
        // A batch's addresses must fit in one chunk, and its values in the other.
        let batch_length = (STAGING_CHUNK_BYTES / block_bytes.max(size_of::<u64>())).max(1);
        let arguments = WordKernelArguments {
            opcode: OPCODE_GET,
            element_size: block.element_size,
            elements_per_address: block.count.into(),
            stride: block.stride,
            ..WordKernelArguments::default()
        };
        for (addresses, values) in addresses.chunks(batch_length).zip(values.chunks_mut(batch_length * block_bytes)) {
            // SAFETY: `gpu-memory-lifetime`; both calls block, and the caller guarantees the bounds.
            unsafe {
                // A single block is a plain copy, which also handles a block larger than a chunk.
                if let &[address] = addresses {
                    self.get(values.as_mut_ptr(), address as *const u8, &block.to_shape())?;
                } else {
                    self.run_word_kernel(arguments, addresses, values)?;
                }
            }
        }
        Ok(())
    }

    /// Applies the atomic operation of `arguments` at each of `addresses`, and replaces each of `operands` with the old
    /// value at its address.
    pub unsafe fn fetch_and_op(
        &self,
        arguments: WordKernelArguments,
        addresses: &[u64],
        operands: &mut [u64],
    ) -> Result<()> {
        for (addresses, operands) in addresses.chunks(WORDS_PER_CHUNK).zip(operands.chunks_mut(WORDS_PER_CHUNK)) {
            // SAFETY: `gpu-memory-lifetime`; the call blocks, and the caller guarantees the bounds.
            unsafe { self.run_word_kernel(arguments, addresses, as_bytes_mut(operands))? };
        }
        Ok(())
    }

    /// Runs the operation of `arguments` at `addresses`, and stores its results in `values`. For an atomic operation,
    /// `values` first holds the operands. Each of the two slices must fit in a chunk.
    unsafe fn run_word_kernel(
        &self,
        arguments: WordKernelArguments,
        addresses: &[u64],
        values: &mut [u8],
    ) -> Result<()> {
        const ADDRESS_CHUNK_INDEX: usize = 0;
        const VALUE_CHUNK_INDEX: usize = 1;
        assert!(size_of_val(addresses).max(values.len()) <= STAGING_CHUNK_BYTES);
        let staging = self.run_with_staging(StagingLane::Host, |staging| {
            let address_chunk = staging.get_chunk_address(ADDRESS_CHUNK_INDEX);
            let value_chunk = staging.get_chunk_address(VALUE_CHUNK_INDEX);
            // SAFETY: `atomic-access`, as both slices fit in their chunks. `gpu-memory-lifetime`, as
            // `run_with_staging` synchronises.
            unsafe {
                raw_access::copy_contiguous(address_chunk, as_bytes(addresses).as_ptr(), size_of_val(addresses));
                if arguments.opcode != OPCODE_GET {
                    raw_access::copy_contiguous(value_chunk, values.as_ptr(), values.len());
                }
                self.stream.enqueue_word_kernel(WordKernelArguments {
                    addresses: address_chunk as u64,
                    values: value_chunk as u64,
                    count: addresses.len() * arguments.elements_per_address.max(1),
                    ..arguments
                })
            }
        })?;
        let value_chunk = staging.get_chunk_address(VALUE_CHUNK_INDEX);
        // SAFETY: `atomic-access`; the chunk is at least as long as `values`.
        unsafe { raw_access::copy_contiguous(values.as_mut_ptr(), value_chunk, values.len()) };
        Ok(())
    }

    /// Calls `launch(results)`, which must enqueue a kernel that writes `result_count` numbers at `results`. Waits for
    /// that kernel, and returns the numbers.
    pub unsafe fn collect_partial_results(
        &self,
        result_count: usize,
        launch: impl FnOnce(*mut f64) -> Result<()>,
    ) -> Result<Vec<f64>> {
        assert!(result_count <= Self::MAX_PARTIAL_RESULTS);
        let staging =
            self.run_with_staging(StagingLane::Host, |staging| launch(staging.get_chunk_address(0).cast()))?;
        let mut results = vec![0.0; result_count];
        let bytes = as_bytes_mut(&mut results);
        // SAFETY: `atomic-access`; a chunk holds `MAX_PARTIAL_RESULTS` numbers.
        unsafe { raw_access::copy_contiguous(bytes.as_mut_ptr(), staging.get_chunk_address(0), bytes.len()) };
        Ok(results)
    }
}

impl Drop for GpuQueue {
    fn drop(&mut self) {
        let _ = self.stream.synchronize();
        // SAFETY: `live-driver-handles`; `self` owns the stream, and nothing borrows it any more.
        unsafe { self.stream.device.backend.destroy_stream(self.stream.handle) };
    }
}
