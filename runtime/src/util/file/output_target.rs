//! The destination of an output: either a path that is replaced atomically, or a stream that is written in place.
//!
//! A path is replaced by writing a *partial file* next to it, and renaming that. A *stream* is a pipe, a device, or an
//! inherited descriptor such as `/dev/stdout`, which may itself refer to a regular file.
//!
//! The error messages here state only the cause. The caller prefixes them with the path.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, StatxAttributes, StatxFlags, fcntl_getfl};
use rustix::io::{Errno, FdFlags, fcntl_getfd, retry_on_intr};
use rustix::process::{Resource, geteuid, getrlimit};

use super::blocking_writer::BlockingWriter;
use super::partial_file::PartialFile;
use super::path::{find_metadata, parse_descriptor, resolve_path};
use crate::error::{ByteSize, ErrorKind, Result};
use crate::util::sync::lock;

/// A path that has been checked to be writable.
#[derive(Debug)]
pub struct OutputTarget {
    /// Unless the target is a stream, this is absolute and contains no symbolic links.
    pub path: PathBuf,
    /// The open target if it is a stream, and `None` if it is replaced by a rename.
    pub stream: Option<File>,
    /// An unlinked file that reserves disk space for the contents.
    reservation: Mutex<Option<File>>,
    /// How long to wait for the partial file's lock, which another job holds while it writes the same path.
    lock_timeout: Duration,
}

impl OutputTarget {
    /// Checks that `path` can be written, without modifying the file.
    pub fn open(path: &Path, lock_timeout: Duration) -> Result<Self> {
        let mut path = resolve_path(path)?;
        let mut stream = None;
        if let Some(descriptor) = parse_descriptor(&path) {
            stream = duplicate_inherited_descriptor(descriptor)?;
        }
        if stream.is_none()
            && let Some(metadata) = find_metadata(&path)?
        {
            // Opening also rejects a directory or a read-only file, which a rename would not.
            let file = File::options().write(true).open(&path)?;
            if metadata.is_file() {
                path = fs::canonicalize(path)?;
            } else {
                stream = Some(file);
            }
        }
        if stream.is_none() {
            check_replaceable(&path)?;
            // This only checks that the partial file can be created. Dropping it removes it again.
            drop(PartialFile::create(&path, lock_timeout)?);
        }
        Ok(Self { path, stream, reservation: Mutex::default(), lock_timeout })
    }

    /// Whether the target is the file or pipe that the process's standard output is redirected to. Printed text would
    /// then corrupt the output. That does not apply to a character device, such as a terminal or `/dev/null`.
    pub fn is_standard_output(&self) -> bool {
        let Ok(metadata) = fs::metadata(&self.path) else { return false };
        let Ok(stdout_status) = rustix::fs::fstat(io::stdout()) else { return false };
        metadata.dev() == stdout_status.st_dev
            && metadata.ino() == stdout_status.st_ino
            && !metadata.file_type().is_char_device()
    }

    /// Reserves `byte_count` bytes of disk space until the next write starts. For a stream, it only checks the space.
    pub fn reserve_space(&self, byte_count: u64) -> Result<()> {
        self.release_reservation();
        if let Some(stream) = &self.stream {
            if stream.metadata()?.is_file() {
                check_available_space(stream, byte_count)?;
            }
            return Ok(());
        }
        // The `PartialFile` is dropped at the end of this statement, which unlinks it. The cloned descriptor holds the
        // space, and a killed job leaves no file behind.
        let file = PartialFile::create(&self.path, self.lock_timeout)?.file.try_clone()?;
        check_available_space(&file, byte_count)?;
        if byte_count == 0 {
            return Ok(());
        }
        let result = retry_on_intr(|| rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, byte_count));
        // Other errors are ignored, because some file systems do not support `fallocate`.
        if let Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) = result {
            let required_size = ByteSize(byte_count.into());
            return Err(ErrorKind::System.with_message(format_args!("{error}: the file needs {required_size}")));
        }
        *lock(&self.reservation) = Some(file);
        Ok(())
    }

    fn release_reservation(&self) {
        *lock(&self.reservation) = None;
    }

    /// Prepares a write. Returns the file that will replace the target, or `None` if the target is a stream.
    pub fn start_write(&self) -> Result<Option<PartialFile>> {
        self.release_reservation();
        if self.stream.is_none() {
            return Ok(Some(PartialFile::create(&self.path, self.lock_timeout)?));
        }
        if self.is_standard_output() {
            io::stdout().flush()?;
        }
        Ok(None)
    }

    /// Writes the output of `write_contents`. On any error, a target other than a stream keeps its previous contents.
    pub fn write_file(&self, write_contents: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let partial_file = self.start_write()?;
        let file = match &partial_file {
            Some(partial_file) => &partial_file.file,
            None => self.stream.as_ref().expect("a target without a partial file is a stream"),
        };
        // Another process may have set `O_NONBLOCK` on an inherited descriptor.
        let mut writer = BufWriter::new(BlockingWriter(file));
        write_contents(&mut writer)?;
        writer.into_inner().map_err(|error| error.into_error())?;
        if let Some(partial_file) = partial_file {
            partial_file.commit()?;
        }
        Ok(())
    }
}

/// Duplicates `descriptor` if the process inherited it. Opening it by name would lose its offset and its append mode.
/// Returns `None` if the process opened `descriptor` itself.
fn duplicate_inherited_descriptor(descriptor: RawFd) -> Result<Option<File>> {
    // SAFETY: the borrow ends with this call, and the system calls fail with `EBADF` if the descriptor is not open.
    let borrowed_descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
    // An inherited descriptor cannot have `CLOEXEC`.
    if fcntl_getfd(borrowed_descriptor).map_err(io::Error::from)?.contains(FdFlags::CLOEXEC) {
        return Ok(None);
    }
    if !fcntl_getfl(borrowed_descriptor).map_err(io::Error::from)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(ErrorKind::Invalid.with_message(format_args!("descriptor {descriptor} is not open for writing")));
    }
    Ok(Some(borrowed_descriptor.try_clone_to_owned()?.into()))
}

fn has_attribute(path: &Path, attribute: StatxAttributes) -> bool {
    let status = rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(attribute))
}

/// Fails if the kernel would reject a rename to `path`, even though files can be created in its directory.
fn check_replaceable(path: &Path) -> Result<()> {
    let directory = path.parent().expect("the target path is an absolute path of a file");
    let directory_metadata = fs::metadata(directory)?;
    let user_id = geteuid();
    let is_sticky = Mode::from_raw_mode(directory_metadata.mode()).contains(Mode::SVTX);
    let has_other_owner = find_metadata(path)?.is_some_and(|metadata| metadata.uid() != user_id.as_raw());
    let cause = if has_attribute(path, StatxAttributes::MOUNT_ROOT) {
        "it is a mount point, which cannot be replaced. Mount its directory instead"
    } else if has_attribute(directory, StatxAttributes::APPEND) {
        "its directory is append-only"
    } else if is_sticky && has_other_owner && !user_id.is_root() && directory_metadata.uid() != user_id.as_raw() {
        "it belongs to another user, and its directory has the sticky bit"
    } else {
        return Ok(());
    };
    Err(ErrorKind::Invalid.with_message(cause))
}

/// Fails if `byte_count` exceeds the process's file size limit, or the free space on the file system of `file`.
fn check_available_space(file: &File, byte_count: u64) -> Result<()> {
    let required_size = ByteSize(byte_count.into());
    if let Some(limit_bytes) = getrlimit(Resource::Fsize).current
        && limit_bytes < byte_count
    {
        let size_limit = ByteSize(limit_bytes.into());
        let message = format!("the file needs {required_size}, but `ulimit -f` allows {size_limit}");
        return Err(ErrorKind::System.with_message(message));
    }
    let file_system = rustix::fs::fstatvfs(file).map_err(io::Error::from)?;
    // `f_bfree` includes the blocks that are reserved for root.
    let free_block_count = if geteuid().is_root() { file_system.f_bfree } else { file_system.f_bavail };
    let free_bytes = free_block_count * file_system.f_frsize;
    // A file system without a size limit reports zero blocks.
    if file_system.f_blocks > 0 && free_bytes < byte_count {
        let free_size = ByteSize(free_bytes.into());
        let message = format!("No space left on device: the file needs {required_size}, and {free_size} are free");
        return Err(ErrorKind::System.with_message(message));
    }
    Ok(())
}
