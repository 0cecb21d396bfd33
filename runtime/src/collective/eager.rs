//! The eager protocol appends a small payload to the messages of the checked barrier. This halves the number of network
//! steps in a broadcast or a reduction.
//!
//! It has the same rounds and messages as a plain checked barrier, and each message starts with a `BarrierSummary`, so
//! a mismatch is detected even if only some ranks use it.
//!
//! The *checked barrier* starts every collective: it verifies that all ranks make the same call, and reduces one `u64`
//! word from each. A *node* is the ranks that share memory, and its *leader* is its first rank. A *mailbox* is a rank's
//! staging buffer in that memory.

use super::call::CollectiveCall;
use super::context::CollectiveContext;
use super::intranode::IntranodeCollective;
use super::reducing_barrier::{BarrierSummary, select_first};
use super::shm_barrier::ShmBarrier;
use crate::memory::raw_access::copy_slice;
use crate::types::plain::{as_bytes, as_bytes_mut, create_zeroed};

const HEADER_BYTES: usize = size_of::<BarrierSummary>();

/// How the payload of later ranks is merged into that of earlier ranks.
#[derive(Clone, Copy)]
pub(super) enum PayloadMerge<'a> {
    Concatenate,
    /// Updates the earlier payload, which is the first argument, in place.
    Combine(&'a dyn Fn(&mut [u8], &[u8])),
}

impl PayloadMerge<'_> {
    fn merge_into_message(self, message: &mut Vec<u8>, later_payload: &[u8]) {
        match self {
            Self::Concatenate => message.extend_from_slice(later_payload),
            Self::Combine(combine) => combine(&mut message[HEADER_BYTES..], later_payload),
        }
    }
}

fn read_header(message: &[u8]) -> BarrierSummary {
    let mut header = [create_zeroed()];
    as_bytes_mut(&mut header).copy_from_slice(&message[..HEADER_BYTES]);
    header[0]
}

fn write_header(message: &mut [u8], summary: BarrierSummary) {
    message[..HEADER_BYTES].copy_from_slice(as_bytes(&[summary]));
}

impl CollectiveContext {
    /// Runs a checked barrier, and fills `output` with the merge of all ranks' payloads: first within each node in
    /// local rank order, and then in node order. This rank's payload is `input`, or `output` if `input` is `None`.
    pub(super) fn run_eager_collective(
        &self,
        call: CollectiveCall,
        input: Option<&[u8]>,
        output: &mut [u8],
        merge: PayloadMerge,
    ) {
        self.complete_writes(call.location);
        let communicator = &*self.communicator;
        let tag = self.begin_barrier_round(call);
        let mut intranode = IntranodeCollective::new_unchecked(self);
        let own_payload = input.unwrap_or(output);
        if !communicator.is_leader() {
            intranode.publish_values(own_payload);
        }
        let barrier = communicator.run_node_barrier(tag, own_payload.len() as u64, || {});

        if !communicator.is_leader() {
            // The zeroed argument is ignored. The result is the leader's summary, whose word is the size of the merged
            // payload in the mailbox of the leader, local rank 0.
            let summary = communicator.broadcast_summary_intranode(create_zeroed());
            let payload_bytes = self.finish_barrier_round(call, summary).word as usize;
            copy_slice(output, &intranode.get_incoming_mailbox(0)[..payload_bytes]);
            return;
        }

        let mut message = create_node_message(&intranode, barrier, own_payload, merge);
        communicator.merge_internode(&mut message, |earlier, later| {
            let summary = read_header(earlier).merge(read_header(later), select_first);
            write_header(earlier, summary);
            if summary.has_matching_calls() {
                merge.merge_into_message(earlier, &later[HEADER_BYTES..]);
            }
        });
        let mut summary = read_header(&message);
        let payload = &message[HEADER_BYTES..];
        if communicator.get_local_rank_count() > 1 {
            summary.word = payload.len() as u64;
            intranode.publish_values(payload);
            summary = communicator.broadcast_summary_intranode(summary);
        }
        self.finish_barrier_round(call, summary);
        copy_slice(output, payload);
    }
}

/// Merges the payloads of a node's ranks on its leader. Each rank's word in `barrier` is the size of its payload.
fn create_node_message(
    intranode: &IntranodeCollective,
    barrier: ShmBarrier,
    leader_payload: &[u8],
    merge: PayloadMerge,
) -> Vec<u8> {
    let summary = BarrierSummary::from_barrier(barrier, select_first);
    let mut message = [as_bytes(&[summary]), leader_payload].concat();
    if summary.has_matching_calls() {
        for local_rank in 1..barrier.slots.len() {
            let payload_bytes = barrier.get_word(local_rank) as usize;
            merge.merge_into_message(&mut message, &intranode.get_incoming_mailbox(local_rank)[..payload_bytes]);
        }
    }
    message
}
