//! The operations that farside enqueues on a GPU stream, its own or a user's. Only `synchronize` blocks.
//!
//! Each `unsafe` method needs the addresses that it is given to be in bounds, and to follow rule `gpu-memory-lifetime`.

use super::Backend;
use super::accelerator::Accelerator;
use super::gpu_device::GpuDevice;
use super::kernel::Kernel;
use super::kernel_arguments::{BuiltinKernel, CopyKernelArguments, WordKernelArguments};
use crate::error::Result;
use crate::types::transfer_shape::TransferShape;

const THREADS_PER_BLOCK: usize = 256;
/// Limits the grid of the copy kernel, whose threads loop over the remaining data.
const MAX_COPY_BLOCKS_PER_MULTIPROCESSOR: usize = 32;
/// The widest load and store of the copy kernel.
const MAX_COPY_UNIT_BYTES: usize = 16;

/// A stream that belongs to the user's own GPU code.
pub trait UserStream: Sync {
    /// Waits for the stream's enqueued work, and returns its device.
    fn synchronize_and_get_device(&self) -> Result<&'static GpuDevice>;
}

/// A stream that a `GpuQueue` or the user owns. It is not `Clone`, so that it cannot outlive its owner.
pub struct GpuStream {
    pub device: &'static GpuDevice,
    pub(super) handle: <Backend as Accelerator>::StreamHandle,
}

impl GpuStream {
    /// Waits for all work enqueued so far.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `live-driver-handles`; the stream's owner outlives `self`.
        unsafe { self.device.backend.synchronize_stream(self.handle) }
    }

    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: `live-driver-handles`; the stream's owner outlives `self`.
        unsafe { self.device.backend.is_stream_idle(self.handle) }
    }

    /// Enqueues `kernel`, which must be of this device and have one parameter, with the layout of `Argument`.
    pub unsafe fn launch<Argument>(
        &self,
        kernel: Kernel,
        block_count: usize,
        threads_per_block: usize,
        mut argument: Argument,
    ) -> Result<()> {
        let argument = (&raw mut argument).cast();
        // SAFETY: `live-driver-handles`; kernels are never unloaded, and the caller guarantees the argument's layout.
        unsafe { self.device.backend.enqueue_kernel(self.handle, kernel.0, block_count, threads_per_block, argument) }
    }

    /// Like `launch`, for a parameter whose size is known only at run time. `words` must have its layout.
    pub unsafe fn launch_with_words(
        &self,
        kernel: Kernel,
        block_count: usize,
        threads_per_block: usize,
        words: &mut [u64],
    ) -> Result<()> {
        let argument = words.as_mut_ptr().cast();
        // SAFETY: `live-driver-handles`; kernels are never unloaded, and the caller guarantees the argument's layout.
        unsafe { self.device.backend.enqueue_kernel(self.handle, kernel.0, block_count, threads_per_block, argument) }
    }

    pub unsafe fn enqueue_zero_fill(&self, address: u64, byte_count: usize) -> Result<()> {
        // SAFETY: `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { self.device.backend.enqueue_zero_fill(self.handle, address, byte_count) }
    }

    /// Enqueues a copy. `destination` and `source` may each be device memory or pinned memory.
    pub unsafe fn enqueue_copy(&self, destination: *mut u8, source: *const u8, shape: &TransferShape) -> Result<()> {
        if shape.run_bytes == 0 {
            return Ok(());
        }
        if shape.is_contiguous() {
            // SAFETY: `gpu-memory-lifetime`, which the caller guarantees.
            return unsafe { self.device.backend.enqueue_copy(self.handle, destination, source, shape.run_bytes) };
        }
        // The lowest set bit is the largest power of two that divides all of these values.
        let mut alignment_bits = destination.addr() | source.addr() | shape.run_bytes | MAX_COPY_UNIT_BYTES;
        for axis in &shape.axes {
            alignment_bits |= (axis.destination_stride | axis.source_stride) as usize;
        }
        let alignment = 1 << alignment_bits.trailing_zeros();
        let max_block_count = MAX_COPY_BLOCKS_PER_MULTIPROCESSOR * self.device.multiprocessor_count;
        let block_count = (shape.get_byte_count() / alignment).div_ceil(THREADS_PER_BLOCK).min(max_block_count);
        let kernel = self.device.get_builtin_kernel(BuiltinKernel::Copy)?;
        let arguments = CopyKernelArguments { destination, source, alignment, shape: *shape };
        // SAFETY: `gpu-memory-lifetime`, which the caller guarantees. `arguments` is the kernel's parameter.
        unsafe { self.launch(kernel, block_count, THREADS_PER_BLOCK, arguments) }
    }

    /// Enqueues an operation on `arguments.count` elements, which must be at least one. An atomic operation accesses
    /// the aligned `u64` that contains each element, so the size of the allocation must be a multiple of 8 bytes.
    pub unsafe fn enqueue_word_kernel(&self, arguments: WordKernelArguments) -> Result<()> {
        let kernel = self.device.get_builtin_kernel(BuiltinKernel::Word)?;
        let block_count = arguments.count.div_ceil(THREADS_PER_BLOCK);
        // SAFETY: `gpu-memory-lifetime`, which the caller guarantees. `arguments` is the kernel's parameter.
        unsafe { self.launch(kernel, block_count, arguments.count.min(THREADS_PER_BLOCK), arguments) }
    }

    /// Blocks the stream's later work until the `u64` at `address` is at least `min_value`. The two must differ by less
    /// than 2^63.
    pub unsafe fn enqueue_wait_value(&self, address: u64, min_value: u64) -> Result<()> {
        // SAFETY: `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { self.device.backend.enqueue_wait_value(self.handle, address, min_value) }
    }

    /// Enqueues a write of `value`, which becomes visible after every earlier write of the stream.
    pub unsafe fn enqueue_write_value(&self, address: u64, value: u64) -> Result<()> {
        // SAFETY: `gpu-memory-lifetime`, which the caller guarantees.
        unsafe { self.device.backend.enqueue_write_value(self.handle, address, value) }
    }
}
