//! Compiles CUDA source with NVRTC.

use std::ffi::{CStr, CString};
use std::fmt::Display;

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use crate::error::{Error, ErrorKind, Result};

/// Compiles `source` for `compute_capability`, which is 90 for `sm_90`. The result is a cubin, because a driver rejects
/// PTX from an NVRTC newer than itself.
pub(super) fn compile_cubin(source: &str, name: &CStr, compute_capability: i32) -> Result<Vec<u8>> {
    // SAFETY: `live-driver-handles`; this is the check that loads NVRTC.
    if !unsafe { sys::is_culib_present() } {
        return Err(ErrorKind::Gpu.with_message(
            "GPU kernels need CUDA's run-time compiler, libnvrtc.so.12 or .13, which was not found. Install the CUDA \
             toolkit or the nvidia-cuda-nvrtc wheel, and add its library directory to LD_LIBRARY_PATH",
        ));
    }
    let source = CString::new(source).map_err(|error| create_compile_error(name, error))?;
    let program = result::create_program(&source, Some(name)).map_err(|error| create_compile_error(name, error))?;
    // SAFETY: `live-driver-handles`; `program` is destroyed after its last use. NVRTC terminates a log with a NUL.
    unsafe {
        let cubin = compile_program(program, compute_capability).map_err(|error| {
            // A log of length 1 has only its NUL.
            if let Ok(log) = result::get_program_log(program)
                && log.len() > 1
            {
                return create_compile_error(name, CStr::from_ptr(log.as_ptr()).to_string_lossy().trim_end());
            }
            create_compile_error(name, error)
        });
        let _ = result::destroy_program(program);
        cubin
    }
}

/// Returns the cubin of `program`, which must not have been destroyed.
unsafe fn compile_program(program: sys::nvrtcProgram, compute_capability: i32) -> Result<Vec<u8>, NvrtcError> {
    let architecture_option = format!("--gpu-architecture=sm_{compute_capability}");
    // A fused multiply-add rounds once, so its result would differ from the CPU's.
    let options = [&architecture_option, "--fmad=false", "--std=c++17"];
    // SAFETY: `live-driver-handles`, and `cubin` has the size that NVRTC reported.
    unsafe {
        result::compile_program(program, &options)?;
        let mut size_bytes = 0;
        sys::nvrtcGetCUBINSize(program, &mut size_bytes).result()?;
        let mut cubin = vec![0_u8; size_bytes];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
        Ok(cubin)
    }
}

fn create_compile_error(name: &CStr, cause: impl Display) -> Error {
    ErrorKind::Gpu.with_message(format_args!("cannot compile {name:?} for the GPU: {cause}"))
}
