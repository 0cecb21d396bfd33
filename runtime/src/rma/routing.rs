//! Passes an `AccessRequest` to the executor for its region's route: `host.rs`, `gpu.rs` or `remote.rs`.
//!
//! A region is one rank's part of a shared allocation, and its route is how the caller reaches it: mapped memory, a GPU
//! or the network. `Route::Peer` reaches another GPU by peer access, and `Route::Closed` remains after a failure.

use super::{AccessRequest, GlobalAddress, MemoryRegion, PendingRequests, Route};
use crate::error::Result;
use crate::memory::raw_access::AtomicOp;

impl GlobalAddress<'_> {
    /// Executes `request` at this address. A failure aborts the job.
    ///
    /// # Safety
    ///
    /// This address must meet rule `address-in-bounds` for `request`, whose local pointers must be valid for it.
    pub unsafe fn execute_request(self, request: AccessRequest) {
        // SAFETY: `address-in-bounds` by the caller, and `network-buffer-lifetime` because the drop waits.
        unsafe { self.start_request(request, &mut PendingRequests::default()) }
    }

    /// Like `execute_request`, but the request may access its local memory until `pending_requests` has completed it.
    ///
    /// # Safety
    ///
    /// As for `execute_request`, and the local memory must meet rule `network-buffer-lifetime`.
    pub unsafe fn start_request(self, request: AccessRequest, pending_requests: &mut PendingRequests) {
        self.notify_observer(|observer, address| observer.on_request_start(address, &request));
        // SAFETY: `address-in-bounds` and `network-buffer-lifetime`, by the caller.
        unsafe { self.route_request(request, pending_requests) };
        self.notify_observer(|observer, _| observer.on_request_end());
    }

    unsafe fn route_request(self, request: AccessRequest, pending_requests: &mut PendingRequests) {
        let MemoryRegion { route, worker, owner_rank, .. } = self.region;
        // SAFETY: `address-in-bounds` and `network-buffer-lifetime`, by the caller. `owner_region` is the same memory.
        unsafe {
            match (route, request) {
                (Route::Mapped | Route::Instrumented, request) => self.execute_on_host(request),
                (Route::Remote(remote), request) => {
                    remote.start_request(*owner_rank, self.address, request, pending_requests)
                }
                (Route::Closed, _) => worker.job.unwind_or_exit(),
                // Waiters poll a signal in GPU memory, so there is nobody to wake.
                (Route::Gpu(_) | Route::Peer(..), AccessRequest::AddSignal { amount }) => {
                    let add = AccessRequest::new_scalar_atomic(AtomicOp::Add, amount, 0, None);
                    self.route_request(add, pending_requests)
                }
                (Route::Peer(_, owner_region), AccessRequest::Atomic { list, descriptor, old_values }) => {
                    // Waiting for the old values keeps later copies, which use the peer route, from overtaking this.
                    let mut discarded_values = vec![0; list.offsets.get_count() * list.element_size];
                    let old_values = Some(old_values.unwrap_or(discarded_values.as_mut_ptr()));
                    let target = owner_region.get_address(self.get_region_offset());
                    target.execute_request(AccessRequest::Atomic { list, descriptor, old_values })
                }
                (Route::Gpu(queue) | Route::Peer(queue, _), request) => {
                    self.abort_on_error(self.execute_on_gpu(queue, request))
                }
            }
        }
    }

    pub(super) fn abort_on_error(self, result: Result<()>) {
        self.region.worker.job.unwrap_or_abort(self.region.worker.rank, result)
    }
}
