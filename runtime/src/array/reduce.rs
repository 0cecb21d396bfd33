//! Collective reductions over all the elements of an array or grid. Each rank reduces its own part, and the ranks then
//! combine their results.
//!
//! A rank's part is the elements that it owns, and a window is its handle to the allocation.

use super::element::Shared;
use super::shared_array::SharedArray;
use crate::collective::{CollectiveCall, call, get_element_type};
use crate::rank::Rank;
use crate::rma::{CopyDestination, CopySource};
use crate::segment::Window;
use crate::types::exact_sum::{ExactAccumulator, TERMS_PER_BLOCK};
use crate::types::plain::{Number, NumberClass, Plain, create_zeroed, from_word, to_word};
use crate::types::transfer_shape::TransferShape;
use crate::util::simd::run_vectorised;

/// The size of the chunks in which a part in host memory is read. A chunk stays in the L1 cache.
const HOST_CHUNK_BYTES: usize = 8 << 10;
/// The size of the chunks in which a part in GPU memory is read.
const GPU_CHUNK_BYTES: usize = 4 << 20;
/// The number of independent accumulators in `reduce_chunk`, a power of two.
const LANE_COUNT: usize = 64;

/// This rank's elements of `window`: the source side of `shape`, starting at `byte_offset` in the local region.
pub struct LocalPart<'a> {
    pub window: &'a Window,
    pub byte_offset: usize,
    pub shape: TransferShape,
}

/// Combines the terms in independent lanes, so that the loops vectorise whatever the operator's latency. A lane is one
/// accumulator. Returns `None` if `chunk` is empty.
#[inline(always)]
fn reduce_chunk<E: Copy, T: Copy>(chunk: &[E], term: &impl Fn(E) -> T, operator: &impl Fn(T, T) -> T) -> Option<T> {
    let (rows, remainder) = chunk.as_chunks::<LANE_COUNT>();
    let Some((first_row, rows)) = rows.split_first() else {
        return remainder.iter().copied().map(term).reduce(operator);
    };
    let mut lanes = first_row.map(term);
    for row in rows {
        for (lane, &element) in lanes.iter_mut().zip(row) {
            *lane = operator(*lane, term(element));
        }
    }
    for (lane, &element) in lanes.iter_mut().zip(remainder) {
        *lane = operator(*lane, term(element));
    }
    for level in (0..LANE_COUNT.ilog2()).rev() {
        let (low, high) = lanes.split_at_mut(1 << level);
        for (lane, other) in low.iter_mut().zip(high) {
            *lane = operator(*lane, *other);
        }
    }
    Some(lanes[0])
}

/// Applies `operator` if there are two operands, and otherwise returns the one that is present, if any.
#[inline(always)]
fn combine_optional<T>(left: Option<T>, right: Option<T>, operator: impl Fn(T, T) -> T) -> Option<T> {
    match (left, right) {
        (Some(left), Some(right)) => Some(operator(left, right)),
        (only, None) | (None, only) => only,
    }
}

/// Encodes an optional number as plain data for a reduction over the ranks: a presence flag, and the number's bits.
fn encode_optional<T: Number>(value: Option<T>) -> [u64; 2] {
    value.map_or([0, 0], |value| [1, to_word(value)])
}

fn decode_optional<T: Number>([is_present, bits]: [u64; 2]) -> Option<T> {
    if is_present == 0 { None } else { Some(from_word(bits)) }
}

impl LocalPart<'_> {
    /// Completes every rank's writes, and then calls `visit` with a copy of each chunk of the elements. Collective.
    #[track_caller]
    fn for_each_chunk<T: Plain>(&self, rank: &Rank, call: CollectiveCall, mut visit: impl FnMut(&[T])) {
        rank.run_window_barrier(call, self.window);
        let span = self.window.get_local_region().as_span();
        let source = CopySource::from(span).add_offset(self.byte_offset);
        let preferred_bytes = if span.get_address().is_cpu_accessible() { HOST_CHUNK_BYTES } else { GPU_CHUNK_BYTES };
        let chunk_bytes = preferred_bytes.next_multiple_of(size_of::<T>()).min(self.shape.get_byte_count());
        let mut buffer = vec![create_zeroed::<T>(); chunk_bytes / size_of::<T>()];
        for (_, source_offset, chunk) in self.shape.split_into_chunks(chunk_bytes) {
            let (pack, _) = chunk.split_pack_unpack();
            CopyDestination::from(&mut buffer[..]).start_copy_from(source.add_offset(source_offset as usize), &pack);
            visit(&buffer[..chunk.get_byte_count() / size_of::<T>()]);
        }
    }

    /// Combines the `term` of every element on every rank with `operator`, in any order. Returns `None` if there are no
    /// elements. Collective.
    #[track_caller]
    pub fn reduce<E: Plain, T: Number>(
        &self,
        rank: &Rank,
        operator_name: &str,
        term: impl Fn(E) -> T,
        operator: impl Fn(T, T) -> T,
    ) -> Option<T> {
        let call = call!("{} of all the {} of an array or grid", operator_name, get_element_type::<T>());
        let mut local_result = None;
        self.for_each_chunk(rank, call, |chunk: &[E]| {
            let chunk_result = run_vectorised(
                #[inline(always)]
                || reduce_chunk(chunk, &term, &operator),
            );
            local_result = combine_optional(local_result, chunk_result, &operator);
        });
        let mut result = [encode_optional(local_result)];
        // The reduction is in place (`None`), and need not be in rank order (`false`).
        rank.reduce_slices(call, None, &mut result, false, |left, right| {
            encode_optional(combine_optional(decode_optional(left), decode_optional(right), &operator))
        });
        decode_optional(result[0])
    }

    /// Adds the `term` of every element on every rank. Floats are added exactly, and rounded once. Collective.
    #[track_caller]
    pub fn sum<E: Plain, T: Number>(&self, rank: &Rank, term: impl Fn(E) -> T) -> T {
        if T::CLASS != NumberClass::Float {
            return self.reduce(rank, "sum", term, T::add_wrapping).unwrap_or(create_zeroed());
        }
        let call = call!("sum of all the {} of an array or grid", get_element_type::<T>());
        // The test of the size is repeated in the closure so that it is a constant in the vectorised loop.
        let compute_f64_term = |element: E| {
            let bits = to_word(term(element));
            if size_of::<T>() == size_of::<f32>() { from_word::<f32>(bits).into() } else { from_word::<f64>(bits) }
        };
        let mut accumulator = ExactAccumulator::default();
        self.for_each_chunk(rank, call, |chunk: &[E]| {
            for block in chunk.chunks(TERMS_PER_BLOCK) {
                accumulator.add_block(block, compute_f64_term);
            }
        });
        accumulator.propagate_carries();
        rank.reduce_slices(call, None, &mut accumulator.0, false, i64::wrapping_add);
        let is_f32 = size_of::<T>() == size_of::<f32>();
        let sum = accumulator.round_to_f64(is_f32);
        from_word(if is_f32 { to_word(sum as f32) } else { to_word(sum) })
    }
}

/// Defines `sum`, `sum_by`, `min` and `max` for a type with elements `T` and a method `get_local_part`.
macro_rules! whole_reductions {
    () => {
        /// The sum of all the elements, once every rank's earlier writes are complete. Collective.
        ///
        /// Integers wrap, so add bytes with [`sum_by`](Self::sum_by). Floats are added exactly and rounded once, so
        /// the bits are the same for any rank count, layout and device.
        #[track_caller]
        pub fn sum(&self, rank: &Rank) -> T
        where
            T: Number,
        {
            self.sum_by(rank, |element| element)
        }

        /// The [`sum`](Self::sum) of `term` of each element, as in `sum_by(rank, u64::from)` or
        /// `sum_by(rank, |x| x * x)`. Collective.
        #[track_caller]
        pub fn sum_by<U: Number>(&self, rank: &Rank, term: impl Fn(T) -> U) -> U {
            self.get_local_part().sum(rank, term)
        }

        /// The minimum element, or `None` if there are no elements. It is NaN if any element is. Collective, as
        /// [`sum`](Self::sum) is.
        #[track_caller]
        pub fn min(&self, rank: &Rank) -> Option<T>
        where
            T: Number,
        {
            self.get_local_part().reduce(rank, "min", std::convert::identity, T::select_min)
        }

        /// The maximum element, or `None` if there are no elements. It is NaN if any element is. Collective, as
        /// [`sum`](Self::sum) is.
        #[track_caller]
        pub fn max(&self, rank: &Rank) -> Option<T>
        where
            T: Number,
        {
            self.get_local_part().reduce(rank, "max", std::convert::identity, T::select_max)
        }
    };
}
pub(crate) use whole_reductions;

impl<T: Shared> SharedArray<T> {
    fn get_local_part(&self) -> LocalPart<'_> {
        let window = self.window.get_typed_window();
        LocalPart { window, byte_offset: 0, shape: TransferShape::new_contiguous(window.get_local_region().size_bytes) }
    }

    whole_reductions!();
}
