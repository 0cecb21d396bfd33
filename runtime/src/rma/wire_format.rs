//! The parts of a request's encoding that the initiator (`remote.rs`) and the owner (`request_validation.rs`) share,
//! beyond the transport's frame header.
//!
//! A frame is one network message. A batch is a frame of scalar puts or atomic updates, with one record for each. A run
//! is a contiguous range of a strided transfer.

use crate::memory::raw_access::AtomicOp;
use crate::transport::wire::FrameKind;
use crate::types::plain::Number;
use crate::types::transfer_shape::{StridedAxis, TransferShape};

/// What the records of one batch have in common: the frame kind, the atomic operation, the size of a value in bytes,
/// and the number class. The last three become the frame's parameters. A tag fits in one register.
pub(super) type BatchTag = [u8; 4];

/// A put has no atomic operation or number class, so those bytes are 0.
#[inline(always)]
pub(super) fn make_put_batch_tag(size_bytes: usize) -> BatchTag {
    [FrameKind::PutBatch as u8, 0, size_bytes as u8, 0]
}

#[inline(always)]
pub(super) fn make_update_batch_tag<T: Number>(op: AtomicOp) -> BatchTag {
    [FrameKind::UpdateBatch as u8, op as u8, size_of::<T>() as u8, T::CLASS as u8]
}

/// The owner's side of a strided transfer, whose payload is packed: the bytes of a run, and then the count and the
/// stride of each axis.
pub(super) type WireShape = [u64; 7];

/// Encodes `shape` with the stride that `get_stride` selects from each axis.
pub(super) fn encode_wire_shape(shape: &TransferShape, get_stride: fn(&StridedAxis) -> isize) -> WireShape {
    let mut wire_shape = WireShape::default();
    wire_shape[0] = shape.run_bytes as u64;
    for (index, axis) in shape.axes.iter().enumerate() {
        wire_shape[1 + 2 * index] = axis.count as u64;
        wire_shape[2 + 2 * index] = get_stride(axis) as u64;
    }
    wire_shape
}

/// Returns a shape that has the encoded strides at both its source and its destination. It is not validated.
pub(super) fn decode_wire_shape(wire_shape: WireShape) -> TransferShape {
    let axes = std::array::from_fn(|index| {
        let stride = wire_shape[2 + 2 * index] as isize;
        StridedAxis { count: wire_shape[1 + 2 * index] as usize, destination_stride: stride, source_stride: stride }
    });
    TransferShape { run_bytes: wire_shape[0] as usize, axes }
}
