//! Determines from `/proc` whether any thread of this process can still end a wait.
//!
//! A thread counts as blocked if it is in one of the runtime's waits, or in a futex wait without a timeout.
//!
//! Each rank is a thread, which may start other threads.

use std::collections::BTreeSet;
use std::fs::{read_dir, read_to_string};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use serde::{Deserialize, Serialize};

use crate::bootstrap::proc_status::parse_signal_mask;
use crate::error::records::get_thread_id;
use crate::util::sync::lock;

/// The names of the threads that only react to other threads or processes, truncated to the kernel's 15 bytes.
const PASSIVE_THREAD_NAMES: [&str; 5] =
    ["farside progres", "farside listene", "farside monitor", "farside signals", "farside pmix"];

/// The result of a scan that found every thread blocked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedProcess {
    /// The number of scans that preceded this one in the process.
    pub scan_number: u64,
    /// This is equal in two scans only if no thread has run between them.
    pub fingerprint: u64,
    /// Whether a thread that no rank has started is sleeping, and could wake without another thread.
    pub has_unrelated_sleeper: bool,
    /// Whether the process has recorded an error or a panic that it can report.
    pub has_known_failure: bool,
}

/// The IDs of the threads, of all jobs in this process, that are in a wait which only another thread can end.
static WAITING_THREADS: Mutex<BTreeSet<i32>> = Mutex::new(BTreeSet::new());
static ENDED_WAIT_COUNT: AtomicU64 = AtomicU64::new(0);

/// The roles of one job's threads in this process.
#[derive(Default)]
pub struct ThreadTable {
    rank_threads: Mutex<BTreeSet<i32>>,
    /// The thread that only collects the ranks' results.
    collector_thread_id: OnceLock<i32>,
    scan_count: AtomicU64,
}

/// A rank's thread blocks this signal, which nothing sends. New threads inherit the mask and `/proc` shows it, so it
/// marks the threads that ranks have started. Its offset differs from that of the flush signal in `job::signals`.
fn get_marker_signal() -> libc::c_int {
    libc::SIGRTMIN() + 8
}

/// Counts the calling thread as blocked until it calls `end_wait`.
pub fn begin_wait() {
    lock(&WAITING_THREADS).insert(get_thread_id());
}

pub fn end_wait() {
    ENDED_WAIT_COUNT.fetch_add(1, Relaxed);
    lock(&WAITING_THREADS).remove(&get_thread_id());
}

fn list_thread_ids() -> Option<Vec<i32>> {
    let mut thread_ids = Vec::new();
    for entry in read_dir("/proc/self/task").ok()? {
        thread_ids.push(entry.ok()?.file_name().to_str()?.parse().ok()?);
    }
    Some(thread_ids)
}

/// Whether the contents of a thread's `syscall` file show a futex wait with no timeout, as in a join or on a channel.
fn is_parked(syscall: &str) -> bool {
    let [syscall_number, _address, operation, _value, timeout, ..] = Vec::from_iter(syscall.split(' '))[..] else {
        return false;
    };
    let operation = i32::from_str_radix(operation.trim_start_matches("0x"), 16).map(|bits| bits & libc::FUTEX_CMD_MASK);
    syscall_number.parse() == Ok(libc::SYS_futex)
        && matches!(operation, Ok(libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET))
        && timeout == "0x0"
}

impl ThreadTable {
    pub fn register_collector(&self) {
        self.collector_thread_id.get_or_init(get_thread_id);
    }

    /// Registers the calling thread, and blocks the marker signal in it.
    pub fn register_rank_thread(&self) {
        lock(&self.rank_threads).insert(get_thread_id());
        // SAFETY: zeros are an empty `sigset_t`, and the calls only read and write that set and this thread's mask.
        unsafe {
            let mut signals: libc::sigset_t = std::mem::zeroed();
            libc::sigaddset(&raw mut signals, get_marker_signal());
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
        }
    }

    pub fn is_rank_thread(&self) -> bool {
        lock(&self.rank_threads).contains(&get_thread_id())
    }

    /// Returns `None` if some thread can still make progress, or if `/proc` lacks the information to decide that.
    pub fn scan_threads(&self, has_known_failure: bool) -> Option<BlockedProcess> {
        let thread_ids = list_thread_ids()?;
        let waiting_thread_ids = lock(&WAITING_THREADS).clone();
        let mut scan = BlockedProcess {
            scan_number: self.scan_count.fetch_add(1, Relaxed),
            fingerprint: ENDED_WAIT_COUNT.load(Relaxed),
            has_unrelated_sleeper: false,
            has_known_failure,
        };
        for thread_id in thread_ids {
            if waiting_thread_ids.contains(&thread_id) || self.collector_thread_id.get() == Some(&thread_id) {
                continue;
            }
            let status = read_to_string(format!("/proc/self/task/{thread_id}/status")).ok()?;
            let find_field = |prefix: &str| status.lines().find_map(|line| line.strip_prefix(prefix)).map(str::trim);
            let thread_name = find_field("Name:")?;
            if PASSIVE_THREAD_NAMES.contains(&thread_name) {
                continue;
            }
            // The CUDA driver's threads always poll, and wake other threads when a kernel completes.
            if thread_name.starts_with("cuda") {
                scan.has_unrelated_sleeper = true;
                continue;
            }
            let is_sleeping = find_field("State:")?.starts_with('S');
            if !is_sleeping {
                return None;
            }
            if is_parked(&read_to_string(format!("/proc/self/task/{thread_id}/syscall")).ok()?) {
                let context_switch_count: u64 = find_field("voluntary_ctxt_switches:")?.parse().ok()?;
                scan.fingerprint += thread_id as u64 + context_switch_count;
                continue;
            }
            // The thread is in a timed sleep or in I/O, so it can wake without another thread. Bit `n - 1` of the mask
            // is signal `n`.
            let is_started_by_rank = parse_signal_mask(&status, "SigBlk")? & (1 << (get_marker_signal() - 1)) != 0;
            if is_started_by_rank {
                return None;
            }
            scan.has_unrelated_sleeper = true;
        }
        Some(scan)
    }
}
