//! Conversions between a user's `D` axes and the three internal axes: planes, rows and columns.
//!
//! Internally every grid has three axes, and an axis that the user's grid lacks has length 1. Columns are contiguous.

use crate::kernel::host::unroll::build_array;

/// A position or an offset along the three internal axes. It is signed because halos lie outside `0..size`.
pub type Coordinates = [isize; 3];

/// The shape of an ndarray of `D` dimensions. Code that is generic over `D` needs `Ix<D>: ndarray::Dimension`.
pub type Ix<const D: usize> = ndarray::Dim<[usize; D]>;

/// Maps a user's `axis` to an internal axis. Sweeps traverse the first internal axis and the last one is contiguous,
/// so a 2-D grid lacks the middle one, and a 1-D grid has only the last.
#[inline(always)]
pub const fn to_internal_axis<const D: usize>(axis: usize) -> usize {
    const { assert!(D >= 1 && D <= 3, "a grid has 1, 2 or 3 dimensions") };
    if axis + 1 == D { 2 } else { axis }
}

/// Maps `values` to the internal axes, with `default` on the axes that the grid lacks.
#[inline(always)]
pub fn expand_to_3d<T: Copy, const D: usize>(values: [T; D], default: T) -> [T; 3] {
    let mut expanded = [default; 3];
    for axis in 0..D {
        expanded[to_internal_axis::<D>(axis)] = values[axis];
    }
    expanded
}

/// The inverse of `expand_to_3d`.
#[inline(always)]
pub fn project_from_3d<T: Copy, const D: usize>(values: [T; 3]) -> [T; D] {
    build_array(
        #[inline(always)]
        |axis| values[to_internal_axis::<D>(axis)],
    )
}

pub fn to_ndarray_dim<const D: usize>(lengths: [usize; D]) -> Ix<D>
where
    Ix<D>: ndarray::Dimension,
{
    let mut shape = Ix::<D>::default();
    for axis in 0..D {
        shape[axis] = lengths[axis];
    }
    shape
}

/// The offset of `position` from `origin`, in cells, in memory with `strides`.
#[inline(always)]
pub fn compute_linear_offset(origin: Coordinates, position: Coordinates, strides: Coordinates) -> isize {
    (0..3).map(|axis| (position[axis] - origin[axis]) * strides[axis]).sum()
}
