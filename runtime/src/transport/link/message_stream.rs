//! The receiving end of the byte stream that a peer's `Message` frames form. Collectives use it.
//!
//! Bytes are written directly to the destination of a posted receive, and are buffered only while there is none.

use crate::memory::byte_queue::ByteQueue;
use crate::memory::{huge_page_vec, raw_access};
use crate::transport::channel::RawBuffer;
use crate::types::plain::Plain;

pub struct MessageStream {
    /// The bytes that arrived while no receive was posted.
    unexpected_bytes: ByteQueue,
    /// The unclaimed part of the posted receive's buffer. It is empty unless `unexpected_bytes` is.
    destination: RawBuffer,
}

impl Default for MessageStream {
    fn default() -> Self {
        Self { unexpected_bytes: ByteQueue::default(), destination: RawBuffer::EMPTY }
    }
}

impl MessageStream {
    /// Directs the stream's next bytes to `destination`, starting with those that are buffered.
    ///
    /// # Safety
    /// `destination` must stay writable until it is full (rule `network-buffer-lifetime`).
    pub unsafe fn post_receive(&mut self, destination: RawBuffer) {
        self.destination = destination;
        self.deliver_buffered_bytes();
    }

    /// Whether part of the posted receive's buffer has not been claimed yet.
    pub fn has_posted_receive(&self) -> bool {
        !self.destination.is_empty()
    }

    /// Returns the destination of the stream's next `byte_count` bytes, if the posted receive covers all of them.
    pub(super) fn claim_destination(&mut self, byte_count: usize) -> Option<RawBuffer> {
        if byte_count > self.destination.len() {
            return None;
        }
        let claimed = self.destination.take_bytes(byte_count);
        self.destination = self.destination.skip_bytes(byte_count);
        Some(claimed)
    }

    /// Appends the body of a frame for which `claim_destination` returned `None`.
    pub(super) fn append_bytes(&mut self, bytes: &[u8]) {
        self.unexpected_bytes.push_parts(&[bytes]);
        self.deliver_buffered_bytes();
    }

    fn deliver_buffered_bytes(&mut self) {
        let byte_count = self.destination.len().min(self.unexpected_bytes.len());
        let source = self.unexpected_bytes.as_slice();
        // SAFETY: `network-buffer-lifetime`; the destination is posted, and both buffers have `byte_count` bytes.
        unsafe { raw_access::copy_contiguous(self.destination.as_ptr(), source.as_ptr(), byte_count) };
        self.destination = self.destination.skip_bytes(byte_count);
        self.unexpected_bytes.pop_front(byte_count);
    }

    /// Removes the first buffered message if it is complete and has the topic `expected_topic`. A message starts with
    /// two words: its topic, and the length of its payload in bytes.
    pub fn take_message<T: Plain>(&mut self, expected_topic: u64) -> Option<Vec<T>> {
        let (topic, after_topic) = self.unexpected_bytes.as_slice().split_first_chunk()?;
        let (payload_length, after_prefix) = after_topic.split_first_chunk()?;
        if u64::from_le_bytes(*topic) != expected_topic {
            return None;
        }
        let payload = after_prefix.get(..usize::from_le_bytes(*payload_length))?;
        let values = huge_page_vec::copy_bytes_to_vec(payload);
        let message_length = topic.len() + payload_length.len() + payload.len();
        self.unexpected_bytes.pop_front(message_length);
        Some(values)
    }
}
