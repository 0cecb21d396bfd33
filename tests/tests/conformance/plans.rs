//! Tests of sweep plans, which add rules, sources, probes and reductions to a stencil, against a serial loop.

use std::array::from_fn;
use std::ops::Range;

use farside::ndarray::{Dim, Dimension};
use farside::{Device, ErrorKind, Grid, Radius, Rank, Reduction, Result, Sweep};

use crate::catch_panic_message;
use crate::grids::{GridCase, iterate_positions};
use crate::sweeps::get_all_cells;

const REDUCTIONS: [Reduction; 3] = [Reduction::Max, Reduction::Min, Reduction::Sum];

/// Computes a cell by the stencil if `kind` is 0, or else by a rule. `u(grid, offset)` reads along the main diagonal.
fn update_cell<const D: usize>(
    kind: u32,
    position: [usize; D],
    step: usize,
    u: impl Fn(usize, isize) -> u32,
) -> [u32; 2] {
    let mixed = u(0, -1).wrapping_mul(3 + 2 * kind) ^ u(1, 1).wrapping_add(u(2, -1));
    [mixed.wrapping_add((position[0] + step) as u32), u(0, 1).wrapping_add(u(1, 0))]
}

fn format_cuda_update<const D: usize>(kind: u32) -> String {
    let [low, mid, high] = ["-1", "0", "1"].map(|offset| [offset; D].join(", "));
    format!(
        "next[0] = (fields[0]({low}) * factor({kind}) ^ fields[1]({high}) + constants[0]({low})) + \
         T(position[0] + step);\n\
         next[1] = fields[0]({high}) + fields[1]({mid});"
    )
}

/// Returns a cell's term of a reduction. It is an integer, so that the serial sum is exact too.
fn compute_term<const D: usize>(position: [usize; D], step: usize, before: u32, after: u32, constant: u32) -> f64 {
    f64::from(after) - f64::from(before) + f64::from(constant) - (position[D - 1] * step) as f64
}

fn is_reduction_step(reduction: usize, step: usize) -> bool {
    step.is_multiple_of(2 * reduction + 3)
}

fn apply_source(source_index: usize, step: usize, [a, b]: [u32; 2]) -> [u32; 2] {
    [a.rotate_left(1).wrapping_add(step as u32), b ^ source_index as u32]
}

#[derive(Debug)]
struct Problem<const D: usize> {
    case: GridCase<D>,
    steps: Range<usize>,
    regions: Vec<[Range<usize>; D]>,
    sources: Vec<[usize; D]>,
    probes: Vec<[usize; D]>,
}

#[derive(Debug, Default, PartialEq)]
struct SweepOutput {
    fields: [Vec<u32>; 2],
    records: Vec<Vec<[u32; 2]>>,
    results: [Vec<f64>; 3],
}

impl<const D: usize> Problem<D>
where
    Dim<[usize; D]>: Dimension,
{
    fn generate(random: &mut fastrand::Rng, rank_count: usize, max_length: usize, point_count: usize) -> Self {
        let case = GridCase::generate(random, rank_count, max_length, [1; D]);
        let mut choose_range = |length: usize| match random.u8(..4) {
            0 => 0..length,
            1 => length - 1..length,
            _ => length / 3..length.min(length / 3 + random.usize(..length)),
        };
        let regions = Vec::from_iter((0..max_length % 4 + 1).map(|_| case.size.map(&mut choose_range)));
        let mut choose_cells =
            || Vec::from_iter((0..point_count).map(|_| case.size.map(|length| random.usize(..length))));
        let sources = choose_cells();
        let probes = choose_cells();
        let mut problem = Self { case, steps: 2..random.usize(2..20), regions, sources: vec![], probes };
        problem.sources = sources.into_iter().filter(|&cell| problem.get_update_kind(cell).is_some()).collect();
        // Covers a probe on a source, and two probes on one cell.
        if let Some(&cell) = problem.sources.first() {
            problem.probes.extend([cell; 2]);
        }
        problem
    }

    /// Returns the `kind` of update for a cell, or `None` if the cell is fixed. Rules 2n and 2n + 1 share a kind.
    fn get_update_kind(&self, position: [usize; D]) -> Option<u32> {
        let rule = self.regions.iter().rposition(|region| (0..D).all(|axis| region[axis].contains(&position[axis])));
        let is_inside = (0..D)
            .all(|axis| self.case.periodic[axis] || (position[axis] > 0 && position[axis] + 1 < self.case.size[axis]));
        match rule {
            Some(rule) => Some(rule as u32 / 2 + 1),
            None if is_inside => Some(0),
            None => None,
        }
    }

    fn get_initial_value(&self, grid: usize, position: [usize; D]) -> u32 {
        (3 * self.case.get_index(position) + grid).wrapping_mul(2_654_435_761) as u32
    }

    fn run_serially(&self) -> SweepOutput {
        let case = &self.case;
        let mut output = SweepOutput { records: vec![vec![]; self.probes.len()], ..SweepOutput::default() };
        let mut cells = Vec::from_iter(
            iterate_positions(case.size)
                .map(|position| from_fn::<_, 3, _>(|grid| self.get_initial_value(grid, position))),
        );
        for step in self.steps.clone() {
            let before = cells.clone();
            for position in iterate_positions(case.size) {
                let Some(kind) = self.get_update_kind(position) else { continue };
                let get_neighbour = |offset| case.wrap_position(position.map(|index| index as isize + offset));
                let next = update_cell(kind, position, step, |grid, offset| {
                    get_neighbour(offset).map_or(0, |position| before[case.get_index(position)][grid])
                });
                cells[case.get_index(position)][..2].copy_from_slice(&next);
            }
            for (index, &position) in self.sources.iter().enumerate() {
                let values = cells[case.get_index(position)].first_chunk_mut().unwrap();
                *values = apply_source(index, step, *values);
            }
            for (record, &position) in output.records.iter_mut().zip(&self.probes) {
                record.push(*cells[case.get_index(position)].first_chunk().unwrap());
            }
            for (index, fold) in [f64::max, f64::min, |a, b| a + b].into_iter().enumerate() {
                if !is_reduction_step(index, step) {
                    continue;
                }
                let terms = iterate_positions(case.size).zip(&before).zip(&cells);
                let terms = terms
                    .map(|((position, before), after)| compute_term(position, step, before[0], after[1], after[2]));
                output.results[index].extend(terms.reduce(fold));
            }
        }
        SweepOutput { fields: from_fn(|field| cells.iter().map(|cell| cell[field]).collect()), ..output }
    }

    fn run_sweep(&self, rank: &Rank, device: Device) -> Result<SweepOutput> {
        let mut grids: [Grid<u32, D>; 3] = self.case.create_builder(device).build_each(rank)?;
        for (index, grid) in grids.iter_mut().enumerate() {
            // The values that a rule reads outside an edge must not depend on the initial halo contents.
            grid.local(rank, |tile| tile.with_halo_mut().fill(77));
            grid.fill(rank, |position| self.get_initial_value(index, position));
        }
        let [a, b, constant] = &mut grids;
        let sweep = Sweep::new(self.steps.clone(), Radius::<1>);
        let mut output = SweepOutput { records: vec![vec![]; self.probes.len()], ..SweepOutput::default() };
        // A macro, because host plans and GPU plans are different types.
        macro_rules! build_plan {
            ($plan:expr, $rule:expr, $measure:expr) => {{
                let mut plan = $plan;
                for (index, region) in self.regions.iter().enumerate() {
                    plan = plan.rule(region.clone(), $rule(index as u32 / 2 + 1));
                }
                for (index, &position) in self.sources.iter().enumerate() {
                    plan = plan.source(position, move |step, values| apply_source(index, step, values));
                }
                for (record, &position) in output.records.iter_mut().zip(&self.probes) {
                    plan = plan.probe(position, record);
                }
                for (index, results) in output.results.iter_mut().enumerate() {
                    plan =
                        plan.reduce(REDUCTIONS[index], move |step| is_reduction_step(index, step), results, $measure);
                }
                plan
            }};
        }
        if device == Device::Gpu {
            let cuda_updates = [0, 1, 2].map(format_cuda_update::<D>);
            let plan = build_plan!(
                sweep.on_gpu([a, b], [constant]).declare("__device__ T factor(T kind) { return 3 + 2 * kind; }"),
                |kind| &cuda_updates[kind as usize],
                &format!("double(after[1]) - before[0] + constants[0] - position[{}] * step", D - 1)
            );
            // SAFETY: the CUDA snippets access only their own variables, and read only within the radius.
            unsafe { plan.run(rank, &cuda_updates[0])? };
        } else {
            type Near<'a, const D: usize> = farside::Near<'a, u32, D, Radius<1>>;
            let stencil = |kind| {
                move |point: farside::Point<D>, [a, b]: [Near<D>; 2], [c]: [Near<D>; 1]| {
                    update_cell(kind, point.position(), point.step(), |grid, offset| {
                        [a[[offset; D]], b[[offset; D]], c[[offset; D]]][grid]
                    })
                }
            };
            build_plan!(sweep.on_host([a, b], [constant]), stencil, |point, [before, _], [_, after], [constant]| {
                compute_term(point.position(), point.step(), before, after, constant)
            })
            .run(rank, stencil(0))?;
        }
        output.fields = [&grids[0], &grids[1]].map(get_all_cells);
        Ok(output)
    }

    fn compare_with_serial(rank: &Rank, device: Device, max_length: usize) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(max_length as u64);
        let iteration_count = if device == Device::Host { crate::scale_for_emulation(30) } else { 2 };
        for case_index in 0..iteration_count {
            // Without sources and probes, the GPU fuses steps within a pass.
            let problem =
                Self::generate(&mut random, rank.count(), max_length + case_index % 4, [5, 0][case_index % 2]);
            let output = problem.run_sweep(rank, device)?;
            if case_index % rank.count() == rank.id() {
                assert!(output == problem.run_serially(), "{problem:?}");
            }
        }
        Ok(())
    }
}

on_each_device! {
    #[ranks = 6]
    fn random_plans_match_a_serial_loop(rank, device) {
        Problem::<1>::compare_with_serial(rank, device, 3001)?;
        Problem::<2>::compare_with_serial(rank, device, 150)?;
        Problem::<3>::compare_with_serial(rank, device, 22)?;
    }

    #[ranks = 2]
    fn sum_is_exact_and_nan_propagates(rank, device) {
        let mut grid = Grid::<f64, 1>::builder([300_000]).device(device).build(rank)?;
        for (special_value, expected) in [(1e16, [1e16, -1e16, 1e5]), (f64::NAN, [f64::NAN; 3])] {
            grid.fill(rank, |[x]| if x == 3 { special_value } else { [1e16, 1.0, -1e16][x % 3] });
            let sweep = Sweep::new(0..1, Radius::<0>);
            let mut results = [const { Vec::new() }; 3];
            let reductions = REDUCTIONS.into_iter().zip(&mut results);
            if device == Device::Gpu {
                let mut plan = sweep.on_gpu([&mut grid], []);
                for (reduction, values) in reductions {
                    plan = plan.reduce(reduction, |_| true, values, "after[0]");
                }
                // SAFETY: the update is empty, and the reductions read only `after[0]`.
                unsafe { plan.run(rank, "")? };
            } else {
                let mut plan = sweep.on_host([&mut grid], []);
                for (reduction, values) in reductions {
                    plan = plan.reduce(reduction, |_| true, values, |_, _, [u], []| u);
                }
                plan.run(rank, |_, [u], []| [u[[0]]])?;
            }
            assert_eq!(format!("{:?}", results.concat()), format!("{expected:?}"));
        }
    }
}

#[farside::test(ranks = 2)]
fn sweep_supports_more_fields_than_the_inner_loop_has_slices(rank: &Rank) -> Result<()> {
    let mut fields: [Grid<usize, 1>; 34] = Grid::builder([40]).periodic([true]).build_each(rank)?;
    fields[0].fill(rank, |[x]| x);
    Sweep::new(0..33, Radius::<1>)
        .run_fields(rank, fields.each_mut(), [], |_, u, []| from_fn(|k| u[(k + 33) % 34][[1]]))?;
    assert_eq!(get_all_cells(&fields[33]), Vec::from_iter((33..40).chain(0..33)));
    Ok(())
}

#[farside::test(ranks = 2)]
fn invalid_source_probe_or_rule_position_is_rejected(rank: &Rank) -> Result<()> {
    let mut rod = Grid::<u8, 1>::new(rank, [9])?;
    let create_sweep = || Sweep::new(0..1, Radius::<1>);
    let error = create_sweep().on_host([&mut rod], []).source([8], |_, u| u).run(rank, |_, _, []| [1]).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("the source at [8]"), "{error}");
    assert!(catch_panic_message(|| drop(create_sweep().on_host([&mut rod], []).probe([9], &mut vec![]))).contains("9"));
    assert!(
        catch_panic_message(|| drop(create_sweep().on_host([&mut rod], []).rule([3..10], |_, _, []| [1])))
            .contains("10")
    );
    assert_eq!(rod.sum(rank), 0);
    Ok(())
}

#[farside::test(ranks = 2)]
fn long_sweep_reports_the_sum_of_every_step(rank: &Rank) -> Result<()> {
    let mut grid = Grid::<f64, 1>::builder([2000]).fuse(300).build(rank)?;
    let mut sums = vec![];
    Sweep::new(0..700, Radius::<0>)
        .on_host([&mut grid], [])
        .reduce(Reduction::Sum, |_| true, &mut sums, |_, _, [u], []| u)
        .run(rank, |_, [u], []| [u[[0]] - 0.25])?;
    assert!(sums.into_iter().eq((1..=700).map(|step| -500.0 * f64::from(step))));
    Ok(())
}
