//! The NVRTC API. Each program is checked with the real NVRTC, and then compiled for the host.

use std::ffi::{CStr, CString, c_char, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::Command;
use std::ptr::null;
use std::sync::LazyLock;

use libloading::Library;

use crate::{abort_on_misuse, export};

struct Program {
    real_program: *mut c_void,
    source: String,
    library_path: CString,
}

fn get_required_path(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| abort_on_misuse(format_args!("{name} is not set"))).into()
}

static REAL_NVRTC: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: D1; this is NVIDIA's library.
    unsafe { Library::new(get_required_path("MOCK_CUDA_NVRTC")) }.unwrap_or_else(|error| abort_on_misuse(error))
});

/// Calls the function of the same name in the real NVRTC library.
macro_rules! call_real_nvrtc {
    ($name:ident($($argument:expr),*)) => {{
        let function = REAL_NVRTC.get::<unsafe extern "C" fn($(call_real_nvrtc!(@any $argument)),*) -> u32>(stringify!($name));
        match function.unwrap_or_else(|error| abort_on_misuse(error))($($argument),*) {
            0 => Ok(()),
            code => Err(code),
        }
    }};
    (@any $argument:expr) => { _ };
}

/// Returns the path of a shared library built from `source`. On a cache miss, calls `check_with_nvrtc` and compiles it.
fn build_host_library(
    source: &str,
    options: &[&CStr],
    check_with_nvrtc: impl FnOnce() -> Result<(), u32>,
) -> Result<PathBuf, u32> {
    let mut host_source = format!("{}\n{source}\nnamespace farside {{}}\n", include_str!("host.hpp"));
    for declaration in source.split("__global__ void").skip(1) {
        let declaration = declaration.trim_start();
        let declaration = declaration
            .strip_prefix("__launch_bounds__")
            .and_then(|rest| rest.split_once(')'))
            .map_or(declaration, |rest| rest.1);
        let name = declaration.split('(').next().unwrap_or_default().trim();
        host_source += &format!(
            "extern \"C\" host::BoundKernel* bind_{name}(void** arguments) {{ using namespace farside; return host::bind({name}, arguments); }}\n"
        );
    }
    let cache_directory = get_required_path("MOCK_CUDA_CACHE");
    let library = cache_directory
        .join(format!("{:016x}.so", BuildHasherDefault::<DefaultHasher>::new().hash_one((&host_source, options))));
    // The processes of one job compile the same kernel concurrently.
    let lock = std::fs::File::create(library.with_extension("lock")).unwrap_or_else(|error| abort_on_misuse(error));
    lock.lock().expect("flock");
    if !library.exists() {
        check_with_nvrtc()?;
        let build_directory = tempfile::tempdir_in(&cache_directory).expect("creating a temporary directory");
        std::fs::write(build_directory.path().join("kernel.cpp"), host_source).expect("writing the source");
        let mut compiler = Command::new("c++");
        compiler.args("-std=c++20 -O1 -w -shared -fPIC -U_FORTIFY_SOURCE -fno-gnu-unique -fno-strict-aliasing kernel.cpp -o kernel.so".split(' '));
        compiler.args(["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]);
        // As on a GPU, multiplies and adds are fused unless the options forbid it.
        compiler.args(if options.contains(&c"--fmad=false") {
            &["-ffp-contract=off"][..]
        } else {
            &["-O2", "-march=native"]
        });
        if !compiler.current_dir(build_directory.path()).status().is_ok_and(|status| status.success()) {
            abort_on_misuse("c++ failed to compile a kernel that NVRTC accepts");
        }
        std::fs::rename(build_directory.path().join("kernel.so"), &library).expect("renaming");
    }
    Ok(library)
}

export! {
    fn nvrtcCreateProgram(
        program: *mut *mut Program,
        source: *const c_char,
        name: *const c_char,
        header_count: i32,
        _header_sources: usize,
        _header_names: usize,
    ) {
        if header_count != 0 {
            abort_on_misuse("nvrtcCreateProgram: headers are not implemented");
        }
        let mut real_program = std::ptr::null_mut::<c_void>();
        call_real_nvrtc!(nvrtcCreateProgram(&raw mut real_program, source, name, 0_i32, null::<u8>(), null::<u8>()))?;
        *program = Box::into_raw(Box::new(Program {
            real_program,
            source: CStr::from_ptr(source).to_string_lossy().into(),
            library_path: CString::default(),
        }));
        Ok(())
    }

    fn nvrtcCompileProgram(program: *mut Program, option_count: i32, options: *const *const c_char) {
        let option_strings: Vec<_> = (0..option_count as usize).map(|i| CStr::from_ptr(*options.add(i))).collect();
        let library = build_host_library(&(*program).source, &option_strings, || {
            call_real_nvrtc!(nvrtcCompileProgram((*program).real_program, option_count, options))
        })?;
        (*program).library_path =
            CString::new(library.into_os_string().into_encoded_bytes()).expect("a path has no NUL");
        Ok(())
    }

    fn nvrtcGetCUBINSize(program: *mut Program, size: *mut usize) {
        *size = (*program).library_path.count_bytes() + 1;
        Ok(())
    }

    fn nvrtcGetCUBIN(program: *mut Program, cubin: *mut c_char) {
        cubin.copy_from((*program).library_path.as_ptr(), (*program).library_path.count_bytes() + 1);
        Ok(())
    }

    fn nvrtcGetProgramLogSize(program: *mut Program, size: *mut usize) {
        call_real_nvrtc!(nvrtcGetProgramLogSize((*program).real_program, size))
    }

    fn nvrtcGetProgramLog(program: *mut Program, log: *mut c_char) {
        call_real_nvrtc!(nvrtcGetProgramLog((*program).real_program, log))
    }

    fn nvrtcDestroyProgram(program: *mut *mut Program) {
        let mut program = Box::from_raw(*program);
        call_real_nvrtc!(nvrtcDestroyProgram(&raw mut program.real_program))
    }
}
