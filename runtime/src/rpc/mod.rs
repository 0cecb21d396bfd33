//! Remote procedure calls (RPC), which run a function on the rank that owns the data. Start with
//! [`service`](macro@crate::service) and [`Rank::serve`](crate::Rank::serve).
//!
//! ```
//! use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
//!
//! #[farside::service(goal = latency)]
//! trait Counter {
//!     fn add(&self, amount: u64) -> u64;
//! }
//!
//! impl Counter for AtomicU64 {
//!     fn add(&self, amount: u64) -> u64 {
//!         self.fetch_add(amount, Relaxed) + amount
//!     }
//! }
//!
//! let totals = farside::run(3, |rank| {
//!     let total = AtomicU64::new(0);
//!     rank.serve(&total, |client| client.at(0).add(5))?;
//!     Ok(total.into_inner())
//! });
//! assert_eq!(totals.unwrap(), [15, 0, 0]);
//! ```

// The modules, from the wire up:
// - `hints`, `plan`: performance hints, and the protocol and wait policy that they select.
// - `message`, `codec`: the message format, and the encoding of arguments and results.
// - `mailboxes`, `ring_channel`: byte streams between ranks, built from puts and signals.
// - `caller`, `server`, `nesting`: the untyped request and response engines.
// - `reply`, `mode`, `service`, `client`, `handler`: the typed interface that `#[farside::service]` builds on.
// - `scope`, `lifecycle`: the collective scope of a service, and its threads.

mod caller;
mod client;
#[doc(hidden)]
pub mod codec;
mod handler;
mod hints;
mod lifecycle;
mod mailboxes;
mod message;
mod mode;
mod nesting;
mod plan;
mod reply;
mod ring_channel;
mod scope;
mod server;
mod service;

pub use client::Client;
pub use handler::{Offers, Served};
#[doc(hidden)]
pub use hints::FunctionDescriptor;
pub use hints::{Goal, Hints, Protocol, Transport, Waiting};
pub use message::MAX_PAYLOAD_BYTES;
#[doc(hidden)]
pub use mode::CallTarget;
pub use mode::{Answered, Blocking, Mode, OneWay, Started};
pub use nesting::MAX_CALL_DEPTH;
pub use plan::{Choice, Plan};
pub use reply::Reply;
pub use scope::Serving;
#[doc(hidden)]
pub use server::RespondFn;
pub use service::Service;
