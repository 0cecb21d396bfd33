//! `GlobalRef`: a safe, typed reference to one element of a memory region, on any route.
//!
//! A region is one rank's part of a shared allocation, and its route is how the caller reaches it: mapped memory, a GPU
//! or the network. A phase is a collective scope in which each rank has exclusive access to its own part. A window is a
//! rank's handle to the allocation, and owns its regions.
//!
//! Safety rule `element-in-bounds`: the address of a `GlobalRef<T>` meets rule `address-in-bounds` for a `T`. The
//! constructors check that once, so that accesses need no check.
//!
//! A `GlobalRef` borrows its region, and a phase borrows its windows mutably. No reference that was created before a
//! phase can therefore be used during it (rule `exclusive-phase`).

use std::marker::PhantomData;

use super::{GlobalAddress, MemoryRegion};
use crate::memory::raw_access::AtomicOp;
use crate::types::plain::{Number, Plain};
use crate::util::bounds::panic_out_of_bounds;
use crate::util::call_context::WaitReason;

/// A reference to a `T` in shared memory. Other ranks may access the value concurrently.
#[repr(transparent)]
pub struct GlobalRef<'a, T> {
    address: GlobalAddress<'a>,
    element_type: PhantomData<T>,
}

impl<T> Clone for GlobalRef<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GlobalRef<'_, T> {}

impl MemoryRegion {
    /// Returns element `index` of this region, viewed as an array of `T`. Panics if `index` is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn get_element<T: Plain>(&self, index: usize) -> GlobalRef<'_, T> {
        let length = self.size_bytes / size_of::<T>();
        if index >= length {
            panic_out_of_bounds(index, length);
        }
        assert!(self.base.cast::<T>().is_aligned(), "the region's base address is misaligned for the element type");
        // SAFETY: `element-in-bounds`; the index and the alignment were checked.
        unsafe { GlobalRef::from_address(self.get_address(index * size_of::<T>())) }
    }
}

impl<'a, T> GlobalRef<'a, T> {
    /// Returns the untyped address.
    #[inline(always)]
    pub fn get_address(self) -> GlobalAddress<'a> {
        self.address
    }

    #[inline(always)]
    pub fn get_region(self) -> &'a MemoryRegion {
        self.address.region
    }
}

impl<'a, T: Plain> GlobalRef<'a, T> {
    /// Creates a reference without a check.
    ///
    /// # Safety
    ///
    /// `address` must meet rule `address-in-bounds` for a `T`.
    #[inline(always)]
    pub unsafe fn from_address(address: GlobalAddress<'a>) -> Self {
        let () = T::NO_PADDING;
        Self { address, element_type: PhantomData }
    }

    /// Returns the `F` at `byte_offset` in this element. Panics unless it is inside the element and aligned. The check
    /// compiles to nothing if `byte_offset` is a constant.
    #[inline(always)]
    pub fn project_field<F: Plain>(self, byte_offset: usize) -> GlobalRef<'a, F> {
        let is_inside = byte_offset <= size_of::<T>() && size_of::<F>() <= size_of::<T>() - byte_offset;
        let is_aligned = align_of::<F>() <= align_of::<T>() && byte_offset.is_multiple_of(align_of::<F>());
        assert!(is_inside && is_aligned, "the field is misaligned or outside its element");
        // SAFETY: `element-in-bounds`; the field is aligned and inside this element.
        unsafe { GlobalRef::from_address(self.address.add_offset(byte_offset)) }
    }

    /// Reads the value.
    #[inline(always)]
    #[track_caller]
    pub fn get(self) -> T {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.get() }
    }

    /// Writes `value`. A flush, barrier or signal completes the write.
    #[inline(always)]
    #[track_caller]
    pub fn put(self, value: T) {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.put(value) }
    }
}

impl<'a, T: Plain, const N: usize> GlobalRef<'a, [T; N]> {
    /// Returns item `index` of the array. Panics if `index` is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn get_item(self, index: usize) -> GlobalRef<'a, T> {
        if index >= N {
            panic_out_of_bounds(index, N);
        }
        // SAFETY: `element-in-bounds`; the index was checked.
        unsafe { GlobalRef::from_address(self.address.add_offset(index * size_of::<T>())) }
    }
}

impl<T: Number> GlobalRef<'_, T> {
    /// Applies `op` atomically and returns the previous value. Only `CompareExchange` uses `expected`.
    #[inline(always)]
    #[track_caller]
    pub fn fetch_and_op(self, op: AtomicOp, operand: T, expected: T) -> T {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.fetch_and_op(op, operand, expected) }
    }

    /// Applies `op` atomically without fetching. It completes as a put does.
    #[inline(always)]
    #[track_caller]
    pub fn accumulate(self, op: AtomicOp, operand: T) {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.accumulate(op, operand) }
    }
}

/// Operations on a word that is used as a signal.
impl GlobalRef<'_, u64> {
    /// Adds `amount` to the signal, after this thread's earlier writes to its owner, and wakes the owner.
    #[inline]
    pub fn add_signal(self, amount: u64) {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.add_signal(amount) }
    }

    /// Returns the signal's count, and makes visible the writes that preceded its increments.
    #[inline]
    pub fn read_signal(self) -> u64 {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.read_signal() }
    }

    /// Waits until the signal's count is at least `min_count`, and returns the count.
    #[inline]
    pub fn wait_for_signal(self, min_count: u64, reason: WaitReason) -> u64 {
        // SAFETY: `element-in-bounds`.
        unsafe { self.address.wait_for_signal(min_count, reason) }
    }
}
