//! The number of ranks in a job, and their assignment to processes, in which each rank is a thread.

use std::fmt;
use std::ops::Range;

use super::settings::THREADS_VARIABLE;
use crate::error::{ErrorKind, Result};

/// Each rank's start-up time, and its memory for each array, are proportional to the rank count.
const MAX_RANK_COUNT: usize = 65_536;
/// In a collective, each rank reads the barrier slots of all other ranks that share its machine's memory.
const MAX_RANKS_PER_MACHINE: usize = 4096;

/// The size of a job. Each process has the same number of consecutive ranks, except that the last may have fewer.
#[derive(Clone, Copy, Debug)]
pub struct JobSize {
    pub(crate) rank_count: usize,
    pub(crate) ranks_per_process: usize,
}

impl JobSize {
    /// Returns an error if `rank_count` is out of range or `ranks_per_process` is 0.
    pub fn new(rank_count: usize, ranks_per_process: usize) -> Result<Self> {
        if !(1..=MAX_RANK_COUNT).contains(&rank_count) {
            return Err(ErrorKind::Invalid
                .with_message(format_args!("a job has 1 to {MAX_RANK_COUNT} ranks, not {rank_count}")));
        }
        if ranks_per_process == 0 {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "a process needs at least 1 rank, but --threads or {THREADS_VARIABLE} is 0"
            )));
        }
        Ok(Self { rank_count, ranks_per_process: ranks_per_process.min(rank_count) })
    }

    /// Returns an error if the job has too many ranks for one machine.
    pub(crate) fn check_single_machine_limit(self) -> Result<()> {
        if self.rank_count > MAX_RANKS_PER_MACHINE {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "rank count {} exceeds the limit of {MAX_RANKS_PER_MACHINE} per machine",
                self.rank_count
            )));
        }
        Ok(())
    }

    pub(crate) fn get_process_count(self) -> usize {
        self.rank_count.div_ceil(self.ranks_per_process)
    }

    /// Returns the index of the process that runs `rank`.
    pub(super) fn get_process_index(self, rank: usize) -> usize {
        rank / self.ranks_per_process
    }

    pub(crate) fn get_process_ranks(self, process_index: usize) -> RankRange {
        let first_rank = process_index * self.ranks_per_process;
        RankRange(first_rank..self.rank_count.min(first_rank + self.ranks_per_process))
    }
}

/// The ranks of one process. They are displayed as `rank 2` or `ranks 2-3`.
#[derive(Clone)]
pub struct RankRange(pub Range<usize>);

impl RankRange {
    /// Returns only the numbers, such as `2` or `2-3`.
    pub fn format_range(&self) -> String {
        let Range { start, end } = self.0;
        if self.0.len() == 1 { start.to_string() } else { format!("{start}-{}", end - 1) }
    }
}

impl fmt::Display for RankRange {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let noun = if self.0.len() == 1 { "rank" } else { "ranks" };
        write!(formatter, "{noun} {}", self.format_range())
    }
}
