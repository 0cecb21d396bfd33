//! The D2Q9 lattice Boltzmann solver, with two relaxation times and the incompressible equilibrium.
//!
//! The nine fields hold the post-collision populations. Row 0 is at the bottom. The walls lie half a cell outside the
//! grid (halfway bounce-back).

use std::array::from_fn;
use std::ops::Range;

use farside::{Device, Grid, KernelValue, Near, Point, Radius, Rank, Reduction, Result, Sweep, kernel, kernel_fn};

/// The lid speed, in cells per step.
pub const LID_SPEED: f64 = 0.1;
/// Each population's direction, in rows and columns. After the first they come in opposite pairs.
const DIRECTIONS: [[isize; 2]; 9] = [[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, -1], [1, -1], [-1, 1]];
const AXIAL_WEIGHT: f64 = 1.0 / 9.0;
const DIAGONAL_WEIGHT: f64 = 1.0 / 36.0;
/// The populations of a fluid at rest.
pub const WEIGHTS: [f64; 9] = [
    4.0 / 9.0,
    AXIAL_WEIGHT,
    AXIAL_WEIGHT,
    AXIAL_WEIGHT,
    AXIAL_WEIGHT,
    DIAGONAL_WEIGHT,
    DIAGONAL_WEIGHT,
    DIAGONAL_WEIGHT,
    DIAGONAL_WEIGHT,
];
/// The momentum that the lid adds to a population that is reflected in its direction of motion.
const LID_MOMENTUM: f64 = LID_SPEED / 6.0;

pub type Lattice = [Grid<f64, 2>; 9];

#[derive(Clone, Copy, KernelValue)]
pub struct Flow {
    pub size: usize,
    pub viscosity: f64,
    /// The relaxation rates of the even and odd parts of a pair of opposite populations.
    even_rate: f64,
    odd_rate: f64,
}

/// Returns the horizontal velocity, positive in the lid's direction, and the vertical velocity.
#[kernel_fn]
pub fn compute_velocity(f: [f64; 9]) -> [f64; 2] {
    let diagonal = f[5] - f[6];
    let antidiagonal = f[7] - f[8];
    [(f[1] - f[2]) + (diagonal - antidiagonal), (f[3] - f[4]) + (diagonal + antidiagonal)]
}

impl Flow {
    pub fn new(size: usize, reynolds: f64) -> Self {
        let viscosity = LID_SPEED * size as f64 / reynolds;
        // With a fixed product of the two relaxation times (the magic parameter), the steady flow depends only on the
        // Reynolds number. A product of 1/4 is the most stable.
        let relaxation_time = 3.0 * viscosity;
        Self {
            size,
            viscosity,
            even_rate: 1.0 / (0.5 + relaxation_time),
            odd_rate: 1.0 / (0.5 + 0.25 / relaxation_time),
        }
    }

    #[kernel_fn]
    fn collide(self, f: [f64; 9]) -> [f64; 9] {
        let [x, y] = compute_velocity(f);
        let density = (((f[1] + f[2]) + (f[3] + f[4])) + ((f[5] + f[6]) + (f[7] + f[8]))) + f[0];
        let equilibrium_base = density - 1.5 * (x * x + y * y);
        let mut next = [(1.0 - self.even_rate) * f[0] + self.even_rate * WEIGHTS[0] * equilibrium_base; 9];
        for (direction, speed) in [(1, x), (3, y), (5, x + y), (7, y - x)] {
            let forward = f[direction];
            let backward = f[direction + 1];
            let weight = WEIGHTS[direction];
            let even_equilibrium =
                self.even_rate * weight * equilibrium_base + 4.5 * self.even_rate * weight * (speed * speed);
            let even = 0.5 * (1.0 - self.even_rate) * (forward + backward) + even_equilibrium;
            let odd = 0.5 * (1.0 - self.odd_rate) * (forward - backward) + 3.0 * self.odd_rate * weight * speed;
            next[direction] = even + odd;
            next[direction + 1] = even - odd;
        }
        next
    }

    /// Streams into a cell next to a wall. A population from beyond the wall is the cell's own opposite population.
    #[kernel_fn]
    fn stream_with_bounce_back(self, point: Point<2>, f: [Near<f64, 2, Radius<1>>; 9]) -> [f64; 9] {
        let mut incoming = stream_populations(f);
        for direction in 1..9 {
            let [row, column] =
                [0, 1].map(|axis| point.position()[axis].wrapping_add_signed(-DIRECTIONS[direction][axis]));
            // The two corners belong to the side walls. Assigning them to the lid causes a first-order error.
            let lid_momentum = if row == self.size && column < self.size {
                LID_MOMENTUM * DIRECTIONS[direction][1] as f64
            } else {
                0.0
            };
            let reflected = f[((direction - 1) ^ 1) + 1][[0, 0]] + lid_momentum;
            incoming[direction] = if row.max(column) >= self.size { reflected } else { incoming[direction] };
        }
        incoming
    }

    /// Runs `sweep`, which covers `steps`, and returns the maximum velocity change in the last step. Collective.
    pub fn advance(
        self,
        rank: &Rank,
        lattice: &mut Lattice,
        sweep: Sweep<Radius<1>>,
        steps: Range<usize>,
    ) -> Result<f64> {
        let size = self.size;
        let mut max_changes = Vec::new();
        let is_last_step = |step| step + 1 == steps.end;
        let walls = [[0..size, 0..1], [0..size, size - 1..size], [0..1, 0..size], [size - 1..size, 0..size]];
        if lattice[0].device() == Device::Gpu {
            let Self { even_rate, odd_rate, .. } = self;
            let directions = format!("{DIRECTIONS:?}").replace('[', "{").replace(']', "}");
            let mut plan = sweep.on_gpu(lattice.each_mut(), []).declare(&format!(
                "constexpr double EVEN_RATE = {even_rate:e}, ODD_RATE = {odd_rate:e};\n\
                 constexpr double LID_MOMENTUM = {LID_MOMENTUM:e};\n\
                 constexpr long long SIZE = {size};\n\
                 #define DIRECTIONS {directions}\n{}",
                include_str!("solver.cu")
            ));
            for wall in walls {
                plan = plan.rule(wall, "update<true>(next, fields, position);");
            }
            let plan =
                plan.reduce(Reduction::Max, is_last_step, &mut max_changes, "compute_velocity_change(before, after)");
            // SAFETY: the CUDA source reads nine fields within radius 1, and writes nine values.
            unsafe { plan.run(rank, "update<false>(next, fields, position);")? };
        } else {
            let mut plan = sweep.on_host(lattice.each_mut(), []);
            for wall in walls {
                plan = plan.rule(wall, kernel!(|point, f, []| self.collide(self.stream_with_bounce_back(point, f))));
            }
            let plan = plan.reduce(
                Reduction::Max,
                is_last_step,
                &mut max_changes,
                kernel!(|_, before, after, []| {
                    let [x, y] = compute_velocity(before);
                    let [next_x, next_y] = compute_velocity(after);
                    (next_x - x).abs() + (next_y - y).abs()
                }),
            );
            plan.run(rank, kernel!(|_, f, []| self.collide(stream_populations(f))))?;
        }
        Ok(max_changes.pop().unwrap_or(f64::INFINITY))
    }
}

/// Streams the populations of the neighbouring cells into a cell.
#[kernel_fn]
fn stream_populations(f: [Near<f64, 2, Radius<1>>; 9]) -> [f64; 9] {
    from_fn(|direction| f[direction][DIRECTIONS[direction].map(|offset| -offset)])
}
