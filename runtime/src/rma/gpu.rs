//! Executes requests on GPU memory, as copies and kernels on a `GpuQueue`: a stream with its staging buffers.
//!
//! Every `unsafe fn` here requires rule `address-in-bounds` for an address that the queue can access, and valid local
//! pointers.

use std::collections::HashMap;

use rustc_hash::FxBuildHasher;

use super::{AccessRequest, AtomicDescriptor, GlobalAddress};
use crate::device::{GpuQueue, WordKernelArguments};
use crate::error::Result;
use crate::memory::raw_access::AtomicOp;
use crate::types::index_list::{IndexList, ValueList};
use crate::types::plain::NumberClass;

/// The widest word that the atomic kernel updates.
const MAX_WORD_BYTES: usize = 8;

impl GlobalAddress<'_> {
    pub(super) unsafe fn execute_on_gpu(self, queue: &GpuQueue, request: AccessRequest) -> Result<()> {
        let target = self.address;
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            match request {
                AccessRequest::Put { source, shape } => queue.put(target, source, shape),
                AccessRequest::Get { destination, shape } => queue.get(destination, target, shape),
                AccessRequest::StartDeviceCopy { source, shape } => queue.stream.enqueue_copy(target, source, shape),
                AccessRequest::Synchronize => queue.stream.synchronize(),
                AccessRequest::Gather { offsets, block, destination } => {
                    let byte_count = offsets.get_count() * block.get_byte_count();
                    let destination = std::slice::from_raw_parts_mut(destination, byte_count);
                    queue.gather(&offsets.collect_addresses(target), block, destination)
                }
                AccessRequest::Scatter(list) => scatter_elements(queue, target, list),
                AccessRequest::Atomic { list, descriptor, old_values } => {
                    apply_atomic_list(queue, target, list, descriptor, old_values)
                }
                AccessRequest::AddSignal { .. } => unreachable!("route_request turns AddSignal into an atomic add"),
                AccessRequest::PutWithSignal { .. } => unreachable!("PutWithSignal requires host memory"),
            }
        }
    }
}

/// Writes each value by atomic swaps of the widest words for which every address is aligned.
unsafe fn scatter_elements(queue: &GpuQueue, base: *mut u8, list: IndexList) -> Result<()> {
    let IndexList { offsets, element_size, .. } = list;
    // The lowest set bit is the largest power of two that divides all four values.
    let alignment_bits = MAX_WORD_BYTES | element_size | offsets.stride as usize | (base.addr() + offsets.base_offset);
    let word_bytes = 1 << alignment_bits.trailing_zeros();
    let word_addresses = offsets
        .collect_addresses(base)
        .into_iter()
        .flat_map(|address| (address..address + element_size as u64).step_by(word_bytes));
    // The kernel's threads run in any order, so only the last word for each address is kept.
    let last_words: HashMap<_, _, FxBuildHasher> =
        word_addresses.zip(split_values_into_words(list, word_bytes)).collect();
    let (addresses, mut words): (Vec<u64>, Vec<u64>) = last_words.into_iter().unzip();
    let swap = AtomicDescriptor { op: AtomicOp::Swap, class: NumberClass::Unsigned, expected: 0 };
    // SAFETY: `address-in-bounds`; each word is aligned and inside one element.
    unsafe { queue.fetch_and_op(build_kernel_arguments(swap, word_bytes), &addresses, &mut words) }
}

unsafe fn apply_atomic_list(
    queue: &GpuQueue,
    base: *mut u8,
    list: IndexList,
    descriptor: AtomicDescriptor,
    old_values: Option<*mut u8>,
) -> Result<()> {
    let element_size = list.element_size;
    let addresses = list.offsets.collect_addresses(base);
    // The kernel replaces each operand with the previous value.
    let mut words = split_values_into_words(list, element_size);
    // SAFETY: `address-in-bounds`, by the caller.
    unsafe { queue.fetch_and_op(build_kernel_arguments(descriptor, element_size), &addresses, &mut words) }?;
    if let Some(old_values) = old_values {
        for (index, word) in words.iter().enumerate() {
            // SAFETY: `address-in-bounds`; `old_values` holds a number for each offset.
            unsafe { old_values.add(index * element_size).copy_from(word.to_le_bytes().as_ptr(), element_size) };
        }
    }
    Ok(())
}

/// Splits the values of `list` into pieces of `word_bytes`, and zero-extends each piece.
fn split_values_into_words(list: IndexList, word_bytes: usize) -> Vec<u64> {
    let extend_to_word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    match list.values {
        ValueList::Explicit(values) => values.chunks(word_bytes).map(extend_to_word).collect(),
        ValueList::Affine(run) => {
            let mut words = Vec::new();
            for index in 0..list.offsets.get_count() {
                let value = run.get_value(index).to_le_bytes();
                words.extend(value[..list.element_size].chunks(word_bytes).map(extend_to_word));
            }
            words
        }
    }
}

fn build_kernel_arguments(descriptor: AtomicDescriptor, element_size: usize) -> WordKernelArguments {
    WordKernelArguments {
        opcode: descriptor.op as u64,
        element_size,
        class: descriptor.class as u64,
        expected: descriptor.expected,
        ..WordKernelArguments::default()
    }
}
