//! A first-in, first-out queue of network requests that have been started and not yet completed.
//!
//! Requests are numbered from 0 in the order in which they were started, so a count identifies a prefix of them.
//!
//! An `Endpoint` is a rank's network state, and a `CompletionToken` identifies a request that it has sent to a peer.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::memory::raw_access;
use crate::memory::scratch::ScratchBuffer;
use crate::transport::{CompletionToken, Endpoint};
use crate::types::transfer_shape::TransferShape;

/// `push` waits for the oldest requests while more than this many are pending.
const MAX_PENDING_REQUESTS: usize = 4096;
/// `push` also waits while their unpack buffers hold more than this.
const MAX_BUFFERED_BYTES: usize = 2 << 20;

/// A response that arrives packed in `buffer`, and is copied to `destination` on completion.
pub(super) struct DeferredUnpack {
    pub buffer: ScratchBuffer,
    pub destination: *mut u8,
    pub shape: TransferShape,
}

struct PendingRequest {
    endpoint: Arc<Endpoint>,
    peer: usize,
    token: CompletionToken,
    unpack: Option<DeferredUnpack>,
}

/// The local memory of each request must meet rule `network-buffer-lifetime` until this queue has completed it.
#[derive(Default)]
pub struct PendingRequests {
    requests: VecDeque<PendingRequest>,
    completed_count: usize,
    buffered_bytes: usize,
}

impl PendingRequests {
    /// Adds a request, unless `token` is the default, which means that it is already complete.
    pub(super) fn push(
        &mut self,
        endpoint: &Arc<Endpoint>,
        peer: usize,
        token: CompletionToken,
        unpack: Option<DeferredUnpack>,
    ) {
        if token != CompletionToken::default() {
            if let Some(unpack) = &unpack {
                self.buffered_bytes += unpack.shape.get_byte_count();
            }
            self.requests.push_back(PendingRequest { endpoint: endpoint.clone(), peer, token, unpack });
        }
        while self.requests.len() > MAX_PENDING_REQUESTS || self.buffered_bytes > MAX_BUFFERED_BYTES {
            self.wait_for_oldest();
        }
    }

    #[inline]
    pub fn get_started_count(&self) -> usize {
        self.completed_count + self.requests.len()
    }

    pub fn get_completed_count(&self) -> usize {
        self.completed_count
    }

    /// Polls without blocking, and returns whether the first `request_count` requests are complete.
    pub fn test_up_to(&mut self, request_count: usize) -> bool {
        while self.completed_count < request_count
            && let Some(oldest) = self.requests.front()
            && oldest.endpoint.poll_completion(oldest.peer, oldest.token)
        {
            self.wait_for_oldest();
        }
        self.completed_count >= request_count
    }

    /// Waits until the first `request_count` requests are complete.
    #[inline]
    pub fn wait_up_to(&mut self, request_count: usize) {
        while self.completed_count < request_count {
            self.wait_for_oldest();
        }
    }

    #[inline]
    pub fn wait_all(&mut self) {
        self.wait_up_to(self.get_started_count());
    }

    fn wait_for_oldest(&mut self) {
        let request = self.requests.pop_front().expect("a request is pending");
        self.completed_count += 1;
        request.endpoint.wait_for_completion(request.peer, request.token);
        if let Some(DeferredUnpack { mut buffer, destination, shape }) = request.unpack {
            self.buffered_bytes -= shape.get_byte_count();
            // SAFETY: `network-buffer-lifetime` for `destination`, and the buffer holds the packed shape.
            unsafe { raw_access::copy(destination, buffer.reserve_slice(shape.get_byte_count()).as_ptr(), &shape) };
        }
    }
}

// Unwinding must not free memory that a response is about to be written to.
impl Drop for PendingRequests {
    #[inline]
    fn drop(&mut self) {
        self.wait_all();
    }
}
