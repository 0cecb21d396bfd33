//! Selects the thread block shape of the sweep kernel, and the number of steps that one launch fuses.
//!
//! A launch fuses steps by taking them all in one pass over memory. A thread block covers a rectangle of rows and
//! columns, and traverses the grid's planes.

use crate::grid::coordinates::Coordinates;
use crate::grid::sweep::schedule::SweepSchedule;

/// The static shared memory that a thread block may use on any GPU.
const MAX_SHARED_MEMORY_BYTES: usize = 48 << 10;

/// A block has one thread for each of `row_count` by `column_count` cells, and takes up to `step_count` steps.
#[derive(Clone, Copy)]
pub struct ThreadBlockShape {
    pub step_count: usize,
    pub row_count: usize,
    pub column_count: usize,
}

/// The candidates in order of preference, each with its maximum step count. For one grid, they were timed on an H100.
const SHAPES_3D: &[ThreadBlockShape] = &[
    ThreadBlockShape { step_count: 2, row_count: 16, column_count: 32 },
    ThreadBlockShape { step_count: 1, row_count: 32, column_count: 32 },
    ThreadBlockShape { step_count: 1, row_count: 8, column_count: 32 },
    ThreadBlockShape { step_count: 1, row_count: 8, column_count: 16 },
    ThreadBlockShape { step_count: 1, row_count: 8, column_count: 8 },
];
const SHAPES_1D_AND_2D: &[ThreadBlockShape] = &[
    ThreadBlockShape { step_count: 8, row_count: 1, column_count: 128 },
    ThreadBlockShape { step_count: 1, row_count: 1, column_count: 1024 },
    ThreadBlockShape { step_count: 1, row_count: 1, column_count: 512 },
    ThreadBlockShape { step_count: 1, row_count: 1, column_count: 64 },
];

impl ThreadBlockShape {
    /// Returns the first candidate that is feasible for the radius of `schedule` and `grid_count` grids. Returns `None`
    /// if the radius or the grid count is too large for all of them.
    pub fn select_shape<const D: usize>(schedule: &SweepSchedule, grid_count: usize) -> Option<Self> {
        // The registers that each fused step needs grow with the radius and with the grid count.
        let max_radius = schedule.radius.into_iter().fold(1, isize::max) as usize;
        let register_weight = max_radius * grid_count.div_ceil(3);
        for candidate in if D == 3 { SHAPES_3D } else { SHAPES_1D_AND_2D } {
            // Operations on single cells (sources and probes) are applied between launches, so they prevent fusion.
            let max_step_count = if schedule.has_point_operations {
                1
            } else {
                (candidate.step_count / register_weight).clamp(1, schedule.geometry.max_fused_steps)
            };
            for step_count in (1..=max_step_count).rev() {
                let shape = Self { step_count, ..*candidate };
                if shape.is_feasible(schedule, grid_count) {
                    return Some(shape);
                }
            }
        }
        None
    }

    /// Whether the block's shared memory fits, and at least a quarter of its threads produce output.
    fn is_feasible(&self, schedule: &SweepSchedule, grid_count: usize) -> bool {
        let [_, row_radius, column_radius] = schedule.radius.map(|radius| radius as usize);
        let plane_cell_count = (self.row_count + 2 * row_radius) * (self.column_count + 2 * column_radius);
        // This is the size of `shared_planes` in `sweep.cu`.
        let shared_memory_bytes = 2 * self.step_count * grid_count * plane_cell_count * schedule.geometry.cell_bytes;
        let output_cell_count: usize = self.compute_output_size(schedule.radius).iter().product();
        shared_memory_bytes <= MAX_SHARED_MEMORY_BYTES && 4 * output_cell_count >= self.get_thread_count()
    }

    pub fn get_thread_count(&self) -> usize {
        self.row_count * self.column_count
    }

    /// The number of rows and columns that a block writes. Each step invalidates one radius of cells on each side.
    pub fn compute_output_size(&self, radius: Coordinates) -> [usize; 2] {
        let compute_margin = |axis: usize| 2 * self.step_count * radius[axis] as usize;
        [self.row_count.saturating_sub(compute_margin(1)), self.column_count.saturating_sub(compute_margin(2))]
    }
}
