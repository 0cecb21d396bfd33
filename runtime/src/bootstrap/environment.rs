//! Reads environment variables. A variable counts as unset if it is empty, or describes an ancestor process's job.

use std::ffi::OsString;

use super::inherited_environment::is_inherited_from_rank;
use super::variables::{LAUNCHED_VARIABLE, RANKS_VARIABLE, THREADS_VARIABLE, TRACE_VARIABLE};
use crate::error::{ErrorKind, Result};

/// These describe one job, so a child process that a rank starts ignores the values that it inherits.
const JOB_SPECIFIC_VARIABLES: [&str; 4] = [RANKS_VARIABLE, THREADS_VARIABLE, TRACE_VARIABLE, LAUNCHED_VARIABLE];

pub fn read_os_string(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name)?;
    if value.is_empty() || (JOB_SPECIFIC_VARIABLES.contains(&name) && is_inherited_from_rank(name, &value)) {
        return None;
    }
    Some(value)
}

pub fn read_string(name: &str) -> Option<String> {
    read_os_string(name).map(|value| value.to_string_lossy().into_owned())
}

/// Returns the non-negative integer in the variable `name`, or `None` if it is unset.
pub fn read_integer(name: &str) -> Result<Option<usize>> {
    let Some(text) = read_string(name) else { return Ok(None) };
    let Ok(value) = text.trim().parse() else {
        return Err(
            ErrorKind::Invalid.with_message(format_args!("{name} is {text:?}, but must be a non-negative integer"))
        );
    };
    Ok(Some(value))
}
