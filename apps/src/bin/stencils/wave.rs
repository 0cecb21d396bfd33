//! The acoustic wave equation, 2nd order in time and 8th order in space. Everything outside the cube is zero.

use std::ops::Range;

use farside::{Grid, Radius, Rank, Result, Sweep, kernel};

use crate::{Arguments, Solver};

const RADIUS: usize = 4;
/// The weights of a second derivative, by distance.
const WEIGHTS: [f32; RADIUS + 1] = [-205.0 / 72.0, 8.0 / 5.0, -1.0 / 5.0, 8.0 / 315.0, -1.0 / 560.0];
const DIRECTIONS: [[isize; 3]; 6] = [[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0], [0, 0, -1], [0, 0, 1]];

pub struct Wave {
    current: Grid<f32, 3>,
    previous: Grid<f32, 3>,
    /// The square of each cell's Courant number.
    speed: Grid<f32, 3>,
}

impl Solver for Wave {
    fn new(rank: &Rank, arguments: &Arguments) -> Result<Self> {
        let size = arguments.size.get();
        // The grid has a border of zeros, which a sweep leaves unchanged.
        let builder = Grid::builder([size.saturating_add(2 * RADIUS); 3]).halo([RADIUS; 3]);
        let [mut current, mut previous, mut speed] = arguments.configure_grid(builder).build_each(rank)?;
        let compute_pattern = |position: [usize; 3], shift: usize| {
            let [plane, row, column] = position.map(|index| index.wrapping_sub(RADIUS));
            if plane.max(row).max(column) >= size {
                return 0.0;
            }
            ((7 * plane + 31 * row + 17 * column + shift) % 101) as f32 / 101.0
        };
        current.fill(rank, |position| compute_pattern(position, 0));
        previous.fill(rank, |position| compute_pattern(position, 0));
        speed.fill(rank, |position| 0.05 + 0.05 * compute_pattern(position, 50));
        Ok(Self { current, previous, speed })
    }

    fn advance(&mut self, rank: &Rank, steps: Range<usize>) -> Result<()> {
        Sweep::new(steps, Radius::<RADIUS>).run_fields(
            rank,
            [&mut self.current, &mut self.previous],
            [&mut self.speed],
            kernel!(|_, [u, previous], [speed]| {
                let centre = [0, 0, 0];
                let mut laplacian = 3.0 * WEIGHTS[0] * u[centre];
                for distance in 1..=RADIUS {
                    let neighbours = DIRECTIONS.map(|direction| u[direction.map(|step| step * distance as isize)]);
                    laplacian += WEIGHTS[distance] * neighbours.iter().sum::<f32>();
                }
                [2.0 * u[centre] - previous[centre] + speed[centre] * laplacian, u[centre]]
            }),
        )
    }

    fn compute_energy(&mut self, rank: &Rank) -> Result<f64> {
        Ok(self.current.sum_by(rank, |amplitude| f64::from(amplitude).powi(2)))
    }
}
