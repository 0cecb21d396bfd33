//! `Grid`, a rank's handle to a distributed grid.
//!
//! A tile is the box of cells that one rank owns. It is stored, with padding for its halo, in that rank's part of a
//! collective allocation, whose handle is a `Window`. A fixed edge is an edge of the grid that is not periodic. A phase
//! is a collective scope in which each rank has exclusive access to its own cells.
//!
//! Safety rule `tile-in-bounds`: each rank's part of a grid's window holds at least the `allocated_cell_count` of that
//! rank's `TileLayout`, so every position in a tile or its padding satisfies rule `address-in-bounds`.

use std::any::type_name;
use std::array::from_fn;
use std::fmt::{self, Debug};
use std::ops::{Range, RangeBounds};
use std::sync::Mutex;

use super::builder::GridBuilder;
use super::cell_locator::CellLocator;
use super::coordinates::{expand_to_3d, project_from_3d};
use super::extent::Extent;
use super::geometry::GridGeometry;
use super::halo_exchange::{HaloCopies, HaloExchange};
use super::halo_plan::HaloSpec;
use super::region::Region;
use super::tile::Tile;
use super::tile_layout::TileLayout;
use crate::array::{Element, LocalPart, Shared, whole_reductions};
use crate::collective::{CollectiveCall, call};
use crate::error::Result;
use crate::memory::Device;
use crate::rank::Rank;
use crate::segment::Window;
use crate::types::plain::Number;
use crate::util::bounds::resolve_range;
use crate::util::sync::lock;

/// One field over a box of `D` dimensions, from 1 to 3, decomposed into one tile for each rank.
///
/// Any rank can read and write any [cell](Self::at) or [region](Self::region). A rank accesses its own tile directly
/// through [`local`](Self::local), or applies a stencil with a [`Sweep`](crate::Sweep). Dropping a grid is local, as
/// for a [`SharedArray`](crate::SharedArray).
pub struct Grid<T, const D: usize> {
    pub(super) geometry: GridGeometry,
    pub(super) locator: CellLocator,
    pub(super) window: Window,
    /// The second buffer for double buffering, which the first sweep that writes this grid allocates.
    pub(super) back_buffer: Option<Window>,
    pub(super) exchange: HaloExchange,
    /// The halo that an explicit exchange fills. A sweep specifies its own.
    halo: HaloSpec,
    pub(super) boundary: Mutex<BoundaryState<T>>,
}

/// One rank's state for the halo cells beyond a fixed edge. See `boundary.rs`.
pub(super) struct BoundaryState<T> {
    /// Whether the cells may have been written. Until then they are zeros, which need not be saved.
    pub is_written: bool,
    /// The values restored from a checkpoint, while the grid has no padding to hold them.
    pub unpadded_values: Option<Vec<T>>,
}

/// Allocates a window with a buffer for every rank's tile, which establishes rule `tile-in-bounds`. Collective.
pub(super) fn allocate_field_buffer<T: Shared, const D: usize>(
    rank: &Rank,
    call: CollectiveCall,
    geometry: GridGeometry,
    device: Device,
) -> Result<Window> {
    let count_allocated_cells = |owner| TileLayout::new(&geometry, owner).allocated_cell_count;
    let window = rank.allocate_window::<T>(call, count_allocated_cells(rank.id()), device)?;
    for region in &window.regions {
        assert!(region.size_bytes >= count_allocated_cells(region.part_index) * size_of::<T>());
    }
    rank.enable_race_detection::<T>(call, &window, move |owner, offset| {
        let position = TileLayout::new(&geometry, owner).compute_position(offset);
        format!("the cell {:?}", project_from_3d::<_, D>(position))
    })?;
    Ok(window)
}

impl<T: Shared, const D: usize> Grid<T, D> {
    /// Allocates a zeroed grid on the host, with fixed edges and a halo of 1. Collective.
    ///
    /// # Errors
    ///
    /// Every rank returns the same error if memory is insufficient.
    #[track_caller]
    pub fn new(rank: &Rank, size: [usize; D]) -> Result<Self> {
        Self::builder(size).build(rank)
    }

    /// Returns a builder for a grid with other options. The last axis is contiguous. Local.
    pub fn builder(size: [usize; D]) -> GridBuilder<T, D> {
        GridBuilder::new(size)
    }

    pub(super) fn allocate(
        rank: &Rank,
        call: CollectiveCall,
        geometry: GridGeometry,
        has_corners: bool,
        device: Device,
    ) -> Result<Self> {
        let window = allocate_field_buffer::<T, D>(rank, call, geometry, device)?;
        let exchange = HaloExchange::new::<T>(rank, call, geometry, device)?;
        Ok(Self {
            geometry,
            locator: CellLocator::new(&geometry),
            window,
            back_buffer: None,
            exchange,
            halo: HaloSpec::from_depth(geometry.get_halo_depth(), has_corners, true),
            boundary: Mutex::new(BoundaryState { is_written: false, unpadded_values: None }),
        })
    }

    pub(crate) fn get_window(&self) -> &Window {
        &self.window
    }

    pub(super) fn compute_local_layout(&self) -> TileLayout {
        TileLayout::new(&self.geometry, self.window.local_index)
    }

    /// Returns, for a kernel, the address of this rank's first cell and its tile's `[strides, start, lengths]`.
    pub(crate) fn get_kernel_tile_layout(&self) -> (*mut u8, [[isize; D]; 3]) {
        // The kernel may write any cell of the halo.
        lock(&self.boundary).is_written = true;
        let layout = self.compute_local_layout();
        let origin = self.window.get_local_region().get_address(layout.origin_offset * size_of::<T>());
        let lengths = layout.tile.get_lengths().map(|length| length as isize);
        (origin.address, [layout.strides, layout.tile.start, lengths].map(project_from_3d))
    }

    /// Lists the copies of an explicit halo exchange, for a caller that synchronises the rounds itself.
    pub(crate) fn list_halo_copies(&self, round_number: usize) -> HaloCopies<'_> {
        self.exchange.list_copies(self.window.get_local_region().as_span().into(), self.halo, round_number)
    }

    /// Returns the number of cells along each axis. Local.
    #[inline(always)]
    pub fn size(&self) -> [usize; D] {
        project_from_3d(self.geometry.size)
    }

    /// Returns the number of tiles along each axis. Local.
    pub fn split(&self) -> [usize; D] {
        project_from_3d(self.geometry.tile_counts)
    }

    /// Returns the maximum number of steps that a sweep takes for each halo exchange. Local.
    pub fn fuse(&self) -> usize {
        self.geometry.max_fused_steps
    }

    /// Returns the device whose memory holds the cells. Local.
    pub fn device(&self) -> Device {
        self.window.device
    }

    /// Returns the positions of the cells that `rank` owns, as a range along each axis. Local.
    ///
    /// The ranges are empty if `rank` owns no cells. They can be passed to [`region`](Self::region). Inside
    /// [`local`](Self::local), use [`Tile::ranges`].
    ///
    /// ```
    /// use farside::Grid;
    ///
    /// farside::run(2, |rank| {
    ///     let mut grid = Grid::<usize, 2>::builder([4, 6]).split([2, 1]).build(rank)?;
    ///     assert_eq!(grid.tile_of(0), [0..2, 0..6]);
    ///     assert_eq!(grid.tile_of(1), [2..4, 0..6]);
    ///
    ///     grid.fill(rank, |[row, _]| row);
    ///     let last_tile = grid.region(grid.tile_of(1)).get();
    ///     assert_eq!(last_tile.column(0).to_vec(), [2, 3]);
    ///     Ok(())
    /// })
    /// .unwrap();
    /// ```
    pub fn tile_of(&self, rank: usize) -> [Range<usize>; D] {
        self.geometry.compute_tile_extent(rank).to_index_ranges()
    }

    /// Returns the cell at `position`. Panics if `position` is out of bounds. One-sided.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, position: [usize; D]) -> Element<'_, T> {
        self.assert_in_bounds(position);
        let (owner, offset) = self.locator.locate_cell(position);
        // SAFETY: `element-in-bounds` and `tile-in-bounds`; `position` is in the grid, so it is in the tile of `owner`.
        unsafe { Element::new(self.window.regions[owner].get_address(offset * size_of::<T>())) }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn assert_in_bounds(&self, position: [usize; D]) {
        if position.into_iter().zip(self.size()).any(|(index, length)| index >= length) {
            self.panic_out_of_bounds("position", position);
        }
    }

    #[cold]
    #[track_caller]
    fn panic_out_of_bounds(&self, name: &str, value: impl Debug) -> ! {
        panic!("{name} out of bounds: the grid's size is {:?} but the {name} is {value:?}", self.size())
    }

    /// Returns a box of cells such as `[0..2, 5..9]` or `[.., ..]`, which may span any ranks. Panics if `ranges` are
    /// out of bounds. One-sided.
    #[track_caller]
    pub fn region(&self, ranges: [impl RangeBounds<usize>; D]) -> Region<'_, T, D> {
        let size = self.size();
        let ranges: [_; D] = from_fn(|axis| resolve_range(&ranges[axis], size[axis]));
        if ranges.iter().zip(size).any(|(range, length)| range.start > range.end || range.end > length) {
            self.panic_out_of_bounds("region", ranges);
        }
        // An internal axis that the grid lacks has the range `0..1`.
        let extent = Extent {
            start: expand_to_3d(ranges.each_ref().map(|range| range.start as isize), 0),
            end: expand_to_3d(ranges.each_ref().map(|range| range.end as isize), 1),
        };
        Region { grid: self, extent }
    }

    /// Calls `body` with this rank's tile, in a phase. Collective. See [`Segment::local`](crate::Segment::local).
    ///
    /// A thin grid allocates its halo beyond fixed edges at the first call. The job aborts if that allocation fails.
    #[track_caller]
    pub fn local<R>(&mut self, rank: &Rank, body: impl FnOnce(&mut Tile<T, D>) -> R) -> R {
        let padding_result = self.add_boundary_padding(rank, call!("allocation of a grid's halo"));
        rank.job.unwrap_or_abort(rank.id_in_job(), padding_result);
        self.with_local_tile(rank, body)
    }

    /// Like `local`, but `body` may use the halo only if the grid already has boundary padding.
    #[track_caller]
    fn with_local_tile<R>(&mut self, rank: &Rank, body: impl FnOnce(&mut Tile<T, D>) -> R) -> R {
        let layout = self.compute_local_layout();
        rank.borrow_local_part(call!("start of a phase"), &mut self.window, |buffer| {
            let mut tile = Tile::new(buffer, layout, &mut self.exchange, self.halo);
            let result = body(&mut tile);
            let is_halo_written = tile.finish_phase();
            lock(&self.boundary).is_written |= is_halo_written;
            result
        })
    }

    /// Sets every cell to `value(position)`. Collective.
    #[track_caller]
    pub fn fill(&mut self, rank: &Rank, value: impl Fn([usize; D]) -> T) {
        self.with_local_tile(rank, |tile| tile.fill(value));
    }

    /// Calls `body` with each cell's position and value, on the rank that owns the cell. Collective, and a phase.
    #[track_caller]
    pub fn forall(&mut self, rank: &Rank, body: impl FnMut([usize; D], &mut T)) {
        self.with_local_tile(rank, |tile| tile.for_each(body));
    }

    /// Describes this rank's tile without its padding, for the reductions. It satisfies rule `tile-in-bounds`.
    fn get_local_part(&self) -> LocalPart<'_> {
        let TileLayout { tile, strides, origin_offset, .. } = self.compute_local_layout();
        LocalPart {
            window: &self.window,
            byte_offset: origin_offset * size_of::<T>(),
            shape: tile.to_transfer_shape(size_of::<T>(), tile.compute_dense_strides(), strides),
        }
    }

    whole_reductions!();
}

impl<T, const D: usize> Debug for Grid<T, D> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let size = project_from_3d::<_, D>(self.geometry.size);
        write!(formatter, "Grid<{}> of {size:?} in {}", type_name::<T>(), self.window.device)
    }
}
