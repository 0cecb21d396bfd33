//! The caller's state for one lane to one peer.
//!
//! A *lane* is an ordered queue of remote calls between two ranks. Its *sibling* is the other of the two lanes
//! (priority and bulk) for calls from outside a handler. A *fence* suspends a lane until the server has handled earlier
//! *one-way* calls, which have no response, in its sibling. Responses arrive in the order of their requests.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;

use rustc_hash::FxBuildHasher;

use crate::memory::byte_queue::ByteQueue;
use crate::memory::huge_page_vec::copy_bytes_to_vec;
use crate::rpc::mailboxes::{MailboxSet, RingDirection, RingId};
use crate::rpc::message::FlushScope;
use crate::rpc::ring_channel::{RingReceiver, RingSender};

pub struct OutgoingRequests {
    pub sender: RingSender,
    /// The requests that have not yet been written to `sender`.
    pub batch: ByteQueue,
    /// The number of requests that expect a response, which is the sequence number of the next one.
    pub request_count: u64,
}

pub struct BufferedResponse {
    pub label: u32,
    pub payload: Vec<u8>,
}

pub struct IncomingResponses {
    pub receiver: RingReceiver,
    /// The number of responses consumed from `receiver`, which is the sequence number of the next one.
    pub response_count: u64,
    /// The responses that were consumed before their calls were polled, by sequence number.
    pub buffered_responses: HashMap<u64, BufferedResponse, FxBuildHasher>,
    /// The sequence numbers of the outstanding responses whose `Reply` has been dropped.
    pub discarded_sequence_numbers: HashSet<u64, FxBuildHasher>,
}

impl IncomingResponses {
    /// Moves the responses that have arrived, and whose sequence numbers are less than `end_sequence_number`, to
    /// `buffered_responses`.
    pub fn buffer_responses_until(&mut self, mailboxes: &MailboxSet, end_sequence_number: u64) {
        while self.response_count < end_sequence_number
            && (self.receiver.has_message() || self.receiver.read_frame(mailboxes))
        {
            self.receiver.consume_message(|label, payload| {
                let sequence_number = self.response_count;
                if !self.discarded_sequence_numbers.remove(&sequence_number) {
                    let payload = copy_bytes_to_vec(payload);
                    self.buffered_responses.insert(sequence_number, BufferedResponse { label, payload });
                }
                self.response_count += 1;
            });
        }
    }
}

/// A number of calls for each `FlushScope`.
#[derive(Default)]
pub struct CallCounts {
    pub one_way_calls: AtomicU64,
    pub all_calls: AtomicU64,
}

impl CallCounts {
    pub fn get_counter(&self, scope: FlushScope) -> &AtomicU64 {
        match scope {
            FlushScope::OneWayCalls => &self.one_way_calls,
            FlushScope::AllCalls => &self.all_calls,
        }
    }
}

pub struct CallerLane {
    pub outgoing: Mutex<OutgoingRequests>,
    pub incoming: Mutex<IncomingResponses>,
    /// The calls that have been sent or batched. They are written only under the lock of `outgoing`.
    pub sent_counts: CallCounts,
    /// How many of those calls a flush has completed.
    pub completed_counts: CallCounts,
    /// A bit for each thread that has one-way calls in this lane which no fence in the sibling lane covers.
    pub unfenced_threads: AtomicU64,
    /// A response with a sequence number less than this may be blocked by a fence.
    pub fenced_response_count: AtomicU64,
}

impl CallerLane {
    pub fn new(peer: usize, lane: usize) -> Self {
        let outgoing = OutgoingRequests {
            sender: RingSender::new(RingId { direction: RingDirection::Requests, peer, lane }),
            batch: ByteQueue::default(),
            request_count: 0,
        };
        let incoming = IncomingResponses {
            receiver: RingReceiver::new(RingId { direction: RingDirection::Responses, peer, lane }),
            response_count: 0,
            buffered_responses: HashMap::default(),
            discarded_sequence_numbers: HashSet::default(),
        };
        Self {
            outgoing: Mutex::new(outgoing),
            incoming: Mutex::new(incoming),
            sent_counts: CallCounts::default(),
            completed_counts: CallCounts::default(),
            unfenced_threads: AtomicU64::new(0),
            fenced_response_count: AtomicU64::new(0),
        }
    }
}
