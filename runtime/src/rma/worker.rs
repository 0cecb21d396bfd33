//! A rank's communication context, like a UCX worker: it progresses the rank's network during waits, and completes the
//! rank's outstanding writes at a flush. All threads of the rank share it.
//!
//! The endpoint is the rank's network state, and a link is its connection to one peer. A region is one rank's part of a
//! shared allocation.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::sparse_messages::SparseMessageStore;
use crate::job::{Job, WaitObserver, Waiter};
use crate::transport::Endpoint;
use crate::util::call_context::WaitReason;
use crate::util::event_count::EventCount;
use crate::util::sync::lock;
use crate::util::wait::{PollResult, Wakeup};

/// Takes part in each of a rank's flushes.
pub trait FlushHandler: Send + Sync {
    /// Sends the writes that the handler has buffered, and waits for them.
    fn complete_writes(&self) {}

    /// Is called last, when all of the rank's writes are complete.
    fn on_writes_completed(&self) {}
}

pub struct Worker {
    pub job: Arc<Job>,
    /// The rank's number in the job.
    pub rank: usize,
    pub waiter: Waiter,
    /// Set when the job opens its network.
    endpoint: OnceLock<Arc<Endpoint>>,
    pub sparse_messages: Arc<SparseMessageStore>,
    /// Until this is set, every write is complete when it returns, so a flush is one load.
    may_have_pending_writes: AtomicBool,
    /// Whether the rank reaches some region on its own node through a link. Its writes to that owner then take two
    /// paths.
    pub has_intranode_links: AtomicBool,
    /// The number of background transfers plus flush handlers.
    registration_count: AtomicUsize,
    background_transfer_count: AtomicUsize,
    flush_handlers: Mutex<Vec<Arc<dyn FlushHandler>>>,
    /// Shared by the process's workers, because any of their regions may point into it.
    retained_memory: Arc<Mutex<Vec<Box<dyn Send>>>>,
}

impl Worker {
    /// Creates a worker for each of this process's ranks.
    pub fn create_all(job: &Arc<Job>, wait_observer: Arc<dyn WaitObserver>) -> Vec<Arc<Self>> {
        let retained_memory = Arc::default();
        let create_worker = |rank| {
            Arc::new(Self {
                job: job.clone(),
                rank,
                waiter: Waiter::new(job.clone(), rank, wait_observer.clone()),
                endpoint: OnceLock::new(),
                sparse_messages: Arc::default(),
                may_have_pending_writes: AtomicBool::new(false),
                has_intranode_links: AtomicBool::new(false),
                registration_count: AtomicUsize::new(0),
                background_transfer_count: AtomicUsize::new(0),
                flush_handlers: Mutex::default(),
                retained_memory: Arc::clone(&retained_memory),
            })
        };
        job.process_ranks.0.clone().map(create_worker).collect()
    }

    pub fn set_endpoint(&self, endpoint: Arc<Endpoint>) {
        self.may_have_pending_writes.store(true, Relaxed);
        assert!(self.endpoint.set(endpoint).is_ok(), "a job opens its network once");
    }

    #[inline]
    pub fn get_endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.endpoint.get()
    }

    /// The rank's endpoint, if it has a link. Until then there is nothing to progress or flush.
    #[inline]
    pub fn get_connected_endpoint(&self) -> Option<&Endpoint> {
        let endpoint = &**self.endpoint.get()?;
        endpoint.has_links().then_some(endpoint)
    }

    /// The event count that the rank's signals and network events notify.
    #[inline]
    pub fn get_event_count(&self) -> &EventCount {
        self.job.get_rank_event_count(self.rank)
    }

    /// Keeps `memory` alive for as long as any region of this process exists.
    pub fn retain_memory(&self, memory: impl Send + 'static) {
        lock(&self.retained_memory).push(Box::new(memory));
    }

    /// Progresses the network until `is_ready` returns true. Whoever makes it true must then notify `event_count`.
    /// Unwinds or exits if the job fails.
    #[inline]
    pub fn wait_until(&self, reason: WaitReason, event_count: &EventCount, is_ready: impl FnMut() -> bool) {
        self.wait_with_busy_duration(reason, event_count, self.waiter.get_default_busy_duration(), is_ready);
    }

    /// Like `wait_until`, but sleeps after `busy_duration` without network traffic.
    #[inline]
    pub fn wait_with_busy_duration(
        &self,
        reason: WaitReason,
        event_count: &EventCount,
        busy_duration: Duration,
        mut is_ready: impl FnMut() -> bool,
    ) {
        if is_ready() {
            return;
        }
        let endpoint = self.get_connected_endpoint();
        self.waiter.wait_until(reason, Wakeup::Event(event_count), busy_duration, move |is_busy_waiting| {
            Endpoint::progress_and_poll(endpoint, is_busy_waiting, &mut is_ready)
        });
    }

    /// Like `wait_until`, for a condition that a GPU makes true without any notification.
    #[cold]
    pub fn poll_until(&self, reason: WaitReason, is_ready: &mut dyn FnMut() -> bool) {
        self.waiter.wait_until(reason, Wakeup::Timer, Duration::ZERO, |_| PollResult::from_ready(is_ready()));
        // A failure releases the GPU's waits by raising their signals, so the condition alone proves nothing.
        if self.job.has_failed() {
            self.job.unwind_or_exit();
        }
    }

    /// Makes flushes wait until the result is dropped.
    pub fn register_background_transfer(self: &Arc<Self>) -> FlushRegistration {
        self.background_transfer_count.fetch_add(1, Relaxed);
        FlushRegistration::new(self, None)
    }

    /// Makes flushes call `handler` until the result is dropped.
    pub fn register_flush_handler(self: &Arc<Self>, handler: Arc<dyn FlushHandler>) -> FlushRegistration {
        lock(&self.flush_handlers).push(handler.clone());
        FlushRegistration::new(self, Some(handler))
    }

    /// If this is false, `complete_writes` has nothing to do.
    #[inline]
    pub fn may_have_pending_writes(&self) -> bool {
        self.may_have_pending_writes.load(Relaxed)
    }

    /// Completes the rank's writes, other than plain stores.
    #[inline]
    pub fn complete_writes(&self) {
        if self.registration_count.load(Acquire) > 0 {
            self.complete_registered_writes();
        } else {
            self.flush_endpoint();
        }
    }

    #[inline]
    fn flush_endpoint(&self) {
        if let Some(endpoint) = self.get_connected_endpoint() {
            // `None` excludes no peer from the flush.
            endpoint.flush(None);
        }
    }

    #[cold]
    fn complete_registered_writes(&self) {
        let is_idle = || self.background_transfer_count.load(Acquire) == 0;
        self.wait_until(WaitReason::Operation("a flush"), self.get_event_count(), is_idle);
        // A handler may wait, so it runs outside the lock.
        let handlers = lock(&self.flush_handlers).clone();
        for handler in &handlers {
            handler.complete_writes();
        }
        self.flush_endpoint();
        for handler in &handlers {
            handler.on_writes_completed();
        }
    }
}

/// Registers a flush handler, or a background transfer if `handler` is `None`.
pub struct FlushRegistration {
    worker: Arc<Worker>,
    handler: Option<Arc<dyn FlushHandler>>,
}

impl FlushRegistration {
    fn new(worker: &Arc<Worker>, handler: Option<Arc<dyn FlushHandler>>) -> Self {
        worker.registration_count.fetch_add(1, Relaxed);
        worker.may_have_pending_writes.store(true, Relaxed);
        Self { worker: worker.clone(), handler }
    }
}

impl Drop for FlushRegistration {
    fn drop(&mut self) {
        let worker = &self.worker;
        if let Some(handler) = &self.handler {
            lock(&worker.flush_handlers).retain(|other| !Arc::ptr_eq(other, handler));
        } else {
            worker.background_transfer_count.fetch_sub(1, Release);
        }
        worker.registration_count.fetch_sub(1, Release);
        worker.get_event_count().notify_all();
    }
}
