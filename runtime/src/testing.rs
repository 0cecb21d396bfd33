//! The function that `#[farside::test]` expands to.
//!
//! A test's ranks are normally threads. If `FARSIDE_TRANSPORT` is set, the test executable is instead launched again as
//! a job of processes, each of which runs only that test.

use std::io::{self, Write};
use std::panic::Location;
use std::process::ExitCode;

use crate::error::{Error, Result};
use crate::job::{JobSize, settings};
use crate::launch::LaunchConfig;
use crate::rank::Rank;
use crate::start::{Outcome, run, run_process};

/// Runs `body` on `rank_count` ranks, and panics with the first failure. `test_path` starts with the crate's name.
#[track_caller]
pub fn run_test<O: Outcome + 'static>(test_path: &str, rank_count: usize, body: fn(&Rank) -> O) {
    if std::env::var_os(settings::TEST_JOB_VARIABLE).is_some() {
        let exit_code = run_process(rank_count, None, Location::caller(), body);
        // Returning to the test harness would invert the exit status of a `should_panic` test.
        std::process::exit(if exit_code == ExitCode::SUCCESS { 0 } else { 1 });
    }
    let result = if let Ok(Some(_)) = settings::get_forced_transport() {
        let test_name = test_path.split_once("::").map_or(test_path, |(_crate_name, name)| name);
        run_test_as_processes(test_name, rank_count)
    } else {
        run(rank_count, move |rank| body(rank).into_result()).map(drop)
    };
    if let Err(error) = result {
        panic!("{error}");
    }
}

fn run_test_as_processes(test_name: &str, rank_count: usize) -> Result<()> {
    let mut command = vec![std::env::current_exe()?.into_os_string()];
    command.extend([test_name, "--exact", "--include-ignored", "--nocapture", "--quiet"].map(Into::into));
    let size = JobSize::new(rank_count, settings::get_ranks_per_process()?)?;
    let environment = vec![(settings::TEST_JOB_VARIABLE, "1".into())];
    let config = LaunchConfig { command, size, labels_output: true, environment };
    let (outcome, output) = config.run_and_capture_output()?;
    let output = String::from_utf8_lossy(&output);
    print!("{output}");
    io::stdout().flush()?;

    let Err(failure) = outcome else { return Ok(()) };
    if let Some(cause) = failure.cause {
        return Err(Error::other(cause));
    }
    // A rank has printed the cause itself.
    let printed_cause = output.split_once("farside: ").map_or("", |(_, cause)| cause.trim_end());
    Err(Error::other(printed_cause))
}
