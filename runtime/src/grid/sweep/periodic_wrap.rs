//! Copies cells to their periodic images, along the axes on which a tile is its own neighbour.
//!
//! A block's images are written just after the block, while it is in the cache. So they are always as current as the
//! cells themselves, and any order of blocks that is valid on a torus stays valid.

use std::array::from_fn;

use super::rotation::BufferRotation;
use crate::grid::coordinates::{Coordinates, compute_linear_offset};
use crate::grid::extent::{Extent, Margins};
use crate::grid::geometry::GridGeometry;
use crate::grid::tile_layout::TileLayout;
use crate::memory::raw_access;

/// The cells that have an image at one distance.
struct ImageCopy {
    source: Extent,
    /// From a cell to its image, in bytes.
    distance_bytes: isize,
    grids: Vec<usize>,
}

pub struct PeriodicWrap {
    copies: Vec<ImageCopy>,
    layout: TileLayout,
    cell_bytes: usize,
}

impl PeriodicWrap {
    /// `footprints` says how far from a cell a step reads each grid.
    pub fn new(
        geometry: &GridGeometry,
        layout: &TileLayout,
        rotation: &BufferRotation,
        footprints: &[Margins],
    ) -> Self {
        let mut wrap = Self { copies: Vec::new(), layout: *layout, cell_bytes: geometry.cell_bytes };
        if layout.tile.is_empty() || geometry.wraps_locally == [false; 3] {
            return wrap;
        }
        // A buffer needs the images that any field reads which may inherit it.
        let mut footprints = footprints.to_vec();
        for cycle in &rotation.cycles {
            let fields = cycle.slots.iter().copied().filter(|&slot| slot < rotation.outputs.len());
            let footprint = fields.clone().map(|field| footprints[field]).fold(Margins::default(), Margins::merge_with);
            for field in fields {
                footprints[field] = footprint;
            }
        }
        // Along the other axes, halo cells have images too.
        let get_base = |axis: usize| if geometry.wraps_locally[axis] { &layout.tile } else { &layout.padded_extent };
        let cells = Extent::from_fn(|axis| get_base(axis).get_range(axis));
        for (grid, footprint) in footprints.into_iter().enumerate() {
            let needed_cells = cells.add_margins(footprint).intersect(&layout.padded_extent);
            // A thin tile has images at several periods.
            let periods = Extent::from_fn(|axis| {
                let size = geometry.size[axis];
                let count_periods = |depth: Coordinates| (depth[axis] as usize).div_ceil(size) as isize;
                if geometry.wraps_locally[axis] {
                    -count_periods(footprint.lower)..count_periods(footprint.upper) + 1
                } else {
                    0..1
                }
            });
            for period in periods.iter_positions().filter(|&period| period != [0; 3]) {
                let distance: Coordinates = from_fn(|axis| period[axis] * geometry.size[axis] as isize);
                let source = needed_cells.shift_by(distance.map(|length| -length)).intersect(&cells);
                let distance_bytes = compute_linear_offset([0; 3], distance, layout.strides) * wrap.cell_bytes as isize;
                wrap.add_copy(grid, source, distance_bytes);
            }
        }
        wrap
    }

    fn add_copy(&mut self, grid: usize, source: Extent, distance_bytes: isize) {
        match self.copies.iter_mut().find(|copy| copy.source == source && copy.distance_bytes == distance_bytes) {
            Some(copy) => copy.grids.push(grid),
            None => self.copies.push(ImageCopy { source, distance_bytes, grids: vec![grid] }),
        }
    }

    /// Copies the cells of `block` to their images, in the buffer that `find_buffer` returns for each grid, if any.
    ///
    /// # Safety
    ///
    /// The buffers must have the layout, and be host memory that is held in a phase (rule `sweep-in-bounds`).
    #[inline]
    pub unsafe fn copy_images(&self, block: &Extent, find_buffer: impl Fn(usize) -> Option<*mut u8>) {
        for ImageCopy { source, distance_bytes, grids } in &self.copies {
            let Some(extent) = source.find_overlap(block) else { continue };
            let shape = extent.to_transfer_shape(self.cell_bytes, self.layout.strides, self.layout.strides);
            let byte_offset = self.layout.compute_offset(extent.start) * self.cell_bytes;
            for buffer in grids.iter().filter_map(|&grid| find_buffer(grid)) {
                // SAFETY: `tile-in-bounds`; `new` clipped the cells and their images to the padding, and they are
                // disjoint.
                unsafe {
                    let cells = buffer.add(byte_offset);
                    raw_access::copy(cells.offset(*distance_bytes), cells, &shape);
                }
            }
        }
    }
}
