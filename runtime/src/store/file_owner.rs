//! Checks that a file handle is used only by the rank and the team that opened it. A team is a group of ranks, like an
//! MPI communicator.

use crate::rank::Rank;

/// The rank and the team that opened a file. A handle holds per-rank state, so it is invalid for any other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileOwner {
    job_rank: usize,
    context_id: u64,
}

impl FileOwner {
    pub fn from_rank(rank: &Rank) -> Self {
        Self { job_rank: rank.id_in_job(), context_id: rank.communicator.context_id }
    }

    #[track_caller]
    pub fn assert_matches_rank(self, rank: &Rank) {
        assert!(
            self == Self::from_rank(rank),
            "this file belongs to another rank or team: pass the one that opened it"
        );
    }
}
