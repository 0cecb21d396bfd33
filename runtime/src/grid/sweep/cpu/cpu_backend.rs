//! Runs a round on the CPU, and overlaps its halo exchange with the cells that need no halo.
//!
//! Along each axis, a tile has a core and up to two border bands. The core shrinks by one radius at each step, so it
//! never depends on another rank's cells, and the bands cover the rest. A subdomain is one band or the core along each
//! axis. The subdomain that is the core along all axes takes all the round's steps first, while the halos arrive. A
//! band then reads only cells of the core that the core's later steps, which are smaller, have not overwritten.
//!
//! A round is one halo exchange and the time steps that follow it. A tile is the box of cells that one rank owns.

use std::array::from_fn;

use super::cache_block::SweepStep;
use super::tiling::SkewedTiling;
use crate::grid::coordinates::Coordinates;
use crate::grid::extent::Extent;
use crate::grid::geometry::GridGeometry;
use crate::grid::sweep::backend::{SweepBackend, SweepBuffers};
use crate::grid::sweep::rotation::FieldOutput;
use crate::grid::sweep::schedule::{SweepRound, SweepSchedule};

/// Takes one step on a box of cells. The box is not empty, and the arguments satisfy rule `sweep-in-bounds`.
pub type UpdateCellsFn<'a> = &'a dyn Fn(&SweepBuffers, SweepStep, &Extent);

pub struct CpuSweepBackend<'a> {
    pub update_cells: UpdateCellsFn<'a>,
    /// Is called with the number of the next step, when a round has computed all its blocks.
    pub finish_round: &'a dyn Fn(usize),
    pub tiling: SkewedTiling,
}

#[derive(Clone, Copy, PartialEq)]
enum AxisBand {
    Core,
    Lower,
    Upper,
    /// The entire axis, if the tile is too thin to have a core.
    Whole,
}

/// Whether the stencil reads another rank's cells on each side of the tile, along one axis.
#[derive(Clone, Copy)]
struct RemoteSides {
    lower: bool,
    upper: bool,
}

impl RemoteSides {
    fn new(schedule: &SweepSchedule, axis: usize) -> Self {
        let SweepSchedule { geometry, layout, radius, .. } = schedule;
        let is_exchanged = geometry.tile_counts[axis] > 1 && radius[axis] > 0;
        let is_periodic = geometry.periodic[axis];
        Self {
            lower: is_exchanged && (is_periodic || layout.tile.start[axis] > 0),
            upper: is_exchanged && (is_periodic || layout.tile.end[axis] < geometry.size[axis] as isize),
        }
    }
}

/// The division of a round's cells into subdomains.
struct RoundPartition<'a> {
    round: &'a SweepRound<'a>,
    remote_sides: [RemoteSides; 3],
}

impl RoundPartition<'_> {
    /// Lists the bands along `axis`, with the core first.
    fn list_bands(&self, axis: usize) -> &'static [AxisBand] {
        let SweepSchedule { layout, radius, .. } = self.round.schedule;
        let tile_length = layout.tile.end[axis] - layout.tile.start[axis];
        let has_core = tile_length >= 2 * self.round.steps.len() as isize * radius[axis];
        match self.remote_sides[axis] {
            RemoteSides { lower: false, upper: false } => &[AxisBand::Core],
            _ if !has_core => &[AxisBand::Whole],
            RemoteSides { lower: true, upper: false } => &[AxisBand::Core, AxisBand::Lower],
            RemoteSides { lower: false, upper: true } => &[AxisBand::Core, AxisBand::Upper],
            RemoteSides { lower: true, upper: true } => &[AxisBand::Core, AxisBand::Lower, AxisBand::Upper],
        }
    }

    /// Returns the cells of `subdomain` that the round's step `step_index` updates.
    fn compute_extent(&self, subdomain: [AxisBand; 3], step_index: usize) -> Extent {
        let SweepSchedule { layout, radius, .. } = self.round.schedule;
        let valid = self.round.compute_valid_extent(step_index + 1);
        let shrunk_tile = layout.tile.expand_by(*radius, -(step_index as isize + 1));
        let extent = Extent::from_fn(|axis| {
            let remote_sides = self.remote_sides[axis];
            let core_start = if remote_sides.lower { shrunk_tile.start[axis] } else { valid.start[axis] };
            let core_end = if remote_sides.upper { shrunk_tile.end[axis] } else { valid.end[axis] };
            match subdomain[axis] {
                AxisBand::Core => core_start..core_end,
                AxisBand::Lower => valid.start[axis]..core_start,
                AxisBand::Upper => core_end..valid.end[axis],
                AxisBand::Whole => valid.get_range(axis),
            }
        });
        extent.intersect(&valid)
    }
}

impl SweepBackend for CpuSweepBackend<'_> {
    unsafe fn run_round(&self, round: &SweepRound, buffers: &SweepBuffers, receive_halos: &mut dyn FnMut()) -> usize {
        const CORE: [AxisBand; 3] = [AxisBand::Core; 3];
        let schedule = round.schedule;
        let SweepSchedule { geometry, layout, rotation, wrap, .. } = schedule;
        let step_count = round.steps.len();
        if layout.tile.is_empty() {
            receive_halos();
            return step_count;
        }
        let partition = RoundPartition { round, remote_sides: from_fn(|axis| RemoteSides::new(schedule, axis)) };
        let update_block = |step_index: usize, block: &Extent| {
            let step = SweepStep { source_buffer: step_index, number: round.steps.start + step_index };
            (self.update_cells)(buffers, step, block);
        };
        let update_periodic_block = |step_index: usize, block: &Extent| {
            let find_written_buffer = |grid: usize| match rotation.outputs.get(grid) {
                Some(FieldOutput::BackBuffer | FieldOutput::InPlace) => Some(buffers.fields[step_index + 1][grid]),
                Some(FieldOutput::Inherited) | None => None,
            };
            split_at_periods(geometry, block, |part| {
                update_block(step_index, part);
                // SAFETY: `sweep-in-bounds`, which the caller guarantees.
                unsafe { wrap.copy_images(part, find_written_buffer) };
            });
        };
        let run_subdomain = |subdomain: [AxisBand; 3]| {
            let compute_extent = |step_index| partition.compute_extent(subdomain, step_index);
            if geometry.periodic == [false; 3] {
                self.tiling.for_each_block(step_count, compute_extent, update_block);
            } else {
                self.tiling.for_each_block(step_count, compute_extent, update_periodic_block);
            }
        };

        let bands: [_; 3] = from_fn(|axis| partition.list_bands(axis));
        if bands.map(|axis_bands| axis_bands[0]) == CORE {
            run_subdomain(CORE);
        }
        receive_halos();
        for &plane_band in bands[0] {
            for &row_band in bands[1] {
                for &column_band in bands[2] {
                    let subdomain = [plane_band, row_band, column_band];
                    if subdomain != CORE {
                        run_subdomain(subdomain);
                    }
                }
            }
        }
        (self.finish_round)(round.steps.end);
        step_count
    }
}

/// Splits `block` at the multiples of each periodic axis's size, so that positions are consecutive within each part.
/// Along an axis that wraps locally, it also moves each part into the tile.
#[inline]
fn split_at_periods(geometry: &GridGeometry, block: &Extent, mut visit_part: impl FnMut(&Extent)) {
    let size = geometry.get_extent().end;
    if block.intersect(&geometry.get_extent()) == *block {
        return visit_part(block);
    }
    let periods = Extent::from_fn(|axis| {
        block.start[axis].div_euclid(size[axis])..(block.end[axis] - 1).div_euclid(size[axis]) + 1
    });
    for period in periods.iter_positions() {
        let distance: Coordinates = from_fn(|axis| period[axis] * size[axis]);
        let part = block.intersect(&geometry.get_extent().shift_by(distance));
        visit_part(&part.shift_by(from_fn(|axis| if geometry.wraps_locally[axis] { -distance[axis] } else { 0 })));
    }
}
