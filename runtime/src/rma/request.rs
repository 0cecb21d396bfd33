//! `AccessRequest`: every operation that a region supports, in a form that does not depend on the route.
//!
//! A region is one rank's part of a shared allocation, and its route is how the caller reaches it: mapped memory, a GPU
//! or the network.

use crate::memory::raw_access::AtomicOp;
use crate::types::affine_run::AffineRun;
use crate::types::index_list::{IndexList, OffsetList, ValueList};
use crate::types::plain::{Number, NumberClass, to_word};
use crate::types::transfer_shape::{StridedBlock, TransferShape};

/// An atomic operation on numbers of one class.
#[derive(Clone, Copy)]
pub struct AtomicDescriptor {
    pub op: AtomicOp,
    pub class: NumberClass,
    /// The bits that `CompareExchange` compares with.
    pub expected: u64,
}

impl AtomicDescriptor {
    pub fn new<T: Number>(op: AtomicOp, expected: T) -> Self {
        Self { op, class: T::CLASS, expected: to_word(expected) }
    }
}

/// An operation on a target address. The offsets of a list are relative to that address.
pub enum AccessRequest<'a> {
    /// Copies from memory that the CPU can read.
    Put { source: *const u8, shape: &'a TransferShape },
    /// Copies to memory that the CPU can write.
    Get { destination: *mut u8, shape: &'a TransferShape },
    /// Starts a copy from GPU memory, which `Synchronize` completes.
    StartDeviceCopy { source: *const u8, shape: &'a TransferShape },
    /// Waits for the copies on the region's GPU queue, if it has one.
    Synchronize,
    /// Reads `block` at each offset, and packs the results densely at `destination`.
    Gather { offsets: OffsetList<'a>, block: StridedBlock, destination: *mut u8 },
    /// Writes each value at its offset, in list order.
    Scatter(IndexList<'a>),
    /// Updates the number at each offset, and packs the previous values densely at `old_values`. Without `old_values`
    /// it is a write, which a flush completes.
    Atomic { list: IndexList<'a>, descriptor: AtomicDescriptor, old_values: Option<*mut u8> },
    /// Adds `amount` to the signal at the target address, and wakes its owner.
    AddSignal { amount: u64 },
    /// For host memory only, as one message: zeroes the word at `clear_offset` in the region, copies `buffers` to the
    /// bytes after the signal at the target address, and adds `amount` to that signal.
    PutWithSignal { clear_offset: usize, buffers: &'a [&'a [u8]], amount: u64 },
}

impl AccessRequest<'_> {
    /// Creates a request that updates the one number at the target address.
    pub fn new_scalar_atomic<T: Number>(op: AtomicOp, operand: T, expected: T, old_values: Option<*mut u8>) -> Self {
        let values = ValueList::Affine(AffineRun { first: to_word(operand), step: 0 });
        Self::Atomic {
            list: IndexList { offsets: OffsetList::SINGLE, element_size: size_of::<T>(), values },
            descriptor: AtomicDescriptor::new(op, expected),
            old_values,
        }
    }
}
