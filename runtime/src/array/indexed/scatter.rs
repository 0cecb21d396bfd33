//! One-sided scatters: a write or an atomic operation on the element at each index of a list.
//!
//! `ScatterEncoder` splits the list by owner, and passes the results to a sink. A general run is a range of the list
//! whose indices are not evenly spaced. An array is fully mapped if plain stores can access all of it.

use super::index_runs::RunOrder;
use super::scatter_encoder::{CombinePolicy, ScatterEncoder, ScatterSink};
use crate::array::element::Shared;
use crate::array::shared_array::SharedArray;
use crate::memory::raw_access::AtomicOp;
use crate::rma::AtomicDescriptor;
use crate::segment::indexed::{CheckedIndices, IndexTarget, OwnerOffsets, RunSplit};
use crate::types::index_list::ValueList;
use crate::types::plain::{Integer, Number, create_zeroed};

/// Passes the documentation, name, element bound and `AtomicOp` of every reducing scatter to the macro `$define`.
macro_rules! with_scatter_reductions {
    ($define:ident) => {
        $define! {
            /// Adds each of `values` to the element at its index. Integers wrap, and floats are added in no fixed order.
            scatter_add: Number = Add;
            /// Keeps the minimum of each of `values` and the element at its index, ignoring NaN.
            scatter_min: Number = Min;
            /// Keeps the maximum of each of `values` and the element at its index, ignoring NaN.
            scatter_max: Number = Max;
            /// Combines each of `values` with the element at its index, by bitwise AND.
            scatter_and: Integer = And;
            /// Combines each of `values` with the element at its index, by bitwise OR.
            scatter_or: Integer = Or;
            /// Combines each of `values` with the element at its index, by bitwise XOR.
            scatter_xor: Integer = Xor;
        }
    };
}
pub(super) use with_scatter_reductions;

macro_rules! define_one_sided_reductions {
    ($($(#[$doc:meta])* $name:ident: $bound:ident = $op:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// One-sided, and atomic for each element. It panics as [`scatter`](Self::scatter) does.
        #[track_caller]
        pub fn $name(&self, indices: &[usize], values: &[T])
        where
            T: $bound,
        {
            const OP: usize = AtomicOp::$op as usize;
            let policy = CombinePolicy::for_reduction::<OP>();
            let atomic = AtomicDescriptor::new(AtomicOp::$op, create_zeroed::<T>());
            self.scatter_one_sided(indices, values, policy, Some(atomic), |target, indices, values| {
                target.accumulate_mapped::<OP>(indices, values)
            })
        }
    )*};
}

/// Issues each list as a request: a write, or else the `atomic` operation.
struct OneSidedSink<'a, T> {
    target: IndexTarget<'a, T>,
    atomic: Option<AtomicDescriptor>,
}

impl<T: Shared> ScatterSink<T> for OneSidedSink<'_, T> {
    fn is_remote(&self, owner: usize) -> bool {
        self.target.is_remote(owner)
    }

    fn submit_list(&mut self, offsets: OwnerOffsets, values: ValueList) {
        self.target.write_values(offsets, values, self.atomic);
    }
}

impl<T: Shared> SharedArray<T> {
    /// Writes each of `values` to the element at its index. If an index is repeated, its last value wins. One-sided.
    ///
    /// # Panics
    ///
    /// Before anything is written, if an index is out of range or the lengths differ.
    #[track_caller]
    pub fn scatter(&self, indices: &[usize], values: &[T]) {
        let policy = CombinePolicy { is_ordered: true, merge: Some(|values| values[values.len() - 1]) };
        self.scatter_one_sided(indices, values, policy, None, IndexTarget::scatter_mapped)
    }

    with_scatter_reductions!(define_one_sided_reductions);

    /// `scatter_mapped` performs the same operation as `atomic`, on the general runs of a fully mapped array.
    #[inline(always)]
    #[track_caller]
    fn scatter_one_sided<'a>(
        &'a self,
        indices: &[usize],
        values: &[T],
        policy: CombinePolicy<T>,
        atomic: Option<AtomicDescriptor>,
        scatter_mapped: impl Fn(&IndexTarget<'a, T>, CheckedIndices, &[T]),
    ) {
        let runs = self.check_indices(indices, values.len());
        let target = IndexTarget::from_window(&self.window);
        // An ordered scatter cannot defer a run, because a later run may have to overwrite its elements.
        let order =
            if policy.is_ordered || target.is_fully_mapped() { RunOrder::ListOrder } else { RunOrder::OwnRunsLast };
        let mut encoder = ScatterEncoder::new(runs.indices, values, policy, OneSidedSink { target, atomic });
        for run in runs.iter(encoder.max_batch_length, RunSplit::OneAxis, order) {
            if run.affine.is_none() && target.is_fully_mapped() {
                encoder.output.patterns.record_run(None, run.list_range.len());
                scatter_mapped(&target, runs.indices.slice(run.list_range.clone()), &values[run.list_range]);
            } else {
                encoder.push_run(run);
            }
        }
        encoder.flush();
        self.pattern_counters.add(encoder.output.patterns);
    }
}
