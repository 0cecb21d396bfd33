//! An event count: lets threads of any process on a node sleep until a lock-free condition may have changed.
//!
//! A waiter registers, fences, and checks its condition again. A notifier makes its change, fences, and checks for
//! waiters. At least one of the two therefore sees the other, and a notification costs no system call while no thread
//! sleeps. `wait::wait_until` is the only user of the waiter's side.

use super::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use super::sync::{AtomicU32, Futex, fence};

/// All-zero bytes are a valid event count with no waiters. The alignment prevents false sharing.
#[derive(Default)]
#[repr(C, align(128))]
pub struct EventCount {
    /// Incremented by each notification that finds a waiter.
    epoch: Futex,
    waiter_count: AtomicU32,
}

impl EventCount {
    /// Counts the calling thread as a waiter until the result is dropped.
    pub fn register_waiter(&self) -> WaiterRegistration<'_> {
        self.waiter_count.fetch_add(1, Relaxed);
        fence(SeqCst);
        WaiterRegistration(self)
    }

    /// Wakes all waiters, which then see this thread's earlier writes.
    #[inline]
    pub fn notify_all(&self) {
        fence(SeqCst);
        self.notify_all_after_fence();
    }

    /// Like `notify_all`, for a caller that has executed a `SeqCst` fence since its last write.
    #[inline]
    pub fn notify_all_after_fence(&self) {
        if self.waiter_count.load(Relaxed) != 0 {
            self.epoch.0.fetch_add(1, Release);
            self.epoch.wake_all();
        }
    }
}

/// One thread's registration as a waiter.
pub struct WaiterRegistration<'a>(&'a EventCount);

impl WaiterRegistration<'_> {
    /// Call this before checking the condition, and pass the result to `sleep`.
    pub fn read_epoch(&self) -> u32 {
        self.0.epoch.0.load(Acquire)
    }

    /// Sleeps unless there has been a notification since `epoch` was read. It may return spuriously.
    pub fn sleep(&self, epoch: u32) {
        self.0.epoch.wait(epoch);
    }
}

impl Drop for WaiterRegistration<'_> {
    fn drop(&mut self) {
        self.0.waiter_count.fetch_sub(1, Relaxed);
    }
}
