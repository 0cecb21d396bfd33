//! Starts requests on a region that is not mapped: as RDMA transfers, or as frames that the owner executes in
//! `request_handler.rs`.
//!
//! Throughout this file `peer` is the owner's rank in the job, and `target` is an offset in its region, typed as a
//! pointer. Every `unsafe fn` requires that the local memory is valid for the request and meets rule
//! `network-buffer-lifetime`. The owner or its NIC checks the bounds of `target` again.
//!
//! A region is one rank's part of a shared allocation. The endpoint is this rank's network state, a link is its
//! connection to one peer, and a frame is one message on a link. A run is a contiguous range of a strided transfer.

use std::sync::Arc;

use super::pending_requests::{DeferredUnpack, PendingRequests};
use super::request::AccessRequest;
use super::wire_format::{BatchTag, encode_wire_shape, make_put_batch_tag};
use crate::job::Job;
use crate::memory::raw_access;
use crate::memory::scratch::ScratchBuffer;
use crate::transport::wire::{FrameHeader, FrameKind, MAX_DATA_BYTES};
use crate::transport::{CompletionToken, Endpoint, RawBuffer, RdmaTransfer, RemoteKey, SendMode};
use crate::types::index_list::{IndexList, ValueList};
use crate::types::plain::as_bytes;
use crate::types::transfer_shape::TransferShape;

/// A strided transfer whose runs have at least this many bytes makes an RDMA operation for each run. Shorter runs are
/// packed into frames.
const MIN_RDMA_RUN_BYTES: usize = 1024;
/// A gather or scatter whose elements have at least this many bytes makes a transfer for each element, instead of
/// sending an index list.
const MIN_SEPARATE_TRANSFER_BYTES: usize = MAX_DATA_BYTES / 8;

/// The route to a region over a link.
#[derive(Clone)]
pub struct RemoteRoute {
    pub endpoint: Arc<Endpoint>,
    pub segment_id: u64,
    /// Present if the region is registered with the owner's NIC, and this rank has a NIC.
    pub remote_key: Option<RemoteKey>,
}

/// The local array that receives one result for each entry of an index list.
#[derive(Clone, Copy)]
struct ResultArray {
    base: *mut u8,
    entry_bytes: usize,
}

/// Properties of the route.
impl RemoteRoute {
    /// Whether an RDMA transfer of one number could tear it.
    #[inline]
    pub fn can_tear_words(&self) -> bool {
        self.remote_key.is_some() && !self.endpoint.nic.as_ref().is_some_and(|nic| nic.has_atomic_word_transfers())
    }

    /// Whether the NIC alone accesses the memory at `local` in a put or get of `shape`.
    pub(super) fn is_zero_copy(&self, peer: usize, local: *const u8, shape: &TransferShape) -> bool {
        (shape.is_contiguous() || shape.run_bytes >= MIN_RDMA_RUN_BYTES)
            && self.endpoint.nic.as_ref().is_some_and(|nic| nic.is_registered(local))
            && self.get_remote_key(peer).is_some()
    }

    pub(super) fn describe_route(&self, peer: usize, job: &Job) -> String {
        if let Some(nic) = &self.endpoint.nic
            && self.endpoint.is_rdma_link(peer)
        {
            let protocol = match self.remote_key {
                Some(key) if key.is_on_gpu != 0 => "GPUDirect rdma",
                Some(_) => "rdma",
                None => "rdma messages",
            };
            return format!("{protocol} on {}", nic.get_name());
        }
        let is_same_node = job.topology.find_local_rank(peer).is_some();
        String::from(if is_same_node { "a Unix socket" } else { "tcp" })
    }

    /// Returns the region's key if transfers to it use RDMA.
    #[inline]
    fn get_remote_key(&self, peer: usize) -> Option<RemoteKey> {
        let key = self.remote_key?;
        self.endpoint.is_rdma_link(peer).then_some(key)
    }

    /// Like `get_remote_key`, for one number of `size_bytes`, which must not be torn.
    #[inline]
    fn get_remote_key_for_word(&self, peer: usize, size_bytes: usize) -> Option<RemoteKey> {
        if size_bytes != 1 && self.can_tear_words() {
            return None;
        }
        self.get_remote_key(peer)
    }

    fn build_header(&self, kind: FrameKind, target: *mut u8) -> FrameHeader {
        FrameHeader { segment_id: self.segment_id, offset: target as u64, ..FrameHeader::new(kind) }
    }
}

/// Operations on one number, which is held in the low `size_bytes` of a word.
impl RemoteRoute {
    pub(super) fn get_word(&self, peer: usize, target: *mut u8, size_bytes: usize) -> u64 {
        assert!(size_bytes <= size_of::<u64>());
        let mut word = 0_u64;
        let local = RawBuffer((&raw mut word).cast(), size_bytes);
        let key = self.get_remote_key_for_word(peer, size_bytes);
        // SAFETY: `network-buffer-lifetime`; `word` outlives the wait below.
        let token = unsafe { self.start_contiguous_transfer(peer, key, target, local, false) };
        self.endpoint.wait_for_completion(peer, token);
        word
    }

    pub(super) fn put_word(&self, peer: usize, target: *mut u8, word: u64, size_bytes: usize) {
        let key = self.get_remote_key_for_word(peer, size_bytes);
        if key.is_none() {
            let tag = make_put_batch_tag(size_bytes);
            return self.endpoint.append_record(peer, self.segment_id, tag, [target as u64, word]);
        }
        let bytes = word.to_le_bytes();
        let local = RawBuffer::from_slice(&bytes[..size_bytes]);
        // SAFETY: `network-buffer-lifetime`; `bytes` outlives the wait below.
        let token = unsafe { self.start_contiguous_transfer(peer, key, target, local, true) };
        self.endpoint.wait_for_completion(peer, token);
    }

    pub(super) fn accumulate_word(&self, peer: usize, target: *mut u8, tag: BatchTag, operand: u64) {
        self.endpoint.append_record(peer, self.segment_id, tag, [target as u64, operand]);
    }

    /// The fast path of `put_word` and `accumulate_word`, which never waits. Returns whether it appended the record.
    #[inline(always)]
    pub(super) fn try_append_to_batch(&self, peer: usize, target: *mut u8, tag: BatchTag, word: u64) -> bool {
        // The first byte of a tag is the frame kind. `put_word` decides whether a put uses RDMA.
        let may_use_rdma = self.remote_key.is_some() && tag[0] == FrameKind::PutBatch as u8;
        !may_use_rdma && self.endpoint.try_append_record(peer, self.segment_id, tag, [target as u64, word])
    }
}

/// General requests.
impl RemoteRoute {
    pub(super) unsafe fn start_request(
        &self,
        peer: usize,
        target: *mut u8,
        request: AccessRequest,
        pending: &mut PendingRequests,
    ) {
        // SAFETY: `address-in-bounds` and `network-buffer-lifetime`, by the caller.
        unsafe {
            match request {
                AccessRequest::Put { source, shape } => {
                    self.start_strided_transfer(peer, target, source.cast_mut(), shape, true, pending)
                }
                AccessRequest::Get { destination, shape } => {
                    self.start_strided_transfer(peer, target, destination, shape, false, pending)
                }
                AccessRequest::Gather { offsets, block, destination }
                    if block.get_byte_count() >= MIN_SEPARATE_TRANSFER_BYTES =>
                {
                    offsets.for_each_address(target, |index, block_target| {
                        let local = destination.add(index * block.get_byte_count());
                        self.start_strided_transfer(peer, block_target, local, &block.to_shape(), false, pending)
                    })
                }
                AccessRequest::Gather { offsets, block, destination } => {
                    let header = FrameHeader {
                        parameters: [block.count, 0, 0],
                        argument: block.stride as u64,
                        ..self.build_header(FrameKind::Gather, target)
                    };
                    let list = IndexList::without_values(offsets, block.element_size);
                    let results = ResultArray { base: destination, entry_bytes: block.get_byte_count() };
                    self.send_index_list(peer, header, list, Some(results), pending)
                }
                AccessRequest::Scatter(IndexList { offsets, element_size, values: ValueList::Explicit(values) })
                    if element_size >= MIN_SEPARATE_TRANSFER_BYTES =>
                {
                    let shape = TransferShape::new_contiguous(element_size);
                    offsets.for_each_address(target, |index, element_target| {
                        let local = values[index * element_size..].as_ptr().cast_mut();
                        self.start_strided_transfer(peer, element_target, local, &shape, true, pending)
                    })
                }
                AccessRequest::Scatter(list) => {
                    self.send_index_list(peer, self.build_header(FrameKind::Scatter, target), list, None, pending)
                }
                AccessRequest::Atomic { list, descriptor, old_values } => {
                    let header = FrameHeader {
                        parameters: [descriptor.op as u8, old_values.is_some().into(), descriptor.class as u8],
                        argument: descriptor.expected,
                        ..self.build_header(FrameKind::Atomic, target)
                    };
                    let results = old_values.map(|base| ResultArray { base, entry_bytes: list.element_size });
                    self.send_index_list(peer, header, list, results, pending)
                }
                AccessRequest::AddSignal { amount } => {
                    let header = FrameHeader { argument: amount, ..self.build_header(FrameKind::AddSignal, target) };
                    _ = self.endpoint.send(peer, header, &[], RawBuffer::EMPTY, SendMode::Immediate);
                }
                AccessRequest::PutWithSignal { clear_offset, buffers, amount } => {
                    let header =
                        FrameHeader { argument: amount, ..self.build_header(FrameKind::PutWithSignal, target) };
                    let trailer = clear_offset.to_le_bytes();
                    _ = self.endpoint.send(peer, header, buffers, RawBuffer::from_slice(&trailer), SendMode::Immediate);
                }
                AccessRequest::Synchronize => {}
                AccessRequest::StartDeviceCopy { .. } => unreachable!("StartDeviceCopy requires a GPU route"),
            }
        }
    }

    /// Starts a put of one contiguous run if `is_write`, and otherwise a get. It uses RDMA if there is a `key`.
    #[inline(never)]
    unsafe fn start_contiguous_transfer(
        &self,
        peer: usize,
        key: Option<RemoteKey>,
        target: *mut u8,
        local: RawBuffer,
        is_write: bool,
    ) -> CompletionToken {
        // SAFETY: `network-buffer-lifetime`, by the caller.
        unsafe {
            if let Some(key) = key {
                let remote = RemoteKey { address: key.address + target as u64, ..key };
                let transfer = RdmaTransfer { remote, local, is_write };
                self.endpoint.start_transfer(peer, self.segment_id, target as u64, transfer)
            } else if is_write {
                self.endpoint.send(peer, self.build_header(FrameKind::Put, target), &[], local, SendMode::Batched)
            } else {
                self.send_get_request(peer, target, &TransferShape::new_contiguous(local.1), local)
            }
        }
    }

    /// Requests that the owner packs its side of `pack`, and sends it to `response`.
    unsafe fn send_get_request(
        &self,
        peer: usize,
        target: *mut u8,
        pack: &TransferShape,
        response: RawBuffer,
    ) -> CompletionToken {
        let header = self.build_header(FrameKind::Get, target);
        let wire_shape = encode_wire_shape(pack, |axis| axis.source_stride);
        let mode = SendMode::Request(response);
        // SAFETY: `network-buffer-lifetime`, by the caller.
        unsafe { self.endpoint.send(peer, header, &[as_bytes(&wire_shape)], RawBuffer::EMPTY, mode) }
    }

    /// Sends a packed `payload`, which the owner copies to its side of `unpack`.
    #[inline]
    unsafe fn send_strided_put(
        &self,
        peer: usize,
        target: *mut u8,
        unpack: &TransferShape,
        payload: RawBuffer,
    ) -> CompletionToken {
        let header = self.build_header(FrameKind::PutStrided, target);
        let wire_shape = encode_wire_shape(unpack, |axis| axis.destination_stride);
        // SAFETY: `network-buffer-lifetime`, by the caller.
        unsafe { self.endpoint.send(peer, header, &[as_bytes(&wire_shape)], payload, SendMode::Batched) }
    }

    /// Starts a put or get of `shape`, in chunks. A chunk whose local side is strided is packed in a scratch buffer.
    unsafe fn start_strided_transfer(
        &self,
        peer: usize,
        target: *mut u8,
        local: *mut u8,
        shape: &TransferShape,
        is_write: bool,
        pending: &mut PendingRequests,
    ) {
        let key = self.get_remote_key(peer);
        if shape.is_contiguous() && shape.run_bytes > 0 && (key.is_some() || shape.run_bytes <= MAX_DATA_BYTES) {
            let local = RawBuffer(local, shape.run_bytes);
            // SAFETY: `network-buffer-lifetime`, by the caller.
            let token = unsafe { self.start_contiguous_transfer(peer, key, target, local, is_write) };
            return pending.push(&self.endpoint, peer, token, None);
        }

        let is_rdma_per_run = key.is_some() && shape.run_bytes >= MIN_RDMA_RUN_BYTES;
        let max_chunk_bytes = if is_rdma_per_run { shape.run_bytes } else { MAX_DATA_BYTES };
        let mut buffer = ScratchBuffer::default();
        for (destination_offset, source_offset, chunk) in shape.split_into_chunks(max_chunk_bytes) {
            let (pack, unpack) = chunk.split_pack_unpack();
            let target = target.wrapping_offset(if is_write { destination_offset } else { source_offset });
            let local = local.wrapping_offset(if is_write { source_offset } else { destination_offset });
            let remote_shape = if is_write { &unpack } else { &pack };
            let local_shape = if is_write { &pack } else { &unpack };

            let byte_count = chunk.get_byte_count();
            let is_buffered = !local_shape.is_contiguous();
            let payload_base = if is_buffered { buffer.reserve_slice(byte_count).as_mut_ptr() } else { local };
            let payload = RawBuffer(payload_base, byte_count);
            // SAFETY: `address-in-bounds` and `network-buffer-lifetime`. The buffer holds the chunk. It is not
            // registered, so a put copies it before returning, and a get moves it into `pending`.
            let token = unsafe {
                if is_buffered && is_write {
                    raw_access::copy(payload_base, local, &pack);
                }
                if remote_shape.is_contiguous() {
                    self.start_contiguous_transfer(peer, key, target, payload, is_write)
                } else if is_write {
                    self.send_strided_put(peer, target, &unpack, payload)
                } else {
                    self.send_get_request(peer, target, &pack, payload)
                }
            };
            let deferred_unpack = if is_buffered && !is_write {
                Some(DeferredUnpack { buffer: std::mem::take(&mut buffer), destination: local, shape: unpack })
            } else {
                None
            };
            pending.push(&self.endpoint, peer, token, deferred_unpack);
        }
    }

    /// Sends `list` in as many frames as it needs, so that neither a request nor its response exceeds `MAX_DATA_BYTES`.
    unsafe fn send_index_list(
        &self,
        peer: usize,
        header: FrameHeader,
        list: IndexList,
        results: Option<ResultArray>,
        pending: &mut PendingRequests,
    ) {
        let value_bytes = if matches!(list.values, ValueList::Explicit(_)) { list.element_size } else { 0 };
        let request_entry_bytes = size_of::<u32>() + value_bytes;
        let response_entry_bytes = results.map_or(0, |results| results.entry_bytes);
        let entries_per_frame = MAX_DATA_BYTES / request_entry_bytes.max(response_entry_bytes);
        let entry_count = list.offsets.get_count();
        for start in (0..entry_count).step_by(entries_per_frame) {
            let chunk = list.slice(start..entry_count.min(start + entries_per_frame));
            let (list_header, [indices, values]) = chunk.encode();
            // The transport copies the prefix of a frame, so the last non-empty array is passed as the payload.
            let prefix = if values.is_empty() { &[] } else { indices };
            let payload = RawBuffer::from_slice(if values.is_empty() { indices } else { values });
            let mode = match results {
                Some(ResultArray { base, entry_bytes }) => {
                    let response_bytes = chunk.offsets.get_count() * entry_bytes;
                    SendMode::Request(RawBuffer(base.wrapping_add(start * entry_bytes), response_bytes))
                }
                None => SendMode::Batched,
            };
            // SAFETY: `network-buffer-lifetime`, by the caller.
            let token = unsafe { self.endpoint.send(peer, header, &[as_bytes(&list_header), prefix], payload, mode) };
            pending.push(&self.endpoint, peer, token, None);
        }
    }
}
