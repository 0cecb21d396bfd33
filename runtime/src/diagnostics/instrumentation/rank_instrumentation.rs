//! The race checker's clocks, the statistics and the trace of one rank. Each exists only if its option is enabled.

use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::clocks::MatrixClocks;
use super::statistics::RankStatistics;
use super::trace::TraceBuffer;
use crate::job::settings::InstrumentationSettings;
use crate::rma::FlushHandler;
use crate::util::call_context::{self, WaitReason};
use crate::util::sync::lock;

pub struct RankInstrumentation {
    rank: usize,
    rank_thread: ThreadId,
    /// The happens-before relation, for `--check`.
    pub clocks: Option<MatrixClocks>,
    pub statistics: Option<RankStatistics>,
    pub(super) trace: Option<Mutex<TraceBuffer>>,
}

impl RankInstrumentation {
    /// This must be called on the rank's own thread.
    pub fn new(rank: usize, settings: &InstrumentationSettings, clocks: Option<MatrixClocks>) -> Self {
        Self {
            rank,
            rank_thread: thread::current().id(),
            clocks,
            statistics: settings.collects_statistics.then(RankStatistics::new),
            trace: settings.trace_path.is_some().then(|| Mutex::new(TraceBuffer::new())),
        }
    }

    /// Formats the rank's trace events as JSON objects, each preceded by a comma.
    pub fn format_trace_events(&self) -> String {
        match &self.trace {
            Some(trace) => lock(trace).format_json(self.rank),
            None => String::new(),
        }
    }

    /// Records a wait of the calling thread that has just ended. The statistics count only the rank's own thread.
    pub fn record_wait(&self, reason: WaitReason, start_time: Instant) {
        if let Some(statistics) = &self.statistics
            && thread::current().id() == self.rank_thread
        {
            statistics.record_wait(start_time.elapsed());
        }
        if let Some(trace) = &self.trace
            && reason != WaitReason::Unreported
        {
            lock(trace).record_wait(reason.get_template(), call_context::get_caller_location(), start_time);
        }
    }
}

impl FlushHandler for RankInstrumentation {
    fn on_writes_completed(&self) {
        if let Some(clocks) = &self.clocks {
            clocks.flush();
        }
    }
}
