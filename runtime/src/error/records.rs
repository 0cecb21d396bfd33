//! Records each thread's latest error or panic, for the deadlock detector.
//!
//! `thread::scope` or a join handle can hold a thread's failure while other threads wait for that thread. The failure
//! then never propagates to the closure that the rank runs, and only its record identifies it as the cause of the
//! deadlock.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use rustix::thread::gettid;

use super::kind::ErrorKind;
use crate::util::sync::lock;

/// Beyond this many records, the oldest one is evicted.
const MAX_RECORD_COUNT: usize = 64;

/// At most one record for each thread, the oldest first.
static RECORDS: Mutex<VecDeque<ErrorRecord>> = Mutex::new(VecDeque::new());

thread_local! {
    /// If this thread is a rank's own, the start time that identifies its job among those of the process.
    static JOB_START_TIME: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Attributes the calling thread's records to the job that started at `start_time`, so that other jobs ignore them.
pub fn set_thread_job(start_time: Instant) {
    JOB_START_TIME.set(Some(start_time));
}

pub struct ErrorRecord {
    pub thread_id: i32,
    /// The rank that the thread belongs to, if the thread's name identifies it.
    pub rank: Option<usize>,
    pub kind: ErrorKind,
    /// Shared with the `Error`, so the reference count shows whether the error still exists.
    pub message: Arc<str>,
    pub time: Instant,
    job_start_time: Option<Instant>,
}

impl ErrorRecord {
    /// Whether the failure may be unhandled: it is a panic, the error still exists, or the thread has exited.
    fn is_pending(&self) -> bool {
        self.kind == ErrorKind::Panic || Arc::strong_count(&self.message) > 1 || self.has_thread_exited()
    }

    fn has_thread_exited(&self) -> bool {
        !Path::new(&format!("/proc/self/task/{}", self.thread_id)).exists()
    }
}

/// Returns the kernel's ID of the calling thread.
pub fn get_thread_id() -> i32 {
    gettid().as_raw_pid()
}

/// A rank's thread is named `rank N`, and the threads that it spawns inherit that name unless they are given another.
fn parse_rank_from_thread_name() -> Option<usize> {
    let thread_name = rustix::thread::name().ok()?;
    thread_name.to_str().ok()?.strip_prefix("rank ")?.parse().ok()
}

/// Replaces the calling thread's record.
pub(super) fn record_error(kind: ErrorKind, message: Arc<str>) {
    let rank = parse_rank_from_thread_name();
    let thread_id = get_thread_id();
    let mut records = lock(&RECORDS);
    records.retain(|record| record.thread_id != thread_id);
    if records.len() == MAX_RECORD_COUNT {
        records.pop_front();
    }
    records.push_back(ErrorRecord {
        thread_id,
        rank,
        kind,
        message,
        time: Instant::now(),
        job_start_time: JOB_START_TIME.get(),
    });
}

/// Removes the calling thread's record. A thread that starts a wait after an error has handled that error.
pub fn clear_own_record() {
    let thread_id = get_thread_id();
    lock(&RECORDS).retain(|record| record.thread_id != thread_id);
}

pub fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    if let Some(message) = payload.downcast_ref::<String>() {
        return message;
    }
    payload.downcast_ref::<&str>().copied().unwrap_or("no message")
}

/// Installs, once for the process, a panic hook that records the panic and then calls the previous hook.
pub fn install_panic_hook() {
    static INSTALLED: Once = Once::new();
    // A panicking thread cannot change the hook.
    if std::thread::panicking() {
        return;
    }
    INSTALLED.call_once(|| {
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |info| {
            record_error(ErrorKind::Panic, get_panic_message(info.payload()).into());
            previous_hook(info);
        }));
    });
}

/// Applies `describe` to the latest pending record that may belong to the job that started at `start_time`.
///
/// `describe` runs with the records locked, so it must not create an `Error`.
pub fn find_latest_record<R>(start_time: Instant, describe: impl FnOnce(&ErrorRecord) -> R) -> Option<R> {
    let may_belong_to_job =
        |record: &ErrorRecord| record.time >= start_time && record.job_start_time.is_none_or(|time| time == start_time);
    lock(&RECORDS).iter().rfind(|record| may_belong_to_job(record) && record.is_pending()).map(describe)
}
