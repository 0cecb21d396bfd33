//! `Slice`: a contiguous or strided range of elements on any ranks. It is the public interface of a `GlobalSlice`.

use std::ops::RangeBounds;
use std::sync::Arc;

use super::buffer::{Destination, DestinationBuffer, Source, SourceBuffer, impl_buffer_trait};
use super::element::{Element, Shared};
use super::signal::Signal;
use crate::device::GpuQueue;
use crate::rma::{CopyOperand, GlobalSpan};
use crate::segment::{GlobalSlice, TransferBuffer};
use crate::types::transfer_shape::TransferShape;

/// Evenly spaced elements of an array or segment, on any ranks.
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    pub(super) elements: GlobalSlice<'a, T>,
}

impl<'a, T: Shared> Slice<'a, T> {
    /// Returns as many elements as fit in `span`. Panics if they are misaligned.
    #[inline]
    pub(crate) fn from_span(span: GlobalSpan<'a>) -> Self {
        Self::from_span_prefix(span, span.get_byte_count() / size_of::<T>())
    }

    /// Returns the first `length` elements of `span`. Panics if they do not fit or are misaligned.
    #[inline]
    pub(super) fn from_span_prefix(span: GlobalSpan<'a>, length: usize) -> Self {
        Self { elements: GlobalSlice::from_span_prefix(span, length) }
    }

    /// The number of elements. Local.
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether there are no elements. Local.
    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// The elements in `range`, counted from the start of this slice. Panics if `range` is out of range. Local.
    #[inline]
    #[track_caller]
    pub fn range(self, range: impl RangeBounds<usize>) -> Self {
        Self { elements: self.elements.range(range) }
    }

    /// Every `step`th element, starting with the first. Panics if `step` is 0. Local.
    #[inline]
    #[track_caller]
    pub fn step_by(self, step: usize) -> Self {
        Self { elements: self.elements.step_by(step) }
    }

    /// One field of each element, as in `cells.range(..).field(|cell| cell.heat())`. Panics unless `project` returns a
    /// part of the element that it is given. Local.
    #[track_caller]
    pub fn field<F: Shared>(self, project: impl FnOnce(Element<'a, T>) -> Element<'a, F>) -> Slice<'a, F> {
        let elements = self.elements.project_field(|element| project(Element::from_global_ref(element)).address);
        Slice { elements }
    }

    /// Reads the elements into a new vector. One-sided.
    #[inline]
    #[track_caller]
    pub fn get(self) -> Vec<T> {
        self.elements.get()
    }

    /// Reads the elements into `destination`. Panics if the lengths differ. One-sided.
    #[inline]
    #[track_caller]
    pub fn get_into(self, mut destination: impl Destination<T>) {
        destination.as_buffer_mut().copy_from(TransferBuffer::Shared(self.elements));
    }

    /// Writes `source` to the elements, and returns once `source` may be reused. The source may be another slice, on
    /// any ranks and device, even one that overlaps this. Panics if the lengths differ. One-sided.
    #[inline]
    #[track_caller]
    pub fn put(self, source: impl Source<T>) {
        TransferBuffer::Shared(self.elements).copy_from(source.as_buffer());
    }

    /// Puts `source`, then raises `signal`. A thread that reads the new count also sees the elements. One-sided.
    #[inline]
    #[track_caller]
    pub fn put_signal(self, source: impl Source<T>, signal: Element<Signal>) {
        self.put(source);
        self.signal_after_writes(signal);
    }

    /// Writes `value` to every element. A value of up to 8 bytes crosses the network only once. One-sided.
    #[inline]
    #[track_caller]
    pub fn fill(self, value: T) {
        self.elements.fill(value)
    }

    /// Raises `signal`, ordered after the earlier writes to this slice.
    #[inline]
    pub(super) fn signal_after_writes(self, signal: Element<Signal>) {
        self.elements.fence_before_signal(signal.get_address());
        signal.raise();
    }

    /// See `GlobalSlice::plan_copy`.
    pub(crate) fn plan_copy(
        self,
        source: Self,
        visit: &mut impl FnMut(CopyOperand<'a>, CopyOperand<'a>, &TransferShape),
    ) -> bool {
        self.elements.plan_copy(source.elements, visit)
    }

    /// Whether copies on `queue` can access every element.
    pub(crate) fn is_reachable_from(self, queue: &Arc<GpuQueue>) -> bool {
        self.elements.is_reachable_from(queue)
    }
}

impl_buffer_trait!(SourceBuffer, as_buffer, self: &Self => TransferBuffer::Shared(self.elements);
    [] Slice<'_, T>);
impl_buffer_trait!(DestinationBuffer, as_buffer_mut, self: &mut Self => TransferBuffer::Shared(self.elements);
    [] Slice<'_, T>);

impl<'a, T: Shared, const N: usize> Element<'a, [T; N]> {
    /// The items of the array in `range`. Panics if `range` is out of range. Local.
    #[track_caller]
    pub fn range(self, range: impl RangeBounds<usize>) -> Slice<'a, T> {
        Slice::from_span_prefix(self.as_global_ref().into(), N).range(range)
    }
}
