//! Time skewing: splits several steps over a box into blocks that stay in the cache.
//!
//! Each block takes all the steps before the next block starts, and shifts back by one radius along every axis at each
//! step. The cells that it reads have then been computed, by itself or by an earlier block, and those that it
//! overwrites are no longer needed. No cell is computed twice.
//!
//! On a ring, which is a periodic axis without an exchange, each step also starts one radius further on, and ends that
//! far beyond the last cell. So the cells that it needs from the other end have been computed too.
//!
//! The three axes are planes, rows and columns. A round is the steps between two halo exchanges, and a tile is the box
//! of cells that this rank owns. The sizes and factors are tuning parameters, which never affect the results.

use std::array::from_fn;

use crate::grid::coordinates::Coordinates;
use crate::grid::extent::Extent;
use crate::grid::sweep::schedule::SweepSchedule;
use crate::util::cache_size::get_cache_share_bytes;
use crate::util::simd::uses_avx512;

/// The bytes that one step of a block may read, so that they are still in L1 at the next step.
const L1_STEP_BYTES: isize = 16 << 10;
/// The bytes that all the steps of a block may access, so that they are still in L2 for the next block.
const L2_BLOCK_BYTES: isize = 768 << 10;
/// The bytes that one step may access if a whole block does not fit in L2.
const L2_STEP_BYTES: isize = 512 << 10;
/// The range of a block's row size. In shorter rows, the overhead at the two ends is too large.
const MIN_ROW_BYTES: isize = 1 << 10;
const MAX_ROW_BYTES: isize = 4 << 10;
const MAX_L3_ROW_BYTES: usize = 16 << 10;
/// A round with fewer steps is limited by memory bandwidth, which is highest along whole rows.
const MIN_COMPUTE_BOUND_STEPS: isize = 4;
/// The rows beside a block are read from memory at every step. With fewer rows than this in a block, that costs more
/// than missing L2 does.
const MIN_BLOCK_ROWS: isize = 12;

pub struct SkewedTiling {
    block_lengths: Coordinates,
    /// The distance by which a block shifts back at each step.
    skew: Coordinates,
    /// The axes that wrap locally and are split into blocks.
    rings: [bool; 3],
    /// Whether a step takes a block's planes one at a time. Otherwise they are the loop just outside the rows' own.
    visits_planes_in_order: bool,
}

impl SkewedTiling {
    pub fn new(schedule: &SweepSchedule) -> Self {
        let block_lengths =
            if schedule.is_wide { select_l3_block_lengths(schedule) } else { select_l2_block_lengths(schedule) };
        let size = schedule.geometry.get_extent().end;
        let is_ring = |axis: usize| schedule.geometry.wraps_locally[axis] && size[axis] > block_lengths[axis];
        Self { block_lengths, skew: schedule.radius, rings: from_fn(is_ring), visits_planes_in_order: schedule.is_wide }
    }

    /// Calls `update_block(step_index, block)` in an order that respects the dependencies between steps. The blocks of
    /// each step are not empty, and cover `compute_extent(step_index)` exactly once.
    #[inline]
    pub fn for_each_block(
        &self,
        step_count: usize,
        compute_extent: impl Fn(usize) -> Extent,
        update_block: impl Fn(usize, &Extent),
    ) {
        let steps: Vec<_> = (0..step_count)
            .map(|step_index| {
                let get_start = |axis: usize| if self.rings[axis] { step_index as isize * self.skew[axis] } else { 0 };
                (step_index, compute_extent(step_index).shift_by(from_fn(get_start)))
            })
            .filter(|(_, extent)| !extent.is_empty())
            .collect();
        let get_shift = |step_index: usize, axis: usize| step_index as isize * self.skew[axis];
        // The box that the blocks must cover before they are shifted.
        let bounds = Extent::from_fn(|axis| {
            let start = steps.iter().map(|&(index, extent)| extent.start[axis] + get_shift(index, axis)).min();
            let end = steps.iter().map(|&(index, extent)| extent.end[axis] + get_shift(index, axis)).max();
            start.unwrap_or(0)..end.unwrap_or(0)
        });
        // An axis along which every step fits in one block is not split, even though `bounds` is longer.
        let block_lengths: Coordinates = from_fn(|axis| {
            let max_length = steps.iter().map(|(_, extent)| extent.end[axis] - extent.start[axis]).max().unwrap_or(0);
            if max_length <= self.block_lengths[axis] {
                (bounds.end[axis] - bounds.start[axis]).max(1)
            } else {
                self.block_lengths[axis]
            }
        });
        let iter_block_starts = |axis: usize| bounds.get_range(axis).step_by(block_lengths[axis] as usize);
        for column in iter_block_starts(2) {
            for row in iter_block_starts(1) {
                for plane in iter_block_starts(0) {
                    for &(step_index, ref extent) in &steps {
                        let block = Extent::from_fn(|axis| {
                            let start = [plane, row, column][axis] - get_shift(step_index, axis);
                            start..start + block_lengths[axis]
                        });
                        let block = block.intersect(extent);
                        if block.is_empty() {
                            continue;
                        }
                        if !self.visits_planes_in_order {
                            update_block(step_index, &block);
                            continue;
                        }
                        for plane in block.get_range(0) {
                            let mut slab = block;
                            (slab.start[0], slab.end[0]) = (plane, plane + 1);
                            update_block(step_index, &slab);
                        }
                    }
                }
            }
        }
    }
}

/// Returns the number of planes, rows and columns in a block whose steps share the last-level cache. Its rows are whole
/// and are traversed in order, because that cache is fast only for the long streams that the processor prefetches.
fn select_l3_block_lengths(schedule: &SweepSchedule) -> Coordinates {
    let SweepSchedule { radius, steps_per_round, .. } = *schedule;
    let cell_bytes = schedule.geometry.cell_bytes;
    let [_, _, width] = schedule.layout.padded_extent.get_lengths().map(|length| length.max(1));
    let column_count = width.div_ceil((width * cell_bytes).div_ceil(MAX_L3_ROW_BYTES));
    let plane_count = (2 * radius[0]).max(1);
    // Each step adds one radius of planes to the working set. The other half of the cache is for what passes through.
    let resident_plane_count = plane_count as usize + (steps_per_round + 1) * radius[0] as usize;
    let row_count =
        get_cache_share_bytes() / 2 / (schedule.buffer_count * resident_plane_count * column_count * cell_bytes);
    [plane_count, (row_count as isize).max(MIN_BLOCK_ROWS).max(4 * radius[1]), column_count as isize]
}

/// Returns the number of planes, rows and columns in a block whose steps share L2. Each plane of a 2-D grid has a
/// single row.
fn select_l2_block_lengths(schedule: &SweepSchedule) -> Coordinates {
    let buffer_count = schedule.buffer_count as isize;
    let cell_bytes = schedule.geometry.cell_bytes as isize;
    let radius = schedule.radius;
    let step_count = schedule.steps_per_round as isize;
    let tile_with_halo = schedule.layout.tile.expand_by(radius, step_count).intersect(&schedule.layout.padded_extent);
    // The numbers of planes, rows and columns. `height` is 1 in 2-D, and `depth` is also 1 in 1-D.
    let [depth, height, width] = tile_with_halo.get_lengths().map(|length| length.max(1) as isize);
    // The L2 budget for one plane of one buffer. Each step of a block adds one radius of planes to its working set.
    let plane_budget_bytes = L2_BLOCK_BYTES / buffer_count / (1 + (step_count + 1) * radius[0]);
    // Returns a column count near `row_bytes` that divides the width evenly, so that no block is very narrow.
    let select_column_count = |row_bytes: isize| {
        let target_count = (row_bytes / cell_bytes).clamp(1, width);
        let block_count = (width + target_count / 2) / target_count;
        (width as usize).div_ceil(block_count as usize) as isize
    };

    // In 2-D with many buffers, that budget would allow only short rows. It is then faster to keep just one step in L2,
    // and to read the previous block's cells from L3.
    if height == 1 && depth > 1 && plane_budget_bytes < MAX_ROW_BYTES {
        let column_count = select_column_count(MAX_ROW_BYTES);
        let max_plane_count = 8 * radius[0].max(1);
        let plane_count = (L2_STEP_BYTES / (buffer_count * column_count * cell_bytes)).clamp(1, max_plane_count);
        return [plane_count, 1, column_count];
    }

    // A block also reads one radius of rows on each side, hence the terms `2 * radius[1]` below.
    let min_row_count = (4 * radius[1]).clamp(1, height);
    // In 1-D, a block is a single row, which gets the whole L1 budget.
    let row_bytes = if depth * height == 1 {
        L1_STEP_BYTES
    } else {
        let max_row_bytes = if step_count < MIN_COMPUTE_BOUND_STEPS { isize::MAX } else { MAX_ROW_BYTES };
        (plane_budget_bytes / (min_row_count + 2 * radius[1])).clamp(MIN_ROW_BYTES, max_row_bytes)
    };
    let column_count = select_column_count(row_bytes);
    let row_count = (plane_budget_bytes / (column_count * cell_bytes) - 2 * radius[1])
        .clamp(min_row_count.max(MIN_BLOCK_ROWS).min(height), height);
    let min_depth_in_radii = if height > 1 {
        // The planes of one block share their reads from L2.
        (MAX_ROW_BYTES / (column_count * cell_bytes)).clamp(2, 8)
    } else if uses_avx512() {
        4
    } else {
        // L2 has enough bandwidth for narrower vectors, and streams deeper blocks better.
        8
    };
    let min_plane_count = (radius[0] * min_depth_in_radii).max(1);
    let plane_count = (L1_STEP_BYTES / (row_count * column_count * cell_bytes)).max(min_plane_count);
    [plane_count, row_count, column_count]
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;

    use proptest::array::uniform3;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        /// With two buffers, a step may compute a cell only while its neighbours are at that step or the next.
        #[test]
        fn blocks_on_a_torus_respect_every_dependency(
            size in uniform3(1..8_isize),
            block_lengths in uniform3(1..6_isize),
            skew in uniform3(0..3_isize),
            step_count in 1..5_usize,
            visits_planes_in_order: bool,
        ) {
            let rings = from_fn(|axis| size[axis] > block_lengths[axis]);
            let tiling = SkewedTiling { block_lengths, skew, rings, visits_planes_in_order };
            let grid = Extent { start: [0; 3], end: size };
            let wrap_position = |position: Coordinates| -> Coordinates {
                from_fn(|axis| position[axis].rem_euclid(size[axis]))
            };
            let initial_counts = grid.iter_positions().map(|position| (position, 0));
            let completed_steps = RefCell::new(HashMap::<_, _>::from_iter(initial_counts));
            tiling.for_each_block(step_count, |_| grid, |step_index, block| {
                let mut completed_steps = completed_steps.borrow_mut();
                for position in block.iter_positions() {
                    for neighbour in Extent::from_cell(position).expand_by(skew, 1).iter_positions() {
                        assert!((step_index..=step_index + 1).contains(&completed_steps[&wrap_position(neighbour)]));
                    }
                    assert_eq!(completed_steps.insert(wrap_position(position), step_index + 1), Some(step_index));
                }
            });
            prop_assert!(completed_steps.take().values().all(|&count| count == step_count));
        }
    }
}
