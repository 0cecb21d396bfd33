//! The implementation of the `farside` command. This module is public only for that binary.
//!
//! - `config` describes a job. `local` runs it on this machine, and `cluster` delegates it to `srun` or `mpirun`.
//! - `supervisor` is the event loop of a local job. It receives `events` from `background` threads, and returns a
//!   `failure` if the job did not succeed.
//! - `spawn` starts a process, `process_set` tracks the processes, and `signals` sends and receives Unix signals.
//! - `pmi_server` serves the processes' PMI-1 requests, and `output` merges their output.
//! - `doctor` is `farside doctor`.

mod background;
mod cluster;
mod config;
mod doctor;
mod events;
mod failure;
mod local;
mod output;
mod pmi_server;
mod process_set;
mod signals;
mod spawn;
mod supervisor;

pub use cluster::Hosts;
pub use config::LaunchConfig;
pub use doctor::run_doctor;

pub use crate::job::JobSize;
pub use crate::job::settings::{CHECK_VARIABLE, STATS_VARIABLE, TRACE_VARIABLE, TRANSPORT_VARIABLE, Transport};
