//! A ring channel: a byte stream from one rank to another, through a ring buffer (the mailbox) in the receiver's
//! memory. No operation waits for a thread of the peer.
//!
//! The stream is divided into frames, independently of message boundaries. A frame starts on a cache line with a
//! signal, which the sender increments from zero by the `FrameHeader`. The payload follows the signal or, for a
//! rendezvous, is in a staging slot of the sender, from which the receiver reads it. The sender zeroes the signal of
//! the next frame before it publishes a frame, so stale bytes are never mistaken for a header.
//!
//! Flow control uses credits: the receiver adds the number of mailbox bytes that it has consumed to a signal of the
//! sender.
//!
//! A *signal* is a counter that any rank can increment and its owner can wait on. A *staging slot* is one of a few
//! large buffers that a rank's channels share.

use super::hints::Protocol;
use super::mailboxes::{MailboxSet, RingId, SIGNAL_BYTES, SLOT_BYTES};
use super::message::{HEADER_BYTES, MAX_BATCH_BYTES, MAX_PAYLOAD_BYTES, MessageHeader};
use crate::memory::byte_queue::{ByteQueue, MAX_RETAINED_BYTES};
use crate::rma::{GlobalRef, GlobalSpan};
use crate::util::simd::CACHE_LINE_BYTES;

/// A rendezvous costs more than it saves for fewer bytes than this.
const MIN_RENDEZVOUS_BYTES: usize = 4 << 10;
/// An eager frame is one network message instead of three, but its payload is copied once more.
const MAX_EAGER_FRAME_BYTES: usize = 16 << 10;
/// A receiver returns credit whenever it has consumed this fraction of the mailbox.
const CREDIT_UPDATES_PER_MAILBOX: u64 = 4;

#[derive(Clone, Copy)]
struct FrameHeader {
    payload_length: usize,
    /// The sender's staging slot that holds the payload, or `None` if the payload is inline.
    slot_index: Option<usize>,
}

impl FrameHeader {
    /// The low byte of the word is a slot index or this value. The other bytes are the payload length.
    const INLINE_MARKER: u8 = 0xff;

    #[inline]
    fn from_word(word: u64) -> Self {
        let slot_index = match word as u8 {
            Self::INLINE_MARKER => None,
            slot_index => Some(slot_index.into()),
        };
        Self { payload_length: (word >> u8::BITS) as usize, slot_index }
    }

    #[inline]
    fn to_word(self) -> u64 {
        (self.payload_length << u8::BITS | self.slot_index.unwrap_or(Self::INLINE_MARKER.into())) as u64
    }

    /// Returns the number of bytes that the frame occupies in the mailbox.
    #[inline]
    fn get_frame_bytes(self) -> usize {
        match self.slot_index {
            Some(_) => CACHE_LINE_BYTES,
            None => (SIGNAL_BYTES + self.payload_length).next_multiple_of(CACHE_LINE_BYTES),
        }
    }
}

/// Converts a position in the stream of frames to an offset in `mailbox`, whose size is a power of two.
#[inline]
fn wrap_position(position: u64, mailbox: GlobalSpan) -> usize {
    position as usize & (mailbox.get_byte_count() - 1)
}

/// Removes the first `byte_count` bytes from `parts`, and writes them to the start of `destination`.
#[inline]
fn put_vectored(destination: GlobalSpan, parts: &mut [&[u8]], byte_count: usize) {
    let mut offset = 0;
    for part in parts {
        let (chunk, remainder) = part.split_at(part.len().min(byte_count - offset));
        *part = remainder;
        if !chunk.is_empty() {
            destination.slice(offset..).put(chunk);
            offset += chunk.len();
        }
    }
}

pub struct RingSender {
    ring_id: RingId,
    /// The total size of the frames written so far.
    written_bytes: u64,
    /// The value of the credit signal when it was last read.
    credited_bytes: u64,
    /// The credit at which the receiver has read the latest rendezvous payload.
    rendezvous_end: u64,
}

impl RingSender {
    pub fn new(ring_id: RingId) -> Self {
        Self { ring_id, written_bytes: 0, credited_bytes: 0, rendezvous_end: 0 }
    }

    /// Sends as much of the concatenation of `parts` as the credit allows, and removes the sent bytes from `parts`.
    /// Returns whether everything was sent.
    pub fn write(&mut self, mailboxes: &MailboxSet, parts: &mut [&[u8]], protocol: Protocol) -> bool {
        let mailbox = mailboxes.get_outgoing_mailbox(self.ring_id);
        let mut remaining_bytes = parts.iter().map(|part| part.len()).sum();
        while remaining_bytes > 0 {
            let Some(header) = self.select_frame(mailboxes, mailbox, remaining_bytes, protocol) else {
                return false;
            };
            let frame = mailbox.slice(wrap_position(self.written_bytes, mailbox)..);
            self.written_bytes += header.get_frame_bytes() as u64;
            let next_signal = mailbox.get_element_at::<u64>(wrap_position(self.written_bytes, mailbox));
            // Whether the payload, its signal and the zeroing of `next_signal` can be one operation.
            let allows_single_request = || {
                mailbox.get_address().is_cpu_accessible()
                    || (protocol != Protocol::Direct && header.payload_length <= MAX_EAGER_FRAME_BYTES)
            };
            if let Some(slot_index) = header.slot_index {
                self.rendezvous_end = self.written_bytes;
                put_vectored(mailboxes.get_slot(mailboxes.own_rank, slot_index), parts, header.payload_length);
                frame.put_with_signal(&[], header.to_word(), next_signal);
            } else if header.payload_length == remaining_bytes && allows_single_request() {
                frame.put_with_signal(parts, header.to_word(), next_signal);
                parts.fill(&[]);
            } else {
                GlobalSpan::from(next_signal).put(&[0_u64]);
                put_vectored(frame.slice(SIGNAL_BYTES..), parts, header.payload_length);
                frame.get_element_at::<u64>(0).add_signal(header.to_word());
            }
            remaining_bytes -= header.payload_length;
        }
        true
    }

    /// Sends as much of `queue` as the credit allows, and removes the sent bytes. Returns whether it is now empty.
    #[inline]
    pub fn write_queue(&mut self, mailboxes: &MailboxSet, queue: &mut ByteQueue, protocol: Protocol) -> bool {
        if queue.is_empty() {
            return true;
        }
        let queued_bytes = queue.len();
        let mut parts = [queue.as_slice()];
        let is_sent = self.write(mailboxes, &mut parts, protocol);
        let sent_bytes = queued_bytes - parts[0].len();
        queue.pop_front(sent_bytes);
        // A longer remainder would be costly to move, and nothing is appended to it.
        if queue.len() < MAX_BATCH_BYTES {
            queue.release_excess_storage();
        }
        is_sent
    }

    /// Selects the kind and length of the next frame, for up to `remaining_bytes`, and acquires its staging slot if it
    /// needs one. Returns `None` if the sender must wait for more credit.
    #[inline(always)]
    fn select_frame(
        &mut self,
        mailboxes: &MailboxSet,
        mailbox: GlobalSpan,
        remaining_bytes: usize,
        protocol: Protocol,
    ) -> Option<FrameHeader> {
        self.credited_bytes = mailboxes.get_local_credit_signal(self.ring_id).read_signal();
        let mailbox_bytes = mailbox.get_byte_count();
        // One cache line stays free for the signal of the following frame.
        let free_bytes = mailbox_bytes - CACHE_LINE_BYTES - (self.written_bytes - self.credited_bytes) as usize;
        let max_frame_bytes = mailbox_bytes / 2;

        let prefers_rendezvous = remaining_bytes >= MIN_RENDEZVOUS_BYTES
            && (protocol == Protocol::Rendezvous || remaining_bytes > max_frame_bytes);
        if prefers_rendezvous {
            let release_credit = self.written_bytes + CACHE_LINE_BYTES as u64;
            if free_bytes >= CACHE_LINE_BYTES
                && let Some(slot_index) = mailboxes.acquire_slot(self.ring_id, release_credit)
            {
                let payload_length = remaining_bytes.min(SLOT_BYTES);
                return Some(FrameHeader { payload_length, slot_index: Some(slot_index) });
            }
            // A slot that this channel holds is certain to be released. One that another channel holds is not, so then
            // the payload is sent inline.
            if self.rendezvous_end > self.credited_bytes {
                return None;
            }
        }

        // A frame does not wrap around the end of the mailbox.
        let contiguous_bytes = mailbox_bytes - wrap_position(self.written_bytes, mailbox);
        let payload_length = remaining_bytes.min(max_frame_bytes.min(contiguous_bytes) - SIGNAL_BYTES);
        let header = FrameHeader { payload_length, slot_index: None };
        if header.get_frame_bytes() > free_bytes {
            return None;
        }
        Some(header)
    }

    /// Returns a signal of this rank, and the count that it must reach before an incomplete `write` can continue.
    pub fn get_resume_condition<'a>(&self, mailboxes: &'a MailboxSet) -> (GlobalRef<'a, u64>, u64) {
        (mailboxes.get_local_credit_signal(self.ring_id), self.credited_bytes + 1)
    }
}

/// Reads frames from a mailbox, and reassembles them into messages.
pub struct RingReceiver {
    ring_id: RingId,
    /// The total size of the frames read so far.
    consumed_bytes: u64,
    /// How many of `consumed_bytes` have been returned to the sender as credit.
    credited_bytes: u64,
    /// The payloads of the frames that have been read, from the first unconsumed message on.
    buffer: ByteQueue,
    /// Whether `buffer` has been given the capacity for the whole of its first message.
    has_reserved_message: bool,
}

impl RingReceiver {
    pub fn new(ring_id: RingId) -> Self {
        Self {
            ring_id,
            consumed_bytes: 0,
            credited_bytes: 0,
            buffer: ByteQueue::default(),
            has_reserved_message: false,
        }
    }

    /// Returns the signal that becomes nonzero when the next frame arrives.
    #[inline]
    pub fn get_next_frame_signal<'a>(&self, mailboxes: &'a MailboxSet) -> GlobalRef<'a, u64> {
        let mailbox = mailboxes.get_incoming_mailbox(self.ring_id);
        mailbox.get_element_at(wrap_position(self.consumed_bytes, mailbox))
    }

    /// Appends the payload of the next frame to the buffer. Returns false if that frame has not arrived.
    #[inline]
    pub fn read_frame(&mut self, mailboxes: &MailboxSet) -> bool {
        let mailbox = mailboxes.get_incoming_mailbox(self.ring_id);
        let frame_offset = wrap_position(self.consumed_bytes, mailbox);
        let header_word = mailbox.get_element_at::<u64>(frame_offset).read_signal();
        if header_word == 0 {
            return false;
        }
        let header = FrameHeader::from_word(header_word);
        let source = match header.slot_index {
            Some(slot_index) => mailboxes.get_slot(self.ring_id.peer, slot_index),
            None => mailbox.slice(frame_offset + SIGNAL_BYTES..),
        };
        assert!(
            header.payload_length <= source.get_byte_count(),
            "corrupt RPC frame from rank {}: the payload length in header {header_word:#x} exceeds its buffer",
            self.ring_id.peer
        );
        if !self.buffer.is_empty() && !self.has_reserved_message {
            self.reserve_message_capacity();
        }
        self.consumed_bytes += header.get_frame_bytes() as u64;
        source.get_into(self.buffer.extend_by(header.payload_length));

        // A rendezvous is credited immediately, which releases the sender's slot.
        let uncredited_bytes = self.consumed_bytes - self.credited_bytes;
        if header.slot_index.is_some()
            || uncredited_bytes >= mailbox.get_byte_count() as u64 / CREDIT_UPDATES_PER_MAILBOX
        {
            self.credited_bytes = self.consumed_bytes;
            mailboxes.get_peer_credit_signal(self.ring_id).add_signal(uncredited_bytes);
        }
        true
    }

    /// Reserves the capacity for a message that spans frames. Growing by frames would copy it repeatedly.
    #[inline(never)]
    fn reserve_message_capacity(&mut self) {
        let Some(header) = MessageHeader::parse(self.buffer.as_slice()) else { return };
        let mut capacity_bytes = HEADER_BYTES + header.payload_length.min(MAX_PAYLOAD_BYTES);
        if header.payload_length > MAX_RETAINED_BYTES {
            // The last frame may also contain the start of the next message.
            capacity_bytes += SLOT_BYTES;
        }
        self.buffer.reserve_total(capacity_bytes);
        self.has_reserved_message = true;
    }

    /// Returns the header of the first buffered message, if that message is complete.
    #[inline]
    fn peek_complete_message(&mut self) -> Option<MessageHeader> {
        let contents = self.buffer.as_slice();
        MessageHeader::parse(contents).filter(|header| header.get_message_length() <= contents.len())
    }

    /// Whether the buffer contains a complete message.
    #[inline]
    pub fn has_message(&mut self) -> bool {
        self.peek_complete_message().is_some()
    }

    /// Removes the next message and returns the result of `visit(label, payload)`, or `None` if it is incomplete.
    #[inline]
    pub fn consume_message<R>(&mut self, visit: impl FnOnce(u32, &[u8]) -> R) -> Option<R> {
        let header = self.peek_complete_message()?;
        self.has_reserved_message = false;
        let message = self.buffer.pop_front(header.get_message_length());
        let result = visit(header.label, &message[HEADER_BYTES..]);
        self.buffer.release_excess_storage();
        Some(result)
    }
}
