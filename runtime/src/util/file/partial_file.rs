//! A partial file holds new contents next to its target, and is then renamed to replace the target atomically.
//!
//! It needs a name, so that ranks on other machines can open it. The name is fixed, so that the next job removes the
//! file that a killed job leaves, and a file lock prevents two jobs from using it at the same time.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::util::wait::wait_with_timeout;

const OWNER_READ_WRITE_MODE: u32 = 0o600;

/// Dropping this without `commit` removes the partial file, and leaves the target unchanged.
pub struct PartialFile {
    pub file: File,
    target_path: PathBuf,
    is_committed: bool,
}

impl PartialFile {
    pub fn get_partial_path(target_path: &Path) -> PathBuf {
        let mut partial_path = target_path.as_os_str().to_owned();
        partial_path.push(".farside-partial");
        partial_path.into()
    }

    /// Creates an empty partial file for the absolute `target_path`, with the owner and mode of any existing target.
    /// It waits up to `lock_timeout` for another job to release the file.
    pub(super) fn create(target_path: &Path, lock_timeout: Duration) -> Result<Self> {
        let partial_path = Self::get_partial_path(target_path);
        // `Ok(None)` means that another job is still using the path.
        let mut last_attempt = Ok(None);
        wait_with_timeout(lock_timeout, || {
            last_attempt = try_create_locked_file(&partial_path);
            !matches!(last_attempt, Ok(None))
        });
        let Some(file) = last_attempt? else {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "another job is writing it: {partial_path:?} is still locked after {lock_timeout:?}"
            )));
        };
        if let Ok(target_metadata) = fs::metadata(target_path) {
            // Some users and file systems cannot set these, so failures are ignored.
            let _ = fchown(&file, Some(target_metadata.uid()), Some(target_metadata.gid()));
            let _ = file.set_permissions(Permissions::from_mode(target_metadata.mode() | OWNER_READ_WRITE_MODE));
        }
        Ok(Self { file, target_path: target_path.into(), is_committed: false })
    }

    /// Replaces the target with this file durably, so that the result survives a power failure.
    pub fn commit(mut self) -> Result<()> {
        self.file.sync_all()?;
        fs::rename(Self::get_partial_path(&self.target_path), &self.target_path)?;
        self.is_committed = true;
        sync_directory(self.target_path.parent().expect("the target path is an absolute path of a file"))
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        if !self.is_committed {
            let _ = fs::remove_file(Self::get_partial_path(&self.target_path));
        }
    }
}

/// Returns an empty, locked file at `path`, or `None` if another job is using that path.
fn try_create_locked_file(path: &Path) -> Result<Option<File>> {
    loop {
        let file = File::options().write(true).create(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        // A file system without locks returns a different error, and the file is then used without a lock.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        // The previous holder of the lock may have renamed or removed the file since it was opened.
        let metadata = file.metadata()?;
        if !fs::symlink_metadata(path).is_ok_and(|current| current.ino() == metadata.ino()) {
            return Ok(None);
        }
        if metadata.len() == 0 {
            return Ok(Some(file));
        }
        // A stale file is replaced instead of truncated, because ranks of the job that left it may still have it open.
        fs::remove_file(path)?;
    }
}

/// Flushes the entries of `directory` to disk. It does nothing if the user cannot read the directory, or if the file
/// system does not support that.
pub fn sync_directory(directory: &Path) -> Result<()> {
    match File::open(directory).and_then(|file| file.sync_all()) {
        Ok(()) => Ok(()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EINVAL | libc::ENOTSUP)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locked_file_times_out_and_a_stale_file_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let target_path = directory.path().join("output");
        let lock_timeout = Duration::from_millis(20);
        fs::write(PartialFile::get_partial_path(&target_path), "stale contents").unwrap();

        let partial_file = PartialFile::create(&target_path, lock_timeout).unwrap();
        assert_eq!(partial_file.file.metadata().unwrap().len(), 0);
        let error = PartialFile::create(&target_path, lock_timeout).err().unwrap();
        assert!(error.to_string().starts_with("another job is writing it"), "{error}");

        partial_file.commit().unwrap();
        assert!(target_path.exists());
        PartialFile::create(&target_path, lock_timeout).unwrap();
    }
}
