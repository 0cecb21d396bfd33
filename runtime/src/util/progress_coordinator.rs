//! Decides whether a rank's waiting threads or its progress thread poll the rank's links.
//!
//! While a waiting thread polls the links itself, the progress thread is on standby: it does not wait on the sockets,
//! because every packet would wake it, and only checks periodically whether the polling continues. Otherwise it runs a
//! `BatchTimer`, which parks on the sockets and sends the batches that are left in the links.
//!
//! A link is a rank's network connection to one peer, and it collects small messages (frames) into batches. The
//! endpoint owns all of a rank's links under one lock. The progress thread is the rank's background thread for them.

use std::time::Duration;

use super::batch_timer::WakeEvent;
use super::batch_timer::{BatchTimer, TimerAction};
use super::sync::AtomicBool;
use super::sync::Ordering::{Relaxed, SeqCst};

/// How often the progress thread checks, while on standby, whether a waiting thread still polls the links.
const STANDBY_CHECK_INTERVAL: Duration = Duration::from_micros(600);
/// How long a link's batch stays open for more frames.
const BATCH_IDLE_TIMEOUT: Duration = Duration::from_micros(200);

pub struct ProgressCoordinator<Event> {
    batch_timer: BatchTimer<Event>,
    /// Whether a waiting thread has polled the links since the progress thread last checked.
    is_polled_by_waiter: AtomicBool,
    /// Whether the progress thread is sleeping without waiting on the sockets.
    is_on_standby: AtomicBool,
}

impl<Event: WakeEvent> ProgressCoordinator<Event> {
    pub fn new(wake_event: Event) -> Self {
        Self {
            batch_timer: BatchTimer::new(wake_event, BATCH_IDLE_TIMEOUT),
            is_polled_by_waiter: AtomicBool::new(false),
            is_on_standby: AtomicBool::new(false),
        }
    }

    /// Makes `run_progress_loop` return.
    pub fn stop(&self) {
        self.batch_timer.stop();
    }

    /// Records that a waiting thread has polled the links. Unless it `keeps_polling`, it is about to sleep, so the
    /// progress thread must leave standby.
    pub fn record_waiter_progress(&self, keeps_polling: bool) {
        if keeps_polling {
            self.is_polled_by_waiter.store(true, Relaxed);
            return;
        }
        self.is_polled_by_waiter.store(false, SeqCst);
        if self.is_on_standby.load(SeqCst) && self.is_on_standby.swap(false, SeqCst) {
            self.batch_timer.wake_thread();
        }
    }

    /// Announces that the progress thread may park. It must hold the endpoint's lock.
    pub fn mark_parked(&self) {
        self.batch_timer.mark_parked();
    }

    /// Reports a new batch if `has_new_batch`, and otherwise a new socket or one whose send buffer is full. The caller
    /// must hold the endpoint's lock, which orders this call with `mark_parked`.
    pub fn notify_change(&self, has_new_batch: bool) {
        self.batch_timer.notify_change(has_new_batch);
    }

    /// Runs the progress thread until `stop` is called. `poll_links` polls the links and calls `mark_parked`. It
    /// returns the poll set to park on, or `None` if work remains.
    pub fn run_progress_loop(&self, mut poll_links: impl FnMut() -> Option<Event::PollSet>) {
        let enter_standby = || self.is_on_standby.store(true, SeqCst);
        let poll_unless_waiter_polls = || {
            // Standby is announced first, so that a waiter that stops polling after the check wakes this thread.
            enter_standby();
            if self.is_polled_by_waiter.swap(false, SeqCst) {
                return TimerAction::Sleep(STANDBY_CHECK_INTERVAL);
            }
            self.is_on_standby.store(false, SeqCst);
            match poll_links() {
                Some(poll_set) => TimerAction::Park(poll_set),
                None => TimerAction::Retry,
            }
        };
        self.batch_timer.run_loop(poll_unless_waiter_polls, enter_standby);
    }
}
