//! Decides whether a process without a usable launcher connection may run standalone.
//!
//! A task is a process that a launcher starts, and a step is one invocation of Slurm's `srun`. One of several tasks
//! must not run standalone, because each task would silently become a separate job.

use std::fs::{read, read_link};

use rustix::process::{getpgrp, getsid};

use super::environment::{read_integer, read_os_string, read_string};
use super::inherited_environment::{is_in_job, is_inherited_from_rank, read_process_variable};
use super::pmi_socket::has_inherited_socket;
use super::process_tree;
use super::variables::{
    LAUNCHED_VARIABLE, PMI_FD_VARIABLE, PMI_SIZE_VARIABLE, PMIX_NAMESPACE_VARIABLE, PMIX_RANK_VARIABLE, RANKS_VARIABLE,
};
use crate::error::{Error, ErrorKind, Result};

const SLURM_TASK_COUNT_VARIABLE: &str = "SLURM_STEP_NUM_TASKS";
/// `srun --pty` sets this.
const SLURM_PTY_VARIABLE: &str = "SLURM_PTY_PORT";

/// A variable that reveals a launcher.
struct LauncherVariable {
    name: &'static str,
    /// How the user makes that launcher provide PMI-1 or PMIx.
    remedy: &'static str,
}

impl LauncherVariable {
    fn create_unsupported_launcher_error(&self, value: &str) -> Error {
        let Self { name, remedy } = self;
        ErrorKind::Invalid
            .with_message(format_args!("{name} is {value}, but the launcher offers neither PMI-1 nor PMIx. {remedy}"))
    }
}

/// Variables that hold a launcher's task count.
const TASK_COUNT_VARIABLES: [LauncherVariable; 5] = [
    LauncherVariable { name: SLURM_TASK_COUNT_VARIABLE, remedy: "Use `srun --mpi=pmi2` or `srun --mpi=pmix`" },
    LauncherVariable { name: "OMPI_COMM_WORLD_SIZE", remedy: "Use Open MPI 4 or later" },
    LauncherVariable { name: PMI_SIZE_VARIABLE, remedy: "Start it so that PMI_FD or PMIX_RANK is set" },
    LauncherVariable { name: "MV2_COMM_WORLD_SIZE", remedy: "Use `mpiexec.hydra`" },
    LauncherVariable { name: "JSM_NAMESPACE_SIZE", remedy: "Start it with PMIx" },
];

/// Variables of launchers that do not export the task count.
const TASK_IDENTITY_VARIABLES: [LauncherVariable; 5] = [
    LauncherVariable { name: "PMI_PORT", remedy: "Omit `-pmi-port`, so that PMI_FD is set" },
    LauncherVariable { name: "PMI_ID", remedy: "Omit `-pmi-port`, so that PMI_FD is set" },
    LauncherVariable { name: "PALS_RANKID", remedy: "Set PALS_PMI=pmix" },
    LauncherVariable { name: "ALPS_APP_PE", remedy: "Use a launcher that has PMI-1 or PMIx" },
    LauncherVariable { name: PMI_FD_VARIABLE, remedy: "Export PMI_RANK and PMI_SIZE too" },
];

/// The programs whose child processes are a job's tasks.
const LAUNCHER_PROGRAMS: [&str; 7] = ["hydra_pmi_proxy", "orted", "orterun", "prted", "prterun", "palsd", "farside"];

/// Whether this process has launcher variables that were set for an ancestor: a job's process, or an interactive shell.
pub fn has_inherited_variables() -> bool {
    let names = TASK_COUNT_VARIABLES.iter().chain(&TASK_IDENTITY_VARIABLES).map(|variable| variable.name);
    let mut has_variables = false;
    for name in names.chain([PMIX_RANK_VARIABLE]) {
        let Some(value) = std::env::var_os(name) else { continue };
        if !is_inherited_from_rank(name, &value) {
            return is_in_interactive_step();
        }
        has_variables = true;
    }
    has_variables
}

/// Whether process `pid` is the `slurmstepd` of a numbered job step.
fn is_slurm_step(pid: i32) -> bool {
    let title = String::from_utf8_lossy_owned(read(format!("/proc/{pid}/cmdline")).unwrap_or_default());
    // The title is `slurmstepd: [JOB.STEP]`. For a batch script or an interactive shell, STEP is a name.
    let step_id = title.strip_prefix("slurmstepd: [").and_then(|rest| rest.split(['.', ']']).nth(1));
    step_id.is_some_and(|step_id| step_id.parse::<u32>().is_ok())
}

/// Whether this process was started from the shell of `srun --pty`, whose variables describe the shell's own step.
fn is_in_interactive_step() -> bool {
    if std::env::var_os(SLURM_PTY_VARIABLE).is_none() || process_tree::find_parent().is_some_and(is_slurm_step) {
        return false;
    }
    let namespace = std::env::var_os(PMIX_NAMESPACE_VARIABLE);
    let has_socket = has_inherited_socket();
    if !has_socket && namespace.is_none() {
        return matches!(read_integer("SLURM_PROCID"), Ok(None | Some(0)));
    }
    // An interactive shell leads its session, and puts each command in a new process group.
    let Ok(session_id) = getsid(None) else { return false };
    if session_id == getpgrp() {
        return false;
    }
    // A launcher between the shell and this process would have replaced the socket or the namespace.
    let shell_pid = session_id.as_raw_pid();
    if has_socket && !has_same_pmi_socket(shell_pid) {
        return false;
    }
    read_process_variable(shell_pid, PMIX_NAMESPACE_VARIABLE) == namespace
}

/// Whether the descriptor in `PMI_FD` refers to the same socket in process `pid` as in this process.
fn has_same_pmi_socket(pid: i32) -> bool {
    let descriptor = std::env::var(PMI_FD_VARIABLE).unwrap_or_default();
    read_link(format!("/proc/{pid}/fd/{descriptor}")).ok() == read_link(format!("/proc/self/fd/{descriptor}")).ok()
}

fn is_running_program(pid: i32, program_name: &str) -> bool {
    read_link(format!("/proc/{pid}/exe")).is_ok_and(|path| path.file_stem().is_some_and(|stem| stem == program_name))
}

/// Whether process `pid` was started with a task count above 1, other than by `srun --pty`.
fn is_one_of_several_tasks(pid: i32) -> bool {
    let read_task_count = |name| read_process_variable(pid, name)?.to_str()?.parse::<usize>().ok();
    read_process_variable(pid, SLURM_PTY_VARIABLE).is_none()
        && TASK_COUNT_VARIABLES.iter().any(|variable| read_task_count(variable.name).is_some_and(|count| count > 1))
}

/// Whether a launcher started this process, directly or through a wrapper that removed the launcher's variables.
fn has_launcher_ancestor() -> bool {
    // The search stops at a job's process, because its child processes are separate jobs whatever started it.
    let mut wrapper_pids = process_tree::iter_ancestors().take_while(|&pid| !is_in_job(pid));
    if wrapper_pids.any(|pid| is_one_of_several_tasks(pid) || is_running_program(pid, "farside")) {
        return true;
    }
    // The parent is read last, because a launcher may have adopted this process from a wrapper that has just exited.
    let Some(parent_pid) = process_tree::find_parent() else { return false };
    is_slurm_step(parent_pid) || LAUNCHER_PROGRAMS.iter().any(|name| is_running_program(parent_pid, name))
}

/// Returns an error if this process appears to be one of several tasks of a launcher.
pub fn check_standalone_allowed() -> Result<()> {
    let mut is_single_slurm_task = false;
    for variable in &TASK_COUNT_VARIABLES {
        let Some(task_count) = read_integer(variable.name)? else { continue };
        if task_count > 1 {
            return Err(variable.create_unsupported_launcher_error(&task_count.to_string()));
        }
        if variable.name != SLURM_TASK_COUNT_VARIABLE {
            return Ok(());
        }
        // The search continues, because another launcher may have started several tasks inside this Slurm task.
        is_single_slurm_task = true;
    }
    for variable in &TASK_IDENTITY_VARIABLES {
        if let Some(value) = read_string(variable.name) {
            return Err(variable.create_unsupported_launcher_error(&value));
        }
    }
    // A rank count that `farside run` did not set requests a separate job in each process.
    let has_user_rank_count = read_os_string(RANKS_VARIABLE).is_some() && read_os_string(LAUNCHED_VARIABLE).is_none();
    if !is_single_slurm_task && !has_user_rank_count && has_launcher_ancestor() {
        return Err(ErrorKind::Invalid.with_message(
            "a launcher started this process, but its variables were removed from the environment, as `env -i` does. \
             Preserve them, or set FARSIDE_RANKS to run a separate job in each process",
        ));
    }
    Ok(())
}
