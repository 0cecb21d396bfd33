//! Registers memory that the user has allocated as a segment, without copying it.
//!
//! A segment is memory that a team allocates collectively, and a part is one rank's share of it. A rank is a thread, so
//! several may share a process.

use std::any::Any;
use std::sync::Arc;

use super::access_path::{AccessPath, SegmentPaths};
use super::manager::SegmentManager;
use super::registry::SegmentResources;
use super::size::compute_part_bytes;
use super::window::Window;
use crate::collective::CollectiveCall;
use crate::device::GpuDevice;
use crate::error::{ErrorKind, Result};
use crate::job::WakeupChannel;
use crate::memory::Device;
use crate::rma::Route;
use crate::types::plain::Plain;

pub(crate) struct UserBuffer<T> {
    /// Owns the memory.
    pub keep_alive: Arc<dyn Any + Send + Sync>,
    pub address: *mut T,
    pub element_count: usize,
    /// The GPU that has the memory, or `None` for host memory.
    pub device: Option<&'static GpuDevice>,
}

impl SegmentManager<'_> {
    /// Registers a segment in which this rank's part is `buffer`.
    pub fn register_user_buffer<T: Plain>(&self, call: CollectiveCall, buffer: UserBuffer<T>) -> Result<Window> {
        let device = if buffer.device.is_some() { Device::Gpu } else { Device::Host };
        let part_bytes = compute_part_bytes::<T>(buffer.element_count);
        self.register_segment(call, part_bytes, device, WakeupChannel::Default, &|_, _, resources| {
            resources.user_buffer = Some(buffer.keep_alive.clone());
            let paths = match buffer.device {
                None => self.resolve_host_buffer_paths(call, buffer.address as usize),
                Some(gpu) => self.resolve_gpu_buffer_paths(call, gpu, buffer.address as u64, resources)?,
            };
            Ok(SegmentPaths::without_address_table(paths))
        })
    }

    /// The buffers are not in the node's memory file, so only ranks of the same process can access them directly.
    fn resolve_host_buffer_paths(&self, call: CollectiveCall, own_address: usize) -> Vec<AccessPath> {
        let addresses = self.collectives.all_gather_checked(call, &[own_address]).concat();
        let select_path = |(owner, address)| {
            if self.communicator.is_in_process(owner) {
                AccessPath::Direct { route: Route::Mapped, base: address as *mut u8 }
            } else {
                AccessPath::OwnerServed
            }
        };
        addresses.into_iter().enumerate().map(select_path).collect()
    }

    fn resolve_gpu_buffer_paths(
        &self,
        call: CollectiveCall,
        buffer_device: &GpuDevice,
        own_address: u64,
        resources: &mut SegmentResources,
    ) -> Result<Vec<AccessPath>> {
        let queue = self.get_or_create_gpu_queue(call)?;
        let rank_ordinal = queue.stream.device.ordinal;
        let device_check = if buffer_device.ordinal == rank_ordinal {
            Ok(())
        } else {
            Err(ErrorKind::Invalid.with_message(format_args!(
                "rank {}'s buffer is on GPU {}, but `rank.gpu()` is {rank_ordinal}",
                self.communicator.job_rank, buffer_device.ordinal
            )))
        };
        self.collectives.propagate_error(call, device_check)?;
        // A user's buffer has no spare words with which to probe peer-to-peer copies, hence `None`.
        self.resolve_gpu_paths(call, &queue, own_address, None, resources)
    }
}
