//! `SharedArray`: an array with one global index space, whose elements are distributed over the ranks.
//!
//! A rank's *part* is the elements that it owns, and its *window* is its handle to the memory. A phase is a collective
//! scope in which each rank has exclusive access to its own part.

use std::any::type_name;
use std::ops::RangeBounds;

use super::element::{Element, Shared};
use super::indexed::patterns::PatternCounters;
use super::segment::Segment;
use super::slice::Slice;
use crate::collective::{CollectiveCall, call, get_element_type};
use crate::error::{ErrorKind, Result};
use crate::memory::Device;
use crate::rank::Rank;
use crate::segment::{DistributedWindow, Window};
use crate::types::distribution::{Distribution, IndexSpan, Layout};
use crate::util::bounds::check_range;

/// An array whose elements are distributed over the ranks. Create one with [`shared!`](crate::shared).
///
/// A rank has one handle, which its worker threads may share. Dropping it is local and never waits.
/// The memory is freed at the first barrier or allocation after every rank has dropped its handle.
pub struct SharedArray<T> {
    pub(super) window: DistributedWindow<T>,
    /// Boxed, so that loops can keep the other fields in registers.
    pub(crate) pattern_counters: Box<PatternCounters>,
}

impl<T: Shared> SharedArray<T> {
    /// Allocates `length` zeroed elements. Collective.
    ///
    /// # Errors
    ///
    /// The same on every rank, if the memory does not fit or the device is not available.
    #[track_caller]
    pub fn new(rank: &Rank, length: usize, layout: Layout, device: Device) -> Result<Self> {
        let call = call!("allocation of [{}; {}], {}, in {}", get_element_type::<T>(), length, layout, device);
        Self::allocate(rank, call, length, layout, device)
    }

    /// Like `new`, as a step of the collective `call`.
    pub(crate) fn allocate(
        rank: &Rank,
        call: CollectiveCall,
        length: usize,
        layout: Layout,
        device: Device,
    ) -> Result<Self> {
        if layout == Layout::Cyclic(0) {
            rank.run_checked_barrier(call);
            return Err(
                ErrorKind::Invalid.with_message("invalid layout cyclic(0): the block length must be at least 1")
            );
        }
        let distribution = Distribution::new(length, rank.count(), layout);
        let window = rank.allocate_window::<T>(call, distribution.get_local_length(rank.id()), device)?;
        let window = DistributedWindow::new(window, length, layout);
        rank.enable_race_detection::<T>(call, window.get_typed_window(), move |owner, local_index| {
            format!("index {}", distribution.get_global_index(owner, local_index))
        })?;
        Ok(Self { window, pattern_counters: Box::default() })
    }

    /// The total number of elements on all ranks. Local.
    #[inline]
    pub fn len(&self) -> usize {
        self.window.get_distribution().length
    }

    /// Whether there are no elements. Local.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements, addressed by rank and offset in that rank's part. Local.
    pub fn segment(&self) -> &Segment<T> {
        Segment::from_window_ref(self.window.get_typed_window())
    }

    /// The rank that owns the element at `index`. Panics if `index` is out of range. Local.
    #[inline]
    #[track_caller]
    pub fn owner(&self, index: usize) -> usize {
        self.at(index).owner()
    }

    /// The owner of the element at `index`, and its offset in that rank's part. Panics if `index` is out of range.
    /// Local.
    #[track_caller]
    pub fn locate(&self, index: usize) -> (usize, usize) {
        self.window.assert_in_bounds(index);
        self.window.get_distribution().locate(index)
    }

    /// The global indices of this rank's elements, in the order of the slice of [`local`](Self::local). Local.
    pub fn local_indices(&self) -> impl ExactSizeIterator<Item = usize> + use<T> {
        self.window.get_distribution().iter_global_indices(self.segment().window.local_index)
    }

    /// The element at `index`. Panics if `index` is out of range. One-sided.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, index: usize) -> Element<'_, T> {
        Element::from_global_ref(self.window.get_element(index))
    }

    /// The elements in `range`, on any ranks. Panics if `range` is out of range. One-sided.
    #[inline]
    #[track_caller]
    pub fn range(&self, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        Slice { elements: self.window.as_slice().range(range) }
    }

    pub(crate) fn get_window_and_distribution(&self) -> (&Window, &Distribution) {
        (self.window.get_typed_window(), self.window.get_distribution())
    }

    /// Calls `body` with this rank's elements as a plain slice, in a phase. Collective.
    /// See [`Segment::local`].
    #[track_caller]
    pub fn local<R>(&mut self, rank: &Rank, body: impl FnOnce(&mut [T]) -> R) -> R {
        self.borrow_local_part(rank, call!("start of a phase"), body)
    }

    /// Like `local`, as the collective `call`.
    #[track_caller]
    pub(super) fn borrow_local_part<R>(
        &mut self,
        rank: &Rank,
        call: CollectiveCall,
        body: impl FnOnce(&mut [T]) -> R,
    ) -> R {
        // SAFETY: `window-matches-distribution`; a phase modifies its window only by closing it.
        let window = unsafe { self.window.get_window_mut() };
        rank.borrow_local_part(call, window, body)
    }

    /// Calls `body` with each index in `range` and its element, on the rank that owns it, as `upc_forall` does.
    /// Collective.
    ///
    /// This is a [phase](Segment::local), in which `body` can use other arrays. Panics if `range` is out of range.
    #[track_caller]
    pub fn forall(&mut self, rank: &Rank, range: impl RangeBounds<usize>, mut body: impl FnMut(usize, &mut T)) {
        let range = check_range(range, self.len());
        let distribution = *self.window.get_distribution();
        self.local(rank, |part| {
            for (local_start, IndexSpan { start, count, step }) in distribution.iter_local_spans(rank.id(), range) {
                for (position, element) in part[local_start..][..count].iter_mut().enumerate() {
                    body(start + position * step, element);
                }
            }
        })
    }

    /// Sets the element at each `index` to `compute_value(index)`. Collective.
    #[track_caller]
    pub fn fill(&mut self, rank: &Rank, compute_value: impl Fn(usize) -> T) {
        self.forall(rank, .., |index, element| *element = compute_value(index))
    }
}

impl<T> std::fmt::Debug for SharedArray<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let length = self.window.get_distribution().length;
        write!(f, "SharedArray<{}> of {length} in {}", type_name::<T>(), self.window.get_typed_window().device)
    }
}
