//! Streams and events. Each stream has a worker thread, which defers work until it is synchronised or a delay has
//! elapsed, to expose missing synchronisation.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_READY;

use crate::{abort_on_misuse, context, export, memory};

/// How long an idle stream defers new work.
const START_DELAY: Duration = Duration::from_millis(20);

/// The number of `cuStreamWaitValue64` operations that are pending in this process.
static PENDING_WAIT_COUNT: AtomicUsize = AtomicUsize::new(0);
static STREAMS: Mutex<Vec<Arc<Stream>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct State {
    work: VecDeque<Box<dyn FnOnce() + Send>>,
    enqueued_count: u64,
    completed_count: u64,
    /// The number of operations whose completion a caller has requested.
    requested_count: u64,
    is_destroyed: bool,
}

#[derive(Default)]
pub struct Stream {
    device: usize,
    state: Mutex<State>,
    changed: Condvar,
}

impl Stream {
    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts the process")
    }

    fn run_worker(&self) {
        let mut state = self.lock_state();
        loop {
            state =
                self.changed.wait_while(state, |state| state.work.is_empty() && !state.is_destroyed).expect("no panic");
            state = self
                .changed
                .wait_timeout_while(state, START_DELAY, |state| state.requested_count <= state.completed_count)
                .expect("no panic")
                .0;
            if state.work.is_empty() {
                return;
            }
            while let Some(work) = state.work.pop_front() {
                drop(state);
                work();
                state = self.lock_state();
                state.completed_count += 1;
                self.changed.notify_all();
            }
        }
    }

    fn push(&self, work: impl FnOnce() + Send + 'static) {
        let mut state = self.lock_state();
        state.work.push_back(Box::new(work));
        state.enqueued_count += 1;
        self.changed.notify_all();
    }

    /// Starts the enqueued work without delay, waits for it if `should_block`, and returns whether it has completed.
    fn flush(&self, should_block: bool) -> bool {
        let mut state = self.lock_state();
        let enqueued_count = state.enqueued_count;
        state.requested_count = enqueued_count;
        self.changed.notify_all();
        if should_block {
            state = self.changed.wait_while(state, |state| state.completed_count < enqueued_count).expect("no panic");
        }
        state.completed_count >= enqueued_count
    }
}

unsafe fn get_stream<'a>(handle: *const Stream) -> &'a Stream {
    context::require_current_device();
    // SAFETY: D1.
    unsafe { handle.as_ref() }
        .unwrap_or_else(|| abort_on_misuse("use of the default stream, which synchronises with all others"))
}

/// Enqueues work that runs with device memory accessible.
pub unsafe fn enqueue(stream_handle: *const Stream, work: impl FnOnce() + Send + 'static) -> Result<(), u32> {
    // SAFETY: D1.
    unsafe {
        if get_stream(stream_handle).device != context::require_current_device() {
            abort_on_misuse("the stream belongs to another context");
        }
        enqueue_without_context(stream_handle, || memory::with_device_access(work))
    }
}

/// Enqueues work for the few calls that need no current context.
pub unsafe fn enqueue_without_context(
    stream_handle: *const Stream,
    work: impl FnOnce() + Send + 'static,
) -> Result<(), u32> {
    // SAFETY: D1.
    unsafe { &*stream_handle }.push(work);
    Ok(())
}

fn poll_until(mut is_ready: impl FnMut() -> bool) {
    while !is_ready() {
        std::thread::sleep(Duration::from_micros(100));
    }
}

/// Blocks the driver function `function_name` while any stream wait is pending, as the real driver does.
pub fn block_until_waits_complete(function_name: &str) {
    let start_time = Instant::now();
    poll_until(|| {
        if start_time.elapsed().as_secs() > 60 {
            abort_on_misuse(format_args!(
                "deadlock: {function_name} has been blocked by a pending stream wait for 60 s"
            ));
        }
        PENDING_WAIT_COUNT.load(SeqCst) == 0
    });
}

/// Whether the stream has reached the event's most recent record.
type Event = Mutex<Arc<AtomicBool>>;

export! {
    fn cuStreamCreate(handle: *mut *const Stream, _flags: u32) {
        context::require_current_device();
        block_until_waits_complete("cuStreamCreate");
        let stream = Arc::new(Stream { device: context::require_current_device(), ..Stream::default() });
        *handle = Arc::as_ptr(&stream);
        STREAMS.lock().expect("no panic").push(stream.clone());
        std::thread::spawn(move || stream.run_worker());
        Ok(())
    }

    fn cuStreamSynchronize(handle: *const Stream) {
        get_stream(handle).flush(true);
        Ok(())
    }

    fn cuStreamQuery(handle: *const Stream) {
        if get_stream(handle).flush(false) { Ok(()) } else { Err(CUDA_ERROR_NOT_READY as u32) }
    }

    fn cuCtxSynchronize() {
        context::require_current_device();
        let streams = STREAMS.lock().expect("no panic").clone();
        for stream in streams {
            stream.flush(true);
        }
        Ok(())
    }

    fn cuStreamDestroy_v2(handle: *const Stream) {
        get_stream(handle).lock_state().is_destroyed = true;
        get_stream(handle).flush(false);
        STREAMS.lock().expect("no panic").retain(|stream| Arc::as_ptr(stream) != handle);
        Ok(())
    }

    fn cuStreamWaitValue64_v2(stream_handle: *const Stream, address: usize, min_value: u64, flags: u32) {
        memory::require_allocation(address, 8);
        if flags != 0 || !address.is_multiple_of(8) {
            abort_on_misuse(
                "cuStreamWaitValue64: only CU_STREAM_WAIT_VALUE_GEQ on an 8-byte aligned address is implemented",
            );
        }
        PENDING_WAIT_COUNT.fetch_add(1, SeqCst);
        get_stream(stream_handle).push(move || {
            poll_until(|| {
                memory::with_device_access(|| {
                    AtomicU64::from_ptr(address as _).load(SeqCst).wrapping_sub(min_value) as i64 >= 0
                })
            });
            PENDING_WAIT_COUNT.fetch_sub(1, SeqCst);
        });
        Ok(())
    }

    fn cuStreamWriteValue64_v2(stream_handle: *const Stream, address: usize, value: u64, _flags: u32) {
        memory::require_allocation(address, 8);
        enqueue(stream_handle, move || AtomicU64::from_ptr(address as _).store(value, SeqCst))
    }

    fn cuEventCreate(event: *mut *mut Event, _flags: u32) {
        *event = Box::into_raw(Box::new(Mutex::new(Arc::new(true.into()))));
        Ok(())
    }

    fn cuEventRecord(event: *const Event, stream_handle: *const Stream) {
        let is_complete = Arc::<AtomicBool>::default();
        *(*event).lock().expect("no panic") = is_complete.clone();
        get_stream(stream_handle).push(move || is_complete.store(true, SeqCst));
        Ok(())
    }

    fn cuStreamWaitEvent(stream_handle: *const Stream, event: *const Event, _flags: u32) {
        let is_complete = (*event).lock().expect("no panic").clone();
        get_stream(stream_handle).push(move || poll_until(|| is_complete.load(SeqCst)));
        Ok(())
    }

    fn cuEventDestroy_v2(event: *mut Event) {
        drop(Box::from_raw(event));
        Ok(())
    }

    // With pageable memory, a copy to the device returns once the source is staged, and a copy to the host once it
    // has completed.
    fn cuMemcpyHtoDAsync_v2(destination: usize, source: *const u8, bytes: usize, stream_handle: *const Stream) {
        memory::require_allocation(destination, bytes);
        let copy = std::slice::from_raw_parts(source, bytes).to_vec();
        enqueue(stream_handle, move || (destination as *mut u8).copy_from_nonoverlapping(copy.as_ptr(), bytes))
    }

    fn cuMemcpyDtoHAsync_v2(destination: usize, source: usize, bytes: usize, stream_handle: *const Stream) {
        memory::require_allocation(source, bytes);
        enqueue(stream_handle, move || (destination as *mut u8).copy_from_nonoverlapping(source as *const u8, bytes))?;
        get_stream(stream_handle).flush(true);
        Ok(())
    }
}
