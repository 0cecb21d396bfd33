//! The startup workload: the time of a whole job, from the launcher's start to its exit.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use farside::Rank;
use rustix::process::getpid;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::timer::try_time_operations;

/// Times a job of 64 processes that start, reduce a checksum and exit. It inherits this job's transport.
pub fn time_job_of_64_ranks(rank: &Rank) -> Result<f64> {
    let program = std::env::current_exe()?;
    let run_job = || {
        // The child job inherits this thread's affinity, so widen it from the rank's CPUs to the process's.
        sched_setaffinity(None, &sched_getaffinity(Some(getpid()))?)?;
        let mut job = Command::new(program.with_file_name("farside"));
        job.args(["run", "-n", "64"]).arg(program.with_file_name("heat")).args(["--size", "64x64", "--steps", "10"]);
        let output = job.output().context("start_64 needs farside and heat in the directory of bench")?;
        ensure!(String::from_utf8_lossy(&output.stdout).contains("6807586483d8de79"), "start_64 failed: {output:?}");
        Ok(())
    };
    let run_job_on_new_thread =
        || std::thread::scope(|scope| scope.spawn(run_job).join().expect("run_job reports failures as errors"));
    try_time_operations(rank, 1, || if rank.id() == 0 { run_job_on_new_thread() } else { Ok(()) })
}
