//! Module loading and kernel launches. A "cubin" here is the path of a shared library built by `nvrtc.rs`.

use std::ffi::{CStr, c_char, c_void};

use cudarc::driver::sys::CUresult::*;
use libloading::Library;

use crate::{context, export, stream};

/// Copies a launch's arguments into a `BoundKernel` (see `host.hpp`), which `RunKernel` runs and deletes.
type BindArguments = unsafe extern "C" fn(*mut *mut c_void) -> usize;
type RunKernel = unsafe extern "C" fn(usize, u32, u32);

struct Function {
    bind: BindArguments,
    run: RunKernel,
    /// The device that the function was loaded on.
    device: usize,
}

export! {
    fn cuModuleLoadData(module: *mut *const Library, image: *const c_char) {
        context::require_current_device();
        stream::block_until_waits_complete("cuModuleLoadData");
        let library =
            Library::new(&*CStr::from_ptr(image).to_string_lossy()).map_err(|_| CUDA_ERROR_INVALID_IMAGE as u32)?;
        *module = Box::leak(Box::new(library));
        Ok(())
    }

    fn cuModuleUnload(_module: *const Library) {
        stream::block_until_waits_complete("cuModuleUnload");
        Ok(())
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: *mut i32,
        _function: usize,
        _threads: i32,
        _shared: usize,
        _flags: u32,
    ) {
        *blocks = 4;
        Ok(())
    }

    fn cuModuleGetFunction(function: *mut *const Function, module: *const Library, name: *const c_char) {
        let device = context::require_current_device();
        let symbol = format!("bind_{}", CStr::from_ptr(name).to_string_lossy());
        let bind = *(*module).get(symbol).map_err(|_| CUDA_ERROR_NOT_FOUND as u32)?;
        let run = *(*module).get("run_bound_kernel").expect("host.hpp defines run_bound_kernel");
        *function = Box::leak(Box::new(Function { bind, run, device }));
        Ok(())
    }

    fn cuLaunchKernel(
        function: *const Function,
        blocks: u32,
        blocks_y: u32,
        blocks_z: u32,
        threads: u32,
        threads_y: u32,
        threads_z: u32,
        shared_bytes: u32,
        stream_handle: *const stream::Stream,
        arguments: *mut *mut c_void,
        _extra: usize,
    ) {
        if [blocks_y, blocks_z, threads_y, threads_z, shared_bytes] != [1, 1, 1, 1, 0] {
            crate::abort_on_misuse(
                "cuLaunchKernel: only one-dimensional launches without dynamic shared memory are implemented",
            );
        }
        if !(1..1 << 31).contains(&u64::from(blocks)) || !(1..=1024).contains(&threads) {
            return Err(CUDA_ERROR_INVALID_VALUE as u32);
        }
        let Function { bind, run, device } = *function;
        if device != context::require_current_device() {
            crate::abort_on_misuse("cuLaunchKernel: the function belongs to another context");
        }
        let bound_kernel = bind(arguments);
        stream::enqueue(stream_handle, move || run(bound_kernel, blocks, threads))
    }
}
