//! Runs a stencil on blocks of a tile, and autotunes between the counted and the windowed inner loop.
//!
//! Which loop is faster depends on how the compiler optimised the stencil. Their results are bit-identical, so a
//! stencil's first large block is timed with both.
//!
//! A tile is the box of cells that this rank owns, and a block is a part of it that stays in the cache. The counted
//! loop suits any stencil. The windowed loop can keep part of a row in registers, and supports only a single grid.
//! The leapfrog loop replaces the counted loop for a scheme with two time levels.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::cache_block::{CacheBlock, SweepStep, get_lane_count};
use super::counted_loop::{OutputTargets, StoreMode, run_counted_loop};
use super::leapfrog_loop::{MAX_LEAPFROG_FIELDS, run_leapfrog_loop};
use super::windowed_loop::run_windowed_loop;
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::SweepBuffers;
use crate::grid::sweep::rotation::FieldOutput;
use crate::grid::sweep::schedule::SweepSchedule;
use crate::grid::sweep::stencil::{Radius, StencilFn};
use crate::util::cache_size::get_cache_share_bytes;
use crate::util::simd::HAS_NON_TEMPORAL_STORES;

/// The windowed loop needs each radius to be within one vector, which has at least 8 lanes for the cell sizes allowed.
const MAX_RADIUS_SUM: usize = 6;
/// The number of times that each loop is timed. The minimum time is compared.
const TRIAL_COUNT: usize = 4;
/// A block is timed if it has this many vectors in total, and this many in a row or else half the tile's width.
const MIN_TIMED_VECTORS: usize = 32;
const MIN_TIMED_ROW_VECTORS: usize = 4;
/// Results bypass the cache if a step's buffers are this many times the core's share of it. A rank may have the whole
/// cache to itself, so its share is not enough.
const MIN_STREAMED_CACHE_SHARES: usize = 4;
/// In shorter rows, too many cache lines are written only in part.
const MIN_STREAMED_ROW_BYTES: usize = 1 << 10;

type InnerLoopFn<T, const D: usize, const FIELDS: usize, const CONSTANTS: usize, F> =
    unsafe fn(&CacheBlock<T, D, FIELDS, CONSTANTS>, &mut OutputTargets<T, FIELDS>, &F);

#[derive(Clone, Copy)]
enum InnerLoop {
    Counted,
    Windowed,
}

thread_local! {
    /// The loop selected for each stencil, keyed by the address of its instance of `run_windowed_loop`.
    static AUTOTUNE_RESULTS: RefCell<HashMap<usize, InnerLoop>> = RefCell::default();
}

pub struct StencilRunner<T, const D: usize, const FIELDS: usize, const CONSTANTS: usize, F> {
    stencil: F,
    targets: RefCell<OutputTargets<T, FIELDS>>,
    /// Indexed by `InnerLoop`.
    inner_loops: [InnerLoopFn<T, D, FIELDS, CONSTANTS, F>; 2],
    /// `None` until a block has been timed.
    selected_loop: Cell<Option<InnerLoop>>,
}

impl<T: Copy, const D: usize, const FIELDS: usize, const CONSTANTS: usize, F>
    StencilRunner<T, D, FIELDS, CONSTANTS, F>
{
    /// Creates a runner that autotunes, if the windowed loop supports the stencil.
    pub fn new<const R0: usize, const R1: usize, const R2: usize>(stencil: F, schedule: &SweepSchedule) -> Self
    where
        F: StencilFn<T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS>,
    {
        let mut runner = Self::for_rule(stencil);
        let stores = std::array::from_fn(|field| select_store_mode(schedule, field));
        runner.targets = RefCell::new(OutputTargets::new(stores));
        // A constant condition keeps the windowed loop from being compiled for other stencils.
        if const {
            cfg!(vectorises)
                && FIELDS + CONSTANTS == 1
                && matches!(size_of::<T>(), 4 | 8)
                && R0 + R1 + R2 <= MAX_RADIUS_SUM
        } && stores[0] == StoreMode::Direct
        {
            runner.inner_loops[InnerLoop::Windowed as usize] = run_windowed_loop;
            let cached_result = AUTOTUNE_RESULTS.with_borrow(|results| results.get(&runner.get_cache_key()).copied());
            runner.selected_loop.set(cached_result);
        }
        if const { FIELDS.is_multiple_of(2) && FIELDS <= MAX_LEAPFROG_FIELDS }
            && schedule.rotation.is_leapfrog()
            && !schedule.can_fail_on_values
        {
            runner.inner_loops[InnerLoop::Counted as usize] = run_leapfrog_loop;
        }
        runner
    }

    /// Creates a runner that writes to back buffers. It has only the counted loop, because the windowed loop is slow to
    /// compile.
    pub fn for_rule<R: Copy>(stencil: F) -> Self
    where
        F: StencilFn<T, D, R, FIELDS, CONSTANTS>,
    {
        Self {
            stencil,
            targets: RefCell::new(OutputTargets::new([StoreMode::Direct; FIELDS])),
            inner_loops: [run_counted_loop; 2],
            selected_loop: Cell::new(Some(InnerLoop::Counted)),
        }
    }

    fn get_cache_key(&self) -> usize {
        self.inner_loops[InnerLoop::Windowed as usize] as usize
    }

    /// Takes `step` on the cells of `extent`.
    ///
    /// # Safety
    ///
    /// `extent` must not be empty, and the arguments must satisfy rule `sweep-in-bounds` for the stencil's radius.
    pub unsafe fn update_cells(&self, buffers: &SweepBuffers, step: SweepStep, extent: &Extent) {
        let block = CacheBlock::new(buffers, step, extent);
        // SAFETY: `block-in-bounds` follows from the caller's guarantee, and `new` checked the windowed loop's
        // conditions.
        let run_loop = |inner_loop: InnerLoop| unsafe {
            self.inner_loops[inner_loop as usize](&block, &mut self.targets.borrow_mut(), &self.stencil)
        };
        match self.selected_loop.get() {
            None if is_large_enough_to_time(extent, &buffers.layout.tile, get_lane_count::<T>()) => {
                // A step does not write the buffers that it reads, so repeating it is harmless.
                let selected_loop = select_faster_loop(run_loop);
                AUTOTUNE_RESULTS.with_borrow_mut(|results| results.insert(self.get_cache_key(), selected_loop));
                self.selected_loop.set(Some(selected_loop));
            }
            selected_loop => run_loop(selected_loop.unwrap_or(InnerLoop::Counted)),
        }
    }
}

fn select_store_mode(schedule: &SweepSchedule, field: usize) -> StoreMode {
    // Nothing reads the results before they would have left the cache. For a single grid, the scratch row costs as
    // much as streaming saves.
    let is_streamed = HAS_NON_TEMPORAL_STORES
        && schedule.steps_per_round == 1
        && schedule.footprints.len() > 1
        && schedule.layout.tile.get_lengths()[2] * schedule.geometry.cell_bytes >= MIN_STREAMED_ROW_BYTES
        && schedule.buffer_count * schedule.layout.tile.count_cells() * schedule.geometry.cell_bytes
            > MIN_STREAMED_CACHE_SHARES * get_cache_share_bytes();
    match schedule.rotation.outputs[field] {
        FieldOutput::BackBuffer if is_streamed && !schedule.has_reductions => StoreMode::Streamed,
        FieldOutput::BackBuffer => StoreMode::Direct,
        FieldOutput::InPlace => StoreMode::Copied,
        FieldOutput::Inherited => StoreMode::Discarded,
    }
}

#[inline]
fn is_large_enough_to_time(block: &Extent, tile: &Extent, lane_count: usize) -> bool {
    let min_width = (tile.get_lengths()[2] / 2).min(MIN_TIMED_ROW_VECTORS * lane_count);
    block.get_lengths()[2] >= min_width && block.count_cells() >= MIN_TIMED_VECTORS * lane_count
}

fn select_faster_loop(run_loop: impl Fn(InnerLoop)) -> InnerLoop {
    let measure_min_time = |inner_loop| {
        let mut min_time = Duration::MAX;
        for _ in 0..TRIAL_COUNT {
            let start_time = Instant::now();
            run_loop(inner_loop);
            min_time = min_time.min(start_time.elapsed());
        }
        min_time
    };
    let counted_time = measure_min_time(InnerLoop::Counted);
    let windowed_time = measure_min_time(InnerLoop::Windowed);
    // The margin absorbs noise. Where the windowed loop fails to vectorise, it is slower by far more.
    if windowed_time < counted_time + counted_time / 8 { InnerLoop::Windowed } else { InnerLoop::Counted }
}
