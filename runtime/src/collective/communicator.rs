//! The membership, topology and barrier state of a team (a group of ranks), as seen by one rank. Any thread of that
//! rank can use it.
//!
//! A rank has three numbers: its *job rank* in the whole job, its *team rank* in the team, and its *local rank* among
//! the team's ranks on its node (the ranks that share memory). Local rank 0 is the node's leader.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::algorithm::TeamShape;
use super::shm_barrier::ShmBarrier;
use crate::job::{Job, NodeTopology, ShmCollectiveArea};
use crate::rma::Worker;
use crate::transport::Endpoint;
use crate::util::call_context::WaitReason;

/// Ranks' barrier slots share cache lines. A rank that polls immediately after arriving takes the line away from a rank
/// that is about to write to it, which costs one more transfer. Three pauses take about as long as one transfer.
const PAUSES_BEFORE_FIRST_POLL: usize = 3;

/// 2^64 divided by the golden ratio, which spreads consecutive context IDs over all bits of a team key.
const FIBONACCI_HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The number of checked barriers that a rank has entered on one team. Deadlock detection compares these counts.
pub struct BarrierCounter {
    /// Identifies the team. It is equal on all members.
    pub team_key: u64,
    pub barrier_count: AtomicU64,
}

pub(crate) struct Communicator {
    pub job: Arc<Job>,
    /// The rank's state for one-sided operations and waits.
    pub worker: Arc<Worker>,
    /// Differs from that of every other team of any member. It is 0 for the whole job.
    pub context_id: u64,
    /// Each member's job rank, indexed by team rank.
    pub job_ranks: Vec<usize>,
    pub team_rank: usize,
    pub job_rank: usize,
    pub local_rank: usize,
    /// The team's topology, in team ranks.
    pub nodes: NodeTopology,
    pub spans_nodes: bool,
    pub barrier_counter: Arc<BarrierCounter>,
    pub(super) shape: TeamShape,
    /// The barrier slots and staging buffers that the team's ranks on this node share.
    pub(super) shm_area: ShmCollectiveArea,
    /// The last round of the node's barrier at which this rank arrived. Only one thread at a time runs a round.
    round: AtomicU64,
}

impl Communicator {
    pub fn new(
        worker: Arc<Worker>,
        context_id: u64,
        job_ranks: Vec<usize>,
        team_rank: usize,
        shm_area: ShmCollectiveArea,
    ) -> Self {
        let job = worker.job.clone();
        let nodes = job.topology.restrict_to_ranks(&job_ranks);
        let shape = TeamShape {
            rank_count: job_ranks.len(),
            node_count: nodes.ranks_by_node.len(),
            max_ranks_per_node: nodes.ranks_by_node.iter().map(Vec::len).fold(1, usize::max),
            has_consecutive_ranks: nodes.has_consecutive_ranks,
        };
        // The teams that result from one split have the same context ID, but different first ranks.
        let team_key = context_id.wrapping_mul(FIBONACCI_HASH_MULTIPLIER) ^ job_ranks[0] as u64;
        Self {
            job,
            worker,
            context_id,
            team_rank,
            job_rank: job_ranks[team_rank],
            job_ranks,
            local_rank: nodes.find_local_rank(team_rank).expect("a rank is on its own node"),
            nodes,
            spans_nodes: shape.node_count > 1,
            barrier_counter: Arc::new(BarrierCounter { team_key, barrier_count: AtomicU64::new(0) }),
            shape,
            shm_area,
            round: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn get_rank_count(&self) -> usize {
        self.job_ranks.len()
    }

    /// The number of the team's ranks on this node.
    #[inline]
    pub fn get_local_rank_count(&self) -> usize {
        self.nodes.get_node_ranks().len()
    }

    #[inline]
    pub fn is_leader(&self) -> bool {
        self.local_rank == 0
    }

    /// Whether `team_rank` is on this node.
    pub fn is_on_node(&self, team_rank: usize) -> bool {
        self.nodes.find_local_rank(team_rank).is_some()
    }

    /// Whether `team_rank` is a thread of this process.
    pub fn is_in_process(&self, team_rank: usize) -> bool {
        self.job.process_ranks.0.contains(&self.job_ranks[team_rank])
    }

    /// The rank's network state, or `None` if the network has not been opened.
    #[inline]
    pub fn get_endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.worker.get_endpoint()
    }

    /// The last round at which this rank arrived. Unwinds or exits if the job has failed, because a rank that has
    /// caught the unwinding of a wait would otherwise advance to slots that other ranks still read.
    #[inline]
    pub(super) fn get_round(&self) -> u64 {
        if self.job.has_failed() {
            self.job.unwind_or_exit();
        }
        self.round.load(Relaxed)
    }

    /// Arrives at the node's next barrier round, runs `overlapped_work`, and waits for the node's other ranks. The
    /// result holds every rank's `tag` and `word`, which the caller compares or reduces.
    #[inline]
    pub(super) fn run_node_barrier(&self, tag: u64, word: u64, overlapped_work: impl FnOnce()) -> ShmBarrier<'_> {
        let barrier = ShmBarrier { slots: self.shm_area.get_barrier_slots(), round: self.get_round() + 1 };
        self.round.store(barrier.round, Relaxed);
        let event_count = self.job.control_block.get_collective_event_count();
        let is_complete = barrier.arrive(self.local_rank, tag, word, event_count);
        overlapped_work();
        if !is_complete {
            for _ in 0..PAUSES_BEFORE_FIRST_POLL {
                std::hint::spin_loop();
            }
            let mut arrived_count = 0;
            self.worker
                .wait_until(WaitReason::Collective, event_count, move || barrier.is_complete(&mut arrived_count));
        }
        barrier
    }
}
