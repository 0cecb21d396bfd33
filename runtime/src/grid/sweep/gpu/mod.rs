//! The GPU backend of sweeps.
//!
//! - `gpu_plan` has the public methods that take CUDA code.
//! - `cuda_source` combines that code with `sweep.cu` and `measure.cu`, and compiles the kernels for the thread block
//!   shape that `block_shape` selects.
//! - `gpu_backend` runs a round by launching them, with the structs of `kernel_arguments`.
//! - `step_backend` runs a sweep of `kernel!`s, by launching `step.cu` through `step_kernel`.
//! - `point_transfer` applies sources and probes for both.

mod block_shape;
mod cuda_source;
mod gpu_backend;
mod gpu_plan;
mod kernel_arguments;
mod point_transfer;
mod step_backend;
mod step_kernel;

pub use cuda_source::CudaCode;
