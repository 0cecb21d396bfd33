//! Computes how a sweep's steps are grouped into rounds, and which cells a rank updates in each step.
//!
//! A round exchanges a halo that is `k` radii deep, and then takes `k` steps. The first step also updates `k - 1` radii
//! of the halo, duplicating the neighbours' work. Each later step updates one radius less, and the last only the tile.
//!
//! A tile is the box of cells that one rank owns, and its halo holds copies of the cells around it. A fixed edge is an
//! edge of the grid that is not periodic.

use std::array::from_fn;
use std::ops::Range;

use super::periodic_wrap::PeriodicWrap;
use super::rotation::BufferRotation;
use super::spec::SweepSpec;
use crate::collective::call;
use crate::grid::coordinates::Coordinates;
use crate::grid::extent::{Extent, Margins};
use crate::grid::geometry::GridGeometry;
use crate::grid::halo_plan::HaloSpec;
use crate::grid::heuristics::{is_wide_step, select_wide_step_count};
use crate::grid::tile_layout::TileLayout;
use crate::memory::Device;
use crate::rank::Rank;
use crate::util::cache_size::get_cache_share_bytes;

/// One rank's view of a validated sweep.
pub struct SweepSchedule {
    pub geometry: GridGeometry,
    pub layout: TileLayout,
    pub radius: Coordinates,
    /// The depth of halo that each step consumes: the radius, except along axes that wrap locally.
    pub halo_per_step: Coordinates,
    /// How far from a cell a step reads each grid.
    pub footprints: Vec<Margins>,
    pub rotation: BufferRotation,
    pub wrap: PeriodicWrap,
    /// The cells to which the stencil applies: all but those within the radius of a fixed edge.
    pub interior: Extent,
    /// The cells that steps process: `interior` if `is_stencil_only`, and otherwise the whole domain.
    pub updated_extent: Extent,
    /// The regions in which a rule replaces the stencil.
    pub rule_regions: Vec<Extent>,
    /// Whether the sweep has none of the other operations of a `Plan`: rules, sources, probes and reductions.
    pub is_stencil_only: bool,
    pub has_reductions: bool,
    /// Whether a cell's value can make the stencil panic.
    pub can_fail_on_values: bool,
    /// The number of buffers that a step accesses.
    pub buffer_count: usize,
    /// See `is_wide_step`.
    pub is_wide: bool,
    /// Whether the sweep has sources or probes, which modify or record single cells.
    pub has_point_operations: bool,
    /// The number of steps in each round. The last round may have fewer.
    pub steps_per_round: usize,
    pub steps: Range<usize>,
}

/// The steps between two exchanges.
pub struct SweepRound<'a> {
    pub schedule: &'a SweepSchedule,
    pub steps: Range<usize>,
}

impl SweepSchedule {
    /// `spec.prepare_grids` must have succeeded for grids of this `geometry` on `device`. Collective.
    #[track_caller]
    pub fn new(rank: &Rank, spec: SweepSpec, rotation: BufferRotation, geometry: GridGeometry, device: Device) -> Self {
        let buffer_count = spec.access.footprints.len() + rotation.count_back_buffers();
        let is_wide = is_wide_step(&geometry, spec.radius[0], buffer_count);
        let mut max_fused_steps = geometry.max_fused_steps;
        if is_wide
            && device == Device::Host
            && !geometry.has_requested_fusion
            && max_fused_steps.min(spec.steps.len()) > 1
        {
            // Ranks on different processors must choose alike.
            let cache_bytes =
                rank.all_reduce_word(call!("planning of a sweep"), get_cache_share_bytes() as u64, u64::min).word;
            max_fused_steps = select_wide_step_count(&geometry, buffer_count, cache_bytes as usize);
        }
        let radius = spec.radius.map(|radius| radius as isize);
        let interior = geometry.compute_interior(radius);
        let is_stencil_only = spec.is_stencil_only();
        // Spreading the steps evenly over the minimum number of rounds keeps the halo as shallow as possible.
        let round_count = spec.steps.len().div_ceil(max_fused_steps).max(1);
        let layout = TileLayout::new(&geometry, rank.id());
        Self {
            geometry,
            layout,
            wrap: PeriodicWrap::new(&geometry, &layout, &rotation, &spec.access.footprints),
            radius,
            halo_per_step: geometry.remove_wrapped_axes(radius),
            rotation,
            interior,
            updated_extent: if is_stencil_only { interior } else { geometry.compute_domain() },
            is_stencil_only,
            is_wide,
            can_fail_on_values: spec.access.can_fail_on_values,
            buffer_count,
            has_reductions: !spec.reductions.is_empty(),
            has_point_operations: spec.has_point_operations(),
            steps_per_round: spec.steps.len().div_ceil(round_count).max(1),
            rule_regions: spec.rule_regions,
            steps: spec.steps,
            footprints: spec.access.footprints,
        }
    }

    /// Returns the halo of `grid` that a round needs: the cells that its first step computes, and those that they read.
    pub fn compute_halo(&self, grid: usize) -> HaloSpec {
        let depth = self.halo_per_step.map(|depth| depth * self.steps_per_round as isize);
        let add_computed_depth = |footprint| {
            let footprint = self.geometry.remove_wrapped_axes(footprint);
            from_fn(|axis| depth[axis] - self.halo_per_step[axis] + footprint[axis])
        };
        let Margins { lower, upper } = self.footprints[grid];
        let margins = Margins { lower: add_computed_depth(lower), upper: add_computed_depth(upper) };
        HaloSpec { depth, margins, has_corners: true, has_boundary_cells: false }
    }

    pub fn iter_rounds(&self) -> impl Iterator<Item = SweepRound<'_>> {
        self.steps.clone().step_by(self.steps_per_round).map(|first_step| {
            let end_step = self.steps.end.min(first_step.saturating_add(self.steps_per_round));
            SweepRound { schedule: self, steps: first_step..end_step }
        })
    }

    /// Lists the parts of `extent`, and of its periodic images, that this rank computes in its tile or its halo.
    pub fn list_periodic_images(&self, extent: Extent) -> Vec<Extent> {
        let GridGeometry { size, periodic, .. } = self.geometry;
        if self.layout.tile.is_empty() {
            return Vec::new();
        }
        let computed_extent = self.layout.tile.expand_by(self.halo_per_step, self.steps_per_round as isize - 1);
        // The computed part of the halo is less than one period deep.
        let period_offsets = Extent::from_fn(|axis| if periodic[axis] { -1..2 } else { 0..1 });
        let mut images = Vec::new();
        for period_offset in period_offsets.iter_positions() {
            let image = extent.shift_by(from_fn(|axis| period_offset[axis] * size[axis] as isize));
            if let Some(overlap) = image.find_overlap(&computed_extent) {
                images.push(overlap);
            }
        }
        images
    }
}

impl SweepRound<'_> {
    pub fn is_first(&self) -> bool {
        self.steps.start == self.schedule.steps.start
    }

    /// The cells that must have valid values after the first `completed_step_count` steps of this round.
    #[inline]
    pub fn compute_valid_extent(&self, completed_step_count: usize) -> Extent {
        let SweepSchedule { layout, halo_per_step, updated_extent, .. } = self.schedule;
        let remaining_step_count = self.steps.len() - completed_step_count;
        layout.tile.expand_by(*halo_per_step, remaining_step_count as isize).intersect(updated_extent)
    }
}
