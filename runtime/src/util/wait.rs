//! The runtime's wait loop: spin, then yield while no other thread needs the core, then sleep.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use super::event_count::EventCount;

/// A busy wait checks its elapsed time once in this many polls.
const POLLS_PER_CLOCK_READ: usize = 128;
/// About the cost of sleeping and being woken, so spinning at most doubles the cost of a wait.
pub const SPIN_DURATION: Duration = Duration::from_micros(100);
/// A core that sleeps loses its caches. Yielding through the waits of an unbalanced time step keeps them, and costs
/// nothing while no other thread is runnable on the core.
pub const YIELD_DURATION: Duration = Duration::from_millis(25);
/// A yield that takes longer than this gave the core to a compute-bound thread.
const CONTENDED_YIELD_THRESHOLD: Duration = Duration::from_micros(700);
/// How long a thread avoids yielding after such a yield.
const CONTENTION_COOLDOWN: Duration = Duration::from_millis(250);
/// With `Wakeup::Timer`, a thread yields for this long and then sleeps for increasing intervals.
const TIMER_YIELD_DURATION: Duration = Duration::from_millis(1);
const MAX_TIMER_INTERVAL: Duration = Duration::from_millis(2);

/// The result of checking a wait's condition once.
#[derive(Clone, Copy, PartialEq)]
pub enum PollResult {
    Ready,
    /// The condition is false, but the poll did useful work, so more is likely to follow soon.
    Progressed,
    Idle,
}

impl PollResult {
    #[inline]
    pub fn from_ready(is_ready: bool) -> Self {
        if is_ready { Self::Ready } else { Self::Idle }
    }
}

/// What wakes a sleeping waiter.
#[derive(Clone, Copy)]
pub enum Wakeup<'a> {
    /// Whoever makes the condition true notifies this event count afterwards.
    Event(&'a EventCount),
    /// Nothing notifies the waiter, as when a GPU makes the condition true, so it polls with backoff.
    Timer,
}

/// Returns once `poll` reports `Ready`. The thread sleeps after `busy_duration` without progress.
///
/// The argument of `poll` is true while the thread is busy-waiting, that is, if it will poll again without sleeping.
#[inline]
pub fn wait_until(wakeup: Wakeup, busy_duration: Duration, mut poll: impl FnMut(bool) -> PollResult) {
    let mut idle_start_time = None;
    let mut is_busy_waiting = !busy_duration.is_zero();
    while is_busy_waiting {
        for _ in 0..POLLS_PER_CLOCK_READ {
            match poll(true) {
                PollResult::Ready => return,
                PollResult::Progressed => idle_start_time = None,
                PollResult::Idle => {}
            }
            std::hint::spin_loop();
        }
        is_busy_waiting = should_keep_polling(*idle_start_time.get_or_insert_with(Instant::now), busy_duration);
    }
    match wakeup {
        Wakeup::Event(event_count) => sleep_on_event_count(event_count, &mut || poll(false)),
        Wakeup::Timer => sleep_with_backoff(&mut || poll(false)),
    }
}

/// Polls `is_ready` with backoff, and returns whether it became true within `timeout`.
pub fn wait_with_timeout(timeout: Duration, mut is_ready: impl FnMut() -> bool) -> bool {
    let start_time = Instant::now();
    let mut was_ready = false;
    wait_until(Wakeup::Timer, Duration::ZERO, |_| {
        was_ready = is_ready();
        PollResult::from_ready(was_ready || start_time.elapsed() >= timeout)
    });
    was_ready
}

#[cold]
fn sleep_on_event_count(event_count: &EventCount, poll: &mut dyn FnMut() -> PollResult) {
    if poll() == PollResult::Ready {
        return;
    }
    let registration = event_count.register_waiter();
    loop {
        let epoch = registration.read_epoch();
        if poll() == PollResult::Ready {
            return;
        }
        registration.sleep(epoch);
    }
}

#[cold]
fn sleep_with_backoff(poll: &mut dyn FnMut() -> PollResult) {
    let mut idle_start_time = Instant::now();
    loop {
        match poll() {
            PollResult::Ready => return,
            PollResult::Progressed => idle_start_time = Instant::now(),
            PollResult::Idle => {
                let idle_time = idle_start_time.elapsed();
                if idle_time < TIMER_YIELD_DURATION {
                    thread::yield_now();
                } else {
                    // The interval adds at most 1/32 to the duration of the wait.
                    thread::sleep(MAX_TIMER_INTERVAL.min(idle_time / 32));
                }
            }
        }
    }
}

/// Whether a thread that has been idle since `idle_start_time` should continue to busy-wait. This may yield.
#[cold]
fn should_keep_polling(idle_start_time: Instant, busy_duration: Duration) -> bool {
    thread_local! {
        /// When another thread last took the core at a yield.
        static LAST_CONTENTION_TIME: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    let now = Instant::now();
    let idle_time = now - idle_start_time;
    if idle_time < SPIN_DURATION {
        return true;
    }
    // Yielding to a compute-bound thread costs its whole time slice, whereas a sleeping thread is woken at once.
    let is_contended = LAST_CONTENTION_TIME.get().is_some_and(|time| now - time < CONTENTION_COOLDOWN);
    if idle_time >= busy_duration || is_contended {
        return false;
    }
    thread::yield_now();
    if now.elapsed() > CONTENDED_YIELD_THRESHOLD {
        LAST_CONTENTION_TIME.set(Some(now));
    }
    true
}
