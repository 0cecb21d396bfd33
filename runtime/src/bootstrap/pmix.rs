//! The client of PMIx, the protocol of Open MPI's `mpirun` and of `srun --mpi=pmix`. Its library is loaded at run time.
//!
//! Safety rule `pmix-abi`: the structs and signatures here are those of the PMIx standard's C interface, whose
//! layout is fixed for `libpmix.so.2`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

use libloading::Library;

use super::launcher::Launcher;
use crate::error::{ErrorContext, ErrorKind, Result};
use crate::util::sync::lock;

const PMIX_SUCCESS: c_int = 0;
const PMIX_BOOL: u16 = 1;
const PMIX_STRING: u16 = 3;
const PMIX_UINT32: u16 = 14;
const PMIX_GLOBAL: u8 = 3;
const PMIX_RANK_WILDCARD: u32 = u32::MAX - 1;
const PMIX_JOB_SIZE: &str = "pmix.job.size";
const PMIX_COLLECT_DATA: &[u8] = b"pmix.collect";
/// `PMIX_ERR_LOST_CONNECTION`, and `PMIX_ERR_LOST_CONNECTION_TO_SERVER` of versions before 4.
static LOST_CONNECTION_CODES: [c_int; 2] = [-61, -101];

const NAMESPACE_BYTES: usize = 256;
const KEY_BYTES: usize = 512;

/// The array length to pass with a null pointer. It is typed, because `call_pmix!` infers each parameter type.
const ZERO_LENGTH: usize = 0;

/// `pmix_proc_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PmixProc {
    namespace: [u8; NAMESPACE_BYTES],
    /// The index of the process. PMIx calls each process a rank.
    rank: u32,
}

/// `pmix_value_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct PmixValue {
    data_type: u16,
    /// A C union. Every member that this file uses is in the first word.
    data: [usize; 3],
}

impl PmixValue {
    fn new(data_type: u16, first_word: usize) -> Self {
        Self { data_type, data: [first_word, 0, 0] }
    }
}

/// `pmix_info_t`.
#[repr(C)]
struct PmixInfo {
    key: [u8; KEY_BYTES],
    flags: u32,
    value: PmixValue,
}

/// A process's connection to a PMIx launcher.
pub struct PmixClient {
    library: Library,
    own_process: PmixProc,
    process_count: usize,
    hang_up_reader: PipeReader,
}

/// The write end of `PmixClient::hang_up_reader`. It is closed when the connection to the launcher is lost.
static HANG_UP_WRITER: Mutex<Option<PipeWriter>> = Mutex::new(None);

type EventCompletionCallback =
    unsafe extern "C" fn(c_int, *mut PmixInfo, usize, *const c_void, *mut c_void, *mut c_void);

/// Converts the event into a hang-up. When the launcher exits, the library itself does not terminate the process.
///
/// # Safety
///
/// `on_completion` and `context` must be those that the library passes to an event handler.
unsafe extern "C" fn handle_lost_connection(
    _handler_id: usize,
    _status: c_int,
    _source: *const PmixProc,
    _info: *mut PmixInfo,
    _info_count: usize,
    _results: *mut PmixInfo,
    _result_count: usize,
    on_completion: Option<EventCompletionCallback>,
    context: *mut c_void,
) {
    *lock(&HANG_UP_WRITER) = None;
    if let Some(on_completion) = on_completion {
        // SAFETY: `pmix-abi`; a handler must pass `context` back to this callback.
        unsafe { on_completion(PMIX_SUCCESS, null_mut(), 0, null(), null_mut(), context) };
    }
}

extern "C" fn ignore_registration(_status: c_int, _handler_id: usize, _context: *mut c_void) {}

/// Calls the library function `$name`, and converts its status to a `Result`.
///
/// This needs an `unsafe` block, because the function's signature is inferred from the types of the arguments.
macro_rules! call_pmix {
    ($client:expr, $name:ident($($argument:expr),*)) => {{
        let name = stringify!($name);
        match $client.library.get::<unsafe extern "C" fn($(call_pmix!(@infer_type $argument)),*) -> c_int>(name) {
            Ok(function) => check_status(name, function($($argument),*)),
            Err(error) => Err(ErrorKind::System.with_message(error)),
        }
    }};
    (@infer_type $argument:expr) => { _ };
}

fn check_status(function_name: &str, status: c_int) -> Result<()> {
    if status != PMIX_SUCCESS {
        return Err(ErrorKind::System.with_message(format_args!("{function_name} failed with status {status}")));
    }
    Ok(())
}

fn to_c_string(text: &str) -> CString {
    CString::new(text).expect("keys and values contain no NUL")
}

impl PmixClient {
    pub fn connect() -> Result<Self> {
        // SAFETY: `pmix-abi`; the initializers of this library have no preconditions.
        let Ok(library) = (unsafe { Library::new("libpmix.so.2") }) else {
            return Err(ErrorKind::System.with_message(
                "the launcher uses PMIx, but libpmix.so.2 cannot be loaded. Add its directory to LD_LIBRARY_PATH, or \
                 use `srun --mpi=pmi2`",
            ));
        };
        let (hang_up_reader, hang_up_writer) = std::io::pipe().context("create a pipe to monitor the launcher")?;
        *lock(&HANG_UP_WRITER) = Some(hang_up_writer);
        let own_process = PmixProc { namespace: [0; NAMESPACE_BYTES], rank: 0 };
        let mut client = Self { library, own_process, process_count: 0, hang_up_reader };
        client.initialize_library()?;
        client.register_lost_connection_handler()?;
        // The value occupies only the low 32 bits of the word.
        client.process_count = client.get_first_word(PMIX_JOB_SIZE, PMIX_RANK_WILDCARD, PMIX_UINT32)? as u32 as usize;
        Ok(client)
    }

    /// Calls `PMIx_Init`, which fills in `own_process` and starts the library's progress thread.
    fn initialize_library(&mut self) -> Result<()> {
        // The progress thread inherits this name, by which the deadlock detector recognizes it.
        let original_name = rustix::thread::name().context("read the thread's name")?;
        rustix::thread::set_name(c"farside pmix").context("set the thread's name")?;
        let own_process = &raw mut self.own_process;
        // SAFETY: `pmix-abi`; `own_process` is writable, and the info array is empty.
        let result = unsafe { call_pmix!(self, PMIx_Init(own_process, null::<PmixInfo>(), ZERO_LENGTH)) };
        rustix::thread::set_name(&original_name).context("set the thread's name")?;
        result
    }

    fn register_lost_connection_handler(&self) -> Result<()> {
        // SAFETY: `pmix-abi`; the codes are static, and both callbacks have the standard's signatures.
        unsafe {
            call_pmix!(
                self,
                PMIx_Register_event_handler(
                    LOST_CONNECTION_CODES.as_ptr(),
                    LOST_CONNECTION_CODES.len(),
                    null::<PmixInfo>(),
                    ZERO_LENGTH,
                    handle_lost_connection as *const (),
                    ignore_registration as *const (),
                    null::<c_void>()
                )
            )
        }
    }

    /// Returns the first word of the value that the PMIx rank `rank` stored under `key`.
    fn get_first_word(&self, key: &str, rank: u32, expected_type: u16) -> Result<usize> {
        let process = PmixProc { rank, ..self.own_process };
        let c_key = to_c_string(key);
        let mut value_pointer = null_mut::<PmixValue>();
        // SAFETY: `pmix-abi`; the arguments outlive the call, which on success allocates a value for the caller to free.
        let value = unsafe {
            call_pmix!(
                self,
                PMIx_Get(&raw const process, c_key.as_ptr(), null::<PmixInfo>(), ZERO_LENGTH, &raw mut value_pointer)
            )?;
            let value = *value_pointer;
            libc::free(value_pointer.cast());
            value
        };
        if value.data_type != expected_type {
            return Err(ErrorKind::System.with_message(format_args!(
                "PMIx key {key} has data type {}, expected {expected_type}",
                value.data_type
            )));
        }
        Ok(value.data[0])
    }
}

impl Launcher for PmixClient {
    fn get_process_index(&self) -> usize {
        self.own_process.rank as usize
    }

    fn get_process_count(&self) -> usize {
        self.process_count
    }

    fn put_and_fence(&self, key: &str, value: &str) -> Result<()> {
        let c_key = to_c_string(key);
        let c_value = to_c_string(value);
        let mut pmix_value = PmixValue::new(PMIX_STRING, c_value.as_ptr() as usize);
        // `PMIX_COLLECT_DATA` is set to true, so that the fence distributes the stored values to all processes.
        let mut fence_option = PmixInfo { key: [0; KEY_BYTES], flags: 0, value: PmixValue::new(PMIX_BOOL, 1) };
        fence_option.key[..PMIX_COLLECT_DATA.len()].copy_from_slice(PMIX_COLLECT_DATA);
        // SAFETY: `pmix-abi`; the arguments outlive these blocking calls, and an empty process array means the whole job.
        unsafe {
            call_pmix!(self, PMIx_Put(PMIX_GLOBAL, c_key.as_ptr(), &raw mut pmix_value))?;
            call_pmix!(self, PMIx_Commit())?;
            call_pmix!(self, PMIx_Fence(null::<PmixProc>(), ZERO_LENGTH, &raw const fence_option, 1_usize))
        }
    }

    fn get_value(&self, key: &str, process_index: usize) -> Result<String> {
        let c_value = self.get_first_word(key, process_index as u32, PMIX_STRING)? as *mut c_char;
        // SAFETY: `pmix-abi`; a `PMIX_STRING` is NUL-terminated, and the caller of `PMIx_Get` must free it.
        unsafe {
            let value = CStr::from_ptr(c_value).to_string_lossy().into_owned();
            libc::free(c_value.cast());
            Ok(value)
        }
    }

    fn can_get_during_fence(&self) -> bool {
        true
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: `pmix-abi`; the info array is empty.
        unsafe { call_pmix!(self, PMIx_Finalize(null::<PmixInfo>(), ZERO_LENGTH)) }
    }

    fn abort(&self, exit_status: i32) {
        let message = c"a rank failed".as_ptr();
        // SAFETY: `pmix-abi`; the message is static, and an empty process array means the whole job.
        let _ = unsafe { call_pmix!(self, PMIx_Abort(exit_status, message, null::<PmixProc>(), ZERO_LENGTH)) };
    }

    fn get_hang_up_descriptor(&self) -> BorrowedFd<'_> {
        self.hang_up_reader.as_fd()
    }
}
