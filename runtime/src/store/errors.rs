//! Builds the errors of file operations, in the form `cannot <action> <path>: <cause>`.

use std::fmt::Display;
use std::path::Path;

use crate::error::{ErrorKind, Result};

/// Returns an error of kind `Invalid`. In `cause`, "it" is the file that `with_path_context` names.
pub fn fail_invalid<T>(cause: impl Display) -> Result<T> {
    Err(ErrorKind::Invalid.with_message(cause))
}

/// Runs `operation`, and prefixes its error with `action` and `path`.
pub fn with_path_context<T>(action: &str, path: &Path, operation: impl FnOnce() -> Result<T>) -> Result<T> {
    operation().map_err(|error| error.kind().with_message(format_args!("cannot {action} {}: {error}", path.display())))
}
