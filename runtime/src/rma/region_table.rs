//! The owner's side of the network: finds the region that an incoming frame addresses.
//!
//! A segment is a collective allocation, and a region is one rank's part of it. A frame is one network message.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock, RwLock};

use rustc_hash::FxBuildHasher;

use super::sparse_messages::SparseMessageStore;
use super::{MemoryRegion, Route};
use crate::device::GpuDevice;
use crate::transport::wire::FrameHeader;

/// A rank's own region of each segment.
pub struct LocalRegionTable {
    /// By segment ID.
    regions: RwLock<HashMap<u64, MemoryRegion, FxBuildHasher>>,
    pub(super) sparse_messages: Arc<SparseMessageStore>,
    /// The rank's GPU, once the NIC can write to its memory.
    pub gpu_direct_device: OnceLock<&'static GpuDevice>,
}

impl LocalRegionTable {
    pub fn new(sparse_messages: Arc<SparseMessageStore>) -> Self {
        Self { regions: RwLock::default(), sparse_messages, gpu_direct_device: OnceLock::new() }
    }

    pub fn insert(&self, segment_id: u64, mut region: MemoryRegion) {
        // The initiator of a request has already reported it to its own observer.
        region.observer = None;
        if matches!(region.route, Route::Instrumented) {
            region.route = Route::Mapped;
        }
        self.regions.write().expect("no writer panics").insert(segment_id, region);
    }

    pub fn remove(&self, segment_id: u64) {
        self.regions.write().expect("no writer panics").remove(&segment_id);
    }

    pub fn clear(&self) {
        self.regions.write().expect("no writer panics").clear();
    }

    /// Calls `serve` with the region that `header` addresses. Fails if there is none, or if `serve` returns `None`.
    pub(super) fn with_region<R>(
        &self,
        header: &FrameHeader,
        serve: impl FnOnce(&MemoryRegion) -> Option<R>,
    ) -> io::Result<R> {
        let regions = self.regions.read().expect("no writer panics");
        let result = regions.get(&header.segment_id).and_then(serve);
        result.ok_or_else(|| make_malformed_request_error(header))
    }
}

fn make_malformed_request_error(header: &FrameHeader) -> io::Error {
    io::Error::other(format!("a request is malformed or outside the bounds of its segment: {header:?}"))
}
