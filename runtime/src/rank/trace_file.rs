//! Opens and writes the file of `--trace`, in the Chrome trace event format.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::job::settings;
use crate::util::file::OutputTarget;

/// Ends with a metadata event, so that every later event can start with a comma.
const TRACE_PREFIX: &[u8] = br#"{"displayTimeUnit": "ns", "traceEvents": [{"ph": "M", "pid": 1, "name": "process_sort_index", "args": {"sort_index": 0}}"#;
const TRACE_SUFFIX: &[u8] = b"\n]}\n";

/// Checks that a trace can be written to `path`, so that a job that cannot write one fails at its start.
pub(super) fn open_trace_target(path: &Path) -> Result<OutputTarget> {
    let target =
        OutputTarget::open(path, settings::get_timeout()?).map_err(|error| describe_trace_error(path, error))?;
    check_replaceable(&target).map_err(|error| describe_trace_error(path, error))?;
    Ok(target)
}

/// Writes a trace to `target`, which was opened from `path`. `write_events` writes each event after a comma.
pub(super) fn write_trace(
    path: &Path,
    target: OutputTarget,
    write_events: impl Fn(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    // The program may have created the file since the job started.
    check_replaceable(&target).map_err(|error| describe_trace_error(path, error))?;
    let write_contents = |output: &mut dyn Write| {
        output.write_all(TRACE_PREFIX)?;
        write_events(output)?;
        output.write_all(TRACE_SUFFIX)?;
        Ok(())
    };
    target.write_file(write_contents).map_err(|error| describe_trace_error(path, error))
}

/// A trace replaces only an empty file or an earlier trace. Any other file may be the program's input or output.
fn check_replaceable(target: &OutputTarget) -> Result<()> {
    let mut prefix = Vec::new();
    // A stream is written to and not replaced, so it needs no check.
    if target.stream.is_none() && target.path.exists() {
        File::open(&target.path)?.take(TRACE_PREFIX.len() as u64).read_to_end(&mut prefix)?;
    }
    if !TRACE_PREFIX.starts_with(&prefix) {
        return Err(
            ErrorKind::Invalid.with_message("the file exists and is not a trace. Name another file, or remove it")
        );
    }
    Ok(())
}

fn describe_trace_error(path: &Path, error: Error) -> Error {
    error.kind().with_message(format_args!("cannot create the trace {path:?}: {error}"))
}
