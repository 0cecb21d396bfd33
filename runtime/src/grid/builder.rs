//! `GridBuilder`, which validates a grid's options and turns them into a `GridGeometry`.
//!
//! A tile is the box of cells that one rank owns, and its halo holds copies of the cells around it. A fixed edge is an
//! edge of the grid that is not periodic. A sweep applies a stencil for a number of steps, and fuses steps by taking
//! several for each halo exchange.

use std::any::type_name;
use std::array::from_fn;
use std::marker::PhantomData;

use super::coordinates::expand_to_3d;
use super::geometry::GridGeometry;
use super::heuristics::{is_boundary_padding_costly, select_fused_step_count, select_split};
use super::shared_grid::Grid;
use crate::array::Shared;
use crate::collective::{call, get_element_type};
use crate::error::{ErrorKind, Result};
use crate::memory::Device;
use crate::rank::Rank;

/// The maximum size of a grid with its halo, 16 PiB, so that no offset can overflow even with the deepest padding.
const MAX_GRID_BYTES: usize = 1 << 54;

/// The options of a [`Grid`], from [`Grid::builder`]. They must be the same on every rank.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GridBuilder<T, const D: usize> {
    size: [usize; D],
    halo: [usize; D],
    periodic: [bool; D],
    has_corners: bool,
    split: Option<[usize; D]>,
    max_fused_steps: Option<usize>,
    device: Device,
    cell_type: PhantomData<T>,
}

impl<T: Shared, const D: usize> GridBuilder<T, D> {
    pub(super) fn new(size: [usize; D]) -> Self {
        Self {
            size,
            halo: [1; D],
            periodic: [false; D],
            has_corners: true,
            split: None,
            max_fused_steps: None,
            device: Device::Host,
            cell_type: PhantomData,
        }
    }

    /// Sets the width of a tile's halo along each axis, in cells. The default is 1. A sweep's radius must not exceed
    /// it. Local.
    pub fn halo(self, halo: [usize; D]) -> Self {
        Self { halo, ..self }
    }

    /// Sets which axes wrap around. The other axes, by default all of them, have fixed edges. Local.
    pub fn periodic(self, periodic: [bool; D]) -> Self {
        Self { periodic, ..self }
    }

    /// Makes a tile's [exchange](crate::Tile::start_exchange) fill only the halo's faces, which takes fewer messages.
    /// That is enough for a stencil that reads no diagonal neighbour. Sweeps are not affected. Local.
    pub fn faces_only(self) -> Self {
        Self { has_corners: false, ..self }
    }

    /// Makes a tile's exchange fill the halo's edges and corners as well as its faces. This is the default. Local.
    pub fn corners(self) -> Self {
        Self { has_corners: true, ..self }
    }

    /// Sets the number of tiles along each axis, whose product must be the rank count. Tiles are assigned to ranks in
    /// row-major order. The default uses as many ranks as possible, and minimises the halos. Local.
    pub fn split(self, split: [usize; D]) -> Self {
        Self { split: Some(split), ..self }
    }

    /// Sets the maximum number of steps that a sweep takes for each halo exchange. It is limited to 64, and to the
    /// number of halo widths in the thinnest tile of a split axis. The default depends on the tile size. Results never
    /// depend on it. Local.
    pub fn fuse(self, step_count: usize) -> Self {
        Self { max_fused_steps: Some(step_count), ..self }
    }

    /// Sets the device whose memory holds the cells. The default is the host. Local.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Allocates the grid, zeroed. Collective.
    ///
    /// # Errors
    ///
    /// Every rank returns the same error if an option is invalid, memory is insufficient or the device is unavailable.
    #[track_caller]
    pub fn build(self, rank: &Rank) -> Result<Grid<T, D>> {
        let Self { size, halo, periodic, has_corners, split, max_fused_steps, device, .. } = self;
        let call = call!(
            "allocation of a grid of {:?} {} in {} (halo {:?}, periodic {:?}, corners {}, split {:?}, fuse {:?})",
            size,
            get_element_type::<T>(),
            device,
            halo,
            periodic,
            has_corners,
            split,
            max_fused_steps
        );
        let geometry = rank.propagate_error(call, self.compute_geometry(rank.count()))?;
        Grid::allocate(rank, call, geometry, has_corners, device)
    }

    /// Allocates `N` grids with these options, for example the fields of one sweep. Collective.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build).
    #[track_caller]
    pub fn build_each<const N: usize>(self, rank: &Rank) -> Result<[Grid<T, D>; N]> {
        let mut grids = Vec::with_capacity(N);
        for _ in 0..N {
            grids.push(self.build(rank)?);
        }
        Ok(grids.try_into().expect("the loop builds N grids"))
    }

    fn validate_options(&self, rank_count: usize) -> Result<()> {
        if self.max_fused_steps == Some(0) {
            return Err(
                ErrorKind::Invalid.with_message("a grid cannot fuse 0 steps: 1 means an exchange at every step")
            );
        }
        if let Some(split) = self.split
            && split.into_iter().fold(1, usize::saturating_mul) != rank_count
        {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "the split {split:?} must multiply to the rank count, which is {rank_count}"
            )));
        }
        let padded_lengths =
            (0..D).map(|axis| self.size[axis].saturating_add(self.halo[axis].saturating_mul(2)).max(1));
        if padded_lengths.fold(size_of::<T>(), usize::saturating_mul) > MAX_GRID_BYTES {
            return Err(ErrorKind::OutOfMemory.with_message(format_args!(
                "cannot allocate a grid of {:?} {} with a halo of {:?}: that is more than 16 PiB",
                self.size,
                type_name::<T>(),
                self.halo
            )));
        }
        Ok(())
    }

    fn compute_geometry(&self, rank_count: usize) -> Result<GridGeometry> {
        self.validate_options(rank_count)?;
        // An internal axis that the grid lacks has length 1, no halo and one tile.
        let size = expand_to_3d(self.size, 1);
        let halo_widths = expand_to_3d(self.halo, 0);
        let tile_counts = match self.split {
            Some(split) => expand_to_3d(split, 1),
            None => select_split(size, halo_widths, rank_count),
        };
        let periodic = expand_to_3d(self.periodic, false);
        let mut geometry = GridGeometry {
            size,
            tile_counts,
            periodic,
            wraps_locally: from_fn(|axis| self.device == Device::Host && periodic[axis] && tile_counts[axis] == 1),
            halo_widths,
            // This and `has_boundary_padding` are placeholders. The heuristics below need the other fields.
            max_fused_steps: 1,
            has_requested_fusion: self.max_fused_steps.is_some(),
            cell_bytes: size_of::<T>(),
            has_boundary_padding: true,
        };
        // A kernel can access a GPU tile's halo inside `on_stream`, where the padding could not be added.
        geometry.has_boundary_padding = self.device == Device::Gpu || !is_boundary_padding_costly(&geometry);
        geometry.max_fused_steps = select_fused_step_count::<D>(&geometry, self.max_fused_steps, self.device);
        Ok(geometry)
    }
}
