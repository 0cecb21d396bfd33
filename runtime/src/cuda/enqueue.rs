//! The primitives from which a `Scope` builds its stream-ordered operations.
//!
//! What the GPU can do itself is enqueued as copies, kernels and waits. Any other operation is a *host task*: the
//! stream writes the task's sequence number to `REACHED_TASK_COUNT`, and then waits until the proxy thread has run the
//! task and written that number to `COMPLETED_TASK_COUNT`.
//!
//! The proxy thread is the scope's helper on the host. It also serves the ring, which is the queue of kernels'
//! requests. The pinned words and the device words are control words in host and in GPU memory (see `ring.rs`). A
//! signal is a counter that ranks increment and wait on.

use std::sync::{Arc, atomic::Ordering::Release};
use std::time::Duration;

use super::ring::{BARRIER_ARRIVAL_COUNT, COMPLETED_TASK_COUNT, REACHED_TASK_COUNT};
use super::scope::Scope;
use crate::array::{Segment, Shared, Signal, Slice};
use crate::collective::CollectiveCall;
use crate::device::WordKernelArguments;
use crate::error::Result;
use crate::memory::raw_access::AtomicOp;
use crate::rma::CopyOperand;
use crate::segment::assert_equal_lengths;
use crate::types::transfer_shape::TransferShape;
use crate::util::sync::lock;
use crate::util::wait::{self, PollResult, Wakeup};

impl<'env> Scope<'_, 'env> {
    pub(super) fn abort_on_error(&self, result: Result<()>) {
        self.rank.job.unwrap_or_abort(self.rank.id_in_job(), result);
    }

    /// Enqueues a copy between operands that this GPU has mapped. Both must meet rules `address-in-bounds` and
    /// `stream-borrows`.
    pub(super) unsafe fn enqueue_copy(&self, destination: CopyOperand, source: CopyOperand, shape: &TransferShape) {
        let (CopyOperand::Routed(destination), CopyOperand::Routed(source)) = (destination, source) else {
            unreachable!("both operands are in GPU memory")
        };
        // SAFETY: `address-in-bounds` and `stream-borrows`, which the caller guarantees.
        self.abort_on_error(unsafe { self.stream.enqueue_copy(destination.address, source.address, shape) });
    }

    /// Enqueues the copy and returns true if the GPU can do it without the host. Both slices must meet rule
    /// `stream-borrows`.
    #[track_caller]
    pub(super) unsafe fn try_copy_on_device<T: Shared>(&self, destination: Slice<T>, source: Slice<T>) -> bool {
        assert_equal_lengths(source.len(), destination.len());
        let queue = &self.stream_state.queue;
        if !destination.is_reachable_from(queue) || !source.is_reachable_from(queue) {
            return false;
        }
        // SAFETY: `slice-in-bounds` holds for each piece of the plan, and the caller guarantees `stream-borrows`.
        destination.plan_copy(source, &mut |destination, source, shape| unsafe {
            self.enqueue_copy(destination, source, shape)
        })
    }

    /// Returns a function that completes this rank's network writes, except those to the peer that it is given.
    pub(super) fn create_flush_callback(&self) -> impl Fn(Option<usize>) + Send + use<> {
        let endpoint = self.rank.get_endpoint().cloned();
        move |excluded_peer| {
            if let Some(endpoint) = &endpoint {
                endpoint.flush(excluded_peer);
            }
        }
    }

    /// Enqueues a host task that calls `write` once. The stream's next signal or barrier completes its writes.
    pub(super) fn enqueue_host_write(&self, mut write: impl FnMut() + Send + 'env) {
        // Only a rank with a network endpoint can have writes that need a flush.
        self.has_unflushed_writes.set(self.rank.get_endpoint().is_some());
        self.enqueue_host_task(move || {
            write();
            true
        });
    }

    /// Enqueues a host task. The proxy thread calls `poll` until it returns true.
    pub(super) fn enqueue_host_task(&self, poll: impl FnMut() -> bool + Send + 'env) {
        let state = self.stream_state;
        lock(&self.proxy_queue.host_tasks).push_back(Box::new(poll));
        let sequence_number = state.host_task_count.get() + 1;
        state.host_task_count.set(sequence_number);
        let reached_address = state.get_pinned_address(REACHED_TASK_COUNT);
        let completed_address = state.get_pinned_address(COMPLETED_TASK_COUNT);
        // SAFETY: `stream-borrows`; the pinned words outlive the scope.
        unsafe {
            self.abort_on_error(self.stream.enqueue_write_value(reached_address, sequence_number));
            self.abort_on_error(self.stream.enqueue_wait_value(completed_address, sequence_number));
        }
    }

    /// Enqueues an increment of `signal_count` signals on this GPU, after the stream's earlier writes are complete.
    ///
    /// Each signal is at `offset` from an entry of the array at `address_table`, or at `offset` itself if
    /// `address_table` is 0. All must meet rules `address-in-bounds` and `stream-borrows`.
    pub(super) unsafe fn enqueue_signal_increment(&self, address_table: u64, offset: u64, signal_count: usize) {
        // The proxy thread drains the ring before it runs a host task, so this also completes the kernels' writes.
        if self.has_unflushed_writes.take() || self.uses_ring.get() {
            let flush = self.create_flush_callback();
            self.enqueue_host_task(move || {
                flush(None);
                true
            });
        }
        let arguments = WordKernelArguments {
            addresses: address_table,
            offset,
            count: signal_count,
            opcode: AtomicOp::Add as u64,
            element_size: size_of::<u64>(),
            operand: 1,
            ..WordKernelArguments::default()
        };
        // SAFETY: `address-in-bounds` and `stream-borrows`, which the caller guarantees.
        self.abort_on_error(unsafe { self.stream.enqueue_word_kernel(arguments) });
    }

    /// Enqueues a barrier between the streams of all ranks. Collective.
    pub(super) fn enqueue_barrier(&self, call: CollectiveCall) {
        let state = self.stream_state;
        let sequence_number = state.barrier_count.get() + 1;
        state.barrier_count.set(sequence_number);
        // These signals exist only if the ranks' GPUs cannot all update each other's counters.
        if let Some(round_signals) = &state.barrier_signals {
            self.rank.run_checked_barrier(call);
            self.enqueue_host_task(self.create_host_barrier_task(round_signals.clone(), sequence_number));
            return;
        }
        let rank_count = self.rank.count();
        let counter_offset = (BARRIER_ARRIVAL_COUNT * size_of::<u64>()) as u64;
        // SAFETY: `address-in-bounds` and `stream-borrows`; the table lists every rank's device words, which are all on
        // this GPU and outlive the scope.
        unsafe { self.enqueue_signal_increment(state.device_window.gpu_address_table, counter_offset, rank_count) };
        // All ranks enqueue their increments before any enqueues its wait, which could block a shared hardware queue.
        self.rank.run_checked_barrier(call);
        let counter_address = state.get_barrier_counter().get_address().address as u64;
        let expected_count = sequence_number * rank_count as u64;
        // SAFETY: `stream-borrows`; the device words outlive the scope.
        self.abort_on_error(unsafe { self.stream.enqueue_wait_value(counter_address, expected_count) });
    }

    /// Returns a host task that runs barrier `sequence_number` by the dissemination algorithm. It returns false instead
    /// of blocking, so that the proxy thread keeps serving the ring.
    fn create_host_barrier_task(
        &self,
        round_signals: Arc<Segment<Signal>>,
        sequence_number: u64,
    ) -> impl FnMut() -> bool + Send + use<> {
        let rank_id = self.rank.id();
        let rank_count = self.rank.count();
        let flush = self.create_flush_callback();
        let mut next_round = 0;
        move || {
            if next_round == 0 {
                flush(None);
            }
            loop {
                if next_round > 0 && round_signals.at(rank_id, next_round - 1).count() < sequence_number {
                    return false;
                }
                let distance = 1 << next_round;
                if distance >= rank_count {
                    return true;
                }
                round_signals.at((rank_id + distance) % rank_count, next_round).raise();
                next_round += 1;
            }
        }
    }

    /// Waits until the stream is idle, and then makes the proxy thread exit. It polls with backoff, because the
    /// driver's own wait would spin on the core that the proxy thread needs.
    pub(super) fn close(&self) {
        wait::wait_until(Wakeup::Timer, Duration::ZERO, |_| match self.stream.is_idle() {
            Ok(is_idle) => PollResult::from_ready(is_idle),
            Err(error) => {
                self.rank.job.signal_failure(error.with_failed_rank(self.rank.id_in_job(), "failed"));
                PollResult::Ready
            }
        });
        self.proxy_queue.is_closed.store(true, Release);
    }
}
