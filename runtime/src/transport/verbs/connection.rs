//! The queue pair for one peer, as a byte stream that is ordered with RDMA writes and reads.
//!
//! Memory is never registered on demand, so there is no registration cache that could become stale. Data outside the
//! registered shared allocations is sent inline, or is copied through a staging buffer of the `BufferPool`.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::buffer_pool::{
    BUFFER_BYTES, BufferPool, QueuePairState, RECEIVE_BUFFER_COUNT, ReceivedBuffer, SignalledRequest,
};
use super::context::VerbsNic;
use super::objects::{QueuePair, QueuePairAddress, WorkRequestKind};
use crate::memory::raw_access;
use crate::transport::channel::{Channel, RawBuffer};
use crate::transport::nic::{RdmaChannel, RdmaTransfer};

const SEND_QUEUE_DEPTH: u64 = 256;
/// An inline RDMA write holds no buffer, so it is signalled only if its sequence number is a multiple of this.
const SIGNALLED_REQUEST_INTERVAL: u64 = 64;
/// The maximum number of pending signalled requests to one peer. It limits that peer's share of this rank's staging
/// buffers, and this rank's share of the peer's receive buffers.
const CREDITS_PER_PEER: usize = RECEIVE_BUFFER_COUNT / 4;
/// A packet sequence number has 24 bits.
const PSN_MASK: u32 = (1 << 24) - 1;

/// How the NIC accesses the local data of a work request.
#[derive(Clone, Copy, PartialEq)]
enum DataPath {
    /// It accesses the caller's registered memory.
    ZeroCopy { lkey: u32 },
    /// The data is copied into the work request.
    Inline,
    /// The data is copied through a staging buffer.
    Staged,
}

struct PostedRequest {
    sequence_number: u64,
    byte_count: usize,
    /// Whether the caller's memory is in use until the request completes.
    borrows_memory: bool,
}

pub struct VerbsConnection {
    queue_pair: ManuallyDrop<QueuePair>,
    pub nic: Arc<VerbsNic>,
    pub address: QueuePairAddress,
}

impl VerbsConnection {
    /// Creates a queue pair that is not connected yet. `peer` is `None` for a loopback connection.
    pub fn new(nic: Arc<VerbsNic>, peer: Option<usize>) -> io::Result<Self> {
        let initial_psn = getrandom::u32().map_err(io::Error::other)? & PSN_MASK;
        let queue_pair = QueuePair::new(&nic.domain, SEND_QUEUE_DEPTH as usize)?;
        let address = QueuePairAddress {
            gid: nic.gid.address.octets(),
            queue_pair_number: queue_pair.number,
            initial_psn,
            lid: nic.port.lid,
            mtu: nic.port.mtu,
            max_outstanding_reads: nic.port.max_outstanding_reads,
        };
        nic.lock_buffer_pool().queue_pair_states.insert(queue_pair.number, QueuePairState::new(peer));
        Ok(Self { queue_pair: ManuallyDrop::new(queue_pair), nic, address })
    }

    pub fn connect(&self, remote_address: &QueuePairAddress) -> io::Result<()> {
        self.queue_pair.connect(&self.nic.port, self.nic.gid.index, &self.address, remote_address, self.nic.timeout)
    }

    /// Handles the NIC's completions, and fails if any work request of this connection has failed.
    pub fn poll_completions(&self) -> io::Result<()> {
        let mut pool = self.nic.lock_buffer_pool();
        pool.poll_completions();
        self.get_state(&mut pool).check_for_error()
    }

    fn get_state<'a>(&self, pool: &'a mut BufferPool) -> &'a mut QueuePairState {
        pool.get_queue_pair_state(self.queue_pair.number)
    }

    fn select_data_path(&self, pool: &BufferPool, kind: WorkRequestKind, [first, second]: [RawBuffer; 2]) -> DataPath {
        let byte_count = first.len() + second.len();
        // Copying a little host memory is faster than waiting until the NIC is done with it.
        if !kind.is_send()
            && let Some(range) = pool.find_registered_range(first)
            && (range.is_on_gpu || byte_count >= BUFFER_BYTES)
        {
            DataPath::ZeroCopy { lkey: range.lkey }
        } else if !kind.is_read() && second.is_empty() && byte_count <= self.queue_pair.max_inline_bytes {
            DataPath::Inline
        } else {
            DataPath::Staged
        }
    }

    /// Posts one work request for as many leading bytes of `buffers` as a request can carry. Returns `None` if the
    /// queues or the pool have no capacity. Only a send may have a second buffer.
    ///
    /// # Safety
    /// `buffers` must be valid during the call, and until the request completes if it `borrows_memory`.
    unsafe fn post_work_request(
        &self,
        pool: &mut BufferPool,
        kind: WorkRequestKind,
        buffers @ [first, second]: [RawBuffer; 2],
    ) -> io::Result<Option<PostedRequest>> {
        let data_path = self.select_data_path(pool, kind, buffers);
        let has_free_completion = pool.free_completion_count > 0;
        let state = self.get_state(pool);
        state.check_for_error()?;
        let sequence_number = state.posted_count + 1;
        // A signalled request generates a completion. A send always needs one, for `is_idle` and the credits.
        let is_signalled = data_path != DataPath::Inline
            || kind.is_send()
            || sequence_number.is_multiple_of(SIGNALLED_REQUEST_INTERVAL);
        let is_send_queue_full = sequence_number - state.completed_count > SEND_QUEUE_DEPTH;
        let can_signal = has_free_completion && state.signalled_requests.len() < CREDITS_PER_PEER;
        if is_send_queue_full || (is_signalled && !can_signal) {
            return Ok(None);
        }

        let mut buffer_index = None;
        let (local, lkey) = match data_path {
            DataPath::ZeroCopy { lkey } => (first.take_bytes(self.nic.port.max_message_bytes), Some(lkey)),
            DataPath::Inline => (first, None),
            DataPath::Staged => {
                let Some(index) = pool.free_buffers.pop() else { return Ok(None) };
                buffer_index = Some(index);
                let staging_buffer = pool.get_buffer(index).take_bytes(first.len() + second.len());
                if !kind.is_read() {
                    // SAFETY: `verbs-buffer-ownership` and `network-buffer-lifetime`; the staging buffer was free, and
                    // is no longer than `buffers`.
                    unsafe { gather_bytes(staging_buffer, buffers) };
                }
                (staging_buffer, Some(pool.pool_registration.lkey))
            }
        };
        // SAFETY: `verbs-buffer-ownership` and `network-buffer-lifetime`; a staging buffer is held until the
        // completion, and so is the caller's registered memory.
        unsafe { self.queue_pair.post_send(sequence_number, kind, local, lkey, is_signalled) }?;

        let state = self.get_state(pool);
        state.posted_count = sequence_number;
        if kind.is_send() {
            state.last_send_number = sequence_number;
        }
        if is_signalled {
            let read_destination = kind.is_read().then_some(first.take_bytes(local.len()));
            state.signalled_requests.push_back(SignalledRequest { sequence_number, buffer_index, read_destination });
            pool.free_completion_count -= 1;
        }
        let borrows_memory = kind.is_read() || matches!(data_path, DataPath::ZeroCopy { .. });
        Ok(Some(PostedRequest { sequence_number, byte_count: local.len(), borrows_memory }))
    }
}

/// Fills `destination` from `first` and then from `second`.
///
/// # Safety
/// All three must be valid, and `destination` must be no longer than the two sources together.
unsafe fn gather_bytes(destination: RawBuffer, [first, second]: [RawBuffer; 2]) {
    let first_bytes = first.len().min(destination.len());
    let remainder = destination.skip_bytes(first_bytes);
    // SAFETY: `atomic-access`; by the caller's guarantee, `second` has at least `remainder.len()` bytes.
    unsafe {
        raw_access::copy_contiguous(destination.as_ptr(), first.as_ptr(), first_bytes);
        raw_access::copy_contiguous(remainder.as_ptr(), second.as_ptr(), remainder.len());
    }
}

impl Channel for VerbsConnection {
    unsafe fn send(&mut self, [first, second]: [RawBuffer; 2]) -> io::Result<usize> {
        let pool = &mut *self.nic.lock_buffer_pool();
        let mut sent_bytes = 0;
        while sent_bytes < first.len() + second.len() {
            let unsent = if sent_bytes < first.len() {
                [first.skip_bytes(sent_bytes), second]
            } else {
                [second.skip_bytes(sent_bytes - first.len()), RawBuffer::EMPTY]
            };
            // SAFETY: `network-buffer-lifetime`; a send copies its data before it returns.
            let Some(request) = unsafe { self.post_work_request(pool, WorkRequestKind::Send, unsent) }? else { break };
            sent_bytes += request.byte_count;
        }
        Ok(sent_bytes)
    }

    unsafe fn receive(&mut self, buffers: [RawBuffer; 2]) -> io::Result<usize> {
        let pool = &mut *self.nic.lock_buffer_pool();
        let mut received_bytes = 0;
        for mut destination in buffers {
            while !destination.is_empty()
                && let Some(received) = self.get_state(pool).received_buffers.pop_front()
            {
                let ReceivedBuffer { buffer_index, unread_bytes } = received;
                let byte_count = destination.len().min(unread_bytes.len());
                // SAFETY: `verbs-buffer-ownership` and `network-buffer-lifetime`; the NIC has returned the source, and
                // the caller keeps the destination writable.
                unsafe { raw_access::copy_contiguous(destination.as_ptr(), unread_bytes.as_ptr(), byte_count) };
                destination = destination.skip_bytes(byte_count);
                received_bytes += byte_count;

                let unread_bytes = unread_bytes.skip_bytes(byte_count);
                if unread_bytes.is_empty() {
                    // SAFETY: `verbs-buffer-ownership`; the buffer has just been removed from its list.
                    unsafe { pool.post_receive_buffer(buffer_index) }?;
                } else {
                    self.get_state(pool).received_buffers.push_front(ReceivedBuffer { buffer_index, unread_bytes });
                }
            }
        }
        self.get_state(pool).check_for_error()?;
        Ok(received_bytes)
    }
}

impl RdmaChannel for VerbsConnection {
    unsafe fn start_transfer(&mut self, transfer: &mut RdmaTransfer) -> io::Result<u64> {
        let pool = &mut *self.nic.lock_buffer_pool();
        // The sequence number of the last request that uses the caller's memory, or 0 if none does.
        let mut last_borrowing_number = 0;
        while !transfer.local.is_empty() {
            let kind = if transfer.is_write {
                WorkRequestKind::Write(transfer.remote)
            } else {
                WorkRequestKind::Read(transfer.remote)
            };
            // SAFETY: `network-buffer-lifetime`; the caller keeps the memory until `last_borrowing_number` is complete.
            let Some(request) = unsafe { self.post_work_request(pool, kind, [transfer.local, RawBuffer::EMPTY]) }?
            else {
                break;
            };
            transfer.local = transfer.local.skip_bytes(request.byte_count);
            transfer.remote.address += request.byte_count as u64;
            if request.borrows_memory {
                last_borrowing_number = request.sequence_number;
            }
        }
        Ok(last_borrowing_number)
    }

    fn get_completed_count(&self) -> u64 {
        self.get_state(&mut self.nic.lock_buffer_pool()).completed_count
    }

    fn is_idle(&self) -> bool {
        let mut pool = self.nic.lock_buffer_pool();
        let state = self.get_state(&mut pool);
        state.completed_count >= state.last_send_number
    }
}

impl Drop for VerbsConnection {
    fn drop(&mut self) {
        let mut pool = self.nic.lock_buffer_pool();
        let queue_pair_number = self.queue_pair.number;
        // SAFETY: `verbs-buffer-ownership`; the queue pair is destroyed, here only, before its buffers are reclaimed.
        unsafe {
            ManuallyDrop::drop(&mut self.queue_pair);
            pool.release_queue_pair(queue_pair_number);
        }
    }
}
