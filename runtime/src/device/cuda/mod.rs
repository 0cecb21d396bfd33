//! The accelerator interface for NVIDIA GPUs. The CUDA driver and NVRTC are loaded at run time, through cudarc.
//!
//! - `driver` implements `Accelerator` with the driver API, and `error` converts the driver's errors.
//! - `compiler` compiles CUDA source with NVRTC.
//! - `builtin_kernels` assembles the sources of `copy.cu` and `words.cu`.
//! - `interop` maps a user's cudarc contexts and streams to farside's types.

mod builtin_kernels;
mod compiler;
mod driver;
mod error;
mod interop;

pub use builtin_kernels::OPCODE_DEFINITIONS;
pub(super) use driver::CudaAccelerator;
