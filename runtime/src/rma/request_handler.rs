//! Executes the requests that arrive over the network for one of a rank's own regions. `remote.rs` encodes them.
//!
//! A region is one rank's part of a shared allocation. A request is one frame: a `FrameHeader` and a body.
//!
//! Each `serve_` function validates its request first, and returns `None` if it is malformed or out of bounds. One that
//! sends a response returns the result of sending it, inside the `Some`.

use std::io;

use super::request_validation::{
    decode_atomic_descriptor, validate_address, validate_index_list, validate_payload_size, validate_shape,
    validate_word_size,
};
use super::wire_format::WireShape;
use super::{AccessRequest, CopyOperand, LocalRegionTable, MemoryRegion};
use crate::memory::scratch::ScratchBuffer;
use crate::transport::wire::{FrameHeader, FrameKind};
use crate::transport::{RawBuffer, RequestHandler, ResponseSender};
use crate::types::index_list::{IndexList, OffsetList, ValueList};
use crate::types::plain::as_bytes_mut;
use crate::types::transfer_shape::{StridedBlock, TransferShape};

const WORD_BYTES: usize = size_of::<u64>();

/// A record of a batch of scalar puts or updates: an offset in the region, and a value in the low bytes of a word.
type BatchRecord = [[u8; WORD_BYTES]; 2];

// SAFETY: `address-in-bounds`; a destination is a validated range of a registered region, or reserved message storage.
unsafe impl RequestHandler for LocalRegionTable {
    fn make_rdma_writes_visible(&self) -> io::Result<()> {
        let Some(device) = self.gpu_direct_device.get() else { return Ok(()) };
        device.flush_rdma_writes().map_err(io::Error::other)
    }

    fn find_body_destination(&self, header: &FrameHeader) -> io::Result<Option<*mut u8>> {
        if header.kind == FrameKind::SparseMessage {
            return Ok(Some(self.sparse_messages.extend_payload(header)));
        }
        self.with_region(header, |region| {
            let target = validate_address(region, header.offset, header.body_length, 1)?;
            Some(target.is_mapped().then_some(target.address))
        })
    }

    fn handle_request(&self, header: &FrameHeader, body: &[u8], response_sender: ResponseSender) -> io::Result<()> {
        self.with_region(header, |region| serve_request(region, header, body, response_sender))?
    }
}

#[inline]
fn serve_request(
    region: &MemoryRegion,
    header: &FrameHeader,
    body: &[u8],
    response_sender: ResponseSender,
) -> Option<io::Result<()>> {
    match header.kind {
        FrameKind::Get => return serve_get(region, header, body, response_sender),
        FrameKind::Gather => return serve_gather(region, header, body, response_sender),
        FrameKind::Atomic => return serve_atomic(region, header, body, response_sender),
        FrameKind::Put => serve_put(region, header, body)?,
        FrameKind::PutStrided => serve_strided_put(region, header, body)?,
        FrameKind::PutBatch | FrameKind::UpdateBatch => serve_scalar_batch(region, header, body)?,
        FrameKind::Scatter => serve_scatter(region, header, body)?,
        FrameKind::PutWithSignal => serve_put_with_signal(region, header, body)?,
        FrameKind::AddSignal => serve_add_signal(region, header)?,
        FrameKind::Response
        | FrameKind::Message
        | FrameKind::Flush
        | FrameKind::Disconnect
        | FrameKind::SparseMessage => return None,
    }
    Some(Ok(()))
}

fn serve_put(region: &MemoryRegion, header: &FrameHeader, payload: &[u8]) -> Option<()> {
    let destination = CopyOperand::from(validate_address(region, header.offset, payload.len(), 1)?);
    let source = CopyOperand::Direct(payload.as_ptr().cast_mut());
    // SAFETY: `address-in-bounds`; the destination was validated for the payload's length.
    unsafe { destination.start_copy_from(source, &TransferShape::new_contiguous(payload.len())) };
    Some(())
}

/// Splits the `WireShape` off the front of `body`.
fn split_wire_shape(body: &[u8]) -> Option<(WireShape, &[u8])> {
    let (bytes, payload) = body.split_first_chunk::<{ size_of::<WireShape>() }>()?;
    let mut wire_shape = WireShape::default();
    as_bytes_mut(&mut wire_shape).copy_from_slice(bytes);
    Some((wire_shape, payload))
}

fn serve_strided_put(region: &MemoryRegion, header: &FrameHeader, body: &[u8]) -> Option<()> {
    let (wire_shape, payload) = split_wire_shape(body)?;
    let (_, unpack) = validate_shape(region.size_bytes, header.offset, wire_shape)?;
    if unpack.get_byte_count() != payload.len() {
        return None;
    }
    let destination = CopyOperand::from(region.get_address(header.offset as usize));
    // SAFETY: `address-in-bounds`; the shape was validated against the region and the payload.
    unsafe { destination.start_copy_from(CopyOperand::Direct(payload.as_ptr().cast_mut()), &unpack) };
    Some(())
}

fn serve_get(
    region: &MemoryRegion,
    header: &FrameHeader,
    body: &[u8],
    response_sender: ResponseSender,
) -> Option<io::Result<()>> {
    let (wire_shape, _) = split_wire_shape(body)?;
    let (pack, _) = validate_shape(region.size_bytes, header.offset, wire_shape)?;
    let source = CopyOperand::from(region.get_address(header.offset as usize));
    if let CopyOperand::Direct(pointer) = source
        && pack.is_contiguous()
    {
        // SAFETY: `address-in-bounds`; the shape was validated, and the region table is locked during this call.
        return Some(unsafe { response_sender.send_raw(RawBuffer(pointer, pack.run_bytes)) });
    }
    fill_and_send_response(response_sender, pack.get_byte_count(), |response| {
        // SAFETY: `address-in-bounds`; the shape was validated, and `response` holds it.
        unsafe { CopyOperand::Direct(response).start_copy_from(source, &pack) }
    })
}

fn serve_gather(
    region: &MemoryRegion,
    header: &FrameHeader,
    body: &[u8],
    response_sender: ResponseSender,
) -> Option<io::Result<()>> {
    // The header carries the block's element count and its stride in bytes.
    let build_block =
        |element_size| StridedBlock { element_size, count: header.parameters[0], stride: header.argument as isize };
    let IndexList { offsets, element_size, .. } = validate_index_list(region, header.offset, body, build_block, false)?;
    let block = build_block(element_size);
    let response_bytes = block.get_byte_count().checked_mul(offsets.get_count())?;
    fill_and_send_response(response_sender, response_bytes, |destination| {
        // SAFETY: `address-in-bounds`; the list was validated, and `destination` holds a block for each offset.
        unsafe { region.get_address(0).execute_request(AccessRequest::Gather { offsets, block, destination }) }
    })
}

fn serve_scatter(region: &MemoryRegion, header: &FrameHeader, body: &[u8]) -> Option<()> {
    let list = validate_index_list(region, header.offset, body, StridedBlock::from_element_size, false)?;
    if matches!(list.values, ValueList::Affine(_)) && list.element_size > WORD_BYTES {
        return None;
    }
    // SAFETY: `address-in-bounds`; the list was validated.
    unsafe { region.get_address(0).execute_request(AccessRequest::Scatter(list)) };
    Some(())
}

fn serve_atomic(
    region: &MemoryRegion,
    header: &FrameHeader,
    body: &[u8],
    response_sender: ResponseSender,
) -> Option<io::Result<()>> {
    let list = validate_index_list(region, header.offset, body, StridedBlock::from_element_size, true)?;
    // The parameters are the operation, a fetch flag and the number class. The argument is the expected value.
    let descriptor = decode_atomic_descriptor(header.parameters, list.element_size, header.argument)?;
    let apply = |old_values| {
        // SAFETY: `address-in-bounds`; the list was validated, and `old_values` holds a number for each offset.
        unsafe { region.get_address(0).execute_request(AccessRequest::Atomic { list, descriptor, old_values }) }
    };
    let is_fetching = header.parameters[1] != 0;
    if is_fetching {
        let response_bytes = list.element_size * list.offsets.get_count();
        return fill_and_send_response(response_sender, response_bytes, |response| apply(Some(response)));
    }
    apply(None);
    Some(Ok(()))
}

/// Converts a batch of records to index lists, and executes those.
fn serve_scalar_batch(region: &MemoryRegion, header: &FrameHeader, body: &[u8]) -> Option<()> {
    // The parameters are the operation, the size of a value and the number class. A batch has no compare-exchange, so
    // its expected value is 0.
    let value_bytes = validate_word_size(header.parameters[1].into())?;
    let descriptor = decode_atomic_descriptor(header.parameters, value_bytes, 0)?;
    let records: &[BatchRecord] = body.as_chunks().0.as_chunks().0;
    let get_offset = |record: &BatchRecord| usize::from_le_bytes(record[0]);

    // An index list has 32-bit indices. The offsets of nearly every batch agree in their upper 32 bits, and form one
    // list.
    let differing_bits = records.iter().fold(0, |bits, record| bits | (get_offset(record) ^ get_offset(&records[0])));
    let records_per_list = if differing_bits >> u32::BITS == 0 { records.len().max(1) } else { 1 };

    let mut index_buffer = ScratchBuffer::default();
    let mut value_buffer = ScratchBuffer::default();
    for records in records.chunks(records_per_list) {
        let base_offset = get_offset(&records[0]) & !(u32::MAX as usize);
        let indices = index_buffer
            .fill_from_iter(records.iter().map(|record| (get_offset(record) as u32) >> value_bytes.ilog2()));
        let offsets = OffsetList::from_indices(base_offset, value_bytes, indices);
        if !offsets.is_in_bounds_and_aligned(region.size_bytes, 0..value_bytes as i128, value_bytes) {
            return None;
        }
        let values = ValueList::Explicit(pack_record_values(records, value_bytes, &mut value_buffer));
        let list = IndexList { offsets, element_size: value_bytes, values };
        let request = if header.kind == FrameKind::PutBatch {
            AccessRequest::Scatter(list)
        } else {
            AccessRequest::Atomic { list, descriptor, old_values: None }
        };
        // SAFETY: `address-in-bounds`; the offsets were checked above.
        unsafe { region.get_address(0).execute_request(request) };
    }
    Some(())
}

/// Packs the low `value_bytes` bytes of each record's value densely in `buffer`.
#[inline]
fn pack_record_values<'a>(records: &[BatchRecord], value_bytes: usize, buffer: &'a mut ScratchBuffer) -> &'a [u8] {
    let bytes = buffer.fill_from_iter(records.iter().map(|record| record[1])).as_flattened_mut();
    if value_bytes < WORD_BYTES {
        for index in 0..records.len() {
            bytes.copy_within(WORD_BYTES * index..WORD_BYTES * index + value_bytes, value_bytes * index);
        }
    }
    &bytes[..value_bytes * records.len()]
}

/// The body is the payload, followed by the offset of the word to clear.
fn serve_put_with_signal(region: &MemoryRegion, header: &FrameHeader, body: &[u8]) -> Option<()> {
    let (payload, trailer) = body.split_last_chunk()?;
    let clear_offset = u64::from_le_bytes(*trailer);
    validate_address(region, clear_offset, WORD_BYTES, WORD_BYTES)?;
    let signal = validate_address(region, header.offset, WORD_BYTES + payload.len(), WORD_BYTES)?;
    if !signal.is_mapped() {
        return None;
    }
    let clear_offset = clear_offset as usize;
    let request = AccessRequest::PutWithSignal { clear_offset, buffers: &[payload], amount: header.argument };
    // SAFETY: `address-in-bounds`; the signal, the payload and the cleared word were validated.
    unsafe { signal.execute_request(request) };
    Some(())
}

fn serve_add_signal(region: &MemoryRegion, header: &FrameHeader) -> Option<()> {
    let signal = validate_address(region, header.offset, WORD_BYTES, WORD_BYTES)?;
    // SAFETY: `address-in-bounds`; the signal was validated.
    unsafe { signal.add_signal(header.argument) };
    Some(())
}

/// Sends a response of `byte_count` bytes, which `fill` writes to the address that it is given.
fn fill_and_send_response(
    response_sender: ResponseSender,
    byte_count: usize,
    fill: impl FnOnce(*mut u8),
) -> Option<io::Result<()>> {
    validate_payload_size(byte_count)?;
    let mut buffer = ScratchBuffer::default();
    let response = buffer.reserve_slice::<u8>(byte_count);
    fill(response.as_mut_ptr());
    Some(response_sender.send(response))
}
