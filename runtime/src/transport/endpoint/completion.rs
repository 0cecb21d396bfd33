//! Local completion of one operation. A link completes its requests in order, and likewise its RDMA transfers, so an
//! operation is identified by the values that the link's two counters must reach.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer.

use super::Endpoint;
use crate::transport::link::Link;

/// Identifies an operation on one link, like an `MPI_Request`. The default token is already complete.
#[derive(Clone, Copy, Default, PartialEq)]
#[must_use]
pub struct CompletionToken {
    /// The number of responses that the link must have received.
    response_count: u64,
    /// The number of RDMA work requests that must be complete, or 0 if the operation needs none.
    transfer_count: u64,
}

impl CompletionToken {
    #[inline]
    pub(super) fn from_response_count(response_count: u64) -> Self {
        Self { response_count, transfer_count: 0 }
    }

    #[inline]
    pub(super) fn from_transfer_count(transfer_count: u64) -> Self {
        Self { response_count: 0, transfer_count }
    }

    fn is_complete(self, link: &Link) -> bool {
        link.response_count >= self.response_count
            && (self.transfer_count == 0
                || link
                    .rdma_channel
                    .as_ref()
                    .is_some_and(|channel| channel.get_completed_count() >= self.transfer_count))
    }
}

impl Endpoint {
    /// Waits until the operation of `token`, on the link to `peer`, is complete.
    pub fn wait_for_completion(&self, peer: usize, token: CompletionToken) {
        if token != CompletionToken::default() {
            self.wait_until(|state| token.is_complete(&state.links[&peer]));
        }
    }

    /// Makes progress once, and returns whether the operation of `token`, on the link to `peer`, is complete.
    pub fn poll_completion(&self, peer: usize, token: CompletionToken) -> bool {
        // `true` means that the caller polls again soon, and does not sleep.
        self.make_progress(true);
        token.is_complete(&self.lock_state().links[&peer])
    }
}
