//! The interface that every transport implements: a reliable, ordered byte stream to one peer.

use std::io;

/// An address and a length in bytes. The memory may be shared, so it is never viewed as a slice.
#[derive(Clone, Copy)]
pub struct RawBuffer(pub *mut u8, pub usize);

impl RawBuffer {
    pub const EMPTY: Self = Self(std::ptr::dangling_mut(), 0);

    /// The result may only be read.
    #[inline]
    pub fn from_slice(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr().cast_mut(), bytes.len())
    }

    #[inline]
    pub fn from_mut_slice(bytes: &mut [u8]) -> Self {
        Self(bytes.as_mut_ptr(), bytes.len())
    }

    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.0
    }

    #[inline]
    pub fn len(self) -> usize {
        self.1
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.1 == 0
    }

    /// Returns the buffer without its first `byte_count` bytes.
    #[inline]
    pub fn skip_bytes(self, byte_count: usize) -> Self {
        Self(self.0.wrapping_add(byte_count), self.1 - byte_count)
    }

    /// Returns the buffer's first `max_bytes` bytes, or the whole buffer if it is shorter.
    #[inline]
    pub fn take_bytes(self, max_bytes: usize) -> Self {
        Self(self.0, self.1.min(max_bytes))
    }
}

/// A non-blocking byte stream. Both calls treat `buffers` as one sequence of bytes, like `writev` and `readv`.
pub trait Channel: Send {
    /// Returns the number of bytes accepted, which is 0 if the channel is full.
    ///
    /// # Safety
    /// `buffers` must be readable during the call (rule `network-buffer-lifetime`).
    unsafe fn send(&mut self, buffers: [RawBuffer; 2]) -> io::Result<usize>;

    /// Returns the number of bytes received, which is 0 if none are available.
    ///
    /// # Safety
    /// `buffers` must be writable during the call (rule `network-buffer-lifetime`).
    unsafe fn receive(&mut self, buffers: [RawBuffer; 2]) -> io::Result<usize>;
}
