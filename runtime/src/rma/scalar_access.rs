//! Gets, puts and atomics on one value.
//!
//! Each operation inlines to one test of the route and one instruction on mapped memory. The other routes are in
//! `#[cold]` functions, so that they do not enlarge the caller's loop. Every `unsafe fn` here requires that the address
//! meets rule `address-in-bounds` for a `T`.
//!
//! An address's route is how the caller reaches it: mapped memory, a GPU or the network. A scalar (`T::IS_SCALAR`) is a
//! single number, which must not be torn. A batch collects scalar writes to one owner into one network message.

use std::mem::MaybeUninit;

use super::wire_format::{BatchTag, make_put_batch_tag, make_update_batch_tag};
use super::{AccessRequest, GlobalAddress, MemoryRegion, Route};
use crate::memory::raw_access::{self, AtomicOp};
use crate::types::plain::{Number, Plain, create_zeroed, from_word, to_word};
use crate::types::transfer_shape::TransferShape;
use crate::util::call_context::record_caller;

impl GlobalAddress<'_> {
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn get<T: Plain>(self) -> T {
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            if self.is_mapped() {
                raw_access::load(self.address)
            } else {
                record_caller();
                self.get_unmapped()
            }
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn put<T: Plain>(self, value: T) {
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            if self.is_mapped() {
                raw_access::store(self.address, value)
            } else if !(T::IS_SCALAR && self.try_append_to_batch(make_put_batch_tag(size_of::<T>()), to_word(value))) {
                record_caller();
                self.put_unmapped(value)
            }
        }
    }

    /// Applies `op` atomically and returns the previous value. Only `CompareExchange` uses `expected`.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn fetch_and_op<T: Number>(self, op: AtomicOp, operand: T, expected: T) -> T {
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            if self.is_mapped() {
                raw_access::fetch_and_op(self.address, op, operand, expected)
            } else {
                record_caller();
                self.fetch_and_op_unmapped(op, operand, expected)
            }
        }
    }

    /// Applies `op` atomically without fetching. It completes as a put does.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn accumulate<T: Number>(self, op: AtomicOp, operand: T) {
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            if self.is_mapped() {
                // The last argument is the expected value, which only `CompareExchange` uses.
                raw_access::fetch_and_op(self.address, op, operand, operand);
            } else if !self.try_append_to_batch(make_update_batch_tag::<T>(op), to_word(operand)) {
                record_caller();
                self.accumulate_unmapped(op, operand)
            }
        }
    }

    /// Appends `word` to the open batch for a remote owner. Returns false if the operation needs the general path.
    #[cold]
    #[inline(never)]
    fn try_append_to_batch(self, tag: BatchTag, word: u64) -> bool {
        let MemoryRegion { route: Route::Remote(remote), observer: None, owner_rank, .. } = self.region else {
            return false;
        };
        remote.try_append_to_batch(*owner_rank, self.address, tag, word)
    }

    #[cold]
    unsafe fn get_unmapped<T: Plain>(self) -> T {
        if T::IS_SCALAR
            && let Route::Remote(remote) = &self.region.route
        {
            self.report_fast_path_request(|| AccessRequest::Get {
                destination: std::ptr::null_mut(),
                shape: const { &TransferShape::new_contiguous(size_of::<T>()) },
            });
            return from_word(remote.get_word(self.region.owner_rank, self.address, size_of::<T>()));
        }
        let mut value = MaybeUninit::<T>::uninit();
        let shape = &TransferShape::new_contiguous(size_of::<T>());
        // SAFETY: `address-in-bounds`; the request fills `value`, and by `plain-data` any bytes are valid.
        unsafe {
            self.execute_request(AccessRequest::Get { destination: value.as_mut_ptr().cast(), shape });
            value.assume_init()
        }
    }

    #[cold]
    unsafe fn put_unmapped<T: Plain>(self, value: T) {
        if T::IS_SCALAR
            && let Route::Remote(remote) = &self.region.route
        {
            self.report_fast_path_request(|| AccessRequest::Put {
                source: std::ptr::null(),
                shape: const { &TransferShape::new_contiguous(size_of::<T>()) },
            });
            return remote.put_word(self.region.owner_rank, self.address, to_word(value), size_of::<T>());
        }
        let shape = &TransferShape::new_contiguous(size_of::<T>());
        // SAFETY: `address-in-bounds`; `value` has the shape's size and outlives the request.
        unsafe { self.execute_request(AccessRequest::Put { source: (&raw const value).cast(), shape }) }
    }

    #[cold]
    unsafe fn fetch_and_op_unmapped<T: Number>(self, op: AtomicOp, operand: T, expected: T) -> T {
        let mut old_value = operand;
        let request = AccessRequest::new_scalar_atomic(op, operand, expected, Some((&raw mut old_value).cast()));
        // SAFETY: `address-in-bounds`; `old_value` outlives the request.
        unsafe { self.execute_request(request) };
        old_value
    }

    #[cold]
    unsafe fn accumulate_unmapped<T: Number>(self, op: AtomicOp, operand: T) {
        let Route::Remote(remote) = &self.region.route else {
            // SAFETY: `address-in-bounds`, by the caller.
            return unsafe { self.execute_request(AccessRequest::new_scalar_atomic(op, operand, operand, None)) };
        };
        // An observer uses only the size of an atomic, not its operation or operands.
        self.report_fast_path_request(|| {
            AccessRequest::new_scalar_atomic(AtomicOp::Add, create_zeroed::<T>(), create_zeroed(), None)
        });
        remote.accumulate_word(self.region.owner_rank, self.address, make_update_batch_tag::<T>(op), to_word(operand))
    }
}
