//! Creates and grows the file that backs a node's shared memory.
//!
//! The file is a memfd, so it has no path, is not limited by the size of `/dev/shm`, and needs no clean-up.
//!
//! A node is the set of ranks that share memory, normally those of one machine.

use std::fs::File;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, getrlimit};

use crate::bootstrap::inherited_environment::MEMORY_FILE_NAME;
use crate::error::{ByteSize, ErrorContext, ErrorKind, Result};

pub(super) fn create_memory_file(size_bytes: usize) -> Result<File> {
    let descriptor = memfd_create(MEMORY_FILE_NAME, MemfdFlags::CLOEXEC).context("create the job's memory file")?;
    let file = File::from(descriptor);
    grow_memory_file(&file, size_bytes)?;
    Ok(file)
}

/// Extends `file` to at least `size_bytes`. This commits only the page that contains the last of those bytes.
pub fn grow_memory_file(file: &File, size_bytes: usize) -> Result<()> {
    // The kernel would kill the process with SIGXFSZ for exceeding this limit.
    if let Some(limit_bytes) = getrlimit(Resource::Fsize).current
        && limit_bytes < size_bytes as u64
    {
        return Err(ErrorKind::OutOfMemory.with_message(format_args!(
            "shared memory needs a memory file of {}, but `ulimit -f` allows {}. Raise that limit",
            ByteSize(size_bytes as u128),
            ByteSize(limit_bytes.into())
        )));
    }
    // Several ranks may grow the file concurrently, so `ftruncate` could shrink it. Allocating the last byte can only
    // extend it.
    retry_on_intr(|| fallocate(file, FallocateFlags::empty(), size_bytes as u64 - 1, 1))
        .context("grow the job's memory file")
}
