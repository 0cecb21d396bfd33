//! `Segment`: typed shared memory that is addressed by rank and offset, like an MPI window.
//!
//! A rank's *part* is the elements that it owns. `Shared` marks the element types that shared memory can hold.

use std::any::type_name;
use std::ops::RangeBounds;

use super::element::{Element, Shared};
use super::slice::Slice;
use crate::collective::{CollectiveCall, call, get_element_type};
use crate::error::Result;
use crate::memory::Device;
use crate::rank::Rank;
use crate::segment::{TypedWindow, Window};

/// A part on every rank, each with its own length, that any rank accesses by rank and offset.
///
/// Offsets count elements; a `Segment<u8>` is raw bytes. Dropping it is local and never waits. The
/// memory is freed at the first barrier or allocation after every rank has dropped its handle.
///
/// ```
/// use farside::{Device, Segment};
///
/// farside::run(3, |rank| {
///     let lists = Segment::<u32>::new(rank, 10 + rank.id(), Device::Host)?;
///     lists.at(2, 11).fetch_add(1);
///     rank.barrier();
///     assert_eq!(lists.range(2, 10..).get(), [0, 3]);
///     Ok(())
/// })
/// .unwrap();
/// ```
#[repr(transparent)]
pub struct Segment<T = u8> {
    pub(crate) window: TypedWindow<T>,
}

impl<T: Shared> Segment<T> {
    /// Allocates `length` zeroed elements on this rank. Collective, though `length` may differ.
    ///
    /// # Errors
    ///
    /// The same on every rank, if the memory does not fit or the device is not available.
    #[track_caller]
    pub fn new(rank: &Rank, length: usize, device: Device) -> Result<Self> {
        let call = call!("allocation of a segment of {} in {}", get_element_type::<T>(), device);
        Self::with_race_detection(rank, call, rank.allocate_window::<T>(call, length, device)?)
    }

    /// Like `from_window`, and enables the race checker for the segment if the job uses it. Collective.
    pub(super) fn with_race_detection(rank: &Rank, call: CollectiveCall, window: Window) -> Result<Self> {
        rank.enable_race_detection::<T>(call, &window, |owner, offset| format!("offset {offset} on rank {owner}"))?;
        Ok(Self::from_window(window))
    }

    /// Allocates host memory for the library's own protocols, which the race checker ignores. Collective.
    #[track_caller]
    pub(crate) fn allocate_internal(rank: &Rank, length: usize) -> Result<Self> {
        let call = call!("allocation of a segment of {}", get_element_type::<T>());
        Ok(Self::from_window(rank.allocate_window::<T>(call, length, Device::Host)?))
    }

    /// Panics unless every non-empty part of `window` is aligned for `T`.
    pub(crate) fn from_window(window: Window) -> Self {
        Self { window: TypedWindow::new(window) }
    }

    #[inline(always)]
    pub(super) fn from_window_ref(window: &TypedWindow<T>) -> &Self {
        // SAFETY: `Self` is a transparent wrapper of `TypedWindow<T>`.
        unsafe { &*std::ptr::from_ref(window).cast() }
    }

    /// The number of elements that `rank` owns. Local.
    #[inline(always)]
    #[track_caller]
    pub fn len_of(&self, rank: usize) -> usize {
        self.window.get_part_length(rank)
    }

    /// The kind of memory that holds the elements. Local.
    pub fn device(&self) -> Device {
        self.window.device
    }

    /// The element at `offset` on `rank`. Panics if either is out of range. One-sided.
    #[inline(always)]
    #[track_caller]
    pub fn at(&self, rank: usize, offset: usize) -> Element<'_, T> {
        Element::from_global_ref(self.window.get_element(rank, offset))
    }

    /// The elements in `range` on `rank`. Panics if either is out of range. One-sided.
    #[inline]
    #[track_caller]
    pub fn range(&self, rank: usize, range: impl RangeBounds<usize>) -> Slice<'_, T> {
        Slice { elements: self.window.get_part(rank).range(range) }
    }

    /// Calls `body` with this rank's elements as a plain slice. Collective.
    ///
    /// This is a *phase*: it starts once every rank's earlier writes are complete, and no rank returns
    /// until `body` has returned on every rank. A panic in `body` aborts the job. GPU memory is copied to the
    /// host and back.
    #[track_caller]
    pub fn local<R>(&mut self, rank: &Rank, body: impl FnOnce(&mut [T]) -> R) -> R {
        // SAFETY: `window-aligned`; a phase modifies its window only by closing it.
        let window = unsafe { self.window.get_window_mut() };
        rank.borrow_local_part(call!("start of a phase"), window, body)
    }
}

impl<T> std::fmt::Debug for Segment<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Segment<{}> in {}", type_name::<T>(), self.window.device)
    }
}
