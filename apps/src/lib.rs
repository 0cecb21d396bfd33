//! Code shared by the apps: the entry point, the time loop, checksums and output.

pub mod checksum;
pub mod console;
pub mod image;
pub mod outputs;
pub mod simulation;

use std::process::ExitCode;

use farside::{Device, Rank};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

/// The exit status of a run that SIGTERM stopped early, which scripts must not mistake for a complete one.
const SIGTERM_EXIT_STATUS: u8 = 128 + 15;

/// The values of `--device`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Processor {
    /// The host's cores and memory
    Cpu,
    /// CUDA devices, distributed over the ranks
    Gpu,
}

impl From<Processor> for Device {
    fn from(processor: Processor) -> Self {
        match processor {
            Processor::Cpu => Self::Host,
            Processor::Gpu => Self::Gpu,
        }
    }
}

/// Parses the arguments and runs `body` on every rank. Only one process prints help or a usage error.
#[track_caller]
pub fn start<A: clap::Parser + Send + Sync + 'static>(body: fn(&Rank, &A) -> anyhow::Result<()>) -> ExitCode {
    let arguments = match A::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if is_first_process() => error.exit(),
        Err(_) => return ExitCode::SUCCESS,
    };
    if let Ok(filter) = std::env::var("RUST_LOG")
        && let Ok(targets) = filter.parse::<Targets>()
    {
        tracing_subscriber::registry().with(fmt::layer().with_writer(std::io::stderr)).with(targets).init();
    }
    let status = farside::start(move |rank| body(rank, &arguments));
    if status == ExitCode::SUCCESS && simulation::is_terminated() {
        return ExitCode::from(SIGTERM_EXIT_STATUS);
    }
    status
}

/// Whether this process has PMI rank 0, or was started without a launcher.
fn is_first_process() -> bool {
    let pmi_rank = std::env::var_os("PMI_RANK").or_else(|| std::env::var_os("PMIX_RANK"));
    pmi_rank.is_none_or(|pmi_rank| pmi_rank == "0")
}
