//! Tests what a sweep plans from a kernel's graph: the cells that it exchanges, and the buffers that fields inherit.

use std::array::from_fn;

use farside::ndarray::{Dim, Dimension};
use farside::{Device, Grid, KernelValue, Near, Radius, Rank, Result, Sweep, kernel, kernel_fn};

use crate::grids::{GridCase, iterate_positions};
use crate::sweeps::get_all_cells;

const FIELD_COUNT: usize = 3;
type Neighbourhood<'a, const D: usize> = Near<'a, u32, D, Radius<2>>;

/// A read of a field, or of the constant if `grid` is `FIELD_COUNT`.
#[derive(Clone, Copy, Debug, KernelValue)]
struct Read<const D: usize> {
    grid: usize,
    offset: [isize; D],
}

/// The reads of each field's next value. The graph is specialised on them, so one kernel has every access pattern.
type Formulas<const D: usize> = [Vec<Read<D>>; FIELD_COUNT];

#[kernel_fn]
fn compute_fields<const D: usize>(
    formulas: &Formulas<D>,
    grids: [Neighbourhood<D>; FIELD_COUNT + 1],
) -> [u32; FIELD_COUNT] {
    from_fn(|field| {
        let reads = &formulas[field];
        let mut value = grids[reads[0].grid][reads[0].offset];
        for read in reads.iter().skip(1) {
            value = value.wrapping_mul(31).wrapping_add(grids[read.grid][read.offset]);
        }
        value
    })
}

/// Makes about half of the fields copies, and lets about half of the grids be read only at offset 0.
fn generate_formulas<const D: usize>(random: &mut fastrand::Rng) -> Formulas<D> {
    let max_offsets: [isize; FIELD_COUNT + 1] = from_fn(|_| if random.bool() { 0 } else { random.isize(1..=2) });
    from_fn(|_| {
        if random.bool() {
            return vec![Read { grid: random.usize(..FIELD_COUNT), offset: [0; D] }];
        }
        let generate_read = |_| {
            let grid = random.usize(..=FIELD_COUNT);
            Read { grid, offset: from_fn(|_| random.isize(-max_offsets[grid]..=max_offsets[grid])) }
        };
        (0..4).map(generate_read).collect()
    })
}

/// The final cells of each field, its boundary cells on this rank, and the samples of a probe.
type Outcome = (Vec<Vec<u32>>, Vec<Vec<u32>>, Vec<[u32; FIELD_COUNT]>);

/// Runs two sweeps on random grids, with a random source and probe. `seed` determines all of them.
fn run_case<const D: usize>(
    rank: &Rank,
    seed: u64,
    max_length: usize,
    device: Device,
    is_kernel: bool,
) -> Result<Outcome>
where
    Dim<[usize; D]>: Dimension,
{
    let mut random = fastrand::Rng::with_seed(seed);
    let case = GridCase::<D>::generate(&mut random, rank.count(), max_length, [2; D]);
    let formulas = generate_formulas::<D>(&mut random);
    let mut fields: [Grid<u32, D>; FIELD_COUNT] = case.create_builder(device).build_each(rank)?;
    let mut constant = case.create_builder(device).build(rank)?;
    for (index, grid) in fields.iter_mut().chain([&mut constant]).enumerate() {
        if index == 0 && random.bool() {
            grid.local(rank, |tile| tile.with_halo_mut().fill(7));
        }
        grid.fill(rank, |position| (case.get_index(position) * 4 + index).wrapping_mul(2_654_435_761) as u32);
    }
    let is_updated = |position: &[usize; D]| {
        (0..D).all(|axis| case.periodic[axis] || (position[axis] >= 2 && position[axis] + 2 < case.size[axis]))
    };
    let updated_positions = Vec::from_iter(iterate_positions(case.size).filter(is_updated));
    let mut samples = Vec::new();
    let middle_step = random.usize(..8);
    for steps in [0..middle_step, middle_step..random.usize(8..20)] {
        let mut plan = Sweep::new(steps, Radius::<2>).on_host(fields.each_mut(), [&mut constant]);
        if let Some(&position) = random.choice(&updated_positions).filter(|_| random.bool()) {
            plan = plan.source(position, |step, [a, b, c]| {
                [a ^ step as u32, b.wrapping_add(1), c.rotate_left(step as u32 % 2)]
            });
            plan = plan.probe(if random.bool() { position } else { [0; D] }, &mut samples);
        }
        if is_kernel {
            plan.run(rank, kernel!(|_, [a, b, c], [constant]| compute_fields(&formulas, [a, b, c, constant])))?;
        } else {
            plan.run(rank, |_, [a, b, c], [constant]| compute_fields(&formulas, [a, b, c, constant]))?;
        }
    }
    let cells = Vec::from_iter(fields.iter().map(get_all_cells));
    let read_halo = |field: &mut Grid<u32, D>| {
        field.local(rank, |tile| {
            tile.exchange();
            Vec::from_iter(tile.with_halo().iter().copied())
        })
    };
    Ok((cells, Vec::from_iter(fields.iter_mut().map(read_halo)), samples))
}

fn compare_with_closure<const D: usize>(rank: &Rank, device: Device, case_count: u64, max_length: usize) -> Result<()>
where
    Dim<[usize; D]>: Dimension,
{
    for seed in 0..crate::scale_for_emulation(case_count as usize) as u64 {
        let expected = run_case::<D>(rank, seed, max_length, Device::Host, false)?;
        assert!(run_case::<D>(rank, seed, max_length, device, true)? == expected, "seed {seed} in {D} dimensions");
    }
    Ok(())
}

#[farside::test(ranks = 6)]
fn random_access_patterns_match_a_closure(rank: &Rank) -> Result<()> {
    compare_with_closure::<3>(rank, Device::Host, 40, 24)
}

#[farside::test(ranks = 2)]
fn random_access_patterns_match_a_closure_on_large_tiles(rank: &Rank) -> Result<()> {
    compare_with_closure::<2>(rank, Device::Host, 60, 100)?;
    compare_with_closure::<3>(rank, Device::Host, 40, 36)
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn random_access_patterns_match_a_closure_on_a_gpu(rank: &Rank) -> Result<()> {
    compare_with_closure::<2>(rank, Device::Gpu, 2, 20)
}

#[kernel_fn]
fn advance_wave(u: Near<f32, 3, Radius<2>>, previous: f32) -> [f32; 2] {
    let neighbours: f32 = [[-2, 0, 0], [1, 0, 0], [0, 2, -1], [0, -1, 2]].map(|offset| u[offset]).iter().sum();
    [0.4 * neighbours - previous, u[[0, 0, 0]]]
}

#[farside::test(ranks = 2)]
fn wave_in_place_matches_a_closure(rank: &Rank) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..crate::scale_for_emulation(30) {
        let case = GridCase::<3>::generate(&mut random, rank.count(), 40, [2; 3]);
        let step_count = random.usize(..12);
        let mut grids: [Grid<f32, 3>; 4] = case.create_builder(Device::Host).build_each(rank)?;
        for (index, grid) in grids.iter_mut().enumerate() {
            grid.fill(rank, |position| ((case.get_index(position) + index % 2) * 37 % 101) as f32);
        }
        let [u, previous, expected_u, expected_previous] = grids.each_mut();
        let create_sweep = || Sweep::new(0..step_count, Radius::<2>);
        create_sweep().run_fields(rank, [u, previous], [], kernel!(|_, [u, p], []| advance_wave(u, p[[0, 0, 0]])))?;
        create_sweep()
            .run_fields(rank, [expected_u, expected_previous], [], |_, [u, p], []| advance_wave(u, p[[0, 0, 0]]))?;
        let cells = grids.each_ref().map(get_all_cells);
        assert!(cells[..2] == cells[2..], "{case:?}");
    }
    Ok(())
}

#[farside::test(ranks = 1)]
fn loop_in_a_branch_that_is_not_taken_does_not_run(rank: &Rank) -> Result<()> {
    let mut rod = Grid::<f64, 1>::new(rank, [3])?;
    let count = 0_usize;
    let sweep = Sweep::new(0..1, Radius::<0>);
    sweep.run(rank, &mut rod, kernel!(|_, u| if count > 0 { (0..count - 1).map(|_| u[[0]]).sum() } else { 2.0 }))?;
    assert_eq!(get_all_cells(&rod), [2.0; 3]);
    Ok(())
}

#[farside::test(ranks = 1)]
fn loop_over_the_indices_of_an_array_may_assign_to_it(rank: &Rank) -> Result<()> {
    let mut rod = Grid::<u32, 1>::new(rank, [2])?;
    rod.fill(rank, |[index]| index as u32 + 1);
    Sweep::new(0..1, Radius::<0>).run(
        rank,
        &mut rod,
        kernel!(|_, u| {
            let mut sums = [u[[0]], 10, 100];
            for index in 1..sums.len() {
                sums[index] += sums[index - 1];
            }
            sums[2]
        }),
    )?;
    assert_eq!(get_all_cells(&rod), [111, 112]);
    Ok(())
}

#[farside::test(ranks = 2)]
fn closure_that_calls_a_kernel_is_not_planned_as_that_kernel(rank: &Rank) -> Result<()> {
    fn sweep_with_extra_read(
        rank: &Rank,
        ring: &mut Grid<u32, 1>,
        stencil: impl Fn(farside::Point<1>, Neighbourhood<1>) -> u32,
    ) -> Result<()> {
        Sweep::new(0..1, Radius::<2>).run(rank, ring, move |point, u| stencil(point, u) + u[[2]])
    }
    let mut ring = Grid::builder([6]).halo([2]).periodic([true]).build(rank)?;
    ring.fill(rank, |[index]| 1 << index);
    sweep_with_extra_read(rank, &mut ring, kernel!(|_, u| u[[0]]))?;
    assert_eq!(get_all_cells(&ring), [5, 10, 20, 40, 17, 34]);
    Ok(())
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "kernel hash")]
fn ranks_with_different_kernels_abort_the_job(rank: &Rank) -> Result<()> {
    let offset = [2 * rank.id() as isize - 1];
    Sweep::new(0..1, Radius::<1>).run(rank, &mut Grid::<u32, 1>::new(rank, [9])?, kernel!(|_, u| u[offset]))
}
