//! `Saved`: verifies the arrays of an open checkpoint, and loads them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::discovery::CheckpointFile;
use super::format::{BoundaryEntry, CHECKSUM_BYTES, fail_corrupt};
use super::named_arrays::{collect_checked_contents, list_array_names};
use crate::collective::{CollectiveCall, call};
use crate::error::{ErrorKind, Result};
use crate::rank::Rank;
use crate::store::array_contents::ArrayContents;
use crate::store::errors::{fail_invalid, with_path_context};
use crate::store::file_owner::FileOwner;
use crate::store::file_reader::FileReader;
use crate::store::npy::NpyArray;
use crate::store::stored::Stored;

/// A checkpoint whose arrays are not yet [loaded](Self::load), so that its state can determine their sizes.
pub struct Saved<S> {
    /// The step that was passed to `Checkpoints::save`.
    pub step: usize,
    /// The state that was passed to `Checkpoints::save`.
    pub state: S,
    pub(super) path: PathBuf,
    pub(super) file: CheckpointFile,
    pub(super) owner: FileOwner,
}

impl<S> Saved<S> {
    /// Fills `arrays`, which must have the saved names, shapes and types, in any order. Collective.
    ///
    /// A grid also receives its saved boundary cells, which are beyond its fixed (non-periodic) edges, up to the depth
    /// of its halo.
    ///
    /// # Errors
    ///
    /// If a name, shape or type differs, or if the file is damaged. All checks precede the first change to an element.
    #[track_caller]
    pub fn load(&self, rank: &Rank, arrays: &[(&str, &dyn Stored)]) -> Result<()> {
        let array_names = list_array_names(arrays);
        let call = call!("loading of {:?} from {:?}", array_names, self.path);
        self.owner.assert_matches_rank(rank);
        let contents_result = collect_checked_contents(rank, call, arrays);
        with_path_context("resume from", &self.path, || {
            let array_contents = contents_result?;
            let saved_names = &self.file.header.index.arrays;
            if BTreeSet::from_iter(saved_names) != BTreeSet::from_iter(&array_names) {
                return fail_invalid(format_args!("it has the arrays {saved_names:?}, expected {array_names:?}"));
            }
            load_arrays(rank, call, &self.file, arrays, &array_contents)
        })
    }
}

/// Verifies all arrays and boundaries in `file`, and then reads them into `arrays`. Collective.
fn load_arrays(
    rank: &Rank,
    call: CollectiveCall,
    file: &CheckpointFile,
    arrays: &[(&str, &dyn Stored)],
    array_contents: &[ArrayContents],
) -> Result<()> {
    let CheckpointFile { reader, header } = file;
    let find_array_index = |saved_name: &str| match arrays.iter().position(|&(name, _)| name == saved_name) {
        Some(index) => Ok(index),
        None => fail_corrupt(format_args!("it has the boundary of {saved_name:?}, but not that array")),
    };
    let mut offset = header.size_bytes;
    let mut verified_arrays = Vec::new();
    for name in &header.index.arrays {
        let npy_array = verify_array(rank, call, reader, name, &mut offset)?;
        let contents = &array_contents[find_array_index(name)?];
        check_same_type(name, &npy_array, contents)?;
        verified_arrays.push((npy_array, contents));
    }
    let mut verified_boundaries = Vec::new();
    for BoundaryEntry { array: name, depth } in &header.index.boundaries {
        let npy_array = verify_array(rank, call, reader, name, &mut offset)?;
        let (_, array) = arrays[find_array_index(name)?];
        if let Some(boundary) = array.allocate_boundary(rank, call, depth)? {
            check_same_type(name, &npy_array, &boundary.get_contents())?;
            verified_boundaries.push((npy_array, boundary));
        }
    }
    if offset != reader.size_bytes {
        return fail_corrupt(format_args!("it has {} bytes, expected {offset}", reader.size_bytes));
    }

    for (npy_array, contents) in verified_arrays {
        npy_array.read_contents(rank, call, reader, contents)?;
    }
    for (npy_array, boundary) in verified_boundaries {
        npy_array.read_contents(rank, call, reader, &boundary.get_contents())?;
        boundary.copy_to_grid();
    }
    Ok(())
}

/// Checks the array at `offset` against the checksum that follows it, and advances `offset` past both. Collective.
fn verify_array(
    rank: &Rank,
    call: CollectiveCall,
    reader: &FileReader,
    name: &str,
    offset: &mut usize,
) -> Result<NpyArray> {
    let npy_array = match NpyArray::read_header(rank, call, reader, *offset) {
        Ok(npy_array) => npy_array,
        Err(error) if error.kind() == ErrorKind::System => return Err(error),
        Err(_) => return fail_corrupt(format_args!("the array {name:?} is truncated or has an invalid header")),
    };
    let stored_checksum = reader.read_and_broadcast(rank, call, npy_array.get_end_offset(), CHECKSUM_BYTES)?;
    if stored_checksum != npy_array.compute_checksum(rank, call, reader)?.to_le_bytes() {
        return fail_corrupt(format_args!("the array {name:?} does not match its checksum"));
    }
    *offset = npy_array.get_end_offset() + CHECKSUM_BYTES;
    Ok(npy_array)
}

fn check_same_type(name: &str, saved_array: &NpyArray, contents: &ArrayContents) -> Result<()> {
    // Only the type is compared, so the file offset 0 is arbitrary.
    let expected = NpyArray::from_contents(contents, 0)?;
    if expected.dtype != saved_array.dtype {
        return fail_invalid(format_args!(
            "its array {name:?} is {}, expected {}",
            saved_array.describe_type(),
            expected.describe_type()
        ));
    }
    Ok(())
}
