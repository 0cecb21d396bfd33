//! Opens a file for parallel reading.
//!
//! Rank 0's file is authoritative. On another node, the same path may name a different file or none, so a rank
//! participates in the reads only if its file has the same size, inode number and modification time as rank 0's.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::errors::fail_invalid;
use super::io_assignment::{IoAssignment, run_on_root};
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::memory::huge_page_vec::copy_bytes_to_vec;
use crate::rank::Rank;
use crate::types::plain::as_bytes;

/// One rank's handle to a file that the ranks read in parallel.
pub struct FileReader {
    /// `None` on a rank that does not find rank 0's file at the path.
    file: Option<File>,
    pub size_bytes: usize,
    pub assignment: IoAssignment,
}

/// A file's size in bytes, its inode number, and the seconds and nanoseconds of its modification time.
type FileIdentity = [u64; 4];

fn open_with_identity(path: &Path) -> Result<(File, FileIdentity)> {
    // Opening a named pipe would block until it has a writer.
    if !fs::metadata(path)?.is_file() {
        return fail_invalid("it is not a regular file");
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok((file, [metadata.len(), metadata.ino(), metadata.mtime() as u64, metadata.mtime_nsec() as u64]))
}

impl FileReader {
    /// Opens `path`, and fails on all ranks if rank 0 cannot open it. Collective.
    pub fn open(rank: &Rank, call: CollectiveCall, path: &Path) -> Result<Self> {
        rank.run_checked_barrier(call);
        let open_result = open_with_identity(path);
        let root_identity = run_on_root(rank, call, || match &open_result {
            Ok((_, identity)) => Ok(as_bytes(identity).into()),
            Err(error) => Err(error.clone()),
        })?;
        let root_identity = copy_bytes_to_vec::<u64>(&root_identity);
        let size_bytes = root_identity[0] as usize;
        let file = match open_result {
            Ok((file, identity)) if identity[..] == root_identity => Some(file),
            _ => None,
        };
        let assignment = IoAssignment::assign_participants(rank, call, file.is_some());
        Ok(Self { file, size_bytes, assignment })
    }

    /// Whether this rank found rank 0's file at the path.
    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Fills `buffer` from `offset`. Local. Panics unless the file `is_open` on this rank.
    pub fn read_at(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        let file = self.file.as_ref().expect("only ranks that opened the file are assigned reads");
        Ok(file.read_exact_at(buffer, offset as u64)?)
    }

    /// Reads up to `max_bytes` from `offset` on rank 0, and returns them on every rank. Collective.
    pub fn read_and_broadcast(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        offset: usize,
        max_bytes: usize,
    ) -> Result<Vec<u8>> {
        run_on_root(rank, call, || {
            let mut bytes = vec![0; max_bytes.min(self.size_bytes.saturating_sub(offset))];
            self.read_at(offset, &mut bytes)?;
            Ok(bytes)
        })
    }
}
