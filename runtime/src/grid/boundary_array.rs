//! Packs a grid's boundary cells, the halo cells beyond its fixed edges, into one shared array for a checkpoint.
//!
//! The order of the array is independent of the decomposition, so any number of ranks can restore it: extend the grid
//! by `depth` cells on each side, list its cells in row-major order, and omit those of the grid itself.
//!
//! A fixed edge is an edge of the grid that is not periodic. A tile is the box of cells that one rank owns, and its
//! halo holds copies of the cells around it. The tile nearest to a boundary cell owns it, and other ranks' halos may
//! hold copies.

use std::array::from_fn;

use super::coordinates::{Coordinates, compute_linear_offset, expand_to_3d};
use super::extent::Extent;
use super::geometry::GridGeometry;
use super::shared_grid::Grid;
use crate::array::{Layout, Shared, SharedArray};
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::memory::{Device, huge_page_vec};
use crate::rank::Rank;

pub struct BoundaryArray<'a, T, const D: usize> {
    grid: &'a Grid<T, D>,
    /// The grid extended by `depth`.
    outer_extent: Extent,
    /// The number of layers of cells beyond each edge. On saving, it is the halo width, or 0 along a periodic axis. On
    /// restoring, it is the saved depth, which may differ from this grid's halo width.
    pub depth: [usize; D],
    pub array: SharedArray<T>,
}

impl<'a, T: Shared, const D: usize> BoundaryArray<'a, T, D> {
    /// Allocates a zeroed array for the cells up to `depth` beyond the edges of `grid`. Collective.
    pub fn new(rank: &Rank, call: CollectiveCall, grid: &'a Grid<T, D>, depth: [usize; D]) -> Result<Self> {
        let grid_extent = grid.geometry.get_extent();
        // The margin is 0 along the internal axes that the grid lacks, and is added once on each side.
        let outer_extent = grid_extent.expand_by(expand_to_3d(depth.map(|depth| depth as isize), 0), 1);
        let length = outer_extent.count_cells() - grid_extent.count_cells();
        let array = SharedArray::allocate(rank, call, length, Layout::Block, Device::Host)?;
        Ok(Self { grid, outer_extent, depth, array })
    }

    /// Returns the index in `array` of the cell at `position`, if the array includes that cell.
    fn find_index(&self, position: Coordinates) -> Option<usize> {
        if !self.outer_extent.contains(position) {
            return None;
        }
        let grid_extent = self.grid.geometry.get_extent();
        let outer_strides = self.outer_extent.compute_dense_strides();
        let mut index = compute_linear_offset(self.outer_extent.start, position, outer_strides);
        // Subtract the number of the grid's own cells that precede `position`.
        for (axis, stride) in grid_extent.compute_dense_strides().into_iter().enumerate() {
            index -= position[axis].clamp(0, grid_extent.end[axis]) * stride;
            if !grid_extent.get_range(axis).contains(&position[axis]) {
                return Some(index as usize);
            }
        }
        // `position` is inside the grid along every axis, so it is not a boundary cell.
        None
    }

    /// Writes the boundary cells that this rank owns to the array. One-sided.
    pub fn copy_from_grid(&self) {
        // `None` means that the cells were never written. They are then zeros, as the array already is.
        let Some(values) = self.grid.read_boundary() else { return };
        let geometry = &self.grid.geometry;
        let tile = geometry.compute_tile_extent(self.grid.window.local_index);
        let mut indices = Vec::new();
        let mut owned_values = Vec::new();
        for (position, value) in self.grid.iter_boundary_positions().zip(values) {
            let nearest_grid_cell = from_fn(|axis| position[axis].clamp(0, geometry.size[axis] as isize - 1));
            if tile.contains(nearest_grid_cell)
                && let Some(index) = self.find_index(position)
            {
                indices.push(index);
                owned_values.push(value);
            }
        }
        self.array.scatter(&indices, &owned_values);
    }

    /// Reads from the array every boundary cell of this rank's halo that the array includes. One-sided.
    pub fn copy_to_grid(&self) {
        let GridGeometry { size, periodic, .. } = self.grid.geometry;
        // A packed offset is an index into this rank's own list of boundary cells, which `read_boundary` returns.
        let mut packed_offsets = Vec::new();
        let mut indices = Vec::new();
        for (packed_offset, mut position) in self.grid.iter_boundary_positions().enumerate() {
            // A corner of the halo can also lie beyond a periodic edge, and then copies the cell at the wrapped
            // position. `copy_from_grid` needs no wrapping, because it saves each cell only from its owner.
            for axis in (0..3).filter(|&axis| periodic[axis]) {
                position[axis] = position[axis].rem_euclid(size[axis] as isize);
            }
            if let Some(index) = self.find_index(position) {
                packed_offsets.push(packed_offset);
                indices.push(index);
            }
        }
        // Cells that the array does not include keep their values.
        let mut values = match self.grid.read_boundary() {
            Some(values) => values,
            None => huge_page_vec::allocate_zeroed(self.grid.count_boundary_cells()),
        };
        for (packed_offset, value) in packed_offsets.into_iter().zip(self.array.gather(&indices)) {
            values[packed_offset] = value;
        }
        self.grid.write_boundary(values);
    }
}
