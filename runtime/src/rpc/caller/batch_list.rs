//! The list of a caller's lanes that have an open batch of requests, and the timer that bounds how long they stay open.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. A *batch* is requests that are held so that they
//! share one write, and it is *open* until it is sent. The *flusher* thread sends those that no caller has sent.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::util::batch_timer::{BatchTimer, TimerAction, WakeEvent};
use crate::util::sync::lock;

/// How long a batch stays open for more requests.
const BATCH_IDLE_TIMEOUT: Duration = Duration::from_micros(500);

/// The event on which the flusher thread blocks. A parked thread waits on a futex without a timeout, which the watchdog
/// recognises as blocked.
#[derive(Default)]
struct CondvarEvent {
    is_notified: Mutex<bool>,
    condvar: Condvar,
}

impl WakeEvent for CondvarEvent {
    type PollSet = ();

    fn notify(&self) {
        *lock(&self.is_notified) = true;
        self.condvar.notify_one();
    }

    fn wait(&self, _poll_set: (), timeout: Option<Duration>) -> bool {
        let guard = lock(&self.is_notified);
        let should_wait = |is_notified: &mut bool| !*is_notified;
        let mut is_notified = match timeout {
            Some(timeout) => {
                self.condvar.wait_timeout_while(guard, timeout, should_wait).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.condvar.wait_while(guard, should_wait).unwrap_or_else(PoisonError::into_inner),
        };
        std::mem::take(&mut *is_notified)
    }
}

pub struct BatchList {
    /// The lanes that may have an open batch. This mutex is the producers' lock of `timer`.
    lane_indices: Mutex<Vec<usize>>,
    /// Lets a waiting thread skip the lock while the list is empty.
    has_batches: AtomicBool,
    timer: BatchTimer<CondvarEvent>,
}

impl BatchList {
    pub fn new() -> Self {
        Self {
            lane_indices: Mutex::default(),
            has_batches: AtomicBool::new(false),
            timer: BatchTimer::new(CondvarEvent::default(), BATCH_IDLE_TIMEOUT),
        }
    }

    /// Records that the lane at `lane_index` has an open batch.
    pub fn insert_lane(&self, lane_index: usize) {
        let mut lane_indices = lock(&self.lane_indices);
        if !lane_indices.contains(&lane_index) {
            lane_indices.push(lane_index);
        }
        self.has_batches.store(true, Relaxed);
        // `true` reports a new batch, so the flusher waits for the idle timeout before it sends.
        self.timer.notify_change(true);
    }

    /// Empties the list and returns its lanes, unless it is empty or another thread is doing the same.
    #[inline]
    pub fn take_lanes(&self) -> Option<Vec<usize>> {
        if !self.has_batches.load(Relaxed) || !self.has_batches.swap(false, Relaxed) {
            return None;
        }
        Some(std::mem::take(&mut lock(&self.lane_indices)))
    }

    /// Runs the flusher thread until `stop_flusher` is called. It calls `send_batches` once per idle timeout, and parks
    /// only after it finds the list empty, so a steady stream of batches costs the callers no system call.
    pub fn run_flusher(&self, send_batches: impl Fn()) {
        let send_or_park = || {
            let lane_indices = lock(&self.lane_indices);
            if lane_indices.is_empty() {
                self.timer.mark_parked();
                return TimerAction::Park(());
            }
            drop(lane_indices);
            send_batches();
            TimerAction::Sleep(BATCH_IDLE_TIMEOUT)
        };
        self.timer.run_loop(send_or_park, || {});
    }

    pub fn stop_flusher(&self) {
        self.timer.stop();
    }
}
