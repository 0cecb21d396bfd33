"""The workloads of the `stencils` app in Devito and lbmpy. It runs in the environment that `implementations` creates.

Usage: solvers.py wave|vortex SIZE STEPS. Prints one JSON object, with `ns_per_step` and `energy`.
"""

# mypy: disable-error-code="import-not-found"

import json
import sys
import time

import numpy as np
from numpy.typing import ArrayLike, NDArray

Result = tuple[float, float]  # the seconds in the steps, and the energy after them


def create_pattern(size: int, shift: int) -> NDArray[np.float32]:
    plane, row, column = np.ogrid[:size, :size, :size]
    pattern: NDArray[np.float32] = ((7 * plane + 31 * row + 17 * column + shift) % 101).astype(np.float32)
    return pattern / np.float32(101)


def sum_squares(*fields: ArrayLike) -> float:
    return float(sum(np.square(np.asarray(field), dtype=np.float64).sum() for field in fields))


def run_wave(size: int, step_count: int) -> Result:
    """Acoustic, 8th order in space. Everything outside the cube is zero."""
    from devito import Eq, Function, Grid, Operator, TimeFunction

    grid = Grid(shape=(size,) * 3, dtype=np.float32)
    u = TimeFunction(name="u", grid=grid, time_order=2, space_order=8)
    speed = Function(name="c", grid=grid, space_order=8)
    u.data[0] = u.data[-1] = create_pattern(size, 0)
    speed.data[:] = 0.05 + 0.05 * create_pattern(size, 50)
    laplacian = 3 * (-205 / 72) * u
    for distance, weight in enumerate((8 / 5, -1 / 5, 8 / 315, -1 / 560), 1):
        neighbours = (u.subs(x, x + side * distance * x.spacing) for x in grid.dimensions for side in (-1, 1))
        laplacian += weight * sum(neighbours)
    operator = Operator([Eq(u.forward, 2 * u - u.backward + speed * laplacian)])
    summary = operator.apply(time_m=0, time_M=step_count - 1, autotune=("aggressive", "preemptive"))
    return sum(section.time for section in summary.values()), sum_squares(u.data[step_count % 3])


def run_vortex(size: int, step_count: int) -> Result:
    """D3Q19 lattice Boltzmann with one relaxation rate, in a periodic cube. The periodic copies are not timed."""
    import pystencils as ps
    from lbmpy import LBMConfig, LBMOptimisation, LBStencil, Method, Stencil, create_lb_update_rule

    lattice = LBStencil(Stencil.D3Q19)
    data = ps.create_data_handling((size,) * 3, periodicity=True, default_layout="fzyx")
    old, new = (data.add_array(name, values_per_cell=19, alignment=64) for name in ("old", "new"))
    method = LBMConfig(
        stencil=lattice,
        method=Method.SRT,
        relaxation_rate=1.6,
        compressible=True,
        zero_centered=False,
        continuous_equilibrium=False,
    )
    fields = LBMOptimisation(symbolic_field=old, symbolic_temporary_field=new, cse_global=True, split=False)
    config = ps.CreateKernelConfig(target=ps.Target.CurrentCPU)
    config.cpu.openmp.enable = True
    vectorize = config.cpu.vectorize
    vectorize.enable = vectorize.assume_aligned = vectorize.assume_inner_stride_one = True
    vectorize.use_nontemporal_stores = size >= 64
    kernel = ps.create_kernel(create_lb_update_rule(lbm_config=method, lbm_optimisation=fields), config).compile()

    x, y, z = (2 * np.pi * axis / size for axis in np.ogrid[:size, :size, :size])
    u = (0.05 * np.sin(x) * np.cos(y) * np.cos(z), -0.05 * np.cos(x) * np.sin(y) * np.cos(z))
    interior = (slice(1, -1),) * 3
    for q, direction in enumerate(lattice):
        speed = 3 * (direction[0] * u[0] + direction[1] * u[1])
        weight = (1 / 3, 1 / 18, 1 / 36)[np.dot(direction, direction)]
        data.cpu_arrays["old"][*interior, q] = weight * (1 + speed + speed**2 / 2 - 1.5 * (u[0] ** 2 + u[1] ** 2))
    data.fill("new", 0.0, ghost_layers=True)

    copy_periodic_images = data.synchronization_function(["old"])
    seconds = 0.0
    for _ in range(step_count):
        copy_periodic_images()
        start_time = time.perf_counter()
        data.run_kernel(kernel)
        seconds += time.perf_counter() - start_time
        data.swap("old", "new")
    f = data.cpu_arrays["old"][interior]
    momentum = (sum(c[axis] * f[..., q] for q, c in enumerate(lattice) if c[axis]) for axis in range(3))
    return seconds, sum_squares(*momentum)


def main() -> None:
    name, size, step_count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    seconds, energy = {"wave": run_wave, "vortex": run_vortex}[name](size, step_count)
    print(json.dumps({"ns_per_step": 1e9 * seconds / step_count, "energy": energy}))


if __name__ == "__main__":
    main()
