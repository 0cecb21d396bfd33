//! Aligns, maps, commits and releases ranges of the node's shared memory file.
//!
//! An arena is a range of that file that is mapped as a unit. It holds segments (collective allocations), and a part is
//! one rank's share of a segment.
//!
//! Safety rule `mapping-ownership`: an `ArenaMapping` owns its address space reservation, and calls `mmap` and
//! `madvise` only inside it.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::retry_on_intr;
use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::raw_access;
use crate::error::{ByteSize, ErrorContext, Result};
use crate::util::sync::lock;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
/// The smallest page size of the supported systems.
pub(super) const PAGE_BYTES: usize = 4096;

/// The minimum alignment of a part, because processors fetch cache lines in pairs.
const CACHE_LINE_PAIR_BYTES: usize = 128;
const MIN_PAGE_ALIGNED_PART_BYTES: usize = 16 << 10;
/// The difference between the cache color offsets of consecutive segments. It is an odd multiple of a cache line.
const CACHE_COLOR_STEP_BYTES: usize = 0x46c0;
/// The cache color offset of a part that is aligned to a huge page is less than this.
const HUGE_PAGE_COLOR_PERIOD_BYTES: usize = 64 << 10;
/// Defined here because the C library's headers may be older than the kernel.
const MADV_COLLAPSE: libc::c_int = 25;

/// Returns the alignment of a part of `part_bytes` bytes. Large parts get whole pages, so that those can be on their
/// owner's NUMA node.
pub fn compute_part_alignment(part_bytes: usize, element_alignment: usize) -> usize {
    let size_alignment = match part_bytes {
        HUGE_PAGE_BYTES.. => HUGE_PAGE_BYTES,
        MIN_PAGE_ALIGNED_PART_BYTES.. => PAGE_BYTES,
        _ => CACHE_LINE_PAIR_BYTES,
    };
    size_alignment.max(element_alignment)
}

/// Returns the offset of a part's first element from the part's aligned start, a multiple of `element_alignment`.
/// Without this offset, equal indices of large arrays would compete for the same cache sets.
pub fn compute_cache_color_offset(part_bytes: usize, segment_number: u64, element_alignment: usize) -> usize {
    let period_bytes = match part_bytes {
        HUGE_PAGE_BYTES.. => HUGE_PAGE_COLOR_PERIOD_BYTES,
        MIN_PAGE_ALIGNED_PART_BYTES.. => PAGE_BYTES,
        _ => return 0,
    };
    segment_number as usize * CACHE_COLOR_STEP_BYTES % period_bytes / element_alignment * element_alignment
}

/// The mapping of one arena in this process's address space.
pub struct ArenaMapping {
    reservation: MmapRaw,
    arena: Range<usize>,
}

impl ArenaMapping {
    fn new(file: &File, arena: Range<usize>) -> Result<Self> {
        let action = format!("map {} of shared memory (see `ulimit -v`)", ByteSize(arena.len() as u128));
        // A huge page needs an address that is aligned like its file offset, which the kernel does not guarantee. The
        // reservation is therefore one huge page longer than the arena.
        let reservation =
            MmapOptions::new().len(arena.len() + HUGE_PAGE_BYTES).no_reserve_swap().map_anon().context(&action)?;
        let mapping = Self { reservation: reservation.into(), arena: arena.clone() };
        let address = mapping.get_address(arena.start);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: `mapping-ownership`; the range is inside the new reservation, which nothing refers to yet.
        unsafe { mmap(address.cast(), arena.len(), protection, flags, file, arena.start as u64) }.context(&action)?;
        Ok(mapping)
    }

    /// Returns the address at which `file_offset` is mapped.
    pub fn get_address(&self, file_offset: usize) -> *mut u8 {
        let arena = &self.arena;
        assert!((arena.start..=arena.end).contains(&file_offset), "offset {file_offset} is outside arena {arena:?}");
        let base = self.reservation.as_mut_ptr().map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
        base.wrapping_add(file_offset - arena.start)
    }

    /// Backs the newly allocated `part` with memory on this thread's NUMA node, so that no later access can fail.
    pub fn commit(&self, file: &File, part: Range<usize>) -> Result<()> {
        let allocate_file_range = |start: usize, byte_count: usize| {
            retry_on_intr(|| fallocate(file, FallocateFlags::KEEP_SIZE, start as u64, byte_count as u64))
                .context(format_args!("commit {} of shared memory", ByteSize(part.len() as u128)))
        };
        // SAFETY: `atomic-access`; the byte is mapped and has just been allocated, and no rank uses the segment yet.
        let touch_page = |file_offset| unsafe { raw_access::store(self.get_address(file_offset), 0_u8) };
        // `fallocate` holds the file's lock, so short calls let other ranks proceed in between.
        for start in part.clone().step_by(HUGE_PAGE_BYTES) {
            let end = part.end.min(start + HUGE_PAGE_BYTES);
            if end - start == HUGE_PAGE_BYTES {
                // `MADV_COLLAPSE` needs one resident small page.
                allocate_file_range(start, 1)?;
                touch_page(start);
                if self.try_collapse_huge_page(start) {
                    touch_page(start);
                    continue;
                }
            }
            allocate_file_range(start, end - start)?;
            for file_offset in (start..end).step_by(PAGE_BYTES) {
                touch_page(file_offset);
            }
        }
        Ok(())
    }

    /// Requests a huge page at `file_offset`, and returns whether that succeeded. Most systems give shared memory
    /// huge pages only on this request, which kernels before 6.1 reject.
    fn try_collapse_huge_page(&self, file_offset: usize) -> bool {
        // SAFETY: `mapping-ownership`; the page is inside the arena, and the advice changes no contents.
        unsafe { libc::madvise(self.get_address(file_offset).cast(), HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0 }
    }
}

/// Zeroes the freed `block`, and releases those of its pages that are entirely inside the enclosing `free_range`.
pub fn release_pages(file: &File, block: &Range<usize>, free_range: &Range<usize>) -> Result<()> {
    let page_bytes = rustix::param::page_size();
    let start = (block.start / page_bytes * page_bytes).max(free_range.start);
    let end = block.end.next_multiple_of(page_bytes).min(free_range.end);
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    retry_on_intr(|| fallocate(file, flags, start as u64, (end - start) as u64)).context("release shared memory")
}

/// The arenas that this process has mapped, so that its ranks share each mapping.
#[derive(Default)]
pub struct MappingCache(Mutex<HashMap<Range<usize>, Weak<ArenaMapping>>>);

impl MappingCache {
    pub fn get_or_map(&self, file: &File, arena: &Range<usize>) -> Result<Arc<ArenaMapping>> {
        let mut mappings = lock(&self.0);
        if let Some(mapping) = mappings.get(arena).and_then(Weak::upgrade) {
            return Ok(mapping);
        }
        // Dropped mappings are removed only when the table would grow, which amortises the scan.
        if mappings.len() == mappings.capacity() {
            mappings.retain(|_, mapping| mapping.strong_count() > 0);
        }
        let mapping = Arc::new(ArenaMapping::new(file, arena.clone())?);
        mappings.insert(arena.clone(), Arc::downgrade(&mapping));
        Ok(mapping)
    }
}
