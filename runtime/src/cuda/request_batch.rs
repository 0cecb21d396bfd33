//! Executes consecutive warp requests of one kind as a batch, with one RMA request for each owner.
//!
//! The slots' lanes form one index list for the engine in `array::indexed`. The list index of a lane is
//! `slot_index * LANES_PER_WARP + lane`, so the list has gaps where a warp has inactive lanes.
//!
//! A slot holds one warp's request to access a shared array (see `ring.rs`), and a lane is a thread of that warp. An
//! element's owner is the rank whose part of the array holds it.

use std::cell::Cell;
use std::collections::HashMap;

use rustc_hash::FxBuildHasher;

use super::kernel_array::KernelArray;
use super::ring::*;
use crate::array::FetchBatch;
use crate::device::{OPCODE_GET, OPCODE_PUT};
use crate::memory::raw_access::AtomicOp;
use crate::memory::scratch::ScratchBuffer;
use crate::rma::{AtomicDescriptor, GlobalAddress};
use crate::segment::indexed::{CheckedIndices, IndexTarget, OwnerBatch, OwnerSorter};
use crate::types::index_list::ValueList;
use crate::types::plain::{NumberClass, Plain, as_bytes, from_word, to_word};
use crate::types::transfer_shape::StridedBlock;

/// The words in which requests must agree to be executed as one batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BatchKey {
    array_index: u64,
    opcode: u64,
    value_bytes: usize,
    is_signed: bool,
    field_offset: usize,
}

pub fn get_batch_key(slot: &RequestSlot) -> BatchKey {
    BatchKey {
        array_index: slot.load_word(ARRAY_INDEX),
        opcode: slot.load_word(OPCODE),
        value_bytes: slot.load_word(VALUE_BYTES) as usize,
        is_signed: slot.load_word(IS_SIGNED) != 0,
        field_offset: slot.load_word(FIELD_OFFSET) as usize,
    }
}

/// The buffers that are reused from one batch to the next.
#[derive(Default)]
pub struct WarpRequestBatch {
    sorter: OwnerSorter,
    // These three are in list order.
    operands: ScratchBuffer,
    expected_values: ScratchBuffer,
    results: ScratchBuffer,
    /// The operands of one owner.
    packed_operands: ScratchBuffer,
}

impl WarpRequestBatch {
    /// Executes `slots`, which have equal batch keys, and stores their results.
    ///
    /// `array` must describe its window correctly, and the field of an atomic must be aligned (rule `index-target`).
    /// The `unsafe` launch of the kernel guarantees its types.
    pub unsafe fn execute(&mut self, array: &KernelArray, slots: &[RequestSlot]) {
        let key = get_batch_key(&slots[0]);
        check_field(array, key);
        let execute_typed = match key.value_bytes {
            1 => Self::execute_typed::<u8>,
            2 => Self::execute_typed::<u16>,
            4 => Self::execute_typed::<u32>,
            8 => Self::execute_typed::<u64>,
            value_bytes => panic!("corrupt kernel request: the value size is {value_bytes}, expected 1, 2, 4 or 8"),
        };
        // SAFETY: `index-target`, by the caller; the field's bounds were checked, and the type has its size.
        unsafe { execute_typed(self, array, key, slots) }
    }

    /// `array` and the `V` at `key.field_offset` must meet rule `index-target`.
    unsafe fn execute_typed<V: Plain>(&mut self, array: &KernelArray, key: BatchKey, slots: &[RequestSlot]) {
        // SAFETY: `index-target`, by the caller.
        let target = unsafe {
            IndexTarget::<V>::from_field(array.window, array.distribution, array.element_bytes, key.field_offset)
        };
        let mut lanes = OwnerBatch::with_sorter(target.get_space(), std::mem::take(&mut self.sorter));
        // A warp that reads evenly spaced elements of one owner needs only its first index and a block shape.
        let mut strided_warps = HashMap::<StridedBlock, OwnerBatch, FxBuildHasher>::default();
        for (slot_index, slot) in slots.iter().enumerate() {
            let list_start = slot_index * LANES_PER_WARP;
            if key.opcode == OPCODE_GET
                && let Some(block) = find_strided_block(array, key, slot)
            {
                let batch = strided_warps.entry(block).or_insert_with(|| OwnerBatch::new(target.get_space()));
                // Only the first lane is listed, and `block` describes the others.
                push_lanes(batch, &target, slot, 1, list_start);
            } else {
                push_lanes(&mut lanes, &target, slot, slot.get_lane_count(), list_start);
            }
        }

        if key.opcode == OPCODE_PUT {
            let values = load_lane_values::<V>(slots, VALUES, &mut self.operands);
            lanes.sort();
            for bucket in lanes.iter_buckets() {
                let packed_values = bucket.pack_values(values, &mut self.packed_operands);
                target.write_values(bucket.offsets, ValueList::Explicit(as_bytes(packed_values)), None);
            }
            self.sorter = lanes.into_sorter();
            return;
        }

        let results = Cell::from_mut(self.results.reserve_slice::<V>(slots.len() * LANES_PER_WARP)).as_slice_of_cells();
        for (block, first_lanes) in strided_warps {
            let mut batch = FetchBatch::new(target, first_lanes, results);
            batch.start_gather(block);
            batch.complete();
        }
        let mut batch = FetchBatch::new(target, lanes, results);
        if key.opcode == OPCODE_GET {
            batch.start_gather(StridedBlock::from_element_size(size_of::<V>()));
        } else {
            let op = AtomicOp::ALL[key.opcode as usize];
            let class = if key.is_signed { NumberClass::Signed } else { NumberClass::Unsigned };
            let operands = load_lane_values(slots, VALUES, &mut self.operands);
            let expected_values = if op == AtomicOp::CompareExchange {
                Some(load_lane_values(slots, EXPECTED_VALUES, &mut self.expected_values))
            } else {
                None
            };
            batch.start_fetch_and_op(AtomicDescriptor { op, class, expected: 0 }, operands, expected_values);
        }
        batch.complete();
        self.sorter = batch.indices.into_sorter();

        for (slot, warp_results) in slots.iter().zip(results.as_chunks::<LANES_PER_WARP>().0) {
            for (lane, result) in warp_results[..slot.get_lane_count()].iter().enumerate() {
                slot.store_result(lane, to_word(result.get()));
            }
        }
    }
}

/// Adds each lane's value to its signal, after calling `before_signal` with the signal's address.
///
/// The requirements are those of `WarpRequestBatch::execute`.
pub unsafe fn add_signals(array: &KernelArray, slot: &RequestSlot, before_signal: impl Fn(GlobalAddress)) {
    let key = get_batch_key(slot);
    check_field(array, key);
    for lane in 0..slot.get_lane_count() {
        let (owner, position) = locate_lane(array, slot, lane);
        let signal = array.window.regions[owner].get_address(position * array.element_bytes + key.field_offset);
        before_signal(signal);
        // SAFETY: `address-in-bounds`; the index and the field were checked, and the caller guarantees the type.
        unsafe { signal.add_signal(slot.load_word(VALUES + lane)) };
    }
}

/// Adds the indices of the first `lane_count` lanes of `slot` to `batch`.
fn push_lanes<V: Plain>(
    batch: &mut OwnerBatch,
    target: &IndexTarget<V>,
    slot: &RequestSlot,
    lane_count: usize,
    list_start: usize,
) {
    let mut indices = [0; LANES_PER_WARP];
    for (lane, index) in indices[..lane_count].iter_mut().enumerate() {
        *index = slot.get_index(lane) as usize;
    }
    let space = target.get_space();
    match CheckedIndices::new(space, &indices[..lane_count]) {
        Ok(indices) => batch.push(indices, list_start),
        Err(index) => panic_invalid_index(index, space.distribution.length),
    }
}

/// Returns the active lanes' words from `first_word` of each slot, in list order and truncated to `V`.
fn load_lane_values<'a, V: Plain>(slots: &[RequestSlot], first_word: usize, buffer: &'a mut ScratchBuffer) -> &'a [V] {
    let values = buffer.reserve_slice(slots.len() * LANES_PER_WARP);
    for (slot, warp_values) in slots.iter().zip(values.as_chunks_mut::<LANES_PER_WARP>().0) {
        for (lane, value) in warp_values[..slot.get_lane_count()].iter_mut().enumerate() {
            *value = from_word(slot.load_word(first_word + lane));
        }
    }
    values
}

/// Returns the block that `slot` accesses, if its indices are affine and have the same stride in one owner's part.
fn find_strided_block(array: &KernelArray, key: BatchKey, slot: &RequestSlot) -> Option<StridedBlock> {
    let lane_count = slot.get_lane_count();
    if lane_count == 1 || slot.load_word(INDEX_PATTERN) != PATTERN_AFFINE as u64 {
        return None;
    }
    let last_lane = lane_count - 1;
    let (first_owner, first_position) = locate_lane(array, slot, 0);
    let (last_owner, last_position) = locate_lane(array, slot, last_lane);
    let index_stride = slot.load_word(INDICES + 1) as isize;
    let strided_last_position = first_position.wrapping_add_signed(index_stride.wrapping_mul(last_lane as isize));
    if first_owner != last_owner || strided_last_position != last_position {
        return None;
    }
    let stride = index_stride * array.element_bytes as isize;
    Some(StridedBlock { element_size: key.value_bytes, count: lane_count as u8, stride })
}

/// Returns the owner of the element that `lane` accesses, and its position in that owner's part.
fn locate_lane(array: &KernelArray, slot: &RequestSlot, lane: usize) -> (usize, usize) {
    let index = slot.get_index(lane) as usize;
    if index >= array.distribution.length {
        panic_invalid_index(index, array.distribution.length);
    }
    array.distribution.locate(index)
}

fn check_field(array: &KernelArray, BatchKey { field_offset, value_bytes, .. }: BatchKey) {
    assert!(
        field_offset.saturating_add(value_bytes) <= array.element_bytes,
        "corrupt kernel request: {value_bytes} bytes at offset {field_offset} exceed an element of {} bytes",
        array.element_bytes
    );
}

/// A kernel checks its indices itself, so only a corrupt request has an invalid one.
#[cold]
fn panic_invalid_index(index: usize, length: usize) -> ! {
    panic!("corrupt kernel request: index {index} is out of bounds for length {length}")
}
