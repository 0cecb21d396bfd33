//! The methods of `Rank` that allocate, check and free segments. They forward to the `segment` layer, and instrument
//! the windows that it creates.
//!
//! A *segment* is memory that ranks allocate collectively, a *part* is one rank's share of it, and a *window* is one
//! rank's handle to it.

use super::Rank;
use crate::collective::{CollectiveCall, call};
use crate::error::Result;
use crate::memory::Device;
use crate::segment::{SegmentManager, UserBuffer, Window, WindowOptions, run_segment_barrier};
use crate::types::plain::Plain;

impl Rank {
    /// The ordinal of this rank's CUDA device, for `CudaContext::new`. Collective.
    ///
    /// The ranks of a machine that see the same GPUs are distributed evenly over them, preferring a GPU on their own
    /// NUMA node. `FARSIDE_GPU` overrides that with a list of ordinals, which are assigned round-robin to a machine's
    /// ranks.
    ///
    /// # Errors
    ///
    /// The same on every rank, if any rank has no GPU.
    #[track_caller]
    pub fn gpu(&self) -> Result<usize> {
        let call = call!("choice of a GPU");
        self.run_checked_barrier(call);
        let queue = self.get_segment_manager().get_or_create_gpu_queue(call)?;
        Ok(queue.stream.device.ordinal)
    }

    fn get_segment_manager(&self) -> SegmentManager<'_> {
        SegmentManager::new(&self.collectives, &self.state.segments, &self.team_segments, self)
    }

    /// Allocates a zeroed segment in which this rank's part has `element_count` elements. Collective.
    pub(crate) fn allocate_window<T: Plain>(
        &self,
        call: CollectiveCall,
        element_count: usize,
        device: Device,
    ) -> Result<Window> {
        self.allocate_window_with_options::<T>(call, element_count, device, WindowOptions::default())
    }

    pub(crate) fn allocate_window_with_options<T: Plain>(
        &self,
        call: CollectiveCall,
        element_count: usize,
        device: Device,
        options: WindowOptions,
    ) -> Result<Window> {
        let manager = self.get_segment_manager();
        let mut window = manager.allocate_window::<T>(call, element_count, device, options.wakeup_channel)?;
        self.instrument_window(call, &mut window, options);
        Ok(window)
    }

    /// Registers a segment in which this rank's part is `buffer`, without copying it. Collective.
    pub(crate) fn register_user_buffer<T: Plain>(&self, call: CollectiveCall, buffer: UserBuffer<T>) -> Result<Window> {
        let mut window = self.get_segment_manager().register_user_buffer(call, buffer)?;
        self.instrument_window(call, &mut window, WindowOptions::default());
        Ok(window)
    }

    /// Frees the segment of `window` immediately. Collective.
    #[track_caller]
    pub(crate) fn free_window(&self, call: CollectiveCall, window: Window) {
        self.get_segment_manager().free_window(call, window);
    }

    /// Frees the segments that all ranks have dropped. Collective.
    #[cold]
    #[inline(never)]
    pub(super) fn reclaim_segments(&self, call: CollectiveCall) {
        self.get_segment_manager().reclaim_segments(call);
    }

    /// Panics unless `window` is open, and belongs to this rank and this team. Local.
    #[inline]
    #[track_caller]
    pub(crate) fn assert_valid_handle(&self, window: &Window) {
        window.assert_usable_by(&self.communicator);
    }

    /// Runs a checked barrier that also verifies that all ranks pass handles to the same segment.
    #[track_caller]
    pub(crate) fn run_window_barrier(&self, call: CollectiveCall, window: &Window) {
        self.assert_valid_handle(window);
        run_segment_barrier(&self.collectives, call, window.id);
    }

    /// Forbids allocating and freeing segments, which can deadlock behind a wait that is queued on a GPU. `context` is
    /// a phrase for the panic message.
    pub(crate) fn freeze_segments(&self, context: &'static str) {
        self.state.segments.freeze(context);
    }

    pub(crate) fn unfreeze_segments(&self) {
        self.state.segments.unfreeze();
    }

    #[inline]
    pub(crate) fn are_segments_frozen(&self) -> bool {
        self.state.segments.is_frozen()
    }
}
