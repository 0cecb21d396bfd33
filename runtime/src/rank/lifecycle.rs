//! A rank's first collective, which checks that all ranks run the same program with the same options, and its last.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::Read;

use super::Rank;
use crate::collective::{CollectiveCall, call};
use crate::error::{ErrorContext, Result};
use crate::job::settings::InstrumentationSettings;
use crate::util::call_context::SourceLocation;
use crate::util::file::OutputTarget;

/// This prefix of an executable contains its build ID and the sizes of its segments.
const EXECUTABLE_HEADER_BYTES: u64 = 4096;

#[derive(Default)]
struct ExecutableIdentity {
    path: String,
    header_hash: u64,
}

fn identify_executable() -> Result<ExecutableIdentity> {
    let mut header = Vec::new();
    File::open("/proc/self/exe")
        .and_then(|file| file.take(EXECUTABLE_HEADER_BYTES).read_to_end(&mut header))
        .context("read this program")?;
    let path = std::env::current_exe()?.display().to_string();
    Ok(ExecutableIdentity { path, header_hash: rustc_hash::FxBuildHasher.hash_one(header) })
}

/// For example, ` with --check with --stats`. It is empty if the job is not instrumented.
fn describe_instrumentation(settings: &InstrumentationSettings) -> String {
    let mut description = String::new();
    if settings.checks_races {
        description.push_str(" with --check");
    }
    if settings.collects_statistics {
        description.push_str(" with --stats");
    }
    if settings.trace_path.is_some() {
        description.push_str(" with --trace");
    }
    description
}

impl Rank {
    /// The first collective of a program that was started at `entry_location`. On rank 0 it returns the target of the
    /// trace, if one was requested.
    pub(crate) fn initialize(&self, entry_location: SourceLocation) -> Result<Option<OutputTarget>> {
        // A rank is a thread, so the ranks of one process run the same executable.
        let ExecutableIdentity { path, header_hash } =
            if self.job.has_several_processes() { identify_executable()? } else { ExecutableIdentity::default() };
        let options = describe_instrumentation(&self.job.instrumentation);
        // The path is described but not compared, because it may differ between machines.
        let call = CollectiveCall {
            location: entry_location,
            describe: &|| format!("start of the program {path} (build {header_hash:x}){options}"),
            ..call!("start of the program {}{}", header_hash, options)
        };
        self.run_checked_barrier(call);
        tracing::debug!(
            rank = self.id(),
            ranks = self.count(),
            nodes = self.job.topology.ranks_by_node.len(),
            "joined the job"
        );
        if options.is_empty() { Ok(None) } else { self.start_instrumentation(call) }
    }

    /// The last collective, which makes a rank serve its memory until all ranks have returned. `trace_target` is the
    /// result of `initialize`. `release_windows` drops the windows that higher layers have cached.
    pub(crate) fn finalize(
        &self,
        entry_location: SourceLocation,
        trace_target: Option<OutputTarget>,
        release_windows: impl FnOnce(),
    ) -> Result<()> {
        self.run_barrier_and_reclaim(CollectiveCall {
            location: entry_location,
            ..call!("returned from its function, which was started")
        });
        self.finish_instrumentation(entry_location, trace_target)?;
        release_windows();
        // Other processes must close their mappings of a GPU segment before its owner frees it.
        if self.job.has_several_processes() {
            self.run_barrier_and_reclaim(CollectiveCall { location: entry_location, ..call!("end of the job") });
        }
        self.state.collectives.disable_collectives(&"after the rank has returned");
        if let Some(endpoint) = self.get_endpoint() {
            endpoint.close();
        }
        Ok(())
    }
}
