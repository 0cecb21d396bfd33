//! The main loop of a sweep, which alternates halo exchanges with the steps that a backend takes.
//!
//! The fields' buffers change slots at each step, as `rotation` describes. A constant has a single buffer, whose halo
//! is exchanged only in the first round.
//!
//! A round is one halo exchange and the time steps that follow it. Fields are the grids that a sweep updates, and
//! constants those that it only reads. A tile is the box of cells that one rank owns. A phase is a collective scope in
//! which each rank has exclusive access to its own cells. Boundary cells lie beyond a fixed (non-periodic) edge, and
//! fixed cells lie inside the grid, within the stencil's radius of such an edge.

use super::backend::{SweepBackend, SweepBuffers};
use super::fixed_cells::{SavedFixedCells, replicate_fixed_cells, zero_boundary_padding};
use super::rotation::FieldOutput;
use super::schedule::SweepSchedule;
use crate::array::Shared;
use crate::collective::CollectiveCall;
use crate::grid::extent::Extent;
use crate::grid::geometry::TileIntersection;
use crate::grid::halo_exchange::{HaloExchange, HaloSource};
use crate::grid::halo_plan::HaloSpec;
use crate::grid::shared_grid::Grid;
use crate::grid::tile_layout::TileLayout;
use crate::memory::Device;
use crate::rank::Rank;
use crate::rma::{CopyDestination, MemoryRegion};
use crate::segment::Window;

const HAS_BUFFER: &str = "`prepare_grids` allocated every buffer that the rotation uses";

/// This rank's parts of the grids, during the sweep's phase.
struct PhaseBuffers<'a> {
    /// The buffer in each slot of the rotation, followed by those of the constants. An unused slot has none.
    regions: Vec<Option<&'a MemoryRegion>>,
    field_count: usize,
}

impl<'a> PhaseBuffers<'a> {
    fn get_slot(&self, slot: usize) -> CopyDestination<'a> {
        self.regions[slot].expect(HAS_BUFFER).as_span().into()
    }

    /// Returns the slot with the current values of a field or a constant.
    fn get_grid_slot(&self, grid: usize) -> usize {
        if grid < self.field_count { grid } else { self.field_count + grid }
    }

    fn get_grid(&self, grid: usize) -> CopyDestination<'a> {
        self.get_slot(self.get_grid_slot(grid))
    }

    /// Gives the new values in `extent` of the first `grid_count` grids their periodic images. In the first round, it
    /// also copies the fixed cells to the other buffers, because no step writes them.
    ///
    /// # Safety
    ///
    /// The buffers must satisfy rule `sweep-in-bounds`.
    unsafe fn prepare_inputs(
        &self,
        schedule: &SweepSchedule,
        extent: &Extent,
        grid_count: usize,
        is_first_round: bool,
    ) {
        let find_buffer = |grid| Some(self.regions[self.get_grid_slot(grid)].filter(|_| grid < grid_count)?.base);
        // SAFETY: `sweep-in-bounds`, which the caller guarantees. Only a grid on the host has images to copy.
        unsafe { schedule.wrap.copy_images(extent, find_buffer) };
        if is_first_round && !extent.is_empty() {
            replicate_fixed_cells(schedule, extent, |slot| self.get_slot(slot));
        }
    }

    /// Sets the addresses of the fields' buffers after each number of steps from now.
    fn write_field_addresses(&self, schedule: &SweepSchedule, addresses: &mut [Vec<*mut u8>]) {
        let mut regions = self.regions.clone();
        for step_addresses in addresses {
            step_addresses.clear();
            step_addresses.extend(regions[..self.field_count].iter().map(|region| region.expect(HAS_BUFFER).base));
            schedule.rotation.rotate_items(&mut regions, 1);
        }
    }
}

/// Runs `schedule` in a phase on the grids. Collective.
///
/// # Safety
///
/// `schedule` and `backend` must have been created for the plan that holds these grids.
pub unsafe fn run_sweep<T: Shared, const D: usize>(
    rank: &Rank,
    call: CollectiveCall,
    schedule: &SweepSchedule,
    fields: &mut [&mut Grid<T, D>],
    constants: &mut [&mut Grid<T, D>],
    backend: &dyn SweepBackend,
    on_progress: &mut dyn FnMut(usize),
) {
    // The boundary cells are saved, because a field may end in another buffer, and rules need zeros there.
    let boundaries: Vec<_> = fields.iter().chain(&*constants).map(|grid| grid.read_boundary()).collect();
    // A field whose boundary cells are zeros must not inherit others.
    let may_inherit_boundary =
        schedule.rotation.iter_secondary_fields().next().is_some() && boundaries.iter().any(Option::is_some);
    let zeroes_boundary =
        fields[0].device() == Device::Host && (may_inherit_boundary || !schedule.rule_regions.is_empty());

    let mut slots = Vec::new();
    let mut back_slots = Vec::new();
    let mut exchanges = Vec::new();
    for (field, &output) in fields.iter_mut().zip(&schedule.rotation.outputs) {
        slots.push(Some(&mut field.window));
        back_slots.push(field.back_buffer.as_mut().filter(|_| output == FieldOutput::BackBuffer));
        exchanges.push(&mut field.exchange);
    }
    slots.append(&mut back_slots);
    for constant in constants.iter_mut() {
        slots.push(Some(&mut constant.window));
        exchanges.push(&mut constant.exchange);
    }
    // SAFETY: the caller guarantees that the grids, and so these windows, belong to the plan.
    unsafe { run_phase_on_slots(rank, call, schedule, slots, exchanges, zeroes_boundary, backend, on_progress) };

    for (grid, boundary) in fields.iter().chain(&*constants).zip(boundaries) {
        if let Some(values) = boundary {
            grid.write_boundary(values);
        }
    }
}

/// Runs the rounds in a phase on the windows in `slots`, and then moves the windows to the slots that their values
/// belong to. It has the preconditions of `run_sweep`.
#[expect(clippy::too_many_arguments, reason = "it is the part of `run_sweep` that is not generic")]
unsafe fn run_phase_on_slots(
    rank: &Rank,
    call: CollectiveCall,
    schedule: &SweepSchedule,
    mut slots: Vec<Option<&mut Window>>,
    exchanges: Vec<&mut HaloExchange>,
    zeroes_boundary: bool,
    backend: &dyn SweepBackend,
    on_progress: &mut dyn FnMut(usize),
) {
    let used_slots = Vec::from_iter(slots.iter().map(Option::is_some));
    let mut windows = Vec::from_iter(slots.iter_mut().flatten().map(|window| &mut **window));
    let rotation_count = rank.run_phase(call, &mut windows, |windows| {
        if schedule.steps.is_empty() {
            return 0;
        }
        let mut regions = windows.iter().map(|window| window.get_local_region());
        let regions = Vec::from_iter(used_slots.iter().map(|&is_used| if is_used { regions.next() } else { None }));
        if zeroes_boundary {
            for region in regions.iter().flatten() {
                zero_boundary_padding(schedule, region.as_span().into());
            }
        }
        let buffers = PhaseBuffers { regions, field_count: schedule.rotation.outputs.len() };
        // SAFETY: `sweep-in-bounds`; this is the phase, and `prepare_grids` gave every buffer the schedule's layout.
        unsafe { run_rounds(schedule, buffers, exchanges, backend, on_progress) }
    });

    // Rule `tile-in-bounds` holds for every buffer, and all ranks swap alike because they run the same rounds.
    schedule.rotation.for_each_swap(rotation_count, |first_slot, second_slot| {
        let [first, second] = slots.get_disjoint_mut([first_slot, second_slot]).expect("a cycle's slots differ");
        std::mem::swap::<Window>(first.as_mut().expect(HAS_BUFFER), second.as_mut().expect(HAS_BUFFER));
    });
}

/// Splits the cells of `halo` by the tile that owns them.
fn list_halo_boxes(schedule: &SweepSchedule, halo: &HaloSpec) -> Vec<(Extent, HaloSource)> {
    let SweepSchedule { geometry, layout: TileLayout { tile, padded_extent, .. }, .. } = schedule;
    let extent = tile.expand_by(halo.depth, 1).intersect(padded_extent).intersect(&geometry.compute_domain());
    let mut boxes = Vec::new();
    for TileIntersection { extent, source_position, .. } in geometry.list_tile_intersections(&extent) {
        if extent != *tile {
            let source = if tile.contains(source_position) { HaloSource::OwnRank } else { HaloSource::Neighbours };
            boxes.push((extent, source));
        }
    }
    boxes
}

/// Runs every round, and returns the number of steps by which the buffers have rotated.
///
/// # Safety
///
/// The buffers must be those of the plan of `schedule` and `backend`, held in a phase (rule `sweep-in-bounds`).
unsafe fn run_rounds(
    schedule: &SweepSchedule,
    mut buffers: PhaseBuffers,
    mut exchanges: Vec<&mut HaloExchange>,
    backend: &dyn SweepBackend,
    on_progress: &mut dyn FnMut(usize),
) -> usize {
    let SweepSchedule { geometry, layout, rotation, .. } = schedule;
    let field_count = buffers.field_count;
    let mut addresses = SweepBuffers {
        fields: vec![Vec::new(); schedule.steps_per_round + 1],
        constants: buffers.regions[2 * field_count..].iter().flatten().map(|region| region.base).collect(),
        layout: *layout,
        grid_size: geometry.get_extent().end,
    };
    let save_fixed_cells = |field| SavedFixedCells::from_buffer(schedule, field, buffers.get_slot(field).as_source());
    let saved_fixed_cells = Vec::from_iter(rotation.iter_secondary_fields().map(save_fixed_cells));
    // SAFETY: `sweep-in-bounds`, which the caller guarantees.
    unsafe { buffers.prepare_inputs(schedule, &layout.tile, exchanges.len(), true) };

    let halos = Vec::from_iter((0..exchanges.len()).map(|grid| schedule.compute_halo(grid)));
    let halo_boxes = list_halo_boxes(schedule, &halos[0]);
    let mut rotation_count = 0;
    for round in schedule.iter_rounds() {
        for (grid, exchange) in exchanges.iter_mut().enumerate() {
            exchange.send_without_signal(buffers.get_grid(grid).as_source(), halos[grid]);
        }
        exchanges[0].signal_neighbours();
        let unpack_halos = |source| {
            for (grid, exchange) in exchanges.iter().enumerate() {
                // `preserves_boundary` is irrelevant, because the halos have no boundary cells.
                exchange.unpack(buffers.get_grid(grid), source, false);
            }
            for (halo_box, _) in halo_boxes.iter().filter(|(_, sender)| *sender == source) {
                // SAFETY: `sweep-in-bounds`, which the caller guarantees.
                unsafe { buffers.prepare_inputs(schedule, halo_box, exchanges.len(), round.is_first()) };
            }
        };
        unpack_halos(HaloSource::OwnRank);
        let mut receive_halos = || {
            exchanges[0].wait();
            unpack_halos(HaloSource::Neighbours);
        };
        buffers.write_field_addresses(schedule, &mut addresses.fields);
        // SAFETY: `sweep-in-bounds`, which the caller guarantees for these buffers and this schedule.
        let step_count = unsafe { backend.run_round(&round, &addresses, &mut receive_halos) };
        rotation.rotate_items(&mut buffers.regions, step_count);
        rotation_count += step_count;
        // The halos of the constants stay valid after the first round.
        exchanges.truncate(field_count);
        // On a GPU, this waits for the round's kernels, which are on the same stream as its copies.
        buffers.get_slot(0).wait_for_copies();
        on_progress(round.steps.end);
    }
    for saved in saved_fixed_cells {
        saved.restore_cells(schedule, |slot| buffers.get_slot(slot));
    }
    rotation_count
}
