//! Opens RDMA devices, and queries their ports and GID tables.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::zeroed;
use std::net::Ipv6Addr;

use rdma_sys::*;

use super::handle::{VerbsHandle, check_status};
use crate::bootstrap::affinity;
use crate::transport::verbs::port_selection::{Gid, Port};

const LINK_LAYER_ETHERNET: u8 = 2;
const GID_TYPE_ROCE_V2: u32 = 2;
/// The port flag that requires a global routing header in every packet.
const GRH_REQUIRED_FLAG: u8 = 1;
const MAX_OUTSTANDING_READS: c_int = 16;

/// `ibv_gid_entry`, which `rdma_sys` lacks.
#[derive(Default)]
#[repr(C, align(8))]
struct GidEntry {
    gid: [u8; 16],
    gid_index: u32,
    port_number: u32,
    gid_type: u32,
    interface_index: u32,
}

unsafe extern "C" {
    fn _ibv_query_gid_ex(
        context: *mut ibv_context,
        port_number: u32,
        gid_index: u32,
        entry: *mut GidEntry,
        flags: u32,
        entry_size: usize,
    ) -> c_int;
}

pub struct VerbsDevice {
    pub name: String,
    pub(super) context: VerbsHandle<ibv_context>,
}

impl VerbsDevice {
    /// Returns the name of each device, with the result of opening it.
    pub fn open_all() -> Vec<(String, io::Result<Self>)> {
        let mut device_count = 0;
        // SAFETY: the call writes only `device_count`.
        let device_list = unsafe { ibv_get_device_list(&mut device_count) };
        if device_list.is_null() {
            return Vec::new();
        }
        let mut devices = Vec::new();
        for index in 0..device_count as usize {
            // SAFETY: `verbs-object-lifetime`; the list has `device_count` entries, which are live until it is freed.
            unsafe {
                let device = *device_list.add(index);
                let name = CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy().into_owned();
                devices.push((name.clone(), Self::open(device, name)));
            }
        }
        // SAFETY: `verbs-object-lifetime`; the devices that were opened stay valid without the list.
        unsafe { ibv_free_device_list(device_list) };
        devices
    }

    /// Fails unless the device supports InfiniBand's reliable connections.
    ///
    /// # Safety
    /// `device` must be an entry of a live device list.
    unsafe fn open(device: *mut ibv_device, name: String) -> io::Result<Self> {
        // SAFETY: `verbs-object-lifetime`; the caller keeps `device` live.
        unsafe {
            if (*device).transport_type != ibv_transport_type::IBV_TRANSPORT_IB {
                return Err(io::Error::other("it is neither InfiniBand nor RoCE"));
            }
            let context = VerbsHandle::new(ibv_open_device(device), ibv_close_device)?;
            Ok(Self { name, context })
        }
    }

    pub fn query_active_ports(&self) -> io::Result<Vec<Port>> {
        // SAFETY: `verbs-object-lifetime`; zeros are valid attributes.
        let mut device_attributes = unsafe { zeroed::<ibv_device_attr>() };
        // SAFETY: `verbs-object-lifetime`; the context is live.
        check_status(unsafe { ibv_query_device(self.context.as_ptr(), &mut device_attributes) })?;
        let device_read_limit = device_attributes.max_qp_rd_atom.min(device_attributes.max_qp_init_rd_atom);
        let max_outstanding_reads = device_read_limit.clamp(1, MAX_OUTSTANDING_READS) as u8;
        let port_numbers = 1..=device_attributes.phys_port_cnt;
        Ok(port_numbers.filter_map(|number| self.query_active_port(number, max_outstanding_reads)).collect())
    }

    /// Returns `None` if the port `number` is not active or cannot be queried.
    fn query_active_port(&self, number: u8, max_outstanding_reads: u8) -> Option<Port> {
        // SAFETY: `verbs-object-lifetime`; zeros are valid attributes.
        let mut attributes = unsafe { zeroed::<ibv_port_attr>() };
        // SAFETY: `verbs-object-lifetime`; the context is live.
        let status = unsafe { ___ibv_query_port(self.context.as_ptr(), number, &mut attributes) };
        if status != 0 || attributes.state != ibv_port_state::IBV_PORT_ACTIVE {
            return None;
        }
        let is_ethernet = attributes.link_layer == LINK_LAYER_ETHERNET;
        let gid_indices = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
        Some(Port {
            device_name: self.name.clone(),
            number,
            is_ethernet,
            is_global: is_ethernet || attributes.flags & GRH_REQUIRED_FLAG != 0,
            gids: gid_indices.filter_map(|index| self.query_gid(number, index)).collect(),
            numa_node: affinity::read_device_numa_node(&format!("/sys/class/infiniband/{}/device", self.name)),
            lid: attributes.lid,
            mtu: attributes.active_mtu as u8,
            max_outstanding_reads,
            max_message_bytes: attributes.max_msg_sz as usize,
        })
    }

    /// Returns `None` if the entry `index` of the port's GID table is unused.
    fn query_gid(&self, port_number: u8, index: u8) -> Option<Gid> {
        let mut entry = GidEntry::default();
        let context = self.context.as_ptr();
        // SAFETY: `verbs-object-lifetime`; the context is live, and the call is given the size of `entry`.
        let status = unsafe {
            _ibv_query_gid_ex(context, port_number.into(), index.into(), &mut entry, 0, size_of::<GidEntry>())
        };
        if status != 0 {
            return None;
        }
        Some(Gid { index, address: Ipv6Addr::from(entry.gid), is_roce_v2: entry.gid_type == GID_TYPE_ROCE_V2 })
    }
}
