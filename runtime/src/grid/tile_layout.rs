//! The memory layout of one rank's tile: its cells in row-major order, surrounded by padding that holds the halos.
//!
//! A tile is the box of cells that one rank owns, and its halo holds copies of the cells around it. The three axes are
//! planes, rows and columns.

use super::coordinates::{Coordinates, compute_linear_offset};
use super::extent::Extent;
use super::geometry::GridGeometry;
use crate::util::simd::CACHE_LINE_BYTES;

/// Rows of at least this size are aligned to cache lines.
const MIN_ALIGNED_ROW_BYTES: usize = 256;

/// Strides and offsets are in cells, and offsets are from the start of the rank's buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct TileLayout {
    pub tile: Extent,
    /// The tile and its padding.
    pub padded_extent: Extent,
    pub strides: Coordinates,
    /// The offset of the cell at `tile.start`.
    pub origin_offset: usize,
    pub allocated_cell_count: usize,
}

impl TileLayout {
    /// Computes the layout of the tile of `rank`.
    pub fn new(geometry: &GridGeometry, rank: usize) -> Self {
        let tile = geometry.compute_tile_extent(rank);
        if tile.is_empty() {
            return Self::default();
        }
        let halo_depth = geometry.get_halo_depth();
        // The padding extends one halo width beyond a fixed (non-periodic) edge if `has_boundary_padding`, and
        // otherwise not at all. Elsewhere it is one halo width deep for each step between two exchanges, or just one
        // if the axis wraps locally.
        let stored_extent = geometry.compute_domain().expand_by(halo_depth, geometry.has_boundary_padding.into());
        let padded_extent = tile
            .expand_by(halo_depth, 1)
            .expand_by(geometry.remove_wrapped_axes(halo_depth), geometry.max_fused_steps as isize - 1)
            .intersect(&stored_extent);
        let [plane_count, row_count, column_count] = padded_extent.get_lengths();

        // `alignment` is the fewest cells that make a whole number of cache lines. Long rows start at multiples of it,
        // an odd multiple apart, so that adjacent rows and planes map to different cache sets.
        let cell_bytes = geometry.cell_bytes;
        let alignment = if column_count * cell_bytes >= MIN_ALIGNED_ROW_BYTES {
            CACHE_LINE_BYTES >> cell_bytes.trailing_zeros().min(CACHE_LINE_BYTES.ilog2())
        } else {
            1
        };
        let pad_stride = |stride: usize| {
            if alignment > 1 { (stride.div_ceil(alignment) | 1) * alignment } else { stride }
        };
        let row_stride = pad_stride(column_count);
        let plane_stride = pad_stride(row_count * row_stride);
        let strides = [plane_stride as isize, row_stride as isize, 1];

        // One vector of slack at each end of the buffer lets the inner loops load whole vectors there.
        let slack_cell_count = CACHE_LINE_BYTES / cell_bytes;
        let leading_padding = compute_linear_offset(padded_extent.start, tile.start, strides) as usize;
        // At a fixed edge, a wide stencil's first column is the aligned one. For a radius of 1 that costs more than it
        // saves.
        let boundary_depth = geometry.get_boundary_depth()[2] as usize;
        let aligned_column = if tile.start[2] == 0 && boundary_depth > 1 { boundary_depth } else { 0 };
        let origin_offset =
            (slack_cell_count + leading_padding + aligned_column).next_multiple_of(alignment) - aligned_column;
        let allocated_cell_count = origin_offset - leading_padding + plane_count * plane_stride + slack_cell_count;
        Self { tile, padded_extent, strides, origin_offset, allocated_cell_count }
    }

    /// The strides of planes and of rows. That of columns is always 1.
    #[inline(always)]
    pub fn get_outer_strides(&self) -> [isize; 2] {
        [self.strides[0], self.strides[1]]
    }

    #[inline(always)]
    pub fn compute_offset(&self, position: Coordinates) -> usize {
        self.origin_offset.wrapping_add_signed(compute_linear_offset(self.tile.start, position, self.strides))
    }

    /// The inverse of `compute_offset`, for cells of the tile but not of its padding.
    pub fn compute_position(&self, offset: usize) -> Coordinates {
        let mut position = self.tile.start;
        let mut remainder = offset as isize - self.origin_offset as isize;
        for (index, stride) in position.iter_mut().zip(self.strides) {
            *index += remainder / stride;
            remainder %= stride;
        }
        position
    }
}
