//! The CPU backend of sweeps. From the outermost level to the innermost:
//!
//! - `host_plan` has the public methods that take closures, and combines those into one function that updates a block.
//!   `host_points` applies its sources and probes.
//! - `cpu_backend` splits a round into the cells that need no halo and the rest, to overlap the exchange.
//! - `tiling` splits each of those into blocks that stay in the cache for several steps.
//! - `stencil_runner` selects among `counted_loop`, `leapfrog_loop` and `windowed_loop`, which apply the stencil to a
//!   `cache_block`. `measure_loop` is the loop of a reduction. They are compiled for each SIMD instruction set, and
//!   rely on auto-vectorisation, so their shapes and `#[inline]` attributes matter.
//!
//! A round is one halo exchange and the time steps that follow it.

mod cache_block;
mod counted_loop;
mod cpu_backend;
mod host_plan;
mod host_points;
mod leapfrog_loop;
mod measure_loop;
mod stencil_runner;
mod tiling;
mod windowed_loop;

pub use host_plan::HostCode;
