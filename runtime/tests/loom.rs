//! Loom models of the wait protocols. The modules are the shipped source files, compiled against loom's primitives.

#![allow(dead_code)] // The models use only part of each file.

#[path = "../src/util/batch_timer.rs"]
mod batch_timer;
#[path = "../src/util/event_count.rs"]
mod event_count;
#[path = "../src/sync/mcs_queue.rs"]
mod mcs_queue;
#[path = "../src/util/progress_coordinator.rs"]
mod progress_coordinator;
#[path = "../src/cuda/ring.rs"]
mod ring;
#[path = "../src/collective/shm_barrier.rs"]
mod shm_barrier;
#[path = "../src/rma/signal.rs"]
mod signal;
#[path = "../src/util/wait.rs"]
mod wait;

mod util {
    pub(crate) use crate::{event_count, sync};
}

/// Replaces the runtime's `util::sync`.
mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
    use loom::sync::{Condvar, Mutex};

    /// Models a futex without a timeout, so that a lost wake-up is a deadlock.
    #[derive(Default)]
    pub struct Futex(pub AtomicU32, Mutex<()>, Condvar);

    impl Futex {
        pub fn wait(&self, expected_value: u32) {
            let guard = self.1.lock().unwrap();
            if self.0.load(Ordering::Relaxed) == expected_value {
                drop(self.2.wait(guard));
            }
        }

        pub fn wake_all(&self) {
            let _guard = self.1.lock().unwrap();
            self.2.notify_all();
        }
    }
}

use std::sync::Arc;
use std::time::Duration;

use loom::sync::{Condvar, Mutex};

use batch_timer::WakeEvent;
use batch_timer::{BatchTimer, TimerAction};
use event_count::EventCount;
use mcs_queue::{McsNodeField, McsQueue};
use progress_coordinator::ProgressCoordinator;
use shm_barrier::{BarrierSlots, ShmBarrier};
use sync::AtomicU64;
use sync::Ordering::{AcqRel, Acquire, Relaxed, Release};
use wait::{PollResult, Wakeup};

const MAX_RANK_COUNT: usize = 3;

/// The memory that the modelled ranks share.
#[derive(Default)]
struct SharedState {
    event_count: EventCount,
    barrier_slots: [BarrierSlots; MAX_RANK_COUNT],
    /// A signal, or the tail pointer of a lock.
    counter: AtomicU64,
    /// Values whose visibility the protocol under test must ensure.
    data: [AtomicU64; MAX_RANK_COUNT],
    lock_nodes: [[AtomicU64; 2]; MAX_RANK_COUNT],
}

/// Waits without spinning, which loom cannot model.
fn wait_until(event_count: &EventCount, mut is_ready: impl FnMut() -> bool) {
    wait::wait_until(Wakeup::Event(event_count), Duration::ZERO, |_| PollResult::from_ready(is_ready()));
}

/// Explores the executions of `model` that have up to `preemption_bound` preemptions.
fn check_model(preemption_bound: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemption_bound);
    builder.check(model);
}

/// Checks a model in which each of `rank_count` threads calls `run_rank(state, rank)`.
fn check_ranks(
    rank_count: usize,
    preemption_bound: usize,
    run_rank: impl Fn(&SharedState, usize) + Copy + Send + Sync + 'static,
) {
    check_model(preemption_bound, move || {
        let state = Arc::new(SharedState::default());
        let mut threads = Vec::new();
        for rank in 1..rank_count {
            let state = state.clone();
            threads.push(loom::thread::spawn(move || run_rank(&state, rank)));
        }
        run_rank(&state, 0);
        for thread in threads {
            thread.join().unwrap();
        }
    });
}

/// Checks that in every round each rank sees every peer's tag, word and earlier write.
fn check_barriers(rank_count: usize, round_count: u64, preemption_bound: usize) {
    check_ranks(rank_count, preemption_bound, move |state, rank| {
        for round in 1..=round_count {
            let barrier = ShmBarrier { slots: &state.barrier_slots[..rank_count], round };
            let tag = 8 * round;
            let compute_word = |rank| 10 * round + rank as u64;
            state.data[rank].store(round, Relaxed);
            if !barrier.arrive(rank, tag, compute_word(rank), &state.event_count) {
                let mut arrived_count = 0;
                wait_until(&state.event_count, || barrier.is_complete(&mut arrived_count));
            }
            for peer in (0..rank_count).filter(|&peer| peer != rank) {
                assert_eq!(barrier.get_tag(peer), tag);
                assert_eq!(barrier.get_word(peer), compute_word(peer));
                assert!(state.data[peer].load(Relaxed) >= round);
            }
        }
    });
}

#[test]
fn two_ranks_reuse_their_barrier_slots() {
    check_barriers(2, 3, 2);
}

#[test]
fn the_last_of_three_ranks_wakes_the_others() {
    check_barriers(3, 1, 2);
}

#[test]
fn a_signal_publishes_the_data_of_every_sender() {
    check_ranks(3, 3, |state, rank| {
        if rank > 0 {
            state.data[rank].store(7, Relaxed);
            signal::add_signal(&state.counter, 1, &state.event_count);
            return;
        }
        wait_until(&state.event_count, || signal::read_signal(&state.counter) >= 2);
        assert_eq!([1, 2].map(|sender| state.data[sender].load(Relaxed)), [7, 7]);
    });
}

#[test]
fn one_notification_wakes_every_waiter() {
    check_ranks(3, 3, |state, rank| {
        if rank == 0 {
            state.counter.store(1, Relaxed);
            state.event_count.notify_all();
            return;
        }
        wait_until(&state.event_count, || state.counter.load(Relaxed) == 1);
        assert_eq!(state.counter.load(Relaxed), 1);
    });
}

/// The second thread models a GPU warp, which reuses a ring of one slot.
#[test]
fn the_request_ring_serves_each_request_once_and_publishes_its_result() {
    use ring::{FIRST_SLOT, READY, RequestRing, SERVED, SLOT_WORDS, VALUES};

    check_model(2, || {
        let words: Arc<[AtomicU64]> = (0..FIRST_SLOT + SLOT_WORDS).map(|_| AtomicU64::new(0)).collect();
        let warp_words = words.clone();
        let warp = loom::thread::spawn(move || {
            for sequence_number in 0..2 {
                warp_words[FIRST_SLOT + VALUES].store(10 + sequence_number, Relaxed);
                warp_words[FIRST_SLOT + READY].store(sequence_number + 1, Release);
                while warp_words[SERVED].load(Acquire) <= sequence_number {
                    loom::thread::yield_now();
                }
                assert_eq!(warp_words[FIRST_SLOT + VALUES].load(Relaxed), 20 + 2 * sequence_number);
            }
        });
        let mut received_values = Vec::new();
        while received_values.len() < 2 {
            RequestRing(&words).process_ready_slots(|slots| {
                let [slot] = slots else { panic!("expected 1 ready slot, found {}", slots.len()) };
                received_values.push(slot.load_word(VALUES));
                slot.store_result(0, 2 * slot.load_word(VALUES));
            });
            loom::thread::yield_now();
        }
        warp.join().unwrap();
        assert_eq!(received_values, [10, 11]);
    });
}

impl SharedState {
    /// Node numbers start at 1, because a tail pointer of 0 means that the lock is free.
    fn get_node_field(&self, node: u64, field: McsNodeField) -> &AtomicU64 {
        &self.lock_nodes[node as usize - 1][field as usize]
    }
}

/// A lock whose tail pointer is `counter`.
impl McsQueue for SharedState {
    fn swap_tail(&self, node: u64) -> u64 {
        self.counter.swap(node, AcqRel)
    }

    fn compare_exchange_tail(&self, expected: u64, node: u64) -> bool {
        self.counter.compare_exchange(expected, node, AcqRel, Acquire).is_ok()
    }

    fn add_signal(&self, node: u64, field: McsNodeField, amount: u64) {
        signal::add_signal(self.get_node_field(node, field), amount, &self.event_count)
    }

    fn reset_signal(&self, node: u64, field: McsNodeField) {
        self.get_node_field(node, field).store(0, Relaxed)
    }

    fn wait_for_signal(&self, node: u64, field: McsNodeField, min_count: u64) -> u64 {
        let mut count = 0;
        wait_until(&self.event_count, || {
            count = signal::read_signal(self.get_node_field(node, field));
            count >= min_count
        });
        count
    }
}

/// Checks that the lock's holder is the only one and sees the previous holder's writes. Returns the number of earlier
/// critical sections.
fn run_critical_section(state: &SharedState) -> u64 {
    let previous_count = state.data[0].load(Relaxed);
    state.data[0].store(previous_count + 1, Relaxed);
    assert_eq!(state.data[1].fetch_add(1, Relaxed), previous_count);
    previous_count
}

#[test]
fn a_lock_has_one_holder_at_a_time() {
    for (rank_count, acquisition_count) in [(2, 2), (3, 1)] {
        check_ranks(rank_count, 2, move |state, rank| {
            let node = rank as u64 + 1;
            for _ in 0..acquisition_count {
                if rank > 0 || !state.try_acquire(node) {
                    state.acquire(node);
                }
                run_critical_section(state);
                state.release(node);
            }
        });
    }
}

#[test]
fn a_holder_that_reacquires_is_queued_behind_a_waiter() {
    check_ranks(2, 3, |state, rank| {
        let node = rank as u64 + 1;
        state.acquire(node);
        let previous_count = run_critical_section(state);
        let has_waiter = state.counter.load(Relaxed) != node;
        state.release(node);
        if rank == 0 {
            state.acquire(node);
            assert!(run_critical_section(state) == previous_count + 2 || !has_waiter);
            state.release(node);
        }
    });
}

/// A `WakeEvent` whose timeouts expire immediately. A wait without a timeout blocks, so a lost wake-up is a deadlock.
#[derive(Default)]
struct MockWakeEvent {
    is_notified: Mutex<bool>,
    condvar: Condvar,
}

impl WakeEvent for MockWakeEvent {
    type PollSet = ();

    fn notify(&self) {
        *self.is_notified.lock().unwrap() = true;
        self.condvar.notify_all();
    }

    fn wait(&self, _poll_set: (), timeout: Option<Duration>) -> bool {
        let mut is_notified = self.is_notified.lock().unwrap();
        while !*is_notified && timeout.is_none() {
            is_notified = self.condvar.wait(is_notified).unwrap();
        }
        std::mem::take(&mut *is_notified)
    }
}

/// A batch that only the timer thread sends. Its mutex is the producers' lock.
#[derive(Default)]
struct MockBatch {
    is_open: Mutex<bool>,
    sent_condvar: Condvar,
}

impl MockBatch {
    /// Opens the batch, calls `notify_timer` under the lock, and waits until the batch has been sent.
    fn open_and_wait_until_sent(&self, notify_timer: impl FnOnce()) {
        let mut is_open = self.is_open.lock().unwrap();
        *is_open = true;
        notify_timer();
        while *is_open {
            is_open = self.sent_condvar.wait(is_open).unwrap();
        }
    }
}

/// The producer makes no further call after opening a batch, whether or not it was polling the links before.
#[test]
fn the_progress_thread_sends_every_open_batch() {
    check_model(3, || {
        let coordinator = Arc::new(ProgressCoordinator::new(MockWakeEvent::default()));
        let batch = Arc::new(MockBatch::default());
        let progress_thread = loom::thread::spawn({
            let coordinator = coordinator.clone();
            let batch = batch.clone();
            move || {
                coordinator.run_progress_loop(|| {
                    let mut is_open = batch.is_open.lock().unwrap();
                    *is_open = false;
                    batch.sent_condvar.notify_all();
                    coordinator.mark_parked();
                    Some(())
                })
            }
        });
        for keeps_polling in [true, false] {
            coordinator.record_waiter_progress(keeps_polling);
            batch.open_and_wait_until_sent(|| coordinator.notify_change(true));
        }
        coordinator.stop();
        progress_thread.join().unwrap();
    });
}

/// The callback follows the RPC flusher thread, which sleeps after sending and parks only if it finds no open batch.
#[test]
fn the_flusher_thread_sends_every_open_batch() {
    const IDLE_TIMEOUT: Duration = Duration::from_micros(1);

    check_model(3, || {
        let timer = Arc::new(BatchTimer::new(MockWakeEvent::default(), IDLE_TIMEOUT));
        let batch = Arc::new(MockBatch::default());
        let flusher_thread = loom::thread::spawn({
            let timer = timer.clone();
            let batch = batch.clone();
            move || {
                let send_batches = || {
                    let is_open = batch.is_open.lock().unwrap();
                    if !*is_open {
                        timer.mark_parked();
                        return TimerAction::Park(());
                    }
                    drop(is_open);
                    *batch.is_open.lock().unwrap() = false;
                    batch.sent_condvar.notify_all();
                    TimerAction::Sleep(IDLE_TIMEOUT)
                };
                timer.run_loop(send_batches, || {});
            }
        });
        for _ in 0..3 {
            batch.open_and_wait_until_sent(|| timer.notify_change(true));
        }
        timer.stop();
        flusher_thread.join().unwrap();
    });
}
