//! The batch timer: a background thread sends each batch of small messages that its producers leave open.
//!
//! Producers append to batches under a lock of their own, and usually send them themselves. The timer thread bounds
//! the latency of the remaining batches. It parks while no batch is open. The producer that next opens a batch wakes
//! it, and it then waits for the idle timeout before sending, so that the batch can grow. Opening a batch costs a
//! system call only if the timer thread is parked, and appending to an open batch does not involve the timer.
//!
//! No wake-up is lost, because both sides hold the producers' lock. The timer thread checks for batches and calls
//! `mark_parked` in one critical section, and a producer opens a batch and calls `notify_change` in another. Either the
//! timer thread sees the batch, or the producer sees that the thread is parked.
//!
//! `tests/loom.rs` models this file. Its users are the transport's progress thread and the RPC caller's flusher thread.

use std::time::Duration;

use crate::util::sync::AtomicBool;
use crate::util::sync::Ordering::{Relaxed, SeqCst};

/// The event that the timer thread blocks on. A notification stays pending until a `wait` consumes it.
pub trait WakeEvent {
    /// Other sources that end a wait, such as sockets. The default value is the empty set.
    type PollSet: Default;

    fn notify(&self);

    /// Blocks until the event is notified, a member of `poll_set` is ready, or `timeout` expires. Returns whether it
    /// consumed a notification.
    fn wait(&self, poll_set: Self::PollSet, timeout: Option<Duration>) -> bool;
}

/// What the timer thread does after an attempt to send batches.
pub enum TimerAction<PollSet> {
    /// Blocks until `notify_change` is called or a member of the poll set is ready. The callback that returns this must
    /// have called `mark_parked`.
    Park(PollSet),
    /// Tries again after this interval. Producers do not wake the thread in the meantime.
    Sleep(Duration),
    /// Tries again immediately.
    Retry,
}

pub struct BatchTimer<Event> {
    wake_event: Event,
    /// How long a batch that woke the timer thread stays open for more messages.
    idle_timeout: Duration,
    is_parked: AtomicBool,
    /// The argument of the latest `notify_change`.
    has_new_batch: AtomicBool,
    is_stopped: AtomicBool,
}

impl<Event: WakeEvent> BatchTimer<Event> {
    pub fn new(wake_event: Event, idle_timeout: Duration) -> Self {
        Self {
            wake_event,
            idle_timeout,
            is_parked: AtomicBool::new(false),
            has_new_batch: AtomicBool::new(false),
            is_stopped: AtomicBool::new(false),
        }
    }

    /// Announces that the timer thread may park. It must hold the producers' lock, under which it checked for batches.
    pub fn mark_parked(&self) {
        self.is_parked.store(true, SeqCst);
    }

    /// Wakes the timer thread if it is parked. It tries to send after the idle timeout if `has_new_batch`, and
    /// immediately otherwise. The caller must hold the producers' lock.
    #[inline]
    pub fn notify_change(&self, has_new_batch: bool) {
        self.has_new_batch.store(has_new_batch, Relaxed);
        if self.is_parked.load(SeqCst) && self.is_parked.swap(false, SeqCst) {
            self.wake_thread();
        }
    }

    /// Ends the timer thread's current or next wait, whether or not it is parked.
    pub fn wake_thread(&self) {
        self.wake_event.notify();
    }

    /// Makes `run_loop` return. Batches that are still open are not sent.
    pub fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.wake_thread();
    }

    /// Runs the timer thread until `stop` is called. `send_batches` sends the open batches and selects the next action.
    /// `on_idle_timeout_start` is called before each wait for the idle timeout.
    pub fn run_loop(
        &self,
        mut send_batches: impl FnMut() -> TimerAction<Event::PollSet>,
        mut on_idle_timeout_start: impl FnMut(),
    ) {
        while !self.is_stopped.load(SeqCst) {
            match send_batches() {
                TimerAction::Park(poll_set) => {
                    let was_notified = self.wake_event.wait(poll_set, None);
                    self.is_parked.store(false, SeqCst);
                    if was_notified && self.has_new_batch.swap(false, Relaxed) {
                        on_idle_timeout_start();
                        self.sleep(self.idle_timeout);
                    }
                }
                TimerAction::Sleep(interval) => self.sleep(interval),
                TimerAction::Retry => self.is_parked.store(false, SeqCst),
            }
        }
    }

    /// Sleeps for `duration`, or until `wake_thread` is called.
    fn sleep(&self, duration: Duration) {
        self.wake_event.wait(Event::PollSet::default(), Some(duration));
    }
}
