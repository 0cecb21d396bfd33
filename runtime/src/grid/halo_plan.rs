//! Computes the messages of a halo exchange from the geometry alone, without communication.
//!
//! A message is one box of a rank's halo that lies in one tile. The receiver's buffer holds its messages densely
//! packed, in an order that the sender computes as well.
//!
//! A tile is the box of cells that one rank owns. The padding around it holds its halo, the copies of the cells around
//! it. A fixed edge is an edge of the grid that is not periodic.

use std::collections::BTreeSet;

use super::coordinates::Coordinates;
use super::extent::{Extent, Margins};
use super::geometry::{GridGeometry, TileIntersection};
use super::tile_layout::TileLayout;
use crate::types::transfer_shape::TransferShape;

/// Specifies which cells around a tile an exchange fills.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct HaloSpec {
    /// The tiles within this distance are neighbours, even if they send no cells.
    pub depth: Coordinates,
    /// The cells to fill, which are within `depth`.
    pub margins: Margins,
    /// Whether the halo includes edges and corners as well as faces.
    pub has_corners: bool,
    /// Whether it includes the cells beyond a fixed edge that another tile, or a periodic image of this one, owns.
    pub has_boundary_cells: bool,
}

impl HaloSpec {
    /// Specifies all the cells within `depth` of a tile.
    pub fn from_depth(depth: Coordinates, has_corners: bool, has_boundary_cells: bool) -> Self {
        Self { depth, margins: Margins::from_depth(depth), has_corners, has_boundary_cells }
    }
}

/// A copy of one box between this rank's tile buffer and a receive buffer.
pub struct HaloMessage {
    pub peer: usize,
    pub tile_byte_offset: usize,
    pub receive_buffer_byte_offset: usize,
    pub shape: TransferShape,
    /// Whether the box lies beyond a fixed edge.
    pub is_boundary: bool,
}

/// One rank's messages in an exchange. A rank is its own peer where it borders its own periodic image.
#[derive(Default)]
pub struct ExchangePlan {
    pub halo: HaloSpec,
    /// Copies from this rank's tile to the receive buffer of `peer`.
    pub sends: Vec<HaloMessage>,
    /// Copies from this rank's receive buffer to its padding.
    pub receives: Vec<HaloMessage>,
    /// The peers other than this rank. The relation is symmetric.
    pub neighbours: BTreeSet<usize>,
}

/// One box of a rank's halo.
struct HaloBox {
    intersection: TileIntersection,
    /// The offset in that rank's receive buffer, in cells.
    packed_offset: usize,
}

impl ExchangePlan {
    pub fn new(geometry: &GridGeometry, own_rank: usize, halo: HaloSpec) -> Self {
        // The tile's padding must hold the halo.
        assert!((0..3).all(|axis| halo.depth[axis] as usize <= geometry.halo_widths[axis] * geometry.max_fused_steps));
        assert!(geometry.has_boundary_padding || !halo.has_boundary_cells);
        let layout = TileLayout::new(geometry, own_rank);
        let domain = geometry.compute_domain();
        let cell_bytes = geometry.cell_bytes;

        let mut receives = Vec::new();
        for HaloBox { intersection, packed_offset } in list_halo_boxes(geometry, own_rank, halo) {
            let TileIntersection { owner, extent, .. } = intersection;
            receives.push(HaloMessage {
                peer: owner,
                tile_byte_offset: layout.compute_offset(extent.start) * cell_bytes,
                receive_buffer_byte_offset: packed_offset * cell_bytes,
                shape: extent.to_transfer_shape(cell_bytes, layout.strides, extent.compute_dense_strides()),
                is_boundary: !domain.contains(extent.start),
            });
        }

        let symmetric_halo = HaloSpec { margins: Margins::from_depth(halo.depth), ..halo };
        let symmetric_boxes = list_halo_boxes(geometry, own_rank, symmetric_halo);
        let mut neighbours: BTreeSet<_> = symmetric_boxes.iter().map(|halo_box| halo_box.intersection.owner).collect();
        let mut sends = Vec::new();
        for &peer in &neighbours {
            for HaloBox { intersection, packed_offset } in list_halo_boxes(geometry, peer, halo) {
                let TileIntersection { owner, extent, source_position } = intersection;
                if owner != own_rank {
                    continue;
                }
                sends.push(HaloMessage {
                    peer,
                    tile_byte_offset: layout.compute_offset(source_position) * cell_bytes,
                    receive_buffer_byte_offset: packed_offset * cell_bytes,
                    shape: extent.to_transfer_shape(cell_bytes, extent.compute_dense_strides(), layout.strides),
                    is_boundary: !domain.contains(extent.start),
                });
            }
        }
        neighbours.remove(&own_rank);
        Self { halo, sends, receives, neighbours }
    }
}

/// Returns the number of cells that `rank` receives in an exchange of `halo`.
pub fn count_halo_cells(geometry: &GridGeometry, rank: usize, halo: HaloSpec) -> usize {
    list_halo_boxes(geometry, rank, halo).iter().map(|halo_box| halo_box.intersection.extent.count_cells()).sum()
}

/// Lists the boxes that `rank` receives in an exchange of `halo`, in the order of its receive buffer.
fn list_halo_boxes(geometry: &GridGeometry, rank: usize, halo: HaloSpec) -> Vec<HaloBox> {
    let tile = geometry.compute_tile_extent(rank);
    if tile.is_empty() {
        return Vec::new();
    }
    let mut outer_extent = tile.add_margins(halo.margins);
    if !halo.has_boundary_cells {
        outer_extent = outer_extent.intersect(&geometry.compute_domain());
    }
    let mut boxes = Vec::new();
    let mut packed_offset = 0;
    for intersection in geometry.list_tile_intersections(&outer_extent) {
        let TileIntersection { owner, extent, source_position } = intersection;
        // The tile itself, and the boundary cells that it owns, are their own source.
        let is_own_source = owner == rank && source_position == extent.start;
        if !is_own_source && (halo.has_corners || is_face(&extent, &tile)) {
            boxes.push(HaloBox { intersection, packed_offset });
            packed_offset += extent.count_cells();
        }
    }
    boxes
}

/// Whether a box of the halo is displaced from `tile` along exactly one axis.
fn is_face(extent: &Extent, tile: &Extent) -> bool {
    (0..3).filter(|&axis| extent.start[axis] != tile.start[axis]).count() == 1
}
