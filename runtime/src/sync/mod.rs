//! Point-to-point synchronization: waits on signals in `signal`, and distributed locks in `lock`, whose protocol is in
//! `mcs_queue`.

pub(crate) mod lock;
mod mcs_queue;
pub(crate) mod signal;
