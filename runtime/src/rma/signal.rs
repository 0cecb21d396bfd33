//! The protocol of a signal in mapped memory: a counter whose increment publishes the writes before it.
//!
//! The loom tests compile this file, so it imports only from `util`.

use crate::util::event_count::EventCount;
use crate::util::sync::AtomicU64;
use crate::util::sync::Ordering::{Acquire, Release};

/// Adds `amount` to `counter`, and wakes the owner's threads that sleep on `owner_event_count`.
#[inline]
pub fn add_signal(counter: &AtomicU64, amount: u64, owner_event_count: &EventCount) {
    counter.fetch_add(amount, Release);
    owner_event_count.notify_all();
}

#[inline]
pub fn read_signal(counter: &AtomicU64) -> u64 {
    counter.load(Acquire)
}
