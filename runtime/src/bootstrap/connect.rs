//! Selects PMI-1 or PMIx from the environment, and connects to the launcher.

use std::sync::{Arc, OnceLock};

use super::launcher::Launcher;
use super::launcher_detection;
use super::pmi::PmiClient;
use super::pmix::PmixClient;
use super::variables::PMIX_RANK_VARIABLE;
use crate::error::{ErrorKind, Result};
use crate::util::call_context::{SourceLocation, format_location};

/// Connects to the launcher that started this process, or returns `None` if the process runs standalone.
///
/// `entry_location` is the user's call that starts the job. A process can connect only once.
pub fn connect_to_launcher(entry_location: SourceLocation) -> Result<Option<Arc<dyn Launcher>>> {
    static FIRST_ENTRY_LOCATION: OnceLock<SourceLocation> = OnceLock::new();
    if let Some(&first_location) = FIRST_ENTRY_LOCATION.get() {
        return Err(ErrorKind::Invalid.with_message(format_args!(
            "`farside::start` at {} would start a second job, but a launched process runs only one, which was \
             started at {}. Do all the work in one call, or use `farside::run` for a job of threads",
            format_location(Some(entry_location)),
            format_location(Some(first_location)),
        )));
    }
    // The launcher variables were set for an ancestor process, so this process is not part of that job.
    if launcher_detection::has_inherited_variables() {
        return Ok(None);
    }
    let launcher: Arc<dyn Launcher> = if let Some(client) = PmiClient::connect()? {
        Arc::new(client)
    } else if std::env::var_os(PMIX_RANK_VARIABLE).is_some() {
        Arc::new(PmixClient::connect()?)
    } else {
        launcher_detection::check_standalone_allowed()?;
        return Ok(None);
    };
    FIRST_ENTRY_LOCATION.get_or_init(|| entry_location);
    Ok(Some(launcher))
}
