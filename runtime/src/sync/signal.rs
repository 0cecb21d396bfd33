//! Waits on a signal: a counter that any rank can increment, and the only kind of element that a rank can wait on.
//! `array/signal.rs` defines the type.

use crate::array::Element;
use crate::array::Signal;
use crate::util::call_context::{WaitReason, record_caller};

impl Element<'_, Signal> {
    /// Waits until the signal's count is at least `count`, and returns the signal's count. Local.
    ///
    /// # Panics
    ///
    /// If another rank owns the signal.
    #[inline]
    #[track_caller]
    pub fn wait(self, count: u64) -> u64 {
        record_caller();
        self.wait_with_reason(count, "a wait for a signal")
    }

    /// Like `wait`. Stall reports describe the wait as `reason`.
    #[inline]
    #[track_caller]
    pub(crate) fn wait_with_reason(self, min_count: u64, reason: &'static str) -> u64 {
        self.assert_local();
        self.as_counter().wait_for_signal(min_count, WaitReason::Operation(reason))
    }

    /// Panics unless the rank that holds this element owns the signal.
    #[inline]
    #[track_caller]
    pub(crate) fn assert_local(self) {
        let region = self.get_address().region;
        let rank = region.worker.rank;
        let owner = region.owner_rank;
        assert!(
            rank == owner,
            "rank {rank} cannot wait on a signal in rank {owner}'s memory: a rank waits on its own signals"
        );
    }
}
