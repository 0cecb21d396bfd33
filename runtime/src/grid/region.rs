//! One-sided transfers of a box of cells, as one strided put or get for each tile that the box intersects.
//!
//! A tile is the box of cells that one rank owns.

use std::array::from_fn;

use ndarray::{Array, ArrayView, ArrayViewMut, ArrayViewMut3, Dimension, ShapeBuilder};

use super::coordinates::{Ix, project_from_3d, to_ndarray_dim};
use super::extent::Extent;
use super::geometry::TileIntersection;
use super::shared_grid::Grid;
use super::tile_layout::TileLayout;
use crate::array::Shared;
use crate::memory::huge_page_vec;
use crate::rma::{ArrayDestination, ArraySource, CopyDestination, run_copy_batch};
use crate::util::call_context::record_caller;

/// A box of a grid's cells, which may span any ranks. Every call on it is one-sided.
#[derive(Clone, Copy)]
pub struct Region<'a, T, const D: usize> {
    pub(super) grid: &'a Grid<T, D>,
    /// It lies within the grid.
    pub(super) extent: Extent,
}

/// The intersection of a region with one tile. The arrays are in the axis order of `to_array_axes`.
struct RegionPiece<'a> {
    /// The piece's first cell in its owner's buffer.
    first_cell: CopyDestination<'a>,
    tile_strides: [isize; 3],
    /// The index of the piece's first cell in the region.
    start: [usize; 3],
    lengths: [usize; 3],
}

/// Reorders the internal axes like those of an `ArraySource`, in which the axis that a 2-D array lacks is the first.
fn to_array_axes<V, const D: usize>(mut values: [V; 3]) -> [V; 3] {
    if D == 2 {
        values.swap(0, 1);
    }
    values
}

impl<T: Shared, const D: usize> Region<'_, T, D>
where
    Ix<D>: Dimension,
{
    /// Reads the cells into a new array.
    #[track_caller]
    pub fn get(self) -> Array<T, Ix<D>> {
        record_caller();
        let buffer = huge_page_vec::allocate_zeroed(self.extent.count_cells());
        let mut values = Array::from_shape_vec(to_ndarray_dim(self.size()), buffer)
            .expect("the buffer has an element for each cell");
        self.get_into(values.view_mut());
        values
    }

    /// Reads the cells into a view with any strides. Panics if the shapes differ.
    #[track_caller]
    pub fn get_into(self, values: ArrayViewMut<T, Ix<D>>) {
        record_caller();
        self.assert_same_shape(values.shape());
        self.get_cells(values.into());
    }

    /// Writes the cells from a view with any strides. Panics if the shapes differ.
    #[track_caller]
    pub fn put(self, values: ArrayView<T, Ix<D>>) {
        record_caller();
        self.assert_same_shape(values.shape());
        self.put_cells(values.into());
    }
}

impl<'a, T: Shared, const D: usize> Region<'a, T, D> {
    /// Returns the number of cells along each axis.
    pub fn size(&self) -> [usize; D] {
        project_from_3d(self.extent.get_lengths())
    }

    /// Writes all the cells from `values` if `is_put`, and otherwise reads them into `values`. `values` is in
    /// column-major order if `is_fortran_order`, and otherwise in row-major order.
    pub(crate) fn copy_dense(self, values: &mut [T], is_fortran_order: bool, is_put: bool) {
        assert!(values.len() == self.extent.count_cells());
        let shape = to_array_axes::<_, D>(self.extent.get_lengths()).set_f(is_fortran_order);
        let view = ArrayViewMut3::from_shape(shape, values).expect("`values` has an element for each cell");
        if is_put { self.put_cells(view.view().into()) } else { self.get_cells(view.into()) }
    }

    #[track_caller]
    fn assert_same_shape(&self, shape: &[usize]) {
        assert!(shape == self.size(), "the region has the shape {:?} but the array has {shape:?}", self.size());
    }

    fn get_cells(self, array: ArrayDestination<T>) {
        run_copy_batch(|batch| {
            for RegionPiece { first_cell, tile_strides, start, lengths } in self.iter_pieces() {
                batch.start_copy_to_array(array.slice(start, lengths), first_cell.as_source(), tile_strides);
            }
        })
    }

    fn put_cells(self, array: ArraySource<T>) {
        run_copy_batch(|batch| {
            for RegionPiece { first_cell, tile_strides, start, lengths } in self.iter_pieces() {
                batch.start_copy_from_array(first_cell, tile_strides, array.slice(start, lengths));
            }
        })
    }

    fn iter_pieces(self) -> impl Iterator<Item = RegionPiece<'a>> {
        let Grid { geometry, window, .. } = self.grid;
        let intersections = geometry.list_tile_intersections(&self.extent);
        intersections.into_iter().map(move |TileIntersection { owner, extent, .. }| {
            let layout = TileLayout::new(geometry, owner);
            let buffer = CopyDestination::from(window.regions[owner].as_span());
            let start = from_fn(|axis| (extent.start[axis] - self.extent.start[axis]) as usize);
            RegionPiece {
                first_cell: buffer.add_offset(layout.compute_offset(extent.start) * size_of::<T>()),
                tile_strides: to_array_axes::<_, D>(layout.strides),
                start: to_array_axes::<_, D>(start),
                lengths: to_array_axes::<_, D>(extent.get_lengths()),
            }
        })
    }
}
