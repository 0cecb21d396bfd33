//! Collectives that give all ranks the same verdict, so that they all take the same branch.

use super::call::CollectiveCall;
use super::context::CollectiveContext;
use crate::error::{Error, Result};

/// The result of `combine_if_equal` for words that differ.
const UNEQUAL_WORDS: u64 = u64::MAX;
/// Greater than every rank, so that the minimum is a failed rank if there is one.
const NO_FAILED_RANK: u64 = u64::MAX;

/// The reduction operator whose result is the ranks' common word, or `u64::MAX` if their words differ.
pub(crate) fn combine_if_equal(first: u64, second: u64) -> u64 {
    if first == second { first } else { UNEQUAL_WORDS }
}

impl CollectiveContext {
    /// Whether every rank passes the same `word`, which must not be `u64::MAX`.
    pub fn is_equal_on_all_ranks(&self, call: CollectiveCall, word: u64) -> bool {
        self.all_reduce_word(call, word, combine_if_equal).word == word
    }

    /// Returns `result` if it is `Ok` on all ranks. Otherwise every rank gets the error of the lowest rank that has
    /// one.
    pub fn propagate_error<T>(&self, call: CollectiveCall, result: Result<T>) -> Result<T> {
        let own_rank = self.communicator.team_rank as u64;
        let own_word = if result.is_err() { own_rank } else { NO_FAILED_RANK };
        let failed_rank = self.all_reduce_word(call, own_word, u64::min).word;
        if failed_rank == NO_FAILED_RANK {
            return result;
        }
        // The record is the error's kind in one byte, followed by its message. It is empty on the other ranks.
        let mut own_record = Vec::new();
        if let Some(error) = result.err()
            && failed_rank == own_rank
        {
            own_record.push(error.kind() as u8);
            own_record.extend_from_slice(error.to_string().as_bytes());
        }
        let record = self.all_gather_checked(call, &own_record).swap_remove(failed_rank as usize);
        Err(Error::from_wire(record[0].into(), &record[1..]))
    }
}
