//! Fair distributed locks, which any thread of any rank can acquire. `mcs_queue.rs` has the protocol; this file
//! provides its memory, and allocates a queue node for each acquisition.
//!
//! Here a *node* is an entry in a lock's queue of waiters, not a machine. It consists of *signals*: counters that any
//! rank can increment and their owner can wait on. A *slot* is the index of a node among those of its rank.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use rustc_hash::FxBuildHasher;

use super::mcs_queue::{McsNodeField, McsQueue};
use crate::array::{Element, Layout, Segment, SharedArray, Signal};
use crate::error::Result;
use crate::memory::Device;
use crate::rank::Rank;
use crate::util::call_context::record_caller;
use crate::util::sync::lock;

/// A rank has a node for each lock, and this many more for threads that wait for the same lock.
const SPARE_NODE_COUNT: usize = 1024;
/// The limit on a rank's nodes, which then take 1 MiB.
const MAX_NODE_COUNT: usize = 1 << 16;
/// One for each `McsNodeField`.
const SIGNALS_PER_NODE: usize = 2;

/// Allocates the slots of a rank's queue nodes.
#[derive(Default)]
struct McsNodePool {
    /// The slots below this have been used. Each is in use or in `free_slots`.
    created_count: usize,
    free_slots: Vec<usize>,
    /// The lock index and the thread of each slot in use, to detect recursive locking.
    active_requests: HashSet<(usize, ThreadId), FxBuildHasher>,
}

impl McsNodePool {
    fn allocate_slot(&mut self) -> usize {
        if let Some(slot) = self.free_slots.pop() {
            return slot;
        }
        self.created_count += 1;
        self.created_count - 1
    }
}

/// An array of fair locks, such as one for each bucket of a table. Ranks acquire a lock in the order of their requests.
///
/// A thread that acquires a lock sees every write that the previous holder's rank made before releasing it.
pub struct Locks {
    /// For each lock, the ID of the last node in its queue, or 0 if the lock is free.
    tails: SharedArray<u64>,
    node_signals: Segment<Signal>,
    node_pool: Mutex<McsNodePool>,
}

/// Holds a lock. Dropping it completes the rank's writes, and releases the lock.
#[must_use = "the lock is released when this is dropped"]
pub struct Guard<'a> {
    request: LockRequest<'a>,
    /// The node pool records which thread holds the lock.
    not_send: PhantomData<*const ()>,
}

/// One thread's use of one of its rank's nodes for one lock. Dropping it frees the node.
struct LockRequest<'a> {
    locks: &'a Locks,
    tail: Element<'a, u64>,
    lock_index: usize,
    node_slot: usize,
}

impl LockRequest<'_> {
    /// Encodes the node's rank and slot as `1 + rank + slot * rank_count`, because 0 means no node.
    fn get_node_id(&self) -> u64 {
        let window = &self.locks.node_signals.window;
        (1 + window.local_index + self.node_slot * window.regions.len()) as u64
    }

    fn get_signal(&self, node_id: u64, field: McsNodeField) -> Element<'_, Signal> {
        let rank_count = self.locks.node_signals.window.regions.len();
        let node_index = node_id as usize - 1;
        let slot = node_index / rank_count;
        self.locks.node_signals.at(node_index % rank_count, SIGNALS_PER_NODE * slot + field as usize)
    }
}

impl Drop for LockRequest<'_> {
    fn drop(&mut self) {
        let mut pool = lock(&self.locks.node_pool);
        pool.active_requests.remove(&(self.lock_index, thread::current().id()));
        pool.free_slots.push(self.node_slot);
    }
}

impl McsQueue for LockRequest<'_> {
    fn swap_tail(&self, node_id: u64) -> u64 {
        self.tail.swap(node_id)
    }

    fn compare_exchange_tail(&self, expected: u64, node_id: u64) -> bool {
        self.tail.compare_exchange(expected, node_id).is_ok()
    }

    fn add_signal(&self, node_id: u64, field: McsNodeField, amount: u64) {
        self.get_signal(node_id, field).as_counter().add_signal(amount)
    }

    fn reset_signal(&self, node_id: u64, field: McsNodeField) {
        self.get_signal(node_id, field).put(Signal::default())
    }

    fn wait_for_signal(&self, node_id: u64, field: McsNodeField, min_count: u64) -> u64 {
        self.get_signal(node_id, field).wait_with_reason(min_count, "a wait for a lock")
    }
}

impl<'a> Guard<'a> {
    /// `request` must have acquired its lock.
    fn from_request(request: LockRequest<'a>) -> Self {
        request.tail.get_address().notify_observer(|observer, address| observer.on_acquire(address));
        Self { request, not_send: PhantomData }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let request = &self.request;
        let release = || {
            request.locks.node_signals.window.complete_writes();
            request.tail.get_address().notify_observer(|observer, address| observer.on_release(address));
            request.release(request.get_node_id());
        };
        if thread::panicking() {
            // If the job has failed, a wait unwinds. A second unwind out of this drop would abort the process.
            drop(catch_unwind(AssertUnwindSafe(release)));
        } else {
            release();
        }
    }
}

impl Locks {
    /// Creates `count` locks, distributed cyclically over the ranks. Each rank uses 16 bytes for each lock, up to 1
    /// MiB. Collective.
    ///
    /// # Errors
    ///
    /// The same on every rank, if the memory does not fit.
    #[track_caller]
    pub fn new(rank: &Rank, count: usize) -> Result<Self> {
        let tails = SharedArray::new(rank, count, Layout::Cyclic(1), Device::Host)?;
        let node_count = (count + SPARE_NODE_COUNT).min(MAX_NODE_COUNT);
        let node_signals = Segment::allocate_internal(rank, SIGNALS_PER_NODE * node_count)?;
        Ok(Self { tails, node_signals, node_pool: Mutex::default() })
    }

    /// Waits for the lock at `index`, and acquires it. One-sided.
    ///
    /// # Panics
    ///
    /// If `index` is out of range, if this thread already holds the lock, or if the rank holds 65,536 of these locks.
    #[track_caller]
    pub fn lock(&self, index: usize) -> Guard<'_> {
        let Some(request) = self.create_request(index) else {
            panic!("this thread already holds lock {index}, so acquiring it again would deadlock")
        };
        request.acquire(request.get_node_id());
        Guard::from_request(request)
    }

    /// Acquires the lock at `index` if it is free, and otherwise returns `None`. Panics if `index` is out of range.
    /// One-sided.
    #[track_caller]
    pub fn try_lock(&self, index: usize) -> Option<Guard<'_>> {
        let request = self.create_request(index)?;
        if !request.try_acquire(request.get_node_id()) {
            return None;
        }
        Some(Guard::from_request(request))
    }

    /// Allocates a node for the lock at `index`. Returns `None` if this thread already has one for that lock.
    #[track_caller]
    fn create_request(&self, index: usize) -> Option<LockRequest<'_>> {
        record_caller();
        let tail = self.tails.at(index);
        let node_count = self.node_signals.len_of(self.node_signals.window.local_index) / SIGNALS_PER_NODE;
        let mut pool = lock(&self.node_pool);
        assert!(
            pool.created_count - pool.free_slots.len() < node_count,
            "a rank can hold or wait for at most {node_count} of these locks at once"
        );
        if !pool.active_requests.insert((index, thread::current().id())) {
            return None;
        }
        Some(LockRequest { locks: self, tail, lock_index: index, node_slot: pool.allocate_slot() })
    }
}

/// One fair lock. See [`Locks`].
///
/// ```
/// farside::run(3, |rank| {
///     let lock = farside::Lock::new(rank)?;
///     let total = farside::shared!(rank, u64)?;
///     {
///         let _guard = lock.lock();
///         total.put(total.get() + 1);
///     }
///     rank.barrier();
///     assert_eq!(total.get(), 3);
///     Ok(())
/// })
/// .unwrap();
/// ```
pub struct Lock(Locks);

impl Lock {
    /// Creates the lock. It fails as [`Locks::new`] does. Collective.
    #[track_caller]
    pub fn new(rank: &Rank) -> Result<Self> {
        Locks::new(rank, 1).map(Self)
    }

    /// Waits for the lock, and acquires it. Panics if this thread already holds it. One-sided.
    #[track_caller]
    pub fn lock(&self) -> Guard<'_> {
        self.0.lock(0)
    }

    /// Acquires the lock if it is free. One-sided.
    #[track_caller]
    pub fn try_lock(&self) -> Option<Guard<'_>> {
        self.0.try_lock(0)
    }
}
