//! Opens a rank's port, and holds the resources that all of its queue pairs share.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::buffer_pool::{BufferPool, COMPLETION_QUEUE_DEPTH, POOL_BYTES, RECEIVE_BUFFER_COUNT};
use super::objects::{VerbsDevice, VerbsDomain};
use super::port_selection::{self, Gid, Port};
use crate::bootstrap::affinity::Affinity;
use crate::error::{ErrorKind, Result};
use crate::job::settings::{self, GID_VARIABLE, NIC_VARIABLE};
use crate::transport::nic::describe_registration_error;
use crate::util::sync::lock;

/// How long a probe may take if the job can fall back to TCP.
const FALLBACK_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct VerbsNic {
    pub(super) name: String,
    pub(super) port: Port,
    pub(super) gid: Gid,
    /// Whether the device is Soft-RoCE.
    pub(super) is_software: bool,
    /// How long a peer may be unreachable before its work requests fail.
    pub(super) timeout: Duration,
    /// How long the first transfer on a new queue pair may take.
    pub(super) probe_timeout: Duration,
    pub(super) domain: Arc<VerbsDomain>,
    buffer_pool: Mutex<BufferPool>,
}

impl VerbsNic {
    /// Opens the best port for a rank with `affinity`. `is_rdma_forced` means that the job cannot fall back to TCP.
    pub fn open(affinity: Affinity, is_rdma_forced: bool) -> Result<Self> {
        let (devices, ports) = open_active_devices()?;
        let requested_name = settings::select_round_robin_item(NIC_VARIABLE, affinity.machine_rank);
        let requested_gid_index = settings::read_integer(GID_VARIABLE)?;
        let (port, gid) = port_selection::select_port(ports, affinity, requested_name.as_deref(), requested_gid_index)?;
        let device =
            devices.into_iter().find(|device| device.name == port.device_name).expect("every port has a device");

        let convert_error =
            |error: io::Error| ErrorKind::System.with_message(describe_registration_error(POOL_BYTES, &error));
        let domain = VerbsDomain::new(device, RECEIVE_BUFFER_COUNT, COMPLETION_QUEUE_DEPTH).map_err(convert_error)?;
        let buffer_pool = BufferPool::new(domain.clone()).map_err(convert_error)?;

        let address =
            if port.is_ethernet { gid.address.to_canonical().to_string() } else { format!("LID {}", port.lid) };
        let timeout = settings::get_timeout()?;
        Ok(Self {
            name: format!("{} ({address})", port.format_name()),
            is_software: port.is_software(),
            port,
            gid,
            timeout,
            probe_timeout: if is_rdma_forced { timeout } else { FALLBACK_PROBE_TIMEOUT },
            domain,
            buffer_pool: Mutex::new(buffer_pool),
        })
    }

    pub(super) fn lock_buffer_pool(&self) -> MutexGuard<'_, BufferPool> {
        lock(&self.buffer_pool)
    }
}

/// Returns the devices that have active ports, and those ports. Fails if there are none.
fn open_active_devices() -> Result<(Vec<VerbsDevice>, Vec<Port>)> {
    let mut devices = Vec::new();
    let mut ports = Vec::new();
    let mut failures = Vec::new();
    for (name, opened_device) in VerbsDevice::open_all() {
        match opened_device.and_then(|device| Ok((device.query_active_ports()?, device))) {
            Ok((active_ports, _)) if active_ports.is_empty() => failures.push(format!("{name} has no active port")),
            Ok((active_ports, device)) => {
                ports.extend(active_ports);
                devices.push(device);
            }
            Err(error) => failures.push(format!("{name} cannot be used: {error}")),
        }
    }
    if !ports.is_empty() {
        Ok((devices, ports))
    } else if failures.is_empty() {
        Err(ErrorKind::System.with_message(
            "libibverbs found no device. Install ibverbs-providers, and check that /dev/infiniband exists",
        ))
    } else {
        Err(ErrorKind::System.with_message(failures.join("; ")))
    }
}
