//! Run-time dispatch to the processor's widest vector instructions, software prefetching, and non-temporal stores.

/// The size of a cache line, and of the widest SIMD vector.
pub const CACHE_LINE_BYTES: usize = 64;
/// One and a half pages, because the hardware prefetcher stops at the end of each page.
const SEQUENTIAL_PREFETCH_DISTANCE_BYTES: usize = 6144;

/// Calls `body`, compiled for the widest vector instructions that the processor has.
///
/// `body` must be `#[inline(always)]`, and only the code that is inlined into it uses those instructions.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2+fma"))]
pub fn run_vectorised<R, F: FnOnce() -> R>(body: F) -> R {
    body()
}

/// Whether `run_vectorised` uses AVX-512, whose vectors are a whole cache line. The dispatcher prefers AVX2 on
/// processors before Ice Lake, which lower their clock frequency for AVX-512.
#[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl+bmi2"))]
pub fn uses_avx512() -> bool {
    multiversion::target::target_cfg_f!(target_feature = "avx512f")
}

/// Starts loading the cache line at `address`, which need not be valid. This has an effect only on x86-64.
#[inline(always)]
pub fn prefetch(address: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint and never faults, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// For a sequential scan that has reached `block`, prefetches a later range of the same size.
#[inline(always)]
pub fn prefetch_ahead<T>(block: &[T]) {
    let start = block.as_ptr().cast::<u8>().cast_mut().wrapping_add(SEQUENTIAL_PREFETCH_DISTANCE_BYTES);
    for offset in (0..size_of_val(block)).step_by(CACHE_LINE_BYTES) {
        prefetch(start.wrapping_add(offset));
    }
}

/// Whether `copy_non_temporal` bypasses the cache.
pub const HAS_NON_TEMPORAL_STORES: bool = cfg!(target_arch = "x86_64");

/// Copies `byte_count` bytes, without reading the destination's whole cache lines first.
///
/// # Safety
///
/// As for `std::ptr::copy_nonoverlapping`. The caller must call `fence_non_temporal_stores` before any other access to
/// the destination.
#[inline(never)]
pub unsafe fn copy_non_temporal(destination: *mut u8, source: *const u8, byte_count: usize) {
    let aligned_start = (destination.addr().wrapping_neg() % CACHE_LINE_BYTES).min(byte_count);
    let line_count = if HAS_NON_TEMPORAL_STORES { (byte_count - aligned_start) / CACHE_LINE_BYTES } else { 0 };
    let aligned_end = aligned_start + line_count * CACHE_LINE_BYTES;
    // SAFETY: the three ranges make up the caller's, and the middle one consists of aligned cache lines.
    unsafe {
        destination.copy_from_nonoverlapping(source, aligned_start);
        #[cfg(target_arch = "x86_64")]
        for line in 0..line_count {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            for offset in [0, 16, 32, 48].map(|offset| aligned_start + line * CACHE_LINE_BYTES + offset) {
                _mm_stream_si128(destination.add(offset).cast(), _mm_loadu_si128(source.add(offset).cast()));
            }
        }
        destination.add(aligned_end).copy_from_nonoverlapping(source.add(aligned_end), byte_count - aligned_end);
    }
}

#[inline(always)]
pub fn fence_non_temporal_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    };
}
