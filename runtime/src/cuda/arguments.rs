//! The kernel arguments that describe an array or a tile. `Program::header` generates the CUDA structs from these, so
//! farside.cuh uses the same names.
//!
//! A partition is one rank's share of an array, and a tile is one rank's box of a grid's cells. The ring is the queue
//! through which a kernel asks a proxy thread on the host to access memory that its GPU cannot reach.

use std::marker::PhantomData;

use cudarc::driver::DeviceRepr;
use farside_macros::Shared;

/// A `FastDivisor`, without padding. It divides by a constant with a multiplication and a shift.
#[derive(Clone, Copy, Shared)]
#[repr(C)]
pub(super) struct Divisor {
    pub multiplier: u64,
    pub shift: u64,
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
pub(super) struct ArrayDescriptor {
    /// `Window::gpu_address_table`, which has the base address of each partition. It is 0 for a host array.
    pub address_table: u64,
    /// 1 if some partition is not on this GPU, so that accesses may go through the ring.
    pub needs_proxy: u64,
    /// The base addresses of the ring's two word arrays.
    pub device_words: u64,
    pub pinned_words: u64,
    /// The index of the array in `ProxyQueue::arrays`.
    pub array_index: usize,
    pub element_bytes: usize,
    pub length: usize,
    pub local_length: usize,
    /// Users' kernels read `rank` and `ranks`, which is the rank count.
    pub rank: usize,
    pub ranks: usize,
    pub is_cyclic: u64,
    /// In a block layout, the first `long_block_count` blocks have one element more than this.
    pub block_length: usize,
    pub long_block_count: usize,
    /// For a cyclic layout, `block_length` and the rank count. For a block layout, the long and the short block length.
    pub divisors: [Divisor; 2],
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
pub(super) struct TileDescriptor {
    /// The address of the tile's first cell, which the halo precedes.
    pub first_cell: u64,
    /// In cells.
    pub strides: [isize; 3],
    /// The coordinates of the first cell in the grid.
    pub origin: [isize; 3],
    pub lengths: [isize; 3],
}

/// A shared array as a kernel's `farside::Array<T>` parameter, from [`Scope::array`](super::Scope::array).
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ArrayArgument<'scope>(pub(super) ArrayDescriptor, pub(super) PhantomData<&'scope ()>);

/// A rank's tile as a kernel's `farside::Tile<T, D>` parameter, from [`Scope::tile`](super::Scope::tile).
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TileArgument<'scope>(pub(super) TileDescriptor, pub(super) PhantomData<&'scope ()>);

// SAFETY: `plain-data`; the header's struct is generated from `ArrayDescriptor`, so their layouts match.
unsafe impl DeviceRepr for ArrayArgument<'_> {}
// SAFETY: `plain-data`; the header's struct is generated from `TileDescriptor`, so their layouts match.
unsafe impl DeviceRepr for TileArgument<'_> {}
