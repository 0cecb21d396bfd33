//! `Tile`, a rank's direct access to its own cells during a phase: ndarray views, and an explicit halo exchange.
//!
//! A phase is a collective scope in which each rank has exclusive access to its own cells. The halo holds copies of the
//! cells around the tile. A fixed edge is an edge of the grid that is not periodic.

use std::ops::Range;

use ndarray::{ArrayRef, ArrayView, ArrayViewMut, Dimension, ShapeBuilder, StrideShape};

use super::coordinates::{Ix, project_from_3d, to_ndarray_dim};
use super::halo_exchange::{HaloExchange, HaloSource};
use super::halo_plan::HaloSpec;
use super::sweep::{Near, Radius};
use super::tile_layout::TileLayout;
use crate::array::Shared;
use crate::rma::{CopyDestination, CopySource};
use crate::util::call_context::record_caller;
use crate::util::simd::run_vectorised;

/// This rank's cells of a [`Grid`](crate::Grid), borrowed through [`Grid::local`](crate::Grid::local).
///
/// Its halo is initially zero. Sweeps and checkpoints preserve the halo cells beyond a fixed edge. The other halo cells
/// are unspecified after a sweep.
pub struct Tile<'a, T, const D: usize> {
    buffer: &'a mut [T],
    layout: TileLayout,
    exchange: &'a mut HaloExchange,
    halo: HaloSpec,
    is_exchanging: bool,
    /// Whether the halo has been borrowed mutably in this phase.
    is_halo_written: bool,
    /// Whether the halo has been borrowed mutably since the latest exchange started.
    is_halo_written_during_exchange: bool,
}

/// The position of a row in the grid, and the offset of its first cell in the tile's buffer.
struct TileRow {
    plane: usize,
    row: usize,
    offset: usize,
}

fn iter_rows(layout: TileLayout) -> impl Iterator<Item = TileRow> {
    let [planes, rows, _] = layout.tile.to_index_ranges();
    let locate_row = move |plane: usize, row: usize| {
        let offset = layout.compute_offset([plane as isize, row as isize, layout.tile.start[2]]);
        TileRow { plane, row, offset }
    };
    planes.flat_map(move |plane| rows.clone().map(move |row| locate_row(plane, row)))
}

impl<'a, T: Shared, const D: usize> Tile<'a, T, D> {
    pub(super) fn new(buffer: &'a mut [T], layout: TileLayout, exchange: &'a mut HaloExchange, halo: HaloSpec) -> Self {
        assert!(buffer.len() >= layout.allocated_cell_count);
        Self {
            buffer,
            layout,
            exchange,
            halo,
            is_exchanging: false,
            is_halo_written: false,
            is_halo_written_during_exchange: false,
        }
    }

    /// Finishes any exchange in progress, and returns whether the user may have written the halo.
    pub(super) fn finish_phase(mut self) -> bool {
        if self.is_exchanging {
            self.finish_exchange();
        }
        self.is_halo_written
    }

    /// Returns the positions in the grid of the tile's cells, as a range along each axis. Local.
    ///
    /// The ranges are empty if this rank owns no cells. [`view`](Self::view) is indexed from the tile's first cell, so
    /// an index plus the start of its range is a position in the grid. [`Grid::tile_of`](crate::Grid::tile_of) returns
    /// the ranges of any rank.
    ///
    /// ```
    /// use farside::Grid;
    ///
    /// farside::run(2, |rank| {
    ///     let mut grid = Grid::<usize, 2>::builder([4, 6]).split([2, 1]).build(rank)?;
    ///     grid.local(rank, |tile| {
    ///         let [rows, columns] = tile.ranges();
    ///         assert_eq!(rows, 2 * rank.id()..2 * rank.id() + 2);
    ///         for ((row, column), cell) in tile.view_mut().indexed_iter_mut() {
    ///             *cell = 10 * (rows.start + row) + columns.start + column;
    ///         }
    ///     });
    ///     assert_eq!(grid.at([3, 5]).get(), 35);
    ///     Ok(())
    /// })
    /// .unwrap();
    /// ```
    pub fn ranges(&self) -> [Range<usize>; D] {
        self.layout.tile.to_index_ranges()
    }

    /// Sets every cell to `value(position)`, where `position` is in the grid's coordinates. Local.
    pub fn fill(&mut self, value: impl Fn([usize; D]) -> T) {
        self.for_each(|position, cell| *cell = value(position))
    }

    /// Calls `body` with each cell's position in the grid, and its value. Local.
    pub fn for_each(&mut self, mut body: impl FnMut([usize; D], &mut T)) {
        let [_, _, columns] = self.layout.tile.to_index_ranges();
        for TileRow { plane, row, offset } in iter_rows(self.layout) {
            for (cell, column) in self.buffer[offset..][..columns.len()].iter_mut().zip(columns.clone()) {
                body(project_from_3d([plane, row, column]), cell);
            }
        }
    }

    /// Sends the tile's borders to its neighbours, and returns without waiting for theirs. The cells may then be
    /// modified. Collective, with the limits described for [`exchange`](Self::exchange).
    ///
    /// # Panics
    ///
    /// If the previous exchange has not been finished.
    #[track_caller]
    pub fn start_exchange(&mut self) {
        assert!(!self.is_exchanging, "this tile's last exchange has not been finished");
        self.is_exchanging = true;
        self.is_halo_written_during_exchange = false;
        self.exchange.send(CopySource::from(&*self.buffer), self.halo);
    }

    /// Waits for the neighbours' borders, and copies them into the halo. Collective, with the limits described for
    /// [`exchange`](Self::exchange).
    ///
    /// The nearest tile owns a cell beyond a fixed edge, and its value there is unchanged. Its copies in the corners of
    /// other tiles' halos are updated, unless [`with_halo_mut`](Self::with_halo_mut) was called during the exchange.
    ///
    /// # Panics
    ///
    /// If no exchange has been started.
    #[track_caller]
    pub fn finish_exchange(&mut self) {
        assert!(self.is_exchanging, "this tile has no exchange to finish");
        self.is_exchanging = false;
        record_caller();
        self.exchange.wait();
        let buffer = CopyDestination::from(&mut *self.buffer);
        for source in [HaloSource::OwnRank, HaloSource::Neighbours] {
            self.exchange.unpack(buffer, source, self.is_halo_written_during_exchange);
        }
    }

    /// Fills the halo with the neighbours' cells, by starting an exchange and finishing it. Collective.
    ///
    /// Every rank must make the same sequence of exchanges on a grid. Unlike other collectives, an exchange
    /// synchronises only with the tile's neighbours, so:
    ///
    /// - It is not checked against the other ranks' calls. If a rank omits an exchange, no mismatch is reported here.
    ///   Its neighbours wait, or receive the cells of its next exchange.
    /// - It does not complete this rank's earlier one-sided writes. Use [`Rank::flush`](crate::Rank::flush) for that.
    #[track_caller]
    pub fn exchange(&mut self) {
        self.start_exchange();
        self.finish_exchange();
    }
}

impl<T: Shared, const D: usize> Tile<'_, T, D>
where
    Ix<D>: Dimension,
{
    /// Returns the shape of a view, and the offset of its first element in `buffer`.
    fn compute_view_layout(&self, includes_halo: bool) -> (StrideShape<Ix<D>>, usize) {
        let mut extent = self.layout.tile;
        if includes_halo && !extent.is_empty() {
            extent = extent.expand_by(self.halo.depth, 1);
        }
        let lengths = to_ndarray_dim(project_from_3d(extent.get_lengths()));
        let strides = to_ndarray_dim(project_from_3d(self.layout.strides.map(|stride| stride as usize)));
        (lengths.strides(strides), self.layout.compute_offset(extent.start))
    }

    fn create_view(&self, includes_halo: bool) -> ArrayView<'_, T, Ix<D>> {
        let (shape, offset) = self.compute_view_layout(includes_halo);
        ArrayView::from_shape(shape, &self.buffer[offset..]).expect("the buffer holds the tile and its halo")
    }

    fn create_view_mut(&mut self, includes_halo: bool) -> ArrayViewMut<'_, T, Ix<D>> {
        let (shape, offset) = self.compute_view_layout(includes_halo);
        ArrayViewMut::from_shape(shape, &mut self.buffer[offset..]).expect("the buffer holds the tile and its halo")
    }

    /// Returns a view of the tile's cells, indexed from its first cell. Local.
    pub fn view(&self) -> ArrayView<'_, T, Ix<D>> {
        self.create_view(false)
    }

    /// Returns a mutable view of the tile's cells, indexed from its first cell. Local.
    pub fn view_mut(&mut self) -> ArrayViewMut<'_, T, Ix<D>> {
        self.create_view_mut(false)
    }

    /// Sets each element of `output` to `stencil` of the cell's position in the grid and its neighbourhood. Local.
    ///
    /// It is vectorised like a [`Sweep`](crate::Sweep), but covers every cell and reads the halo's current values, so
    /// call [`exchange`](Self::exchange) first. Panics if the shape of `output` is not the tile's, or if `radius`
    /// exceeds the halo.
    #[track_caller]
    pub fn apply<U, const R0: usize, const R1: usize, const R2: usize>(
        &self,
        radius: Radius<R0, R1, R2>,
        output: &mut ArrayRef<U, Ix<D>>,
        stencil: impl Fn([usize; D], Near<T, D, Radius<R0, R1, R2>>) -> U,
    ) {
        let radius = project_from_3d::<_, D>(radius.expand_to_3d::<D>());
        let halo = project_from_3d::<_, D>(self.halo.depth);
        assert!(
            (0..D).all(|axis| radius[axis] <= halo[axis] as usize),
            "the radius is {radius:?} but the grid's halo is {halo:?}"
        );
        let TileLayout { tile, strides, .. } = self.layout;
        let shape = project_from_3d::<_, D>(tile.get_lengths());
        assert!(output.shape() == shape, "the tile has the shape {shape:?} but the array has {:?}", output.shape());
        for (TileRow { plane, row, offset }, mut output_row) in iter_rows(self.layout).zip(output.rows_mut()) {
            let row_start = self.buffer.as_ptr().wrapping_add(offset);
            let first_column = tile.start[2] as usize;
            // A closure can have an attribute only as an argument, hence `identity`.
            let compute_cell = std::convert::identity(
                #[inline(always)]
                |(index, result): (usize, &mut U)| {
                    // SAFETY: `tile-in-bounds`; `buffer` is borrowed and includes the halo, which covers the radius.
                    let near = unsafe { Near::from_centre(row_start.add(index), [strides[0], strides[1]]) };
                    *result = stencil(project_from_3d([plane, row, first_column + index]), near)
                },
            );
            match output_row.as_slice_mut() {
                Some(output_row) => run_vectorised(
                    #[inline(always)]
                    move || output_row.iter_mut().enumerate().for_each(compute_cell),
                ),
                None => output_row.iter_mut().enumerate().for_each(compute_cell),
            }
        }
    }

    /// Returns a view of the tile's cells and halo, in which the index of the tile's first cell is the halo's width.
    /// The view is empty if this rank owns no cells. Local.
    pub fn with_halo(&self) -> ArrayView<'_, T, Ix<D>> {
        self.create_view(true)
    }

    /// Like [`with_halo`](Self::with_halo), but mutable, for writing boundary values beyond a fixed edge. Local.
    pub fn with_halo_mut(&mut self) -> ArrayViewMut<'_, T, Ix<D>> {
        self.is_halo_written = true;
        self.is_halo_written_during_exchange = true;
        self.create_view_mut(true)
    }
}
