//! `Rank::on_stream`: opens a `Scope` and starts its proxy thread, and ends both as rule `stream-borrows` requires.
//!
//! A `Scope` enqueues operations on a user's CUDA stream. Its proxy thread performs on the host what the GPU cannot do
//! itself. The rule requires that the stream is idle and the thread has exited before `on_stream` returns.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cudarc::driver::CudaStream;

use super::proxy::{ProxyQueue, StreamProxy, WarpCounts};
use super::scope::Scope;
use super::stream_state::StreamState;
use crate::collective::call;
use crate::device::GpuStream;
use crate::error::{ErrorKind, Result};
use crate::rank::Rank;

impl Rank {
    /// Runs `body`, which enqueues work on `stream`, and waits for that work. Collective.
    ///
    /// `stream` must belong to `CudaContext::new(rank.gpu()?)`. Until this returns, no thread of the process may
    /// allocate or free GPU memory, load a module, create a stream or synchronise the whole context, because each of
    /// those can deadlock behind an enqueued wait. An error or a panic in `body` aborts the job, because other ranks'
    /// streams may be waiting for this one.
    ///
    /// # Errors
    ///
    /// On every rank, if any rank's stream belongs to another GPU or context.
    #[track_caller]
    pub fn on_stream<'env, R>(
        &self,
        stream: &CudaStream,
        body: impl FnOnce(&Scope<'_, 'env>) -> Result<R>,
    ) -> Result<R> {
        let call = call!("start of `on_stream`");
        assert!(!self.are_segments_frozen(), "`on_stream` cannot be nested");
        let stream_state = StreamState::get_or_create(self, call)?;
        // SAFETY: `live-driver-handles`; `stream` is borrowed for this call, in which the result is dropped.
        let gpu_stream = unsafe { GpuStream::from_cuda_stream(stream_state.queue.stream.device, stream) };
        let gpu_stream = gpu_stream.ok_or_else(|| {
            ErrorKind::Invalid.with_message("`on_stream` needs a stream of `CudaContext::new(rank.gpu()?)`")
        });
        let gpu_stream = self.propagate_error(call, gpu_stream)?;

        let proxy_queue = ProxyQueue::default();
        let proxy = StreamProxy {
            proxy_queue: &proxy_queue,
            ring: stream_state.get_ring(),
            barrier_counter: stream_state.get_barrier_counter(),
            job: &self.job,
            rank: self.id_in_job(),
            endpoint: self.get_endpoint().map(|endpoint| &**endpoint),
            warp_counts: stream_state.warp_counts.get(),
        };
        let scope = Scope {
            rank: self,
            user_stream: stream,
            stream: gpu_stream,
            stream_state: &stream_state,
            proxy_queue: &proxy_queue,
            halo_exchanges: RefCell::default(),
            uses_ring: Cell::new(false),
            has_unflushed_writes: Cell::new(false),
        };
        // This forbids allocating and freeing shared memory, which can deadlock behind an enqueued wait.
        self.freeze_segments("inside `on_stream`");
        let outcome = std::thread::scope(|threads| {
            let proxy_thread = threads.spawn(|| proxy.run());
            let outcome = catch_unwind(AssertUnwindSafe(|| body(&scope)));
            // The stream may become idle only after the job's failure has cancelled its waits.
            match &outcome {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => self.job.signal_failure(error.clone().with_failed_rank(self.id_in_job(), "failed")),
                Err(payload) => self.job.signal_panic(self.id_in_job(), &**payload),
            }
            scope.close();
            stream_state.warp_counts.set(proxy_thread.join().unwrap_or_default());
            outcome
        });
        self.unfreeze_segments();
        let result = outcome.unwrap_or_else(|payload| resume_unwind(payload))?;
        self.run_checked_barrier(call!("end of `on_stream`"));
        Ok(result)
    }

    /// Returns how many requests this rank's kernels have sent to the host, in the scopes that have ended. Local.
    pub fn warp_counts(&self) -> WarpCounts {
        StreamState::find(self).map(|state| state.warp_counts.get()).unwrap_or_default()
    }
}
