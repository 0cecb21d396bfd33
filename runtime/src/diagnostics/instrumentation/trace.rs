//! Records one rank's waits and transfers, and formats them in the JSON trace format that Perfetto and Chrome read.
//!
//! A transfer is a one-sided operation, such as a put or a get. A track is one row of the trace viewer's timeline.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use miniserde::json::to_string as encode_json;

use crate::util::call_context::{self, SourceLocation};

/// A full buffer discards its shorter half of the events, so that the trace still covers the whole run.
const MAX_EVENTS: usize = 40_000;
/// Consecutive transfers with the same operation, location, thread, array and peer are merged if their gap is shorter.
const COALESCING_INTERVAL: Duration = Duration::from_micros(5);
/// How many of the latest events `end_transfer` searches.
const END_SEARCH_DEPTH: usize = 8;
/// Track IDs must be unique in the whole trace, so each rank has a range of this many.
const TRACK_IDS_PER_RANK: usize = 1 << 12;

pub struct TracedTransfer<'a> {
    pub array_name: &'a Arc<str>,
    pub peer: usize,
    pub byte_count: usize,
}

/// The transfers that have been merged into one event.
struct TransferTotals {
    array_name: Arc<str>,
    peer: usize,
    operation_count: u64,
    byte_count: usize,
}

struct TraceEvent {
    name: &'static str,
    location: Option<SourceLocation>,
    thread: ThreadId,
    start_time: Instant,
    end_time: Instant,
    /// `None` for a wait.
    transfers: Option<TransferTotals>,
}

pub struct TraceBuffer {
    start_time: Instant,
    rank_thread: ThreadId,
    events: Vec<TraceEvent>,
    dropped_event_count: usize,
}

impl TraceBuffer {
    /// This must be called on the rank's own thread.
    pub fn new() -> Self {
        Self {
            start_time: Instant::now(),
            rank_thread: thread::current().id(),
            events: Vec::new(),
            dropped_event_count: 0,
        }
    }

    fn push_event(&mut self, event: TraceEvent) {
        if self.events.len() == MAX_EVENTS {
            self.events.select_nth_unstable_by_key(MAX_EVENTS / 2, |event| Reverse(event.end_time - event.start_time));
            self.events.truncate(MAX_EVENTS / 2);
            self.dropped_event_count += MAX_EVENTS / 2;
        }
        self.events.push(event);
    }

    /// Records a wait of the calling thread that ends now.
    pub fn record_wait(&mut self, name: &'static str, location: Option<SourceLocation>, start_time: Instant) {
        let thread = thread::current().id();
        self.push_event(TraceEvent { name, location, thread, start_time, end_time: Instant::now(), transfers: None });
    }

    /// Records the start of a transfer of the calling thread, and merges it into the previous event if possible.
    pub fn begin_transfer(&mut self, name: &'static str, location: Option<SourceLocation>, transfer: TracedTransfer) {
        let TracedTransfer { array_name, peer, byte_count } = transfer;
        let now = Instant::now();
        let thread = thread::current().id();
        if let Some(previous) = self.events.last_mut()
            && previous.name == name
            && previous.location == location
            && previous.thread == thread
            && now - previous.end_time < COALESCING_INTERVAL
            && let Some(totals) = &mut previous.transfers
            && Arc::ptr_eq(&totals.array_name, array_name)
            && totals.peer == peer
        {
            totals.operation_count += 1;
            totals.byte_count += byte_count;
            return;
        }
        let transfers = Some(TransferTotals { array_name: array_name.clone(), peer, operation_count: 1, byte_count });
        self.push_event(TraceEvent { name, location, thread, start_time: now, end_time: now, transfers });
    }

    /// Records the end of the calling thread's last transfer.
    pub fn end_transfer(&mut self) {
        // This thread's waits and other threads' events may have been recorded since the transfer began.
        let thread = thread::current().id();
        let mut latest_events = self.events.iter_mut().rev().take(END_SEARCH_DEPTH);
        if let Some(event) = latest_events.find(|event| event.thread == thread && event.transfers.is_some()) {
            event.end_time = Instant::now();
        }
    }

    /// Formats the events as JSON objects, each preceded by a comma.
    ///
    /// Each thread has one track for waits and one for transfers, because the events of a track must nest.
    pub fn format_json(&mut self, rank: usize) -> String {
        let mut writer = EventWriter { json: String::new(), process_id: rank + 1 };
        let process_name = match self.dropped_event_count {
            0 => format!("rank {rank}"),
            dropped_count => format!("rank {rank} (without its {dropped_count} shortest events)"),
        };
        // The process's name belongs to no track, so its track ID is 0.
        writer.write_metadata(0, "process_name", &process_name);

        self.events.sort_by_key(|event| event.start_time);
        let mut track_ids = HashMap::new();
        for event in &self.events {
            let category = if event.transfers.is_some() { "transfers" } else { "waits" };
            let next_track_id = writer.process_id * TRACK_IDS_PER_RANK + track_ids.len();
            let track_id = *track_ids.entry((event.thread, category)).or_insert_with(|| {
                let track_name = if event.thread == self.rank_thread {
                    category.into()
                } else {
                    format!("{category} of {:?}", event.thread)
                };
                writer.write_metadata(next_track_id, "thread_name", &track_name);
                next_track_id
            });
            writer.write_complete_event(track_id, category, event, self.start_time);
        }
        writer.json
    }
}

/// Formats the events of one rank, which the trace shows as a process.
struct EventWriter {
    json: String,
    process_id: usize,
}

fn convert_to_microseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1000.0
}

impl EventWriter {
    /// `phase` is the format's code for the type of the event: `M` for metadata, and `X` for an event with a duration.
    fn write_object(&mut self, phase: char, track_id: usize, name: &str, other_fields: &str) {
        let _ = write!(
            self.json,
            ",\n{{\"ph\": \"{phase}\", \"pid\": {}, \"tid\": {track_id}, \"name\": {}, {other_fields}}}",
            self.process_id,
            encode_json(name)
        );
    }

    fn write_metadata(&mut self, track_id: usize, key: &str, value: &str) {
        self.write_object('M', track_id, key, &format!(r#""args": {{"name": {}}}"#, encode_json(value)));
    }

    fn write_complete_event(&mut self, track_id: usize, category: &str, event: &TraceEvent, trace_start_time: Instant) {
        let mut arguments = format!(r#""line": {}"#, encode_json(&call_context::format_location(event.location)));
        if let Some(TransferTotals { array_name, peer, operation_count, byte_count }) = &event.transfers {
            let _ = write!(
                arguments,
                r#", "array": {}, "peer": {peer}, "operations": {operation_count}, "bytes": {byte_count}"#,
                encode_json(&**array_name)
            );
        }
        let timestamp = convert_to_microseconds(event.start_time - trace_start_time);
        let duration = convert_to_microseconds(event.end_time - event.start_time);
        let fields = format!(r#""cat": "{category}", "ts": {timestamp}, "dur": {duration}, "args": {{{arguments}}}"#);
        self.write_object('X', track_id, call_context::get_call_name(event.name), &fields);
    }
}
