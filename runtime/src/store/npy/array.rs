//! The header and the position of one `.npy` array. It can start at any file offset, because a checkpoint has several.

use ndarray_npy::npy::header::{Header, Layout};

use super::dtype::{BaseDtype, Dtype};
use super::header::{MAX_PREAMBLE_BYTES, normalize_header, parse_header_size};
use crate::collective::CollectiveCall;
use crate::error::{Error, Result};
use crate::rank::Rank;
use crate::store::array_contents::ArrayContents;
use crate::store::errors::fail_invalid;
use crate::store::file_reader::FileReader;

/// Limits the memory that a corrupt length field can make a rank allocate.
const MAX_HEADER_BYTES: usize = 1 << 20;

pub struct NpyArray {
    /// The header as it is stored in the file.
    pub(super) header: Vec<u8>,
    /// The file offset of the first element, which follows the header.
    pub(super) data_offset: usize,
    /// The type of the whole array, so its shape includes the array's axes.
    pub dtype: Dtype,
    pub(super) is_fortran_order: bool,
}

/// Formats `shape` as a Python tuple.
fn format_shape(shape: &[usize]) -> String {
    let lengths: Vec<_> = shape.iter().map(usize::to_string).collect();
    let trailing_comma = if shape.len() == 1 { "," } else { "" };
    format!("({}{trailing_comma})", lengths.join(", "))
}

impl NpyArray {
    /// Describes how `contents` is written at `offset`. If an element is itself an array, its axes come last.
    pub fn from_contents(contents: &ArrayContents, offset: usize) -> Result<Self> {
        let header = Header {
            type_descriptor: contents.element_dtype.base.to_descr(),
            layout: Layout::Standard,
            shape: [&contents.shape[..], &contents.element_dtype.shape].concat(),
        };
        Self::parse_header(header.to_bytes().map_err(Error::other)?, offset)
    }

    /// Parses `header`, which starts at `offset` in the file.
    fn parse_header(header: Vec<u8>, offset: usize) -> Result<Self> {
        let Some(normalized_header) = normalize_header(&header) else {
            return fail_invalid("its structs are too large, or nested too deeply");
        };
        let Header { type_descriptor, layout, shape } = match Header::from_reader(&mut &normalized_header[..]) {
            Ok(parsed_header) => parsed_header,
            Err(error) => {
                let cause = error.to_string();
                return fail_invalid(format_args!(
                    "it is truncated or not a .npy file ({cause:.200}). \
                     Save one array with numpy.save, not savez or savetxt"
                ));
            }
        };
        let Some(base) = BaseDtype::parse_descr(&type_descriptor) else {
            return fail_invalid(format_args!(
                "its elements are {type_descriptor}, not float32, float64, integers or structs of those. \
                 Convert it with .astype"
            ));
        };
        let data_offset = offset + header.len();
        Ok(Self { header, data_offset, dtype: Dtype { shape, base }, is_fortran_order: layout.is_fortran() })
    }

    /// Reads the header at `offset`, and checks that the file is long enough for the array's data. Collective.
    pub fn read_header(rank: &Rank, call: CollectiveCall, reader: &FileReader, offset: usize) -> Result<Self> {
        let preamble = reader.read_and_broadcast(rank, call, offset, MAX_PREAMBLE_BYTES)?;
        // `parse_header` reports an invalid preamble.
        let header_bytes = parse_header_size(&preamble).unwrap_or(MAX_PREAMBLE_BYTES);
        if header_bytes > MAX_HEADER_BYTES {
            return fail_invalid(format_args!(
                "its header has {header_bytes} bytes, and the limit is {MAX_HEADER_BYTES}"
            ));
        }
        let array = Self::parse_header(reader.read_and_broadcast(rank, call, offset, header_bytes)?, offset)?;
        let required_bytes = array.dtype.compute_size_bytes();
        let available_bytes = reader.size_bytes - array.data_offset;
        if required_bytes > available_bytes {
            let shape = format_shape(&array.dtype.shape);
            return fail_invalid(format_args!(
                "it is truncated: the shape {shape} needs {required_bytes} bytes of data, \
                 but there are {available_bytes}"
            ));
        }
        Ok(array)
    }

    /// Returns the file offset after the last element.
    pub fn get_end_offset(&self) -> usize {
        self.data_offset + self.dtype.compute_size_bytes()
    }

    /// Formats the shape and the element type, such as `(3, 4) of '<f8'`.
    pub fn describe_type(&self) -> String {
        format!("{} of {}", format_shape(&self.dtype.shape), self.dtype.base.to_descr())
    }
}
