//! Carries frames (a header and a body) and RDMA transfers between ranks, over sockets and verbs. The layer `rma`
//! interprets the requests in the frames.
//!
//! - `channel` and `nic` are the interfaces that a transport implements, and `tcp` and `verbs` are the transports.
//!   `rdma` opens a NIC.
//! - `wire` is the frame format, and `request_handler` is the interface to the layer that executes requests.
//! - `link` is the connection to one peer. `endpoint` holds a rank's links, sends on them and progresses them.
//! - `connection` creates the endpoints and establishes their links.
//! - `poll` waits on file descriptors.
//!
//! Safety rule `network-buffer-lifetime`: memory that is the source or the destination of an operation stays valid
//! until the call has returned and its `CompletionToken`, if it has one, is complete. Only a job that owns its process
//! has a network, so a failure ends the process and never unwinds past such memory. Sockets are given raw pointers
//! (rule `atomic-access`).

mod channel;
mod connection;
mod endpoint;
mod link;
mod nic;
mod poll;
pub mod rdma;
mod request_handler;
mod tcp;
#[cfg(feature = "rdma")]
mod verbs;
pub mod wire;

pub use channel::RawBuffer;
pub use connection::{EndpointConfig, NodeQuery, open_endpoints};
pub use endpoint::{CompletionToken, Endpoint, SendMode};
pub use nic::{RdmaTransfer, RegistrableMemory, RegistrationGuard, RemoteKey, describe_registration_error};
pub use request_handler::{RequestHandler, ResponseSender};
