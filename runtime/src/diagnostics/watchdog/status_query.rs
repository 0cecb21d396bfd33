//! Collects the statuses of all ranks, to print a stall report or to detect a deadlock of collectives.
//!
//! A rank's status is its current long wait, if any, which it publishes in a slot in its node's shared memory. A node
//! is the set of ranks that share memory, normally those of one machine. Other nodes are queried through an endpoint,
//! which is a rank's network state. A team is a group of ranks, like an MPI communicator.

use std::time::Duration;

use super::report::{self, RankStatus};
use super::{Watchdog, get_unix_time_ms};
use crate::error::{ErrorKind, print_diagnostic};
use crate::job::status_slot::STATUS_BYTES;
use crate::transport::NodeQuery;

/// Decodes the result of `ControlBlock::read_statuses`. A slot that has never been written counts as busy.
fn decode_statuses(slots: Vec<Vec<u8>>) -> Vec<RankStatus> {
    let decode_status = |mut slot: Vec<u8>| {
        slot.resize(STATUS_BYTES, 0);
        postcard::from_bytes(&slot).unwrap_or(RankStatus::Busy)
    };
    slots.into_iter().map(decode_status).collect()
}

impl Watchdog {
    fn read_node_statuses(&self) -> Vec<RankStatus> {
        decode_statuses(self.job.control_block.read_statuses())
    }

    /// Returns every rank's status, or `None` as soon as `should_stop` holds for one.
    pub(super) fn collect_statuses(&self, should_stop: fn(&RankStatus) -> bool) -> Option<Vec<RankStatus>> {
        let topology = &self.job.topology;
        let local_response = (topology.own_node, Some(self.job.control_block.read_statuses()));
        // One endpoint suffices to query all nodes. A node that does not respond yields `None`.
        let remote_responses = self
            .iter_endpoints()
            .take(1)
            .flat_map(|endpoint| endpoint.connection_manager.query_remote_nodes(NodeQuery::Statuses));
        let mut statuses = vec![RankStatus::Unresponsive; self.job.rank_count];
        for (node, response) in std::iter::once(local_response).chain(remote_responses) {
            let node_ranks = &topology.ranks_by_node[node];
            for (&rank, status) in node_ranks.iter().zip(decode_statuses(response.unwrap_or_default())) {
                statuses[rank] = status;
            }
            if node_ranks.iter().any(|&rank| should_stop(&statuses[rank])) {
                return None;
            }
        }
        if statuses.iter().any(should_stop) { None } else { Some(statuses) }
    }

    pub(super) fn format_status_report(&self, statuses: &[RankStatus]) -> String {
        report::format_report(statuses, |rank| self.job.describe_process_of(rank).into())
    }

    /// Ends the job if all ranks are in collectives of different teams that wait for each other.
    ///
    /// Only rank 0 checks this. Every rank is waiting in such a deadlock, and the others' waits remain published.
    pub(super) fn fail_if_deadlocked(&self, rank: usize) {
        let is_outside_collective = |status: &RankStatus| status.as_wait().is_none_or(|wait| wait.team_key.is_none());
        if rank != 0 || self.read_node_statuses().iter().any(is_outside_collective) {
            return;
        }
        let Some(statuses) = self.collect_statuses(is_outside_collective) else { return };
        if !report::is_deadlock(&statuses) {
            return;
        }
        // The nodes respond at different times. If a second query returns the same statuses, they all held at once.
        if self.collect_statuses(is_outside_collective).as_ref() == Some(&statuses) {
            let report = self.format_status_report(&statuses);
            self.job.signal_failure(ErrorKind::Mismatch.with_message(format_args!(
                "every rank is in a collective call that cannot complete, as their teams differ:{report}"
            )));
        }
    }

    /// Prints a stall report if `rank`, which has been waiting for `wait_duration`, is the job's selected reporter.
    pub(super) fn report_stall_if_selected(&self, rank: usize, wait_duration: Duration) {
        // Checking this node first limits the queries over the network to one rank on each node.
        let node_ranks = self.job.topology.get_node_ranks();
        if report::select_reporter(node_ranks.iter().copied().zip(&self.read_node_statuses())) != Some(rank) {
            return;
        }
        let statuses = self.collect_all_statuses();
        if report::select_reporter(statuses.iter().enumerate()) != Some(rank) {
            return;
        }
        self.update_and_publish_waits(rank, |waits| {
            for (_, wait) in waits {
                wait.last_report_time_ms = get_unix_time_ms();
            }
        });
        let report = self.format_status_report(&statuses);
        let wait_seconds = wait_duration.as_secs();
        print_diagnostic(format!("rank {rank} has waited for {wait_seconds} s, and the job continues:{report}"));
    }

    /// Prints the status of every rank, whether or not any wait has stalled.
    pub(crate) fn print_status_report(&self) {
        let report = self.format_status_report(&self.collect_all_statuses());
        print_diagnostic(format!("the job's {} ranks:{report}", self.job.rank_count));
    }

    fn collect_all_statuses(&self) -> Vec<RankStatus> {
        self.collect_statuses(|_| false).unwrap_or_default()
    }
}
