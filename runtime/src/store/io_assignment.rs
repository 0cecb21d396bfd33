//! Decides which ranks perform the I/O on a file.
//!
//! Rank 0 handles headers and metadata. The data is divided among the participants, which are the ranks that can open
//! rank 0's file. Without a shared file system, these are only the ranks on its node.

use std::ops::Range;

use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::rank::Rank;
use crate::types::distribution::BlockPartition;

/// This rank's position among the participants in a file's I/O.
#[derive(Clone, Copy)]
pub struct IoAssignment {
    /// `None` if this rank cannot open the file.
    participant_index: Option<usize>,
    participant_count: usize,
}

impl IoAssignment {
    /// Numbers the ranks that pass a true `can_open`, in rank order. Collective.
    pub fn assign_participants(rank: &Rank, call: CollectiveCall, can_open: bool) -> Self {
        let can_open_by_rank = rank.all_gather_checked(call, &[u8::from(can_open)]).concat();
        let count_participants = |flags: &[u8]| flags.iter().filter(|&&flag| flag != 0).count();
        Self {
            participant_index: can_open.then(|| count_participants(&can_open_by_rank[..rank.id()])),
            participant_count: count_participants(&can_open_by_rank),
        }
    }

    /// Returns the indices of the chunks that this rank transfers, out of `chunk_count`.
    pub fn get_chunk_range(self, chunk_count: usize) -> Range<usize> {
        match self.participant_index {
            Some(index) => BlockPartition::new(chunk_count, self.participant_count).get_range(index),
            None => 0..0,
        }
    }
}

/// Runs `operation` on rank 0, and returns its bytes or its error on all ranks. Collective.
pub fn run_on_root(rank: &Rank, call: CollectiveCall, operation: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let local_result = if rank.id() == 0 { operation() } else { Ok(Vec::new()) };
    let bytes = rank.propagate_error(call, local_result)?;
    Ok(rank.all_gather_checked(call, &bytes).swap_remove(0))
}
