//! Selects the port that a rank uses, and the GID (the port's address) that it uses on that port.

use std::net::Ipv6Addr;

use crate::bootstrap::affinity::Affinity;
use crate::error::{ErrorKind, Result};
use crate::job::settings::{GID_VARIABLE, NIC_VARIABLE};

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gid {
    pub index: u8,
    pub address: Ipv6Addr,
    pub is_roce_v2: bool,
}

/// An active port of an RDMA device.
#[derive(Clone, Debug, Default)]
pub struct Port {
    pub device_name: String,
    pub number: u8,
    pub is_ethernet: bool,
    /// Whether packets are routed by GID, and not by LID alone.
    pub is_global: bool,
    pub gids: Vec<Gid>,
    pub numa_node: Option<usize>,
    pub lid: u16,
    /// The active MTU, as an `ibv_mtu` value.
    pub mtu: u8,
    /// The maximum number of RDMA reads in flight on one queue pair.
    pub max_outstanding_reads: u8,
    pub max_message_bytes: usize,
}

impl Port {
    pub fn format_name(&self) -> String {
        format!("{}:{}", self.device_name, self.number)
    }

    /// Whether the device is Soft-RoCE, which has a network interface as its parent and may copy one byte at a time.
    pub fn is_software(&self) -> bool {
        std::fs::exists(format!("/sys/class/infiniband/{}/parent", self.device_name)).unwrap_or(false)
    }
}

/// The disadvantages of a GID, most important first. The smallest value is the most likely to be routable.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GidCost {
    is_not_roce_v2: bool,
    is_link_local: bool,
    is_ipv6: bool,
}

fn compute_gid_cost(gid: &Gid) -> GidCost {
    let ipv4_address = gid.address.to_ipv4_mapped();
    let is_link_local = match ipv4_address {
        Some(address) => address.is_link_local(),
        None => gid.address.is_unicast_link_local(),
    };
    GidCost { is_not_roce_v2: !gid.is_roce_v2, is_link_local, is_ipv6: ipv4_address.is_none() }
}

/// The disadvantages of a port, most important first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PortCost {
    /// This is `None` for InfiniBand, which is therefore preferred to RoCE.
    roce_gid_cost: Option<GidCost>,
    is_on_other_numa_node: bool,
}

/// Selects the port and GID with the lowest cost. The ranks of a machine are assigned round-robin to ports of equal
/// cost. `requested_name`, which names a device or a port, and `requested_gid_index` restrict the candidates.
pub fn select_port(
    mut ports: Vec<Port>,
    affinity: Affinity,
    requested_name: Option<&str>,
    requested_gid_index: Option<usize>,
) -> Result<(Port, Gid)> {
    let port_names = ports.iter().map(Port::format_name).collect::<Vec<_>>().join(", ");
    if let Some(name) = requested_name {
        ports.retain(|port| port.device_name == name || port.format_name() == name);
        if ports.is_empty() {
            return Err(ErrorKind::Invalid
                .with_message(format_args!("{NIC_VARIABLE} names {name:?}, but the active ports are {port_names}")));
        }
    }

    let is_allowed = |gid: &Gid| requested_gid_index.is_none_or(|index| index == usize::from(gid.index));
    let mut candidates = Vec::new();
    for port in ports {
        if let Some(gid) = port.gids.iter().copied().filter(is_allowed).min_by_key(compute_gid_cost) {
            candidates.push((port, gid));
        }
    }
    let compute_port_cost = |(port, gid): &(Port, Gid)| PortCost {
        roce_gid_cost: port.is_ethernet.then(|| compute_gid_cost(gid)),
        is_on_other_numa_node: affinity.numa_node.is_some() && port.numa_node != affinity.numa_node,
    };
    let Some(min_cost) = candidates.iter().map(compute_port_cost).min() else {
        return Err(match requested_gid_index {
            Some(index) => ErrorKind::Invalid
                .with_message(format_args!("{GID_VARIABLE} is {index}, but no GID of {port_names} has that index")),
            None => ErrorKind::System.with_message(format_args!("the active ports ({port_names}) have no GID")),
        });
    };
    candidates.retain(|candidate| compute_port_cost(candidate) == min_cost);
    Ok(candidates.swap_remove(affinity.machine_rank % candidates.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_port(device_name: &str, numa_node: usize, addresses: &[&str]) -> Port {
        // As on a real NIC, each RoCE address is listed for version 1 and then for version 2.
        let create_gid = |index: u8| Gid {
            index,
            address: addresses[usize::from(index) / 2].parse().unwrap(),
            is_roce_v2: index % 2 == 1,
        };
        let is_ethernet = device_name.starts_with("roce");
        let gid_count = if is_ethernet { 2 * addresses.len() as u8 } else { 1 };
        Port {
            device_name: device_name.into(),
            number: 1,
            is_ethernet,
            gids: (0..gid_count).map(create_gid).collect(),
            numa_node: Some(numa_node),
            ..Port::default()
        }
    }

    /// Returns the selected device's name and GID index, or the error message.
    fn describe_selection(
        ports: &[Port],
        machine_rank: usize,
        numa_node: Option<usize>,
        requested_name: Option<&str>,
        requested_gid_index: Option<usize>,
    ) -> String {
        match select_port(ports.to_vec(), Affinity { machine_rank, numa_node }, requested_name, requested_gid_index) {
            Ok((port, gid)) => format!("{} {}", port.device_name, gid.index),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_numa_local_port_with_a_routable_gid_is_selected_unless_overridden() {
        let addresses = ["fe80::1", "::ffff:169.254.0.1", "2001:db8::1", "::ffff:192.0.2.1"];
        let mut ports = vec![
            create_port("roce0", 0, &addresses[..2]),
            create_port("roce1", 0, &addresses),
            create_port("roce2", 1, &addresses),
            create_port("roce3", 1, &addresses),
        ];
        assert_eq!([0, 1].map(|rank| describe_selection(&ports, rank, Some(0), None, None)), ["roce1 7"; 2]);
        assert_eq!([4, 5].map(|rank| describe_selection(&ports, rank, Some(1), None, None)), ["roce2 7", "roce3 7"]);
        assert_eq!([0, 2].map(|rank| describe_selection(&ports, rank, None, None, None)), ["roce1 7", "roce3 7"]);
        assert_eq!(describe_selection(&ports, 0, None, Some("roce0:1"), None), "roce0 3");
        assert_eq!(describe_selection(&ports, 0, None, Some("roce2"), Some(4)), "roce2 4");
        assert!(
            describe_selection(&ports, 0, None, Some("roce"), None).contains("the active ports are roce0:1, roce1:1")
        );
        assert!(describe_selection(&ports, 0, None, None, Some(8)).starts_with("FARSIDE_GID is 8"));
        ports.push(create_port("ib0", 1, &addresses));
        assert_eq!(describe_selection(&ports, 0, Some(0), None, None), "ib0 0");
    }
}
