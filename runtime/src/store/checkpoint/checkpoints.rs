//! `Checkpoints`: opens a checkpoint directory, and saves checkpoints in it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::directory_lock::lock_directory;
use super::discovery::{find_latest_checkpoint, open_root_checkpoint};
use super::format::{BoundaryEntry, CHECKSUM_BYTES, CheckpointIndex, encode_header};
use super::named_arrays::{collect_checked_contents, list_array_names};
use super::saved::Saved;
use super::state::{StateType, decode_state, encode_state};
use crate::collective::{CollectiveCall, call};
use crate::error::Result;
use crate::rank::Rank;
use crate::store::array_contents::ArrayContents;
use crate::store::errors::{fail_invalid, with_path_context};
use crate::store::io_assignment::run_on_root;
use crate::store::npy::NpyArray;
use crate::store::output::Output;
use crate::store::stored::Stored;
use crate::util::file::sync_directory;
use crate::util::sync::lock;

const CHECKPOINT_FILE_NAME: &str = "checkpoint.farside";

/// A directory that holds the latest checkpoint of one problem: named arrays, a step number and your own state.
///
/// If the job is killed or the disk fills at any moment, the previous checkpoint remains intact. A checkpoint can be
/// loaded on any number of ranks, into any layout and device. `docs/files.md` has an example.
#[derive(Debug)]
pub struct Checkpoints {
    path: PathBuf,
    output: Output,
    problem: String,
    /// The step of the checkpoint that this handle last found or saved.
    known_step: Mutex<Option<usize>>,
    /// The state type of the last call to `latest`.
    loaded_type: Mutex<Option<StateType>>,
    /// `None` except on rank 0.
    _directory_lock: Option<File>,
}

/// Creates `directory` and its missing ancestors, and syncs the parent of each one that it creates.
fn create_directory(directory: &Path) -> Result<()> {
    let absolute_path = std::path::absolute(directory)?;
    let missing_count = absolute_path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    std::fs::create_dir_all(directory)?;
    absolute_path.ancestors().skip(1).take(missing_count).try_for_each(sync_directory)
}

impl Checkpoints {
    /// Creates `directory` if it is missing, checks that a checkpoint can be saved in it, and locks it against other
    /// jobs until this handle is dropped. Collective.
    ///
    /// `problem` describes every parameter that must be equal for one run to resume from another, such as the size.
    ///
    /// # Errors
    ///
    /// If `directory` cannot be created, locked or written. If its checkpoint was saved for another problem, has a
    /// newer format or a damaged index, or is not a farside checkpoint. If a rank has a later checkpoint than rank 0
    /// on a node-local disk.
    #[track_caller]
    pub fn open(rank: &Rank, directory: impl AsRef<Path>, problem: impl Into<String>) -> Result<Self> {
        let directory = directory.as_ref();
        let problem = problem.into();
        let call = call!("opening of checkpoints of {:?} in {:?}", problem, directory);
        with_path_context("create the directory", directory, || {
            run_on_root(rank, call, || {
                create_directory(directory)?;
                Ok(Vec::new())
            })
        })?;
        let lock_result = if rank.id() == 0 { lock_directory(directory, rank.job.id) } else { Ok(None) };
        let directory_lock =
            with_path_context("store checkpoints in", directory, || rank.propagate_error(call, lock_result))?;
        let path = directory.join(CHECKPOINT_FILE_NAME);
        let checkpoint =
            with_path_context("resume from", &path, || find_latest_checkpoint(rank, call, &path, &problem))?;
        Ok(Self {
            output: Output::new(rank, &path)?,
            path,
            problem,
            known_step: Mutex::new(checkpoint.map(|checkpoint| checkpoint.header.index.step)),
            loaded_type: Mutex::default(),
            _directory_lock: directory_lock,
        })
    }

    /// The path of the checkpoint file, with symbolic links resolved. Local.
    pub fn path(&self) -> &Path {
        self.output.path()
    }

    /// Reserves the disk space for `arrays` until the next [`save`](Self::save). Collective.
    ///
    /// # Errors
    ///
    /// As for [`Output::reserve_space`].
    #[track_caller]
    pub fn reserve_space_for(&self, rank: &Rank, arrays: &[(&str, &dyn Stored)]) -> Result<()> {
        let mut byte_count = 0;
        for (_, array) in arrays {
            let contents = array.get_contents();
            let npy_array = with_path_context("write", &self.path, || NpyArray::from_contents(&contents, byte_count))?;
            byte_count = npy_array.get_end_offset();
        }
        self.output.reserve_space(rank, byte_count)
    }

    /// Opens the directory's checkpoint, if it has one. Collective.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open), or if the checkpoint's state cannot be decoded as an `S`.
    #[track_caller]
    pub fn latest<S: DeserializeOwned>(&self, rank: &Rank) -> Result<Option<Saved<S>>> {
        let call = call!("search for a checkpoint in {:?}", self.path);
        self.output.owner.assert_matches_rank(rank);
        *lock(&self.loaded_type) = Some(StateType::new::<S>());
        with_path_context("resume from", &self.path, || {
            let Some(file) = find_latest_checkpoint(rank, call, &self.path, &self.problem)? else { return Ok(None) };
            let step = file.header.index.step;
            let state = rank.propagate_error(call, decode_state(&file.header.encoded_state))?;
            *lock(&self.known_step) = Some(step);
            Ok(Some(Saved { step, state, path: self.path.clone(), file, owner: self.output.owner }))
        })
    }

    /// Replaces the checkpoint, once every rank's earlier writes are complete. Collective.
    ///
    /// `state` must be equal on all ranks, and its encoding must be smaller than 16 MiB. A grid's boundary cells, which
    /// are beyond its fixed (non-periodic) edges, are saved with it if they have been written.
    ///
    /// # Errors
    ///
    /// If `state` violates those conditions or would not be loaded unchanged, if the disk fails or is full, or as for
    /// [`open`](Self::open). The previous checkpoint is then unchanged.
    #[track_caller]
    pub fn save(&self, rank: &Rank, step: usize, state: &impl Serialize, arrays: &[(&str, &dyn Stored)]) -> Result<()> {
        let array_names = list_array_names(arrays);
        let call = call!("checkpoint of {:?} at step {} in {:?}", array_names, step, self.path);
        self.output.owner.assert_matches_rank(rank);
        let contents_result = collect_checked_contents(rank, call, arrays);
        let array_contents = with_path_context("write", &self.path, || contents_result)?;

        let mut index =
            CheckpointIndex { problem: self.problem.clone(), step, arrays: array_names.clone(), boundaries: vec![] };
        let mut boundaries = Vec::new();
        for &(name, array) in arrays {
            if let Some(boundary) = array.pack_boundary(rank, call)? {
                index.boundaries.push(BoundaryEntry { array: name.into(), depth: boundary.get_depth().into() });
                boundaries.push(boundary);
            }
        }
        let boundary_contents: Vec<_> = boundaries.iter().map(|boundary| boundary.get_contents()).collect();

        let header = with_path_context("write", &self.path, || self.encode_checked_header(rank, call, &index, state))?;
        self.write_file(rank, call, step, &header, array_contents.iter().chain(&boundary_contents).collect())?;
        *lock(&self.known_step) = Some(step);
        Ok(())
    }

    /// Encodes the file's header, and checks that it is equal on all ranks. Collective.
    fn encode_checked_header(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        index: &CheckpointIndex,
        state: &impl Serialize,
    ) -> Result<Vec<u8>> {
        let loaded_type = *lock(&self.loaded_type);
        let local_result = encode_state(state, loaded_type).and_then(|state| encode_header(index, &state));
        let header = rank.propagate_error(call, local_result)?;
        // The CRC of any data followed by its own CRC is a constant, so the comparison excludes the stored checksum.
        let checksum = crc32fast::hash(&header[..header.len() - CHECKSUM_BYTES]);
        if !rank.is_equal_on_all_ranks(call, checksum.into()) {
            return fail_invalid(
                "the ranks' states differ. Store per-rank data in an array, and avoid HashMap, whose order varies",
            );
        }
        Ok(header)
    }

    /// Replaces the file with `header`, followed by each of `all_contents` with its checksum. Collective.
    fn write_file(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        step: usize,
        header: &[u8],
        all_contents: Vec<&ArrayContents>,
    ) -> Result<()> {
        let mut npy_arrays = Vec::new();
        let mut size_bytes = header.len();
        for contents in &all_contents {
            let npy_array = with_path_context("write", &self.path, || NpyArray::from_contents(contents, size_bytes))?;
            size_bytes = npy_array.get_end_offset() + CHECKSUM_BYTES;
            npy_arrays.push(npy_array);
        }
        self.output.write_collectively(rank, call, size_bytes, |writer| {
            // No other job can save during this check, because this job holds the lock on the temporary file that
            // `writer` writes.
            self.check_no_newer_checkpoint(rank, call, step)?;
            let write_on_root = |offset, bytes: &[u8]| {
                let local_result = if rank.id() == 0 { writer.write_at(offset, bytes) } else { Ok(()) };
                rank.propagate_error(call, local_result)
            };
            write_on_root(0, header)?;
            for (npy_array, contents) in npy_arrays.iter().zip(all_contents) {
                // `true` makes the checksum cover the data.
                let checksum = npy_array.write_contents(rank, call, writer, contents, true)?;
                write_on_root(npy_array.get_end_offset(), &checksum.to_le_bytes())?;
            }
            Ok(())
        })
    }

    /// Fails if another job has saved a step after `step`. Collective.
    ///
    /// The directory lock does not prevent this, because a network file system may not share it between nodes.
    fn check_no_newer_checkpoint(&self, rank: &Rank, call: CollectiveCall, step: usize) -> Result<()> {
        let Some(checkpoint) = open_root_checkpoint(rank, call, &self.path, &self.problem)? else { return Ok(()) };
        let saved_step = checkpoint.header.index.step;
        // A later step that this handle found or saved itself may be replaced.
        if saved_step > step && Some(saved_step) != *lock(&self.known_step) {
            return fail_invalid(format_args!(
                "another job has saved step {saved_step} there, which is past step {step}"
            ));
        }
        Ok(())
    }
}
