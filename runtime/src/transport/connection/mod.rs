//! Connection set-up: from the start of the job to an established link.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. A *contact record* holds a
//! process's addresses and its secret. A *node* is the ranks that share memory.
//!
//! - `setup` opens a process's listeners, NICs and endpoints, and all-gathers the processes' `contact_record`s.
//! - `manager` holds those records, and opens outgoing connections. `listener` accepts incoming ones.
//! - `handshake` authenticates a connection.
//! - `link_setup` turns an authenticated connection into a link, over RDMA if possible.
//! - `query` requests, out of band, that other nodes report their ranks' statuses or flush their output.

mod contact_record;
mod handshake;
mod link_setup;
mod listener;
mod manager;
mod query;
mod setup;

pub use manager::ConnectionManager;
pub use query::NodeQuery;
pub use setup::{EndpointConfig, open_endpoints};
