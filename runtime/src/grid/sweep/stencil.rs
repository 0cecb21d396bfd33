//! The types of a stencil's arguments. After inlining, each access to a neighbour is one load at a constant offset.
//!
//! Internally a grid has three axes: planes, rows and columns.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Index;

use crate::grid::coordinates::{Coordinates, expand_to_3d, project_from_3d};
use crate::kernel::host::context::{CellLabel, Context, FirstParameter, Invocation, SecondParameter, panic_at_cell};
use crate::kernel::host::indexing::KernelIndex;

/// The maximum offset at which a stencil reads: `Radius::<1>` for every axis, or `Radius::<2, 0>` for each axis in
/// turn.
///
/// It is a type so that checking a constant offset against it costs nothing at run time.
#[derive(Clone, Copy, Debug)]
pub struct Radius<const R0: usize, const R1: usize = R0, const R2: usize = R1>;

impl<const R0: usize, const R1: usize, const R2: usize> Radius<R0, R1, R2> {
    pub(in crate::grid) fn expand_to_3d<const D: usize>(self) -> [usize; 3] {
        expand_to_3d::<_, D>(from_fn(|axis| [R0, R1, R2][axis]), 0)
    }
}

/// The cell and the step that a stencil is computing.
#[derive(Clone, Copy, Debug)]
pub struct Point<const D: usize> {
    pub(super) position: Coordinates,
    pub(super) step: usize,
}

impl<const D: usize> Point<D> {
    /// Returns the cell's position in the grid. Local.
    #[inline(always)]
    pub fn position(&self) -> [usize; D] {
        let [plane, row, column] = self.position;
        project_from_3d([plane as usize, row as usize, column as usize])
    }

    /// Returns the step's number, which is in the range passed to [`Sweep::new`](crate::Sweep::new). Local.
    #[inline(always)]
    pub fn step(&self) -> usize {
        self.step
    }
}

impl<const D: usize> FirstParameter for Point<D> {
    #[inline(always)]
    fn get_label(&self) -> CellLabel {
        CellLabel::new(self.position(), Some(self.step))
    }
}

/// The neighbourhood of a cell in one field, before the step. `u[[0, 0]]` is the cell, and `u[[-1, 0]]` is the cell in
/// the previous row. An offset beyond the [`Radius`] panics.
#[derive(Clone, Copy)]
pub struct Near<'a, T, const D: usize, R> {
    pub(super) centre: *const T,
    /// The same cell, for offsets along the last axis only. It may point into a copy of the row, held in registers.
    pub(super) row_centre: *const T,
    /// The strides of planes and of rows, in cells.
    pub(super) strides: [isize; 2],
    pub(super) invocation: Invocation<'a>,
    pub(super) borrow: PhantomData<(&'a T, R)>,
}

impl<T, const D: usize, R> Near<'_, T, D, R> {
    /// # Safety
    ///
    /// Every cell within the radius of `centre` must be readable, and must not be written, while the result exists.
    #[inline(always)]
    pub(in crate::grid) unsafe fn from_centre(centre: *const T, strides: [isize; 2]) -> Self {
        Self { centre, row_centre: centre, strides, invocation: Invocation::Strict, borrow: PhantomData }
    }
}

/// Returns `offset` along the three internal axes. Like everything that a read executes, it has no loop and no variable
/// index, so that it folds early.
#[inline(always)]
fn expand_offset<const D: usize>(offset: [isize; D]) -> Coordinates {
    let plane = if const { D > 1 } { offset[0] } else { 0 };
    let row = if const { D > 2 } { offset[1] } else { 0 };
    [plane, row, offset[D - 1]]
}

impl<T, const D: usize, const R0: usize, const R1: usize, const R2: usize> Near<'_, T, D, Radius<R0, R1, R2>> {
    #[inline(always)]
    fn is_within_radius(offset: [isize; D]) -> bool {
        let [plane, row, column] = expand_offset(offset);
        (plane.unsigned_abs() <= R0)
            & (row.unsigned_abs() <= R1)
            & (column.unsigned_abs() <= const { [R0, R1, R2][D - 1] })
    }

    /// # Safety
    ///
    /// `offset` must be within the radius.
    #[inline(always)]
    unsafe fn get_cell(&self, [plane, row, column]: Coordinates) -> &T {
        let centre = if (plane == 0) & (row == 0) { self.row_centre } else { self.centre };
        // SAFETY: `sweep-in-bounds`; the caller has checked the offset.
        unsafe { &*centre.offset(plane * self.strides[0] + row * self.strides[1] + column) }
    }

    #[cold]
    #[track_caller]
    fn panic_outside_radius(offset: Coordinates, label: Option<CellLabel>) -> ! {
        let offset = project_from_3d::<_, D>(offset);
        let radius = [R0, R1, R2];
        let axis = (0..D).find(|&axis| offset[axis].unsigned_abs() > radius[axis]).unwrap_or(0);
        let message = format_args!(
            "the stencil reads at offset {} along axis {axis}, beyond the sweep's radius of {}",
            offset[axis], radius[axis]
        );
        match label {
            Some(label) => panic_at_cell(label, message),
            None => panic!("{message}"),
        }
    }
}

impl<T, const D: usize, const R0: usize, const R1: usize, const R2: usize> Index<[isize; D]>
    for Near<'_, T, D, Radius<R0, R1, R2>>
{
    type Output = T;

    #[inline(always)]
    #[track_caller]
    fn index(&self, offset: [isize; D]) -> &T {
        if !Self::is_within_radius(offset) {
            Self::panic_outside_radius(expand_offset(offset), None);
        }
        // SAFETY: `offset` is within the radius.
        unsafe { self.get_cell(expand_offset(offset)) }
    }
}

impl<T, const D: usize, const R0: usize, const R1: usize, const R2: usize> KernelIndex
    for Near<'_, T, D, Radius<R0, R1, R2>>
{
    type Index = [isize; D];
    type Item<'a>
        = &'a T
    where
        Self: 'a;

    #[inline(always)]
    #[track_caller]
    fn index_in_kernel(&self, context: &Context, offset: [isize; D]) -> &T {
        let is_valid = Self::is_within_radius(offset);
        if let Some(label) = context.record_check(!is_valid) {
            Self::panic_outside_radius(expand_offset(offset), Some(label));
        }
        // SAFETY: both offsets are within the radius.
        unsafe { self.get_cell(if is_valid { expand_offset(offset) } else { [0; 3] }) }
    }
}

impl<T, const D: usize, R> SecondParameter for Near<'_, T, D, R> {
    #[inline(always)]
    fn get_invocation(&self) -> Invocation<'_> {
        self.invocation
    }
}

impl<T, const D: usize, R, const FIELDS: usize> SecondParameter for [Near<'_, T, D, R>; FIELDS] {
    #[inline(always)]
    fn get_invocation(&self) -> Invocation<'_> {
        self[0].get_invocation()
    }
}

/// An alias for the signature of a stencil or a rule.
pub trait StencilFn<T, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize>:
    Fn(Point<D>, [Near<T, D, R>; FIELDS], [Near<T, D, R>; CONSTANTS]) -> [T; FIELDS]
{
}

impl<T, const D: usize, R, const FIELDS: usize, const CONSTANTS: usize, F> StencilFn<T, D, R, FIELDS, CONSTANTS> for F where
    F: Fn(Point<D>, [Near<T, D, R>; FIELDS], [Near<T, D, R>; CONSTANTS]) -> [T; FIELDS]
{
}
