//! The sizes of a segment's parts. They are `u128`, so that no request overflows before it is checked.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it.

use crate::error::{ByteSize, Error, ErrorKind};
use crate::memory::Device;
use crate::types::plain::Plain;

/// The cache color offset of a part in host memory is only a multiple of this.
const MAX_ELEMENT_ALIGNMENT: usize = 256;

pub(super) fn compute_part_bytes<T: Plain>(element_count: usize) -> u128 {
    let () = T::NO_PADDING;
    const {
        assert!(
            size_of::<T>() > 0 && align_of::<T>() <= MAX_ELEMENT_ALIGNMENT,
            "a shared element type must have a non-zero size, and an alignment of at most 256 bytes"
        )
    };
    element_count as u128 * size_of::<T>() as u128
}

/// The error for parts of `part_sizes` bytes that exceed the `available_bytes` of the resource called `limit_name`.
pub(super) fn create_out_of_memory_error(
    part_sizes: &[u128],
    device: Device,
    available_bytes: u64,
    limit_name: &str,
) -> Error {
    ErrorKind::OutOfMemory.with_message(format_args!(
        "cannot allocate {} of {device}, up to {} on each of {} ranks: {limit_name} has {} available",
        ByteSize(part_sizes.iter().sum()),
        ByteSize(part_sizes.iter().copied().max().unwrap_or(0)),
        part_sizes.len(),
        ByteSize(available_bytes.into()),
    ))
}
