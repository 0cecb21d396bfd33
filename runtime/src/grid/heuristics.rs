//! Cost models that choose the parameters of a grid that its builder leaves unspecified. They affect only speed and
//! memory, and never the computed values.
//!
//! A tile is the box of cells that one rank owns, and its halo holds copies of the cells around it. A step applies a
//! stencil once to every cell. Fusing `k` steps exchanges a halo `k` times as deep, once every `k` steps, and
//! recomputes the neighbours' cells in that halo in between. A fixed edge is an edge of the grid that is not periodic.
//!
//! Arrays have three axes. An axis that a grid of `D` dimensions lacks has length 1 and halo width 0, so it has no
//! effect. The weights and limits are tuning parameters, and are not derived from the models.

use super::geometry::GridGeometry;
use crate::memory::Device;

/// The upper limit even for a requested count, because fusing more steps gains nothing.
const MAX_FUSED_STEPS: usize = 64;

/// Returns the number of tiles along each axis. It uses as many ranks as possible, then minimises the size of a tile
/// with its weighted halos, and then prefers to split the first axis.
pub fn select_split(size: [usize; 3], halo_widths: [usize; 3], rank_count: usize) -> [usize; 3] {
    // The cost of a halo cell relative to a tile's cell. The last axis is contiguous, so it costs more: splitting it
    // makes halos strided and rows short.
    const HALO_COST_BY_AXIS: [u128; 3] = [8, 8, 48];
    let get_max_tile_count = |axis: usize, available_ranks: usize| available_ranks.min(size[axis]).max(1);
    let candidates = (1..=get_max_tile_count(0, rank_count)).flat_map(|count_0| {
        (1..=get_max_tile_count(1, rank_count / count_0))
            .map(move |count_1| [count_0, count_1, get_max_tile_count(2, rank_count / count_0 / count_1)])
    });
    let compute_cost = |tile_counts: &[usize; 3]| {
        let compute_weighted_length = |axis: usize| {
            let tile_length = size[axis].div_ceil(tile_counts[axis]);
            // Ignoring periodicity, a tile has at most 0, 1 or 2 neighbours along an axis of 1, 2 or more tiles.
            let halo_length = halo_widths[axis] * (tile_counts[axis] - 1).min(2);
            tile_length as u128 + HALO_COST_BY_AXIS[axis] * halo_length as u128
        };
        let idle_rank_count = rank_count - tile_counts.iter().product::<usize>();
        let weighted_volume: u128 = (0..3).map(compute_weighted_length).product();
        // The three criteria in order of priority. The last decreases as the first axis gets more tiles.
        (idle_rank_count, weighted_volume, rank_count - tile_counts[0])
    };
    candidates.min_by_key(compute_cost).unwrap_or([1; 3])
}

/// Returns the maximum number of steps for one exchange: `requested_count` or else an estimate of the optimum, limited
/// so that the fused halo is no deeper than the thinnest tile.
pub fn select_fused_step_count<const D: usize>(
    geometry: &GridGeometry,
    requested_count: Option<usize>,
    device: Device,
) -> usize {
    let exchanged_axes = list_exchanged_axes(geometry);
    let max_count = exchanged_axes
        .iter()
        .map(|&axis| geometry.get_min_tile_length(axis) / geometry.halo_widths[axis])
        .fold(MAX_FUSED_STEPS, usize::min);
    let step_count =
        requested_count.unwrap_or_else(|| estimate_fused_step_count::<D>(geometry, &exchanged_axes, device));
    step_count.min(max_count).max(1)
}

/// Estimates the best number of steps to fuse, which may be 0. A tile has neighbours along `exchanged_axes`.
///
/// Fusing saves exchanges and passes over memory. It costs redundant computation in the halos, and memory for them.
fn estimate_fused_step_count<const D: usize>(
    geometry: &GridGeometry,
    exchanged_axes: &[usize],
    device: Device,
) -> usize {
    /// Halo memory is negligible while it is under this size.
    const NEGLIGIBLE_HALO_BYTES: f64 = (2 << 20) as f64;

    // The count beyond which the model assumes no further gain.
    let max_useful_count = match device {
        Device::Host if D == 3 => 8,
        Device::Host => 32,
        Device::Gpu => MAX_FUSED_STEPS,
    };
    // Without neighbours, fusing needs no deeper halo and no redundant computation.
    if exchanged_axes.is_empty() {
        return max_useful_count;
    }
    let tile_bytes = compute_tile_bytes(geometry);
    let tile_to_halo_ratio = compute_tile_to_halo_ratio(geometry, exchanged_axes);

    // With two sides and two buffers, each fused step adds `4 * tile_bytes / tile_to_halo_ratio` bytes, so
    // `tile_to_halo_ratio / n` steps add `4 / n` of `tile_bytes`. The budget is 1/4 (n = 16) in 3-D and 1/16 (n = 64)
    // otherwise, but 1/2 (n = 8) for the first 4 steps, which gain the most.
    let count_within_budget = tile_to_halo_ratio / if D == 3 { 16.0 } else { 64.0 };
    let count_for_memory = count_within_budget.max((tile_to_halo_ratio / 8.0).min(4.0));
    // A 2-D tile may exceed that budget while its halos take at most `NEGLIGIBLE_HALO_BYTES`. The second limit keeps
    // the redundant computation to about 1/16 of the tile's.
    let count_for_small_tile =
        if D == 2 { tile_to_halo_ratio * (NEGLIGIBLE_HALO_BYTES / 4.0 / tile_bytes).min(1.0 / 16.0) } else { 0.0 };
    let count_for_latency = estimate_count_for_latency(tile_to_halo_ratio, tile_bytes, device);
    // Each criterion alone justifies its count, so the largest count applies.
    (count_for_memory.max(count_for_small_tile).max(count_for_latency) as usize).min(max_useful_count)
}

fn list_exchanged_axes(geometry: &GridGeometry) -> Vec<usize> {
    (0..3).filter(|&axis| geometry.has_neighbours(axis) && geometry.halo_widths[axis] > 0).collect()
}

/// Returns the size of the smallest tile.
fn compute_tile_bytes(geometry: &GridGeometry) -> f64 {
    let cell_count: usize = (0..3).map(|axis| geometry.get_min_tile_length(axis)).product();
    (cell_count * geometry.cell_bytes) as f64
}

/// Returns the volume of a tile divided by that of one halo face along each exchanged axis.
fn compute_tile_to_halo_ratio(geometry: &GridGeometry, exchanged_axes: &[usize]) -> f64 {
    let get_halo_fraction =
        |&axis: &usize| geometry.halo_widths[axis] as f64 / geometry.get_min_tile_length(axis) as f64;
    exchanged_axes.iter().map(get_halo_fraction).sum::<f64>().recip()
}

/// With `k` fused steps, each step costs `exchange_cost_bytes / k` for the exchange, and about
/// `k * tile_bytes / tile_to_halo_ratio` for redundant computation. This is proportional to the `k` that minimises
/// their sum.
fn estimate_count_for_latency(tile_to_halo_ratio: f64, tile_bytes: f64, device: Device) -> f64 {
    // The number of bytes that a rank could update in the time of one exchange.
    let exchange_cost_bytes: u32 = match device {
        Device::Host => 64 << 10,
        Device::Gpu => 64 << 20,
    };
    (2.0 * tile_to_halo_ratio * f64::from(exchange_cost_bytes) / tile_bytes).sqrt()
}

/// Whether a 3-D step on `buffer_count` buffers reads so many planes that several steps cannot share L2.
pub fn is_wide_step(geometry: &GridGeometry, plane_radius: usize, buffer_count: usize) -> bool {
    const MAX_NARROW_PLANES: usize = 8;
    geometry.size[1] > 1 && buffer_count * (2 * plane_radius + 1) > MAX_NARROW_PLANES
}

/// Returns the number of steps to fuse in a wide sweep on the host. If its buffers fit in `cache_bytes`, fusing saves
/// no memory traffic, and only amortises the exchange.
pub fn select_wide_step_count(geometry: &GridGeometry, buffer_count: usize, cache_bytes: usize) -> usize {
    let working_set_bytes = compute_tile_bytes(geometry) * buffer_count as f64;
    if working_set_bytes > cache_bytes as f64 {
        return geometry.max_fused_steps;
    }
    let tile_to_halo_ratio = compute_tile_to_halo_ratio(geometry, &list_exchanged_axes(geometry));
    (estimate_count_for_latency(tile_to_halo_ratio, working_set_bytes, Device::Host) as usize)
        .clamp(1, geometry.max_fused_steps)
}

/// Whether padding beyond the fixed edges would add more than a quarter, and more than 1 MiB, to a grid's memory.
pub fn is_boundary_padding_costly(geometry: &GridGeometry) -> bool {
    const NEGLIGIBLE_PADDING_BYTES: usize = 1 << 20;
    let extent = geometry.get_extent();
    let cell_count = extent.count_cells();
    let boundary_cell_count = extent.expand_by(geometry.get_boundary_depth(), 1).count_cells() - cell_count;
    boundary_cell_count > cell_count / 4 && boundary_cell_count * geometry.cell_bytes > NEGLIGIBLE_PADDING_BYTES
}
