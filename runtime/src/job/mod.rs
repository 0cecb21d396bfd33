//! One process's view of a job: its identity, settings and shared memory, and how it waits and fails.
//!
//! - `state` defines `Job`, and `creation` constructs one from `settings`, a `size` and a `topology`.
//! - `all_gather` and `node_setup` connect the processes at start-up.
//! - `memory_file` is a node's shared memory. It starts with the `control_block`, which contains a `collective_area`
//!   and a `status_slot` for each rank.
//! - `waiter` runs waits that end if the job fails.
//! - `failure` propagates the first failure. `monitor` and `exit_handler` detect a process that ends prematurely.
//!   `siblings`, `node_flush` and `process_exit` flush the output of a failed job and terminate it.
//! - `signals` and `termination` handle Unix signals.
//!
//! A rank is a thread, and a process runs one or more ranks. A node is the set of ranks that share memory, normally
//! those of one machine.

mod all_gather;
mod collective_area;
pub mod control_block;
mod creation;
mod exit_handler;
mod failure;
pub mod memory_file;
mod monitor;
mod node_flush;
mod node_setup;
mod process_exit;
pub mod settings;
mod siblings;
pub mod signals;
mod size;
mod state;
pub mod status_slot;
mod termination;
mod topology;
mod waiter;

pub use all_gather::create_all_gather;
pub use collective_area::{MAILBOX_BYTES, ShmCollectiveArea};
pub use control_block::{ControlBlock, WakeupChannel};
pub use exit_handler::set_current_rank;
pub use size::{JobSize, RankRange};
pub use state::Job;
pub use termination::TerminationListener;
pub use topology::NodeTopology;
pub use waiter::{WaitObserver, WaitTracker, Waiter, run_without_spinning};
