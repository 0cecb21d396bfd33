//! `DistributedWindow`: a typed window with one global index space, which a `Distribution` maps to its parts.
//!
//! A window is one rank's handle to a collective allocation, and a part is one rank's share of that. A phase is a
//! collective scope in which each rank has exclusive access to its own part. A failed phase closes the window.
//!
//! Safety rule `window-matches-distribution`: the window has one part for each rank of the distribution, which holds
//! exactly the elements that the distribution assigns to that rank. The constructor checks that, so an access checks
//! only its global index.

use super::{GlobalSlice, TypedWindow, Window};
use crate::rma::GlobalRef;
use crate::types::distribution::{Distribution, Layout};
use crate::types::plain::Plain;
use crate::util::bounds::panic_out_of_bounds;

pub struct DistributedWindow<T> {
    window: TypedWindow<T>,
    distribution: Distribution,
    is_fully_mapped: bool,
}

impl<T> DistributedWindow<T> {
    #[inline(always)]
    pub fn get_typed_window(&self) -> &TypedWindow<T> {
        &self.window
    }

    #[inline(always)]
    pub fn get_distribution(&self) -> &Distribution {
        &self.distribution
    }

    /// Whether every rank's part was mapped, with no observer, at construction. It stays true if the window is closed.
    #[inline(always)]
    pub(super) fn is_fully_mapped(&self) -> bool {
        self.is_fully_mapped
    }
}

impl<T: Plain> DistributedWindow<T> {
    /// Panics unless the parts of `window` are aligned for `T`, and have the sizes of `length` elements in `layout`.
    pub fn new(window: Window, length: usize, layout: Layout) -> Self {
        let distribution = Distribution::new(length, window.regions.len(), layout);
        // The unchecked accesses rely on this assertion, and not on the hash that compares the ranks' calls.
        for (owner, region) in window.regions.iter().enumerate() {
            assert_eq!(region.size_bytes, distribution.get_local_length(owner).strict_mul(size_of::<T>()));
        }
        let is_fully_mapped = window.regions.iter().all(|region| region.get_address(0).is_mapped());
        Self { window: TypedWindow::new(window), distribution, is_fully_mapped }
    }

    #[inline(always)]
    #[track_caller]
    pub fn assert_in_bounds(&self, index: usize) {
        if index >= self.distribution.length {
            panic_out_of_bounds(index, self.distribution.length);
        }
    }

    /// Returns the element at the global `index`. Panics if `index` is out of bounds.
    #[inline(always)]
    #[track_caller]
    pub fn get_element(&self, index: usize) -> GlobalRef<'_, T> {
        self.assert_in_bounds(index);
        let (owner, local_index) = self.distribution.locate(index);
        // SAFETY: `element-in-bounds`; `index` was checked, and `window-matches-distribution` holds.
        unsafe {
            let region = self.window.regions.get_unchecked(owner);
            GlobalRef::from_address(region.get_address(local_index * size_of::<T>()))
        }
    }

    /// Returns all the elements, in the order of their global indices.
    #[inline]
    pub fn as_slice(&self) -> GlobalSlice<'_, T> {
        // SAFETY: `slice-in-bounds`, by `window-matches-distribution` and `window-aligned`.
        unsafe { GlobalSlice::from_window(&self.window, &self.distribution) }
    }

    /// Borrows the window mutably, for a phase.
    ///
    /// # Safety
    ///
    /// The caller may close the window, but must not replace or otherwise modify it.
    pub unsafe fn get_window_mut(&mut self) -> &mut Window {
        // SAFETY: the caller gives the same guarantee.
        unsafe { self.window.get_window_mut() }
    }
}
