//! Translates a cell's position into its owner and its offset in the owner's buffer, for `Grid::at`.
//!
//! Each rank owns one box of cells, its tile. Arrays of three entries are indexed by internal axis: planes, rows and
//! columns.

use std::array::from_fn;

use super::coordinates::to_internal_axis;
use super::geometry::GridGeometry;
use super::tile_layout::TileLayout;
use crate::types::distribution::BlockPartition;

/// Precomputed tables, with which a lookup needs no division instruction.
pub struct CellLocator {
    axis_partitions: [BlockPartition; 3],
    tile_counts: [usize; 3],
    /// One entry for each tile, indexed by its owner.
    tile_layouts: Box<[CompactLayout]>,
}

/// The fields of a `TileLayout` that a lookup reads.
#[derive(Clone, Copy)]
struct CompactLayout {
    origin_offset: usize,
    plane_stride: usize,
    row_stride: usize,
}

impl CellLocator {
    pub fn new(geometry: &GridGeometry) -> Self {
        let tile_count = geometry.tile_counts.iter().product();
        let tile_layouts = (0..tile_count).map(|rank| {
            let TileLayout { origin_offset, strides, .. } = TileLayout::new(geometry, rank);
            CompactLayout { origin_offset, plane_stride: strides[0] as usize, row_stride: strides[1] as usize }
        });
        Self {
            axis_partitions: from_fn(|axis| geometry.get_axis_partition(axis)),
            tile_counts: geometry.tile_counts,
            tile_layouts: tile_layouts.collect(),
        }
    }

    /// Returns the owner of the cell at `position`, which must be in the grid, and the cell's offset in cells.
    #[inline(always)]
    pub fn locate_cell<const D: usize>(&self, position: [usize; D]) -> (usize, usize) {
        let mut owner = 0;
        let mut position_in_tile = [0; 3];
        for (axis, index) in position.into_iter().enumerate() {
            let axis = to_internal_axis::<D>(axis);
            let (tile_index, index_in_tile) = if self.tile_counts[axis] == 1 {
                (0, index)
            } else {
                // `false` selects the division that is not limited to 32-bit indices.
                self.axis_partitions[axis].locate::<false>(index)
            };
            owner = owner * self.tile_counts[axis] + tile_index;
            position_in_tile[axis] = index_in_tile;
        }
        let CompactLayout { origin_offset, plane_stride, row_stride } = self.tile_layouts[owner];
        let [plane, row, column] = position_in_tile;
        (owner, origin_offset + plane * plane_stride + row * row_stride + column)
    }
}
