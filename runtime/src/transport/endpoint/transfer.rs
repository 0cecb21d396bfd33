//! One-sided operations through the rank's NIC: memory registration, and RDMA reads and writes.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. A *frame* is a request that the
//! peer's CPU executes, and a *segment* is a collective allocation.

use std::io;

use super::completion::CompletionToken;
use super::{Endpoint, EndpointState, get_link};
use crate::transport::link::Link;
use crate::transport::nic::{RdmaTransfer, RegistrableMemory, RegistrationGuard};

impl Endpoint {
    /// Whether any rank of the job has a NIC.
    pub fn is_rdma_in_job(&self) -> bool {
        self.connection_manager.is_rdma_in_job
    }

    /// Makes `memory` accessible to the peers' NICs. Returns `None` if this rank has no NIC, and otherwise the result
    /// of the registration.
    ///
    /// # Safety
    /// `memory` must outlive the guard.
    pub unsafe fn register_memory(&self, memory: RegistrableMemory) -> Option<io::Result<RegistrationGuard>> {
        let nic = self.nic.clone()?;
        // SAFETY: `network-buffer-lifetime`; the caller keeps `memory` until the guard is dropped.
        Some(unsafe { nic.register_memory(memory) })
    }

    /// Executes `transfer`, whose remote memory is this rank's own, and returns whether the NIC succeeded.
    ///
    /// # Safety
    /// `transfer.local` must be valid during the call (rule `network-buffer-lifetime`).
    pub unsafe fn probe_loopback_transfer(&self, transfer: RdmaTransfer) -> bool {
        let Some(nic) = self.nic.clone() else { return false };
        // SAFETY: `network-buffer-lifetime`; the caller keeps `transfer.local` valid.
        unsafe { nic.probe_loopback_transfer(transfer) }.is_ok()
    }

    /// Whether the link to `peer` uses RDMA. If this rank has a NIC, the link is established first.
    pub fn is_rdma_link(&self, peer: usize) -> bool {
        if self.nic.is_none() {
            return false;
        }
        loop {
            let state = self.lock_state();
            if !state.is_closed
                && let Some(link) = state.links.get(&peer)
            {
                return link.uses_rdma();
            }
            drop(state);
            self.wait_for_link(peer, &|_| true);
        }
    }

    /// Starts `transfer`, whose remote memory is at `offset` in the segment `segment_id`. `is_rdma_link(peer)` must
    /// have returned true.
    ///
    /// # Safety
    /// `transfer.local` must stay valid until the token is complete (rule `network-buffer-lifetime`).
    pub unsafe fn start_transfer(
        &self,
        peer: usize,
        segment_id: u64,
        offset: u64,
        mut transfer: RdmaTransfer,
    ) -> CompletionToken {
        let byte_range = offset..offset + transfer.local.len() as u64;
        let target = transfer.remote;
        let mut transfer_count = 0;
        let mut try_post_remainder = |state: &mut EndpointState| {
            let link = get_link(&mut state.links, peer);
            // An attempt that posts nothing returns 0, so the maximum keeps the count of an earlier attempt.
            // SAFETY: `network-buffer-lifetime`; the caller keeps `transfer.local` until the token is complete.
            transfer_count = transfer_count.max(unsafe { self.start_transfer_on_link(peer, link, &mut transfer) });
            if !transfer.local.is_empty() {
                return false;
            }
            if transfer.is_write {
                link.write_tracker.record_rdma_write(target);
                if link.write_tracker.count_write() {
                    state.unflushed_peers.insert(peer);
                }
            }
            true
        };

        let mut state = self.lock_state();
        // The transfer must not overtake frames that write the same bytes.
        if state.links[&peer].write_tracker.overlaps_pending_frames(segment_id, &byte_range) {
            drop(state);
            self.flush_peers(&[peer]);
            state = self.lock_state();
        }
        let is_posted = try_post_remainder(&mut state);
        drop(state);
        if !is_posted {
            self.wait_until(try_post_remainder);
        }
        CompletionToken::from_transfer_count(transfer_count)
    }

    /// Calls `RdmaChannel::start_transfer`, and aborts the job if that fails. It removes the posted bytes from
    /// `transfer.local`, and returns the completion count at which they are released, or 0 if they already are.
    ///
    /// # Safety
    /// As for `RdmaChannel::start_transfer`.
    pub(super) unsafe fn start_transfer_on_link(
        &self,
        peer: usize,
        link: &mut Link,
        transfer: &mut RdmaTransfer,
    ) -> u64 {
        let channel = link.rdma_channel.as_mut().expect("the link uses RDMA");
        // SAFETY: `network-buffer-lifetime`; the caller keeps `transfer.local` valid.
        unsafe { channel.start_transfer(transfer) }.unwrap_or_else(|error| self.abort_on_disconnect(peer, error))
    }
}
