//! Caches a device's kernels, so that each process compiles and loads a source text once.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Mutex;

use once_cell::sync::OnceCell;

use super::Backend;
use super::accelerator::Accelerator;
use super::kernel_arguments::BuiltinKernel;
use crate::error::Result;
use crate::util::sync::lock;

/// A loaded kernel. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Kernel(pub(super) <Backend as Accelerator>::KernelHandle);

#[derive(Default)]
pub(super) struct KernelCache {
    kernels_by_source: Mutex<HashMap<String, Kernel>>,
    /// Read without the lock above. A load can block behind a stream's wait while it holds that lock, and the kernel
    /// that satisfies the wait is a built-in one.
    builtin_kernels: [OnceCell<Kernel>; BuiltinKernel::ALL.len()],
}

impl KernelCache {
    pub fn get_or_load(&self, backend: &Backend, source: &str, entry_point: &CStr) -> Result<Kernel> {
        let mut kernels = lock(&self.kernels_by_source);
        if let Some(&kernel) = kernels.get(source) {
            return Ok(kernel);
        }
        let binary = backend.compile_module(source, entry_point)?;
        // SAFETY: `live-driver-handles`; `binary` was just compiled for this device.
        let kernel = Kernel(unsafe { backend.load_kernel(&binary, entry_point)? });
        kernels.insert(source.to_owned(), kernel);
        Ok(kernel)
    }

    pub fn get_or_load_builtin(&self, backend: &Backend, kernel: BuiltinKernel) -> Result<Kernel> {
        let load = || {
            let source = Backend::get_builtin_kernel_source(kernel);
            self.get_or_load(backend, &source.text, source.entry_point)
        };
        self.builtin_kernels[kernel as usize].get_or_try_init(load).copied()
    }
}
