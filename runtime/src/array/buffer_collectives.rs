//! Broadcast and element-wise reductions of a local buffer on each rank, in host, GPU or shared memory.
//!
//! The underlying collectives work on host slices, so a buffer that is not one is staged through the host in chunks.
//!
//! `reduce_slices` takes `None` as its terms to reduce in place, and a flag that requests rank order. A user's operator
//! may not be commutative, so it gets rank order, and sums do not.

use std::ops::Range;

use super::buffer::Destination;
use super::element::Shared;
use crate::collective::{call, get_element_type, get_operator_name};
use crate::memory::raw_access::copy_slice;
use crate::memory::scratch::ScratchBuffer;
use crate::rank::Rank;
use crate::segment::{TransferBuffer, assert_equal_lengths};
use crate::types::plain::{Number, as_bytes_mut, create_zeroed};

/// The size of a chunk, and so of the staging buffer.
const MAX_STAGING_BYTES: usize = 4 << 20;

/// How a collective uses this rank's buffer, which determines the copies to and from the staging buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BufferAccess {
    Read,
    Write,
    ReadWrite,
}

/// Splits `0..length` into chunks. A `length` of 0 gives one empty chunk, so that the collective is still checked.
fn split_into_chunks(length: usize, chunk_length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length.max(1)).step_by(chunk_length).map(move |start| start..length.min(start + chunk_length))
}

impl Rank {
    /// Copies `values` from rank `root` to every other rank. Each rank may have them in host or GPU memory. Collective.
    ///
    /// # Panics
    ///
    /// If there is no rank `root`.
    #[track_caller]
    pub fn broadcast<T: Shared>(&self, root: usize, mut values: impl Destination<T>) {
        self.assert_valid_rank(root);
        let buffer = values.as_buffer_mut();
        let length = buffer.len();
        let call = call!("broadcast of {} {} from rank {}", length, get_element_type::<T>(), root);
        let access = if self.id() == root { BufferAccess::Read } else { BufferAccess::Write };
        self.for_each_host_chunk(buffer, access, &|chunk| self.broadcast_bytes(call, root, as_bytes_mut(chunk)));
    }

    /// Replaces each of `values` with its [`sum`](Self::sum) over the ranks. Each rank may have them in host or GPU
    /// memory. Collective.
    #[track_caller]
    pub fn sum_each<T: Shared + Number>(&self, mut values: impl Destination<T>) {
        let buffer = values.as_buffer_mut();
        let length = buffer.len();
        let call = call!("sum of each of {} {}", length, get_element_type::<T>());
        self.for_each_host_chunk(buffer, BufferAccess::ReadWrite, &|chunk| {
            self.reduce_slices(call, None, chunk, false, T::add_wrapping)
        });
    }

    /// Like [`sum_each`](Self::sum_each), but reads `terms` and writes `sums`. Panics if the lengths differ.
    /// Collective.
    #[track_caller]
    pub fn sum_each_into<T: Shared + Number>(&self, terms: &[T], sums: &mut [T]) {
        assert_equal_lengths(terms.len(), sums.len());
        let length = sums.len();
        let call = call!("sum of each of {} {}", length, get_element_type::<T>());
        for range in split_into_chunks(length, MAX_STAGING_BYTES / size_of::<T>()) {
            self.reduce_slices(call, Some(&terms[range.clone()]), &mut sums[range], false, T::add_wrapping);
        }
    }

    /// Replaces each of `values` with its [`all_reduce`](Self::all_reduce). Each rank may have them in host or GPU
    /// memory. Collective.
    #[track_caller]
    pub fn all_reduce_each<T: Shared>(&self, mut values: impl Destination<T>, operator: impl Fn(T, T) -> T) {
        let buffer = values.as_buffer_mut();
        let length = buffer.len();
        let operator_name = get_operator_name(&operator);
        let call = call!("all-reduce of each of {} {} by {}", length, get_element_type::<T>(), operator_name);
        self.for_each_host_chunk(buffer, BufferAccess::ReadWrite, &|chunk| {
            self.reduce_slices(call, None, chunk, true, &operator)
        });
    }

    /// Like [`all_reduce_each`](Self::all_reduce_each), but only the values of rank `root` change. Panics if there is
    /// no such rank. Collective.
    #[track_caller]
    pub fn reduce_each<T: Shared>(&self, root: usize, mut values: impl Destination<T>, operator: impl Fn(T, T) -> T) {
        self.assert_valid_rank(root);
        let buffer = values.as_buffer_mut();
        let length = buffer.len();
        let operator_name = get_operator_name(&operator);
        let call =
            call!("reduce of each of {} {} by {} to rank {}", length, get_element_type::<T>(), operator_name, root);
        let is_root = self.id() == root;
        let access = if is_root { BufferAccess::ReadWrite } else { BufferAccess::Read };
        self.for_each_host_chunk(buffer, access, &|chunk| {
            // The reduction overwrites its operand, so the other ranks pass a copy.
            let mut scratch = ScratchBuffer::default();
            let operand = if is_root {
                chunk
            } else {
                let copy = scratch.reserve_slice(chunk.len());
                copy_slice(copy, chunk);
                copy
            };
            self.reduce_slices(call, None, operand, true, &operator)
        });
    }

    /// Calls `body` with each chunk of the destination `buffer` as a host slice. The chunk boundaries do not depend on
    /// where the buffer is, so they agree on all ranks.
    fn for_each_host_chunk<T: Shared>(&self, buffer: TransferBuffer<T>, access: BufferAccess, body: &dyn Fn(&mut [T])) {
        let chunk_length = MAX_STAGING_BYTES.div_ceil(size_of::<T>().max(1));
        let mut staging = Vec::new();
        buffer.with_routed_buffer(&self.worker, None, &mut |mut buffer| {
            for range in split_into_chunks(buffer.len(), chunk_length) {
                if let TransferBuffer::Host(mut chunk) = buffer.slice(range.clone())
                    && let Some(values) = chunk.as_mut_slice()
                {
                    body(values);
                    continue;
                }
                staging.resize(range.len(), create_zeroed());
                if access != BufferAccess::Write {
                    TransferBuffer::from_mut_slice(&mut staging).copy_from(buffer.slice(range.clone()));
                }
                body(&mut staging);
                if access != BufferAccess::Read {
                    buffer.slice(range).copy_from(TransferBuffer::from_slice(&staging));
                }
            }
        });
    }
}
