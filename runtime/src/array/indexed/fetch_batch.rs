//! A batch of general indices whose requests return a value for each: a gather or a fetching atomic.
//!
//! General indices are those that are not in a long, evenly spaced run. A bucket holds a batch's indices that have one
//! owner. An owner's part of the array is mapped if plain loads can access it.

use std::cell::Cell;

use crate::memory::scratch::ScratchBuffer;
use crate::rma::AtomicDescriptor;
use crate::segment::indexed::{IndexTarget, OwnerBatch, ResultBuffer};
use crate::types::plain::Plain;
use crate::types::transfer_shape::StridedBlock;

/// To use a batch, fill `indices`, call one of the `start_` methods, and then call `complete`.
pub struct FetchBatch<'a, T> {
    pub indices: OwnerBatch<'a>,
    target: IndexTarget<'a, T>,
    /// Has an entry for each entry of the index list, which receives its result.
    destination: &'a [Cell<T>],
    results: ResultBuffer<T>,
    /// The number of results for each index.
    block_length: usize,
    /// Whether mapped parts were read directly into `destination`, and so have nothing in `results`.
    has_direct_reads: bool,
}

impl<'a, T: Plain> FetchBatch<'a, T> {
    pub fn new(target: IndexTarget<'a, T>, indices: OwnerBatch<'a>, destination: &'a [Cell<T>]) -> Self {
        Self { indices, target, destination, results: ResultBuffer::new(), block_length: 1, has_direct_reads: false }
    }

    /// Starts reading a `block` at each index. Its elements go to consecutive entries, from that index's own entry.
    pub fn start_gather(&mut self, block: StridedBlock) {
        self.prepare_requests(block.count.into(), block.count == 1);
        for bucket in self.indices.iter_buckets() {
            if !self.is_read_directly(bucket.offsets.get_owner()) {
                let result_start = bucket.sorted_start * self.block_length;
                self.target.start_gather(bucket.offsets, block, &mut self.results, result_start);
            }
        }
        // Mapped parts are read last, while the other owners' responses are in flight.
        for bucket in self.indices.iter_buckets() {
            if self.is_read_directly(bucket.offsets.get_owner()) {
                self.target.gather_mapped_bucket(&bucket, self.destination);
            }
        }
    }

    /// Starts applying each entry of `operands` atomically at its index. The results are the old values.
    ///
    /// For a compare-exchange, `expected_values` has each entry's replacement for `descriptor.expected`.
    pub fn start_fetch_and_op(
        &mut self,
        descriptor: AtomicDescriptor,
        operands: &[T],
        expected_values: Option<&[u64]>,
    ) {
        self.prepare_requests(1, false);
        let mut operand_buffer = ScratchBuffer::default();
        let mut expected_buffer = ScratchBuffer::default();
        for bucket in self.indices.iter_buckets() {
            let operands = bucket.pack_values(operands, &mut operand_buffer);
            let mut start_request = |start: usize, end: usize, descriptor: AtomicDescriptor| {
                let offsets = bucket.offsets.slice(start..end);
                let result_start = bucket.sorted_start + start;
                self.target.start_fetch_and_op(
                    offsets,
                    &operands[start..end],
                    descriptor,
                    &mut self.results,
                    result_start,
                );
            };
            let Some(expected_values) = expected_values else {
                start_request(0, operands.len(), descriptor);
                continue;
            };
            // A request has a single expected value.
            let mut start = 0;
            for group in bucket.pack_values(expected_values, &mut expected_buffer).chunk_by(u64::eq) {
                start_request(start, start + group.len(), AtomicDescriptor { expected: group[0], ..descriptor });
                start += group.len();
            }
        }
    }

    /// Waits for the requests, writes their results to the destination, and empties the batch.
    pub fn complete(&mut self) {
        for bucket in self.indices.iter_buckets() {
            if self.is_read_directly(bucket.offsets.get_owner()) {
                continue;
            }
            let results = self.results.wait_for_results();
            if self.block_length == 1 {
                bucket.unpack_results(results, self.destination);
            } else {
                bucket.unpack_blocks(results, self.block_length, self.destination);
            }
        }
        self.indices.clear();
    }

    fn prepare_requests(&mut self, block_length: usize, has_direct_reads: bool) {
        self.block_length = block_length;
        self.has_direct_reads = has_direct_reads;
        self.indices.sort();
        self.results.reset(self.indices.len() * block_length);
    }

    fn is_read_directly(&self, owner: usize) -> bool {
        self.has_direct_reads && self.target.is_mapped(owner)
    }
}
