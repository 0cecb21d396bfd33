//! Whole sweeps of kernels: several fields, struct cells, rules, sources and probes, on any decomposition.

use farside::{ErrorKind, KernelValue, Radius, Reduction, Shared, Sweep, kernel};

use super::*;
use crate::grids::GridCase;

#[derive(Clone, Copy, Debug, PartialEq, Shared, KernelValue)]
#[repr(C)]
struct Tag(u8, i8, u16);

#[derive(Clone, Copy, Debug, PartialEq, Shared, KernelValue)]
#[repr(C)]
struct Particle {
    velocity: [f32; 2],
    r#type: Tag,
}

/// Stands for `kernel!` in the reference sweep.
macro_rules! plain_closure {
    ($($closure:tt)*) => { $($closure)* };
}

/// Defines a function that runs a plan, with `$wrap!` around its closures. It returns the fields and the samples.
macro_rules! define_plan {
    ($name:ident, $wrap:ident) => {
        fn $name(rank: &Rank, case: &GridCase<2>, device: Device) -> Result<[Vec<Particle>; 3]> {
            let mut grids: [Grid<Particle, 2>; 3] = case.create_builder(device).build_each(rank)?;
            for (index, grid) in grids.iter_mut().enumerate() {
                grid.fill(rank, |[row, column]| Particle {
                    velocity: [row as f32 / 3.0, (column + index) as f32],
                    r#type: Tag(row as u8, -(index as i8), 7 * column as u16),
                });
            }
            let [current, previous, constant] = &mut grids;
            let [row_count, column_count] = case.size;
            let mut samples = Vec::new();
            let mut plan = Sweep::new(2..9, Radius::<1, 2>).on_host([current, previous], [constant]);
            let regions = [[0..1, 0..column_count], [0..row_count, column_count - 1..column_count]];
            for (index, region) in regions.into_iter().enumerate() {
                let gain = 0.5 + index as f32;
                plan = plan.rule(
                    region,
                    $wrap!(move |_, [u, _], [c]| {
                        let velocity = [gain * u[[-1, 0]].velocity[0], u[[1, 2]].velocity[1]];
                        [Particle { velocity, ..c[[0, -1]] }, u[[0, 0]]]
                    }),
                );
            }
            let source_position = [row_count / 2, column_count - 1];
            plan.rule([0..1, 0..1], $wrap!(|_, [u, previous], [_]| [previous[[0, 0]], u[[0, 1]]]))
                .source(source_position, |step, [u, previous]| {
                    [Particle { r#type: Tag(step as u8, 1, 2), ..u }, previous]
                })
                .probe([row_count / 2, column_count / 2], &mut samples)
                .run(
                    rank,
                    $wrap!(|point, [u, previous], [c]| {
                        let [row, column] = point.position();
                        let mut next = if u[[0, 0]].r#type.0 % 2 == 0 { u[[-1, 2]] } else { previous[[1, 0]] };
                        next.velocity[(row + point.step()) % 2] -=
                            0.3 * u[[0, -2]].velocity[0] + c[[1, -1]].velocity[1];
                        let Tag(age, charge, identity) = next.r#type;
                        next.r#type = Tag(
                            age.wrapping_add(u[[0, 1]].r#type.0),
                            charge ^ c[[0, 0]].r#type.1,
                            identity ^ column as u16,
                        );
                        [next, u[[0, 0]]]
                    }),
                )?;
            let results = [get_all_cells(&grids[0]), get_all_cells(&grids[1]), samples.into_flattened()];
            rank.barrier();
            Ok(results)
        }
    };
}
define_plan!(run_kernel_plan, kernel);
define_plan!(run_closure_plan, plain_closure);

on_each_device! {
    #[ranks = 3]
    fn plan_with_struct_cells_matches(rank, device) {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..crate::scale_for_emulation(12) {
            let case = GridCase::generate(&mut random, rank.count(), 20, [1, 2]);
            assert_eq!(run_kernel_plan(rank, &case, device)?, run_closure_plan(rank, &case, Device::Host)?, "{case:?}");
        }
    }

    #[ranks = 4]
    fn three_dimensional_sweep_matches(rank, device) {
        let grids = crate::sweeps::RandomGrids { device, count: 10, max_length: 10 };
        let sweep = |grid: &mut Grid<f32, 3>, steps| {
            Sweep::new(steps, Radius::<1>).run(rank, grid, kernel!(|point, u| {
                let [plane, row, column] = point.position();
                0.25 * (u[[1, -1, 1]] + u[[-1, 1, 0]] + u[[0, 0, -1]])
                    + ((plane + 2 * row + 3 * column + point.step()) % 7) as f32
            }))
        };
        let stencil = |position, step, u: crate::sweeps::NeighbourReader<f32, 3>| {
            crate::sweeps::apply_skewed_stencil(position, step, u)
        };
        crate::sweeps::compare_with_serial(rank, grids, [1; 3], |noise| noise as f32, sweep, stencil)?;
    }
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn reduction_on_the_gpu_is_rejected(rank: &Rank) -> Result<()> {
    let mut grid = Grid::<u8, 1>::builder([9]).device(Device::Gpu).build(rank)?;
    let mut sums = Vec::new();
    let error = Sweep::new(0..2, Radius::<0>)
        .on_host([&mut grid], [])
        .reduce(Reduction::Sum, |_| true, &mut sums, |_, _, [u], []| u.into())
        .run(rank, kernel!(|_, [u], []| [u[[0]] + 1]))
        .unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("`reduce`"), "{error}");
    assert!(sums.is_empty());
    assert_eq!(get_all_cells(&grid), [0; 9]);
    Ok(())
}
