//! A link is the connection to one peer: a channel, the bytes queued for it, and the frames partly received from it.
//!
//! The *channel* is a byte stream over a socket or an RDMA queue pair, and a *frame* is a header and a body. A link
//! always receives whatever arrives, and a requester limits the response bytes that it has pending. So two ranks that
//! flood each other cannot deadlock, and no buffer grows without limit.
//!
//! This file has the link's state and its shutdown. `send` queues frames and `receive` handles them. `message_stream`
//! buffers the messages of collectives, and `write_tracker` records the writes that a flush must complete.

mod message_stream;
mod receive;
mod send;
mod write_tracker;

use std::collections::VecDeque;
use std::io::{self, Read};
use std::time::Duration;

use socket2::Socket;

use super::channel::{Channel, RawBuffer};
use super::nic::RdmaChannel;
use super::tcp::liveness;
use super::wire::{FrameHeader, FrameKind};
use crate::memory::byte_queue::ByteQueue;
use message_stream::MessageStream;
use write_tracker::WriteTracker;

/// A payload of this size is sent without a copy, which is worth a system call of its own.
pub const MIN_ZERO_COPY_BYTES: usize = 16 << 10;

/// The last queued frame, while records (small writes of an offset and a value) can still be appended to it.
struct OpenBatch {
    header: FrameHeader,
    /// The position of the header in the send queue.
    header_offset: usize,
}

/// A frame whose body is being received directly into its destination.
#[derive(Clone, Copy)]
struct PartialFrame {
    header: FrameHeader,
    /// The part of the destination that has not been written.
    remaining_body: RawBuffer,
}

pub struct Link {
    /// On an RDMA link, the socket only shows that the peer is alive, and carries the disconnect notification.
    socket: Socket,
    /// `None` if `socket` is the channel.
    pub rdma_channel: Option<Box<dyn RdmaChannel>>,
    /// The bytes that the channel has not accepted yet.
    send_queue: ByteQueue,
    /// Whether the channel was full at the last send, and the socket has not been reported writable since.
    pub is_send_blocked: bool,
    open_batch: Option<OpenBatch>,
    /// Whether the peer has closed its socket. No further event follows, so the link must be read until it ends.
    pub is_peer_closed: bool,
    /// The received bytes of frames that have not been handled.
    receive_buffer: Vec<u8>,
    partial_frame: Option<PartialFrame>,
    /// The destinations of the pending responses, oldest first.
    response_buffers: VecDeque<RawBuffer>,
    /// The total length of `response_buffers`.
    pub pending_response_bytes: usize,
    /// The number of requests sent that have a response.
    request_count: u64,
    /// The number of responses received.
    pub response_count: u64,
    /// The number of `Message` frames received.
    message_count: u64,
    pub message_stream: MessageStream,
    pub write_tracker: WriteTracker,
    /// Whether either rank has sent a disconnect notification, after which socket errors are expected.
    pub is_disconnecting: bool,
}

// SAFETY: `network-buffer-lifetime`; the link's pointers stay valid, for any thread, until their operations complete.
unsafe impl Send for Link {}

impl Link {
    pub fn new(socket: Socket, rdma_channel: Option<Box<dyn RdmaChannel>>) -> Self {
        Self {
            socket,
            rdma_channel,
            send_queue: ByteQueue::default(),
            is_send_blocked: false,
            open_batch: None,
            is_peer_closed: false,
            receive_buffer: Vec::new(),
            partial_frame: None,
            response_buffers: VecDeque::new(),
            pending_response_bytes: 0,
            request_count: 0,
            response_count: 0,
            message_count: 0,
            message_stream: MessageStream::default(),
            write_tracker: WriteTracker::default(),
            is_disconnecting: false,
        }
    }

    #[inline]
    pub fn uses_rdma(&self) -> bool {
        self.rdma_channel.is_some()
    }

    /// Returns the channel that carries the link's frames.
    fn get_channel(&mut self) -> &mut dyn Channel {
        match &mut self.rdma_channel {
            Some(rdma_channel) => &mut **rdma_channel,
            None => &mut self.socket,
        }
    }

    /// Whether a disconnect notification cannot overtake any data that the peer still needs.
    pub fn is_drained(&self) -> bool {
        self.is_disconnecting
            || self.rdma_channel.as_ref().is_none_or(|channel| self.count_unsent_bytes() == 0 && channel.is_idle())
    }

    /// Whether the peer has yet to receive bytes that were queued or sent.
    pub fn has_data_in_flight(&self) -> bool {
        self.count_unsent_bytes() > 0
            || self.rdma_channel.as_ref().is_some_and(|channel| !channel.is_idle())
            || liveness::has_unacknowledged_bytes(&self.socket)
    }

    /// Whether the peer's kernel has not responded for `timeout`.
    pub fn is_unreachable(&self, timeout: Duration) -> bool {
        !self.is_disconnecting && liveness::is_unreachable(&self.socket, timeout)
    }

    /// Notifies the peer that the socket may close: with one byte on the socket of an RDMA link, and otherwise with a
    /// queued frame. Errors are ignored, because the peer may have exited already.
    pub fn send_disconnect(&mut self) {
        self.is_disconnecting = true;
        if self.uses_rdma() {
            let _ = self.socket.send_with_flags(&[0], libc::MSG_NOSIGNAL);
        } else {
            let _ = self.enqueue_empty_frame(FrameKind::Disconnect);
        }
    }

    /// On an RDMA link, checks the socket for the peer's disconnect notification. Fails if it closed without one.
    pub fn poll_disconnect(&mut self) -> io::Result<()> {
        if !self.uses_rdma() || self.is_disconnecting {
            return Ok(());
        }
        match self.socket.read_exact(&mut [0]) {
            Ok(()) => self.is_disconnecting = true,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
