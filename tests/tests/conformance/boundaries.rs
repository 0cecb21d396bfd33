//! Tests of halo corners, and of the boundary cells outside fixed edges, across exchanges, sweeps and checkpoints.

use std::array::from_fn;

use farside::ndarray::{Array, Array2, Dim, Dimension, s};
use farside::store::Checkpoints;
use farside::{Device, Grid, Radius, Rank, Result, Sweep};

use crate::files::{assert_error_contains, create_temp_directory};
use crate::grids::{GridCase, iterate_positions};
use crate::sweeps::get_all_cells;

#[farside::test(ranks = 16)]
fn default_exchange_fills_the_corners(job: &Rank) -> Result<()> {
    // The teams have 1, 3 and 12 ranks.
    let team = job.team([1, 4].partition_point(|&first| first <= job.id()))?;
    for (rank, is_periodic, expected) in [(job, false, 261_121), (&team, false, 261_121), (&team, true, 262_144)] {
        let mut grid = Grid::<u32, 2>::builder([512, 512]).periodic([is_periodic; 2]).build(rank)?;
        grid.fill(rank, |_| 1);
        let local_sum = grid.local(rank, |tile| {
            let mut diagonals = Array2::zeros(tile.view().dim());
            tile.exchange();
            tile.apply(Radius::<1>, &mut diagonals, |_, u| u[[-1, -1]]);
            diagonals.sum()
        });
        assert_eq!(rank.sum(local_sum), expected);
    }
    Ok(())
}

/// Returns a distinct value for each boundary cell. Periodic images of a cell get the same value.
fn get_boundary_value<const D: usize>(case: &GridCase<D>, position: [isize; D]) -> u32 {
    let wrap = |axis: usize| {
        if case.periodic[axis] { position[axis].rem_euclid(case.size[axis] as isize) } else { position[axis] }
    };
    (0..D).fold(1, |value, axis| 100 * value + (wrap(axis) + 10) as u32)
}

/// Calls `visit` with each boundary cell in the rank's halo, and whether the rank's tile is the nearest to it.
fn visit_boundary<const D: usize>(
    rank: &Rank,
    grid: &mut Grid<u32, D>,
    case: &GridCase<D>,
    exchanges_halo: bool,
    visit: impl Fn([isize; D], bool, &mut u32),
) where
    Dim<[usize; D]>: Dimension,
{
    grid.local(rank, |tile| {
        if exchanges_halo {
            tile.exchange();
        }
        let ranges = tile.ranges();
        let mut view = tile.with_halo_mut();
        for (local, cell) in iterate_positions::<D>(from_fn(|axis| view.shape()[axis])).zip(&mut view) {
            let position = from_fn(|axis| (ranges[axis].start + local[axis]) as isize - case.halo[axis] as isize);
            let is_nearest = |axis: usize| {
                ranges[axis].contains(&(position[axis].clamp(0, case.size[axis] as isize - 1) as usize))
                    && (!case.periodic[axis] || ranges[axis].contains(&(position[axis] as usize)))
            };
            if case.wrap_position(position).is_none() {
                visit(position, (0..D).all(is_nearest), cell);
            }
        }
    });
}

fn check_random_boundaries<const D: usize>(rank: &Rank, device: Device, max_length: usize) -> Result<()>
where
    Dim<[usize; D]>: Dimension,
{
    let (directory, _guard) = create_temp_directory(rank);
    let mut random = fastrand::Rng::with_seed(D as u64);
    let checkpoints = Checkpoints::open(rank, &directory, "")?;
    let team = rank.team(usize::from(rank.id() < 2))?;
    let iteration_count = if device == Device::Host { crate::scale_for_emulation(10) } else { 2 };
    for _ in 0..iteration_count {
        let case = GridCase::<D>::generate(&mut random, rank.count(), max_length, [1; D]);
        let check_cell = |position, _, cell: &mut u32| {
            assert_eq!(*cell, get_boundary_value(&case, position), "{case:?} at {position:?}");
        };
        let mut grid = case.create_builder::<u32>(device).build(rank)?;
        visit_boundary(rank, &mut grid, &case, false, |position, is_owned, cell| {
            if is_owned {
                *cell = get_boundary_value(&case, position);
            }
        });
        checkpoints.save(rank, 0, &(), &[("grid", &grid)])?;
        visit_boundary(rank, &mut grid, &case, true, check_cell);

        let sweep = Sweep::new(0..random.usize(1..4), Radius::<1>);
        if device == Device::Gpu {
            // SAFETY: the expression reads no memory.
            unsafe { sweep.run_cuda(rank, &mut grid, "7")? };
        } else {
            sweep.on_host([&mut grid], []).rule(case.size.map(|_| 0..1), |_, _, []| [8]).run(rank, |_, _, []| [7])?;
        }
        visit_boundary(rank, &mut grid, &case, false, check_cell);

        let mut restored =
            Grid::builder(case.size).halo(case.halo).periodic(case.periodic).device(device).build(&team)?;
        Checkpoints::open(&team, &directory, "")?.latest::<()>(&team)?.unwrap().load(&team, &[("grid", &restored)])?;
        visit_boundary(&team, &mut restored, &case, false, check_cell);
    }
    rank.barrier();
    Ok(())
}

on_each_device! {
    #[ranks = 6]
    fn boundary_cells_survive_exchanges_sweeps_and_restarts(rank, device) {
        check_random_boundaries::<1>(rank, device, 20)?;
        check_random_boundaries::<2>(rank, device, 20)?;
        check_random_boundaries::<3>(rank, device, 8)?;
    }
}

#[farside::test(ranks = 3)]
fn restarted_loop_keeps_its_boundary_value(rank: &Rank) -> Result<()> {
    let create_rod = |rank: &Rank| Grid::<f64, 1>::new(rank, [40]);
    let run_100_steps = |rank: &Rank, rod: &mut Grid<f64, 1>| {
        rod.local(rank, |tile| {
            let mut next = Array::zeros(tile.view().dim());
            for _ in 0..100 {
                tile.exchange();
                tile.apply(Radius::<1>, &mut next, |_, u| (u[[-1]] + u[[0]] + u[[1]]) / 3.0);
                tile.view_mut().assign(&next);
            }
        })
    };
    let (directory, _guard) = create_temp_directory(rank);
    let mut rod = create_rod(rank)?;
    rod.local(rank, |tile| tile.with_halo_mut()[0] = if rank.id() == 0 { 10.0 } else { 0.0 });
    run_100_steps(rank, &mut rod);
    Checkpoints::open(rank, &directory, "")?.save(rank, 100, &(), &[("rod", &rod)])?;
    run_100_steps(rank, &mut rod);
    let expected_total = rod.sum(rank);

    let team = rank.team(usize::from(rank.id() == 0))?;
    let mut restarted = create_rod(&team)?;
    let saved = Checkpoints::open(&team, &directory, "")?.latest::<()>(&team)?.unwrap();
    saved.load(&team, &[("rod", &restarted)])?;
    run_100_steps(&team, &mut restarted);
    assert!(restarted.sum(&team) == expected_total && expected_total > 80.0);
    // An array or a grid without boundary cells can also load the checkpoint.
    saved.load(&team, &[("rod", &farside::shared!(&team, [f64; 40])?)])?;
    saved.load(&team, &[("rod", &Grid::<f64, 1>::builder([40]).halo([0]).build(&team)?)])?;
    rank.barrier();
    Ok(())
}

#[farside::test(ranks = 2)]
fn boundary_values_written_during_an_exchange_are_preserved(rank: &Rank) -> Result<()> {
    Grid::<u8, 2>::builder([4, 4]).split([1, 2]).build(rank)?.local(rank, |tile| {
        tile.start_exchange();
        tile.with_halo_mut().row_mut(0).fill(5);
        tile.finish_exchange();
        assert_eq!(tile.with_halo().row(0).to_vec(), [5; 4]);
    });
    Ok(())
}

#[farside::test(ranks = 2)]
fn thin_grid_allocates_boundary_cells_on_demand(rank: &Rank) -> Result<()> {
    const LENGTH: usize = 200_000;
    let create_grid = || {
        let mut grid = Grid::<u32, 2>::new(rank, [3, LENGTH])?;
        grid.fill(rank, |[row, column]| (row + column) as u32);
        Result::<_>::Ok(grid)
    };
    let (directory, _guard) = create_temp_directory(rank);
    let mut first = create_grid()?;
    let mut second = create_grid()?;
    Sweep::new(0..1, Radius::<1>).run(rank, &mut first, |_, u| u[[1, 1]])?;
    first.local(rank, |tile| tile.with_halo_mut().slice_mut(s![0, 1..]).fill(9));
    Sweep::new(0..1, Radius::<1>)
        .run_fields(rank, [&mut first], [&mut second], |_, [u], [c]| [u[[0, 0]] + c[[-1, 0]]])?;
    assert_eq!(first.region([0..3, 5..6]).get().into_raw_vec_and_offset().0, [5, 13, 7]);

    let checkpoints = Checkpoints::open(rank, &directory, "")?;
    let mut restored = create_grid()?;
    checkpoints.save(rank, 0, &(), &[("grid", &first)])?;
    for _ in 0..2 {
        checkpoints.latest::<()>(rank)?.unwrap().load(rank, &[("grid", &restored)])?;
        checkpoints.save(rank, 0, &(), &[("grid", &restored)])?;
    }
    let plan = Sweep::new(0..1, Radius::<1>).on_host([&mut restored], []);
    plan.rule([0..1, 0..LENGTH], |_, [u], []| [u[[0, 0]] + u[[-1, 0]]]).run(rank, |_, [u], []| [u[[0, 0]]])?;
    assert!(get_all_cells(&restored) == get_all_cells(&first));
    restored.local(rank, |tile| assert!(tile.with_halo().slice(s![0, 1..LENGTH / 2]).iter().all(|&value| value == 9)));
    Ok(())
}

#[farside::test(ranks = 2)]
fn documented_insulated_boundary_conserves_heat(rank: &Rank) -> Result<()> {
    for (first, last, expected_heat) in [(1, 4, 1.0), (0, 5, 2.0)] {
        let mut rod = Grid::<f64, 1>::new(rank, [6])?;
        rod.fill(rank, |[x]| if x < 2 { 1.0 } else { 0.0 });
        Sweep::new(0..200, Radius::<1>)
            .on_host([&mut rod], [])
            .rule([first..first + 1], |_, [u], []| [(2.0 * u[[0]] + u[[1]]) / 3.0])
            .rule([last..last + 1], |_, [u], []| [(u[[-1]] + 2.0 * u[[0]]) / 3.0])
            .run(rank, |_, [u], []| [(u[[-1]] + u[[0]] + u[[1]]) / 3.0])?;
        assert!((rod.region([first..=last]).get().sum() - expected_heat).abs() < 1e-12);
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn grid_mismatch_error_names_the_option_and_the_call_site(rank: &Rank) -> Result<()> {
    let builder = Grid::<u8, 2>::builder([10, 10]);
    for (other, expected) in [
        (Grid::builder([10, 11]), "one has size [10, 10] and another has size [10, 11]"),
        (builder.periodic([false, true]), "one has periodic [false, false] and another has periodic [false, true]"),
    ] {
        let mut field = builder.build(rank)?;
        let mut constant = other.build(rank)?;
        let sweep = Sweep::new(0..1, Radius::<1>);
        let call_line = line!() + 1;
        let result = sweep.run_fields(rank, [&mut field], [&mut constant], |_, _, _| [0]);
        assert_error_contains(result.clone(), expected);
        assert_error_contains(result, &format!("{}:{call_line}", file!()));
    }
    Ok(())
}
