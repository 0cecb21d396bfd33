//! Boundary cells: the halo cells beyond a fixed edge. The user writes them, and sweeps and checkpoints preserve them.
//!
//! The nearest tile owns each boundary cell. Other tiles whose halos include it hold copies, which an exchange updates.
//!
//! A fixed edge is an edge of the grid that is not periodic. A tile is the box of cells that one rank owns. Its buffer,
//! which is that rank's part of the grid's `Window`, surrounds it with padding for the halo. A thin grid omits the
//! padding beyond fixed edges until it is needed.

use super::cell_locator::CellLocator;
use super::coordinates::{Coordinates, project_from_3d};
use super::extent::Extent;
use super::geometry::GridGeometry;
use super::shared_grid::{Grid, allocate_field_buffer};
use super::tile_layout::TileLayout;
use crate::array::Shared;
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::memory::huge_page_vec;
use crate::rank::Rank;
use crate::rma::{CopyDestination, CopySource};
use crate::util::sync::lock;

impl<T: Shared, const D: usize> Grid<T, D> {
    /// Lists the boundary cells in this rank's halo. Their packed order is box by box, and row-major in each box.
    fn list_boundary_boxes(&self) -> Vec<Extent> {
        let tile = self.geometry.compute_tile_extent(self.window.local_index);
        if tile.is_empty() {
            return Vec::new();
        }
        tile.expand_by(self.geometry.get_halo_depth(), 1).subtract_extent(&self.geometry.compute_domain())
    }

    /// Yields the positions of this rank's boundary cells in packed order.
    pub(super) fn iter_boundary_positions(&self) -> impl Iterator<Item = Coordinates> {
        self.list_boundary_boxes().into_iter().flat_map(Extent::iter_positions)
    }

    pub(super) fn count_boundary_cells(&self) -> usize {
        self.list_boundary_boxes().iter().map(Extent::count_cells).sum()
    }

    /// Returns the values of this rank's boundary cells in packed order, or `None` if they have never been written.
    pub(super) fn read_boundary(&self) -> Option<Vec<T>> {
        let state = lock(&self.boundary);
        if !state.is_written || !self.geometry.has_boundary_padding {
            return state.unpadded_values.clone();
        }
        let layout = self.compute_local_layout();
        let buffer = CopySource::from(self.window.get_local_region().as_span());
        let mut values = huge_page_vec::allocate_zeroed::<T>(self.count_boundary_cells());
        let mut packed_offset = 0;
        for extent in self.list_boundary_boxes() {
            let source = buffer.add_offset(layout.compute_offset(extent.start) * size_of::<T>());
            let shape = extent.to_transfer_shape(size_of::<T>(), extent.compute_dense_strides(), layout.strides);
            CopyDestination::from(&mut values[packed_offset..]).start_copy_from(source, &shape);
            packed_offset += extent.count_cells();
        }
        Some(values)
    }

    /// Sets this rank's boundary cells to `values`, which are in packed order.
    pub(super) fn write_boundary(&self, values: Vec<T>) {
        assert!(values.len() == self.count_boundary_cells());
        let mut state = lock(&self.boundary);
        state.is_written = true;
        if !self.geometry.has_boundary_padding {
            state.unpadded_values = Some(values);
            return;
        }
        let layout = self.compute_local_layout();
        let buffer = CopyDestination::from(self.window.get_local_region().as_span());
        let mut packed_offset = 0;
        for extent in self.list_boundary_boxes() {
            let destination = buffer.add_offset(layout.compute_offset(extent.start) * size_of::<T>());
            let shape = extent.to_transfer_shape(size_of::<T>(), layout.strides, extent.compute_dense_strides());
            destination.start_copy_from(CopySource::from(&values[packed_offset..]), &shape);
            packed_offset += extent.count_cells();
        }
        buffer.wait_for_copies();
    }

    /// Reallocates the grid with padding beyond its fixed edges, unless it already has that padding. Collective.
    pub(super) fn add_boundary_padding(&mut self, rank: &Rank, call: CollectiveCall) -> Result<()> {
        if self.geometry.has_boundary_padding {
            return Ok(());
        }
        self.back_buffer = None;
        let geometry = GridGeometry { has_boundary_padding: true, ..self.geometry };
        let mut padded_window = allocate_field_buffer::<T, D>(rank, call, geometry, self.device())?;
        let old_layout = self.compute_local_layout();
        let new_layout = TileLayout::new(&geometry, rank.id());
        rank.run_phase(call, &mut [&mut self.window, &mut padded_window], |windows| {
            let old_buffer = CopySource::from(windows[0].get_local_region().as_span());
            let new_buffer = CopyDestination::from(windows[1].get_local_region().as_span());
            let source = old_buffer.add_offset(old_layout.origin_offset * size_of::<T>());
            let destination = new_buffer.add_offset(new_layout.origin_offset * size_of::<T>());
            let shape = new_layout.tile.to_transfer_shape(size_of::<T>(), new_layout.strides, old_layout.strides);
            destination.start_copy_from(source, &shape);
        });
        self.window = padded_window;
        self.geometry = geometry;
        self.locator = CellLocator::new(&geometry);
        self.exchange.set_geometry(geometry);
        let unpadded_values = lock(&self.boundary).unpadded_values.take();
        if let Some(values) = unpadded_values {
            self.write_boundary(values);
        }
        Ok(())
    }

    /// Returns the depth of the boundary along each axis, or `None` if it is empty or no rank has written it.
    /// Collective.
    pub(crate) fn get_written_boundary_depth(&self, rank: &Rank, call: CollectiveCall) -> Option<[usize; D]> {
        let is_written = lock(&self.boundary).is_written;
        let is_written_by_any_rank = rank.all_reduce_word(call, is_written.into(), u64::max).word != 0;
        let depth = project_from_3d(self.geometry.get_boundary_depth()).map(|depth| depth as usize);
        if is_written_by_any_rank && depth != [0; D] { Some(depth) } else { None }
    }
}
