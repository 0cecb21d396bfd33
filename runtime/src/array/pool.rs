//! `Pool`: one-sided allocation of elements from a shared array, like `upc_alloc`.
//!
//! Each rank allocates from its own range of the pool's indices, called its share, with a free list that only it
//! accesses. A rank that frees a block appends it to a ring in the allocating rank's memory, which that rank drains at
//! its next allocation. The ring has a slot for each index of the share, so it cannot overflow.

use std::any::type_name;
use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::sync::Mutex;

use rustc_hash::FxBuildHasher;

use super::element::Shared;
use super::pointer::Pointer;
use super::segment::Segment;
use super::shared_array::SharedArray;
use crate::error::{ErrorKind, Result};
use crate::memory::Device;
use crate::rank::Rank;
use crate::types::distribution::{BlockPartition, Layout};
use crate::types::plain::create_zeroed;
use crate::util::call_context::record_caller;
use crate::util::free_list::FreeList;
use crate::util::sync::lock;

#[derive(Default)]
struct PoolAllocatorState {
    free_list: FreeList,
    /// The length of each allocated block, by its first index.
    block_lengths: HashMap<usize, usize, FxBuildHasher>,
    allocated_element_count: usize,
    /// The number of blocks that have been drained from the ring.
    reclaimed_block_count: usize,
}

/// A [`SharedArray`] whose elements any rank can allocate and free one-sidedly.
///
/// Each rank allocates from its own share of the indices. With [`Layout::Block`] that is its own memory; with a
/// cyclic layout a block is distributed over the ranks.
///
/// ```
/// use farside::{Device, Layout, Pool};
///
/// farside::run(2, |rank| {
///     let pool = Pool::<f64>::new(rank, 1000, Layout::Block, Device::Host)?;
///     let own_block = pool.allocate(3)?;
///     pool.follow(own_block + 2).put(1.5);
///     let blocks = rank.all_gather(&[own_block]).concat();
///     rank.barrier();
///     let peer_block = blocks[1 - rank.id()];
///     assert_eq!(pool.range(peer_block.index()..).range(..3).get(), [0.0, 0.0, 1.5]);
///     pool.free(peer_block);
///     Ok(())
/// })
/// .unwrap();
/// ```
pub struct Pool<T> {
    array: SharedArray<T>,
    /// Each rank's share of the indices.
    shares: BlockPartition,
    /// For each index of a share, 1 if an allocated block starts there.
    allocated_flags: Segment<u8>,
    /// Each slot holds a freed block's offset in the share plus 1, or 0 if it is empty.
    free_rings: Segment<u32>,
    /// The number of blocks that have ever been appended to each rank's ring.
    free_ring_tails: Segment<usize>,
    allocator: Mutex<PoolAllocatorState>,
}

impl<T: Shared> Pool<T> {
    /// Creates a pool of `length` elements in total. It uses 5 more bytes of host memory for each element. Collective.
    ///
    /// # Errors
    ///
    /// As for [`SharedArray::new`], and if a rank's share would be 2^32 elements or more.
    #[track_caller]
    pub fn new(rank: &Rank, length: usize, layout: Layout, device: Device) -> Result<Self> {
        let shares = BlockPartition::new(length, rank.count());
        let max_share_length = shares.get_range(0).len();
        if max_share_length > u32::MAX as usize {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "a pool must have fewer than 2^32 elements for each rank, not {max_share_length}"
            )));
        }
        let share = shares.get_range(rank.id());
        let array = SharedArray::new(rank, length, layout, device)?;
        let allocated_flags = Segment::allocate_internal(rank, share.len())?;
        let free_rings = Segment::allocate_internal(rank, share.len())?;
        let free_ring_tails = Segment::allocate_internal(rank, 1)?;
        let mut allocator = PoolAllocatorState::default();
        allocator.free_list.insert(share);
        Ok(Self { array, shares, allocated_flags, free_rings, free_ring_tails, allocator: Mutex::new(allocator) })
    }

    /// Allocates a block of `count` zeroed elements, or of one element if `count` is 0. One-sided.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](ErrorKind::OutOfMemory) on this rank alone, if its share has no free range of that length.
    #[track_caller]
    pub fn allocate(&self, count: usize) -> Result<Pointer<T>> {
        record_caller();
        let (window, distribution) = self.array.get_window_and_distribution();
        let rank = window.local_index;
        let share = self.shares.get_range(rank);
        let count = count.max(1);

        let mut allocator = lock(&self.allocator);
        self.reclaim_freed_blocks(&mut allocator, rank, &share);
        let block = if count <= share.len() { allocator.free_list.allocate(count, 1) } else { None };
        let Some(block) = block else {
            return Err(ErrorKind::OutOfMemory.with_message(format_args!(
                "cannot allocate {count} contiguous {} from a pool: rank {}'s share has {} elements, \
                 of which {} are in use",
                type_name::<T>(),
                window.get_local_region().worker.rank,
                share.len(),
                allocator.allocated_element_count,
            )));
        };
        allocator.block_lengths.insert(block.start, count);
        allocator.allocated_element_count += count;
        drop(allocator);

        // For the race checker, accesses before a `free` happen before accesses to the reallocated block.
        let ring_tail = self.free_ring_tails.at(rank, 0);
        ring_tail.get_address().notify_observer(|observer, address| observer.on_acquire(address));
        self.allocated_flags.at(rank, block.start - share.start).put(1);
        self.array.range(block.clone()).fill(create_zeroed());
        // Zeroes that are still in flight could overwrite another rank's later write to the block.
        if distribution.is_cyclic() {
            window.complete_writes();
        }
        Ok(Pointer::from_index(block.start))
    }

    /// Moves the blocks in the ring of `rank`, which is this rank, to its free list.
    #[track_caller]
    fn reclaim_freed_blocks(&self, allocator: &mut PoolAllocatorState, rank: usize, share: &Range<usize>) {
        if share.is_empty() {
            return;
        }
        loop {
            let slot = self.free_rings.at(rank, allocator.reclaimed_block_count % share.len());
            if slot.get() == 0 {
                return;
            }
            let start = share.start + slot.swap(0) as usize - 1;
            let length = allocator.block_lengths.remove(&start).expect("`free` checked that the block was allocated");
            allocator.free_list.free_and_coalesce(start..start + length, share);
            allocator.reclaimed_block_count += 1;
            allocator.allocated_element_count -= length;
        }
    }

    /// Frees the block that starts at `pointer`, whichever rank allocated it. It completes this rank's earlier writes,
    /// and is itself a write. One-sided.
    ///
    /// # Panics
    ///
    /// If `pointer` is not the start of an allocated block.
    #[track_caller]
    pub fn free(&self, pointer: Pointer<T>) {
        record_caller();
        self.array.window.assert_in_bounds(pointer.index());
        self.array.segment().window.complete_writes();
        let (owner, share_offset) = self.shares.locate::<false>(pointer.index());
        let was_allocated = self.allocated_flags.at(owner, share_offset).swap(0) == 1;
        assert!(was_allocated, "{pointer:?} is not the start of an allocated block, or has been freed");

        let ring_tail = self.free_ring_tails.at(owner, 0);
        ring_tail.get_address().notify_observer(|observer, address| observer.on_release(address));
        let slot_index = ring_tail.fetch_add(1) % self.free_rings.len_of(owner);
        // The slot is empty, so this atomic addition stores the value.
        self.free_rings.at(owner, slot_index).add(share_offset as u32 + 1);
    }
}

impl<T> Deref for Pool<T> {
    type Target = SharedArray<T>;

    fn deref(&self) -> &SharedArray<T> {
        &self.array
    }
}

impl<T> std::fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "pool in a {:?}", self.array)
    }
}
