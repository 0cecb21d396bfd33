//! Reads a `.npy` array into an array or a grid, in parallel, and converts its elements if necessary.
//!
//! An element may itself be an array, such as `[f32; 3]`. Its entries are called items here, and any other element is
//! a single item. The file has no notion of elements: the axes of their items are simply its last axes.
//!
//! The ranks divide the array into chunks, which are rectangular regions that are contiguous in the file.

use super::array::NpyArray;
use super::convert::{ScalarConversion, collect_conversions};
use super::dtype::Dtype;
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::rank::Rank;
use crate::store::array_contents::ArrayContents;
use crate::store::chunk_layout::{ChunkLayout, FileChunk};
use crate::store::errors::fail_invalid;
use crate::store::file_reader::FileReader;

/// How the file's bytes become elements.
enum ConversionPlan {
    /// The file has the same representation as memory.
    Identity,
    /// The scalar conversions of each item of an element, with the items in file order.
    PerItem(Vec<Vec<ScalarConversion>>),
}

/// Converts a linear index in Fortran order to the linear index of the same entry in C order.
fn convert_to_c_order(fortran_index: usize, shape: &[usize]) -> usize {
    let mut c_index = 0;
    let mut remaining_index = fortran_index;
    for &length in shape {
        c_index = c_index * length + remaining_index % length;
        remaining_index /= length;
    }
    c_index
}

impl ConversionPlan {
    /// Returns `None` if the items of `array` cannot be converted to those of `element_dtype`.
    fn new(array: &NpyArray, element_dtype: &Dtype) -> Option<Self> {
        let Dtype { shape, base } = element_dtype;
        if array.dtype.base == *base && (!array.is_fortran_order || shape.is_empty()) {
            return Some(Self::Identity);
        }
        let mut conversions_by_item = Vec::new();
        for file_index in 0..shape.iter().product() {
            let memory_index = if array.is_fortran_order { convert_to_c_order(file_index, shape) } else { file_index };
            let mut conversions = Vec::new();
            collect_conversions(
                &array.dtype.base,
                0,
                base,
                memory_index * base.compute_size_bytes(),
                &mut conversions,
            )?;
            conversions_by_item.push(conversions);
        }
        Some(Self::PerItem(conversions_by_item))
    }

    /// Whether the file can hold a value that is out of range for the type in memory.
    fn can_fail(&self) -> bool {
        match self {
            Self::Identity => false,
            Self::PerItem(conversions_by_item) => conversions_by_item.iter().flatten().any(ScalarConversion::can_fail),
        }
    }
}

/// Reads chunks of one array from a file, in their in-memory representation.
struct ChunkReader<'a> {
    array: &'a NpyArray,
    reader: &'a FileReader,
    plan: ConversionPlan,
    /// The number of elements in the whole array.
    total_element_count: usize,
    items_per_element: usize,
    file_item_bytes: usize,
    memory_element_bytes: usize,
    /// Holds the file's bytes before their conversion.
    staging_buffer: Vec<u8>,
}

impl ChunkReader<'_> {
    /// Reads the elements of `chunk` into `destination`, converting them if necessary.
    fn read_chunk(&mut self, chunk: &FileChunk, destination: &mut [u8]) -> Result<()> {
        let data_offset = self.array.data_offset;
        let ConversionPlan::PerItem(conversions_by_item) = &self.plan else {
            let offset = data_offset + chunk.element_offset * self.items_per_element * self.file_item_bytes;
            return self.reader.read_at(offset, destination);
        };
        // In C order, the file is one block in which the items of an element are adjacent. In Fortran order, it has
        // one block for each item index.
        let items_per_block = if self.array.is_fortran_order { 1 } else { self.items_per_element.max(1) };
        let file_stride = items_per_block * self.file_item_bytes;
        self.staging_buffer.resize(chunk.element_count * file_stride, 0);
        for (block_index, block_conversions) in conversions_by_item.chunks(items_per_block).enumerate() {
            let offset = data_offset + (block_index * self.total_element_count + chunk.element_offset) * file_stride;
            self.reader.read_at(offset, &mut self.staging_buffer)?;
            for (item_index, item_conversions) in block_conversions.iter().enumerate() {
                for conversion in item_conversions {
                    let source = &self.staging_buffer[item_index * self.file_item_bytes..];
                    conversion.convert_elements(source, file_stride, destination, self.memory_element_bytes)?;
                }
            }
        }
        Ok(())
    }
}

impl NpyArray {
    /// Reads the array into `contents`. Collective.
    ///
    /// `contents` is unchanged if the shapes differ, or if a type or a value cannot be converted.
    pub fn read_contents(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        reader: &FileReader,
        contents: &ArrayContents,
    ) -> Result<()> {
        // Only the type is compared, so the file offset 0 is arbitrary.
        let expected = Self::from_contents(contents, 0)?;
        let plan = match ConversionPlan::new(self, &contents.element_dtype) {
            Some(plan) if self.dtype.shape == expected.dtype.shape => plan,
            _ => {
                return fail_invalid(format_args!(
                    "it holds {}, which cannot be converted to {}",
                    self.describe_type(),
                    expected.describe_type()
                ));
            }
        };
        let items_per_element = contents.element_dtype.shape.iter().product::<usize>();
        let file_item_bytes = self.dtype.base.compute_size_bytes();
        let memory_element_bytes = contents.element_dtype.compute_size_bytes();
        let max_element_bytes = memory_element_bytes.max(items_per_element * file_item_bytes);
        let layout = ChunkLayout::new(&contents.shape, max_element_bytes, self.is_fortran_order);
        let iter_assigned_chunks =
            || reader.assignment.get_chunk_range(layout.count_chunks()).map(|index| layout.get_chunk(index));
        let mut chunk_reader = ChunkReader {
            array: self,
            reader,
            plan,
            total_element_count: contents.count_elements(),
            items_per_element,
            file_item_bytes,
            memory_element_bytes,
            staging_buffer: Vec::new(),
        };

        if chunk_reader.plan.can_fail() {
            // A dry run finds any value that is out of range before an element is overwritten.
            let dry_run_result = iter_assigned_chunks().try_for_each(|chunk| {
                chunk_reader.read_chunk(&chunk, &mut vec![0; chunk.element_count * memory_element_bytes])
            });
            rank.propagate_error(call, dry_run_result)?;
        }
        let local_result = iter_assigned_chunks()
            .try_for_each(|chunk| contents.put_chunk(&chunk, |bytes| chunk_reader.read_chunk(&chunk, bytes)));
        rank.propagate_error(call, local_result)
    }
}
