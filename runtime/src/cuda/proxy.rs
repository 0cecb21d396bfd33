//! The proxy thread of a `Scope`. It executes the requests that kernels publish in the ring, and the host tasks that
//! the stream reaches. If the job fails, it cancels every wait on the GPU, so that the stream can become idle.
//!
//! A `Scope` enqueues operations on a user's CUDA stream. The ring is a queue in pinned host memory, with one slot for
//! each warp's request (see `ring.rs`). A host task is a stream-ordered operation that the GPU cannot perform itself.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::Duration;

use super::kernel_array::KernelArray;
use super::request_batch::{self, WarpRequestBatch};
use super::ring::*;
use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::rma::GlobalRef;
use crate::transport::Endpoint;
use crate::util::sync::lock;
use crate::util::wait::{self, PollResult, Wakeup};

/// No stream waits for a larger value, so writing this one satisfies every wait.
pub const MAX_WAIT_VALUE: u64 = 1 << 62;

/// The numbers of requests that the warps of a rank's kernels have sent to the host, by the pattern of their indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WarpCounts {
    /// All lanes accessed one element, so the request was one read or one combined add.
    pub uniform: u64,
    /// The lanes' indices were evenly spaced, and were sent as a first index and a stride.
    pub affine: u64,
    /// Every lane's index was sent.
    pub indexed: u64,
}

/// A stream-ordered operation that runs on the proxy thread. It is polled until it returns true.
pub type HostTask<'env> = Box<dyn FnMut() -> bool + Send + 'env>;

/// The state that a scope shares with its proxy thread.
#[derive(Default)]
pub struct ProxyQueue<'env> {
    /// Indexed by a request's `ARRAY_INDEX`.
    pub arrays: Mutex<Vec<KernelArray<'env>>>,
    /// The tasks that have not completed, in stream order.
    pub host_tasks: Mutex<VecDeque<HostTask<'env>>>,
    /// The signals in GPU memory for which a wait has been enqueued, by address.
    pub awaited_signals: Mutex<HashMap<u64, GlobalRef<'env, u64>>>,
    /// Whether the stream is idle, and the scope will enqueue nothing more.
    pub is_closed: AtomicBool,
}

pub struct StreamProxy<'scope, 'env> {
    pub proxy_queue: &'scope ProxyQueue<'env>,
    pub ring: RequestRing<'scope>,
    /// The device word that the stream's barriers wait on.
    pub barrier_counter: GlobalRef<'scope, u64>,
    pub job: &'scope Job,
    /// The rank's number in the job.
    pub rank: usize,
    /// The rank's network state, if it has any.
    pub endpoint: Option<&'scope Endpoint>,
    pub warp_counts: WarpCounts,
}

impl StreamProxy<'_, '_> {
    /// Runs until the scope is closed, and returns the updated counts.
    pub fn run(mut self) -> WarpCounts {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| self.run_event_loop())) {
            self.job.signal_panic(self.rank, &*payload);
        }
        if self.job.has_failed() {
            // This repeats, because the scope may still enqueue waits on other signals.
            wait::wait_until(Wakeup::Timer, Duration::ZERO, |_| {
                if self.proxy_queue.is_closed.load(Acquire) {
                    return PollResult::Ready;
                }
                self.cancel_gpu_waits();
                PollResult::Idle
            });
        }
        self.warp_counts
    }

    /// Ends the spin loops of kernels, and satisfies every wait that has been enqueued on the stream.
    fn cancel_gpu_waits(&self) {
        self.ring.0[ABORT_FLAG].store(1, Release);
        self.ring.0[COMPLETED_TASK_COUNT].store(MAX_WAIT_VALUE, Release);
        let mut counters: Vec<_> = lock(&self.proxy_queue.awaited_signals).values().copied().collect();
        counters.push(self.barrier_counter);
        // A put unwinds if the driver reports an error.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            for counter in counters {
                counter.put(MAX_WAIT_VALUE);
            }
        }));
    }

    fn run_event_loop(&mut self) {
        let mut batch = WarpRequestBatch::default();
        wait::wait_until(Wakeup::Timer, Duration::ZERO, |_| self.poll_once(&mut batch));
    }

    /// Executes pending requests, or else polls a host task. Returns `Ready` if the scope is closed or the job failed.
    fn poll_once(&mut self, batch: &mut WarpRequestBatch) -> PollResult {
        if self.job.has_failed() {
            return PollResult::Ready;
        }
        let ring = self.ring;
        // These two are loaded before the slots, so that every request that preceded them is visible below.
        let is_closed = self.proxy_queue.is_closed.load(Acquire);
        let reached_task_count = ring.0[REACHED_TASK_COUNT].load(Acquire);
        // The word holds the array's index plus 1, or 0 if no kernel has made an invalid access.
        if let Some(array_index) = ring.0[FAULT_ARRAY].load(Acquire).checked_sub(1) {
            let error = self.create_fault_error(array_index as usize);
            self.job.signal_failure(error.with_failed_rank(self.rank, "failed"));
            return PollResult::Ready;
        }
        let completed_task_count = ring.0[COMPLETED_TASK_COUNT].load(Relaxed);
        if ring.process_ready_slots(|slots| self.execute_requests(batch, slots)) {
            return PollResult::Progressed;
        }
        if reached_task_count > completed_task_count && self.poll_host_task() {
            ring.0[COMPLETED_TASK_COUNT].store(completed_task_count + 1, Release);
            return PollResult::Progressed;
        }
        PollResult::from_ready(is_closed)
    }

    /// Polls the oldest host task without holding the lock, and returns whether it has completed.
    fn poll_host_task(&self) -> bool {
        let host_tasks = &self.proxy_queue.host_tasks;
        let mut task = lock(host_tasks).pop_front().expect("a task is in the list before the stream can reach it");
        let is_complete = task();
        if !is_complete {
            lock(host_tasks).push_front(task);
        }
        is_complete
    }

    /// Describes the invalid access that a kernel has reported.
    fn create_fault_error(&self, array_index: usize) -> Error {
        let KernelArray { description, element_bytes, .. } = &lock(&self.proxy_queue.arrays)[array_index];
        let index = self.ring.0[FAULT_INDEX].load(Relaxed);
        let length = self.ring.0[FAULT_LENGTH].load(Relaxed);
        if length == ELEMENT_SIZE_MISMATCH {
            let kernel_element_bytes = index;
            return ErrorKind::Gpu.with_message(format_args!(
                "a kernel's element type has {kernel_element_bytes} bytes, but the elements of {description} have \
                 {element_bytes}"
            ));
        }
        ErrorKind::Gpu.with_message(format_args!(
            "a kernel's index is out of bounds in {description}: the length is {length} but the index is {index}"
        ))
    }

    /// Executes `slots` in order, with consecutive requests of the same kind as one batch.
    fn execute_requests(&mut self, batch: &mut WarpRequestBatch, slots: &[RequestSlot]) {
        let arrays = lock(&self.proxy_queue.arrays);
        for group in slots.chunk_by(|a, b| request_batch::get_batch_key(a) == request_batch::get_batch_key(b)) {
            let array = &arrays[group[0].load_word(ARRAY_INDEX) as usize];
            match group[0].load_word(OPCODE) as usize {
                OPCODE_FLUSH => self.flush_network(None),
                OPCODE_ADD_SIGNAL => {
                    for slot in group {
                        // The connection that carries a signal orders it after its own writes, so that peer needs no
                        // flush.
                        // SAFETY: `address-in-bounds`; the kernel's `unsafe` launch guarantees its parameter types.
                        unsafe {
                            request_batch::add_signals(array, slot, |signal| self.flush_network(signal.get_link_peer()))
                        };
                    }
                }
                // SAFETY: `address-in-bounds`; the kernel's `unsafe` launch guarantees its parameter types.
                _ => unsafe { batch.execute(array, group) },
            }
        }
        self.count_requests(slots);
    }

    /// Completes this rank's network writes, except those to `excluded_peer`.
    fn flush_network(&self, excluded_peer: Option<usize>) {
        if let Some(endpoint) = self.endpoint {
            endpoint.flush(excluded_peer);
        }
    }

    fn count_requests(&mut self, slots: &[RequestSlot]) {
        for slot in slots.iter().filter(|slot| slot.load_word(OPCODE) != OPCODE_FLUSH as u64) {
            match slot.load_word(INDEX_PATTERN) as usize {
                PATTERN_UNIFORM => self.warp_counts.uniform += 1,
                PATTERN_AFFINE => self.warp_counts.affine += 1,
                _ => self.warp_counts.indexed += 1,
            }
        }
    }
}
