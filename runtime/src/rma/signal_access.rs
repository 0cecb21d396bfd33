//! Signal operations on any route, and the ordering between a signal and the writes that it publishes.
//!
//! A signal is a `u64` counter. Every `unsafe fn` here requires that the address meets rule `address-in-bounds` for
//! one.
//!
//! A route is how the caller reaches an address: mapped memory, a GPU, or a link, which is an ordered network
//! connection to one peer. An observer is the race checker, statistics or tracing.

use std::sync::atomic::Ordering::Relaxed;

use super::{AccessRequest, GlobalAddress, MemoryRegion, Route, signal};
use crate::memory::raw_access::as_atomic_counter;
use crate::util::call_context::WaitReason;

impl GlobalAddress<'_> {
    /// Completes the writes to this address if an increment of `signal` could otherwise overtake them.
    #[inline(always)]
    pub fn fence_before_signal(self, signal: GlobalAddress) {
        self.notify_observer(|observer, address| observer.on_fence(address));
        if let Route::Remote(remote) = &self.region.route {
            let is_same_link = matches!(signal.region.route, Route::Remote(_))
                && signal.region.owner_rank == self.region.owner_rank
                && signal.region.worker.rank == self.region.worker.rank;
            if !is_same_link {
                // `None` excludes no peer from the flush.
                remote.endpoint.flush(None);
            }
        }
    }

    /// Adds `amount` to the signal, after this thread's earlier writes to its owner, and wakes the owner.
    #[inline]
    pub unsafe fn add_signal(self, amount: u64) {
        if self.region.worker.has_intranode_links.load(Relaxed) {
            complete_link_writes(self.region);
        }
        // SAFETY: `address-in-bounds`, by the caller.
        unsafe {
            if self.is_mapped() {
                self.add_signal_on_host(amount);
            } else {
                self.execute_request(AccessRequest::AddSignal { amount });
            }
        }
    }

    /// Returns the signal's count, and makes visible the writes that preceded its increments.
    #[inline]
    pub(super) unsafe fn read_signal(self) -> u64 {
        // SAFETY: `address-in-bounds`, by the caller.
        let count = unsafe {
            if self.is_cpu_accessible() { signal::read_signal(as_atomic_counter(self.address)) } else { self.get() }
        };
        if count > 0 {
            self.notify_observer(|observer, address| observer.on_acquire(address));
        }
        count
    }

    /// Waits until the signal's count is at least `min_count`, and returns the count.
    #[inline]
    pub(super) unsafe fn wait_for_signal(self, min_count: u64, reason: WaitReason) -> u64 {
        let mut count = 0;
        let mut is_ready = || {
            // SAFETY: `address-in-bounds`, by the caller.
            count = unsafe { self.read_signal() };
            count >= min_count
        };
        if self.is_cpu_accessible() {
            self.region.worker.wait_until(reason, self.region.get_event_count(), is_ready)
        } else {
            self.region.worker.poll_until(reason, &mut is_ready)
        }
        count
    }
}

/// Completes the writes that reach the owner of `region` over a link, which a signal by another route would overtake.
#[cold]
fn complete_link_writes(region: &MemoryRegion) {
    if region.worker.rank != region.owner_rank
        && !matches!(region.route, Route::Remote(_))
        && let Some(endpoint) = region.worker.get_connected_endpoint()
    {
        endpoint.complete_writes_to(region.owner_rank);
    }
}
