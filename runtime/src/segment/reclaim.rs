//! Frees each segment once all ranks have dropped their windows.
//!
//! Dropping a window is local: it records the segment's ID and sets the rank's `PiggybackFlag`. A barrier or an
//! allocation that finds any rank's flag set then all-gathers the IDs of dropped segments.
//!
//! A segment is memory that a team allocates collectively, and a window is one rank's handle to it. Its holders are the
//! ranks of that team.

use std::collections::hash_map::Entry;

use super::manager::SegmentManager;
use super::registry::SegmentResources;
use super::window::{Window, run_segment_barrier};
use crate::collective::CollectiveCall;
use crate::memory::host::release_pages;

impl SegmentManager<'_> {
    /// Frees the segment of `window` immediately.
    #[track_caller]
    pub fn free_window(&self, call: CollectiveCall, window: Window) {
        if let Some(context) = self.registry.freeze_context.get() {
            panic!("nothing can be freed {context}");
        }
        window.assert_usable_by(self.communicator);
        run_segment_barrier(self.collectives, call, window.id);
        drop(window);
        self.reclaim_segments(call);
    }

    /// All-gathers the IDs of dropped segments, and frees the segments that no rank holds any longer.
    #[cold]
    pub fn reclaim_segments(&self, call: CollectiveCall) {
        let live_segments = &self.registry.live_segments;
        // A drop is reported only in a team that contains all of the segment's holders, so each receives it exactly
        // once.
        let contains_all_holders =
            |id| live_segments.borrow()[&id].context_chain.contains(&self.communicator.context_id);
        let own_dropped_ids =
            self.registry.dropped_segments.take_matching(&self.collectives.flag, contains_all_holders);

        let mut unused_segments = Vec::new();
        for id in self.collectives.all_gather_checked(call, &own_dropped_ids).concat() {
            if let Entry::Occupied(mut entry) = live_segments.borrow_mut().entry(id) {
                entry.get_mut().holder_count -= 1;
                if entry.get().holder_count == 0 {
                    unused_segments.push(entry.remove_entry());
                }
            }
        }
        // `free_segments` is collective, so all ranks call it if any rank has a segment to free.
        if self.collectives.all_reduce_word(call, unused_segments.len() as u64, u64::max).word > 0 {
            self.free_segments(call, unused_segments);
        }
    }

    /// Releases the memory of `segments`, which no rank can access any longer. Each has its ID and its resources.
    pub(super) fn free_segments(&self, call: CollectiveCall, mut segments: Vec<(u64, SegmentResources)>) {
        // CUDA requires all IPC imports of an allocation to be closed before it is freed.
        for (_, resources) in &mut segments {
            resources.ipc_imports.clear();
        }
        self.collectives.run_checked_barrier(call);
        let job = &self.communicator.job;
        for (id, mut resources) in segments {
            self.registry.region_table.remove(id);
            let arena_block = resources.arena_block.take();
            // This may unmap the pages, which makes them quicker to release.
            drop(resources);
            if let Some(block) = arena_block {
                let free_range = self.registry.arenas.borrow_mut().free(&block);
                let release_result = release_pages(&job.memory_file, &block.byte_range, &free_range);
                job.unwrap_or_abort(self.communicator.job_rank, release_result);
            }
        }
        self.collectives.run_checked_barrier(call);
    }
}
