//! A mock of `libcuda.so` and `libnvrtc.so`, so that the production GPU code runs without a GPU.
//! It is for tests only, and is stricter than real hardware where that exposes a bug:
//!
//! - Device memory is initialised with garbage, and is inaccessible to the host while no copy or kernel runs.
//! - A stream defers its work until it is synchronised or a delay has elapsed.
//! - Allocating, freeing, loading a module and creating a stream all block while a stream wait is pending.
//! - Every kernel must compile with the real NVRTC. The same source is then compiled for the host, and run there.
//! - A call that the driver's documentation forbids or leaves undefined aborts the process.
//!
//! Environment variables:
//!
//! - `MOCK_CUDA_DEVICE_COUNT`: the number of devices (default 1). `CUDA_VISIBLE_DEVICES` selects among them.
//! - `MOCK_CUDA_PEERS`: `none` disables peer access. `broken` advertises it, but drops the copied data.
//! - `MOCK_CUDA_OPEN`: if set, device memory is always accessible, so that a software NIC can register it.
//! - `MOCK_CUDA_NVRTC`: the path of the real NVRTC library.
//! - `MOCK_CUDA_CACHE`: a directory for compiled kernels.
//!
//! The mock tests logic, but not a GPU's memory ordering, scheduling or performance.
//!
//! Safety rule D1: callers follow the CUDA API, so their pointers are valid for the accesses of each call.

#![allow(non_snake_case)] // the exported names are CUDA's

mod context;
mod memory;
mod module;
mod nvrtc;
mod stream;

fn abort_on_misuse(message: impl std::fmt::Display) -> ! {
    eprintln!("mock CUDA driver: {message}");
    std::process::abort()
}

/// Exports C functions whose bodies return `Ok(())` or `Err(error_code)`. All rely on rule D1.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*$(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            #[allow(unused_unsafe)]
            // SAFETY: D1.
            let run = || -> Result<(), u32> { unsafe { $body } };
            run().err().unwrap_or(0)
        }
    )*};
}
use export;
