//! Remote completion, like `MPI_Win_flush`: waits until a rank's earlier writes are visible in their targets' memory.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. A *token* identifies an
//! operation, like an `MPI_Request`.

use super::completion::CompletionToken;
use super::send::SendMode;
use super::{Endpoint, get_link};
use crate::transport::channel::RawBuffer;
use crate::transport::nic::RdmaTransfer;
use crate::transport::wire::{FrameHeader, FrameKind};

/// Once `token` is complete, so are the first `write_count` writes to `peer`.
struct PendingFlush {
    peer: usize,
    write_count: u64,
    token: CompletionToken,
}

impl Endpoint {
    /// Completes the writes to every peer except `excluded_peer`.
    pub fn flush(&self, excluded_peer: Option<usize>) {
        let peers: Vec<_> =
            self.lock_state().unflushed_peers.iter().copied().filter(|&peer| Some(peer) != excluded_peer).collect();
        self.flush_peers(&peers);
    }

    pub fn complete_writes_to(&self, peer: usize) {
        let has_unflushed_writes = self.lock_state().unflushed_peers.contains(&peer);
        if has_unflushed_writes {
            self.flush_peers(&[peer]);
        }
    }

    /// Completes the writes to `peers`. All flushes are started before any is awaited, so their round trips overlap.
    pub(super) fn flush_peers(&self, peers: &[usize]) {
        let mut discarded_byte = 0_u8;
        let read_destination = RawBuffer(&raw mut discarded_byte, 1);
        // SAFETY: `network-buffer-lifetime`; every token is awaited below, while `discarded_byte` is alive.
        let flushes: Vec<_> = peers.iter().map(|&peer| unsafe { self.start_flush(peer, read_destination) }).collect();
        for PendingFlush { peer, write_count, token } in flushes {
            self.wait_for_completion(peer, token);
            // A peer stays in `unflushed_peers` until now, and for longer if another thread has written to it
            // meanwhile, so that every thread's flush waits.
            let mut state = self.lock_state();
            if get_link(&mut state.links, peer).write_tracker.mark_flushed(write_count) {
                state.unflushed_peers.remove(&peer);
            }
        }
    }

    /// Starts the cheapest flush of `peer`: a one-byte RDMA read, an acknowledgement that is already requested, or a
    /// `Flush` frame.
    ///
    /// # Safety
    /// `read_destination` must stay writable until the flush's token is complete.
    unsafe fn start_flush(&self, peer: usize, read_destination: RawBuffer) -> PendingFlush {
        let mut state = self.lock_state();
        let write_tracker = &mut get_link(&mut state.links, peer).write_tracker;
        let write_count = write_tracker.write_count;
        let token = if let Some(remote) = write_tracker.flush_read_key {
            drop(state);
            let flush_read = RdmaTransfer { remote, local: read_destination, is_write: false };
            // SAFETY: `network-buffer-lifetime`; the caller keeps `read_destination` until the token is complete.
            unsafe { self.start_flush_read(peer, write_count, flush_read) }
        } else if let Some(ack_number) = write_tracker.find_pending_ack() {
            CompletionToken::from_response_count(ack_number)
        } else {
            drop(state);
            let header = FrameHeader::new(FrameKind::Flush);
            // SAFETY: `network-buffer-lifetime`; the payload and the response are empty.
            unsafe { self.send(peer, header, &[], RawBuffer::EMPTY, SendMode::Request(RawBuffer::EMPTY)) }
        };
        PendingFlush { peer, write_count, token }
    }

    /// Starts `flush_read`, which completes the first `write_count` writes to `peer`. An RDMA write's own completion
    /// only shows that the peer's NIC has received it, whereas a later read is served from the peer's memory.
    ///
    /// # Safety
    /// `flush_read.local` must stay writable until the token is complete.
    unsafe fn start_flush_read(&self, peer: usize, write_count: u64, mut flush_read: RdmaTransfer) -> CompletionToken {
        let mut transfer_count = 0;
        self.wait_until(|state| {
            let link = get_link(&mut state.links, peer);
            // Once another thread's flush has completed these writes, the memory to read from may have been freed.
            if link.write_tracker.is_flushed(write_count) {
                return true;
            }
            // SAFETY: `network-buffer-lifetime`; the caller keeps `flush_read.local` until the token is complete.
            transfer_count = unsafe { self.start_transfer_on_link(peer, link, &mut flush_read) };
            // The buffer becomes empty once the read is posted.
            flush_read.local.is_empty()
        });
        CompletionToken::from_transfer_count(transfer_count)
    }
}
