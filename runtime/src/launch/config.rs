//! The description of a job to launch.

use std::ffi::OsString;

use crate::job::JobSize;

/// A job to launch.
pub struct LaunchConfig {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The numbers of ranks and processes. Each process runs one or more ranks as threads.
    pub size: JobSize,
    /// Whether each line of output is prefixed with the ranks of its process.
    pub labels_output: bool,
    /// Variables to add to each process's environment.
    pub environment: Vec<(&'static str, OsString)>,
}
