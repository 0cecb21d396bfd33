//! Resolves the path of an output, which may not exist yet or may name a file descriptor.

use std::fs::{self, Metadata};
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use crate::error::{ErrorKind, Result};

/// Returns the metadata of the file at `path`, following symbolic links, or `None` if the file does not exist.
pub fn find_metadata(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Returns the absolute path that `path` refers to. It follows symbolic links until it reaches a file, which need not
/// exist, or an entry of `/proc/self/fd`.
pub fn resolve_path(path: &Path) -> Result<PathBuf> {
    // This fails for a cycle of links, on which the recursion would not terminate.
    find_metadata(path)?;
    let absolute_path = std::path::absolute(path)?;
    let has_trailing_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let (directory, file_name) = match (absolute_path.parent(), absolute_path.file_name()) {
        (Some(directory), Some(file_name)) if !has_trailing_slash => (directory, file_name),
        _ => return Err(ErrorKind::Invalid.with_message("the path names a directory")),
    };
    let directory = fs::canonicalize(directory)?;
    let resolved_path = directory.join(file_name);
    if let Ok(link_target) = fs::read_link(&resolved_path)
        && parse_descriptor(&resolved_path).is_none()
    {
        return resolve_path(&directory.join(link_target));
    }
    Ok(resolved_path)
}

/// Returns the descriptor that `resolved_path` names, if it is an entry of `/proc/self/fd`.
pub(super) fn parse_descriptor(resolved_path: &Path) -> Option<RawFd> {
    let descriptor_directory = fs::canonicalize("/proc/self/fd").ok()?;
    let entry_name = resolved_path.strip_prefix(descriptor_directory).ok()?.to_str()?;
    entry_name.parse().ok().filter(|&descriptor| descriptor >= 0)
}
