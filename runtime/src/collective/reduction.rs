//! All-reduce of numbers and of slices.
//!
//! A *term* is one rank's input. A *node* is the ranks that share memory, and its *leader* is its first rank. The
//! *checked barrier* starts every collective: it verifies that all ranks make the same call, and reduces one `u64` word
//! from each.

use super::algorithm::{self, ReduceAlgorithm, ReduceParameters};
use super::call::CollectiveCall;
use super::combine::{CombineFn, combine_bytes, combine_slices};
use super::context::CollectiveContext;
use super::eager::PayloadMerge;
use crate::memory::raw_access::copy_slice;
use crate::types::plain::{Number, Plain, as_bytes, as_bytes_mut, from_word, to_word};
use crate::util::simd::run_vectorised;

impl CollectiveContext {
    /// Reduces every rank's `value` as the word of one checked barrier.
    #[inline]
    pub fn all_reduce_number<T: Number>(&self, call: CollectiveCall, value: T, operator: impl Fn(T, T) -> T) -> T {
        self.record_payload(call, size_of::<T>());
        let combine = |earlier, later| to_word(operator(from_word(earlier), from_word(later)));
        from_word(self.all_reduce_word(call, to_word(value), combine).word)
    }

    /// Reduces every rank's `terms` element by element into every rank's `results`. If `terms` is `None`, `results`
    /// holds the terms, as with `MPI_IN_PLACE`.
    ///
    /// If `is_ordered`, terms are combined in rank order. Otherwise each node's terms are combined first, even if its
    /// ranks are not consecutive.
    pub fn reduce_slices<T: Plain>(
        &self,
        call: CollectiveCall,
        terms: Option<&[T]>,
        results: &mut [T],
        is_ordered: bool,
        operator: impl Fn(T, T) -> T,
    ) {
        let combine: CombineFn<T> = &|results, earlier, later| {
            self.forbid_collectives(&"inside a reduction's operator", || {
                run_vectorised(
                    #[inline(always)]
                    || combine_slices(results, earlier, later, &operator),
                )
            })
        };
        let parameters = ReduceParameters {
            element_bytes: size_of::<T>(),
            element_alignment: align_of::<T>(),
            element_count: results.len(),
            is_ordered,
        };
        match algorithm::select_reduce(self.communicator.shape, parameters) {
            ReduceAlgorithm::BarrierOnly => {
                if let Some(terms) = terms {
                    copy_slice(results, terms);
                }
                self.run_checked_barrier(call);
            }
            ReduceAlgorithm::AllGather => self.reduce_by_all_gather(call, terms, results, combine),
            ReduceAlgorithm::Eager => self.reduce_eagerly(call, terms, results, combine),
            ReduceAlgorithm::Hierarchical => self.reduce_hierarchically(call, terms, results, combine),
        }
    }

    fn reduce_by_all_gather<T: Plain>(
        &self,
        call: CollectiveCall,
        terms: Option<&[T]>,
        results: &mut [T],
        combine: CombineFn<T>,
    ) {
        if let Some(terms) = terms {
            copy_slice(results, terms);
        }
        let chunk_length = algorithm::compute_gathered_reduce_chunk_length(self.communicator.shape, size_of::<T>());
        for chunk in results.chunks_mut(chunk_length) {
            let terms_by_rank = self.all_gather_checked(call, chunk);
            copy_slice(chunk, &terms_by_rank[0]);
            for later in &terms_by_rank[1..] {
                combine(chunk, None, Some(later));
            }
        }
    }

    fn reduce_eagerly<T: Plain>(
        &self,
        call: CollectiveCall,
        terms: Option<&[T]>,
        results: &mut [T],
        combine: CombineFn<T>,
    ) {
        self.record_payload(call, size_of_val(results));
        let merge = PayloadMerge::Combine(&|earlier, later| combine_bytes(earlier, later, combine));
        self.run_eager_collective(call, terms.map(as_bytes), as_bytes_mut(results), merge);
    }

    fn reduce_hierarchically<T: Plain>(
        &self,
        call: CollectiveCall,
        mut terms: Option<&[T]>,
        results: &mut [T],
        combine: CombineFn<T>,
    ) {
        self.record_payload(call, size_of_val(results));
        let communicator = &*self.communicator;
        let mut intranode = self.begin_intranode_collective(call);
        if communicator.get_local_rank_count() > 1 {
            // The node's partial result, in `results`, becomes the term of the internode reduction.
            intranode.reduce_slices(terms.take(), results, combine);
        }
        if !communicator.spans_nodes {
            return;
        }
        let chunk_length = algorithm::compute_internode_reduce_chunk_length(communicator.shape, size_of::<T>());
        for (chunk_index, chunk) in results.chunks_mut(chunk_length).enumerate() {
            let chunk_terms = terms.map(|terms| &terms[chunk_index * chunk_length..][..chunk.len()]);
            communicator.reduce_internode(chunk_terms, chunk, combine);
            // Only the leader, local rank 0, has the result.
            intranode.broadcast_bytes(0, as_bytes_mut(chunk));
        }
    }
}
