//! Distributed grids of one to three dimensions, their halos, and stencil sweeps over them.
//!
//! - Index arithmetic: `coordinates`, `extent` (a box of cells), `geometry` (the decomposition into one tile for each
//!   rank), `tile_layout` (a tile in memory) and `cell_locator` (from a position to its owner and offset).
//! - The public types: `shared_grid` (`Grid`), `builder` with its `heuristics`, `region` (one-sided transfers) and
//!   `tile` (a rank's exclusive access to its own cells).
//! - Halos: `halo_plan` lists the messages, and `halo_exchange` sends them. `boundary` keeps the halo cells beyond a
//!   fixed (non-periodic) edge, and `boundary_array` packs them for checkpoints.
//! - `sweep` applies stencils, on the CPU or the GPU.

mod boundary;
mod boundary_array;
mod builder;
mod cell_locator;
mod coordinates;
mod extent;
mod geometry;
mod halo_exchange;
mod halo_plan;
mod heuristics;
mod region;
mod shared_grid;
mod sweep;
mod tile;
mod tile_layout;

pub(crate) use boundary_array::BoundaryArray;
pub use builder::GridBuilder;
pub use coordinates::Ix;
pub(crate) use halo_exchange::HaloCopies;
pub use region::Region;
pub use shared_grid::Grid;
pub use sweep::{CudaCode, HostCode, Near, Plan, Point, Radius, Reduction, Sweep};
pub use tile::Tile;
