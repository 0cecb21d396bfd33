//! Stencil sweeps with temporal blocking: one exchange of a deep halo is followed by several steps.
//!
//! The files of this directory are independent of the backend:
//!
//! - `builder` and `plan` collect what the user specifies, and `stencil` has the types of a stencil's arguments.
//! - `spec` validates that against the grids, and `schedule` computes which cells each step updates.
//! - `kernels` obtains the graph of a `kernel!`, from which `access` derives what a step reads, and `rotation` its
//!   buffers.
//! - `rounds` alternates halo exchanges with steps, which it runs through the interface in `backend`. `fixed_cells`
//!   preserves the cells that the steps do not update, and `periodic_wrap` replaces a tile's exchange with itself.
//! - `point_operations` holds the state of sources and probes, and `reduction` that of reductions.
//!
//! `cpu` and `gpu` are the two backends. Each adds its own methods to `Sweep` and `Plan`.
//!
//! The exchange and those steps are a round. A tile is the box of cells that one rank owns. A phase is a collective
//! scope in which each rank has exclusive access to its own cells.
//!
//! Safety rule `sweep-in-bounds`: a sweep is a phase on all its buffers (`exclusive-phase`), and a step updates only
//! cells of `SweepRound::compute_valid_extent`. Every cell within the radius of those is in the tile or its padding
//! (`tile-in-bounds`), and a buffer that a stencil's loop writes is read through no other pointer. None of this depends
//! on a kernel's graph.

mod access;
mod backend;
mod builder;
mod cpu;
mod fixed_cells;
mod gpu;
mod kernels;
mod periodic_wrap;
mod plan;
mod point_operations;
mod reduction;
mod rotation;
mod rounds;
mod schedule;
mod spec;
mod stencil;

pub use builder::Sweep;
pub use cpu::HostCode;
pub use gpu::CudaCode;
pub use plan::Plan;
pub use reduction::Reduction;
pub use stencil::{Near, Point, Radius};
