//! Tests that sweeps are bit-identical to a serial loop.

use std::array::from_fn;
use std::ops::Range;

use farside::ndarray::{Dim, Dimension};
use farside::{Device, ErrorKind, Grid, Radius, Rank, Result, Shared, Sweep};

use crate::grids::{GridCase, iterate_positions};

fn compute_noise(index: usize) -> f64 {
    (index.wrapping_mul(2_654_435_761) % 1009) as f64 / 1009.0
}

/// Reads one field at an offset from the current cell, in the serial loop.
pub type NeighbourReader<'a, T, const D: usize> = &'a dyn Fn([isize; D]) -> T;

/// The reference implementation: returns `fields` after `steps`.
fn run_serially<T: Copy, const D: usize, const W: usize>(
    case: &GridCase<D>,
    radius: [usize; D],
    steps: Range<usize>,
    mut fields: [Vec<T>; W],
    stencil: impl Fn([usize; D], usize, [NeighbourReader<T, D>; W]) -> [T; W],
) -> [Vec<T>; W] {
    let is_updated = |position: &[usize; D]| {
        (0..D).all(|axis| {
            case.periodic[axis] || (position[axis] >= radius[axis] && position[axis] + radius[axis] < case.size[axis])
        })
    };
    for step in steps {
        let before = fields.clone();
        for position in iterate_positions(case.size).filter(is_updated) {
            let get_neighbour_index = |offset: [isize; D]| {
                case.get_index(case.wrap_position(from_fn(|axis| position[axis] as isize + offset[axis])).unwrap())
            };
            let readers = before.each_ref().map(|field| move |offset| field[get_neighbour_index(offset)]);
            let next = stencil(position, step, readers.each_ref().map(|reader| reader as _));
            for (field, value) in fields.iter_mut().zip(next) {
                field[case.get_index(position)] = value;
            }
        }
    }
    fields
}

pub fn get_all_cells<T: Shared, const D: usize>(grid: &Grid<T, D>) -> Vec<T>
where
    Dim<[usize; D]>: Dimension,
{
    grid.region(grid.size().map(|length| 0..length)).get().into_raw_vec_and_offset().0
}

/// The parameters of the random grids that `compare_with_serial` generates.
pub struct RandomGrids {
    pub device: Device,
    pub count: usize,
    /// The maximum number of cells along an axis.
    pub max_length: usize,
}

/// Runs two consecutive sweeps on each random grid, and compares the result with the serial loop.
pub fn compare_with_serial<T: Shared + PartialEq, const D: usize>(
    rank: &Rank,
    grids: RandomGrids,
    radius: [usize; D],
    convert_noise: fn(f64) -> T,
    sweep: impl Fn(&mut Grid<T, D>, Range<usize>) -> Result<()>,
    stencil: impl Fn([usize; D], usize, NeighbourReader<T, D>) -> T,
) -> Result<()>
where
    Dim<[usize; D]>: Dimension,
{
    let RandomGrids { device, count, max_length } = grids;
    let mut random = fastrand::Rng::with_seed(max_length as u64);
    for case_index in 0..crate::scale_for_emulation(count) {
        let case = GridCase::generate(&mut random, rank.count(), max_length, radius);
        let middle_step = random.usize(3..9);
        let last_step = random.usize(8..25);
        let mut grid = case.create_builder(device).build(rank)?;
        grid.fill(rank, |position| convert_noise(compute_noise(case.get_index(position))));
        sweep(&mut grid, 3..middle_step)?;
        sweep(&mut grid, middle_step..last_step)?;
        if case_index % rank.count() == rank.id() {
            let initial_cells = iterate_positions(case.size)
                .map(|position| convert_noise(compute_noise(case.get_index(position))))
                .collect();
            let [expected] = run_serially(&case, radius, 3..last_step, [initial_cells], |position, step, [u]| {
                [stencil(position, step, u)]
            });
            assert!(get_all_cells(&grid) == expected, "{case:?}");
        }
    }
    Ok(())
}

pub fn apply_nine_point_stencil(u: impl Fn([isize; 2]) -> f64) -> f64 {
    0.2 * (u([-1, 0]) + u([1, 0]) + u([0, -1]) + u([0, 1]))
        + 0.04 * (u([-1, -1]) + u([-1, 1]) + u([1, -1]))
        + 0.08 * u([1, 1])
}

pub fn apply_skewed_stencil(position: [usize; 3], step: usize, u: impl Fn([isize; 3]) -> f32) -> f32 {
    0.25 * (u([1, -1, 1]) + u([-1, 1, 0]) + u([0, 0, -1]))
        + ((position[0] + 2 * position[1] + 3 * position[2] + step) % 7) as f32
}

pub fn apply_radius_3_stencil(position: [usize; 1], u: impl Fn([isize; 1]) -> u32) -> u32 {
    u([-3]).wrapping_mul(3) ^ u([2]).wrapping_add(position[0] as u32)
}

#[farside::test(ranks = 6)]
fn nine_points_with_periodic_and_fixed_edges(rank: &Rank) -> Result<()> {
    let sweep = |grid: &mut Grid<f64, 2>, steps| {
        Sweep::new(steps, Radius::<1>).run(rank, grid, |_, u| apply_nine_point_stencil(|offset| u[offset]))
    };
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 60, max_length: 90 },
        [1, 1],
        |x| x,
        sweep,
        |_, _, u| apply_nine_point_stencil(u),
    )
}

#[farside::test(ranks = 2)]
fn grids_larger_than_a_cache_block(rank: &Rank) -> Result<()> {
    // Large cells make a cache block hold few of them.
    let combine = |a: [u64; 64], b: [u64; 64]| from_fn(|i| a[i].rotate_left(7).wrapping_add(b[63 - i]));
    let convert_noise = |x: f64| [x.to_bits(); 64];
    let sweep = |grid: &mut Grid<[u64; 64], 2>, steps| {
        Sweep::new(steps, Radius::<1, 2>).run(rank, grid, |_, u| combine(u[[-1, 2]], u[[1, -2]]))
    };
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 10, max_length: 150 },
        [1, 2],
        convert_noise,
        sweep,
        |_, _, u| combine(u([-1, 2]), u([1, -2])),
    )?;
    let sweep = |grid: &mut Grid<[u64; 64], 3>, steps| {
        Sweep::new(steps, Radius::<1>).run(rank, grid, |_, u| combine(u[[-1, 1, 1]], u[[1, -1, -1]]))
    };
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 10, max_length: 36 },
        [1; 3],
        convert_noise,
        sweep,
        |_, _, u| combine(u([-1, 1, 1]), u([1, -1, -1])),
    )
}

#[farside::test(ranks = 6)]
fn position_and_step_in_three_dimensions(rank: &Rank) -> Result<()> {
    let sweep = |grid: &mut Grid<f32, 3>, steps| {
        Sweep::new(steps, Radius::<1>)
            .run(rank, grid, |point, u| apply_skewed_stencil(point.position(), point.step(), |offset| u[offset]))
    };
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 40, max_length: 36 },
        [1; 3],
        |x| x as f32,
        sweep,
        |position, step, u| apply_skewed_stencil(position, step, u),
    )
}

#[farside::test(ranks = 7)]
fn tiles_thinner_than_the_radius(rank: &Rank) -> Result<()> {
    let sweep = |grid: &mut Grid<u32, 1>, steps| {
        Sweep::new(steps, Radius::<3>)
            .run(rank, grid, |point, u| apply_radius_3_stencil(point.position(), |offset| u[offset]))
    };
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 40, max_length: 30 },
        [3],
        |x| (x * 1e6) as u32,
        sweep,
        |position, _, u| apply_radius_3_stencil(position, u),
    )?;
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 7, max_length: 30_000 },
        [3],
        |x| (x * 1e6) as u32,
        sweep,
        |position, _, u| apply_radius_3_stencil(position, u),
    )
}

#[farside::test(ranks = 3)]
fn axis_with_zero_radius_has_no_fixed_cells(rank: &Rank) -> Result<()> {
    let sweep = |grid: &mut Grid<u8, 2>, steps| {
        Sweep::new(steps, Radius::<0, 1>).run(rank, grid, |_, u| u[[0, -1]] ^ u[[0, 1]].rotate_left(1))
    };
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Host, count: 20, max_length: 200 },
        [0, 1],
        |x| (x * 255.0) as u8,
        sweep,
        |_, _, u| u([0, -1]) ^ u([0, 1]).rotate_left(1),
    )
}

/// A wave equation step of eighth order in space and second order in time, with a point source.
fn apply_wave_stencil(
    position: [usize; 2],
    step: usize,
    u: impl Fn([isize; 2]) -> f32,
    previous: f32,
    speed: impl Fn([isize; 2]) -> f32,
) -> [f32; 2] {
    let sum_neighbours =
        |distance: isize| (u([-distance, 0]) + u([distance, 0])) + (u([0, -distance]) + u([0, distance]));
    let laplacian = -205.0 / 36.0 * u([0, 0]) + 1.6 * sum_neighbours(1) - 0.2 * sum_neighbours(2)
        + 8.0 / 315.0 * sum_neighbours(3)
        - sum_neighbours(4) / 560.0;
    let source = if position == [5, 6] { step as f32 } else { 0.0 };
    [2.0 * u([0, 0]) - previous + (speed([0, 0]) + speed([1, -1])) * laplacian + source, u([0, 0])]
}

#[farside::test(ranks = 6)]
fn wave_with_two_time_levels_and_a_coefficient(rank: &Rank) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(4);
    for case_index in 0..crate::scale_for_emulation(30) {
        let case = GridCase::generate(&mut random, 6, 130, [4, 4]);
        let steps = 0..random.usize(..14);
        let get_initial_value =
            |field: usize, position| 0.1 * compute_noise(case.get_index(position) + 77 * field) as f32;
        let create_grid = |field: usize| -> Result<Grid<f32, 2>> {
            let mut grid = case.create_builder(Device::Host).build(rank)?;
            grid.fill(rank, |position| get_initial_value(field, position));
            Ok(grid)
        };
        let mut current = create_grid(0)?;
        let mut previous = create_grid(1)?;
        let mut speed = create_grid(2)?;
        let mut reported_step = 0;
        Sweep::new(steps.clone(), Radius::<4>).progress(|next| reported_step = next).run_fields(
            rank,
            [&mut current, &mut previous],
            [&mut speed],
            |point, [u, previous], [speed]| {
                apply_wave_stencil(
                    point.position(),
                    point.step(),
                    |offset| u[offset],
                    previous[[0, 0]],
                    |offset| speed[offset],
                )
            },
        )?;
        assert_eq!(reported_step, steps.end);
        if case_index % 6 == rank.id() {
            let initial_fields = [0, 1, 2]
                .map(|field| iterate_positions(case.size).map(|position| get_initial_value(field, position)).collect());
            let expected =
                run_serially(&case, [4, 4], steps, initial_fields, |position, step, [u, previous, speed]| {
                    let [next, current] = apply_wave_stencil(position, step, u, previous([0, 0]), speed);
                    [next, current, speed([0, 0])]
                });
            assert!([&current, &previous, &speed].map(get_all_cells) == expected, "{case:?}");
        }
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn invalid_sweep_is_an_error(rank: &Rank) -> Result<()> {
    let mut a = Grid::<f64, 1>::new(rank, [9])?;
    let mut b = Grid::<f64, 1>::new(rank, [8])?;
    let error = Sweep::new(0..1, Radius::<2>).run(rank, &mut a, |_, u| u[[2]]).unwrap_err();
    assert!(error.to_string().contains("`.halo([2])`"), "{error}");
    let error = Sweep::new(0..1, Radius::<1>).run_fields(rank, [&mut a], [&mut b], |_, _, [c]| [c[[0]]]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    Sweep::new(0..3, Radius::<1>)
        .run(rank, &mut Grid::<f64, 2>::new(rank, [0, 4])?, |_, _| panic!("there are no cells"))
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "offset -2 along axis 1, beyond the sweep's radius of 1")]
fn reading_beyond_the_radius_aborts_the_job(rank: &Rank) -> Result<()> {
    Sweep::new(0..1, Radius::<1>).run(rank, &mut Grid::<f64, 2>::new(rank, [9, 9])?, |_, u| u[[0, -2]])
}
