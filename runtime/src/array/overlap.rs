//! Non-blocking transfers, which overlap with the caller's computation.
//!
//! A transfer that is a plain copy, or that a link accepts without blocking, is started on the calling thread. Any
//! other is queued for a helper thread. That thread is scoped to the call of `overlap`, so it can borrow both operands.
//!
//! A link is the network connection to one peer. A route is how the caller reaches shared memory: mapped memory, a GPU
//! or a link.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::panic::{Location, resume_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};

use super::buffer::{Destination, Source};
use super::element::{Element, Shared};
use super::signal::Signal;
use super::slice::Slice;
use crate::error::ErrorContext;
use crate::memory::huge_page_vec;
use crate::rma::{PendingRequests, Route, Worker};
use crate::segment::{GlobalSlice, TransferBuffer, assert_equal_lengths};
use crate::types::plain::create_zeroed;
use crate::util::call_context::record_location;

/// A link accepts a transfer of this size without waiting for its peer.
const MAX_EAGER_BYTES: usize = 128 << 10;
/// Starting a transfer blocks while this many are queued for the helper thread.
const MAX_QUEUED_TRANSFERS: usize = 4096;

type TransferTask<'env> = Box<dyn FnOnce() + Send + 'env>;

/// Erases the type of a value that is only kept alive. `Any` would require `'static`.
trait KeepAlive {}
impl<V> KeepAlive for V {}

/// Keeps the local buffer of a transfer alive, even if its `Pending` is dropped or leaked.
struct RetainedBuffer<'env> {
    /// The transfer is complete once this many requests are.
    request_count: usize,
    _buffer: Rc<dyn KeepAlive + 'env>,
}

/// The transfers that were started on the calling thread.
#[derive(Default)]
struct InFlightTransfers<'env> {
    /// Declared before `buffers`, so that its drop completes the requests before their buffers are freed.
    pending_requests: PendingRequests,
    buffers: VecDeque<RetainedBuffer<'env>>,
}

/// Starts non-blocking transfers, in the scope of [`overlap`].
pub struct Transfers<'scope, 'env> {
    in_flight: RefCell<InFlightTransfers<'env>>,
    /// The helper thread's queue, once a transfer has needed that thread.
    task_sender: OnceCell<SyncSender<TransferTask<'env>>>,
    spawn_helper_thread: &'scope dyn Fn(Receiver<TransferTask<'env>>) -> std::io::Result<()>,
}

#[derive(Clone, Copy)]
enum TransferKind<'env> {
    Get,
    Put,
    PutWithSignal(Element<'env, Signal>),
}

enum TransferState<'transfers, 'env, V> {
    /// Started on the calling thread, and complete once `request_count` requests are.
    InFlight {
        transfers: &'transfers RefCell<InFlightTransfers<'env>>,
        request_count: usize,
        value: Rc<RefCell<Option<V>>>,
    },
    /// Queued for the helper thread, which sends the value back.
    Queued {
        receiver: Receiver<V>,
        worker: &'env Worker,
    },
    Done(V),
}

/// A transfer that has been started. Dropping this does not cancel the transfer, which completes before [`overlap`]
/// returns.
pub struct Pending<'transfers, 'env, V>(TransferState<'transfers, 'env, V>);

impl<V> Pending<'_, '_, V> {
    /// Whether [`wait`](Self::wait) would return without blocking. One-sided.
    pub fn is_done(&mut self) -> bool {
        match &self.0 {
            TransferState::InFlight { transfers, request_count, .. } => {
                transfers.borrow_mut().pending_requests.test_up_to(*request_count)
            }
            TransferState::Queued { receiver, .. } => match receiver.try_recv() {
                Ok(value) => {
                    self.0 = TransferState::Done(value);
                    true
                }
                // If the helper thread has failed, `wait` does not block either.
                Err(error) => error == TryRecvError::Disconnected,
            },
            TransferState::Done(_) => true,
        }
    }

    /// Waits until the transfer is as complete as its blocking form is on return, and returns its value or buffer.
    /// One-sided.
    pub fn wait(self) -> V {
        match self.0 {
            TransferState::InFlight { transfers, request_count, value } => {
                transfers.borrow_mut().pending_requests.wait_up_to(request_count);
                value.take().expect("only `wait` takes the value")
            }
            TransferState::Queued { receiver, worker } => {
                receiver.recv().unwrap_or_else(|_| worker.job.unwind_or_exit())
            }
            TransferState::Done(value) => value,
        }
    }
}

/// Runs `body`, which starts transfers and computes meanwhile, and then waits for all those transfers. Local.
///
/// A flush or a barrier inside `body` completes the puts that have been started. Otherwise a transfer is unordered with
/// respect to every other until it has been waited for.
///
/// ```
/// farside::run(2, |rank| {
///     let table = farside::shared!(rank, [u64; 1000])?;
///     let outgoing = vec![7; 10];
///     let mut incoming = [1; 10];
///     farside::overlap(|transfers| {
///         transfers.put(table.range(10 * rank.id()..).range(..10), &outgoing);
///         transfers.get_into(table.range(990..), &mut incoming);
///         let word = transfers.get(table.at(500));
///         // Compute here.
///         assert_eq!(word.wait(), 0);
///     });
///     assert_eq!(incoming, [0; 10]);
///     Ok(())
/// })
/// .unwrap();
/// ```
pub fn overlap<'env, R>(body: impl FnOnce(&Transfers<'_, 'env>) -> R) -> R {
    std::thread::scope(|scope| {
        let helper_thread = OnceCell::new();
        let spawn_helper_thread = |tasks: Receiver<TransferTask<'env>>| {
            let run_tasks = || {
                for task in tasks {
                    task();
                }
            };
            _ = helper_thread.set(std::thread::Builder::new().spawn_scoped(scope, run_tasks)?);
            Ok(())
        };
        let transfers = Transfers {
            in_flight: RefCell::default(),
            task_sender: OnceCell::new(),
            spawn_helper_thread: &spawn_helper_thread,
        };
        let result = body(&transfers);
        // This completes the requests in flight, and closes the queue so that the helper thread exits.
        drop(transfers);
        if let Some(thread) = helper_thread.into_inner()
            && let Err(payload) = thread.join()
        {
            resume_unwind(payload);
        }
        result
    })
}

/// Whether a copy between `slice` and `buffer` can be started without waiting for another rank or a GPU.
fn can_start_without_blocking<T: Shared>(slice: GlobalSlice<T>, buffer: &TransferBuffer<T>) -> bool {
    let is_cpu_accessible = |route: &Route| matches!(route, Route::Mapped | Route::Instrumented);
    match buffer {
        TransferBuffer::Host(_) => {
            let is_eager = slice.len() * size_of::<T>() <= MAX_EAGER_BYTES;
            slice.all_routes_match(|route| is_cpu_accessible(route) || (is_eager && matches!(route, Route::Remote(_))))
        }
        TransferBuffer::Shared(other) => {
            slice.all_routes_match(is_cpu_accessible) && other.all_routes_match(is_cpu_accessible)
        }
        TransferBuffer::Device(_) => false,
    }
}

impl<'env> Transfers<'_, 'env> {
    /// Starts reading one element. One-sided.
    #[track_caller]
    pub fn get<T: Shared>(&self, from: Element<'env, T>) -> Pending<'_, 'env, T> {
        // A non-blocking get is a plain copy, which on this route could tear a number.
        if T::IS_SCALAR
            && let Route::Remote(remote) = &from.get_address().region.route
            && remote.can_tear_words()
        {
            return Pending(TransferState::Done(from.get()));
        }
        let slice = Slice::from_span_prefix(from.as_global_ref().into(), 1);
        self.start_transfer(TransferKind::Get, slice, create_zeroed(), |value| {
            TransferBuffer::from_mut_slice(std::slice::from_mut(value))
        })
    }

    /// Starts reading a range into a new `Vec`. One-sided.
    #[track_caller]
    pub fn get_range<T: Shared>(&self, from: Slice<'env, T>) -> Pending<'_, 'env, Vec<T>> {
        let values = huge_page_vec::allocate_zeroed(from.len());
        self.start_transfer(TransferKind::Get, from, values, |values| TransferBuffer::from_mut_slice(values))
    }

    /// Starts [`Slice::get_into`]. Waiting returns `to`. One-sided.
    #[track_caller]
    pub fn get_into<T: Shared, D: Destination<T> + Send + 'env>(
        &self,
        from: Slice<'env, T>,
        to: D,
    ) -> Pending<'_, 'env, D> {
        self.start_transfer(TransferKind::Get, from, to, |to| to.as_buffer_mut())
    }

    /// Starts [`Slice::put`], whose source may be another shared range. Waiting returns `from`. One-sided.
    #[track_caller]
    pub fn put<T: Shared, S: Source<T> + Send + 'env>(&self, to: Slice<'env, T>, from: S) -> Pending<'_, 'env, S> {
        self.start_transfer(TransferKind::Put, to, from, |from| from.as_buffer())
    }

    /// Starts a put from a `Vec` that was created inside the scope. Waiting returns `from`. One-sided.
    // If `Vec` were a `Source`, clippy would tell users to remove the `&` from every `put(&values)`.
    #[track_caller]
    pub fn put_vec<T: Shared>(&self, to: Slice<'env, T>, from: Vec<T>) -> Pending<'_, 'env, Vec<T>> {
        self.start_transfer(TransferKind::Put, to, from, |values| TransferBuffer::from_slice(values))
    }

    /// Starts [`Slice::put_signal`]. Waiting returns `from`. One-sided.
    #[track_caller]
    pub fn put_signal<T: Shared, S: Source<T> + Send + 'env>(
        &self,
        to: Slice<'env, T>,
        from: S,
        signal: Element<'env, Signal>,
    ) -> Pending<'_, 'env, S> {
        self.start_transfer(TransferKind::PutWithSignal(signal), to, from, |from| from.as_buffer())
    }

    /// Starts a transfer between `slice` and the buffer that `borrow_buffer` borrows from `value`.
    #[track_caller]
    fn start_transfer<T: Shared, V: Send + 'env>(
        &self,
        kind: TransferKind<'env>,
        slice: Slice<'env, T>,
        mut value: V,
        borrow_buffer: fn(&mut V) -> TransferBuffer<T>,
    ) -> Pending<'_, 'env, V> {
        let call_site = Location::caller();
        let is_get = matches!(kind, TransferKind::Get);
        let buffer = borrow_buffer(&mut value);
        if is_get {
            assert_equal_lengths(slice.len(), buffer.len());
        } else {
            assert_equal_lengths(buffer.len(), slice.len());
        }
        let is_nonblocking = can_start_without_blocking(slice.elements, &buffer);

        let start_copy = move |value: &mut V, pending_requests: &mut PendingRequests| {
            record_location(Some(call_site));
            let buffer = borrow_buffer(value);
            let shared = TransferBuffer::Shared(slice.elements);
            let (destination, source) = if is_get { (buffer, shared) } else { (shared, buffer) };
            // SAFETY: `network-buffer-lifetime`; the two functions that call this closure neither move, access nor drop
            // `value` until `pending_requests` has completed the transfer.
            unsafe { destination.start_copy_from(source, pending_requests) };
            if let TransferKind::PutWithSignal(signal) = kind {
                slice.signal_after_writes(signal);
            }
        };
        if is_nonblocking {
            Pending(self.start_on_calling_thread(value, start_copy))
        } else {
            Pending(self.queue_for_helper_thread(&slice.elements.get_any_region().worker, value, start_copy))
        }
    }

    #[inline]
    fn start_on_calling_thread<V: 'env>(
        &self,
        value: V,
        start_copy: impl FnOnce(&mut V, &mut PendingRequests),
    ) -> TransferState<'_, 'env, V> {
        let InFlightTransfers { pending_requests, buffers } = &mut *self.in_flight.borrow_mut();
        let completed_count = pending_requests.get_completed_count();
        buffers.drain(..buffers.partition_point(|buffer| buffer.request_count <= completed_count));

        // The value is retained before the copy starts, in case `start_copy` unwinds with requests in flight.
        let value = Rc::new(RefCell::new(Some(value)));
        let retained = buffers.push_back_mut(RetainedBuffer { request_count: usize::MAX, _buffer: value.clone() });
        start_copy(value.borrow_mut().as_mut().expect("the value was just stored"), pending_requests);
        retained.request_count = pending_requests.get_started_count();
        TransferState::InFlight { transfers: &self.in_flight, request_count: retained.request_count, value }
    }

    fn queue_for_helper_thread<V: Send + 'env>(
        &self,
        worker: &'env Arc<Worker>,
        mut value: V,
        start_copy: impl FnOnce(&mut V, &mut PendingRequests) + Send + 'env,
    ) -> TransferState<'_, 'env, V> {
        let task_sender = self.task_sender.get_or_init(|| {
            let (task_sender, task_receiver) = mpsc::sync_channel(MAX_QUEUED_TRANSFERS);
            let spawn_result = (self.spawn_helper_thread)(task_receiver).context("start a thread");
            worker.job.unwrap_or_abort(worker.rank, spawn_result);
            task_sender
        });
        let (sender, receiver) = mpsc::sync_channel(1);
        let flush_registration = worker.register_background_transfer();
        let task = move || {
            // Dropping the temporary `PendingRequests` completes the transfer.
            worker.job.abort_on_panic(worker.rank, || start_copy(&mut value, &mut PendingRequests::default()));
            drop(flush_registration);
            // The `Pending` may have been dropped.
            _ = sender.send(value);
        };
        if task_sender.send(Box::new(task)).is_err() {
            worker.job.unwind_or_exit();
        }
        TransferState::Queued { receiver, worker }
    }
}
