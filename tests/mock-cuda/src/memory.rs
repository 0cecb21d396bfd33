//! Device and pinned memory, copies, and IPC between processes.
//!
//! Each device allocation is a memfd, mapped so that a guard page follows its end.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use cudarc::driver::sys::CUresult::*;
use rustix::fs::{FlockOperation, MemfdFlags, flock, memfd_create};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mmap_anonymous, mprotect, munmap};

use crate::{abort_on_misuse, context, export, stream};

const DEVICE_CAPACITY_BYTES: usize = 256 << 20;
const PAGE_BYTES: usize = 4096;
const ALIGNMENT_BYTES: usize = 256;

enum AllocationKind {
    Owned(File),
    /// From the stream-ordered pool, which does not support IPC.
    Pooled,
    /// Opened through IPC, with its open count. The file holds a shared lock, so that the owner can detect importers.
    Imported(File, usize),
    Pinned,
}

struct Allocation {
    byte_count: usize,
    device: usize,
    kind: AllocationKind,
}

/// Returns the size of the pages that hold an allocation, and its offset in the first page.
fn compute_page_span(byte_count: usize) -> (usize, usize) {
    let mapped_bytes = byte_count.next_multiple_of(PAGE_BYTES);
    (mapped_bytes, mapped_bytes - byte_count.next_multiple_of(ALIGNMENT_BYTES))
}

/// Keyed by start address.
static ALLOCATIONS: Mutex<BTreeMap<usize, Allocation>> = Mutex::new(BTreeMap::new());
/// The number of copies and kernels that are running. It changes only while `ALLOCATIONS` is locked.
static ACTIVE_OPERATION_COUNT: AtomicUsize = AtomicUsize::new(0);

fn lock_allocations() -> std::sync::MutexGuard<'static, BTreeMap<usize, Allocation>> {
    ALLOCATIONS.lock().expect("a panic aborts the process")
}

/// Makes device memory accessible if a copy or kernel is running, and inaccessible otherwise.
fn update_protection(allocations: &BTreeMap<usize, Allocation>) {
    static IS_ALWAYS_ACCESSIBLE: LazyLock<bool> = LazyLock::new(|| std::env::var_os("MOCK_CUDA_OPEN").is_some());
    let access = if ACTIVE_OPERATION_COUNT.load(Relaxed) > 0 || *IS_ALWAYS_ACCESSIBLE {
        MprotectFlags::READ | MprotectFlags::WRITE
    } else {
        MprotectFlags::empty()
    };
    for (address, allocation) in
        allocations.iter().filter(|(_, allocation)| !matches!(allocation.kind, AllocationKind::Pinned))
    {
        // SAFETY: D1; these are the allocation's own pages.
        unsafe {
            mprotect((address / PAGE_BYTES * PAGE_BYTES) as _, compute_page_span(allocation.byte_count).0, access)
        }
        .expect("mprotect");
    }
}

/// Runs `work` with device memory accessible.
pub fn with_device_access<R>(work: impl FnOnce() -> R) -> R {
    {
        let allocations = lock_allocations();
        if ACTIVE_OPERATION_COUNT.fetch_add(1, Relaxed) == 0 {
            update_protection(&allocations);
        }
    }
    let result = work();
    let allocations = lock_allocations();
    if ACTIVE_OPERATION_COUNT.fetch_sub(1, Relaxed) == 1 {
        update_protection(&allocations);
    }
    result
}

fn insert_allocation(allocations: &mut BTreeMap<usize, Allocation>, address: usize, allocation: Allocation) {
    allocations.insert(address, allocation);
    update_protection(allocations);
}

/// Maps `file` as device memory, or anonymous pinned memory if it is `None`. Returns the allocation's address.
fn map_allocation(file: Option<&File>, byte_count: usize) -> usize {
    let (mapped_bytes, start_offset) = compute_page_span(byte_count);
    // SAFETY: D1; these are new mappings, the second inside the first.
    unsafe {
        let base =
            mmap_anonymous(null_mut(), mapped_bytes + PAGE_BYTES, ProtFlags::empty(), MapFlags::PRIVATE).expect("mmap");
        match file {
            Some(file) => {
                mmap(base, mapped_bytes, ProtFlags::empty(), MapFlags::SHARED | MapFlags::FIXED, file, 0).map(drop)
            }
            None => mprotect(base, mapped_bytes, MprotectFlags::READ | MprotectFlags::WRITE),
        }
        .expect("mmap");
        base as usize + start_offset
    }
}

/// Waits for pending stream waits, and then frees the allocation at `address` if `should_free` returns true.
fn free_synchronously(address: usize, should_free: impl FnOnce(&mut AllocationKind) -> bool) -> Result<(), u32> {
    context::require_current_device();
    stream::block_until_waits_complete("freeing");
    unmap_allocation(address, should_free)
}

fn unmap_allocation(address: usize, should_free: impl FnOnce(&mut AllocationKind) -> bool) -> Result<(), u32> {
    let mut allocations = lock_allocations();
    let allocation = allocations
        .get_mut(&address)
        .unwrap_or_else(|| abort_on_misuse(format_args!("cannot free {address:#x}: it is not allocated")));
    if should_free(&mut allocation.kind) {
        // SAFETY: D1; these are the allocation's own pages.
        unsafe {
            munmap((address / PAGE_BYTES * PAGE_BYTES) as _, compute_page_span(allocation.byte_count).0 + PAGE_BYTES)
        }
        .expect("munmap");
        allocations.remove(&address);
    }
    Ok(())
}

fn get_free_bytes() -> usize {
    let uses_device_memory = |allocation: &&Allocation| {
        matches!(allocation.kind, AllocationKind::Owned(_) | AllocationKind::Pooled)
            && allocation.device == context::require_current_device()
    };
    DEVICE_CAPACITY_BYTES
        - lock_allocations().values().filter(uses_device_memory).map(|allocation| allocation.byte_count).sum::<usize>()
}

/// Returns the start and the device (`None` if pinned) of the allocation that contains the given range.
/// Aborts if there is no such allocation.
pub fn require_allocation(address: usize, byte_count: usize) -> (usize, Option<usize>) {
    let allocations = lock_allocations();
    match allocations.range(..=address).next_back() {
        Some((&start, allocation)) if address + byte_count <= start + allocation.byte_count => match allocation.kind {
            AllocationKind::Pinned => (start, None),
            _ => (start, Some(allocation.device)),
        },
        _ => abort_on_misuse(format_args!(
            "{byte_count} bytes at {address:#x} are not inside one device or pinned allocation"
        )),
    }
}

fn allocate(byte_count: usize, kind: fn(File) -> AllocationKind) -> Result<usize, u32> {
    static ALLOCATION_LOCK: Mutex<()> = Mutex::new(());
    let _guard = ALLOCATION_LOCK.lock();
    if byte_count > get_free_bytes() {
        return Err(CUDA_ERROR_OUT_OF_MEMORY as u32);
    }
    let file = File::from(memfd_create("device", MemfdFlags::CLOEXEC).expect("memfd"));
    file.write_all_at(&vec![0xa5; compute_page_span(byte_count).0], 0).expect("filling a memfd");
    let address = map_allocation(Some(&file), byte_count);
    insert_allocation(
        &mut lock_allocations(),
        address,
        Allocation { byte_count, device: context::require_current_device(), kind: kind(file) },
    );
    Ok(address)
}

export! {
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) {
        context::require_current_device();
        *free = get_free_bytes();
        *total = DEVICE_CAPACITY_BYTES;
        Ok(())
    }

    fn cuMemAlloc_v2(address: *mut usize, byte_count: usize) {
        stream::block_until_waits_complete("cuMemAlloc");
        if byte_count == 0 {
            return Err(CUDA_ERROR_INVALID_VALUE as u32);
        }
        *address = allocate(byte_count, AllocationKind::Owned)?;
        Ok(())
    }

    fn cuMemAllocAsync(address: *mut usize, byte_count: usize, _stream_handle: *const stream::Stream) {
        stream::block_until_waits_complete("cuMemAllocAsync");
        *address = if byte_count == 0 { 0 } else { allocate(byte_count, |_| AllocationKind::Pooled)? };
        Ok(())
    }

    fn cuMemFreeAsync(address: usize, stream_handle: *const stream::Stream) {
        if address == 0 {
            return Ok(());
        }
        stream::enqueue_without_context(stream_handle, move || {
            let _ = unmap_allocation(address, |kind| match kind {
                AllocationKind::Pooled => true,
                _ => abort_on_misuse("cuMemFreeAsync: the address is not from cuMemAllocAsync"),
            });
        })
    }

    fn cuMemGetAddressRange_v2(start: *mut usize, byte_count: *mut usize, address: usize) {
        context::require_current_device();
        *start = require_allocation(address, 0).0;
        *byte_count = lock_allocations()[&*start].byte_count;
        Ok(())
    }

    fn cuPointerSetAttribute(_value: usize, _attribute: u32, address: usize) {
        require_allocation(address, 1);
        Ok(())
    }

    // No NIC accepts a memfd as a dma-buf, so this exercises the fallback after a failed registration.
    fn cuMemGetHandleForAddressRange(fd: *mut i32, address: usize, byte_count: usize, _kind: u32, _flags: u64) {
        if !(address | byte_count).is_multiple_of(PAGE_BYTES) {
            abort_on_misuse(format_args!("dma-buf range of {byte_count} bytes at {address:#x} is not page-aligned"));
        }
        *fd = memfd_create("dma-buf", MemfdFlags::CLOEXEC).expect("memfd").into_raw_fd();
        Ok(())
    }

    fn cuMemFree_v2(address: usize) {
        free_synchronously(address, |kind| match kind {
            AllocationKind::Owned(file) if flock(&*file, FlockOperation::NonBlockingLockExclusive).is_ok() => true,
            AllocationKind::Owned(_) => abort_on_misuse("cuMemFree: another process has the memory open"),
            _ => abort_on_misuse("cuMemFree: the address is not from cuMemAlloc"),
        })
    }

    fn cuMemHostAlloc(address: *mut usize, byte_count: usize, _flags: u32) {
        context::require_current_device();
        stream::block_until_waits_complete("cuMemHostAlloc");
        *address = map_allocation(None, byte_count);
        insert_allocation(
            &mut lock_allocations(),
            *address,
            Allocation { byte_count, device: 0, kind: AllocationKind::Pinned },
        );
        Ok(())
    }

    fn cuMemFreeHost(address: usize) {
        free_synchronously(address, |kind| match kind {
            AllocationKind::Pinned => true,
            _ => abort_on_misuse("cuMemFreeHost: the address is not from cuMemHostAlloc"),
        })
    }

    fn cuIpcGetMemHandle(handle: *mut [usize; 8], address: usize) {
        context::require_current_device();
        let allocations = lock_allocations();
        let (byte_count, device, file) = match allocations.get(&address) {
            Some(Allocation { byte_count, device, kind: AllocationKind::Owned(file) }) => (*byte_count, *device, file),
            Some(Allocation { kind: AllocationKind::Pooled, .. }) => return Err(CUDA_ERROR_INVALID_VALUE as u32),
            _ => abort_on_misuse("cuIpcGetMemHandle: the address is not the start of a device allocation"),
        };
        handle.write_unaligned([
            std::process::id() as usize,
            file.as_raw_fd() as usize,
            byte_count,
            device,
            0,
            0,
            0,
            0,
        ]);
        Ok(())
    }

    fn cuIpcOpenMemHandle_v2(address: *mut usize, handle: cudarc::driver::sys::CUipcMemHandle, _flags: u32) {
        context::require_current_device();
        // As with the real driver, one of two concurrent calls can fail.
        static OPEN_LOCK: Mutex<()> = Mutex::new(());
        let Ok(_guard) = OPEN_LOCK.try_lock() else { return Err(CUDA_ERROR_ALREADY_MAPPED as u32) };
        std::thread::sleep(std::time::Duration::from_micros(200));
        let [pid, fd, byte_count, device, ..] =
            std::mem::transmute::<cudarc::driver::sys::CUipcMemHandle, [usize; 8]>(handle);
        if pid == std::process::id() as usize {
            abort_on_misuse("cuIpcOpenMemHandle: the handle was created by this process");
        }
        if device != context::require_current_device() && *context::PEER_ACCESS == "none" {
            return Err(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED as u32);
        }
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/fd/{fd}"));
        let file = file.unwrap_or_else(|_| abort_on_misuse("cuIpcOpenMemHandle: the memory has been freed"));
        let get_inode = |file: &File| file.metadata().expect("fstat").ino();
        let mut allocations = lock_allocations();
        for (existing_address, allocation) in allocations.iter_mut() {
            if let AllocationKind::Imported(existing_file, open_count) = &mut allocation.kind
                && get_inode(existing_file) == get_inode(&file)
            {
                *address = *existing_address;
                *open_count += 1;
                return Ok(());
            }
        }
        flock(&file, FlockOperation::LockShared).expect("flock");
        *address = map_allocation(Some(&file), byte_count);
        insert_allocation(
            &mut allocations,
            *address,
            Allocation { byte_count, device, kind: AllocationKind::Imported(file, 1) },
        );
        Ok(())
    }

    fn cuIpcCloseMemHandle(address: usize) {
        free_synchronously(address, |kind| {
            let AllocationKind::Imported(_, open_count) = kind else {
                abort_on_misuse("cuIpcCloseMemHandle: the address is not from cuIpcOpenMemHandle")
            };
            *open_count -= 1;
            *open_count == 0
        })
    }

    fn cuMemsetD8Async(address: usize, value: u8, byte_count: usize, stream_handle: *const stream::Stream) {
        require_allocation(address, byte_count);
        stream::enqueue(stream_handle, move || (address as *mut u8).write_bytes(value, byte_count))
    }

    // Pageable memory is rejected, because such a copy may block, or return before the data has arrived.
    fn cuMemcpyAsync(destination: usize, source: usize, byte_count: usize, stream_handle: *const stream::Stream) {
        let devices = [destination, source].map(|address| require_allocation(address, byte_count).1);
        if devices.into_iter().flatten().any(|device| device != context::require_current_device()) {
            match context::PEER_ACCESS.as_str() {
                "none" => abort_on_misuse("cuMemcpyAsync: an operand is on another device, without peer access"),
                "broken" => return Ok(()),
                _ => {}
            }
        }
        if destination.abs_diff(source) < byte_count {
            abort_on_misuse("cuMemcpyAsync: the source and the destination overlap");
        }
        stream::enqueue(stream_handle, move || {
            (destination as *mut u8).copy_from_nonoverlapping(source as *const u8, byte_count)
        })
    }
}
