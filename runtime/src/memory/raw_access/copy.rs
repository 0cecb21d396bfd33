//! Contiguous and strided copies that are opaque to the compiler, so that other ranks may access the bytes meanwhile.
//!
//! The parent module states safety rule `atomic-access`. The bytes at `destination` and at `source` must be mapped,
//! and must not overlap.
//!
//! A run is a range of bytes that is contiguous in both source and destination. A strided copy repeats it along three
//! axes: planes, rows and columns.

use std::ffi::c_void;

use crate::types::plain::Plain;
use crate::types::transfer_shape::{StridedAxis, TransferShape};
use crate::util::simd::CACHE_LINE_BYTES;

/// A transposing copy is split into tiles of this many rows and columns of runs, so that it uses all of each cache line
/// that it fetches.
const TRANSPOSE_TILE_ROWS: usize = 256;
const TRANSPOSE_TILE_COLUMNS: usize = 16;

/// Copies the bytes that `shape` describes.
#[inline]
pub unsafe fn copy(destination: *mut u8, source: *const u8, shape: &TransferShape) {
    // SAFETY: `atomic-access`; the caller guarantees that `shape` is mapped at both addresses.
    unsafe {
        if shape.is_contiguous() {
            copy_contiguous(destination, source, shape.run_bytes)
        } else {
            copy_strided(destination, source, shape)
        }
    }
}

/// Like `copy_from_slice`, but avoids the cases in which the C library's `memcpy` is slow. Use it for bulk data.
#[inline]
#[track_caller]
pub fn copy_slice<T: Plain>(destination: &mut [T], source: &[T]) {
    assert!(destination.len() == source.len());
    // SAFETY: `plain-data`; the slices have equal lengths, and the mutable borrow excludes an overlap.
    unsafe { copy_contiguous(destination.as_mut_ptr().cast(), source.as_ptr().cast(), size_of_val(source)) }
}

/// Whether, in the source or the destination, adjacent rows share cache lines and adjacent columns do not.
#[inline(always)]
fn is_transposing(rows: StridedAxis, columns: StridedAxis) -> bool {
    let is_column_major = |row_stride: isize, column_stride: isize| {
        column_stride.unsigned_abs() >= CACHE_LINE_BYTES && row_stride.unsigned_abs() < CACHE_LINE_BYTES
    };
    is_column_major(rows.destination_stride, columns.destination_stride)
        || is_column_major(rows.source_stride, columns.source_stride)
}

unsafe fn copy_strided(destination: *mut u8, source: *const u8, shape: &TransferShape) {
    let [planes, rows, columns] = shape.axes;
    if rows.count > 1 && columns.count > TRANSPOSE_TILE_COLUMNS && is_transposing(rows, columns) {
        let tiles = shape.split_into_tiles([TRANSPOSE_TILE_ROWS, TRANSPOSE_TILE_COLUMNS]);
        for (destination_offset, source_offset, tile) in tiles {
            let tile_destination = destination.wrapping_offset(destination_offset);
            let tile_source = source.wrapping_offset(source_offset);
            // SAFETY: `atomic-access`; the tile is a subset of `shape`.
            unsafe { copy_strided(tile_destination, tile_source, &tile) };
        }
        return;
    }
    for plane in 0..planes.count as isize {
        for row in 0..rows.count as isize {
            let cursor = CopyCursor {
                destination: destination
                    .wrapping_offset(plane * planes.destination_stride + row * rows.destination_stride),
                source: source.wrapping_offset(plane * planes.source_stride + row * rows.source_stride),
            };
            // SAFETY: `atomic-access`; the row is a subset of `shape`.
            unsafe {
                // With a constant length, each run compiles to one or two moves.
                match shape.run_bytes {
                    1 => cursor.copy_row(1, columns),
                    2 => cursor.copy_row(2, columns),
                    4 => cursor.copy_row(4, columns),
                    8 => cursor.copy_row(8, columns),
                    16 => cursor.copy_row(16, columns),
                    run_bytes => cursor.copy_row(run_bytes, columns),
                }
            }
        }
    }
}

/// The addresses of the next run of a strided copy.
struct CopyCursor {
    destination: *mut u8,
    source: *const u8,
}

impl CopyCursor {
    /// Copies `columns.count` runs of `run_bytes` bytes.
    #[inline(always)]
    unsafe fn copy_row(mut self, run_bytes: usize, columns: StridedAxis) {
        // SAFETY: `atomic-access`; the loops copy exactly the row's runs, which the caller guarantees to be mapped.
        unsafe {
            // The compiler does not unroll a loop that contains inline assembly.
            for _ in 0..columns.count / 4 {
                self.copy_next_run(run_bytes, columns);
                self.copy_next_run(run_bytes, columns);
                self.copy_next_run(run_bytes, columns);
                self.copy_next_run(run_bytes, columns);
            }
            for _ in 0..columns.count % 4 {
                self.copy_next_run(run_bytes, columns);
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_next_run(&mut self, run_bytes: usize, columns: StridedAxis) {
        // SAFETY: `atomic-access`; the caller guarantees that the run is mapped.
        unsafe { copy_contiguous(self.destination, self.source, run_bytes) };
        self.destination = self.destination.wrapping_offset(columns.destination_stride);
        self.source = self.source.wrapping_offset(columns.source_stride);
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86_64::copy_contiguous;

/// Copies `byte_count` bytes.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub unsafe fn copy_contiguous(destination: *mut u8, source: *const u8, byte_count: usize) {
    // SAFETY: `atomic-access`; the caller guarantees that both ranges are mapped and disjoint.
    unsafe { copy_with_memcpy(destination, source, byte_count) }
}

/// Calls the C library's `memcpy`, which is tuned for the processor. A loop of atomics could not replace it, because
/// atomics of different sizes must not race on one address.
#[inline(always)]
unsafe fn copy_with_memcpy(destination: *mut u8, source: *const u8, byte_count: usize) {
    static MEMCPY: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = libc::memcpy;
    if byte_count > 0 {
        // SAFETY: `atomic-access`; the volatile read hides the callee, so the compiler cannot assume that the copy is
        // free of races.
        unsafe {
            let memcpy = (&raw const MEMCPY).read_volatile();
            memcpy(destination.cast(), source.cast(), byte_count);
        }
    }
}

/// Replaces `memcpy` where it is slow: for very small and very large copies, and for 4K-aliased addresses.
#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use std::arch::asm;

    use super::{CACHE_LINE_BYTES, copy_with_memcpy};

    /// A copy up to this size is inlined as scalar moves.
    const MAX_INLINE_COPY_BYTES: usize = 32;
    /// A shorter copy never uses the AVX loop.
    const MIN_AVX_COPY_BYTES: usize = 2048;
    /// A copy of this size cannot stay in a cache. The C library's own threshold is several times higher on some
    /// processors.
    const MIN_NON_TEMPORAL_BYTES: usize = 24 << 20;

    /// Copies `byte_count` bytes.
    #[inline(always)]
    pub unsafe fn copy_contiguous(mut destination: *mut u8, mut source: *const u8, mut byte_count: usize) {
        if byte_count > MAX_INLINE_COPY_BYTES {
            if byte_count >= MIN_AVX_COPY_BYTES
                && (byte_count >= MIN_NON_TEMPORAL_BYTES || has_4k_aliasing(destination, source))
                && is_x86_feature_detected!("avx")
            {
                // SAFETY: `atomic-access`; the arguments are the caller's, and the processor has AVX.
                return unsafe { copy_with_avx(destination, source, byte_count) };
            }
            // SAFETY: `atomic-access`; the arguments are the caller's.
            return unsafe { copy_with_memcpy(destination, source, byte_count) };
        }
        macro_rules! copy_words {
            ($word_bytes:literal, $load:literal, $store:literal) => {
                while byte_count >= $word_bytes {
                    // SAFETY: `atomic-access`; the word is within the remaining `byte_count` bytes.
                    unsafe {
                        asm!(
                            $load,
                            $store,
                            source = in(reg) source,
                            destination = in(reg) destination,
                            word = out(reg) _,
                            options(nostack, preserves_flags),
                        )
                    };
                    destination = destination.wrapping_add($word_bytes);
                    source = source.wrapping_add($word_bytes);
                    byte_count -= $word_bytes;
                }
            };
        }
        copy_words!(8, "mov {word}, [{source}]", "mov [{destination}], {word}");
        copy_words!(4, "mov {word:e}, [{source}]", "mov [{destination}], {word:e}");
        copy_words!(2, "movzx {word:e}, word ptr [{source}]", "mov [{destination}], {word:x}");
        copy_words!(1, "movzx {word:e}, byte ptr [{source}]", "mov [{destination}], {word:l}");
    }

    /// Whether `destination` is 1 to 31 bytes after `source`, modulo 4096. The C library's `rep movsb` is then thirty
    /// times slower on Zen 3. This applies to any large `Vec` that is filled from the start of a page.
    #[inline(always)]
    fn has_4k_aliasing(destination: *mut u8, source: *const u8) -> bool {
        (1..32).contains(&(destination.addr().wrapping_sub(source.addr()) % 4096))
    }

    /// Copies at least `MIN_AVX_COPY_BYTES` bytes, a cache line at a time. From `MIN_NON_TEMPORAL_BYTES` up, the stores
    /// bypass the cache, and so do not read the destination first.
    #[target_feature(enable = "avx")]
    #[inline(never)]
    unsafe fn copy_with_avx(destination: *mut u8, source: *const u8, byte_count: usize) {
        // The offsets between which the destination consists of whole cache lines.
        let aligned_start = destination.addr().wrapping_neg() % CACHE_LINE_BYTES;
        let aligned_end = byte_count - (byte_count - aligned_start) % CACHE_LINE_BYTES;
        macro_rules! copy_cache_lines {
            ($store:literal, $fence:literal) => {
                asm!(
                    ".p2align 5",
                    "2:",
                    "vmovdqu {low}, [{source} + {offset}]",
                    "vmovdqu {high}, [{source} + {offset} + 32]",
                    concat!($store, " [{destination} + {offset}], {low}"),
                    concat!($store, " [{destination} + {offset} + 32], {high}"),
                    "add {offset}, 64",
                    "cmp {offset}, {end}",
                    "jb 2b",
                    $fence,
                    source = in(reg) source,
                    destination = in(reg) destination,
                    offset = inout(reg) aligned_start => _,
                    end = in(reg) aligned_end,
                    low = out(ymm_reg) _,
                    high = out(ymm_reg) _,
                    options(nostack),
                )
            };
        }
        // SAFETY: `atomic-access`; the three copies partition the caller's range, and the middle one is not empty. The
        // fence orders non-temporal stores like ordinary ones.
        unsafe {
            copy_contiguous(destination, source, aligned_start);
            if byte_count >= MIN_NON_TEMPORAL_BYTES {
                copy_cache_lines!("vmovntdq", "sfence")
            } else {
                copy_cache_lines!("vmovdqa", "")
            }
            copy_contiguous(destination.add(aligned_end), source.add(aligned_end), byte_count - aligned_end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_pattern(byte_count: usize) -> Vec<u8> {
        (0..byte_count).map(|index| (index % 251) as u8).collect()
    }

    #[test]
    fn contiguous_copies_match_memcpy_at_every_size_class_and_aliasing_distance() {
        for byte_count in (0..=33).chain([2047, 2048, 5001]) {
            for distance in [8192, 8193, 8223, 8224] {
                let mut expected = create_pattern(16 << 10);
                let mut actual = expected.clone();
                expected.copy_within(..byte_count, distance);
                let (source, destination) = actual.split_at_mut(distance);
                copy_slice(&mut destination[..byte_count], &source[..byte_count]);
                assert!(actual == expected, "byte_count {byte_count}, distance {distance}");
            }
        }
    }

    #[test]
    fn a_strided_copy_transposes_a_matrix_of_several_tiles() {
        let row_count = TRANSPOSE_TILE_ROWS + 3;
        let column_count = 2 * TRANSPOSE_TILE_COLUMNS + 7;
        for element_size in [1, 2, 3, 4, 8, 16] {
            let source = create_pattern(row_count * column_count * element_size);
            let mut destination = vec![0; source.len()];
            let create_axis = |count, destination_step: usize, source_step: usize| StridedAxis {
                count,
                destination_stride: (destination_step * element_size) as isize,
                source_stride: (source_step * element_size) as isize,
            };
            let axes = [create_axis(row_count, column_count, 1), create_axis(column_count, 1, row_count)];
            // SAFETY: `atomic-access`; the shape covers each of the two vectors exactly.
            unsafe { copy(destination.as_mut_ptr(), source.as_ptr(), &TransferShape::new(element_size, &axes)) };
            for (index, element) in destination.chunks(element_size).enumerate() {
                let source_index = index % column_count * row_count + index / column_count;
                assert_eq!(element, &source[source_index * element_size..][..element_size]);
            }
        }
    }
}
