//! Writes a file in parallel, and replaces the previous file atomically.
//!
//! Rank 0 creates a partial file and writes a random nonce past the end of the data. Another rank participates in the
//! writes only if it reads that nonce at the same path, because a node-local disk may have an unrelated file of that
//! name. Rank 0 finally truncates the nonce and renames the file. A stream, such as a pipe, is written by rank 0 alone.
//!
//! The partial file is the temporary file, beside the destination, that holds the data until that rename.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::io_assignment::{IoAssignment, run_on_root};
use crate::collective::CollectiveCall;
use crate::error::{Error, Result};
use crate::rank::Rank;
use crate::util::file::{BlockingWriter, OutputTarget, PartialFile};

const NONCE_BYTES: usize = 16;
/// The nonce shares no page with the data, because an NFS client that has read a page writes all of it back.
const NONCE_ALIGNMENT_BYTES: usize = 1 << 16;
/// The maximum by which a partial file is larger than the final file.
pub const PARTIAL_FILE_OVERHEAD_BYTES: usize = NONCE_ALIGNMENT_BYTES + NONCE_BYTES;

/// One rank's handle to a file that the ranks write in parallel.
pub struct FileWriter<'a> {
    /// `None` on a rank that does not participate in the writes.
    file: Option<&'a File>,
    is_stream: bool,
    pub assignment: IoAssignment,
}

impl FileWriter<'_> {
    /// Writes `bytes` at `offset`. Local. A stream ignores `offset`, so rank 0 must write in file order.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let file = self.file.expect("only ranks that opened the file are assigned writes");
        if self.is_stream {
            return Ok(BlockingWriter(file).write_all(bytes)?);
        }
        file.write_all_at(bytes, offset as u64)?;
        start_writeback(file, offset, bytes.len());
        Ok(())
    }
}

/// Starts to flush a range of `file`, so that the disk I/O overlaps the next transfers. The final sync reports errors.
fn start_writeback(file: &File, offset: usize, byte_count: usize) {
    // SAFETY: the call takes only integers, and does not access this process's memory.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, byte_count as _, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Writes a random nonce to `file` at `offset`, and returns it. `should_sync` makes it visible to other nodes.
fn write_nonce(file: &File, offset: u64, should_sync: bool) -> Result<Vec<u8>> {
    let mut nonce = vec![0; NONCE_BYTES];
    getrandom::fill(&mut nonce).map_err(Error::other)?;
    file.write_all_at(&nonce, offset)?;
    if should_sync {
        file.sync_data()?;
    }
    Ok(nonce)
}

/// Opens `path` for writing, or returns `None` if that fails or the file lacks `expected_nonce` at `offset`.
fn open_if_nonce_matches(path: &Path, offset: u64, expected_nonce: &[u8]) -> Option<File> {
    let file = File::options().write(true).open(path).ok()?;
    let mut nonce = [0; NONCE_BYTES];
    File::open(path).ok()?.read_exact_at(&mut nonce, offset).ok()?;
    (nonce == expected_nonce).then_some(file)
}

/// Replaces the file at `resolved_path` with the `size_bytes` bytes that `write_contents` writes. Collective.
///
/// Only rank 0 has a `target`. `write_contents` is collective too, and must return the same result on all ranks.
pub fn write_in_parallel(
    rank: &Rank,
    call: CollectiveCall,
    target: Option<&OutputTarget>,
    resolved_path: &Path,
    size_bytes: usize,
    write_contents: impl FnOnce(&FileWriter) -> Result<()>,
) -> Result<()> {
    let nonce_offset = size_bytes.next_multiple_of(NONCE_ALIGNMENT_BYTES) as u64;
    let mut partial_file = None;
    let write_and_commit = || {
        // The nonce is empty if the target is a stream.
        let nonce = run_on_root(rank, call, || {
            partial_file = target.expect("rank 0 has the output target").start_write()?;
            match &partial_file {
                Some(partial) => write_nonce(&partial.file, nonce_offset, rank.communicator.spans_nodes),
                None => Ok(Vec::new()),
            }
        })?;
        let is_stream = nonce.is_empty();
        let reopened_file = if rank.id() == 0 || is_stream {
            None
        } else {
            open_if_nonce_matches(&PartialFile::get_partial_path(resolved_path), nonce_offset, &nonce)
        };
        let stream = target.and_then(|target| target.stream.as_ref());
        let file = stream.or(partial_file.as_ref().map(|partial| &partial.file)).or(reopened_file.as_ref());
        let assignment = IoAssignment::assign_participants(rank, call, file.is_some());
        write_contents(&FileWriter { file, is_stream, assignment })?;

        let sync_result = reopened_file.map_or(Ok(()), |file| file.sync_data());
        rank.propagate_error(call, sync_result.map_err(Error::from))?;
        let commit_result = partial_file.take().map_or(Ok(()), |partial| truncate_and_commit(partial, size_bytes));
        rank.propagate_error(call, commit_result)
    };
    let result = write_and_commit();
    if result.is_err() {
        // The first rank that returns the error may end the job, so the partial file is removed before any returns.
        drop(partial_file);
        rank.run_checked_barrier(call);
    }
    result
}

fn truncate_and_commit(partial_file: PartialFile, size_bytes: usize) -> Result<()> {
    partial_file.file.set_len(size_bytes as u64)?;
    partial_file.commit()
}
