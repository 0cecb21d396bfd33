//! Validates a sweep against its grids and against the other ranks, and allocates the buffers that it needs.
//!
//! Fields are the grids that a sweep updates, and constants those that it only reads. A step normally reads one buffer
//! of a field and writes its second, the back buffer. A rule replaces the stencil in a region. Sources modify single
//! cells after each step, and probes record them. A fixed edge is an edge of the grid that is not periodic.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use super::access::AccessPattern;
use super::reduction::Reduction;
use super::rotation::{BufferRotation, FieldOutput};
use crate::array::Shared;
use crate::collective::{call, get_element_type};
use crate::error::{ErrorKind, Result};
use crate::grid::coordinates::{Coordinates, project_from_3d};
use crate::grid::extent::Extent;
use crate::grid::geometry::GridGeometry;
use crate::grid::shared_grid::{Grid, allocate_field_buffer};
use crate::memory::Device;
use crate::rank::Rank;
use crate::util::call_context::format_location;

/// The parameters of a sweep that must be the same on every rank.
pub struct SweepSpec {
    pub steps: Range<usize>,
    pub radius: [usize; 3],
    pub rule_regions: Vec<Extent>,
    pub source_positions: Vec<Coordinates>,
    pub probe_positions: Vec<Coordinates>,
    pub reductions: Vec<Reduction>,
    pub access: AccessPattern,
}

impl SweepSpec {
    pub fn has_point_operations(&self) -> bool {
        !self.source_positions.is_empty() || !self.probe_positions.is_empty()
    }

    pub fn is_stencil_only(&self) -> bool {
        !self.has_point_operations() && self.rule_regions.is_empty() && self.reductions.is_empty()
    }

    /// Lets fields inherit each other's buffers, unless an operation needs values that would then be overwritten.
    fn select_rotation(&self, geometry: &GridGeometry) -> BufferRotation {
        let Self { access, source_positions, .. } = self;
        let separate_buffers = || BufferRotation::from_field_count(access.copied_fields.len());
        let interior = geometry.compute_interior(self.radius.map(|radius| radius as isize));
        let probes_fixed_cell = self.probe_positions.iter().any(|&position| !interior.contains(position));
        if probes_fixed_cell || !self.rule_regions.is_empty() || !self.reductions.is_empty() {
            return separate_buffers();
        }
        // A source's change to an inherited buffer is written late, just before the next step computes that cell.
        let may_inherit = |field| source_positions.is_empty() || !access.reads_neighbours(field);
        let rotation = BufferRotation::from_access_pattern(access, may_inherit);
        // The buffers of a cycle can hold the fixed cells of only one field.
        let has_fixed_cells = interior != geometry.compute_domain();
        if has_fixed_cells && rotation.iter_secondary_fields().any(|field| access.reads_neighbours(field)) {
            return separate_buffers();
        }
        rotation
    }

    /// Validates the grids, gives them all one layout, and allocates the back buffers that the returned rotation needs.
    /// Collective. `planning` is this rank's result of analysing the kernels.
    #[track_caller]
    pub fn prepare_grids<T: Shared, const D: usize>(
        &self,
        rank: &Rank,
        fields: &mut [&mut Grid<T, D>],
        constants: &mut [&mut Grid<T, D>],
        device: Device,
        planning: Result<()>,
    ) -> Result<BufferRotation> {
        let radius = project_from_3d::<_, D>(self.radius);
        let field_count = fields.len();
        let constant_count = constants.len();
        let operations = self.describe_operations();
        let call = call!(
            "sweep of steps {:?} with radius {:?} over {} fields and {} constants of {}{}",
            self.steps,
            radius,
            field_count,
            constant_count,
            get_element_type::<T>(),
            operations
        );
        let grids: Vec<&Grid<T, D>> = fields.iter().chain(&*constants).map(|grid| &**grid).collect();
        let validation = self.validate_grids(&grids, device).map_err(|reason| {
            let location = format_location(Some(call.location));
            ErrorKind::Invalid.with_message(format_args!("cannot sweep at {location}: {reason}"))
        });
        rank.propagate_error(call, validation.and(planning))?;

        // Rules read beyond fixed edges. If one grid has that padding then all need it, to have the same layout.
        if !self.rule_regions.is_empty() || grids.iter().any(|grid| grid.geometry.has_boundary_padding) {
            for grid in fields.iter_mut() {
                grid.add_boundary_padding(rank, call)?;
            }
            for grid in constants {
                grid.add_boundary_padding(rank, call)?;
            }
        }
        let rotation = self.select_rotation(&fields[0].geometry);
        for (field, &output) in fields.iter_mut().zip(&rotation.outputs) {
            if output == FieldOutput::BackBuffer && field.back_buffer.is_none() {
                field.back_buffer = Some(allocate_field_buffer::<T, D>(rank, call, field.geometry, device)?);
            }
        }
        Ok(rotation)
    }

    /// Summarises the kernels and the other operations, for the comparison of the ranks' calls.
    fn describe_operations(&self) -> String {
        let graph_hash = self.access.graph_hash;
        let kernel = if graph_hash == 0 { String::new() } else { format!(" (kernel hash {graph_hash:x})") };
        if self.is_stencil_only() {
            return kernel;
        }
        let Self { rule_regions, source_positions, probe_positions, reductions, .. } = self;
        let position_hash = FxBuildHasher.hash_one((rule_regions, source_positions, probe_positions));
        format!(
            "{kernel}, with {} rules, {} sources and {} probes (position hash {position_hash:x}), \
             and the reductions {reductions:?}",
            rule_regions.len(),
            source_positions.len(),
            probe_positions.len()
        )
    }

    /// The error is the reason why this sweep cannot run on `grids`.
    fn validate_grids<T: Shared, const D: usize>(
        &self,
        grids: &[&Grid<T, D>],
        device: Device,
    ) -> std::result::Result<(), String> {
        if let Some(grid) = grids.iter().find(|grid| grid.device() != device) {
            return Err(format!(
                "this sweep is for {device}, but was given a {grid:?}. \
                 A plain closure is for the host, `run_cuda` and `on_gpu` are for the GPU, \
                 and a `kernel!` is for either"
            ));
        }
        let geometry = &grids[0].geometry;
        if let Some(difference) = grids.iter().find_map(|grid| geometry.describe_difference::<D>(&grid.geometry)) {
            return Err(format!("the grids of a sweep must be built with the same options, but {difference}"));
        }
        if (0..3).any(|axis| self.radius[axis] > geometry.halo_widths[axis]) {
            let radius = project_from_3d::<_, D>(self.radius);
            let halo = project_from_3d::<_, D>(geometry.halo_widths);
            return Err(format!(
                "the sweep's radius is {radius:?} but the grid's halo is {halo:?}. \
                 Build the grid with `.halo({radius:?})`"
            ));
        }
        let interior = geometry.compute_interior(self.radius.map(|radius| radius as isize));
        for &position in &self.source_positions {
            if !interior.contains(position) && !self.rule_regions.iter().any(|region| region.contains(position)) {
                return Err(format!(
                    "the source at {:?} is within the radius of a fixed edge. Move it, or give that cell a rule",
                    project_from_3d::<_, D>(position)
                ));
            }
        }
        Ok(())
    }
}
