//! `TypedWindow`: a window whose parts are arrays of one element type, addressed by rank and offset.
//!
//! A window is one rank's handle to a collective allocation, and a part is one rank's share of that. A phase is a
//! collective scope in which each rank has exclusive access to its own part. A failed phase closes the window.
//!
//! Safety rule `window-aligned`: every non-empty part of a `TypedWindow<T>` is aligned for `T`. The constructor checks
//! that, so an access checks only its bounds.

use std::any::type_name;
use std::marker::PhantomData;
use std::ops::Deref;

use super::{GlobalSlice, Window};
use crate::rma::{GlobalRef, MemoryRegion};
use crate::types::plain::Plain;
use crate::util::bounds::panic_out_of_bounds;

pub struct TypedWindow<T> {
    window: Window,
    element_type: PhantomData<T>,
}

impl<T: Plain> TypedWindow<T> {
    /// Panics unless every non-empty part of `window` is aligned for `T`.
    pub fn new(window: Window) -> Self {
        for region in &window.regions {
            let is_aligned = region.size_bytes == 0 || region.base.cast::<T>().is_aligned();
            assert!(is_aligned, "the part of rank {} is misaligned for {}", region.part_index, type_name::<T>());
        }
        Self { window, element_type: PhantomData }
    }

    #[inline(always)]
    #[track_caller]
    fn get_region(&self, rank: usize) -> &MemoryRegion {
        let regions = &self.window.regions;
        assert!(rank < regions.len(), "there is no rank {rank}: there are {} ranks", regions.len());
        &regions[rank]
    }

    /// Returns the number of elements that `rank` owns. Panics if `rank` is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn get_part_length(&self, rank: usize) -> usize {
        self.get_region(rank).size_bytes / size_of::<T>()
    }

    /// Returns the element at `offset` on `rank`. Panics if either is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn get_element(&self, rank: usize, offset: usize) -> GlobalRef<'_, T> {
        if offset >= self.get_part_length(rank) {
            panic_out_of_bounds(offset, self.get_part_length(rank));
        }
        // SAFETY: `element-in-bounds`; `offset` was checked, and the part meets `window-aligned`.
        unsafe { GlobalRef::from_address(self.get_region(rank).get_address(offset * size_of::<T>())) }
    }

    /// Returns all the elements of `rank`. Panics if `rank` is out of bounds.
    #[inline]
    #[track_caller]
    pub fn get_part(&self, rank: usize) -> GlobalSlice<'_, T> {
        // SAFETY: `slice-in-bounds`; this is the whole part, which meets `window-aligned`.
        unsafe { GlobalSlice::from_address(self.get_region(rank).get_address(0), self.get_part_length(rank)) }
    }

    /// Borrows the window mutably, for a phase.
    ///
    /// # Safety
    ///
    /// The caller may close the window, but must not replace or otherwise modify it.
    pub unsafe fn get_window_mut(&mut self) -> &mut Window {
        &mut self.window
    }

    pub fn into_window(self) -> Window {
        self.window
    }
}

impl<T> Deref for TypedWindow<T> {
    type Target = Window;

    #[inline(always)]
    fn deref(&self) -> &Window {
        &self.window
    }
}
