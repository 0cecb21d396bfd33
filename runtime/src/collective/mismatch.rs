//! Reports a barrier round in which the ranks made different collective calls.

use std::fmt::Write;

use super::call::CollectiveCall;
use super::context::CollectiveContext;
use crate::error::{Error, ErrorKind};

const MAX_REPORTED_CALLS: usize = 8;

/// The result of comparing the ranks' calls after a mismatch.
pub(crate) struct MismatchReport {
    pub error: Error,
    /// Whether some rank is about to end the job with an error that explains the mismatch.
    pub has_deferred_failure: bool,
}

/// The ranks that made one call.
struct CallGroup<'a> {
    description: &'a str,
    first_rank: usize,
    other_rank_count: usize,
}

impl CollectiveContext {
    /// Ends the job with an error that lists every rank's call. Collective.
    #[cold]
    pub fn abort_on_mismatch(&self, call: CollectiveCall) -> ! {
        let report = self.gather_mismatch_report(call, false);
        if report.has_deferred_failure {
            self.communicator.job.wait_for_deferred_failure();
        }
        self.communicator.job.abort_with_error(report.error)
    }

    /// Gathers the description of every rank's call. Collective: all ranks detect a mismatch in the same round, so all
    /// can run one more unchecked collective. `defers_failure` means that this rank will report a more specific error.
    pub fn gather_mismatch_report(&self, call: CollectiveCall, defers_failure: bool) -> MismatchReport {
        // The record is the call's description, followed by one byte for `defers_failure`.
        let mut own_record = call.to_string().into_bytes();
        own_record.push(defers_failure.into());
        let mut has_deferred_failure = false;
        let mut descriptions = Vec::new();
        for mut record in self.all_gather_unchecked(&own_record) {
            has_deferred_failure |= record.pop() == Some(1);
            descriptions.push(String::from_utf8_lossy_owned(record));
        }
        MismatchReport {
            error: create_mismatch_error(&self.communicator.job_ranks, &descriptions),
            has_deferred_failure,
        }
    }
}

/// `descriptions[i]` is the call that rank `job_ranks[i]` made.
fn create_mismatch_error(job_ranks: &[usize], descriptions: &[String]) -> Error {
    let mut groups: Vec<CallGroup> = Vec::new();
    for (&rank, description) in job_ranks.iter().zip(descriptions) {
        match groups.iter_mut().find(|group| group.description == description) {
            Some(group) => group.other_rank_count += 1,
            None => groups.push(CallGroup { description, first_rank: rank, other_rank_count: 0 }),
        }
    }
    let mut message = String::from("ranks made different collective calls:");
    for group in groups.iter().take(MAX_REPORTED_CALLS) {
        let _ = write!(message, "\n  rank {}", group.first_rank);
        if group.other_rank_count > 0 {
            let _ = write!(message, " and {} more", group.other_rank_count);
        }
        let _ = write!(message, ": {}", group.description);
    }
    if groups.len() > MAX_REPORTED_CALLS {
        let _ = write!(message, "\n  and {} other calls", groups.len() - MAX_REPORTED_CALLS);
    }
    ErrorKind::Mismatch.with_message(message)
}
