//! A NIC's registered staging buffers, the work requests that hold them, and the handling of completions.
//!
//! Safety rule `verbs-buffer-ownership`: a buffer is either in `free_buffers`, or owned by the NIC from the posting of
//! its work request to the completion, or in one `received_buffers` list. The CPU accesses it only while the NIC does
//! not own it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustc_hash::FxBuildHasher;

use super::objects::{MemoryAccess, VerbsDomain, VerbsMemoryRegion, WorkCompletion};
use crate::memory::raw_access;
use crate::transport::channel::RawBuffer;
use crate::transport::nic::RegistrableMemory;

pub const BUFFER_BYTES: usize = 16 << 10;
/// The pool starts with this many buffers for the shared receive queue. As many follow for the send queues.
pub const RECEIVE_BUFFER_COUNT: usize = 64;
const BUFFER_COUNT: usize = 2 * RECEIVE_BUFFER_COUNT;
pub const POOL_BYTES: usize = BUFFER_COUNT * BUFFER_BYTES;
pub const COMPLETION_QUEUE_DEPTH: usize = 4096;
/// Marks the ID of a receive work request, whose other bits are a buffer index. Any other ID is a sequence number.
const RECEIVE_ID_FLAG: u64 = 1 << 63;

/// A work request on a send queue that generates a completion.
pub struct SignalledRequest {
    pub sequence_number: u64,
    /// The staging buffer that the request holds.
    pub buffer_index: Option<usize>,
    /// For an RDMA read, the memory to which the staging buffer is copied at the completion.
    pub read_destination: Option<RawBuffer>,
}

/// A receive buffer that the NIC has filled.
pub struct ReceivedBuffer {
    pub buffer_index: usize,
    pub unread_bytes: RawBuffer,
}

/// The work requests and buffers of one queue pair. Requests are numbered from 1, and complete in order.
#[derive(Default)]
pub struct QueuePairState {
    /// This is `None` for a loopback queue pair.
    pub peer: Option<usize>,
    pub posted_count: u64,
    pub completed_count: u64,
    /// The sequence number of the last `WorkRequestKind::Send`.
    pub last_send_number: u64,
    pub signalled_requests: VecDeque<SignalledRequest>,
    pub received_buffers: VecDeque<ReceivedBuffer>,
    /// The status of the first completion that failed.
    error_message: Option<String>,
}

impl QueuePairState {
    pub fn new(peer: Option<usize>) -> Self {
        Self { peer, ..Self::default() }
    }

    /// Fails if any work request of the queue pair has failed.
    pub fn check_for_error(&self) -> io::Result<()> {
        match &self.error_message {
            Some(message) => Err(io::Error::other(message.clone())),
            None => Ok(()),
        }
    }
}

/// Memory outside the pool that is registered with the NIC, such as the rank's part of a shared array.
#[derive(Clone, Copy)]
pub struct RegisteredRange {
    pub end_address: usize,
    pub lkey: u32,
    pub is_on_gpu: bool,
}

pub struct BufferPool {
    domain: Arc<VerbsDomain>,
    /// This is declared before `mapping`, so that it is dropped first.
    pub pool_registration: VerbsMemoryRegion,
    mapping: MmapRaw,
    /// The indices of the send queues' buffers that no work request holds.
    pub free_buffers: Vec<usize>,
    /// The number of further signalled requests for which the completion queue has capacity.
    pub free_completion_count: usize,
    /// The states by queue pair number.
    pub queue_pair_states: HashMap<u32, QueuePairState, FxBuildHasher>,
    /// The ranges by start address.
    pub registered_ranges: BTreeMap<usize, RegisteredRange>,
    /// The peers that have had completions since the last call of `Nic::poll_completions`.
    pub ready_peers: Vec<usize>,
}

// SAFETY: `verbs-buffer-ownership` and `network-buffer-lifetime`; the pointers are to the pool's own buffers, and to
// read destinations that stay valid for any thread.
unsafe impl Send for BufferPool {}

impl BufferPool {
    /// Allocates and registers the buffers, and posts the receive buffers.
    pub fn new(domain: Arc<VerbsDomain>) -> io::Result<Self> {
        let mapping = MmapRaw::from(MmapOptions::new().len(POOL_BYTES).map_anon()?);
        // After a fork, older kernels would leave the NIC with the child's copy of a page.
        mapping.advise(Advice::DontFork)?;
        let memory = RegistrableMemory::Host(RawBuffer(mapping.as_mut_ptr(), POOL_BYTES));
        // SAFETY: `verbs-object-lifetime`; the registration is dropped before the mapping.
        let pool_registration = unsafe { VerbsMemoryRegion::new(&domain, memory, MemoryAccess::Local) }?;
        let pool = Self {
            domain,
            pool_registration,
            mapping,
            free_buffers: (RECEIVE_BUFFER_COUNT..BUFFER_COUNT).collect(),
            free_completion_count: COMPLETION_QUEUE_DEPTH - RECEIVE_BUFFER_COUNT,
            queue_pair_states: HashMap::default(),
            registered_ranges: BTreeMap::new(),
            ready_peers: Vec::new(),
        };
        for buffer_index in 0..RECEIVE_BUFFER_COUNT {
            // SAFETY: `verbs-buffer-ownership`; the buffer is new.
            unsafe { pool.post_receive_buffer(buffer_index) }?;
        }
        Ok(pool)
    }

    pub fn get_buffer(&self, buffer_index: usize) -> RawBuffer {
        RawBuffer(self.mapping.as_mut_ptr().wrapping_add(buffer_index * BUFFER_BYTES), BUFFER_BYTES)
    }

    /// Passes a receive buffer to the NIC.
    ///
    /// # Safety
    /// `buffer_index` must be a receive buffer that is neither posted nor in a `received_buffers` list (rule
    /// `verbs-buffer-ownership`).
    pub unsafe fn post_receive_buffer(&self, buffer_index: usize) -> io::Result<()> {
        let work_request_id = RECEIVE_ID_FLAG | buffer_index as u64;
        // SAFETY: `verbs-buffer-ownership`; the caller gives up the buffer, which is registered for the pool's
        // lifetime.
        unsafe { self.domain.post_receive(work_request_id, self.get_buffer(buffer_index), self.pool_registration.lkey) }
    }

    pub fn get_queue_pair_state(&mut self, queue_pair_number: u32) -> &mut QueuePairState {
        self.queue_pair_states.get_mut(&queue_pair_number).expect("a queue pair has a state until it is dropped")
    }

    /// Returns the registered range that contains all of `buffer`.
    pub fn find_registered_range(&self, buffer: RawBuffer) -> Option<RegisteredRange> {
        let start_address = buffer.as_ptr().addr();
        let (_, &range) = self.registered_ranges.range(..=start_address).next_back()?;
        (start_address + buffer.len() <= range.end_address).then_some(range)
    }

    /// Handles every completion in the completion queue.
    pub fn poll_completions(&mut self) {
        self.domain.clone().poll_completions(|completion| self.handle_completion(completion));
    }

    fn handle_completion(&mut self, completion: WorkCompletion) {
        let WorkCompletion { queue_pair_number, work_request_id, result } = completion;
        if work_request_id & RECEIVE_ID_FLAG != 0 {
            let buffer_index = (work_request_id & !RECEIVE_ID_FLAG) as usize;
            let buffer = self.get_buffer(buffer_index);
            if let Some((state, byte_count)) = self.record_completion(queue_pair_number, result) {
                let unread_bytes = buffer.take_bytes(byte_count);
                state.received_buffers.push_back(ReceivedBuffer { buffer_index, unread_bytes });
            } else {
                // SAFETY: `verbs-buffer-ownership`; the completion returned the buffer, and its contents are discarded.
                let _ = unsafe { self.post_receive_buffer(buffer_index) };
            }
        } else if let Some((state, _)) = self.record_completion(queue_pair_number, result) {
            let request = state.signalled_requests.pop_front().expect("only signalled requests complete");
            state.completed_count = request.sequence_number;
            self.complete_signalled_request(request);
        }
    }

    /// Marks the queue pair's peer as ready, and stores the error if `result` is one. Returns the queue pair's state
    /// and the number of bytes received, or `None` if the work request failed or the queue pair has been destroyed.
    fn record_completion(
        &mut self,
        queue_pair_number: u32,
        result: Result<usize, String>,
    ) -> Option<(&mut QueuePairState, usize)> {
        let state = self.queue_pair_states.get_mut(&queue_pair_number)?;
        if let Some(peer) = state.peer
            && self.ready_peers.last() != Some(&peer)
        {
            self.ready_peers.push(peer);
        }
        match result {
            Ok(byte_count) => Some((state, byte_count)),
            Err(message) => {
                state.error_message.get_or_insert(message);
                None
            }
        }
    }

    fn complete_signalled_request(&mut self, request: SignalledRequest) {
        self.free_completion_count += 1;
        let Some(buffer_index) = request.buffer_index else { return };
        if let Some(destination) = request.read_destination {
            let source = self.get_buffer(buffer_index);
            // SAFETY: `verbs-buffer-ownership` and `network-buffer-lifetime`; the completion returned the buffer, and
            // the reader cannot see the completion until the pool's lock is released.
            unsafe { raw_access::copy_contiguous(destination.as_ptr(), source.as_ptr(), destination.len()) };
        }
        self.free_buffers.push(buffer_index);
    }

    /// Reclaims the buffers and the completion queue entries of a queue pair.
    ///
    /// # Safety
    /// The queue pair must have been destroyed, so that the NIC no longer uses its buffers.
    pub unsafe fn release_queue_pair(&mut self, queue_pair_number: u32) {
        let state = self.queue_pair_states.remove(&queue_pair_number).unwrap_or_default();
        self.poll_completions();
        self.free_completion_count += state.signalled_requests.len();
        self.free_buffers.extend(state.signalled_requests.iter().filter_map(|request| request.buffer_index));
        for received in state.received_buffers {
            // SAFETY: `verbs-buffer-ownership`; the buffer has just been removed from its list.
            let _ = unsafe { self.post_receive_buffer(received.buffer_index) };
        }
    }
}
