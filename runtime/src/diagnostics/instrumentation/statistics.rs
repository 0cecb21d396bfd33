//! Counts one rank's waiting time, transfers and collectives, and formats the table that `--stats` prints.
//!
//! A transfer is a one-sided operation, such as a put or a get. Its route is the mechanism that reaches the peer, such
//! as shared memory, TCP or RDMA.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::util::call_context::{self, DescribeFn, SourceLocation};
use crate::util::sync::lock;

// The widths of the table's columns, in characters.
const PEER_WIDTH: usize = 5;
const MIN_ROUTE_WIDTH: usize = "route".len();
const OPERATIONS_WIDTH: usize = 12;
const BYTES_WIDTH: usize = 15;
const SEPARATOR_WIDTH: usize = 2;

#[derive(Default)]
pub struct TransferCounters {
    operation_count: AtomicU64,
    byte_count: AtomicU64,
}

impl TransferCounters {
    pub fn record_transfer(&self, byte_count: usize) {
        self.operation_count.fetch_add(1, Relaxed);
        self.byte_count.fetch_add(byte_count as u64, Relaxed);
    }
}

/// Identifies a row of transfers. Arrays that are allocated at one location share a name, which bounds the row count.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TransferKey {
    peer: usize,
    route: String,
    array_name: Arc<str>,
}

/// The location of a collective call, and the format string of its description.
type CollectiveKey = (SourceLocation, &'static str);

/// The totals of all calls of one collective from one location.
struct CollectiveStatistics {
    first_description: String,
    /// The hash of the first call's arguments.
    first_digest: u64,
    /// Whether any call had different arguments from the first.
    has_other_arguments: bool,
    barrier_count: usize,
    /// The size of this rank's input data. The algorithm determines how many bytes are actually sent.
    input_byte_count: usize,
}

pub struct RankStatistics {
    start_time: Instant,
    wait_nanoseconds: AtomicU64,
    transfers: Mutex<BTreeMap<TransferKey, Arc<TransferCounters>>>,
    collectives: Mutex<BTreeMap<CollectiveKey, CollectiveStatistics>>,
}

impl RankStatistics {
    pub(super) fn new() -> Self {
        Self {
            start_time: Instant::now(),
            wait_nanoseconds: AtomicU64::new(0),
            transfers: Mutex::default(),
            collectives: Mutex::default(),
        }
    }

    pub(super) fn record_wait(&self, duration: Duration) {
        self.wait_nanoseconds.fetch_add(duration.as_nanos() as u64, Relaxed);
    }

    /// Returns the counters of a row of the table, and creates the row if it is missing.
    pub(super) fn get_counters(&self, array_name: &Arc<str>, peer: usize, route: String) -> Arc<TransferCounters> {
        let key = TransferKey { peer, route, array_name: array_name.clone() };
        lock(&self.transfers).entry(key).or_default().clone()
    }

    /// Adds to the totals of a collective. `digest` identifies the arguments that `describe` formats.
    pub fn record_collective(
        &self,
        key: CollectiveKey,
        digest: u64,
        describe: &DescribeFn,
        barrier_count: usize,
        input_byte_count: usize,
    ) {
        let mut collectives = lock(&self.collectives);
        let row = collectives.entry(key).or_insert_with(|| CollectiveStatistics {
            first_description: describe(),
            first_digest: digest,
            has_other_arguments: false,
            barrier_count: 0,
            input_byte_count: 0,
        });
        row.has_other_arguments |= digest != row.first_digest;
        row.barrier_count += barrier_count;
        row.input_byte_count += input_byte_count;
    }

    /// The table omits the collectives at `entry_location`, the program's entry point, which the runtime itself calls.
    pub fn format_table(&self, rank: usize, entry_location: SourceLocation) -> String {
        let wait_time = Duration::from_nanos(self.wait_nanoseconds.load(Relaxed));
        let compute_seconds = self.start_time.elapsed().saturating_sub(wait_time).as_secs_f64();
        let wait_seconds = wait_time.as_secs_f64();
        let mut table = format!("rank {rank}: {compute_seconds:.6} s computing, {wait_seconds:.6} s waiting\n");

        let transfers = lock(&self.transfers);
        let route_width = transfers.keys().map(|key| key.route.len()).fold(MIN_ROUTE_WIDTH, usize::max);
        if !transfers.is_empty() {
            let _ = writeln!(
                table,
                "  {:>PEER_WIDTH$}  {:route_width$}  {:>OPERATIONS_WIDTH$}  {:>BYTES_WIDTH$}  array",
                "peer", "route", "operations", "bytes"
            );
        }
        for (TransferKey { peer, route, array_name }, counters) in transfers.iter() {
            let _ = writeln!(
                table,
                "  {peer:PEER_WIDTH$}  {route:route_width$}  {:OPERATIONS_WIDTH$}  {:BYTES_WIDTH$}  {array_name}",
                counters.operation_count.load(Relaxed),
                counters.byte_count.load(Relaxed)
            );
        }

        // The barrier counts are aligned with the operation counts above.
        let barriers_width = PEER_WIDTH + route_width + OPERATIONS_WIDTH + 2 * SEPARATOR_WIDTH;
        let _ = writeln!(table, "  {:>barriers_width$}  {:>BYTES_WIDTH$}  collective", "barriers", "input bytes");
        for (&(location, _), row) in lock(&self.collectives).iter() {
            if location == entry_location {
                continue;
            }
            let location = call_context::format_location(Some(location));
            let suffix = if row.has_other_arguments { ", and with other arguments" } else { "" };
            let _ = writeln!(
                table,
                "  {:barriers_width$}  {:BYTES_WIDTH$}  {} at {location}{suffix}",
                row.barrier_count, row.input_byte_count, row.first_description
            );
        }
        table
    }
}
