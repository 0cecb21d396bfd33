//! `Plan`: a sweep bound to its grids, with its boundary rules, sources, probes and reductions.
//!
//! The methods that take closures or CUDA code are in `cpu/host_plan.rs` and `gpu/gpu_plan.rs`.
//!
//! Fields are the grids that a sweep updates, and constants those that it only reads. A rule replaces the stencil in a
//! region. Sources modify single cells after each step, and probes record them.

use std::ops::Range;

use super::access::AccessPattern;
use super::backend::SweepBackend;
use super::builder::Sweep;
use super::point_operations::PointOperations;
use super::reduction::{Reduction, ReductionState};
use super::rounds::run_sweep;
use super::schedule::SweepSchedule;
use super::spec::SweepSpec;
use super::stencil::Radius;
use crate::array::Shared;
use crate::collective::call;
use crate::error::Result;
use crate::grid::coordinates::{Coordinates, expand_to_3d};
use crate::grid::extent::Extent;
use crate::grid::shared_grid::Grid;
use crate::memory::Device;
use crate::rank::Rank;

/// A [`Sweep`] bound to its fields and constants, from [`on_host`](Sweep::on_host) or [`on_gpu`](Sweep::on_gpu).
///
/// In each step, the stencil and the rules compute the next values of every cell. Sources then modify single cells, and
/// probes and reductions read the result. They must all be the same on every rank. Results depend neither on the rank
/// count nor on `fuse`.
///
/// ```
/// use farside::{Grid, Radius, Reduction, Sweep};
///
/// farside::run(2, |rank| {
///     let mut rod = Grid::<f64, 1>::new(rank, [3])?;
///     let mut samples = vec![];
///     let mut totals = vec![];
///     Sweep::new(0..3, Radius::<1>)
///         .on_host([&mut rod], [])
///         .rule([0..1], |_, [u], []| [(u[[0]] + u[[1]]) / 2.0])
///         .rule([2..3], |_, [u], []| [(u[[-1]] + u[[0]]) / 2.0])
///         .source([0], |_, [u]| [u + 4.0])
///         .probe([2], &mut samples)
///         .reduce(Reduction::Sum, |_| true, &mut totals, |_, _, [u], []| u)
///         .run(rank, |_, [u], []| [(u[[-1]] + u[[1]]) / 2.0])?;
///     assert_eq!(samples, [[0.0], [0.0], [1.0]]);
///     assert_eq!(totals, [4.0, 8.0, 12.0]);
///     Ok(())
/// })
/// .unwrap();
/// ```
#[must_use]
pub struct Plan<'a, T, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize, Code> {
    sweep: Sweep<'a, R>,
    fields: [&'a mut Grid<T, D>; FIELDS],
    constants: [&'a mut Grid<T, D>; CONSTANTS],
    rule_regions: Vec<Extent>,
    operations: StepOperations<'a, T, FIELDS>,
    /// The backend's code for each rule region and each reduction, in the same order.
    pub(super) code: Code,
}

/// Runs all the steps of a plan with the given backend.
pub(super) type RunBackendFn<'a> = &'a mut dyn FnMut(&dyn SweepBackend);

/// The operations that follow the stencil and the rules in a step.
pub(super) struct StepOperations<'a, T, const FIELDS: usize> {
    pub points: PointOperations<'a, T, FIELDS>,
    pub reductions: Vec<ReductionState<'a>>,
}

impl<'a, T: Shared, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize, Code: Default>
    Plan<'a, T, D, R, FIELDS, CONSTANTS, Code>
{
    pub(super) fn new(
        sweep: Sweep<'a, R>,
        fields: [&'a mut Grid<T, D>; FIELDS],
        constants: [&'a mut Grid<T, D>; CONSTANTS],
    ) -> Self {
        const { assert!(FIELDS > 0, "a sweep needs a field to write") };
        let operations = StepOperations { points: PointOperations::default(), reductions: Vec::new() };
        Self { sweep, fields, constants, rule_regions: Vec::new(), operations, code: Code::default() }
    }

    pub(super) fn get_first_field(&self) -> &Grid<T, D> {
        self.fields[0]
    }

    #[track_caller]
    fn to_checked_coordinates(&self, position: [usize; D]) -> Coordinates {
        self.get_first_field().assert_in_bounds(position);
        expand_to_3d(position.map(|index| index as isize), 0)
    }

    /// After each step, replaces the `values` of the fields at `position` with `update(step, values)`. Local.
    ///
    /// Like a stencil, `update` may run on several ranks. Panics if `position` is out of bounds.
    #[track_caller]
    pub fn source(mut self, position: [usize; D], update: impl Fn(usize, [T; FIELDS]) -> [T; FIELDS] + 'a) -> Self {
        let position = self.to_checked_coordinates(position);
        self.operations.points.add_source(position, Box::new(update));
        self
    }

    /// Records the values of the fields at `position` after each step. They are appended to `samples` on every rank
    /// when the sweep ends. Local.
    ///
    /// Panics if `position` is out of bounds.
    #[track_caller]
    pub fn probe(mut self, position: [usize; D], samples: &'a mut Vec<[T; FIELDS]>) -> Self {
        let position = self.to_checked_coordinates(position);
        self.operations.points.add_probe(position, samples);
        self
    }

    #[track_caller]
    pub(super) fn add_rule_region(&mut self, region: [Range<usize>; D]) {
        self.rule_regions.push(self.get_first_field().region(region).extent);
    }

    pub(super) fn add_reduction(
        &mut self,
        operation: Reduction,
        is_active_at: impl Fn(usize) -> bool + 'a,
        results: &'a mut Vec<f64>,
    ) {
        self.operations.reductions.push(ReductionState::new(operation, Box::new(is_active_at), results));
    }
}

impl<
    'a,
    T: Shared,
    const D: usize,
    const R0: usize,
    const R1: usize,
    const R2: usize,
    const FIELDS: usize,
    const CONSTANTS: usize,
    Code,
> Plan<'a, T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS, Code>
{
    /// Validates the plan for `device`, allocates what its grids lack, and computes its schedule. Collective.
    ///
    /// Without an `access` pattern, every grid is exchanged to the full radius, and every field has two buffers.
    #[track_caller]
    pub(super) fn build_schedule(
        &mut self,
        rank: &Rank,
        device: Device,
        access: Result<Option<AccessPattern>>,
    ) -> Result<SweepSchedule> {
        let radius = self.sweep.radius.expand_to_3d::<D>();
        let (access, planning) = match access {
            Ok(access) => (access, Ok(())),
            Err(error) => (None, Err(error)),
        };
        let access = access.unwrap_or_else(|| {
            AccessPattern::from_radius(radius.map(|radius| radius as isize), FIELDS, FIELDS + CONSTANTS)
        });
        let StepOperations { points, reductions } = &mut self.operations;
        let spec = SweepSpec {
            steps: self.sweep.steps.clone(),
            radius,
            access,
            rule_regions: self.rule_regions.clone(),
            source_positions: points.list_source_positions(),
            probe_positions: points.list_probe_positions(),
            reductions: reductions.iter().map(|reduction| reduction.operation).collect(),
        };
        let rotation = spec.prepare_grids(rank, &mut self.fields, &mut self.constants, device, planning)?;
        let schedule = SweepSchedule::new(rank, spec, rotation, self.fields[0].geometry, device);
        points.assign_local_points(&schedule);
        Ok(schedule)
    }

    /// Runs `schedule`, and then delivers the results of the probes and reductions. Collective.
    ///
    /// `with_backend` creates a backend that borrows its first two arguments, and passes it to its third argument.
    ///
    /// # Safety
    ///
    /// `schedule` must come from this plan's `build_schedule`, and the backend must be for the same device, cell type,
    /// radius and numbers of grids.
    #[track_caller]
    pub(super) unsafe fn execute_schedule(
        self,
        rank: &Rank,
        schedule: &SweepSchedule,
        with_backend: impl FnOnce(&StepOperations<'a, T, FIELDS>, &Code, RunBackendFn),
    ) {
        let Self { mut sweep, mut fields, mut constants, operations, code, .. } = self;
        let call = call!("start of a sweep");
        with_backend(&operations, &code, &mut |backend| {
            // SAFETY: `sweep-in-bounds`; the caller guarantees that `schedule` and `backend` belong to this plan.
            unsafe { run_sweep(rank, call, schedule, &mut fields, &mut constants, backend, &mut sweep.on_progress) }
        });
        operations.points.all_gather_probes(rank, schedule);
        for reduction in operations.reductions {
            reduction.all_reduce_results(rank, sweep.steps.clone());
        }
    }
}
