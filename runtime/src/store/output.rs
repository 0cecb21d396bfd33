//! `Output`: a path that all ranks have validated before a run, and that they write after it.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::errors::{fail_invalid, with_path_context};
use super::file_owner::FileOwner;
use super::file_writer::{FileWriter, PARTIAL_FILE_OVERHEAD_BYTES, write_in_parallel};
use super::io_assignment::run_on_root;
use crate::collective::{CollectiveCall, call};
use crate::error::{Error, Result};
use crate::job::settings;
use crate::rank::Rank;
use crate::util::file::{OutputTarget, resolve_path};

/// A path that has been checked to be writable. Create one before a long run and [reserve](Self::reserve_space_for) its
/// disk space, so that an invalid path or a full disk is reported before any computation.
///
/// A new file replaces the previous one only once it is complete and synced to the disk. A pipe, a device or an
/// inherited descriptor, such as `/dev/stdout`, is written directly by rank 0.
#[derive(Debug)]
pub struct Output {
    requested_path: PathBuf,
    resolved_path: PathBuf,
    is_standard_output: bool,
    /// `None` except on rank 0.
    target: Option<OutputTarget>,
    pub(super) owner: FileOwner,
}

impl Output {
    /// Checks that `path` can be written, without modifying it. Collective.
    ///
    /// # Errors
    ///
    /// If `path` cannot be written, or is the job's trace file.
    #[track_caller]
    pub fn new(rank: &Rank, path: impl AsRef<Path>) -> Result<Self> {
        let requested_path = path.as_ref();
        let call = call!("opening of {:?} for writing", requested_path);
        let mut target = None;
        // Rank 0 broadcasts the resolved path, followed by one byte for `is_standard_output`.
        let open_target = || {
            let target = target.insert(OutputTarget::open(requested_path, settings::get_timeout()?)?);
            if let Some(trace_path) = &rank.job.instrumentation.trace_path
                && resolve_path(trace_path).is_ok_and(|trace_path| trace_path == target.path)
            {
                return fail_invalid("it is also the job's trace file");
            }
            let mut message = target.path.as_os_str().as_encoded_bytes().to_vec();
            message.push(target.is_standard_output().into());
            Ok(message)
        };
        let mut message = with_path_context("write", requested_path, || run_on_root(rank, call, open_target))?;
        let is_standard_output = message.pop() == Some(1);
        Ok(Self {
            requested_path: requested_path.into(),
            resolved_path: OsString::from_vec(message).into(),
            is_standard_output,
            target,
            owner: FileOwner::from_rank(rank),
        })
    }

    /// Reserves `byte_count` bytes of disk space until the file is written. Collective.
    ///
    /// # Errors
    ///
    /// If the disk, a quota or `ulimit -f` does not allow that size.
    #[track_caller]
    pub fn reserve_space(&self, rank: &Rank, byte_count: usize) -> Result<()> {
        let call = call!("reservation of {} bytes for {:?}", byte_count, self.requested_path);
        self.owner.assert_matches_rank(rank);
        let local_result = match &self.target {
            // The temporary file that replaces the target is slightly larger until it is complete.
            Some(target) => target.reserve_space(byte_count.saturating_add(PARTIAL_FILE_OVERHEAD_BYTES) as u64),
            None => Ok(()),
        };
        with_path_context("write", &self.requested_path, || rank.propagate_error(call, local_result))
    }

    /// Whether the file is rank 0's standard output, which any printed text would corrupt. Local.
    pub fn is_standard_output(&self) -> bool {
        self.is_standard_output
    }

    /// The path of the file, with symbolic links resolved. Local.
    pub fn path(&self) -> &Path {
        &self.resolved_path
    }

    /// Calls `write_contents` on rank 0 to write the file in any format, such as an image. Collective.
    ///
    /// `write_contents` must not make collective calls.
    ///
    /// # Errors
    ///
    /// If `write_contents` or the disk fails. The previous file is then unchanged.
    #[track_caller]
    pub fn write<E: Display>(
        &self,
        rank: &Rank,
        write_contents: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> Result<()> {
        let call = call!("writing of {:?}", self.requested_path);
        self.owner.assert_matches_rank(rank);
        rank.run_checked_barrier(call);
        let write_file = || {
            let target = self.target.as_ref().expect("rank 0 has the output target");
            target
                .write_file(|writer| write_contents(writer).map_err(|error| Error::other(format_args!("{error:#}"))))?;
            Ok(Vec::new())
        };
        with_path_context("write", &self.requested_path, || run_on_root(rank, call, write_file))?;
        Ok(())
    }

    /// Replaces the file with the `size_bytes` bytes that the collective `write_contents` writes. Collective.
    pub(super) fn write_collectively(
        &self,
        rank: &Rank,
        call: CollectiveCall,
        size_bytes: usize,
        write_contents: impl FnOnce(&FileWriter) -> Result<()>,
    ) -> Result<()> {
        with_path_context("write", &self.requested_path, || {
            write_in_parallel(rank, call, self.target.as_ref(), &self.resolved_path, size_bytes, write_contents)
        })
    }
}
