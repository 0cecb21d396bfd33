//! Splits a job or a team into teams, like `MPI_Comm_split`. A team has its own rank numbers, collectives and arrays.
//!
//! A *node* is the ranks that share memory, and a team's first rank on a node is its *leader*. A *segment* is memory
//! that ranks allocate collectively, a *part* is one rank's share of it, and a *window* is one rank's handle to it.

use super::Rank;
use crate::collective::{CollectiveCall, Communicator, call};
use crate::error::Result;
use crate::job::ShmCollectiveArea;
use crate::memory::Device;
use crate::segment::NetworkOpener;
use crate::types::plain::record;

/// A rank's handle to a subset of its job's ranks, from [`Rank::team`].
///
/// A team behaves like a job: its ranks are numbered from 0, and every function that takes a `&Rank` takes a `&Team`. A
/// collective call on it involves only its members. Dropping it is local.
pub type Team = Rank;

record! {
    /// One rank's arguments to a split.
    struct SplitArguments {
        colour: usize,
        key: usize,
    }
}

impl Rank {
    /// The team of the ranks that pass the same `colour`, in their current order. Collective.
    ///
    /// # Errors
    ///
    /// The same on every rank, if there is no memory for the teams' mailboxes: 256 KiB for each rank.
    ///
    /// ```
    /// let sums = farside::run(5, |rank| Ok(rank.team(rank.id() % 2)?.sum(rank.id()))).unwrap();
    /// assert_eq!(sums, [6, 4, 6, 4, 6]);
    /// ```
    #[track_caller]
    pub fn team(&self, colour: usize) -> Result<Team> {
        // Equal keys keep the current order.
        self.team_ordered(colour, 0)
    }

    /// Like [`team`](Self::team), with the members ordered by their `key`. Collective.
    #[track_caller]
    pub fn team_ordered(&self, colour: usize, key: usize) -> Result<Team> {
        self.split_team(call!("division into teams"), colour, key)
    }

    /// The [`team`](Self::team) of the ranks that run on this rank's machine. Collective.
    #[track_caller]
    pub fn machine_team(&self) -> Result<Team> {
        // The colour is the machine's first rank, and equal keys keep the current order.
        self.split_team(call!("division into machines"), self.job.topology.machine_ranks[0], 0)
    }

    fn split_team(&self, call: CollectiveCall, colour: usize, key: usize) -> Result<Team> {
        // A team may need the network later, but only the whole job can open it. This test precedes the all-gather,
        // after which another rank of this process may open it.
        let must_open_network = self.get_endpoint().is_none() && self.job.has_several_processes();
        let arguments = self.all_gather_checked(call, &[SplitArguments { colour, key }]).concat();
        if must_open_network {
            self.open_network(call);
        }

        // These are ranks of the team that is being split.
        let mut members = Vec::from_iter((0..self.count()).filter(|&rank| arguments[rank].colour == colour));
        members.sort_by_key(|&rank| arguments[rank].key);
        let node_members = Vec::from_iter(members.iter().copied().filter(|&rank| self.communicator.is_on_node(rank)));
        let leader = node_members[0];

        // One segment holds the shared memory of all new teams, in their leaders' parts.
        let part_bytes =
            if leader == self.id() { ShmCollectiveArea::compute_size_bytes(node_members.len()) } else { 0 };
        let window = self.allocate_window::<u8>(call, part_bytes, Device::Host)?;
        // SAFETY: `control-block-layout`; the part is zeroed and aligned and has that size, and the team holds its
        // window.
        let shm_area = unsafe { ShmCollectiveArea::from_raw_parts(window.regions[leader].base, node_members.len()) };

        let job_ranks = Vec::from_iter(members.iter().map(|&rank| self.communicator.job_ranks[rank]));
        let team_rank = members.iter().position(|&rank| rank == self.id()).expect("a rank has its own colour");
        // Segment IDs are unique in the job, so the window's ID serves as the context ID.
        let communicator = Communicator::new(self.worker.clone(), window.id, job_ranks, team_rank, shm_area);
        Ok(Self::from_communicator(communicator, self.state.clone(), Some(self), Some(window)))
    }
}
