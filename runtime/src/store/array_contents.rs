//! A type-erased view of an array or a grid, through which the file formats transfer chunks of elements as bytes.
//!
//! A chunk is a rectangular region of the array that is contiguous in the file. `Shared` types are plain data, so any
//! bytes are a valid value.

use std::cell::RefCell;

use super::chunk_layout::FileChunk;
use super::npy::Dtype;
use crate::array::Shared;
use crate::error::Result;
use crate::segment::Window;
use crate::types::plain::{as_bytes_mut, create_zeroed};

#[derive(Clone, Copy, PartialEq)]
pub enum TransferDirection {
    /// From the array to a buffer.
    Get,
    /// From a buffer to the array.
    Put,
}

/// Consumes the bytes of a chunk after a get, or produces them before a put.
type ChunkVisitor<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;
type ChunkTransferFn<'a> = Box<dyn Fn(&FileChunk, TransferDirection, ChunkVisitor) -> Result<()> + 'a>;

pub struct ArrayContents<'a> {
    /// This rank's handle to the distributed memory that holds the elements.
    pub window: &'a Window,
    pub shape: Vec<usize>,
    pub element_dtype: Dtype,
    transfer_chunk: ChunkTransferFn<'a>,
}

impl<'a> ArrayContents<'a> {
    /// `copy_chunk` copies a chunk's elements between the array and a dense buffer.
    pub fn new<T: Shared>(
        window: &'a Window,
        shape: Vec<usize>,
        copy_chunk: impl Fn(&FileChunk, TransferDirection, &mut [T]) + 'a,
    ) -> Self {
        let buffer = RefCell::new(Vec::new());
        let transfer_chunk: ChunkTransferFn = Box::new(move |chunk, direction, visit_bytes| {
            let elements = &mut *buffer.borrow_mut();
            elements.resize(chunk.element_count, create_zeroed());
            if direction == TransferDirection::Get {
                copy_chunk(chunk, direction, elements);
            }
            visit_bytes(as_bytes_mut(elements))?;
            if direction == TransferDirection::Put {
                copy_chunk(chunk, direction, elements);
            }
            Ok(())
        });
        let element_dtype = Dtype::from_type_descriptor(&T::__get_type_descriptor());
        Self { window, shape, element_dtype, transfer_chunk }
    }

    pub fn count_elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Reads `chunk` from the array, and passes its bytes to `consume`. One-sided.
    pub fn get_chunk(&self, chunk: &FileChunk, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        (self.transfer_chunk)(chunk, TransferDirection::Get, &mut |bytes| consume(bytes))
    }

    /// Calls `fill` with a buffer for the bytes of `chunk`, and writes them to the array if it succeeds. One-sided.
    pub fn put_chunk(&self, chunk: &FileChunk, mut fill: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        (self.transfer_chunk)(chunk, TransferDirection::Put, &mut fill)
    }
}
