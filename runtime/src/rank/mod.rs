//! `Rank`, the user's handle to a job or a team. It composes the collective, segment and diagnostics layers.
//!
//! A rank is a thread, and a process has one or more. A *team* is a group of ranks, like an MPI communicator.
//!
//! | Files | Subject |
//! |---|---|
//! | `synchronization`, `reductions`, `exchanges`, `team` | Public methods |
//! | `collectives`, `segments`, `phase` | Methods for the higher layers, and `Rank::gpu` |
//! | `state` | What the ranks of a process share, and what the teams of a rank share |
//! | `lifecycle`, `network` | A rank's first and last collectives, and opening its endpoint |
//! | `instrumentation`, `trace_file` | The set-up and output of `--check`, `--stats` and `--trace` |

mod collectives;
mod exchanges;
mod instrumentation;
mod lifecycle;
mod network;
mod phase;
mod reductions;
mod segments;
mod state;
mod synchronization;
pub(crate) mod team;
mod trace_file;

use std::rc::Rc;
use std::sync::Arc;

pub(crate) use state::ProcessState;
use state::RankState;

use crate::collective::{CollectiveContext, Communicator};
use crate::job::Job;
use crate::rma::Worker;
use crate::segment::{TeamSegmentState, Window};

/// The context ID, which distinguishes a rank's teams, of the whole job.
const JOB_CONTEXT_ID: u64 = 0;

/// One of a job's ranks, which all run the same program.
///
/// A *collective* call must be made by every rank, in the same order and with the same arguments
/// unless its documentation says otherwise. If the ranks' calls differ, the job ends with an error that
/// lists them. A `Rank` stays on its own thread, but the handles of its arrays can be sent to other threads.
pub struct Rank {
    pub(crate) job: Arc<Job>,
    pub(crate) worker: Arc<Worker>,
    pub(crate) communicator: Arc<Communicator>,
    collectives: CollectiveContext,
    /// The `Rc` also makes a `Rank` neither `Send` nor `Sync`.
    pub(crate) state: Rc<RankState>,
    team_segments: TeamSegmentState,
    /// Holds a team's barrier slots and mailboxes. Those of the whole job are in the control block.
    _shm_area_window: Option<Window>,
}

impl Rank {
    /// Creates the handle of `job_rank` to the whole job.
    pub(crate) fn new(job: Arc<Job>, job_rank: usize, process: Arc<ProcessState>) -> Self {
        let worker = process.workers[job_rank - job.process_ranks.0.start].clone();
        let state = Rc::new(RankState::new(worker.clone(), process));
        let job_ranks = Vec::from_iter(0..job.rank_count);
        // SAFETY: `control-block-layout`; the communicator that uses the area holds the job.
        let shm_area = unsafe { job.control_block.get_collective_area() };
        let communicator = Communicator::new(worker, JOB_CONTEXT_ID, job_ranks, job_rank, shm_area);
        Self::from_communicator(communicator, state, None, None)
    }

    /// `parent` is the team that was split, and `shm_area_window` holds the shared memory of `communicator`. Both are
    /// `None` for the whole job.
    fn from_communicator(
        communicator: Communicator,
        state: Rc<RankState>,
        parent: Option<&Self>,
        shm_area_window: Option<Window>,
    ) -> Self {
        let communicator = Arc::new(communicator);
        state.process.watchdog.register_team(communicator.job_rank, communicator.barrier_counter.clone());
        let drop_flag = state.segments.create_drop_flag();
        Self {
            job: communicator.job.clone(),
            worker: communicator.worker.clone(),
            collectives: CollectiveContext::new(communicator.clone(), state.collectives.clone(), drop_flag),
            team_segments: TeamSegmentState::new(communicator.context_id, parent.map(|parent| &parent.team_segments)),
            communicator,
            state,
            _shm_area_window: shm_area_window,
        }
    }

    /// This rank's number, starting from 0. Local.
    #[inline]
    pub fn id(&self) -> usize {
        self.communicator.team_rank
    }

    /// The number of ranks in the job or team. Local.
    #[inline]
    pub fn count(&self) -> usize {
        self.communicator.get_rank_count()
    }

    /// This rank's number in the whole job, by which error messages identify it. Local.
    #[inline]
    pub fn id_in_job(&self) -> usize {
        self.communicator.job_rank
    }

    #[inline]
    #[track_caller]
    pub(crate) fn assert_valid_rank(&self, id: usize) {
        assert!(id < self.count(), "there is no rank {id}: there are {} ranks", self.count());
    }
}
