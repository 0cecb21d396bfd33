//! Utilities that do not depend on a job: waiting, locking, the batch timer, SIMD dispatch, files and serde checks.

pub(crate) mod batch_timer;
pub(crate) mod bounds;
pub mod cache_size;
pub mod call_context;
pub(crate) mod event_count;
pub(crate) mod fast_divisor;
pub(crate) mod file;
pub mod free_list;
pub(crate) mod progress_coordinator;
pub(crate) mod serde_check;
pub mod simd;
pub(crate) mod sync;
pub(crate) mod wait;
