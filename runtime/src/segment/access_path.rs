//! How a rank can access each part of a new segment. Registration converts these paths to `rma::Route`s.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it.

use std::sync::Arc;

use crate::device::GpuQueue;
use crate::rma::Route;

pub(super) enum AccessPath {
    /// The rank performs all operations on the memory at `base` itself.
    Direct { route: Route, base: *mut u8 },
    /// The part is on another GPU. Copies run on `own_queue`. Atomics run on `owner_queue`, which exists if the owner
    /// is in this process, and are otherwise served by the owner.
    Peer { own_queue: Arc<GpuQueue>, base: *mut u8, owner_queue: Option<Arc<GpuQueue>> },
    /// All operations go through the network.
    OwnerServed,
}

impl AccessPath {
    pub fn needs_network(&self) -> bool {
        matches!(self, Self::OwnerServed | Self::Peer { owner_queue: None, .. })
    }
}

/// The result of providing a segment with memory.
pub(super) struct SegmentPaths {
    /// Indexed by the owner's team rank.
    pub paths: Vec<AccessPath>,
    /// See `Window::gpu_address_table`.
    pub gpu_address_table: u64,
}

impl SegmentPaths {
    pub fn without_address_table(paths: Vec<AccessPath>) -> Self {
        Self { paths, gpu_address_table: 0 }
    }
}
