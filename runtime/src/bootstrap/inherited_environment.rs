//! Detects that this process is a descendant of a process that runs ranks, and so has inherited variables that describe
//! that ancestor's job.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use super::pmi_socket::has_inherited_socket;
use super::process_tree;
use super::variables::PMIX_NAMESPACE_VARIABLE;

/// The name of the memfd that every process of a job maps.
pub const MEMORY_FILE_NAME: &str = "farside";

static ANCESTOR_RANK_ENVIRONMENT: LazyLock<Option<Vec<u8>>> = LazyLock::new(read_ancestor_rank_environment);

/// Returns the environment of the nearest ancestor that is in a job, unless there is a launcher between it and this
/// process. Such a launcher passes a PMI-1 socket or sets another PMIx namespace.
fn read_ancestor_rank_environment() -> Option<Vec<u8>> {
    if has_inherited_socket() {
        return None;
    }
    let ancestor_pid = process_tree::iter_ancestors().find(|&pid| is_in_job(pid))?;
    let environment = read_environment(ancestor_pid)?;
    if let Some(namespace) = std::env::var_os(PMIX_NAMESPACE_VARIABLE)
        && find_variable(&environment, PMIX_NAMESPACE_VARIABLE) != Some(&namespace)
    {
        return None;
    }
    Some(environment)
}

/// Whether process `pid` has mapped a job's memory file.
pub(super) fn is_in_job(pid: i32) -> bool {
    let Ok(mappings) = std::fs::read_to_string(format!("/proc/{pid}/maps")) else { return false };
    mappings.contains(&format!("/memfd:{MEMORY_FILE_NAME}"))
}

/// Returns the initial environment of process `pid`, as NUL-terminated `name=value` entries.
fn read_environment(pid: i32) -> Option<Vec<u8>> {
    std::fs::read(format!("/proc/{pid}/environ")).ok()
}

fn find_variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a OsStr> {
    let mut entries = environment.split(|&byte| byte == 0);
    entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(OsStr::from_bytes)
}

/// Returns the value that the variable `name` had when process `pid` started.
pub(super) fn read_process_variable(pid: i32, name: &str) -> Option<OsString> {
    find_variable(&read_environment(pid)?, name).map(OsStr::to_owned)
}

/// Whether the variable `name` has the same `value` in an ancestor process that runs ranks.
pub(super) fn is_inherited_from_rank(name: &str, value: &OsStr) -> bool {
    ANCESTOR_RANK_ENVIRONMENT.as_ref().is_some_and(|environment| find_variable(environment, name) == Some(value))
}
