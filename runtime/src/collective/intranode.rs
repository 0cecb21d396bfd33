//! The first level of a collective: the ranks of one node exchange data through mailboxes in shared memory, with one
//! barrier round for each chunk. All ranks in this file are local ranks.
//!
//! A *node* is the ranks that share memory, a *local rank* is an index among them, and a *mailbox* is a staging buffer
//! of `MAILBOX_BYTES`. A *checked* barrier also verifies that all ranks make the same call. A *term* is one rank's
//! input to a reduction.
//!
//! Safety rule `mailbox-ownership`: a rank writes only its own mailbox for the next round, and reads only the mailboxes
//! of the last round. Each rank alternates between two mailboxes, like the barrier's slots, so no mailbox is written
//! while it is read. A slice of a mailbox is valid until the next round. Two ranks may instead swap one mailbox each at
//! every round: each of those is back with its owner by the round in which the owner would normally write it.

use super::algorithm::{self, IntranodeReduceAlgorithm};
use super::call::CollectiveCall;
use super::combine::CombineFn;
use super::context::CollectiveContext;
use super::receive_buffer::ReceiveBuffer;
use super::reducing_barrier::{BarrierSummary, select_first};
use super::shm_barrier::ShmBarrier;
use crate::job::MAILBOX_BYTES;
use crate::memory::raw_access::copy_slice;
use crate::memory::scratch::ScratchBuffer;
use crate::types::plain::{Plain, as_bytes, record};
use crate::util::call_context;

/// Selects a rank's mailbox, as an offset from the number of the last round.
#[derive(Clone, Copy)]
enum MailboxRound {
    Last = 0,
    Next = 1,
}

record! {
    /// In an all-to-all, a mailbox starts with one of these for each receiver.
    struct ChunkDescriptor {
        /// The position of the receiver's chunk in the mailbox.
        offset: u32,
        byte_count: u32,
        /// The size of the whole list that the chunk belongs to.
        total_bytes: usize,
    }
}

/// One rank's state for the intranode part of one collective.
pub(super) struct IntranodeCollective<'a> {
    context: &'a CollectiveContext,
    /// The call that each round checks, or `None` if the ranks' calls are already known to match.
    call: Option<CollectiveCall<'a>>,
}

impl CollectiveContext {
    /// Completes this rank's writes, and starts the intranode rounds of `call`. A team on one node checks the call in
    /// those rounds, which saves a barrier. Any other team runs a checked barrier first.
    pub(super) fn begin_intranode_collective<'a>(&'a self, call: CollectiveCall<'a>) -> IntranodeCollective<'a> {
        self.assert_collectives_allowed();
        if self.communicator.spans_nodes {
            self.run_checked_barrier(call);
            return IntranodeCollective::new_unchecked(self);
        }
        self.complete_writes(call.location);
        IntranodeCollective { context: self, call: Some(call) }
    }
}

impl<'a> IntranodeCollective<'a> {
    /// Starts rounds that do not check the call.
    pub fn new_unchecked(context: &'a CollectiveContext) -> Self {
        Self { context, call: None }
    }

    fn get_own_rank(&self) -> usize {
        self.context.communicator.local_rank
    }

    fn get_rank_count(&self) -> usize {
        self.context.communicator.get_local_rank_count()
    }

    /// Runs one round. Every rank can read `word` from the result, and callers that need none pass 0.
    fn run_barrier(&mut self, word: u64) -> ShmBarrier<'a> {
        let communicator = &self.context.communicator;
        let Some(call) = self.call else { return communicator.run_node_barrier(0, word, || {}) };
        let tag = self.context.begin_barrier_round(call);
        let barrier = call_context::with_description(call.describe, || communicator.run_node_barrier(tag, word, || {}));
        self.context.finish_barrier_round(call, BarrierSummary::from_barrier(barrier, select_first));
        barrier
    }

    fn get_mailbox<T: Plain>(&self, owner: usize, round: MailboxRound) -> *mut [T] {
        let communicator = &self.context.communicator;
        let base = communicator.shm_area.get_mailbox(owner, communicator.get_round() + round as u64).cast::<T>();
        assert!(base.is_aligned());
        std::ptr::slice_from_raw_parts_mut(base, MAILBOX_BYTES / size_of::<T>())
    }

    /// This rank's mailbox for the next round.
    fn get_outgoing_mailbox<T: Plain>(&mut self) -> &mut [T] {
        // SAFETY: `mailbox-ownership` and `plain-data`; no other rank reads this mailbox before the next round.
        unsafe { &mut *self.get_mailbox(self.get_own_rank(), MailboxRound::Next) }
    }

    /// The mailbox that `sender` filled for the last round.
    pub fn get_incoming_mailbox<T: Plain>(&self, sender: usize) -> &[T] {
        // SAFETY: `mailbox-ownership` and `plain-data`; `sender` does not write this mailbox before the next round.
        unsafe { &*self.get_mailbox(sender, MailboxRound::Last) }
    }

    /// Copies `values` to the start of this rank's mailbox for the next round.
    pub fn publish_values<T: Plain>(&mut self, values: &[T]) {
        copy_slice(&mut self.get_outgoing_mailbox()[..values.len()], values);
    }

    /// Copies `bytes` from `root` to the node's other ranks.
    pub fn broadcast_bytes(&mut self, root: usize, bytes: &mut [u8]) {
        if self.get_rank_count() == 1 {
            return;
        }
        let is_root = self.get_own_rank() == root;
        for chunk in bytes.chunks_mut(MAILBOX_BYTES) {
            if is_root {
                self.publish_values(chunk);
            }
            self.run_barrier(0);
            if !is_root {
                copy_slice(chunk, &self.get_incoming_mailbox(root)[..chunk.len()]);
            }
        }
    }

    /// Returns every rank's list. The lengths may differ.
    pub fn all_gather<T: Plain>(&mut self, own_list: &[T]) -> Vec<Vec<T>> {
        let own_rank = self.get_own_rank();
        let own_bytes = as_bytes(own_list);
        let mut lists = vec![Vec::new(); self.get_rank_count()];
        let mut offset = 0;
        loop {
            let end_offset = offset + MAILBOX_BYTES;
            let get_chunk_range = |total_bytes: usize| offset.min(total_bytes)..end_offset.min(total_bytes);
            self.publish_values(&own_bytes[get_chunk_range(own_bytes.len())]);
            let barrier = self.run_barrier(own_bytes.len() as u64);
            let mut is_finished = true;
            for (sender, list) in lists.iter_mut().enumerate() {
                let total_bytes = barrier.get_word(sender) as usize;
                let range = get_chunk_range(total_bytes);
                let chunk = if sender == own_rank {
                    &own_bytes[range.clone()]
                } else {
                    &self.get_incoming_mailbox(sender)[..range.len()]
                };
                list.append_chunk(total_bytes, range.start, chunk);
                is_finished &= total_bytes <= end_offset;
            }
            if is_finished {
                return lists;
            }
            offset = end_offset;
        }
    }

    /// Sends `outgoing[i]` to rank `i`, and returns the list that each rank sent to this one.
    pub fn all_to_all<Buffer: ReceiveBuffer>(&mut self, outgoing: &[&[u8]]) -> Vec<Buffer> {
        let own_rank = self.get_own_rank();
        let rank_count = self.get_rank_count();
        let mut unsent = outgoing.to_vec();
        let mut incoming = Vec::from_iter((0..rank_count).map(|_| Buffer::default()));
        let mut received_byte_counts = vec![0; rank_count];
        incoming[own_rank].append_chunk(outgoing[own_rank].len(), 0, outgoing[own_rank]);
        unsent[own_rank] = &[];
        loop {
            let mut offset = rank_count * size_of::<ChunkDescriptor>();
            // Each rank starts with its successor, so that every rank has something to read in every round.
            for receiver in (own_rank..rank_count).chain(0..own_rank) {
                let byte_count = unsent[receiver].len().min(MAILBOX_BYTES - offset);
                let (chunk, remainder) = unsent[receiver].split_at(byte_count);
                unsent[receiver] = remainder;
                copy_slice(&mut self.get_outgoing_mailbox()[offset..offset + byte_count], chunk);
                self.get_outgoing_mailbox()[receiver] = ChunkDescriptor {
                    offset: offset as u32,
                    byte_count: byte_count as u32,
                    total_bytes: outgoing[receiver].len(),
                };
                offset += byte_count;
            }
            let has_unsent_bytes = unsent.iter().any(|remainder| !remainder.is_empty());
            let barrier = self.run_barrier(has_unsent_bytes.into());
            for sender in (0..rank_count).filter(|&sender| sender != own_rank) {
                let descriptor: ChunkDescriptor = self.get_incoming_mailbox(sender)[own_rank];
                let mailbox = self.get_incoming_mailbox(sender);
                let chunk = &mailbox[descriptor.offset as usize..][..descriptor.byte_count as usize];
                incoming[sender].append_chunk(descriptor.total_bytes, received_byte_counts[sender], chunk);
                received_byte_counts[sender] += chunk.len();
            }
            if (0..rank_count).all(|sender| barrier.get_word(sender) == 0) {
                return incoming;
            }
        }
    }

    /// Reduces the ranks' `terms` in rank order into every rank's `results`. If `terms` is `None`, `results` holds the
    /// terms. The node must have at least two ranks.
    pub fn reduce_slices<T: Plain>(&mut self, terms: Option<&[T]>, results: &mut [T], combine: CombineFn<T>) {
        let own_rank = self.get_own_rank();
        let rank_count = self.get_rank_count();
        if algorithm::select_intranode_reduce(rank_count, size_of_val(results)) == IntranodeReduceAlgorithm::Pairwise {
            return self.reduce_pairwise(terms, results, combine);
        }
        let max_chunk_length = MAILBOX_BYTES / size_of::<T>();
        let mut scratch = ScratchBuffer::default();
        for (chunk_index, chunk) in results.chunks_mut(max_chunk_length).enumerate() {
            let length = chunk.len();
            let is_scattered = algorithm::select_intranode_reduce(rank_count, size_of_val(chunk))
                == IntranodeReduceAlgorithm::ReduceScatter;
            let share_length = length.div_ceil(rank_count);
            // The elements that `rank` combines.
            let get_share = |rank: usize| {
                if is_scattered {
                    length.min(rank * share_length)..length.min((rank + 1) * share_length)
                } else {
                    0..length
                }
            };

            let chunk_terms = match terms {
                Some(terms) => &terms[chunk_index * max_chunk_length..][..length],
                None => &*chunk,
            };
            // In a reduce-scatter, no other rank reads this rank's terms for its own share.
            let unpublished_range = if is_scattered { get_share(own_rank) } else { 0..0 };
            for range in [0..unpublished_range.start, unpublished_range.end..length] {
                copy_slice(&mut self.get_outgoing_mailbox()[range.clone()], &chunk_terms[range]);
            }
            // Reading its own mailbox would make this rank contend with the others for those cache lines.
            let own_terms = &*scratch.fill_from_iter(chunk_terms[get_share(own_rank)].iter().copied());
            self.run_barrier(0);

            let own_results = &mut chunk[get_share(own_rank)];
            let get_terms =
                |rank| if rank == own_rank { own_terms } else { &self.get_incoming_mailbox(rank)[get_share(own_rank)] };
            combine(own_results, Some(get_terms(0)), Some(get_terms(1)));
            for rank in 2..rank_count {
                combine(own_results, None, Some(get_terms(rank)));
            }

            if is_scattered {
                self.publish_values(own_results);
                self.run_barrier(0);
                for rank in (0..rank_count).filter(|&rank| rank != own_rank) {
                    let share = get_share(rank);
                    copy_slice(&mut chunk[share.clone()], &self.get_incoming_mailbox(rank)[..share.len()]);
                }
            }
        }
    }

    /// Each rank writes its next chunk to the mailbox from which it has just read its peer's chunk, so that one
    /// transfer of a cache line serves both the read and the write.
    fn reduce_pairwise<T: Plain>(&mut self, terms: Option<&[T]>, results: &mut [T], combine: CombineFn<T>) {
        let own_rank = self.get_own_rank();
        let max_chunk_length = MAILBOX_BYTES / size_of::<T>();
        let mut held_mailbox = self.get_mailbox::<T>(own_rank, MailboxRound::Next);
        let mut peer_mailbox = self.get_mailbox::<T>(1 - own_rank, MailboxRound::Next);
        for (chunk_index, chunk) in results.chunks_mut(max_chunk_length).enumerate() {
            let own_terms = terms.map(|terms| &terms[chunk_index * max_chunk_length..][..chunk.len()]);
            // SAFETY: `mailbox-ownership`; this rank holds the mailbox until the round.
            let outgoing = unsafe { &mut *held_mailbox };
            copy_slice(&mut outgoing[..chunk.len()], own_terms.unwrap_or(chunk));
            self.run_barrier(0);
            std::mem::swap(&mut held_mailbox, &mut peer_mailbox);
            // SAFETY: `mailbox-ownership`; after the swap, this rank holds the mailbox until the next round.
            let incoming = unsafe { &*held_mailbox };
            let peer_terms = Some(&incoming[..chunk.len()]);
            if own_rank == 0 {
                combine(chunk, own_terms, peer_terms);
            } else {
                combine(chunk, peer_terms, own_terms);
            }
        }
    }
}
