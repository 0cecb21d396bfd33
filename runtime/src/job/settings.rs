//! Parses and validates the `FARSIDE_*` environment variables.
//!
//! A rank is a thread, and a process runs one or more ranks.

use std::path::PathBuf;
use std::time::Duration;

pub use crate::bootstrap::environment::read_integer;
use crate::bootstrap::environment::{read_os_string, read_string};
pub use crate::bootstrap::variables::{LAUNCHED_VARIABLE, RANKS_VARIABLE, THREADS_VARIABLE, TRACE_VARIABLE};
use crate::error::{ErrorKind, Result};

/// The prefix of all of farside's variables.
pub const VARIABLE_PREFIX: &str = "FARSIDE_";
/// The variable that forces a transport.
pub const TRANSPORT_VARIABLE: &str = "FARSIDE_TRANSPORT";
/// A list of RDMA devices or ports, which are assigned to a machine's ranks round-robin.
pub const NIC_VARIABLE: &str = "FARSIDE_NIC";
/// The index of the address (GID) to use on an RDMA port.
pub const GID_VARIABLE: &str = "FARSIDE_GID";
/// A list of GPU ordinals, which are assigned to a machine's ranks round-robin.
pub const GPU_VARIABLE: &str = "FARSIDE_GPU";
const TIMEOUT_VARIABLE: &str = "FARSIDE_TIMEOUT";
const GRACE_VARIABLE: &str = "FARSIDE_GRACE";
/// The stall timeout in seconds.
const STUCK_VARIABLE: &str = "FARSIDE_STUCK";
/// The variable that enables the race checker.
pub const CHECK_VARIABLE: &str = "FARSIDE_CHECK";
/// The variable that enables statistics.
pub const STATS_VARIABLE: &str = "FARSIDE_STATS";
/// `#[farside::test]` sets this in the processes that it starts.
pub const TEST_JOB_VARIABLE: &str = "FARSIDE_TEST_JOB";

const USER_VARIABLES: [&str; 12] = [
    RANKS_VARIABLE,
    THREADS_VARIABLE,
    TRANSPORT_VARIABLE,
    TIMEOUT_VARIABLE,
    GRACE_VARIABLE,
    STUCK_VARIABLE,
    CHECK_VARIABLE,
    STATS_VARIABLE,
    TRACE_VARIABLE,
    NIC_VARIABLE,
    GID_VARIABLE,
    GPU_VARIABLE,
];
const INTERNAL_VARIABLES: [&str; 2] = [LAUNCHED_VARIABLE, TEST_JOB_VARIABLE];

const DEFAULT_TIMEOUT_SECONDS: usize = 30;
const MAX_TIMEOUT_SECONDS: usize = 86_400;
const DEFAULT_GRACE_SECONDS: usize = 30;
const DEFAULT_STALL_SECONDS: usize = 60;

/// The transport between processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Transport {
    /// Shared memory
    Shm,
    /// TCP, even between processes of one machine
    Tcp,
    /// InfiniBand or RoCE, even between processes of one machine
    Rdma,
}

/// Which of the race checker, statistics and tracing are enabled.
pub struct InstrumentationSettings {
    pub checks_races: bool,
    pub collects_statistics: bool,
    pub trace_path: Option<PathBuf>,
}

impl InstrumentationSettings {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            checks_races: read_flag(CHECK_VARIABLE)?,
            collects_statistics: read_flag(STATS_VARIABLE)?,
            trace_path: read_os_string(TRACE_VARIABLE).map(PathBuf::from),
        })
    }
}

fn read_flag(name: &str) -> Result<bool> {
    match read_string(name).as_deref().map(str::trim) {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(value) => Err(ErrorKind::Invalid.with_message(format_args!("{name} is {value:?}, but must be 0 or 1"))),
    }
}

/// Returns an error for the first `FARSIDE_*` variable that is unknown or has an invalid value.
pub fn validate_environment() -> Result<()> {
    validate_variable_names()?;
    if let Some(ordinals) = read_string(GPU_VARIABLE)
        && ordinals.split(',').any(|ordinal| ordinal.trim().parse::<usize>().is_err())
    {
        return Err(ErrorKind::Invalid.with_message(format_args!(
            "{GPU_VARIABLE} is {ordinals:?}, but must be a list of GPU ordinals, such as 0,1"
        )));
    }
    for name in [RANKS_VARIABLE, THREADS_VARIABLE, GID_VARIABLE, GRACE_VARIABLE] {
        read_integer(name)?;
    }
    get_forced_transport()?;
    get_timeout()?;
    get_stall_timeout()?;
    InstrumentationSettings::from_environment()?;
    Ok(())
}

fn validate_variable_names() -> Result<()> {
    for (name, _) in std::env::vars_os() {
        let name = &*name.to_string_lossy();
        if name.starts_with(VARIABLE_PREFIX) && !USER_VARIABLES.contains(&name) && !INTERNAL_VARIABLES.contains(&name) {
            let known_names = USER_VARIABLES.join(", ");
            return Err(ErrorKind::Invalid
                .with_message(format_args!("{name} is set, but farside's variables are {known_names}")));
        }
    }
    Ok(())
}

/// Whether `farside run` started this process on its own machine. `farside run` then detects a dead process, and makes
/// the others flush their output.
pub(super) fn is_supervised() -> bool {
    read_os_string(LAUNCHED_VARIABLE).is_some()
}

/// Returns the number of ranks in each process of a job with several processes.
pub fn get_ranks_per_process() -> Result<usize> {
    Ok(read_integer(THREADS_VARIABLE)?.unwrap_or(1))
}

/// Returns how long a peer may be unreachable before the job fails.
pub fn get_timeout() -> Result<Duration> {
    let seconds = read_integer(TIMEOUT_VARIABLE)?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds) {
        return Err(ErrorKind::Invalid.with_message(format_args!(
            "{TIMEOUT_VARIABLE} is {seconds}, but must be 1 to {MAX_TIMEOUT_SECONDS} seconds"
        )));
    }
    Ok(Duration::from_secs(seconds as u64))
}

/// Returns how long a wait lasts before it is reported as stalled. A setting of 0 disables the reports.
pub fn get_stall_timeout() -> Result<Duration> {
    match read_integer(STUCK_VARIABLE)?.unwrap_or(DEFAULT_STALL_SECONDS) {
        0 => Ok(Duration::MAX),
        seconds => Ok(Duration::from_secs(seconds as u64)),
    }
}

/// Returns how long `farside run` lets the processes run after SIGTERM.
pub fn get_grace_period() -> Result<Duration> {
    let seconds = read_integer(GRACE_VARIABLE)?.unwrap_or(DEFAULT_GRACE_SECONDS);
    Ok(Duration::from_secs(seconds as u64))
}

/// Returns item `machine_rank`, modulo the item count, of the comma-separated list in the variable `name`, if it is
/// set. `machine_rank` is a rank's index among the ranks on its machine.
pub fn select_round_robin_item(name: &str, machine_rank: usize) -> Option<String> {
    let list = read_string(name)?;
    let item = list.split(',').cycle().nth(machine_rank)?;
    Some(item.trim().to_owned())
}

/// Returns the transport that the environment forces, if any.
pub fn get_forced_transport() -> Result<Option<Transport>> {
    let Some(text) = read_string(TRANSPORT_VARIABLE) else { return Ok(None) };
    let ignores_case = true;
    let Ok(transport) = clap::ValueEnum::from_str(&text, ignores_case) else {
        return Err(ErrorKind::Invalid.with_message(format_args!(
            "{TRANSPORT_VARIABLE} is {text:?}, but the transports are \"shm\", \"tcp\" and \"rdma\""
        )));
    };
    Ok(Some(transport))
}
