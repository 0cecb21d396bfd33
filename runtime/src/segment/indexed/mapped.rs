//! The per-element loops of gathers and scatters on memory that the CPU accesses directly.
//!
//! These loops take a few nanoseconds per element, so each checks its arguments once and has no check per element.
//!
//! A *list index* numbers the entries of the caller's list of global indices. An owner's part is its share of the
//! array, and a *position* counts elements from the start of a part. A bucket holds the entries of one owner.

use std::cell::Cell;
use std::mem::MaybeUninit;

use super::checked_indices::CheckedIndices;
use super::index_target::IndexTarget;
use super::owner_batch::OwnerBucket;
use crate::memory::raw_access::{self, AtomicOp};
use crate::types::index_list::{IndexList, PREFETCH_DISTANCE};
use crate::types::plain::{Number, Plain};
use crate::util::simd::{prefetch, run_vectorised};

/// The number of indices that are translated to addresses at a time.
const ADDRESS_BLOCK_LENGTH: usize = 512;

impl<T: Plain> IndexTarget<'_, T> {
    /// Reads the element at each of `indices` into `destination`. Panics unless the target is fully mapped.
    #[inline]
    pub fn gather_mapped(&self, indices: CheckedIndices, destination: &[Cell<T>]) {
        assert!(destination.len() == indices.as_slice().len());
        self.for_each_mapped_address(indices, |list_index, address| {
            // SAFETY: `index-target` for the address, and `destination` has an entry for each index.
            unsafe { destination.get_unchecked(list_index).set(raw_access::load(address)) }
        })
    }

    /// Writes `values` to the elements at `indices`, in order. Panics unless the target is fully mapped.
    #[inline]
    pub fn scatter_mapped(&self, indices: CheckedIndices, values: &[T]) {
        self.for_each_mapped_address(indices, |list_index, address| {
            // SAFETY: `index-target`; the address is that of a mapped `T`.
            unsafe { raw_access::store(address, values[list_index]) }
        })
    }

    /// Is `scatter_mapped` with the atomic operation `AtomicOp::ALL[OP]` instead of a write.
    #[inline]
    pub fn accumulate_mapped<const OP: usize>(&self, indices: CheckedIndices, values: &[T])
    where
        T: Number,
    {
        self.for_each_mapped_address(indices, |list_index, address| {
            let operand = values[list_index];
            // SAFETY: `index-target`; the address is that of a mapped `T`.
            unsafe { raw_access::fetch_and_op(address, const { AtomicOp::ALL[OP] }, operand, operand) };
        })
    }

    /// Reads the elements of `bucket` into their entries of `destination`. Panics unless its owner's part is mapped.
    #[inline]
    pub fn gather_mapped_bucket(&self, bucket: &OwnerBucket, destination: &[Cell<T>]) {
        assert!(self.is_mapped(bucket.offsets.get_owner()));
        let base = self.get_base_address(bucket.offsets).address;
        let (destination, list_indices) = bucket.select_entries(destination);
        bucket.offsets.as_offset_list().for_each_address(base, |offset_index, address| {
            // SAFETY: `index-target` for the address. Each offset has a list index, which meets `bucket-list-indices`.
            unsafe {
                let list_index = *list_indices.get_unchecked(offset_index) as usize;
                destination.get_unchecked(list_index).set(raw_access::load(address));
            }
        });
    }

    /// Calls `visit(list_index, address)` for each of `indices` in order, and prefetches the elements that follow.
    #[inline(always)]
    fn for_each_mapped_address(&self, indices: CheckedIndices, mut visit: impl FnMut(usize, *mut u8)) {
        assert!(self.is_fully_mapped());
        self.get_space().assert_same(indices.get_space());
        let window = self.get_window();
        window.abort_if_closed();
        let distribution = *self.get_space().distribution;
        let indices = indices.as_slice();

        // The addresses of the entries `visited_count..located_count` are at the front of `addresses`.
        let mut addresses = [MaybeUninit::uninit(); ADDRESS_BLOCK_LENGTH + PREFETCH_DISTANCE];
        let mut visited_count = 0;
        let mut located_count = 0;
        while visited_count < indices.len() {
            let block_end = indices.len().min(visited_count + ADDRESS_BLOCK_LENGTH + PREFETCH_DISTANCE);
            let new_indices = &indices[located_count..block_end];
            let store_address = |owner: usize, position: usize, address: &mut MaybeUninit<*mut u8>| {
                // SAFETY: `checked-indices` and `index-target`; the owner of a valid index has a region.
                let region = unsafe { window.regions.get_unchecked(owner) };
                address.write(region.base.wrapping_add(position * size_of::<T>()));
            };
            let slots = new_indices.iter().copied().zip(&mut addresses[located_count - visited_count..]);
            run_vectorised(
                #[inline(always)]
                || distribution.locate_each(slots, store_address),
            );
            located_count += new_indices.len();
            if visited_count == 0 {
                for address in &addresses[..PREFETCH_DISTANCE.min(located_count)] {
                    // SAFETY: the first `located_count` addresses have been written.
                    prefetch(unsafe { address.assume_init() });
                }
            }
            let address_count = located_count - visited_count;
            let block_length = ADDRESS_BLOCK_LENGTH.min(address_count);
            for slot in 0..block_length {
                let prefetch_slot = (slot + PREFETCH_DISTANCE).min(address_count - 1);
                // SAFETY: the first `address_count` addresses have been written.
                let address = unsafe { addresses[slot].assume_init() };
                // SAFETY: as above.
                prefetch(unsafe { addresses[prefetch_slot].assume_init() });
                // This prefetches the indices of the next block.
                prefetch(indices.as_ptr().wrapping_add(located_count + slot).cast_mut().cast());
                visit(visited_count + slot, address);
            }
            addresses.copy_within(block_length..address_count, 0);
            visited_count += block_length;
        }
    }
}

/// Calls `apply(position, element, value)` for each entry of `list`, whose offsets count from the start of `part`.
///
/// The list may have come from another rank, so this checks its offsets, and panics if one is invalid.
#[inline]
pub fn apply_index_list<T: Plain, V: Plain>(list: IndexList, part: &mut [T], mut apply: impl FnMut(usize, &mut T, V)) {
    assert!(list.offsets.is_in_bounds_and_aligned(size_of_val(part), 0..size_of::<T>() as i128, align_of::<T>()));
    let base = part.as_mut_ptr();
    list.for_each_entry(base.cast(), |_, address, value| {
        let position = (address.addr() - base.addr()) / size_of::<T>();
        // SAFETY: `plain-data`; the address is aligned and inside `part`, and one element is borrowed at a time.
        apply(position, unsafe { &mut *address.cast() }, value)
    })
}
