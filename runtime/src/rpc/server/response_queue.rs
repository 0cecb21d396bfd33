//! The responses of one server lane that are batched, or that do not yet fit in the caller's mailbox.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. The *mailbox* is its ring buffer at the caller, and
//! *credit* is the free space in that buffer.

use crate::error::Result;
use crate::memory::byte_queue::ByteQueue;
use crate::rpc::codec::{Encoder, encode_error_response};
use crate::rpc::hints::Protocol;
use crate::rpc::mailboxes::{MailboxSet, RingId};
use crate::rpc::message::{MAX_BATCH_BYTES, SUCCESS_LABEL};
use crate::rpc::ring_channel::RingSender;

pub struct ResponseQueue {
    pub sender: RingSender,
    unsent_bytes: ByteQueue,
    /// The protocol of the latest response, which is used for all of `unsent_bytes`.
    protocol: Protocol,
}

impl ResponseQueue {
    pub fn new(ring_id: RingId) -> Self {
        Self { sender: RingSender::new(ring_id), unsent_bytes: ByteQueue::default(), protocol: Protocol::Direct }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.unsent_bytes.len() >= MAX_BATCH_BYTES
    }

    /// Sends as much as the credit allows, and returns whether the queue is now empty.
    #[inline]
    pub fn send_queued(&mut self, mailboxes: &MailboxSet) -> bool {
        self.sender.write_queue(mailboxes, &mut self.unsent_bytes, self.protocol)
    }

    /// Sends the response for `result`. It is queued if it is batched, and so is any part that lacks credit.
    pub fn enqueue_response(&mut self, mailboxes: &MailboxSet, result: Result<Encoder>, protocol: Protocol) {
        let error_message;
        let (label, mut message) = match result {
            Ok(message) => (SUCCESS_LABEL, message),
            Err(error) => {
                error_message = error.to_string();
                encode_error_response(error.kind(), &error_message)
            }
        };
        self.protocol = protocol;
        let is_batched = protocol == Protocol::Batch && message.get_payload_length() < MAX_BATCH_BYTES;
        // A response must not overtake the queued ones.
        let can_send = !is_batched && self.send_queued(mailboxes);
        message.with_message_parts(label, &[], |parts| {
            let is_sent = can_send && self.sender.write(mailboxes, parts, protocol);
            if !is_sent {
                self.unsent_bytes.push_parts(parts);
            }
        })
    }
}
