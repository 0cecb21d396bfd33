//! The record in which a process publishes how to connect to its ranks. The processes all-gather their records as text
//! when they open the network.
//!
//! A rank is a thread of a process. A *node* is the ranks that share memory.

use std::net::IpAddr;

use super::handshake::Secret;
use crate::bootstrap::launcher::MAX_VALUE_BYTES;

/// A process advertises at most this many addresses, so that its encoded record fits `MAX_VALUE_BYTES`.
pub const MAX_ADVERTISED_ADDRESSES: usize = 22;
/// The secret (64), the RDMA status (8), an autobound socket name (5) and the port (5), with a separator between them.
const MAX_FIXED_FIELD_BYTES: usize = 64 + 8 + 5 + 5 + 3;
/// A separator and an IPv6 address.
const MAX_ADDRESS_FIELD_BYTES: usize = 1 + 39;
const _: () = assert!(MAX_FIXED_FIELD_BYTES + MAX_ADVERTISED_ADDRESSES * MAX_ADDRESS_FIELD_BYTES <= MAX_VALUE_BYTES);

/// The outcome of opening the NICs of a process's ranks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RdmaStatus {
    /// The process did not try, because the job needs no RDMA or the machine has no device.
    Disabled,
    Available,
    Unusable,
}

impl RdmaStatus {
    const ALL: [Self; 3] = [Self::Disabled, Self::Available, Self::Unusable];

    fn as_str(self) -> &'static str {
        match self {
            Self::Disabled => "disabled",
            Self::Available => "rdma",
            Self::Unusable => "unusable",
        }
    }
}

/// It does not implement `Debug`, so that the secret cannot be logged.
#[derive(PartialEq)]
pub struct ContactRecord {
    /// Every process generates a secret, and the job uses that of the first process.
    pub secret: Secret,
    pub rdma_status: RdmaStatus,
    /// The abstract name of the Unix socket for ranks on the same node.
    pub unix_socket_name: String,
    /// The port for ranks on other nodes, or 0 if the job has one node.
    pub tcp_port: u16,
    /// The addresses of `tcp_port`. There are at most `MAX_ADVERTISED_ADDRESSES`.
    pub addresses: Vec<IpAddr>,
}

impl ContactRecord {
    /// Returns the fields in order, separated by commas.
    pub fn encode(&self) -> String {
        let mut fields = vec![
            blake3::Hash::from_bytes(self.secret).to_hex().to_string(),
            self.rdma_status.as_str().to_owned(),
            self.unix_socket_name.clone(),
            self.tcp_port.to_string(),
        ];
        fields.extend(self.addresses.iter().map(IpAddr::to_string));
        fields.join(",")
    }

    /// Returns `None` if `text` is not a result of `encode`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        let secret = blake3::Hash::from_hex(fields.next()?).ok()?.into();
        let status_field = fields.next()?;
        let rdma_status = RdmaStatus::ALL.into_iter().find(|status| status.as_str() == status_field)?;
        let unix_socket_name = fields.next()?.to_owned();
        let tcp_port = fields.next()?.parse().ok()?;
        let addresses = fields.map(str::parse).collect::<Result<_, _>>().ok()?;
        Some(Self { secret, rdma_status, unix_socket_name, tcp_port, addresses })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_record(rdma_status: RdmaStatus, addresses: Vec<IpAddr>) -> ContactRecord {
        ContactRecord {
            secret: [0xa5; 32],
            rdma_status,
            unix_socket_name: "fffff".into(),
            tcp_port: u16::MAX,
            addresses,
        }
    }

    #[test]
    fn records_round_trip_and_fit_the_all_gather_limit() {
        let longest_addresses = vec![IpAddr::from([0xabcd_u16; 8]); MAX_ADVERTISED_ADDRESSES];
        for rdma_status in RdmaStatus::ALL {
            for addresses in [Vec::new(), vec![IpAddr::from([192, 0, 2, 1])], longest_addresses.clone()] {
                let record = create_record(rdma_status, addresses);
                let text = record.encode();
                assert!(text.len() <= MAX_VALUE_BYTES && !text.contains(' '), "{text}");
                assert!(ContactRecord::parse(&text) == Some(record), "{text}");
            }
        }
    }

    #[test]
    fn malformed_records_are_rejected() {
        let text = create_record(RdmaStatus::Available, Vec::new()).encode();
        let malformed_texts =
            ["", &text[1..], &text.replace("rdma", "other"), &text.replace(",65535", ""), &format!("{text},192.0.2")];
        for malformed_text in malformed_texts {
            assert!(ContactRecord::parse(malformed_text).is_none(), "{malformed_text}");
        }
    }
}
