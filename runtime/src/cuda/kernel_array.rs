//! The host's record of an array that has been passed to a kernel.
//!
//! The proxy thread performs on the host the accesses that a kernel cannot perform itself.

use crate::segment::Window;
use crate::types::distribution::Distribution;

/// What the proxy thread needs to translate a kernel's global indices to addresses.
pub struct KernelArray<'env> {
    /// This rank's handle to the array's memory on all ranks.
    pub window: &'env Window,
    pub distribution: &'env Distribution,
    pub element_bytes: usize,
    /// Identifies the array in error messages.
    pub description: String,
}
