//! Prevents two jobs from using one checkpoint directory.
//!
//! Each handle of a job holds a shared lock on one byte of the directory, at an offset derived from the job's ID. So
//! any rank or team of that job can open the directory again, and a lock on any other byte indicates another job. These
//! are open file description locks, which the kernel releases when a job is killed.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::store::errors::fail_invalid;

/// The processes of a job that has just failed can take this long to exit.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// The range of the job-specific part of the retry interval, which makes two conflicting jobs retry at different times.
const RETRY_JITTER_MICROSECONDS: u64 = 10_000;
/// As the length of a lock's range, this extends the range to the maximum offset.
const UNBOUNDED_LENGTH: i64 = 0;

fn create_lock_request(lock_type: libc::c_int, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: lock_type as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}

/// Takes a shared lock on the byte at `offset`. This does nothing if the file system does not support locks.
fn lock_byte(directory: &File, offset: i64) {
    let request = create_lock_request(libc::F_RDLCK, offset, 1);
    // SAFETY: `F_OFD_SETLK` reads one `flock`, which outlives the call.
    unsafe { libc::fcntl(directory.as_raw_fd(), libc::F_OFD_SETLK, &raw const request) };
}

/// Whether another open file description holds a shared lock on any of the `length` bytes from `start`.
fn is_range_locked(directory: &File, start: i64, length: i64) -> bool {
    let mut request = create_lock_request(libc::F_WRLCK, start, length);
    // SAFETY: `F_OFD_GETLK` reads and writes one `flock`, which outlives the call.
    let status = unsafe { libc::fcntl(directory.as_raw_fd(), libc::F_OFD_GETLK, &raw mut request) };
    status == 0 && libc::c_int::from(request.l_type) == libc::F_RDLCK
}

/// Locks the directory at `path` until the returned file is dropped.
///
/// Returns `None`, without locking, if this user has no permission to read the directory.
pub fn lock_directory(path: &Path, job_id: u64) -> Result<Option<File>> {
    // The offset is positive, so that the range before it is not empty, and the range after it does not overflow.
    let job_offset = (job_id >> 2) as i64 + 1;
    let retry_interval = MIN_RETRY_INTERVAL + Duration::from_micros(job_id % RETRY_JITTER_MICROSECONDS);
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        let Ok(directory) = File::open(path) else { return Ok(None) };
        lock_byte(&directory, job_offset);
        let has_other_job =
            is_range_locked(&directory, 0, job_offset) || is_range_locked(&directory, job_offset + 1, UNBOUNDED_LENGTH);
        if !has_other_job {
            return Ok(Some(directory));
        }
        // Releasing the lock lets the other job proceed, if it is retrying too.
        drop(directory);
        if Instant::now() > deadline {
            return fail_invalid("another job is using it. Wait for that job to end, or use another directory");
        }
        std::thread::sleep(retry_interval);
    }
}
