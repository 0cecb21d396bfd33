//! The domain decomposition of a grid: which rank owns which cells.
//!
//! Each axis is split into balanced blocks, and ranks take the resulting tiles in row-major order, as in an MPI
//! Cartesian topology. An axis is either periodic or has two fixed edges.
//!
//! A tile is the box of cells that one rank owns. Its halo holds copies of the cells around it, in padding around the
//! tile's buffer. Arrays of three entries are indexed by internal axis: planes, rows and columns.

use std::array::from_fn;
use std::ops::Range;

use super::coordinates::{Coordinates, project_from_3d};
use super::extent::Extent;
use crate::types::distribution::BlockPartition;

/// Represents infinity in an `Extent`, and is small enough that adding margins cannot overflow.
const UNBOUNDED_COORDINATE: isize = isize::MAX / 4;

/// The parameters of a grid that are the same on every rank. The grids of one sweep must have equal geometries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GridGeometry {
    pub size: [usize; 3],
    /// The number of tiles along each axis. Ranks after the last tile have no cells.
    pub tile_counts: [usize; 3],
    pub periodic: [bool; 3],
    pub halo_widths: [usize; 3],
    /// The maximum number of a sweep's steps for one halo exchange. A tile's padding is this many halo widths deep.
    pub max_fused_steps: usize,
    /// Whether the user chose `max_fused_steps`. Otherwise a sweep takes fewer steps where that is faster.
    pub has_requested_fusion: bool,
    pub cell_bytes: usize,
    /// The periodic axes with a single tile, on the host. A sweep copies a step's results to their periodic images at
    /// once, so along these axes it recomputes no cell, and the padding is one halo width deep.
    pub wraps_locally: [bool; 3],
    /// Whether the padding extends beyond fixed edges. A thin grid omits that until `add_boundary_padding` is called.
    pub has_boundary_padding: bool,
}

/// The part of a box that lies in one tile, or in one periodic image of a tile.
#[derive(Clone, Copy, Debug)]
pub struct TileIntersection {
    pub owner: usize,
    pub extent: Extent,
    /// The position of the first cell in the owner's coordinates, which is `extent.start` wrapped along periodic axes.
    pub source_position: Coordinates,
}

/// The projection of a `TileIntersection` onto one axis.
struct AxisInterval {
    tile_index: usize,
    range: Range<isize>,
    source_start: isize,
}

impl GridGeometry {
    pub fn get_axis_partition(&self, axis: usize) -> BlockPartition {
        BlockPartition::new(self.size[axis], self.tile_counts[axis])
    }

    fn find_tile_owner(&self, tile_indices: [usize; 3]) -> usize {
        (tile_indices[0] * self.tile_counts[1] + tile_indices[1]) * self.tile_counts[2] + tile_indices[2]
    }

    /// Whether a sweep exchanges halos along `axis`, with another tile or with a periodic image of the same one.
    pub fn has_neighbours(&self, axis: usize) -> bool {
        self.tile_counts[axis] > 1 || (self.periodic[axis] && !self.wraps_locally[axis])
    }

    /// Returns `depth`, with 0 along the axes that wrap locally.
    pub fn remove_wrapped_axes(&self, depth: Coordinates) -> Coordinates {
        from_fn(|axis| if self.wraps_locally[axis] { 0 } else { depth[axis] })
    }

    /// The minimum length along `axis` of the tiles that are not empty.
    pub fn get_min_tile_length(&self, axis: usize) -> usize {
        self.get_axis_partition(axis).short_block_length.max(1)
    }

    /// `halo_widths` as signed values.
    pub fn get_halo_depth(&self) -> Coordinates {
        self.halo_widths.map(|width| width as isize)
    }

    /// The number of halo cells beyond each fixed edge of each axis.
    pub fn get_boundary_depth(&self) -> Coordinates {
        from_fn(|axis| if self.periodic[axis] { 0 } else { self.halo_widths[axis] as isize })
    }

    /// The grid's cells, without periodic images.
    pub fn get_extent(&self) -> Extent {
        Extent { start: [0; 3], end: self.size.map(|length| length as isize) }
    }

    /// The grid's cells and all their periodic images. Every other position is beyond a fixed edge.
    pub fn compute_domain(&self) -> Extent {
        self.compute_interior([0; 3])
    }

    /// The cells of the domain that are at least `margin` cells from every fixed edge.
    pub fn compute_interior(&self, margin: Coordinates) -> Extent {
        Extent::from_fn(|axis| {
            if self.periodic[axis] {
                -UNBOUNDED_COORDINATE..UNBOUNDED_COORDINATE
            } else {
                margin[axis]..self.size[axis] as isize - margin[axis]
            }
        })
    }

    /// The cells that `rank` owns, or the default extent if it owns none.
    pub fn compute_tile_extent(&self, rank: usize) -> Extent {
        let counts = self.tile_counts;
        let tile_indices = [rank / (counts[1] * counts[2]), rank / counts[2] % counts[1], rank % counts[2]];
        if tile_indices[0] >= counts[0] {
            return Extent::default();
        }
        let tile = Extent::from_fn(|axis| {
            let range = self.get_axis_partition(axis).get_range(tile_indices[axis]);
            range.start as isize..range.end as isize
        });
        if tile.is_empty() { Extent::default() } else { tile }
    }

    /// Splits `extent` at the borders of tiles and at fixed edges. The nearest tile owns a part beyond a fixed edge.
    pub fn list_tile_intersections(&self, extent: &Extent) -> Vec<TileIntersection> {
        if extent.is_empty() {
            return Vec::new();
        }
        let [planes, rows, columns] = from_fn(|axis| self.split_range_by_tile(axis, extent.get_range(axis)));
        let mut intersections = Vec::new();
        for plane in &planes {
            for row in &rows {
                for column in &columns {
                    let intervals = [plane, row, column];
                    intersections.push(TileIntersection {
                        owner: self.find_tile_owner(intervals.map(|interval| interval.tile_index)),
                        extent: Extent::from_fn(|axis| intervals[axis].range.clone()),
                        source_position: intervals.map(|interval| interval.source_start),
                    });
                }
            }
        }
        intersections
    }

    /// Splits `range` along `axis` at the borders of tiles and at fixed edges.
    fn split_range_by_tile(&self, axis: usize, range: Range<isize>) -> Vec<AxisInterval> {
        let partition = self.get_axis_partition(axis);
        let size = self.size[axis] as isize;
        let mut intervals = Vec::new();
        let mut start = range.start;
        while start < range.end {
            let source_start = if self.periodic[axis] { start.rem_euclid(size) } else { start };
            let (tile_index, index_in_tile) = partition.locate::<false>(source_start.clamp(0, size - 1) as usize);
            let next_border = if source_start < 0 {
                0
            } else if source_start >= size {
                range.end
            } else {
                start + (partition.get_range(tile_index).len() - index_in_tile) as isize
            };
            let end = range.end.min(next_border);
            intervals.push(AxisInterval { tile_index, range: start..end, source_start });
            start = end;
        }
        intervals
    }

    /// Names the first builder option in which two grids of `D` dimensions differ, with both values. Returns `None` if
    /// they have the same options.
    pub fn describe_difference<const D: usize>(&self, other: &Self) -> Option<String> {
        // Equal geometries are the common case, which should not format anything.
        if *self == (Self { has_boundary_padding: self.has_boundary_padding, ..*other }) {
            return None;
        }
        for ((name, value), (_, other_value)) in self.format_options::<D>().iter().zip(other.format_options::<D>()) {
            if *value != other_value {
                return Some(format!("one has {name} {value} and another has {name} {other_value}"));
            }
        }
        None
    }

    /// The name and value of each builder option.
    fn format_options<const D: usize>(&self) -> [(&'static str, String); 5] {
        [
            ("size", format!("{:?}", project_from_3d::<_, D>(self.size))),
            ("halo", format!("{:?}", project_from_3d::<_, D>(self.halo_widths))),
            ("periodic", format!("{:?}", project_from_3d::<_, D>(self.periodic))),
            ("split", format!("{:?}", project_from_3d::<_, D>(self.tile_counts))),
            ("fuse", self.max_fused_steps.to_string()),
        ]
    }
}
