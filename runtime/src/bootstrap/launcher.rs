//! The interface to the launcher that started a job's processes: a key-value store, a fence and an abort.
//!
//! The launcher is `farside run`, `srun` or `mpirun`. A fence is a barrier over all processes, after which each can
//! read the values that the others stored before it.

use std::os::fd::BorrowedFd;

use crate::error::Result;

/// The maximum length of one process's value in an all-gather. This is the limit of PMI-1.
pub const MAX_VALUE_BYTES: usize = 1023;

/// Takes this process's value, which must not contain spaces, and returns the values of all processes in order.
/// Collective over processes.
pub type AllGather<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<String>>;

pub trait Launcher: Send + Sync {
    fn get_process_index(&self) -> usize;

    fn get_process_count(&self) -> usize;

    /// Stores this process's `value` under `key`, and waits until every process has stored its own.
    fn put_and_fence(&self, key: &str, value: &str) -> Result<()>;

    /// Returns the value that process `process_index` stored under `key`.
    fn get_value(&self, key: &str, process_index: usize) -> Result<String>;

    /// Whether `get_value` may be called while another thread is blocked in `put_and_fence`.
    fn can_get_during_fence(&self) -> bool;

    /// Reports that this process has completed its work in the job.
    fn finalize(&self) -> Result<()>;

    /// Requests that the launcher terminate every process and exit with `exit_status`.
    fn abort(&self, exit_status: i32);

    /// Returns a descriptor on which `poll` reports a hang-up once the launcher has exited.
    fn get_hang_up_descriptor(&self) -> BorrowedFd<'_>;
}
