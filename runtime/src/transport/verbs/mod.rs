//! The verbs transport, for InfiniBand and RoCE. Each rank uses one port, and one reliable-connected queue pair for
//! each peer that it communicates with.
//!
//! - `objects` wraps libibverbs.
//! - `port_selection` selects a rank's port and GID, and `context` opens them.
//! - `buffer_pool` holds the registered staging buffers, and handles completions.
//! - `connection` implements `RdmaChannel` on a queue pair, and `connection_setup` connects and tests one.
//! - `nic` implements `Nic`.

mod buffer_pool;
mod connection;
mod connection_setup;
mod context;
mod nic;
mod objects;
mod port_selection;

pub(super) use context::VerbsNic;
