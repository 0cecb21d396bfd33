//! A link's receive path: reads from the channel, splits the bytes into frames, and dispatches each frame.
//!
//! The body of a response, a put or an expected message has a known destination, and is received directly into it. Any
//! other body is buffered until it is complete.
//!
//! A *link* is a rank's connection to one peer. Its *channel* is the byte stream, a socket or an RDMA queue pair, that
//! carries its *frames* (a header and a body).

use std::io;

use super::{Link, PartialFrame};
use crate::memory::raw_access;
use crate::transport::ResponseSender;
use crate::transport::channel::RawBuffer;
use crate::transport::request_handler::RequestHandler;
use crate::transport::wire::{FrameHeader, FrameKind, HEADER_BYTES};

const READ_CHUNK_BYTES: usize = 64 << 10;

impl Link {
    /// Reads from the channel once, and handles the frames that arrived. Returns whether more input may be available.
    pub fn receive_frames(&mut self, handler: &dyn RequestHandler) -> io::Result<bool> {
        let body = self.partial_frame.map_or(RawBuffer::EMPTY, |frame| frame.remaining_body);
        let buffered_bytes = self.receive_buffer.len();
        let read_size = self.compute_read_size();
        self.receive_buffer.reserve(read_size);
        let spare_capacity = RawBuffer(self.receive_buffer.as_mut_ptr().wrapping_add(buffered_bytes), read_size);

        // SAFETY: `network-buffer-lifetime`; the frame of `body` is incomplete, and `spare_capacity` is reserved.
        let received_bytes = unsafe { self.get_channel().receive([body, spare_capacity]) }?;
        if received_bytes == 0 {
            return Ok(false);
        }
        if self.uses_rdma() {
            handler.make_rdma_writes_visible()?;
        }
        let body_bytes = received_bytes.min(body.len());
        // SAFETY: the channel has initialised the bytes of `spare_capacity` that follow `body_bytes`.
        unsafe { self.receive_buffer.set_len(buffered_bytes + received_bytes - body_bytes) };
        self.advance_body(body_bytes)?;
        self.process_frames(handler)?;
        // A read that filled both buffers may have left input. A closed socket reports no further event.
        Ok(received_bytes == body.len() + read_size || self.is_peer_closed)
    }

    /// Returns the number of bytes to read into `receive_buffer`. A read that completes a large body includes only the
    /// next header, so that the next body can be received directly into its destination.
    #[inline]
    fn compute_read_size(&self) -> usize {
        if self.partial_frame.is_some() {
            return HEADER_BYTES;
        }
        if let Some(encoded_header) = self.receive_buffer.first_chunk()
            && let Ok(header) = FrameHeader::decode(encoded_header)
            && header.body_length > READ_CHUNK_BYTES
        {
            let missing_bytes = HEADER_BYTES + header.body_length - self.receive_buffer.len();
            return missing_bytes + HEADER_BYTES;
        }
        READ_CHUNK_BYTES
    }

    /// Handles the frames in `receive_buffer`, and leaves an incomplete one there.
    pub fn process_frames(&mut self, handler: &dyn RequestHandler) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.receive_buffer);
        let mut unhandled = buffer.as_slice();
        while let Some((encoded_header, after_header)) = unhandled.split_first_chunk() {
            let header = FrameHeader::decode(encoded_header).map_err(io::Error::other)?;
            let (body, after_body) = after_header.split_at(after_header.len().min(header.body_length));
            if !self.try_handle_frame(header, body, handler)? {
                break;
            }
            unhandled = after_body;
        }
        let handled_bytes = buffer.len() - unhandled.len();
        buffer.drain(..handled_bytes);
        self.receive_buffer = buffer;
        Ok(())
    }

    /// Returns a counter that increases whenever a response or a `Message` frame has been received completely.
    pub fn count_receive_events(&self) -> u64 {
        self.response_count + self.message_count
    }

    /// Whether the body of a frame of `kind` is being received directly into its destination.
    pub fn is_receiving_body(&self, kind: FrameKind) -> bool {
        self.partial_frame.is_some_and(|frame| frame.header.kind == kind)
    }

    /// Handles a frame, given the part of its `body` that has arrived. Returns false, and consumes nothing, if the
    /// frame cannot be handled until its body is complete.
    fn try_handle_frame(&mut self, header: FrameHeader, body: &[u8], handler: &dyn RequestHandler) -> io::Result<bool> {
        if let Some(destination) = self.claim_body_destination(&header, handler)? {
            // SAFETY: `network-buffer-lifetime`; `destination` has `body_length` bytes, and `body` has at most that
            // many.
            unsafe { raw_access::copy_contiguous(destination.as_ptr(), body.as_ptr(), body.len()) };
            self.partial_frame = Some(PartialFrame { header, remaining_body: destination });
            self.advance_body(body.len())?;
            return Ok(true);
        }
        if body.len() < header.body_length {
            return Ok(false);
        }
        match header.kind {
            // `complete_frame` sends the acknowledgement.
            FrameKind::Flush => {}
            FrameKind::Message => self.message_stream.append_bytes(body),
            FrameKind::Disconnect => self.is_disconnecting = true,
            _ => handler.handle_request(
                &header,
                body,
                ResponseSender(&mut |response| {
                    // SAFETY: `network-buffer-lifetime`; the handler keeps `response` readable during this call.
                    unsafe { self.enqueue_frame(FrameHeader::new(FrameKind::Response), &[], response) }
                }),
            )?,
        }
        self.complete_frame(&header)?;
        Ok(true)
    }

    /// Returns the buffer of `header.body_length` bytes into which the body is received directly, if there is one.
    #[inline]
    fn claim_body_destination(
        &mut self,
        header: &FrameHeader,
        handler: &dyn RequestHandler,
    ) -> io::Result<Option<RawBuffer>> {
        let body_length = header.body_length;
        match header.kind {
            FrameKind::Response => match self.response_buffers.pop_front() {
                Some(destination) if destination.len() == body_length => {
                    self.pending_response_bytes -= body_length;
                    Ok(Some(destination))
                }
                destination => Err(create_unexpected_response_error(body_length, destination.map(RawBuffer::len))),
            },
            FrameKind::Message => Ok(self.message_stream.claim_destination(body_length)),
            FrameKind::Put | FrameKind::SparseMessage => {
                Ok(handler.find_body_destination(header)?.map(|address| RawBuffer(address, body_length)))
            }
            _ => Ok(None),
        }
    }

    /// Records that `byte_count` more bytes of the partial frame's body have been written to its destination.
    fn advance_body(&mut self, byte_count: usize) -> io::Result<()> {
        let Some(frame) = &mut self.partial_frame else { return Ok(()) };
        frame.remaining_body = frame.remaining_body.skip_bytes(byte_count);
        if !frame.remaining_body.is_empty() {
            return Ok(());
        }
        let header = frame.header;
        self.partial_frame = None;
        self.complete_frame(&header)
    }

    /// Counts a frame that has been handled, and acknowledges it if its sender requested that.
    fn complete_frame(&mut self, header: &FrameHeader) -> io::Result<()> {
        match header.kind {
            FrameKind::Response => self.response_count += 1,
            FrameKind::Message => self.message_count += 1,
            _ => {}
        }
        if header.requests_ack {
            self.enqueue_empty_frame(FrameKind::Response)?;
        }
        Ok(())
    }
}

#[cold]
fn create_unexpected_response_error(length: usize, expected_length: Option<usize>) -> io::Error {
    io::Error::other(match expected_length {
        Some(expected_length) => format!("unexpected response: length {length}, expected {expected_length}"),
        None => format!("unexpected response: length {length}, but no request is pending"),
    })
}
