//! The `farside` command: parses the arguments, and calls `farside::launch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, ValueEnum};
use farside::launch::{
    CHECK_VARIABLE, Hosts, JobSize, LaunchConfig, STATS_VARIABLE, TRACE_VARIABLE, TRANSPORT_VARIABLE, Transport,
    run_doctor,
};

/// Starts farside jobs.
#[derive(Parser)]
#[command(name = "farside", version)]
enum Command {
    /// Runs a program as a job.
    ///
    /// Output is merged in whole lines, and standard input goes to rank 0's process. If any rank fails,
    /// the whole job is terminated, the first cause is printed, and the exit status is not 0. SIGTERM, SIGHUP,
    /// SIGUSR1 and SIGUSR2 are forwarded to every process. After SIGTERM they have FARSIDE_GRACE seconds
    /// to exit, 30 by default. SIGUSR1 also prints where the ranks are waiting.
    Run(RunArguments),
    /// Shows this machine's cores, memory, GPU, network and limits.
    ///
    /// Run as a job, as in `farside run -n 4 farside doctor`, it also tests and times the routes from rank 0.
    Doctor,
}

#[derive(Args)]
struct RunArguments {
    /// The number of ranks
    #[arg(short = 'n', long = "ranks", value_name = "N")]
    rank_count: usize,
    /// The number of ranks that are threads of each process; the last process may have fewer
    #[arg(long = "threads", value_name = "N", default_value_t = 1)]
    ranks_per_process: usize,
    /// Forces the transport between processes
    #[arg(long)]
    transport: Option<Transport>,
    /// Distributes the processes over these hosts, through srun, mpirun or mpiexec
    #[arg(long, value_name = "A,B,...")]
    hosts: Option<String>,
    /// As --hosts, from a file in that launcher's format
    #[arg(long, value_name = "FILE", conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
    /// Prefixes each line of output with the ranks of its process
    #[arg(long)]
    label: bool,
    /// Detects data races between ranks, and fails at the first
    #[arg(long)]
    check: bool,
    /// Prints each rank's time and traffic at the end
    #[arg(long)]
    stats: bool,
    /// Writes a trace of all ranks, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Returns the variables through which the options reach the job's processes.
fn build_environment(arguments: &RunArguments) -> Vec<(&'static str, OsString)> {
    let mut environment = Vec::new();
    if let Some(transport) = arguments.transport.and_then(|transport| transport.to_possible_value()) {
        environment.push((TRANSPORT_VARIABLE, transport.get_name().into()));
    }
    if arguments.check {
        environment.push((CHECK_VARIABLE, "1".into()));
    }
    if arguments.stats {
        environment.push((STATS_VARIABLE, "1".into()));
    }
    if let Some(trace_path) = &arguments.trace {
        environment.push((TRACE_VARIABLE, trace_path.into()));
    }
    environment
}

fn launch_job(arguments: RunArguments) -> farside::Result<ExitCode> {
    let size = JobSize::new(arguments.rank_count, arguments.ranks_per_process)?;
    let environment = build_environment(&arguments);
    let config = LaunchConfig { command: arguments.command, size, labels_output: arguments.label, environment };
    match arguments.hosts.map(Hosts::List).or(arguments.hostfile.map(Hosts::File)) {
        Some(hosts) => Err(config.exec_cluster_launcher(&hosts)),
        None => config.run_job(),
    }
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => launch_job(arguments).unwrap_or_else(|error| {
            eprintln!("farside: {error}");
            ExitCode::FAILURE
        }),
        Command::Doctor => run_doctor(),
    }
}
