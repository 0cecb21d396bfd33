//! Executes requests on mapped host memory. Scalar accesses and copies come here only if they are instrumented;
//! otherwise they are inlined.
//!
//! Every `unsafe fn` here requires rule `address-in-bounds` for a mapped address, and valid local pointers.
//!
//! An access is instrumented if the race checker, statistics or tracing observes it.

use super::{AccessRequest, AtomicDescriptor, GlobalAddress, signal};
use crate::memory::raw_access::{self, AtomicOp, copy_contiguous};
use crate::types::index_list::{IndexList, OffsetList, ValueList};
use crate::types::plain::{Number, NumberClass, from_word};
use crate::types::transfer_shape::StridedBlock;

/// Evaluates `$body` with `$size` as a constant if it is a common size, so that each copy compiles to one move.
macro_rules! specialize_for_size {
    ($size:ident => $body:expr) => {
        specialize_for_size!($size => $body; 1 2 4 8 16)
    };
    ($size:ident => $body:expr; $($common_size:literal)*) => {
        match $size {
            $($common_size => {
                let $size = $common_size;
                $body
            })*
            _ => $body,
        }
    };
}

impl GlobalAddress<'_> {
    pub(super) unsafe fn execute_on_host(self, request: AccessRequest) {
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            match request {
                AccessRequest::Put { source, shape } => raw_access::copy(self.address, source, shape),
                AccessRequest::Get { destination, shape } => raw_access::copy(destination, self.address, shape),
                AccessRequest::Gather { offsets, block, destination } if block.count == 1 => {
                    gather_elements(self.address, offsets, block.element_size, destination)
                }
                AccessRequest::Gather { offsets, block, destination } => {
                    gather_blocks(self.address, offsets, block, destination)
                }
                AccessRequest::Scatter(list) => scatter_elements(self.address, list),
                AccessRequest::Atomic { list, descriptor, old_values } => {
                    let apply = select_atomic_function(descriptor.class, list.element_size);
                    apply(self.address, list, descriptor, old_values)
                }
                AccessRequest::AddSignal { amount } => self.add_signal_on_host(amount),
                AccessRequest::PutWithSignal { clear_offset, buffers, amount } => {
                    raw_access::store(self.region.get_address(clear_offset).address, 0_u64);
                    let mut destination = self.address.add(size_of::<u64>());
                    for buffer in buffers {
                        copy_contiguous(destination, buffer.as_ptr(), buffer.len());
                        destination = destination.add(buffer.len());
                    }
                    self.add_signal_on_host(amount)
                }
                AccessRequest::Synchronize => {}
                AccessRequest::StartDeviceCopy { .. } => unreachable!("StartDeviceCopy requires a GPU route"),
            }
        }
    }

    #[inline(always)]
    pub(super) unsafe fn add_signal_on_host(self, amount: u64) {
        // SAFETY: `address-in-bounds`, by the caller.
        let counter = unsafe { raw_access::as_atomic_counter(self.address) };
        signal::add_signal(counter, amount, self.region.get_event_count());
    }
}

unsafe fn gather_elements(base: *mut u8, offsets: OffsetList, size: usize, destination: *mut u8) {
    specialize_for_size!(size => offsets.for_each_address(base, |index, source| {
        // SAFETY: `address-in-bounds`, and `destination` holds an element for each offset.
        unsafe { copy_contiguous(destination.add(index * size), source, size) }
    }))
}

unsafe fn gather_blocks(base: *mut u8, offsets: OffsetList, block: StridedBlock, destination: *mut u8) {
    let shape = block.to_shape();
    offsets.for_each_address(base, |index, source| {
        // SAFETY: `address-in-bounds`, and `destination` holds a block for each offset.
        unsafe { raw_access::copy(destination.add(index * block.get_byte_count()), source, &shape) }
    });
}

unsafe fn scatter_elements(base: *mut u8, list: IndexList) {
    let size = list.element_size;
    match list.values {
        ValueList::Explicit(values) => {
            specialize_for_size!(size => list.offsets.for_each_address(base, |index, destination| {
                // SAFETY: `address-in-bounds`, and a list has a value for each offset.
                unsafe { copy_contiguous(destination, values.as_ptr().add(index * size), size) }
            }))
        }
        ValueList::Affine(run) => {
            specialize_for_size!(size => list.offsets.for_each_address(base, |index, destination| {
                let bytes = run.get_value(index).to_le_bytes();
                // SAFETY: `address-in-bounds`; slicing checks the size of the source.
                unsafe { copy_contiguous(destination, bytes.split_at(size).0.as_ptr(), size) }
            }))
        }
    }
}

type AtomicListFunction = unsafe fn(*mut u8, IndexList, AtomicDescriptor, Option<*mut u8>);

#[inline]
fn select_atomic_function(class: NumberClass, element_size: usize) -> AtomicListFunction {
    match (class, element_size) {
        (NumberClass::Float, 4) => apply_atomic_list::<f32>,
        (NumberClass::Float, 8) => apply_atomic_list::<f64>,
        (NumberClass::Signed, 1) => apply_atomic_list::<i8>,
        (NumberClass::Signed, 2) => apply_atomic_list::<i16>,
        (NumberClass::Signed, 4) => apply_atomic_list::<i32>,
        (NumberClass::Signed, 8) => apply_atomic_list::<i64>,
        (NumberClass::Unsigned, 1) => apply_atomic_list::<u8>,
        (NumberClass::Unsigned, 2) => apply_atomic_list::<u16>,
        (NumberClass::Unsigned, 4) => apply_atomic_list::<u32>,
        (NumberClass::Unsigned, 8) => apply_atomic_list::<u64>,
        _ => unreachable!("there is no {class:?} number of {element_size} bytes"),
    }
}

unsafe fn apply_atomic_list<T: Number>(
    base: *mut u8,
    list: IndexList,
    descriptor: AtomicDescriptor,
    old_values: Option<*mut u8>,
) {
    // SAFETY: `address-in-bounds`, and `old_values` holds a number for each offset.
    unsafe {
        match (descriptor.op, old_values) {
            // The most common operation has a loop of its own, without a dispatch for each element.
            (AtomicOp::Add, None) => list.for_each_entry(base, |_, address, operand: T| {
                raw_access::fetch_and_op(address, AtomicOp::Add, operand, operand);
            }),
            (op, _) => list.for_each_entry(base, |index, address, operand: T| {
                let old_value = raw_access::fetch_and_op(address, op, operand, from_word(descriptor.expected));
                if let Some(old_values) = old_values {
                    old_values.cast::<T>().add(index).write_unaligned(old_value);
                }
            }),
        }
    }
}
