//! Remote memory access: routes a put, get, atomic or signal to the memory that it addresses, and executes it.
//!
//! - Addressing: `region` describes one rank's part of a segment and the route to it, and `global_address` is an
//!   unchecked address in a region. `worker` is the accessing rank's communication context.
//! - Safe access, for higher layers: `global_ref` for one element, `global_span` for a range of bytes, and
//!   `checked_copy` for strided and non-blocking copies. `host_buffer` and `device_buffer` borrow the caller's own
//!   memory as an operand.
//! - Unchecked access: `scalar_access` and `signal_access` are the inlined paths for one value, and `copy` copies
//!   between any two routes. Everything else is a `request`, which `routing` passes to `host`, `gpu` or `remote`.
//! - The owner's side of a remote request: `region_table` finds the region, `request_validation` checks the request,
//!   and `request_handler` executes it.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it. A phase is a
//! collective scope in which each rank has exclusive access to its own part.
//!
//! Safety rule `address-in-bounds`: a `GlobalAddress` is inside its region and aligned for the type that it is used
//! with, and the region contains that type, or the whole shape or index list that it is used with. A region's memory
//! lives as long as the region. Unless a phase is open on it (rule `exclusive-phase`), it is accessed only through this
//! module.

mod checked_copy;
mod copy;
mod device_buffer;
mod global_address;
mod global_ref;
mod global_span;
mod gpu;
mod host;
mod host_buffer;
mod observer;
mod pending_requests;
mod region;
mod region_table;
mod remote;
mod request;
mod request_handler;
mod request_validation;
mod routing;
mod scalar_access;
pub mod signal;
mod signal_access;
mod sparse_messages;
mod wire_format;
mod worker;

pub use checked_copy::{ArrayDestination, ArraySource, CopyDestination, CopySource, run_copy_batch};
pub use copy::CopyOperand;
pub use device_buffer::DeviceBuffer;
pub use global_address::GlobalAddress;
pub use global_ref::GlobalRef;
pub use global_span::GlobalSpan;
pub use host_buffer::HostBuffer;
pub use observer::AccessObserver;
pub use pending_requests::PendingRequests;
pub use region::{MemoryRegion, Route};
pub use region_table::LocalRegionTable;
pub use remote::RemoteRoute;
pub use request::{AccessRequest, AtomicDescriptor};
pub use worker::{FlushHandler, FlushRegistration, Worker};
