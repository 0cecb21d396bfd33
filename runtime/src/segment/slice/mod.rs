//! `GlobalSlice`: a contiguous or strided range of elements on any ranks.
//!
//! This file defines the view, and splits it into one piece for each run of one owner. `copy_plan` turns those pieces
//! into strided copies, `transfer` executes gets and puts between the operands that `transfer_buffer` defines, and
//! `fill` writes one value to every element.
//!
//! A window is this rank's handle to a collective allocation. It has a region for each rank's part, whose route is how
//! this rank reaches that part.
//!
//! Safety rule `slice-in-bounds`: every element of a `GlobalSlice` is aligned and inside its region, so its pieces meet
//! rule `address-in-bounds`. The constructors establish that, and the other methods only narrow a slice.

mod copy_plan;
mod fill;
mod transfer;
mod transfer_buffer;

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

pub use transfer_buffer::{TransferBuffer, assert_equal_lengths};

use super::Window;
use crate::device::GpuQueue;
use crate::rma::{GlobalAddress, GlobalRef, GlobalSpan, MemoryRegion, Route};
use crate::types::distribution::{Distribution, IndexSpan, OwnerPiece};
use crate::types::plain::Plain;
use crate::util::bounds::check_range;

/// What the indices of a slice refer to.
#[derive(Clone, Copy)]
enum SliceStorage<'a> {
    /// Consecutive elements in one region, with index 0 at this address.
    SingleOwner(GlobalAddress<'a>),
    /// The global indices of an array.
    Distributed(&'a Window, &'a Distribution),
}

/// Evenly spaced elements of an array or segment, on any ranks.
#[derive(Clone, Copy)]
pub struct GlobalSlice<'a, T> {
    storage: SliceStorage<'a>,
    span: IndexSpan,
    /// The size of the storage's elements, which `span` counts. After `project_field`, a `T` is only a part of one.
    element_bytes: usize,
    /// The offset of the `T` in each of those elements, in bytes.
    field_offset: usize,
    element_type: PhantomData<T>,
}

impl<'a, T: Plain> GlobalSlice<'a, T> {
    /// The first `length` elements of `storage` must meet rule `slice-in-bounds`.
    #[inline(always)]
    unsafe fn new(storage: SliceStorage<'a>, length: usize) -> Self {
        Self {
            storage,
            span: IndexSpan { start: 0, count: length, step: 1 },
            element_bytes: size_of::<T>(),
            field_offset: 0,
            element_type: PhantomData,
        }
    }

    /// Returns `length` elements from `first_address`, which must meet rule `slice-in-bounds`.
    #[inline]
    pub(super) unsafe fn from_address(first_address: GlobalAddress<'a>, length: usize) -> Self {
        // SAFETY: `slice-in-bounds`, by the caller.
        unsafe { Self::new(SliceStorage::SingleOwner(first_address), length) }
    }

    /// Returns all the elements of `window`, which must have been allocated for `T` and `distribution`.
    #[inline]
    pub(super) unsafe fn from_window(window: &'a Window, distribution: &'a Distribution) -> Self {
        // SAFETY: `slice-in-bounds`, by the caller.
        unsafe { Self::new(SliceStorage::Distributed(window, distribution), distribution.length) }
    }

    /// Returns the first `length` elements of `span`. Panics if they do not fit or are misaligned.
    #[inline]
    pub fn from_span_prefix(span: GlobalSpan<'a>, length: usize) -> Self {
        let first_address = span.get_address();
        let max_length = span.get_byte_count().checked_div(size_of::<T>()).unwrap_or(usize::MAX);
        assert!(length <= max_length, "{length} elements exceed a span that holds {max_length}");
        assert!(
            first_address.address.cast::<T>().is_aligned() || length == 0,
            "the span is misaligned for the element type"
        );
        // SAFETY: `slice-in-bounds`; the bounds and the alignment were checked.
        unsafe { Self::from_address(first_address, length) }
    }

    pub fn len(&self) -> usize {
        self.span.count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements in `range`, counted from the start of this slice. Panics if `range` is out of range.
    #[inline]
    #[track_caller]
    pub fn range(self, range: impl RangeBounds<usize>) -> Self {
        let range = check_range(range, self.len());
        let IndexSpan { start, step, .. } = self.span;
        Self { span: IndexSpan { start: start + range.start * step, count: range.len(), step }, ..self }
    }

    /// Every `step`th element, starting with the first. Panics if `step` is 0.
    #[track_caller]
    pub fn step_by(self, step: usize) -> Self {
        assert!(step > 0, "the step must be at least 1");
        let count = self.len().div_ceil(step);
        // With at most one element the step is unused, and the product could overflow.
        let step = if count > 1 { self.span.step * step } else { 1 };
        Self { span: IndexSpan { count, step, ..self.span }, ..self }
    }

    /// Returns one field of each element. Panics unless `project` returns a part of the element that it is given.
    #[track_caller]
    pub fn project_field<F: Plain>(
        self,
        project: impl FnOnce(GlobalRef<'a, T>) -> GlobalRef<'a, F>,
    ) -> GlobalSlice<'a, F> {
        let Self { storage, span, element_bytes, mut field_offset, .. } = self;
        if let Some(first_element) = self.get_first_element() {
            let element = first_element.get_address();
            let field = project(first_element).get_address();
            let offset = field.address.addr().wrapping_sub(element.address.addr());
            let is_inside =
                std::ptr::eq(field.region, element.region) && offset.saturating_add(size_of::<F>()) <= size_of::<T>();
            assert!(is_inside, "`field` needs a part of the element that it passes");
            field_offset += offset;
        }
        GlobalSlice { storage, span, element_bytes, field_offset, element_type: PhantomData }
    }

    fn get_first_element(self) -> Option<GlobalRef<'a, T>> {
        let mut first = None;
        self.range(..self.len().min(1)).for_each_piece(|address, _| first = Some(address));
        let first = first?;
        Some(first.region.as_span().get_element_at(first.get_region_offset()))
    }

    /// Returns the address of the elements, if they are one non-empty, contiguous run in mapped memory.
    #[inline(always)]
    pub fn as_contiguous_ptr(&self) -> Option<*mut u8> {
        let IndexSpan { start, count, step } = self.span;
        if count == 0 || step != 1 || self.element_bytes != size_of::<T>() {
            return None;
        }
        let first_address = match self.storage {
            SliceStorage::SingleOwner(base) => base.add_offset(start * size_of::<T>()),
            SliceStorage::Distributed(window, distribution) => {
                let (owner, local_index) = distribution.locate(start);
                if count > distribution.get_block_remainder(owner, local_index) {
                    return None;
                }
                window.regions[owner].get_address(local_index * size_of::<T>())
            }
        };
        first_address.is_mapped().then_some(first_address.address)
    }

    /// Calls `visit` with each piece, and the address of the piece's first element.
    #[inline]
    fn for_each_piece(self, mut visit: impl FnMut(GlobalAddress<'a>, OwnerPiece)) {
        let get_byte_offset = |piece: &OwnerPiece| piece.local_start * self.element_bytes + self.field_offset;
        match self.storage {
            SliceStorage::SingleOwner(_) if self.is_empty() => {}
            SliceStorage::SingleOwner(base) => {
                let piece = OwnerPiece::from_single_row(base.region.part_index, self.span.start, 0, self.len());
                visit(base.add_offset(get_byte_offset(&piece)), piece);
            }
            SliceStorage::Distributed(window, distribution) => distribution.for_each_piece(self.span, |piece| {
                visit(window.regions[piece.owner].get_address(get_byte_offset(&piece)), piece)
            }),
        }
    }

    /// Returns one region of the slice's segment, through which callers find the worker and the GPU queue.
    pub fn get_any_region(self) -> &'a MemoryRegion {
        match self.storage {
            SliceStorage::SingleOwner(base) => base.region,
            SliceStorage::Distributed(window, _) => window.get_local_region(),
        }
    }

    /// Whether the route of every element satisfies `predicate`.
    pub fn all_routes_match(self, predicate: impl Fn(&Route) -> bool) -> bool {
        let mut is_match = true;
        self.for_each_piece(|address, _| is_match &= predicate(&address.region.route));
        is_match
    }

    /// Whether copies on `queue` can access every element.
    pub fn is_reachable_from(self, queue: &Arc<GpuQueue>) -> bool {
        self.all_routes_match(|route| match route {
            Route::Gpu(route_queue) | Route::Peer(route_queue, _) => Arc::ptr_eq(route_queue, queue),
            _ => false,
        })
    }
}
