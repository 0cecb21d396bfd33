//! The public calls that save and load one array or grid as a `.npy` file.
//!
//! Such a file holds a single array, so the file offset passed to `NpyArray` is always 0.

use std::path::Path;

use super::array::NpyArray;
use crate::array::{Shared, SharedArray};
use crate::collective::call;
use crate::error::Result;
use crate::grid::Grid;
use crate::rank::Rank;
use crate::store::errors::with_path_context;
use crate::store::file_reader::FileReader;
use crate::store::output::Output;
use crate::store::stored::Stored;

/// Reads the shape of the array in a `.npy` file, so that you can allocate an array or a grid for it. Collective.
///
/// # Errors
///
/// If the file is not a complete `.npy` file of numbers or structs.
#[track_caller]
pub fn shape(rank: &Rank, path: impl AsRef<Path>) -> Result<Vec<usize>> {
    let path = path.as_ref();
    let call = call!("reading of the shape of {:?}", path);
    with_path_context("read", path, || {
        let reader = FileReader::open(rank, call, path)?;
        Ok(NpyArray::read_header(rank, call, &reader, 0)?.dtype.shape)
    })
}

impl Output {
    /// Reserves the disk space that [`save`](Self::save) needs for `array`. Collective.
    ///
    /// # Errors
    ///
    /// As for [`reserve_space`](Self::reserve_space).
    #[track_caller]
    pub fn reserve_space_for(&self, rank: &Rank, array: &dyn Stored) -> Result<()> {
        let npy_array = with_path_context("write", self.path(), || NpyArray::from_contents(&array.get_contents(), 0))?;
        self.reserve_space(rank, npy_array.get_end_offset())
    }

    /// Writes an array or a grid as a `.npy` file, once every rank's earlier writes are complete. Collective.
    ///
    /// # Errors
    ///
    /// If the disk fails or is full. The previous file is then unchanged.
    #[track_caller]
    pub fn save(&self, rank: &Rank, array: &dyn Stored) -> Result<()> {
        let call = call!("saving of {:?}", self.path());
        let contents = array.get_contents();
        self.owner.assert_matches_rank(rank);
        rank.run_window_barrier(call, contents.window);
        let npy_array = with_path_context("write", self.path(), || NpyArray::from_contents(&contents, 0))?;
        self.write_collectively(rank, call, npy_array.get_end_offset(), |writer| {
            // `false` skips the checksum of the data, which a `.npy` file does not store.
            npy_array.write_contents(rank, call, writer, &contents, false)?;
            Ok(())
        })
    }
}

#[track_caller]
fn load_npy(rank: &Rank, path: &Path, array: &dyn Stored) -> Result<()> {
    let call = call!("loading of {:?}", path);
    let contents = array.get_contents();
    rank.run_window_barrier(call, contents.window);
    with_path_context("read", path, || {
        let reader = FileReader::open(rank, call, path)?;
        let npy_array = NpyArray::read_header(rank, call, &reader, 0)?;
        npy_array.read_contents(rank, call, &reader, &contents)
    })
}

macro_rules! define_save_and_load {
    () => {
        /// Writes a `.npy` file, once every rank's earlier writes are complete. Collective.
        ///
        /// A struct is saved as a structured type. If an element is itself an array, its axes come last.
        ///
        /// # Errors
        ///
        /// The same on every rank, if the file cannot be written. The previous file is then unchanged.
        #[track_caller]
        pub fn save(&self, rank: &Rank, path: impl AsRef<Path>) -> Result<()> {
            Output::new(rank, path)?.save(rank, self)
        }

        /// Sets every element from a `.npy` file of the same [shape](crate::store::shape). Collective.
        ///
        /// The file may have C or Fortran order, either byte order, and a struct's fields in any order. A number that
        /// is loaded as a float is rounded to the nearest one, and must be within that type's range. An integer can be
        /// loaded as any integer type that can represent its value.
        ///
        /// # Errors
        ///
        /// The same on every rank, if the file cannot be read, or if its shape, type or values are incompatible. The
        /// elements are then unchanged, unless the disk failed during the read.
        #[track_caller]
        pub fn load(&self, rank: &Rank, path: impl AsRef<Path>) -> Result<()> {
            load_npy(rank, path.as_ref(), self)
        }
    };
}

impl<T: Shared> SharedArray<T> {
    define_save_and_load!();
}

impl<T: Shared, const D: usize> Grid<T, D> {
    define_save_and_load!();
}
