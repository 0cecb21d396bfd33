//! The atomics and the futex that the wait protocols are built on, and the helpers that lock a mutex.
//!
//! `tests/loom.rs` replaces this module with loom's primitives, so that it can model-check those protocols.

pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use rustix::thread::futex;

/// A put of a whole array element can overwrite a `Signal` counter in it without a notification. The timeout lets a
/// thread that waits on that counter detect the change.
const FUTEX_WAIT_TIMEOUT: futex::Timespec = futex::Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// A word that threads can sleep on, in any process that maps it.
#[derive(Default)]
#[repr(transparent)]
pub struct Futex(pub AtomicU32);

impl Futex {
    /// Sleeps if the word equals `expected`. It may return spuriously.
    pub fn wait(&self, expected: u32) {
        let _ = futex::wait(&self.0, futex::Flags::empty(), expected, Some(&FUTEX_WAIT_TIMEOUT));
    }

    pub fn wake_all(&self) {
        let _ = futex::wake(&self.0, futex::Flags::empty(), i32::MAX as u32);
    }
}

/// Locks `mutex`, and ignores poisoning. A panic under one of the runtime's locks either comes from a user's
/// deserializer or has ended the job, and the protected data is still needed to handle it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like `lock`, but returns `None` if `mutex` is already locked.
pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
