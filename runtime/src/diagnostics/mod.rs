//! Diagnoses a running job.
//!
//! `watchdog` is always enabled, and reports stalled waits and deadlocks. `instrumentation` implements the optional
//! race checker (`--check`), statistics (`--stats`) and traces (`--trace`).

pub(crate) mod instrumentation;
pub(crate) mod watchdog;
