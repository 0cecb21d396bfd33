//! Issues the RMA requests of gathers and scatters. They are safe, because their offsets carry a proof of their bounds.
//!
//! A window is this rank's handle to an array's memory, and has a region for each owner's part. A part is mapped if
//! plain loads and stores may access it. A bucket holds the indices of a batch that have one owner.
//!
//! Safety rule `index-target`: each region of an `IndexTarget`'s window holds the elements that the distribution
//! assigns to it, and a `T` at `field_offset` lies inside an element. With rule `checked-indices`, an `OwnerOffsets`
//! of the same space therefore meets rule `address-in-bounds`.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use super::checked_indices::{IndexSpace, OwnerOffsets};
use super::owner_runs::OwnerRun;
use crate::memory::scratch::ScratchBuffer;
use crate::rma::{AccessRequest, AtomicDescriptor, CopyOperand, GlobalAddress, PendingRequests};
use crate::segment::{DistributedWindow, Window};
use crate::types::distribution::Distribution;
use crate::types::index_list::ValueList;
use crate::types::plain::{Plain, as_bytes};
use crate::types::transfer_shape::StridedBlock;

/// The memory that an index list addresses: one `T` in each element of a distributed array.
#[derive(Clone, Copy)]
pub struct IndexTarget<'a, T> {
    window: &'a Window,
    space: IndexSpace<'a>,
    field_offset: usize,
    /// Whether the elements have exactly the type `T`. Only then are they known to be aligned for direct access.
    is_typed: bool,
    is_fully_mapped: bool,
    value_type: PhantomData<T>,
}

impl<'a, T: Plain> IndexTarget<'a, T> {
    #[inline]
    pub fn from_window(window: &'a DistributedWindow<T>) -> Self {
        // SAFETY: `index-target`, by `window-matches-distribution`; `T` is the whole element.
        let target =
            unsafe { Self::from_field(window.get_typed_window(), window.get_distribution(), size_of::<T>(), 0) };
        Self { is_typed: true, is_fully_mapped: window.is_fully_mapped(), ..target }
    }

    /// The arguments must meet rule `index-target`. If the target is used for atomics, the field must be aligned.
    #[inline]
    pub unsafe fn from_field(
        window: &'a Window,
        distribution: &'a Distribution,
        element_bytes: usize,
        field_offset: usize,
    ) -> Self {
        let space = IndexSpace { distribution, element_bytes, own_rank: window.local_index };
        Self { window, space, field_offset, is_typed: false, is_fully_mapped: false, value_type: PhantomData }
    }

    #[inline]
    pub fn get_space(&self) -> IndexSpace<'a> {
        self.space
    }

    /// Whether every part is a mapped array of `T`.
    #[inline]
    pub fn is_fully_mapped(&self) -> bool {
        self.is_fully_mapped
    }

    /// Whether the part of `owner` is a mapped array of `T`.
    #[inline]
    pub fn is_mapped(&self, owner: usize) -> bool {
        self.is_typed && self.window.regions[owner].get_address(0).is_mapped()
    }

    /// Whether requests for `owner` are sent to a GPU or over the network.
    #[inline]
    pub fn is_remote(&self, owner: usize) -> bool {
        !self.window.regions[owner].get_address(0).is_cpu_accessible()
    }

    #[inline]
    pub(super) fn get_window(&self) -> &'a Window {
        self.window
    }

    /// Returns the address from which `offsets` count. Panics if they belong to another array.
    #[inline]
    pub(super) fn get_base_address(&self, offsets: OwnerOffsets) -> GlobalAddress<'a> {
        self.space.assert_same(offsets.get_space());
        self.window.regions[offsets.get_owner()].get_address(self.field_offset)
    }

    /// Writes `values` at `offsets` in order, or applies them with `atomic`. A flush completes the writes.
    pub fn write_values(&self, offsets: OwnerOffsets, values: ValueList, atomic: Option<AtomicDescriptor>) {
        let list = offsets.to_index_list::<T>(values);
        let request = match atomic {
            None => AccessRequest::Scatter(list),
            Some(descriptor) => {
                assert_atomic_alignment::<T>();
                AccessRequest::Atomic { list, descriptor, old_values: None }
            }
        };
        // SAFETY: `index-target`, and the list has one `T` for each offset.
        unsafe { self.get_base_address(offsets).execute_request(request) }
    }

    /// Starts reading a `block` at each of `offsets`, into `results` from `result_start`.
    pub fn start_gather(
        &self,
        offsets: OwnerOffsets,
        block: StridedBlock,
        results: &mut ResultBuffer<T>,
        result_start: usize,
    ) {
        let base = self.get_base_address(offsets);
        let offsets = offsets.as_offset_list();
        assert!(block.element_size == size_of::<T>() && block.count > 0);
        if block.count > 1 {
            // The proof covers only the first element of each block.
            let first_offset = self.field_offset as i128;
            let last_offset = first_offset + block.stride as i128 * i128::from(block.count - 1);
            let extent = first_offset.min(last_offset)..first_offset.max(last_offset) + size_of::<T>() as i128;
            assert!(offsets.is_in_bounds_and_aligned(base.region.size_bytes, extent, 1));
        }
        let destination = results.get_destination(result_start, offsets.get_count() * usize::from(block.count));
        let request = AccessRequest::Gather { offsets, block, destination };
        // SAFETY: `index-target`, and `network-buffer-lifetime` because `results` waits before it releases its memory.
        unsafe { base.start_request(request, &mut results.pending_requests) }
    }

    /// Starts applying `operands` at `offsets` atomically. The old values go to `results` from `result_start`.
    pub fn start_fetch_and_op(
        &self,
        offsets: OwnerOffsets,
        operands: &[T],
        descriptor: AtomicDescriptor,
        results: &mut ResultBuffer<T>,
        result_start: usize,
    ) {
        assert_atomic_alignment::<T>();
        let list = offsets.to_index_list::<T>(ValueList::Explicit(as_bytes(operands)));
        let old_values = Some(results.get_destination(result_start, operands.len()));
        let request = AccessRequest::Atomic { list, descriptor, old_values };
        // SAFETY: `index-target`, and `network-buffer-lifetime` as in `start_gather`. The call copies `operands`.
        unsafe { self.get_base_address(offsets).start_request(request, &mut results.pending_requests) }
    }

    /// Runs `body`, and then waits for the gets that it started into `destination`.
    ///
    /// This function owns the `PendingGets`, so `body` cannot leak it, and a panic also waits.
    #[inline]
    pub fn run_gets(self, destination: &[Cell<T>], body: impl FnOnce(&mut PendingGets<T>)) {
        body(&mut PendingGets { target: self, destination, pending_requests: PendingRequests::default() })
    }
}

#[inline(always)]
fn assert_atomic_alignment<T>() {
    assert!(align_of::<T>() == size_of::<T>(), "an atomic needs a type whose alignment equals its size");
}

/// Strided gets that write directly to their entries of a gather's destination.
pub struct PendingGets<'a, T> {
    target: IndexTarget<'a, T>,
    destination: &'a [Cell<T>],
    pending_requests: PendingRequests,
}

impl<T: Plain> PendingGets<'_, T> {
    /// Starts reading the elements of `run`. Their entries have unspecified values until `wait_all` returns.
    pub fn start_get(&mut self, run: &OwnerRun) {
        assert!(run.compute_max_list_index() < self.destination.len());
        let first_offset = run.get_first_offset();
        let source = self.target.get_base_address(first_offset).add_offset(first_offset.as_offset_list().base_offset);
        let first_entry = self.destination.as_ptr().wrapping_add(run.get_first_list_index());
        let destination = CopyOperand::Direct(first_entry.cast_mut().cast());
        let shape = run.create_get_shape::<T>();
        // SAFETY: `index-target`; the entries are cells inside `self.destination`, which outlives `run_gets`
        // (`network-buffer-lifetime`).
        unsafe { destination.start_nonblocking_copy_from(source.into(), &shape, &mut self.pending_requests) }
    }

    pub fn wait_all(&mut self) {
        self.pending_requests.wait_all();
    }
}

/// The results of a batch's requests, in bucket order. They can be read only after the requests have completed.
pub struct ResultBuffer<T> {
    /// Is declared before `buffer`, so that dropping it waits for the requests before the memory is released.
    pending_requests: PendingRequests,
    buffer: ScratchBuffer,
    /// Points into `buffer`, which must not be borrowed while responses may arrive.
    results: NonNull<[T]>,
}

impl<T: Plain> ResultBuffer<T> {
    pub fn new() -> Self {
        Self {
            pending_requests: PendingRequests::default(),
            buffer: ScratchBuffer::default(),
            results: NonNull::from(&mut [][..]),
        }
    }

    /// Discards the previous results, and reserves space for `result_count` new ones.
    pub fn reset(&mut self, result_count: usize) {
        self.pending_requests.wait_all();
        self.results = NonNull::from(self.buffer.reserve_slice(result_count));
    }

    fn get_destination(&self, start: usize, count: usize) -> *mut u8 {
        assert!(start.strict_add(count) <= self.results.len());
        self.results.cast::<T>().as_ptr().wrapping_add(start).cast()
    }

    pub fn wait_for_results(&mut self) -> &[T] {
        self.pending_requests.wait_all();
        // SAFETY: `plain-data`; `results` is empty or points into `buffer`, which no request is writing any more.
        unsafe { self.results.as_ref() }
    }
}
