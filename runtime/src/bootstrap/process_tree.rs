//! Finds this process's ancestors and descendants in `/proc`.

use std::collections::HashMap;

use rustix::process::{Pid, Signal, getpid, kill_process};

/// Some fields of `/proc/<pid>/stat`.
struct ProcessStat {
    pid: i32,
    /// This is 0 at the root of the PID namespace.
    parent_pid: i32,
    /// For example, `R` is running, `S` and `D` are sleeping, `T` is stopped, `Z` is a zombie and `X` is dead.
    state: char,
}

fn read_process_stat(pid: i32) -> Option<ProcessStat> {
    let bytes = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    // The program's name precedes these fields in parentheses, and may contain any character.
    let (_, text_after_name) = text.rsplit_once(')')?;
    let mut fields = text_after_name.split_whitespace();
    let state = fields.next()?.chars().next()?;
    let parent_pid = fields.next()?.parse().ok()?;
    Some(ProcessStat { pid, parent_pid, state })
}

fn find_parent_of(pid: i32) -> Option<i32> {
    let parent_pid = read_process_stat(pid)?.parent_pid;
    (parent_pid > 0).then_some(parent_pid)
}

fn iter_ancestors_of(pid: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(find_parent_of(pid), |&ancestor_pid| find_parent_of(ancestor_pid))
}

/// Returns the PID of this process's parent.
pub(super) fn find_parent() -> Option<i32> {
    find_parent_of(getpid().as_raw_pid())
}

/// Returns the PIDs of this process's ancestors, starting with its parent.
pub(super) fn iter_ancestors() -> impl Iterator<Item = i32> {
    iter_ancestors_of(getpid().as_raw_pid())
}

/// Whether process `pid` is a descendant of this process, and has not exited.
pub fn is_live_descendant(pid: i32) -> bool {
    read_process_stat(pid).is_some_and(|stat| !matches!(stat.state, 'Z' | 'X'))
        && iter_ancestors_of(pid).any(|ancestor_pid| ancestor_pid == getpid().as_raw_pid())
}

/// Whether process `pid` has neither stopped nor exited.
pub fn is_running(pid: i32) -> bool {
    read_process_stat(pid).is_some_and(|stat| matches!(stat.state, 'R' | 'S' | 'D'))
}

fn group_processes_by_parent() -> HashMap<i32, Vec<ProcessStat>> {
    let mut children_by_parent = HashMap::<_, Vec<_>>::new();
    let Ok(entries) = std::fs::read_dir("/proc") else { return children_by_parent };
    for entry in entries.flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && let Some(stat) = read_process_stat(pid)
        {
            children_by_parent.entry(stat.parent_pid).or_default().push(stat);
        }
    }
    children_by_parent
}

/// Sends SIGKILL to every descendant, and returns whether any of them was not yet a zombie.
pub fn kill_descendants() -> bool {
    let mut children_by_parent = group_processes_by_parent();
    let mut pending_processes = children_by_parent.remove(&getpid().as_raw_pid()).unwrap_or_default();
    let mut has_killed_live_process = false;
    while let Some(process) = pending_processes.pop() {
        let was_signalled = Pid::from_raw(process.pid).is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok());
        has_killed_live_process |= was_signalled && process.state != 'Z';
        // A zombie keeps its children until its last thread has exited, so they are visited too.
        pending_processes.extend(children_by_parent.remove(&process.pid).unwrap_or_default());
    }
    has_killed_live_process
}
