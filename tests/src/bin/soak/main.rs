//! The soak test. `scripts/soak` runs it as PID 1 of new PID, mount and network namespaces.

mod faults;
mod job;
mod traffic;

use std::process::ExitCode;

use clap::Parser;

/// Runs random verified traffic: first in many short jobs with one injected fault each, and then in one long job for
/// each transport, whose memory and descriptor usage must not grow.
///
/// A first argument of --debug uses the unoptimised build.
#[derive(Parser)]
#[command(name = "scripts/soak")]
struct Arguments {
    /// How many faults to inject
    #[arg(long, default_value_t = 1000)]
    faults: u64,
    /// Duration of the jobs without faults, which run concurrently
    #[arg(long, default_value_t = 1800)]
    seconds: u64,
    /// Random seed for the traffic, the faults and their timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also uses --transport rdma, which needs a NIC or scripts/with-soft-roce
    #[arg(long)]
    rdma: bool,
    /// Runs as one rank of a traffic job of this duration
    #[arg(long, hide = true)]
    worker_duration_ms: Option<u64>,
}

fn main() -> ExitCode {
    let Arguments { faults, seconds, seed, rdma, worker_duration_ms } = Arguments::parse();
    if let Some(milliseconds) = worker_duration_ms {
        return farside::start(move |rank| {
            traffic::run_traffic(rank, seed, std::time::Duration::from_millis(milliseconds))
        });
    }
    assert!(std::process::id() == 1, "start this with scripts/soak");
    // The RDMA layout is the last.
    let layout_count = if rdma { job::LAYOUTS.len() } else { job::LAYOUTS.len() - 1 };
    let layouts = &job::LAYOUTS[..layout_count];
    let failure_count =
        faults::run_fault_jobs(layouts, seed, faults) + faults::run_leak_check_jobs(layouts, seed, seconds);
    println!("{failure_count} failures");
    if failure_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
