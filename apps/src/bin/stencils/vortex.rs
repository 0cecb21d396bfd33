//! A Taylor-Green vortex in a periodic cube, by the D3Q19 lattice Boltzmann method with one relaxation rate.

use std::array::from_fn;
use std::f64::consts::TAU;
use std::ops::Range;

use farside::{Grid, Radius, Rank, Result, Sweep, kernel, kernel_fn};

use crate::{Arguments, Solver};

const Q: usize = 19;
#[rustfmt::skip]
const DIRECTIONS: [[isize; 3]; Q] = [
    [0, 0, 0],
    [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1],
    [1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0], [1, 0, 1], [-1, 0, -1],
    [1, 0, -1], [-1, 0, 1], [0, 1, 1], [0, -1, -1], [0, 1, -1], [0, -1, 1],
];
/// The weight of a direction, by its squared length.
const WEIGHTS: [f64; 3] = [1.0 / 3.0, 1.0 / 18.0, 1.0 / 36.0];
const RELAXATION_RATE: f64 = 1.6;
const INITIAL_SPEED: f64 = 0.05;

pub struct Vortex {
    populations: [Grid<f64, 3>; Q],
}

/// Returns the dot product of a lattice vector and `values`. Its zero components contribute no term.
#[kernel_fn]
fn compute_dot_product<const N: usize>(components: [isize; N], values: [f64; N]) -> f64 {
    (0..N).map(|index| if components[index] == 0 { -0.0 } else { components[index] as f64 * values[index] }).sum()
}

#[kernel_fn]
fn compute_equilibrium(q: usize, density: f64, velocity: [f64; 3]) -> f64 {
    let weight = WEIGHTS[DIRECTIONS[q].iter().map(|component| component.unsigned_abs()).sum::<usize>()];
    let speed = compute_dot_product(DIRECTIONS[q], velocity);
    let speed_squared: f64 = velocity.iter().map(|component| component * component).sum();
    weight * density * (1.0 - 1.5 * speed_squared + speed * (3.0 + 4.5 * speed))
}

#[kernel_fn]
fn compute_momentum(f: [f64; Q]) -> [f64; 3] {
    from_fn(|axis| compute_dot_product(DIRECTIONS.map(|direction| direction[axis]), f))
}

impl Solver for Vortex {
    fn new(rank: &Rank, arguments: &Arguments) -> Result<Self> {
        let size = arguments.size.get();
        let builder = Grid::builder([size; 3]).periodic([true; 3]);
        let mut populations: [_; Q] = arguments.configure_grid(builder).build_each(rank)?;
        let sines_and_cosines = Vec::from_iter((0..size).map(|index| (TAU * index as f64 / size as f64).sin_cos()));
        for (q, population) in populations.iter_mut().enumerate() {
            population.fill(rank, |position| {
                let [(sin_x, cos_x), (sin_y, cos_y), (_, cos_z)] = position.map(|index| sines_and_cosines[index]);
                let velocity = [sin_x * cos_y * cos_z, -cos_x * sin_y * cos_z, 0.0];
                compute_equilibrium(q, 1.0, velocity.map(|component| INITIAL_SPEED * component))
            });
        }
        Ok(Self { populations })
    }

    fn advance(&mut self, rank: &Rank, steps: Range<usize>) -> Result<()> {
        Sweep::new(steps, Radius::<1>).run_fields(
            rank,
            self.populations.each_mut(),
            [],
            kernel!(|_, populations, []| {
                let f: [f64; Q] = from_fn(|q| populations[q][DIRECTIONS[q].map(|component| -component)]);
                let density: f64 = f.iter().sum();
                let velocity = compute_momentum(f).map(|momentum| momentum / density);
                from_fn(|q| f[q] + RELAXATION_RATE * (compute_equilibrium(q, density, velocity) - f[q]))
            }),
        )
    }

    /// Returns the sum of the cells' squared momenta.
    fn compute_energy(&mut self, rank: &Rank) -> Result<f64> {
        let tile = self.populations[0].tile_of(rank.id());
        let mut energy = 0.0;
        for plane in tile[0].clone() {
            let ranges = [plane..plane + 1, tile[1].clone(), tile[2].clone()];
            let planes = self.populations.each_ref().map(|population| population.region(ranges.clone()).get());
            for (position, _) in planes[0].indexed_iter() {
                let momentum = compute_momentum(from_fn(|q| planes[q][position]));
                energy += momentum.iter().map(|component| component * component).sum::<f64>();
            }
        }
        Ok(rank.sum(energy))
    }
}
