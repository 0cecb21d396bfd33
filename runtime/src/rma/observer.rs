//! The hook through which the race checker, statistics and tracing observe accesses. A region (one rank's part of an
//! allocation) has no observer unless one of them is enabled.

use super::{AccessRequest, GlobalAddress};

pub trait AccessObserver: Send + Sync {
    fn on_request_start(&self, address: GlobalAddress, request: &AccessRequest);
    /// The calling thread's last request has returned.
    fn on_request_end(&self);
    /// This rank's earlier accesses happen before those of any rank that later calls `on_acquire` for `address`.
    fn on_release(&self, address: GlobalAddress);
    /// This rank has synchronized through `address`, for example by reading a raised signal.
    fn on_acquire(&self, address: GlobalAddress);
    /// This rank's writes to the owner of `address` happen before its next release.
    fn on_fence(&self, address: GlobalAddress);
}

impl GlobalAddress<'_> {
    /// Reports an access that is about to bypass `start_request`. `build_request` gives the equivalent request.
    #[inline(always)]
    pub(super) fn report_fast_path_request(self, build_request: fn() -> AccessRequest<'static>) {
        #[cold]
        #[inline(never)]
        fn report_request(address: GlobalAddress, build_request: fn() -> AccessRequest<'static>) {
            address.notify_observer(|observer, address| {
                observer.on_request_start(address, &build_request());
                observer.on_request_end();
            })
        }
        if self.region.observer.is_some() {
            report_request(self, build_request)
        }
    }

    /// Calls `notify` with the region's observer and this address, if there is an observer.
    #[inline]
    pub fn notify_observer(self, notify: impl FnOnce(&dyn AccessObserver, GlobalAddress)) {
        if let Some(observer) = &self.region.observer {
            notify(&**observer, self)
        }
    }
}
