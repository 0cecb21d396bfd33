//! `GlobalAddress`: an untyped, unchecked address in a memory region.
//!
//! Creating one is safe, and accessing it requires rule `address-in-bounds`. The accesses are defined in
//! `scalar_access.rs`, `signal_access.rs` and `routing.rs`.
//!
//! A region is one rank's part of a shared allocation, and its route is how the caller reaches it: mapped memory, a GPU
//! or the network. A link is the network connection to one peer.

use super::{MemoryRegion, Route};

/// An address in the global address space.
#[derive(Clone, Copy)]
pub struct GlobalAddress<'a> {
    pub region: &'a MemoryRegion,
    pub address: *mut u8,
}

// SAFETY: as for `MemoryRegion`.
unsafe impl Send for GlobalAddress<'_> {}
// SAFETY: as for `MemoryRegion`.
unsafe impl Sync for GlobalAddress<'_> {}

impl MemoryRegion {
    /// Returns the address at `byte_offset`, which is not checked.
    #[inline(always)]
    pub fn get_address(&self, byte_offset: usize) -> GlobalAddress<'_> {
        GlobalAddress { region: self, address: self.base.wrapping_add(byte_offset) }
    }
}

impl GlobalAddress<'_> {
    #[inline(always)]
    pub fn add_offset(self, byte_count: usize) -> Self {
        Self { address: self.address.wrapping_add(byte_count), ..self }
    }

    /// Whether plain loads and stores may access this address, with no observer to notify.
    #[inline(always)]
    pub fn is_mapped(self) -> bool {
        matches!(self.region.route, Route::Mapped)
    }

    /// Whether this address is mapped into this process, even if accesses are instrumented.
    #[inline(always)]
    pub fn is_cpu_accessible(self) -> bool {
        matches!(self.region.route, Route::Mapped | Route::Instrumented)
    }

    /// Returns the offset in bytes from the start of the region.
    #[inline]
    pub fn get_region_offset(self) -> usize {
        self.address.addr() - self.region.base.addr()
    }

    /// Returns the owner's rank if the route is a link. A link is ordered, so a signal needs no flush of that link.
    pub fn get_link_peer(self) -> Option<usize> {
        matches!(self.region.route, Route::Remote(_)).then_some(self.region.owner_rank)
    }
}
