//! `GlobalSlice::fill`, which writes one value to every element without a source buffer of the slice's length.
//!
//! A piece is the elements of a slice that one strided copy to one owner covers. A route is how the caller reaches that
//! owner's memory.

use super::GlobalSlice;
use crate::rma::{CopyDestination, CopySource, GlobalSpan, Route};
use crate::types::affine_run::AffineRun;
use crate::types::index_list::{IndexList, OffsetList, ValueList};
use crate::types::plain::{Plain, to_word};
use crate::types::transfer_shape::{StridedAxis, TransferShape};
use crate::util::call_context::record_caller;

/// The size of the buffer of repeated values for mapped memory. It stays in the L1 cache.
const MAPPED_PATTERN_BYTES: usize = 8 << 10;
/// The size of that buffer for other routes, where each copy is a request.
const ROUTED_PATTERN_BYTES: usize = 512 << 10;

impl<T: Plain> GlobalSlice<'_, T> {
    /// Writes `value` to every element. A value of up to 8 bytes crosses the network only once.
    #[track_caller]
    pub fn fill(self, value: T) {
        record_caller();
        let element_size = size_of::<T>();
        if element_size == 0 {
            return;
        }
        let mut pattern = Vec::new();
        self.for_each_piece(|address, piece| {
            // This is the shape of a put from a contiguous buffer. Only its destination side is used.
            let shape = self.build_piece_shape(&piece, element_size as isize, true);
            let span = address.region.as_span().slice(address.get_region_offset()..);
            if element_size <= size_of::<u64>() && matches!(address.region.route, Route::Remote(_)) {
                return scatter_constant(span, &shape, to_word(value), element_size);
            }
            let pattern_bytes = if address.is_mapped() { MAPPED_PATTERN_BYTES } else { ROUTED_PATTERN_BYTES };
            pattern.resize(pattern_bytes.div_ceil(element_size).min(self.len()), value);
            for (offset, _, chunk) in shape.split_into_chunks(size_of_val(&pattern[..])) {
                let (_, unpack) = chunk.split_pack_unpack();
                let destination = CopyDestination::from(span).add_offset(offset as usize);
                destination.start_copy_from(CopySource::from(&pattern[..]), &unpack);
            }
        });
    }
}

/// Writes the low `element_size` bytes of `word` to each destination element of `shape`, the shape of one piece.
///
/// Each row is one scatter with strided offsets and a constant value, which the request encodes in its header.
fn scatter_constant(span: GlobalSpan, shape: &TransferShape, word: u64, element_size: usize) {
    let run = StridedAxis {
        count: shape.run_bytes / element_size,
        destination_stride: element_size as isize,
        source_stride: 0,
    };
    // A piece has at most two axes, so the shortest of these has a count of 1. The longest becomes the scatter.
    let mut axes = [shape.axes[1], shape.axes[2], run];
    axes.sort_by_key(|axis| axis.count);
    let [_, rows, columns] = axes;
    let values = ValueList::Affine(AffineRun { first: word, step: 0 });
    for row in 0..rows.count {
        let row_offset = row * rows.destination_stride as usize;
        let offsets = OffsetList::from_stride(row_offset, columns.destination_stride, columns.count);
        span.scatter(IndexList { offsets, element_size, values });
    }
}
