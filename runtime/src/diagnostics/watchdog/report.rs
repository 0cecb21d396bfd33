//! Analyses the statuses of all ranks: detects a deadlock of collectives, and formats a report of the late ranks.
//!
//! Every collective consists of barriers of its team. So a rank is late if it is not waiting, or if it has entered
//! fewer barriers than another member of a team in which some rank is waiting.
//!
//! A team is a group of ranks, like an MPI communicator. A published wait is a long one that its rank has written to
//! shared memory for other ranks to read.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::thread_scan::BlockedProcess;

/// A report lists at most this many late ranks, groups of waiting ranks, and ranges of ranks in one group.
const MAX_REPORT_ENTRIES: usize = 8;

/// A published wait. Its times are Unix times in milliseconds, so that all ranks compare them alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitRecord {
    pub start_time_ms: u64,
    pub description: String,
    /// Whether an RPC server thread is waiting for requests, which does not indicate a stall.
    pub is_idle: bool,
    /// The key of the team, if the wait is in a collective.
    pub team_key: Option<u64>,
    /// The key of each of the rank's teams, with the number of its barriers that the rank has entered.
    pub barrier_counts: Vec<(u64, u64)>,
    /// When this wait last caused a report, or 0. That report covers all waits that had started by then.
    pub last_report_time_ms: u64,
    /// The latest scan of the rank's process, if it found every thread blocked.
    pub blocked_process: Option<BlockedProcess>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RankStatus {
    /// The rank has no published wait.
    Busy,
    Waiting(WaitRecord),
    /// The rank's node did not respond to the query.
    Unresponsive,
}

impl RankStatus {
    pub fn as_wait(&self) -> Option<&WaitRecord> {
        if let Self::Waiting(wait) = self { Some(wait) } else { None }
    }
}

impl WaitRecord {
    fn find_barrier_count(&self, team_key: u64) -> Option<u64> {
        self.barrier_counts.iter().find(|&&(key, _)| key == team_key).map(|&(_, count)| count)
    }
}

/// The extremes of the numbers of barriers that the waiting members of a team have entered.
struct BarrierCountRange {
    min: u64,
    max: u64,
}

/// Returns the range for each team in whose collective a rank is waiting, by team key.
fn compute_barrier_count_ranges(statuses: &[RankStatus]) -> BTreeMap<u64, BarrierCountRange> {
    let waits = statuses.iter().filter_map(RankStatus::as_wait);
    let mut ranges = BTreeMap::new();
    for team_key in waits.clone().filter_map(|wait| wait.team_key) {
        ranges.insert(team_key, BarrierCountRange { min: u64::MAX, max: 0 });
    }
    for &(team_key, count) in waits.flat_map(|wait| &wait.barrier_counts) {
        if let Some(range) = ranges.get_mut(&team_key) {
            range.min = range.min.min(count);
            range.max = range.max.max(count);
        }
    }
    ranges
}

/// Whether every rank is in a collective that some member of its team has not entered.
pub fn is_deadlock(statuses: &[RankStatus]) -> bool {
    let ranges = compute_barrier_count_ranges(statuses);
    statuses.iter().all(|status| {
        let Some(wait) = status.as_wait() else { return false };
        let Some(team_key) = wait.team_key else { return false };
        wait.find_barrier_count(team_key).is_some_and(|count| count > ranges[&team_key].min)
    })
}

/// Returns the rank that prints the next stall report: the one with the oldest wait that no report has covered. Returns
/// `None` if there is no such wait.
pub fn select_reporter<'a>(statuses: impl Iterator<Item = (usize, &'a RankStatus)> + Clone) -> Option<usize> {
    let waits = statuses.filter_map(|(rank, status)| Some((rank, status.as_wait()?)));
    let last_report_time_ms = waits.clone().map(|(_, wait)| wait.last_report_time_ms).max()?;
    waits
        .filter(|(_, wait)| !wait.is_idle && wait.start_time_ms > last_report_time_ms)
        .min_by_key(|&(rank, wait)| (wait.start_time_ms, rank))
        .map(|(rank, _)| rank)
}

/// Formats sorted `ranks`, such as `ranks 0-3, 7`.
fn format_rank_list(ranks: &[usize]) -> String {
    let mut listed_ranges = Vec::new();
    let mut omitted_count = 0;
    for run in ranks.chunk_by(|previous, next| previous + 1 == *next) {
        if listed_ranges.len() == MAX_REPORT_ENTRIES {
            omitted_count += run.len();
        } else if let [first, .., last] = run {
            listed_ranges.push(format!("{first}-{last}"));
        } else {
            listed_ranges.push(run[0].to_string());
        }
    }
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    let suffix = if omitted_count > 0 { format!(" and {omitted_count} more") } else { String::new() };
    format!("{noun} {}{suffix}", listed_ranges.join(", "))
}

/// Formats the lines of a report, each preceded by a line feed. `describe_process` returns a rank's host and process.
pub fn format_report(statuses: &[RankStatus], describe_process: impl Fn(usize) -> String) -> String {
    let mut report = String::new();
    append_late_ranks(&mut report, statuses, describe_process);
    append_wait_groups(&mut report, statuses);
    report
}

fn append_late_ranks(report: &mut String, statuses: &[RankStatus], describe_process: impl Fn(usize) -> String) {
    let ranges = compute_barrier_count_ranges(statuses);
    let is_behind = |wait: &WaitRecord| {
        wait.barrier_counts.iter().any(|(team_key, count)| ranges.get(team_key).is_some_and(|range| *count < range.max))
    };
    let mut late_ranks: Vec<_> =
        (0..statuses.len()).filter(|&rank| statuses[rank].as_wait().is_none_or(is_behind)).collect();
    // Ranks that are not waiting come first, because they are the most likely cause of the other waits.
    late_ranks.sort_by_key(|&rank| statuses[rank].as_wait().is_some());
    for &rank in late_ranks.iter().take(MAX_REPORT_ENTRIES) {
        let state = match statuses[rank] {
            RankStatus::Busy => "is not waiting in farside",
            RankStatus::Unresponsive => "does not respond",
            RankStatus::Waiting(_) => "is also waiting, but has not reached the other ranks' collective",
        };
        let _ = write!(report, "\n  late: rank {rank} ({}) {state}", describe_process(rank));
    }
    if late_ranks.len() > MAX_REPORT_ENTRIES {
        let remaining_ranks = &mut late_ranks[MAX_REPORT_ENTRIES..];
        remaining_ranks.sort();
        let _ = write!(report, "\n  also late: {}", format_rank_list(remaining_ranks));
    }
}

/// Appends one line for each group of ranks whose waits have the same description.
fn append_wait_groups(report: &mut String, statuses: &[RankStatus]) {
    let mut ranks_by_description = BTreeMap::<_, Vec<_>>::new();
    for (rank, status) in statuses.iter().enumerate() {
        if let Some(wait) = status.as_wait() {
            ranks_by_description.entry(&wait.description).or_default().push(rank);
        }
    }
    // The smallest group comes first, because it is the most likely to be in the wrong call.
    let mut groups = Vec::from_iter(ranks_by_description);
    groups.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
    for (description, ranks) in groups.iter().take(MAX_REPORT_ENTRIES) {
        let _ = write!(report, "\n  {}: {description}", format_rank_list(ranks));
    }
    if groups.len() > MAX_REPORT_ENTRIES {
        let omitted_count: usize = groups[MAX_REPORT_ENTRIES..].iter().map(|(_, ranks)| ranks.len()).sum();
        let _ = write!(report, "\n  and {omitted_count} ranks at other lines");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_waiting_status(description: &str, team_key: Option<u64>, barrier_counts: &[(u64, u64)]) -> RankStatus {
        RankStatus::Waiting(WaitRecord {
            start_time_ms: 5,
            description: description.into(),
            is_idle: false,
            team_key,
            barrier_counts: barrier_counts.into(),
            last_report_time_ms: 0,
            blocked_process: None,
        })
    }

    #[test]
    fn only_a_cyclic_wait_between_teams_is_a_deadlock() {
        // Team key 0 is the whole job, and 7 is another team. Each pair is a team key and a barrier count.
        let in_job_barrier = create_waiting_status("", Some(0), &[(0, 5), (7, 2)]);
        let in_team_barrier = create_waiting_status("", Some(7), &[(0, 4), (7, 3)]);
        assert!(is_deadlock(&[in_job_barrier.clone(), in_team_barrier.clone()]));
        assert!(
            !is_deadlock(&[in_job_barrier.clone(), in_job_barrier.clone()]),
            "both ranks have entered the job's barrier"
        );
        assert!(
            !is_deadlock(&[create_waiting_status("", Some(0), &[(0, 5), (7, 3)]), in_team_barrier.clone()]),
            "both ranks have entered the team's barrier"
        );
        assert!(!is_deadlock(&[in_job_barrier.clone(), in_team_barrier, RankStatus::Busy]));
        assert!(!is_deadlock(&[in_job_barrier, create_waiting_status("", None, &[(0, 4)])]));
    }

    #[test]
    fn the_report_length_is_bounded_for_many_ranks() {
        let create_status = |rank: usize| {
            if rank % 3 == 1 {
                RankStatus::Busy
            } else {
                create_waiting_status(&format!("line {}", rank % 50), None, &[])
            }
        };
        let statuses: Vec<_> = (0..10_000).map(create_status).collect();
        let report = format_report(&statuses, |rank| format!("host {rank}"));
        assert!(report.lines().count() <= 20 && report.len() < 2000, "{report}");
        assert!(report.contains("late: rank 4 (host 4) is not waiting"), "{report}");
    }
}
