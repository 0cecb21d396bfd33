//! Finds and opens an RDMA NIC, or explains why the process cannot use one.

use std::sync::Arc;

use rustix::process::Resource;

use super::nic::Nic;
use crate::bootstrap::affinity::Affinity;
use crate::bootstrap::resource_limits;
use crate::error::{ErrorKind, Result};
use crate::job::settings::{self, Transport};

const DEVICE_DIRECTORY: &str = "/sys/class/infiniband";

/// Returns the sorted names of the kernel's RDMA devices.
pub fn list_devices() -> Vec<String> {
    let Ok(entries) = std::fs::read_dir(DEVICE_DIRECTORY) else { return Vec::new() };
    let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

/// Opens the best port for a rank with `affinity`.
#[cfg_attr(not(feature = "rdma"), allow(unused_variables))]
pub fn open_nic(affinity: Affinity) -> Result<Arc<dyn Nic>> {
    if list_devices().is_empty() {
        return Err(
            ErrorKind::System.with_message(format_args!("this machine has no RDMA device in {DEVICE_DIRECTORY}"))
        );
    }
    resource_limits::raise_soft_limit(Resource::Memlock, u64::MAX);
    #[cfg(feature = "rdma")]
    return Ok(Arc::new(super::verbs::VerbsNic::open(affinity, is_forced())?));
    #[cfg(not(feature = "rdma"))]
    Err(ErrorKind::Invalid.with_message(format_args!(
        "this machine has {}, but the program was built without farside's cargo feature `rdma`. Enable that feature",
        list_devices().join(" and ")
    )))
}

/// Whether the environment forces RDMA, so that the job must fail rather than fall back to TCP.
pub fn is_forced() -> bool {
    matches!(settings::get_forced_transport(), Ok(Some(Transport::Rdma)))
}
