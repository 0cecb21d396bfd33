//! The sealed trait of the containers that can be saved in a file, and its implementations for arrays and grids.
//!
//! A grid's boundary cells are the halo cells beyond its fixed (non-periodic) edges. Checkpoints save them as a
//! separate array.

use super::array_contents::{ArrayContents, TransferDirection};
use crate::array::{Shared, SharedArray};
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::grid::{BoundaryArray, Grid};
use crate::rank::Rank;

/// A container that can be saved in a file: a [`SharedArray`] or a [`Grid`], on the host or the GPU.
#[expect(private_bounds, reason = "the trait is sealed")]
pub trait Stored: AsArrayContents {}
impl<A: AsArrayContents> Stored for A {}

pub(super) trait AsArrayContents {
    fn get_contents(&self) -> ArrayContents<'_>;

    /// Copies a grid's boundary cells into a new array. Collective.
    ///
    /// Returns `None` unless this is a grid whose boundary cells have been written.
    fn pack_boundary(&self, _rank: &Rank, _call: CollectiveCall) -> Result<Option<Box<dyn PackedBoundary + '_>>> {
        Ok(None)
    }

    /// Allocates an array for boundary cells that were saved to `depth` along each axis. Collective.
    ///
    /// Returns `None` unless this is a grid with `depth.len()` axes.
    fn allocate_boundary(
        &self,
        _rank: &Rank,
        _call: CollectiveCall,
        _depth: &[usize],
    ) -> Result<Option<Box<dyn PackedBoundary + '_>>> {
        Ok(None)
    }
}

/// A `BoundaryArray` of any element type and dimension count.
pub(super) trait PackedBoundary {
    fn get_contents(&self) -> ArrayContents<'_>;
    fn get_depth(&self) -> &[usize];
    fn copy_to_grid(&self);
}

impl<T: Shared, const D: usize> PackedBoundary for BoundaryArray<'_, T, D> {
    fn get_contents(&self) -> ArrayContents<'_> {
        self.array.get_contents()
    }

    fn get_depth(&self) -> &[usize] {
        &self.depth
    }

    fn copy_to_grid(&self) {
        BoundaryArray::copy_to_grid(self)
    }
}

impl<T: Shared> AsArrayContents for SharedArray<T> {
    fn get_contents(&self) -> ArrayContents<'_> {
        let (window, _) = self.get_window_and_distribution();
        ArrayContents::new(window, vec![self.len()], |chunk, direction, elements: &mut [T]| {
            let range = self.range(chunk.ranges[0].clone());
            match direction {
                TransferDirection::Get => range.get_into(elements),
                TransferDirection::Put => range.put(&*elements),
            }
        })
    }
}

impl<T: Shared, const D: usize> AsArrayContents for Grid<T, D> {
    fn get_contents(&self) -> ArrayContents<'_> {
        ArrayContents::new(self.get_window(), self.size().into(), |chunk, direction, elements: &mut [T]| {
            let region = self.region(std::array::from_fn(|axis| chunk.ranges[axis].clone()));
            region.copy_dense(elements, chunk.is_fortran_order, direction == TransferDirection::Put)
        })
    }

    fn pack_boundary(&self, rank: &Rank, call: CollectiveCall) -> Result<Option<Box<dyn PackedBoundary + '_>>> {
        let Some(depth) = self.get_written_boundary_depth(rank, call) else { return Ok(None) };
        let boundary = BoundaryArray::new(rank, call, self, depth)?;
        boundary.copy_from_grid();
        Ok(Some(Box::new(boundary)))
    }

    fn allocate_boundary(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        depth: &[usize],
    ) -> Result<Option<Box<dyn PackedBoundary + '_>>> {
        let Ok(depth) = depth.try_into() else { return Ok(None) };
        Ok(Some(Box::new(BoundaryArray::new(rank, call, self, depth)?)))
    }
}
