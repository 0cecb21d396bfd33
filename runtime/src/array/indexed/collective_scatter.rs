//! Collective scatters. Ranks exchange index lists in rounds, and each owner applies them to its part without atomics.
//!
//! An owner's part is its share of the array. `ScatterEncoder` splits the caller's indices and values into lists that
//! each have one owner, and passes those to a sink. A run is a range of consecutive entries of the caller's list.

use super::index_runs::{IndexRuns, RunOrder};
use super::scatter::with_scatter_reductions;
use super::scatter_encoder::{CombinePolicy, ScatterEncoder, ScatterSink};
use crate::array::element::Shared;
use crate::array::shared_array::SharedArray;
use crate::collective::{CollectiveCall, call, get_element_type, get_operator_name};
use crate::memory::Device;
use crate::memory::raw_access::AtomicOp;
use crate::memory::scratch::ScratchBuffer;
use crate::rank::Rank;
use crate::segment::indexed::{IndexSpace, OwnerOffsets, RunSplit, apply_index_list};
use crate::types::index_list::{IndexList, ValueList};
use crate::types::plain::{Integer, Number, as_bytes};

/// The number of batches that a rank encodes for each exchange.
const BATCHES_PER_ROUND: usize = 4;

/// An array's collective scatters, from [`SharedArray::together`].
///
/// Each rank passes its own lists, of any length, and all the updates are complete on return. Owners need no
/// atomics, so for long lists these are several times as fast as the one-sided forms.
#[must_use]
pub struct CollectiveScatter<'a, T> {
    array: &'a mut SharedArray<T>,
    rank: &'a Rank,
}

/// Applies the calling rank's own lists at once, and buffers the others until the next exchange.
struct CollectiveSink<F> {
    own_rank: usize,
    /// The encoded lists for each rank.
    send_buffers: Vec<ScratchBuffer>,
    apply_list: F,
}

impl<V, F: FnMut(IndexList)> ScatterSink<V> for CollectiveSink<F> {
    fn is_remote(&self, owner: usize) -> bool {
        owner != self.own_rank
    }

    fn submit_list(&mut self, offsets: OwnerOffsets, values: ValueList) {
        let list = offsets.to_index_list::<V>(values);
        if offsets.get_owner() == self.own_rank {
            return (self.apply_list)(list);
        }
        let (header, [index_bytes, value_bytes]) = list.encode();
        let send_buffer = &mut self.send_buffers[offsets.get_owner()];
        send_buffer.append(as_bytes(&header));
        send_buffer.append(index_bytes);
        send_buffer.append(value_bytes);
    }
}

impl<F: FnMut(IndexList)> CollectiveSink<F> {
    /// Sends the buffered lists to their owners, and applies those that arrive. Collective.
    fn exchange_lists(&mut self, rank: &Rank, call: CollectiveCall) {
        let messages = Vec::from_iter(self.send_buffers.iter().map(ScratchBuffer::get_appended_bytes).enumerate());
        let received: Vec<(_, ScratchBuffer)> = rank.run_sparse_exchange(call, &messages);
        self.send_buffers.fill_with(ScratchBuffer::default);
        for (_, message) in &received {
            let mut encoded_lists = message.get_appended_bytes();
            while let Some(list) = IndexList::decode(&mut encoded_lists) {
                (self.apply_list)(list);
            }
        }
    }
}

macro_rules! define_collective_reductions {
    ($($(#[$doc:meta])* $name:ident: $bound:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// Collective. It panics as [`scatter_with`](Self::scatter_with) does.
        #[track_caller]
        pub fn $name(self, indices: &[usize], values: &[T])
        where
            T: $bound,
        {
            let call = call!("{} on an array of {}", stringify!($name), get_element_type::<T>());
            // Only the GPU can update its memory in place, so this case uses the one-sided form between barriers.
            if self.array.segment().device() == Device::Gpu {
                self.array.check_indices(indices, values.len());
                self.rank.run_window_barrier(call, self.array.get_window_and_distribution().0);
                self.array.$name(indices, values);
                self.rank.run_checked_barrier(call);
                return;
            }
            let policy = CombinePolicy::for_reduction::<{ AtomicOp::$op as usize }>();
            self.exchange_and_apply(call, indices, values, policy, |_, element, value| {
                *element = AtomicOp::$op.apply(*element, value)
            })
        }
    )*};
}

impl<T: Shared> CollectiveScatter<'_, T> {
    /// Calls `apply(index, element, value)` on the owner of each index. Collective.
    ///
    /// One rank's values for an element are applied in list order. This is a [phase](crate::Segment::local).
    ///
    /// # Panics
    ///
    /// Before anything is written, if an index is out of range or the lengths differ.
    #[track_caller]
    pub fn scatter_with<V: Shared>(self, indices: &[usize], values: &[V], apply: impl FnMut(usize, &mut T, V)) {
        let name = get_operator_name(&apply);
        let call =
            call!("scatter of {} by {} on an array of {}", get_element_type::<V>(), name, get_element_type::<T>());
        self.exchange_and_apply(call, indices, values, CombinePolicy { is_ordered: true, merge: None }, apply)
    }

    with_scatter_reductions!(define_collective_reductions);

    #[track_caller]
    fn exchange_and_apply<V: Shared>(
        self,
        call: CollectiveCall,
        indices: &[usize],
        values: &[V],
        policy: CombinePolicy<V>,
        mut apply: impl FnMut(usize, &mut T, V),
    ) {
        let Self { array, rank } = self;
        let own_rank = rank.id();
        let distribution = *array.get_window_and_distribution().1;
        let space = IndexSpace { distribution: &distribution, element_bytes: size_of::<T>(), own_rank };
        let runs = IndexRuns::new(space, indices, values.len(), Device::Host);
        let patterns = array.borrow_local_part(rank, call, |part: &mut [T]| {
            let apply_list = |list: IndexList| {
                apply_index_list(list, part, |position, element, value| {
                    apply(distribution.get_global_index(own_rank, position), element, value)
                })
            };
            let send_buffers = (0..rank.count()).map(|_| ScratchBuffer::default()).collect();
            let sink = CollectiveSink { own_rank, send_buffers, apply_list };
            let mut encoder = ScatterEncoder::new(runs.indices, values, policy, sink);

            let round_length = BATCHES_PER_ROUND * encoder.max_batch_length;
            let own_round_count = indices.len().div_ceil(round_length) as u64;
            let round_count = rank.all_reduce_word(call, own_round_count, u64::max).word as usize;
            // Nothing is in flight during a round, so deferring this rank's own runs would overlap with nothing.
            let mut remaining_runs =
                runs.iter(encoder.max_batch_length, RunSplit::OneAxis, RunOrder::ListOrder).peekable();
            for round in 1..=round_count {
                while let Some(run) = remaining_runs.next_if(|run| run.list_range.start < round * round_length) {
                    encoder.push_run(run);
                }
                encoder.flush();
                encoder.output.sink.exchange_lists(rank, call);
            }
            encoder.output.patterns
        });
        array.pattern_counters.add(patterns);
    }
}

impl<T: Shared> SharedArray<T> {
    /// Returns the collective forms of the scatters, as in `counts.together(rank).scatter_add(&indices, &values)`.
    /// Local.
    pub fn together<'a>(&'a mut self, rank: &'a Rank) -> CollectiveScatter<'a, T> {
        CollectiveScatter { array: self, rank }
    }
}
