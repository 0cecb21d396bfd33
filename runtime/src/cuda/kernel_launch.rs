//! The methods of `Scope` that support a user's kernels: their array and tile arguments, and the launch of a kernel
//! that waits for a signal.
//!
//! A `Scope` enqueues operations on a user's CUDA stream. Its proxy thread performs on the host what the GPU cannot do
//! itself, and receives kernels' requests through a ring. A partition is one rank's share of an array, a tile is one
//! rank's box of a grid's cells, and a signal is a counter that other ranks increment.

use std::marker::PhantomData;
use std::panic::Location;

use cudarc::driver::{CudaFunction, LaunchArgs, LaunchConfig};

use super::arguments::{ArrayArgument, ArrayDescriptor, Divisor, TileArgument, TileDescriptor};
use super::kernel_array::KernelArray;
use super::scope::Scope;
use crate::array::{Shared, SharedArray};
use crate::error::{ErrorKind, Result};
use crate::grid::Grid;
use crate::util::sync::lock;

impl<'env> Scope<'_, 'env> {
    /// Returns the kernel argument for `array`. Local.
    ///
    /// A kernel accesses the partitions that its GPU has mapped by loads and stores, and the others by requests to this
    /// scope's proxy thread.
    #[track_caller]
    pub fn array<T: Shared>(&self, array: &'env SharedArray<T>) -> ArrayArgument<'_> {
        let (window, distribution) = array.get_window_and_distribution();
        self.rank.assert_valid_handle(window);
        let array_index = self.register_array(array, Location::caller());
        let needs_proxy = !window.is_fully_accessible_from(&self.stream_state.queue);
        if needs_proxy {
            self.uses_ring.set(true);
        }
        let (block_length, long_block_count, divisors) = distribution.get_kernel_parameters();
        let descriptor = ArrayDescriptor {
            address_table: window.gpu_address_table,
            needs_proxy: needs_proxy.into(),
            device_words: self.stream_state.device_window.get_local_region().base as u64,
            pinned_words: self.stream_state.get_pinned_address(0),
            array_index,
            element_bytes: size_of::<T>(),
            length: array.len(),
            local_length: distribution.get_local_length(self.rank.id()),
            rank: self.rank.id(),
            ranks: self.rank.count(),
            is_cyclic: distribution.is_cyclic().into(),
            block_length,
            long_block_count,
            divisors: divisors.map(|divisor| Divisor { multiplier: divisor.multiplier, shift: divisor.shift.into() }),
        };
        ArrayArgument(descriptor, PhantomData)
    }

    /// Returns the index of `array` in the proxy thread's list, and appends `array` if it is not yet listed.
    fn register_array<T: Shared>(&self, array: &'env SharedArray<T>, caller: &Location) -> usize {
        let (window, distribution) = array.get_window_and_distribution();
        let mut arrays = lock(&self.proxy_queue.arrays);
        if let Some(index) = arrays.iter().position(|registered| registered.window.id == window.id) {
            return index;
        }
        let description = format!("the {array:?} of {caller}");
        arrays.push(KernelArray { window, distribution, element_bytes: size_of::<T>(), description });
        arrays.len() - 1
    }

    /// Returns the kernel argument for this rank's tile of `grid`. Local.
    ///
    /// # Panics
    ///
    /// If `grid` is in host memory.
    #[track_caller]
    pub fn tile<T: Shared, const D: usize>(&self, grid: &'env Grid<T, D>) -> TileArgument<'_> {
        self.assert_gpu_grid(grid);
        let (first_cell, [strides, origin, lengths]) = grid.get_kernel_tile_layout();
        let pad_with_zeros = |values: [isize; D]| std::array::from_fn(|axis| values.get(axis).copied().unwrap_or(0));
        let descriptor = TileDescriptor {
            first_cell: first_cell as u64,
            strides: pad_with_zeros(strides),
            origin: pad_with_zeros(origin),
            lengths: pad_with_zeros(lengths),
        };
        TileArgument(descriptor, PhantomData)
    }

    /// Launches a kernel that waits for a signal. Other kernels can be launched as usual. Local.
    ///
    /// `arguments` must come from `launch_builder`, called on this scope's stream with `function`.
    ///
    /// # Errors
    ///
    /// If the kernel has so many blocks that it could starve the kernels that it waits for: those of the other ranks in
    /// this process, and farside's own.
    ///
    /// # Safety
    ///
    /// As for [`LaunchArgs::launch`].
    pub unsafe fn launch_waiting(
        &self,
        function: &CudaFunction,
        arguments: &mut LaunchArgs,
        config: LaunchConfig,
    ) -> Result<()> {
        let block_count = multiply_dimensions(config.grid_dim);
        let threads_per_block = multiply_dimensions(config.block_dim);
        let blocks_per_multiprocessor = function.occupancy_max_active_blocks_per_multiprocessor(
            threads_per_block as u32,
            config.shared_mem_bytes as usize,
            None,
        )?;
        let resident_block_count = blocks_per_multiprocessor as usize * self.stream.device.multiprocessor_count;
        // The ranks' waiting kernels share half of the GPU. Blocks are scheduled round-robin, so that leaves half of
        // each multiprocessor free.
        let rank_count = self.stream_state.ranks_on_device;
        let max_block_count = resident_block_count / (2 * rank_count);
        if block_count > max_block_count {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "a waiting kernel has {block_count} blocks of {threads_per_block} threads, but the limit is \
                 {max_block_count} blocks while {rank_count} ranks of this process use the GPU. Launch fewer blocks, \
                 and loop over the work"
            )));
        }
        // SAFETY: the caller meets the requirements of `LaunchArgs::launch`.
        unsafe { arguments.launch(config)? };
        Ok(())
    }
}

fn multiply_dimensions((x, y, z): (u32, u32, u32)) -> usize {
    x as usize * y as usize * z as usize
}
