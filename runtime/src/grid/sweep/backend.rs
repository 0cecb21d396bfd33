//! The interface between the round loop and the CPU or GPU code that takes the steps.
//!
//! A round is one halo exchange and the time steps that follow it. A tile is the box of cells that one rank owns.
//! Fields are the grids that a sweep updates, and constants those that it only reads. `rotation` determines the buffers
//! that a step reads and writes.

use std::array::from_fn;

use super::schedule::SweepRound;
use crate::grid::coordinates::Coordinates;
use crate::grid::tile_layout::TileLayout;

/// The base addresses of this rank's tile buffers, which all have the same `layout`.
pub struct SweepBuffers {
    /// Entry `n` has each field's buffer after `n` steps of the round. If every field has two buffers of its own, the
    /// entries alternate between those.
    pub fields: Vec<Vec<*mut u8>>,
    pub constants: Vec<*mut u8>,
    pub layout: TileLayout,
    pub grid_size: Coordinates,
}

impl SweepBuffers {
    /// Returns the address of the cell at `position` in buffer `buffer_index` of each field.
    #[inline(always)]
    pub fn get_field_addresses<T, const FIELDS: usize>(
        &self,
        buffer_index: usize,
        position: Coordinates,
    ) -> [*mut T; FIELDS] {
        from_fn(|field| self.fields[buffer_index][field].cast::<T>().wrapping_add(self.layout.compute_offset(position)))
    }

    /// Returns the address of the cell at `position` in each constant.
    #[inline(always)]
    pub fn get_constant_addresses<T, const CONSTANTS: usize>(&self, position: Coordinates) -> [*mut T; CONSTANTS] {
        from_fn(|constant| self.constants[constant].cast::<T>().wrapping_add(self.layout.compute_offset(position)))
    }
}

pub trait SweepBackend {
    /// Takes the steps of `round` on this rank's tile, and returns the index of the entry of `buffers.fields` that
    /// then holds the current values.
    ///
    /// It calls `receive_halos` exactly once, and only after that reads the halo cells that come from other ranks.
    ///
    /// # Safety
    ///
    /// `round` and `buffers` must belong to the plan for which this backend was created, and satisfy rule
    /// `sweep-in-bounds`.
    unsafe fn run_round(&self, round: &SweepRound, buffers: &SweepBuffers, receive_halos: &mut dyn FnMut()) -> usize;
}
