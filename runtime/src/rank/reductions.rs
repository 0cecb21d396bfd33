//! The public methods of `Rank` that reduce or scan one value from each rank.

use super::Rank;
use crate::collective::{CollectiveCall, call, get_element_type, get_operator_name};
use crate::types::plain::{Number, Plain};

impl Rank {
    /// The sum of every rank's `value`. Integers wrap on overflow. Collective.
    ///
    /// The result is bitwise identical on all ranks, and in every run with the same placement of ranks on nodes. Within
    /// a node, terms are added in rank order.
    #[inline]
    #[track_caller]
    pub fn sum<T: Number>(&self, value: T) -> T {
        self.collectives.all_reduce_number(call!("sum of {}", get_element_type::<T>()), value, T::add_wrapping)
    }

    /// The minimum of every rank's `value`, or NaN if any is NaN. Collective.
    #[inline]
    #[track_caller]
    pub fn min<T: Number>(&self, value: T) -> T {
        self.collectives.all_reduce_number(call!("min of {}", get_element_type::<T>()), value, T::select_min)
    }

    /// The maximum of every rank's `value`, or NaN if any is NaN. Collective.
    #[inline]
    #[track_caller]
    pub fn max<T: Number>(&self, value: T) -> T {
        self.collectives.all_reduce_number(call!("max of {}", get_element_type::<T>()), value, T::select_max)
    }

    /// Combines every rank's `value` with `operator`, in rank order, and returns the result on all ranks. Collective.
    ///
    /// `operator` must be associative, and need not be commutative. A panic in it ends the job.
    #[track_caller]
    pub fn all_reduce<T: Plain>(&self, value: T, operator: impl Fn(T, T) -> T) -> T {
        let operator_name = get_operator_name(&operator);
        let call = call!("all-reduce of {} by {}", get_element_type::<T>(), operator_name);
        self.reduce_in_rank_order(call, value, operator)
    }

    /// Like [`all_reduce`](Self::all_reduce), but only rank `root` gets the result. Panics if there is no such rank.
    /// Collective.
    #[track_caller]
    pub fn reduce<T: Plain>(&self, root: usize, value: T, operator: impl Fn(T, T) -> T) -> Option<T> {
        self.assert_valid_rank(root);
        let operator_name = get_operator_name(&operator);
        let call = call!("reduce of {} by {} to rank {}", get_element_type::<T>(), operator_name, root);
        let result = self.reduce_in_rank_order(call, value, operator);
        (self.id() == root).then_some(result)
    }

    /// Combines the values of the ranks up to and including this one, in rank order. Collective.
    #[track_caller]
    pub fn scan<T: Plain>(&self, value: T, operator: impl Fn(T, T) -> T) -> T {
        let operator_name = get_operator_name(&operator);
        let call = call!("scan of {} by {}", get_element_type::<T>(), operator_name);
        let lists = self.all_gather_checked(call, &[value]);
        lists[1..=self.id()].iter().fold(lists[0][0], |prefix, list| operator(prefix, list[0]))
    }

    /// Combines `start` and the values of the ranks before this one, in rank order. Collective.
    ///
    /// ```
    /// let offsets = farside::run(4, |rank| Ok(rank.exclusive_scan(10 + rank.id(), 0, |a, b| a + b))).unwrap();
    /// assert_eq!(offsets, [0, 10, 21, 33]);
    /// ```
    #[track_caller]
    pub fn exclusive_scan<T: Plain>(&self, value: T, start: T, operator: impl Fn(T, T) -> T) -> T {
        let operator_name = get_operator_name(&operator);
        let call = call!("exclusive scan of {} by {}", get_element_type::<T>(), operator_name);
        let lists = self.all_gather_checked(call, &[value]);
        lists[..self.id()].iter().fold(start, |prefix, list| operator(prefix, list[0]))
    }

    #[inline]
    fn reduce_in_rank_order<T: Plain>(&self, call: CollectiveCall, value: T, operator: impl Fn(T, T) -> T) -> T {
        let mut results = [value];
        // The reduction is in place (`None`) and ordered (`true`).
        self.collectives.reduce_slices(call, None, &mut results, true, operator);
        results[0]
    }
}
