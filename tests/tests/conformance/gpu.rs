//! GPU tests without a host counterpart: transfers between host and GPU arrays, CUDA stencils, and freeing GPU memory.

use farside::{Device, ErrorKind, Grid, Radius, Rank, Result, Shared, Sweep, shared};

use crate::sweeps::{
    RandomGrids, apply_nine_point_stencil, apply_radius_3_stencil, apply_skewed_stencil, compare_with_serial,
};

/// Returns a function that sweeps a grid with the CUDA expression `stencil`, which must read only within radius `R`.
fn create_cuda_sweep<T: Shared + farside::Number, const D: usize, const R: usize>(
    rank: &Rank,
    stencil: &str,
) -> impl Fn(&mut Grid<T, D>, std::ops::Range<usize>) -> Result<()> {
    // SAFETY: the stencils below only read through `u`, within their radius.
    move |grid, steps| unsafe { Sweep::new(steps, Radius::<R>).run_cuda(rank, grid, stencil) }
}

#[farside::test(ranks = 3)]
#[ignore = "needs a CUDA driver"]
fn transfers_between_host_and_gpu_arrays(rank: &Rank) -> Result<()> {
    crate::arrays::check_random_transfers(rank, [Device::Host, Device::Gpu], 7, |bits| bits as u32)
}

#[farside::test(ranks = 6)]
#[ignore = "needs a CUDA driver"]
fn cuda_stencil_in_two_dimensions(rank: &Rank) -> Result<()> {
    let stencil =
        "0.2 * (u(-1, 0) + u(1, 0) + u(0, -1) + u(0, 1)) + 0.04 * (u(-1, -1) + u(-1, 1) + u(1, -1)) + 0.08 * u(1, 1)";
    let sweep = create_cuda_sweep::<_, 2, 1>(rank, stencil);
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Gpu, count: 12, max_length: 60 },
        [1, 1],
        |x| x,
        &sweep,
        |_, _, u| apply_nine_point_stencil(u),
    )?;
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Gpu, count: 2, max_length: 700 },
        [1, 1],
        |x| x,
        &sweep,
        |_, _, u| apply_nine_point_stencil(u),
    )
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn cuda_stencil_in_three_dimensions(rank: &Rank) -> Result<()> {
    let stencil = "0.25f * (u(1, -1, 1) + u(-1, 1, 0) + u(0, 0, -1)) + \
                   (float)((position[0] + 2 * position[1] + 3 * position[2] + step) % 7)";
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Gpu, count: 6, max_length: 70 },
        [1; 3],
        |x| x as f32,
        create_cuda_sweep::<_, 3, 1>(rank, stencil),
        |position, step, u| apply_skewed_stencil(position, step, u),
    )
}

#[farside::test(ranks = 3)]
#[ignore = "needs a CUDA driver"]
fn cuda_stencils_with_radius_3_and_4(rank: &Rank) -> Result<()> {
    let sweep = create_cuda_sweep::<_, 1, 3>(rank, "u(-3) * 3 ^ u(2) + (unsigned)position[0] // a comment");
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Gpu, count: 6, max_length: 3000 },
        [3],
        |x| (x * 1e6) as u32,
        sweep,
        |position, _, u| apply_radius_3_stencil(position, u),
    )?;
    let sweep = create_cuda_sweep::<_, 2, 4>(rank, "0.5f * (u(-4, 1) + u(3, -4))");
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Gpu, count: 4, max_length: 150 },
        [4; 2],
        |x| x as f32,
        sweep,
        |_, _, u| 0.5 * (u([-4, 1]) + u([3, -4])),
    )?;
    let sweep = create_cuda_sweep::<_, 3, 4>(rank, "0.5 * (u(-4, 0, 4) + u(2, -4, 0))");
    compare_with_serial(
        rank,
        RandomGrids { device: Device::Gpu, count: 2, max_length: 30 },
        [4; 3],
        |x| x,
        sweep,
        |_, _, u| 0.5 * (u([-4, 0, 4]) + u([2, -4, 0])),
    )
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn invalid_stencil_or_device_is_an_error(rank: &Rank) -> Result<()> {
    let mut grid = Grid::<f64, 1>::builder([9]).device(Device::Gpu).build(rank)?;
    let error = create_cuda_sweep::<_, 1, 1>(rank, "u(0) + nonsense")(&mut grid, 0..1).unwrap_err();
    assert!(error.kind() == ErrorKind::Gpu && error.to_string().contains("\"nonsense\" is undefined"), "{error}");
    let error = Sweep::new(0..1, Radius::<1>).run(rank, &mut grid, |_, u| u[[0]]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    let error = create_cuda_sweep::<f64, 1, 1>(rank, "u(0)")(&mut Grid::new(rank, [9])?, 0..1).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    Ok(())
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn dropping_an_array_frees_its_gpu_memory(rank: &Rank) -> Result<()> {
    // The total exceeds the device memory of the mock driver.
    for _ in 0..24 {
        let words = shared!(rank, [u64; 4 << 20], gpu)?;
        assert_eq!(words.at(rank.id()).swap(1), 0);
    }
    Ok(())
}
