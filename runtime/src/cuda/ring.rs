//! The request ring, through which kernels send the host the accesses that the GPU cannot perform itself. This file has
//! its layout and the host's side, and `send_request` in farside.cuh is the GPU's side.
//!
//! There are two arrays of `u64`. The *pinned words* are in host memory, and hold control words and then the slots.
//! A GPU's atomics on host memory are not atomic with respect to the CPU, so they are only loaded and stored. The
//! *device words* are in GPU memory, and hold what needs atomic updates.
//!
//! 1. A warp takes a ticket from `NEXT_TICKET`. Its slot is `ticket % SLOT_COUNT`.
//! 2. It waits until the slot's previous request has been served, and that request's warp has released the slot.
//! 3. It fills the slot, and writes `ticket + 1` to `READY`.
//! 4. The host executes the requests in ticket order. It stores their results in `VALUES`, and then writes `ticket + 1`
//!    to `SERVED`.
//! 5. The warp reads its results if it needs them, and releases the slot by incrementing its generation.

use crate::util::sync::{AtomicU64, Ordering::*};

/// Defines constants, and lists them in `HEADER_CONSTANTS`, from which the CUDA header's are generated.
macro_rules! define_header_constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: usize = $value;)*
        pub const HEADER_CONSTANTS: &[(&str, usize)] = &[$((stringify!($name), $name)),*];
    };
}

define_header_constants! {
    SLOT_COUNT = 2048;
    LANES_PER_WARP = 32;

    // Indices of the words of a slot.
    /// One more than the ticket of the last request that was published in this slot.
    READY = 0;
    /// The index of the target array in the scope's list.
    ARRAY_INDEX = 1;
    OPCODE = 2;
    /// The size of each value: 1, 2, 4 or 8.
    VALUE_BYTES = 3;
    IS_SIGNED = 4;
    /// The offset of the value in each element, in bytes.
    FIELD_OFFSET = 5;
    INDEX_PATTERN = 6;
    /// The number of values, and so of entries in each of the next three lists.
    VALUE_COUNT = 7;
    /// Global element indices, encoded as `INDEX_PATTERN` says.
    INDICES = 8;
    /// The operands, which the host replaces with the results.
    VALUES = INDICES + LANES_PER_WARP;
    /// What a compare-exchange compares with.
    EXPECTED_VALUES = VALUES + LANES_PER_WARP;
    SLOT_WORDS = EXPECTED_VALUES + LANES_PER_WARP;

    // Values of `INDEX_PATTERN`.
    /// The lanes' accesses to one element are combined into one, with one index and one value.
    PATTERN_UNIFORM = 0;
    /// `INDICES` has the first index and then the stride, which is added with wrapping.
    PATTERN_AFFINE = 1;
    /// `INDICES` has the index of every lane.
    PATTERN_INDEXED = 2;

    // Values of `OPCODE`, in addition to those of `device::OPCODE_DEFINITIONS`.
    /// An atomic add that is ordered after the earlier requests, and wakes the signal's owner.
    OPCODE_ADD_SIGNAL = 100;
    /// Completes the earlier requests.
    OPCODE_FLUSH = 101;

    // Indices of the pinned words that the host writes.
    /// The number of requests that the host has executed.
    SERVED = 0;
    /// Is set when the job has failed, and ends every spin loop.
    ABORT_FLAG = 1;
    /// The number of host tasks (stream-ordered operations that run on the host) that have completed.
    COMPLETED_TASK_COUNT = 2;

    // Indices of the pinned words that the GPU writes.
    /// The number of host tasks that the stream has reached.
    REACHED_TASK_COUNT = 16;
    /// One more than the `ARRAY_INDEX` of the first invalid access, or 0 if there has been none.
    FAULT_ARRAY = 17;
    /// The index of that access, and the length that it exceeded. If the kernel's element type had the wrong size
    /// instead, they are that size and `ELEMENT_SIZE_MISMATCH`.
    FAULT_INDEX = 18;
    FAULT_LENGTH = 19;
    FIRST_SLOT = 32;

    // Indices of the device words.
    /// The total number of arrivals of ranks at the stream's barriers.
    BARRIER_ARRIVAL_COUNT = 0;
    NEXT_TICKET = 16;
    /// Recent values of `SERVED` and `ABORT_FLAG`, which threads poll instead of the pinned words.
    CACHED_SERVED = 17;
    CACHED_ABORT_FLAG = 18;
    /// Is held by the one thread that is refreshing those two.
    CACHE_LOCK = 19;
    /// Is set by the first thread that reports an invalid access.
    FAULT_FLAG = 20;
    /// For each slot, the number of times that it has been released.
    SLOT_GENERATIONS = 32;
    DEVICE_WORD_COUNT = SLOT_GENERATIONS + SLOT_COUNT;
}

/// See `FAULT_INDEX`. It is not in the list above, because it would widen the type of the header's enum.
pub const ELEMENT_SIZE_MISMATCH: u64 = u64::MAX;

/// The pinned words.
#[derive(Clone, Copy)]
pub struct RequestRing<'a>(pub &'a [AtomicU64]);

/// One warp's request. A `lane` is a position among the lanes that take part in it.
pub struct RequestSlot<'a>(&'a [AtomicU64]);

impl RequestSlot<'_> {
    pub fn load_word(&self, word_index: usize) -> u64 {
        self.0[word_index].load(Relaxed)
    }

    pub fn get_lane_count(&self) -> usize {
        (self.load_word(VALUE_COUNT) as usize).clamp(1, LANES_PER_WARP)
    }

    /// Returns the global index of the element that `lane` accesses.
    pub fn get_index(&self, lane: usize) -> u64 {
        if self.load_word(INDEX_PATTERN) == PATTERN_INDEXED as u64 {
            return self.load_word(INDICES + lane);
        }
        let first_index = self.load_word(INDICES);
        let stride = self.load_word(INDICES + 1);
        first_index.wrapping_add(stride.wrapping_mul(lane as u64))
    }

    pub fn store_result(&self, lane: usize, value: u64) {
        self.0[VALUES + lane].store(value, Relaxed);
    }
}

impl RequestRing<'_> {
    /// Passes the published requests to `execute`, and then marks them as served. Returns false if there is none.
    ///
    /// It takes at most half of the slots, so that the GPU can fill the other half meanwhile.
    pub fn process_ready_slots(&self, execute: impl FnOnce(&[RequestSlot])) -> bool {
        let slot_count = (self.0.len() - FIRST_SLOT) / SLOT_WORDS;
        let first_ticket = self.0[SERVED].load(Relaxed);
        let mut ready_slots = Vec::new();
        for ticket in (first_ticket..).take(slot_count.div_ceil(2)) {
            let slot_start = FIRST_SLOT + ticket as usize % slot_count * SLOT_WORDS;
            let slot_words = &self.0[slot_start..slot_start + SLOT_WORDS];
            if slot_words[READY].load(Acquire) != ticket + 1 {
                break;
            }
            ready_slots.push(RequestSlot(slot_words));
        }
        if ready_slots.is_empty() {
            return false;
        }
        execute(&ready_slots);
        self.0[SERVED].store(first_ticket + ready_slots.len() as u64, Release);
        true
    }
}
