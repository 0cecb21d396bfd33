//! The parameters of the sweep's kernels. Each struct must have the layout of its namesake in the CUDA source.

use crate::grid::extent::Extent;

/// The grids that a sweep updates, followed by those that it only reads. A kernel declares them as one array.
#[repr(C)]
pub struct KernelInputs<T, const FIELDS: usize, const CONSTANTS: usize> {
    pub fields: [*mut T; FIELDS],
    pub constants: [*mut T; CONSTANTS],
}

/// The parameter of the kernel in `sweep.cu`, where its members are documented.
#[repr(C)]
pub struct SweepKernelArguments<T, const FIELDS: usize, const CONSTANTS: usize> {
    pub inputs: KernelInputs<T, FIELDS, CONSTANTS>,
    pub outputs: [*mut T; FIELDS],
    pub strides: [isize; 2],
    pub grid_size: [usize; 3],
    pub output_extent: Extent,
    pub updated_extent: Extent,
    pub readable_extent: Extent,
    pub block_counts: [usize; 2],
    pub planes_per_block: usize,
    pub step_count: usize,
    pub first_step: usize,
}

/// The parameter of the kernel in `measure.cu`, where its members are documented.
#[repr(C)]
pub struct MeasureKernelArguments<T, const FIELDS: usize, const CONSTANTS: usize> {
    pub before: KernelInputs<T, FIELDS, CONSTANTS>,
    pub after: [*mut T; FIELDS],
    pub terms: *mut f64,
    pub strides: [isize; 2],
    pub tile: Extent,
    pub first_cell: usize,
    pub end_cell: usize,
    pub thread_count: usize,
    pub step: usize,
    pub sign: f64,
}
