//! Decodes the operands of an incoming request, and checks them against the region that it addresses.
//!
//! No field of a request is trusted. Each function returns `None` if the request is malformed or out of bounds, and
//! otherwise a result that meets rule `address-in-bounds`.
//!
//! A region is one rank's part of a shared allocation. A frame is one network message. A word is a number of 1, 2, 4 or
//! 8 bytes.

use super::wire_format::{WireShape, decode_wire_shape};
use super::{AtomicDescriptor, GlobalAddress, MemoryRegion};
use crate::memory::raw_access::AtomicOp;
use crate::transport::wire::MAX_DATA_BYTES;
use crate::types::index_list::{IndexList, OffsetList};
use crate::types::plain::NumberClass;
use crate::types::transfer_shape::{StridedBlock, TransferShape};

/// Returns the address at `offset`, if `byte_count` bytes from there are inside `region` and `offset` is a multiple of
/// `alignment`, a power of two.
#[inline]
pub(super) fn validate_address(
    region: &MemoryRegion,
    offset: u64,
    byte_count: usize,
    alignment: usize,
) -> Option<GlobalAddress<'_>> {
    let offsets = OffsetList::from_stride(offset as usize, 0, 1);
    if !offsets.is_in_bounds_and_aligned(region.size_bytes, 0..byte_count as i128, alignment) {
        return None;
    }
    Some(region.get_address(offset as usize))
}

/// Returns `byte_count` if one frame can carry that many bytes, and it is not 0.
pub(super) fn validate_payload_size(byte_count: usize) -> Option<usize> {
    (1..=MAX_DATA_BYTES).contains(&byte_count).then_some(byte_count)
}

pub(super) fn validate_word_size(size_bytes: usize) -> Option<usize> {
    [1, 2, 4, 8].contains(&size_bytes).then_some(size_bytes)
}

/// Returns the shapes that pack and unpack `wire_shape`, if all of it from `offset` is inside `region_bytes`.
pub(super) fn validate_shape(
    region_bytes: usize,
    offset: u64,
    wire_shape: WireShape,
) -> Option<(TransferShape, TransferShape)> {
    let shape = decode_wire_shape(wire_shape);
    let byte_count = shape.axes.iter().try_fold(shape.run_bytes, |product, axis| product.checked_mul(axis.count))?;
    validate_payload_size(byte_count)?;

    let mut start = i128::from(offset);
    let mut end = start + shape.run_bytes as i128;
    for axis in &shape.axes {
        let distance = (axis.count - 1) as i128 * axis.destination_stride as i128;
        start += distance.min(0);
        end += distance.max(0);
    }
    if start < 0 || end > region_bytes as i128 {
        return None;
    }
    Some(shape.split_pack_unpack())
}

/// Decodes the index list in `body`, and rebases it from `offset` to the start of `region`.
///
/// `build_block` maps the list's element size to the block that is accessed at each offset, which must be inside
/// `region`. If `is_atomic`, the elements must also be aligned words.
pub(super) fn validate_index_list<'a>(
    region: &MemoryRegion,
    offset: u64,
    mut body: &'a [u8],
    build_block: impl Fn(usize) -> StridedBlock,
    is_atomic: bool,
) -> Option<IndexList<'a>> {
    let mut list = IndexList::decode(&mut body)?;
    validate_payload_size(list.element_size)?;
    list.offsets.base_offset = list.offsets.base_offset.checked_add(offset as usize)?;
    let alignment = if is_atomic { validate_word_size(list.element_size)? } else { 1 };
    let extent = build_block(list.element_size).compute_extent();
    list.offsets.is_in_bounds_and_aligned(region.size_bytes, extent, alignment).then_some(list)
}

/// Decodes the operation and the number class from a frame's `parameters`. `size_bytes` is the size of each number, and
/// `expected` is the value that a compare-exchange compares with.
pub(super) fn decode_atomic_descriptor(
    parameters: [u8; 3],
    size_bytes: usize,
    expected: u64,
) -> Option<AtomicDescriptor> {
    let [op_index, _, class_index] = parameters;
    let op = *AtomicOp::ALL.get(usize::from(op_index))?;
    let class = *NumberClass::ALL.get(usize::from(class_index))?;
    if class == NumberClass::Float && size_bytes < size_of::<f32>() {
        return None;
    }
    Some(AtomicDescriptor { op, class, expected })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const REGION_BYTES: usize = 50;

    fn generate_integer() -> impl Strategy<Value = u64> {
        prop_oneof![
            6 => 0..6_u64,
            2 => (-40..40_i64).prop_map(|small| small as u64),
            1 => any::<u64>(),
            1 => Just(1 << 63),
        ]
    }

    /// Whether every source byte of `shape` at `offset` is inside the region.
    fn is_source_in_bounds(shape: TransferShape, offset: u64) -> bool {
        let bounds = 0..REGION_BYTES as isize;
        shape.split_into_chunks(1).all(|(_, source_offset, _)| bounds.contains(&(offset as isize + source_offset)))
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 20_000, ..crate::seeded() })]
        #[test]
        fn accepted_shape_is_in_bounds(
            offset in generate_integer(),
            wire_shape in prop::array::uniform7(generate_integer()),
        ) {
            if let Some((pack, _)) = validate_shape(REGION_BYTES, offset, wire_shape) {
                prop_assert!(is_source_in_bounds(pack, offset));
            }
        }

        #[test]
        fn accepted_strided_block_is_in_bounds(
            offset in generate_integer(),
            element_size in generate_integer(),
            count in 0..4_u8,
            stride in generate_integer(),
        ) {
            let block = StridedBlock { element_size: element_size as usize, count, stride: stride as isize };
            let offsets = OffsetList::from_stride(offset as usize, 0, 1);
            if offsets.is_in_bounds_and_aligned(REGION_BYTES, block.compute_extent(), 1) {
                prop_assert!(is_source_in_bounds(block.to_shape(), offset));
            }
        }
    }
}
