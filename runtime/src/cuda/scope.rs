//! `Scope`, and the operations that it enqueues on a user's stream.
//!
//! The scope's proxy thread serves kernels' requests, which arrive through a ring, and runs host tasks, which are the
//! operations that the GPU cannot perform itself. A signal is a counter that ranks increment and wait on. A tile is one
//! rank's box of a grid's cells, and a phase gives each rank exclusive access to its own part of an allocation.
//!
//! Safety rule `stream-borrows`: memory that an enqueued operation accesses is borrowed for `'env`, and `on_stream`
//! returns only after the stream is idle and the proxy thread has exited. That satisfies rule `gpu-memory-lifetime`,
//! and no phase can start on that memory meanwhile. A view of a user's buffer is borrowed only for the call: cudarc's
//! events order its later uses, and its release, after the copy.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::{CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut};

use super::proxy::{MAX_WAIT_VALUE, ProxyQueue};
use super::stream_state::StreamState;
use crate::array::Signal;
use crate::array::{Element, Shared, Slice};
use crate::collective::call;
use crate::device::GpuStream;
use crate::grid::{Grid, HaloCopies};
use crate::memory::Device;
use crate::rank::Rank;
use crate::rma::{MemoryRegion, Route};
use crate::util::sync::lock;

/// A stream inside [`Rank::on_stream`]. Each operation returns without waiting for the GPU, and takes effect in stream
/// order, after the work that you have already enqueued on the stream.
pub struct Scope<'scope, 'env> {
    pub(super) rank: &'scope Rank,
    pub(super) user_stream: &'scope CudaStream,
    /// The same stream as `user_stream`.
    pub(super) stream: GpuStream,
    pub(super) stream_state: &'scope StreamState,
    pub(super) proxy_queue: &'scope ProxyQueue<'env>,
    /// By the ID of the grid's allocation.
    pub(super) halo_exchanges: RefCell<HashMap<u64, HaloExchangeState<'env>>>,
    /// Whether kernels have been passed an array that they may access through the ring.
    pub(super) uses_ring: Cell<bool>,
    /// Whether a host task that may write over the network has been enqueued since the last flush.
    pub(super) has_unflushed_writes: Cell<bool>,
}

/// The halo exchanges of one grid in one scope.
pub(super) struct HaloExchangeState<'env> {
    /// Even and odd rounds use different receive buffers, because a neighbour may still be unpacking the last round.
    copies_by_parity: [HaloCopies<'env>; 2],
    round_count: usize,
}

impl<'env> Scope<'_, 'env> {
    /// Copies the shared range `source` to `destination`. They may be on any ranks and devices. One-sided.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    #[track_caller]
    pub fn copy<T: Shared>(&self, destination: Slice<'env, T>, source: Slice<'env, T>) {
        // SAFETY: `stream-borrows`; both slices are borrowed for `'env`.
        if !unsafe { self.try_copy_on_device(destination, source) } {
            self.enqueue_host_write(move || destination.put(source));
        }
    }

    /// Copies from your own GPU buffer, such as `buffer.slice(..)`, to a shared range. One-sided.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    #[track_caller]
    pub fn put<T: Shared>(&self, destination: Slice<'env, T>, source: &CudaView<T>) {
        let (address, _guard) = source.device_ptr(self.user_stream);
        // SAFETY: `stream-borrows`; these are the address and length of `source`, and its guard is held.
        unsafe { self.copy_user_buffer(destination, address, source.len(), CopyDirection::BufferToShared) };
    }

    /// Copies from a shared range to your own GPU buffer, such as `buffer.slice_mut(..)`. One-sided.
    ///
    /// # Panics
    ///
    /// If the lengths differ.
    #[track_caller]
    pub fn get<T: Shared>(&self, source: Slice<'env, T>, destination: &mut CudaViewMut<T>) {
        let length = destination.len();
        let (address, _guard) = destination.device_ptr_mut(self.user_stream);
        // SAFETY: `stream-borrows`; these are the address and length of `destination`, and its guard is held.
        unsafe { self.copy_user_buffer(source, address, length, CopyDirection::SharedToBuffer) };
    }

    /// Increments `signal`. A rank that observes the increment also observes the stream's earlier writes. One-sided.
    pub fn raise(&self, signal: Element<'env, Signal>) {
        let target = signal.get_address();
        if let Route::Gpu(queue) = &target.region.route
            && Arc::ptr_eq(queue, &self.stream_state.queue)
        {
            // With no address table (0), this increments the one signal at `target.address`.
            // SAFETY: `element-in-bounds` and `stream-borrows`; `signal` is on this GPU, and is borrowed for `'env`.
            unsafe { self.enqueue_signal_increment(0, target.address as u64, 1) };
            return;
        }
        let flush = self.create_flush_callback();
        self.enqueue_host_write(move || {
            // The connection that carries the signal already orders it after that connection's writes.
            flush(target.get_link_peer());
            signal.raise();
        });
    }

    /// Blocks the stream's later work until the count of `signal` is at least `count`. Local.
    ///
    /// # Panics
    ///
    /// If another rank owns `signal`.
    #[track_caller]
    pub fn wait(&self, signal: Element<'env, Signal>, count: u64) {
        signal.assert_local();
        if signal.get_address().is_cpu_accessible() {
            self.enqueue_host_task(move || signal.count() >= count);
            return;
        }
        let counter = signal.as_global_ref().project_field::<u64>(0);
        let address = counter.get_address().address as u64;
        lock(&self.proxy_queue.awaited_signals).insert(address, counter);
        // SAFETY: `element-in-bounds` and `stream-borrows`; `signal` is borrowed for `'env`.
        self.abort_on_error(unsafe { self.stream.enqueue_wait_value(address, count.min(MAX_WAIT_VALUE)) });
    }

    /// Blocks the stream's later work until every rank's stream has reached this barrier and completed its writes.
    /// Collective.
    ///
    /// The ranks' threads synchronise to check that their calls match, but do not wait for the GPU.
    #[track_caller]
    pub fn barrier(&self) {
        self.enqueue_barrier(call!("barrier on a stream"));
    }

    /// Fills the halo of this rank's tile, as [`Tile::exchange`](crate::Tile::exchange) does. Collective.
    ///
    /// # Panics
    ///
    /// If `grid` is in host memory.
    #[track_caller]
    pub fn exchange<T: Shared, const D: usize>(&self, grid: &'env Grid<T, D>) {
        self.assert_gpu_grid(grid);
        let window_id = grid.get_window().id;
        let mut exchanges = self.halo_exchanges.borrow_mut();
        let exchange = exchanges.entry(window_id).or_insert_with(|| HaloExchangeState {
            copies_by_parity: [grid.list_halo_copies(0), grid.list_halo_copies(1)],
            round_count: 0,
        });
        let HaloCopies { sends, receives } = &exchange.copies_by_parity[exchange.round_count % 2];
        exchange.round_count += 1;

        let mut host_sends = Vec::new();
        for &(destination, source, shape) in sends {
            if destination.uses_queue(&self.stream_state.queue) {
                // SAFETY: `address-in-bounds` and `stream-borrows`; `grid` planned the copy and is borrowed for `'env`.
                unsafe { self.enqueue_copy(destination, source, &shape) };
            } else {
                host_sends.push((destination, source, shape));
            }
        }
        if !host_sends.is_empty() {
            self.enqueue_host_write(move || {
                for (destination, source, shape) in &host_sends {
                    // SAFETY: `address-in-bounds`; `grid` planned the copy.
                    unsafe { destination.start_copy_from(*source, shape) };
                }
            });
        }
        self.enqueue_barrier(call!("halo exchange of allocation {} on a stream", window_id));
        for (destination, source, shape) in receives {
            // SAFETY: `address-in-bounds` and `stream-borrows`; `grid` planned the copy, and is borrowed for `'env`.
            unsafe { self.enqueue_copy(*destination, *source, shape) };
        }
    }

    /// Enqueues a copy between `shared` and a user's GPU buffer of `length` elements at `address`. The caller must hold
    /// cudarc's guard for that buffer, whose event orders its later uses and its release after the copy.
    #[track_caller]
    unsafe fn copy_user_buffer<T: Shared>(
        &self,
        shared: Slice<'env, T>,
        address: u64,
        length: usize,
        direction: CopyDirection,
    ) {
        let queue = self.stream_state.queue.clone();
        let size_bytes = length * size_of::<T>();
        // SAFETY: `stream-borrows`; the caller passes a buffer that stays allocated until the stream has passed this
        // copy.
        let buffer =
            unsafe { MemoryRegion::from_device_buffer(queue, address as *mut u8, size_bytes, &self.rank.worker) };
        let (destination, source) = direction.select_operands(shared, &buffer);
        // SAFETY: `stream-borrows`; `shared` is borrowed for `'env`, and cudarc's event protects the buffer.
        if !unsafe { self.try_copy_on_device(destination, source) } {
            self.enqueue_host_write(move || {
                let (destination, source) = direction.select_operands(shared, &buffer);
                destination.put(source);
            });
        }
    }

    /// Panics unless `grid` is in GPU memory, and is a valid handle for this rank.
    #[track_caller]
    pub(super) fn assert_gpu_grid<T: Shared, const D: usize>(&self, grid: &Grid<T, D>) {
        assert!(grid.device() == Device::Gpu, "a stream needs a grid in GPU memory, not a {grid:?}");
        self.rank.assert_valid_handle(grid.get_window());
    }
}

/// The direction of a copy between a shared slice and a user's GPU buffer.
#[derive(Clone, Copy)]
enum CopyDirection {
    BufferToShared,
    SharedToBuffer,
}

impl CopyDirection {
    /// Returns the destination and the source.
    fn select_operands<'a, T: Shared>(
        self,
        shared: Slice<'a, T>,
        buffer: &'a MemoryRegion,
    ) -> (Slice<'a, T>, Slice<'a, T>) {
        let buffer = Slice::from_span(buffer.as_span());
        match self {
            Self::BufferToShared => (shared, buffer),
            Self::SharedToBuffer => (buffer, shared),
        }
    }
}
