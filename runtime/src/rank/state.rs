//! The state that outlives any one team: that of a process, and that of a rank.
//!
//! A rank is a thread, and a *team* is a group of ranks. A *worker* is a rank's state for one-sided operations and
//! waits. A *region* is one rank's share of a collective allocation, and a *window* is a handle to such an allocation.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use crate::collective::RankCollectiveState;
use crate::diagnostics::instrumentation::RankInstrumentation;
use crate::diagnostics::watchdog::Watchdog;
use crate::job::Job;
use crate::job::TerminationListener;
use crate::memory::host::MappingCache;
use crate::rma::{FlushRegistration, LocalRegionTable, Worker};
use crate::segment::{SegmentRegistry, Window};

/// The state of the layers above `Job` that all ranks of a process share.
pub(crate) struct ProcessState {
    /// The process's mappings of shared memory.
    mappings: Arc<MappingCache>,
    pub watchdog: Arc<Watchdog>,
    /// One for each of the process's ranks.
    pub(super) workers: Vec<Arc<Worker>>,
    /// The regions that each rank serves to other processes.
    pub(super) region_tables: Vec<Arc<LocalRegionTable>>,
}

impl ProcessState {
    pub fn new(job: &Arc<Job>) -> Arc<Self> {
        let watchdog = Arc::new(Watchdog::new(job.clone()));
        let workers = Worker::create_all(job, watchdog.clone());
        let region_tables =
            workers.iter().map(|worker| Arc::new(LocalRegionTable::new(worker.sparse_messages.clone()))).collect();
        Arc::new(Self { mappings: Arc::default(), watchdog, workers, region_tables })
    }
}

/// The state that one rank's handles to all its teams share.
pub(crate) struct RankState {
    pub process: Arc<ProcessState>,
    pub(super) collectives: Rc<RankCollectiveState>,
    pub(super) segments: SegmentRegistry,
    pub(super) instrumentation: RefCell<Option<Arc<RankInstrumentation>>>,
    /// Under `--check`, makes each flush update the rank's clocks.
    pub(super) clock_flush_registration: OnceCell<FlushRegistration>,
    /// Under `--check`, holds the memory that the ranks' clocks share.
    pub(super) clock_window: OnceCell<Window>,
    /// Records SIGTERM, from the first call of `Rank::is_termination_requested` on.
    pub(super) termination_listener: OnceCell<TerminationListener>,
}

impl RankState {
    pub(super) fn new(worker: Arc<Worker>, process: Arc<ProcessState>) -> Self {
        let region_table = process.region_tables[worker.rank - worker.job.process_ranks.0.start].clone();
        Self {
            segments: SegmentRegistry::new(worker, region_table, process.mappings.clone()),
            process,
            collectives: Rc::default(),
            instrumentation: RefCell::new(None),
            clock_flush_registration: OnceCell::new(),
            clock_window: OnceCell::new(),
            termination_listener: OnceCell::new(),
        }
    }
}
