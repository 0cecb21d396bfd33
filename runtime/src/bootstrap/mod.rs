//! What a process obtains from its launcher and its operating system before a job exists.
//!
//! - `launcher` is the interface to a launcher, which `pmi` and `pmix` implement. `connect` selects one of them, and
//!   `launcher_detection` decides what happens if neither is available.
//! - `environment` reads the variables that `variables` names. `inherited_environment` and `pmi_socket` determine
//!   whether those were set for this process or for an ancestor.
//! - `descriptor_passing` sends a file descriptor to another process.
//! - `affinity`, `hwloc`, `cgroup`, `resource_limits`, `process_tree`, `proc_status` and `signal_disposition` query the
//!   operating system.

pub mod affinity;
pub mod cgroup;
pub mod connect;
pub mod descriptor_passing;
pub mod environment;
#[cfg(feature = "hwloc")]
mod hwloc;
pub mod inherited_environment;
pub mod launcher;
mod launcher_detection;
pub mod pmi;
mod pmi_socket;
mod pmix;
pub(crate) mod proc_status;
pub mod process_tree;
pub mod resource_limits;
pub mod signal_disposition;
pub mod variables;
