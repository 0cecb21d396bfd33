//! Owning wrappers of the libibverbs objects. No type of `rdma_sys` is used outside this directory.
//!
//! `device` opens devices and queries their ports. `domain` has the objects that a rank's queue pairs share.
//! `memory_region` and `queue_pair` have the objects of those names, and `handle` destroys an object when it is
//! dropped.
//!
//! Safety rule `verbs-object-lifetime`: each object holds its parent, so every handle that a call uses is live. Zeros
//! are a valid value of every attribute struct.
//!
//! The `*_ex` wrappers of `rdma_sys` are broken on 64-bit machines, so only the classic calls are used.

mod device;
mod domain;
mod handle;
mod memory_region;
mod queue_pair;

pub use device::VerbsDevice;
pub use domain::{VerbsDomain, WorkCompletion};
pub use memory_region::{MemoryAccess, VerbsMemoryRegion};
pub use queue_pair::{QueuePair, QueuePairAddress, WorkRequestKind};
