//! Delegates a job on several hosts to the cluster's launcher: Slurm's `srun`, Open MPI's `mpirun` or MPICH's `mpiexec`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::LaunchConfig;
use super::signals::reset_ignored_sigchld;
use crate::error::{Error, ErrorKind};
use crate::job::settings::{RANKS_VARIABLE, THREADS_VARIABLE, VARIABLE_PREFIX};

/// The hosts on which a job runs.
pub enum Hosts {
    /// Comma-separated host names.
    List(String),
    /// A file in the format of the cluster's launcher.
    File(PathBuf),
}

/// The start of a launcher's command line, and its names for the remaining options.
struct ClusterLauncher {
    command: Command,
    host_list_option: &'static str,
    host_file_option: &'static str,
    /// The option that prefixes each line of output with its process's index.
    label_option: &'static str,
}

impl ClusterLauncher {
    fn new_slurm(ranks_per_process: usize) -> Self {
        let mut command = Command::new("srun");
        command.args(["--mpi=pmi2", "--cpus-per-task", &ranks_per_process.to_string()]);
        Self { command, host_list_option: "--nodelist", host_file_option: "--nodefile", label_option: "--label" }
    }

    /// `added_variables` are the names of the variables that the caller will add to the command's environment.
    fn new_open_mpi(added_variables: impl Iterator<Item = &'static str>) -> Self {
        let mut command = Command::new("mpirun");
        // Open MPI exports only the variables that are listed with `-x`.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(VARIABLE_PREFIX.as_bytes()) {
                command.arg("-x").arg(name);
            }
        }
        for name in added_variables {
            command.args(["-x", name]);
        }
        // By default it would bind each process to one core.
        command.args(["--bind-to", "none", "--map-by", "node:OVERSUBSCRIBE"]);
        Self { command, host_list_option: "--host", host_file_option: "--hostfile", label_option: "--tag-output" }
    }

    fn new_mpich() -> Self {
        let command = Command::new("mpiexec");
        Self { command, host_list_option: "-hosts", host_file_option: "-f", label_option: "-prepend-rank" }
    }
}

/// Returns the output of `program --version`, or `None` if `program` cannot be started.
fn query_version(program: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

impl LaunchConfig {
    /// Replaces this process with the cluster's launcher. Returns only on failure.
    pub fn exec_cluster_launcher(&self, hosts: &Hosts) -> Error {
        reset_ignored_sigchld();
        let mut environment = self.environment.clone();
        environment.push((RANKS_VARIABLE, self.size.rank_count.to_string().into()));
        environment.push((THREADS_VARIABLE, self.size.ranks_per_process.to_string().into()));

        let launcher = if std::env::var_os("SLURM_JOB_ID").is_some() && query_version("srun").is_some() {
            ClusterLauncher::new_slurm(self.size.ranks_per_process)
        } else if query_version("mpirun").is_some_and(|version| version.contains("Open MPI")) {
            ClusterLauncher::new_open_mpi(environment.iter().map(|&(name, _)| name))
        } else if query_version("mpiexec").is_some() {
            ClusterLauncher::new_mpich()
        } else {
            return ErrorKind::Invalid.with_message(
                "a job on several hosts needs the cluster's launcher, but there is no `mpirun` or `mpiexec`, and no \
                 Slurm allocation. Install Open MPI or MPICH on every host, such as Debian's `mpich`",
            );
        };

        let mut command = launcher.command;
        match hosts {
            Hosts::List(host_names) => command.arg(launcher.host_list_option).arg(host_names),
            Hosts::File(path) => command.arg(launcher.host_file_option).arg(path),
        };
        if self.labels_output {
            command.arg(launcher.label_option);
        }
        command.args(["-n", &self.size.get_process_count().to_string()]).args(&self.command).envs(environment);
        let error = command.exec();
        ErrorKind::System.with_message(format_args!("cannot start {:?}: {error}", command.get_program()))
    }
}
