//! Finds the existing checkpoint in a directory, and checks that a run can resume from it.
//!
//! A problem is the user's description of the parameters that must be equal for a run to resume. The root is rank 0.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::format::{CheckpointHeader, decode_header};
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::rank::Rank;
use crate::store::errors::fail_invalid;
use crate::store::file_reader::FileReader;
use crate::store::io_assignment::run_on_root;
use crate::util::file::find_metadata;

/// An open checkpoint file whose header has been verified.
pub struct CheckpointFile {
    pub reader: FileReader,
    pub header: CheckpointHeader,
}

/// Opens the checkpoint that rank 0 has at `path`, or returns `None` if the file does not exist. Collective.
pub fn open_root_checkpoint(
    rank: &Rank,
    call: CollectiveCall,
    path: &Path,
    expected_problem: &str,
) -> Result<Option<CheckpointFile>> {
    let exists_flag = run_on_root(rank, call, || Ok(vec![find_metadata(path)?.is_some().into()]))?;
    if exists_flag == [0] {
        return Ok(None);
    }
    let reader = FileReader::open(rank, call, path)?;
    let header = decode_header(|byte_count| reader.read_and_broadcast(rank, call, 0, byte_count))?;
    let problem = &header.index.problem;
    if problem != expected_problem {
        return fail_invalid(format_args!(
            "it was saved for another problem: {problem:?}, expected {expected_problem:?}. Use another directory"
        ));
    }
    Ok(Some(CheckpointFile { reader, header }))
}

/// Like `open_root_checkpoint`, but fails if another rank has a later checkpoint on a node-local disk. Collective.
pub fn find_latest_checkpoint(
    rank: &Rank,
    call: CollectiveCall,
    path: &Path,
    problem: &str,
) -> Result<Option<CheckpointFile>> {
    let root_checkpoint = open_root_checkpoint(rank, call, path, problem)?;
    let root_step = root_checkpoint.as_ref().map(|checkpoint| checkpoint.header.index.step);
    let shares_root_file = root_checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.reader.is_open());
    let mut local_result = Ok(());
    if !shares_root_file
        && let Some(local_step) = read_local_step(path, problem)
        && root_step.is_none_or(|root_step| local_step > root_step)
    {
        let root_name = rank.job.describe_rank(rank.communicator.job_ranks[0]);
        let local_name = rank.job.describe_rank(rank.communicator.job_ranks[rank.id()]);
        let root_step = root_step.map_or_else(|| "none".into(), |step| format!("step {step}"));
        local_result = fail_invalid(format_args!(
            "{local_name} has a checkpoint of step {local_step} there, but {root_name} has {root_step}. \
             Copy the later checkpoint to that rank's node"
        ));
    }
    rank.propagate_error(call, local_result)?;
    Ok(root_checkpoint)
}

/// Returns the step of the file that this rank has at `path`, if it is a valid checkpoint of `problem`. Local.
fn read_local_step(path: &Path, problem: &str) -> Option<usize> {
    if !path.is_file() {
        return None;
    }
    let read_prefix = |byte_count: usize| {
        let mut prefix = Vec::new();
        File::open(path)?.take(byte_count as u64).read_to_end(&mut prefix)?;
        Ok(prefix)
    };
    let index = decode_header(read_prefix).ok()?.index;
    (index.problem == problem).then_some(index.step)
}
