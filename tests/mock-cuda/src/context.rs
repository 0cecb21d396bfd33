//! Device enumeration and primary contexts.

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUresult::*;

use crate::{abort_on_misuse, export};

/// A context's handle is this value plus its physical device index.
const CONTEXT_HANDLE_BASE: usize = 0xc0da;
static IS_INITIALISED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CURRENT_CONTEXT: Cell<usize> = const { Cell::new(0) };
}

/// Maps each ordinal in this process to a physical device index.
static VISIBLE_DEVICES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let device_count = match std::env::var("MOCK_CUDA_DEVICE_COUNT") {
        Ok(value) => value.parse().expect("MOCK_CUDA_DEVICE_COUNT must be a number"),
        Err(_) => 1,
    };
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        // As in CUDA, the list ends at its first invalid entry.
        Ok(list) => {
            list.split(',').map_while(|entry| entry.parse().ok().filter(|&device| device < device_count)).collect()
        }
        Err(_) => (0..device_count).collect(),
    }
});

pub static PEER_ACCESS: LazyLock<String> = LazyLock::new(|| std::env::var("MOCK_CUDA_PEERS").unwrap_or_default());

/// Returns the device of the current context, and aborts if the thread has none.
pub fn require_current_device() -> usize {
    CURRENT_CONTEXT
        .get()
        .checked_sub(CONTEXT_HANDLE_BASE)
        .unwrap_or_else(|| abort_on_misuse("the calling thread has no current context"))
}

export! {
    fn cuInit(_flags: u32) {
        if VISIBLE_DEVICES.is_empty() {
            return Err(CUDA_ERROR_NO_DEVICE as u32);
        }
        IS_INITIALISED.store(true, SeqCst);
        Ok(())
    }

    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        if !IS_INITIALISED.load(SeqCst) {
            abort_on_misuse("cuDeviceGet was called before cuInit");
        }
        *device = *VISIBLE_DEVICES.get(ordinal as usize).ok_or(CUDA_ERROR_INVALID_DEVICE as u32)? as i32;
        Ok(())
    }

    fn cuDeviceGetCount(count: *mut i32) {
        *count = VISIBLE_DEVICES.len() as i32;
        Ok(())
    }

    fn cuDeviceCanAccessPeer(can_access: *mut i32, device: i32, peer: i32) {
        *can_access = (device != peer && *PEER_ACCESS != "none").into();
        Ok(())
    }

    fn cuCtxEnablePeerAccess(peer: usize, _flags: u32) {
        if peer - CONTEXT_HANDLE_BASE == require_current_device() || *PEER_ACCESS == "none" {
            abort_on_misuse("cuCtxEnablePeerAccess: the device is the current one, or is not a peer");
        }
        Ok(())
    }

    fn cuFlushGPUDirectRDMAWrites(_target: u32, _scope: u32) {
        require_current_device();
        Ok(())
    }

    fn cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, _device: i32) {
        *value = match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => 9,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => 0,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 2,
            CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED | CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED => 1,
            CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING => 0,
            CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID | CU_DEVICE_ATTRIBUTE_PCI_BUS_ID | CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID => {
                0xee
            }
            other => abort_on_misuse(format_args!("cuDeviceGetAttribute: {other:?} is not implemented")),
        };
        Ok(())
    }

    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) {
        *context = CONTEXT_HANDLE_BASE + device as usize;
        Ok(())
    }

    fn cuDevicePrimaryCtxRelease_v2(_device: i32) {
        Ok(())
    }

    fn cuDeviceGetName(name: *mut [u8; 9], _capacity: i32, _device: i32) {
        *name = *b"mock GPU\0";
        Ok(())
    }

    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32) {
        *uuid = [device as u8; 16];
        Ok(())
    }

    fn cuCtxGetCurrent(context: *mut usize) {
        *context = CURRENT_CONTEXT.get();
        Ok(())
    }

    fn cuCtxSetCurrent(context: usize) {
        CURRENT_CONTEXT.set(context);
        Ok(())
    }

    fn cuGetErrorString(_error: u32, message: *mut *const c_char) {
        *message = c"error returned by the mock CUDA driver".as_ptr();
        Ok(())
    }
}
