//! Destinations for a list whose length the receiver does not know in advance.

use crate::memory::scratch::ScratchBuffer;
use crate::memory::{huge_page_vec, raw_access};
use crate::types::plain::Plain;

pub(crate) trait ReceiveBuffer: Default {
    /// Appends `chunk`, which starts at byte `offset` of a list of `total_bytes`. Chunks arrive in order, and can end
    /// inside an element.
    fn append_chunk(&mut self, total_bytes: usize, offset: usize, chunk: &[u8]);
    /// Takes a list that has arrived in one piece.
    fn from_scratch(list: ScratchBuffer) -> Self;
    fn is_empty(&self) -> bool;
}

impl<T: Plain> ReceiveBuffer for Vec<T> {
    fn append_chunk(&mut self, total_bytes: usize, offset: usize, chunk: &[u8]) {
        const { assert!(size_of::<T>() > 0, "the element type of a list must not be zero-sized") };
        if chunk.is_empty() {
            return;
        }
        if offset == 0 {
            *self = huge_page_vec::allocate_with_capacity(total_bytes / size_of::<T>());
        }
        let end_offset = offset + chunk.len();
        assert!(offset / size_of::<T>() == self.len() && end_offset <= self.capacity() * size_of::<T>());
        // SAFETY: `plain-data`; the capacity covers `end_offset`, and earlier chunks have filled the bytes before
        // `offset`.
        unsafe {
            raw_access::copy_contiguous(self.as_mut_ptr().cast::<u8>().add(offset), chunk.as_ptr(), chunk.len());
            self.set_len(end_offset / size_of::<T>());
        }
    }

    fn from_scratch(list: ScratchBuffer) -> Self {
        list.into_values()
    }

    fn is_empty(&self) -> bool {
        self.is_empty()
    }
}

impl ReceiveBuffer for ScratchBuffer {
    fn append_chunk(&mut self, total_bytes: usize, _offset: usize, chunk: &[u8]) {
        self.reserve_slice::<u8>(total_bytes);
        self.append(chunk)
    }

    fn from_scratch(list: ScratchBuffer) -> Self {
        list
    }

    fn is_empty(&self) -> bool {
        self.get_appended_bytes().is_empty()
    }
}
