//! Preserves the fixed cells, which lie within the stencil's radius of a fixed (non-periodic) edge.
//!
//! The stencil never writes them, so every buffer that a field may take over needs a copy. Where several fields share
//! a cycle of buffers, only the first reads fixed cells. Those of the others are saved until the sweep ends.
//!
//! A tile is the box of cells that one rank owns, and a slot is a field's front or back buffer (see `rotation`).

use super::schedule::SweepSchedule;
use crate::grid::extent::Extent;
use crate::rma::{CopyDestination, CopySource};

/// The fixed cells of one field's tile, packed box by box.
pub struct SavedFixedCells {
    field: usize,
    boxes: Vec<(Extent, Vec<u8>)>,
}

/// Copies the fixed cells of `extent`, and their images along the axes that wrap locally, from the first buffer of each
/// cycle to the others.
pub fn replicate_fixed_cells<'a>(
    schedule: &SweepSchedule,
    extent: &Extent,
    get_buffer: impl Fn(usize) -> CopyDestination<'a>,
) {
    let SweepSchedule { geometry, layout, interior, rotation, .. } = schedule;
    let get_bounds = |axis: usize| if geometry.wraps_locally[axis] { &layout.padded_extent } else { extent };
    for fixed_box in Extent::from_fn(|axis| get_bounds(axis).get_range(axis)).subtract_extent(interior) {
        let shape = fixed_box.to_transfer_shape(geometry.cell_bytes, layout.strides, layout.strides);
        let byte_offset = layout.compute_offset(fixed_box.start) * geometry.cell_bytes;
        for cycle in &rotation.cycles {
            let source = get_buffer(cycle.slots[0]).add_offset(byte_offset).as_source();
            for &slot in &cycle.slots[1..] {
                get_buffer(slot).add_offset(byte_offset).start_copy_from(source, &shape);
            }
        }
    }
}

impl SavedFixedCells {
    pub fn from_buffer(schedule: &SweepSchedule, field: usize, buffer: CopySource) -> Self {
        let SweepSchedule { geometry, layout, interior, .. } = schedule;
        let mut boxes = Vec::new();
        for extent in layout.tile.subtract_extent(interior) {
            let mut bytes = vec![0; extent.count_cells() * geometry.cell_bytes];
            let shape = extent.to_transfer_shape(geometry.cell_bytes, extent.compute_dense_strides(), layout.strides);
            let source = buffer.add_offset(layout.compute_offset(extent.start) * geometry.cell_bytes);
            CopyDestination::from(&mut bytes[..]).start_copy_from(source, &shape);
            boxes.push((extent, bytes));
        }
        Self { field, boxes }
    }

    pub fn restore_cells<'a>(self, schedule: &SweepSchedule, get_buffer: impl Fn(usize) -> CopyDestination<'a>) {
        let SweepSchedule { geometry, layout, .. } = schedule;
        for (extent, bytes) in self.boxes {
            let shape = extent.to_transfer_shape(geometry.cell_bytes, layout.strides, extent.compute_dense_strides());
            let destination =
                get_buffer(self.field).add_offset(layout.compute_offset(extent.start) * geometry.cell_bytes);
            destination.start_copy_from(CopySource::from(&bytes[..]), &shape);
        }
    }
}

/// Zeroes the padding of `buffer` beyond the fixed edges.
pub fn zero_boundary_padding(schedule: &SweepSchedule, buffer: CopyDestination) {
    let SweepSchedule { geometry, layout, .. } = schedule;
    for extent in layout.padded_extent.subtract_extent(&geometry.compute_domain()) {
        let zero_row = vec![0_u8; extent.get_lengths()[2] * geometry.cell_bytes];
        // The source strides repeat `zero_row`.
        let shape = extent.to_transfer_shape(geometry.cell_bytes, layout.strides, [0, 0, 1]);
        let destination = buffer.add_offset(layout.compute_offset(extent.start) * geometry.cell_bytes);
        destination.start_copy_from(CopySource::from(&zero_row[..]), &shape);
    }
}
