//! A reliable-connected queue pair: its creation, its state transitions, and the posting of work requests.

use std::ffi::c_int;
use std::io;
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use rdma_sys::{ibv_qp_attr_mask as AttributeMask, *};

use super::domain::VerbsDomain;
use super::handle::{VerbsHandle, check_status};
use crate::transport::channel::RawBuffer;
use crate::transport::nic::RemoteKey;
use crate::transport::verbs::port_selection::Port;
use crate::types::plain::record;

/// No query reports a device's inline capacity, so these sizes are tried in order before 0.
const INLINE_SIZE_CANDIDATES: [u32; 2] = [220, 64];
/// The number of retransmissions before a work request fails. The maximum is 7, which Soft-RoCE treats as unlimited.
const RETRY_COUNT: u8 = 6;
/// A send for which the peer has no receive buffer is retried without limit. These values are the encodings of
/// "unlimited" and of an interval of 0.16 ms.
const UNLIMITED_RNR_RETRIES: u8 = 7;
const RNR_TIMER_CODE: u8 = 8;
/// The acknowledgement timeout is this unit times a power of two.
const ACK_TIMEOUT_UNIT_NANOSECONDS: u128 = 4096;
const MAX_ACK_TIMEOUT_EXPONENT: u32 = 31;
const HOP_LIMIT: u8 = 255;

record! {
    /// The parameters that a peer needs to connect to a queue pair.
    pub struct QueuePairAddress {
        pub gid: [u8; 16],
        pub queue_pair_number: u32,
        pub initial_psn: u32,
        pub lid: u16,
        pub mtu: u8,
        pub max_outstanding_reads: u8,
    }
}

#[derive(Clone, Copy)]
pub enum WorkRequestKind {
    Send,
    Write(RemoteKey),
    Read(RemoteKey),
}

impl WorkRequestKind {
    pub fn is_send(self) -> bool {
        matches!(self, Self::Send)
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::Read(_))
    }
}

pub struct QueuePair {
    handle: VerbsHandle<ibv_qp>,
    _domain: Arc<VerbsDomain>,
    pub number: u32,
    /// The maximum number of bytes that a work request can carry inline.
    pub max_inline_bytes: usize,
}

impl QueuePair {
    pub fn new(domain: &Arc<VerbsDomain>, send_queue_depth: usize) -> io::Result<Self> {
        for max_inline_bytes in INLINE_SIZE_CANDIDATES {
            if let Ok(queue_pair) = Self::with_inline_capacity(domain, send_queue_depth, max_inline_bytes) {
                return Ok(queue_pair);
            }
        }
        Self::with_inline_capacity(domain, send_queue_depth, 0)
    }

    fn with_inline_capacity(
        domain: &Arc<VerbsDomain>,
        send_queue_depth: usize,
        max_inline_bytes: u32,
    ) -> io::Result<Self> {
        // SAFETY: `verbs-object-lifetime`; zeros are valid attributes.
        let mut attributes = unsafe { zeroed::<ibv_qp_init_attr>() };
        attributes.qp_type = ibv_qp_type::IBV_QPT_RC;
        attributes.send_cq = domain.completion_queue.as_ptr();
        attributes.recv_cq = domain.completion_queue.as_ptr();
        attributes.srq = domain.shared_receive_queue.as_ptr();
        attributes.cap.max_send_wr = send_queue_depth as u32;
        attributes.cap.max_send_sge = 1;
        attributes.cap.max_inline_data = max_inline_bytes;
        // SAFETY: `verbs-object-lifetime`; the queue pair holds its domain.
        unsafe {
            let handle =
                VerbsHandle::new(ibv_create_qp(domain.protection_domain.as_ptr(), &mut attributes), ibv_destroy_qp)?;
            let number = (*handle.as_ptr()).qp_num;
            Ok(Self { handle, _domain: domain.clone(), number, max_inline_bytes: max_inline_bytes as usize })
        }
    }

    /// Connects this queue pair, whose address is `local`, to `remote`, and makes it ready to send. A work request then
    /// fails once the peer has not responded for about `timeout`.
    pub fn connect(
        &self,
        port: &Port,
        gid_index: u8,
        local: &QueuePairAddress,
        remote: &QueuePairAddress,
        timeout: Duration,
    ) -> io::Result<()> {
        // SAFETY: `verbs-object-lifetime`; zeros are valid attributes.
        let mut attributes = unsafe { zeroed::<ibv_qp_attr>() };
        attributes.port_num = port.number;
        attributes.qp_access_flags =
            (ibv_access_flags::IBV_ACCESS_REMOTE_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_READ).0;
        attributes.path_mtu = local.mtu.min(remote.mtu).into();
        attributes.dest_qp_num = remote.queue_pair_number;
        attributes.sq_psn = local.initial_psn;
        attributes.rq_psn = remote.initial_psn;
        attributes.max_rd_atomic = local.max_outstanding_reads.min(remote.max_outstanding_reads);
        attributes.max_dest_rd_atomic = local.max_outstanding_reads;
        attributes.min_rnr_timer = RNR_TIMER_CODE;
        attributes.rnr_retry = UNLIMITED_RNR_RETRIES;
        attributes.retry_cnt = RETRY_COUNT;
        // The first attempt and the retries share `timeout` equally.
        let units_per_attempt = timeout.as_nanos() / ACK_TIMEOUT_UNIT_NANOSECONDS / u128::from(RETRY_COUNT + 1);
        attributes.timeout = units_per_attempt.ilog2().min(MAX_ACK_TIMEOUT_EXPONENT) as u8;
        let path = &mut attributes.ah_attr;
        path.port_num = port.number;
        path.dlid = remote.lid;
        path.is_global = port.is_global.into();
        path.grh.dgid.raw = remote.gid;
        path.grh.sgid_index = gid_index;
        path.grh.hop_limit = HOP_LIMIT;

        let init_mask =
            AttributeMask::IBV_QP_PKEY_INDEX | AttributeMask::IBV_QP_PORT | AttributeMask::IBV_QP_ACCESS_FLAGS;
        let ready_to_receive_mask = AttributeMask::IBV_QP_AV
            | AttributeMask::IBV_QP_PATH_MTU
            | AttributeMask::IBV_QP_DEST_QPN
            | AttributeMask::IBV_QP_RQ_PSN
            | AttributeMask::IBV_QP_MAX_DEST_RD_ATOMIC
            | AttributeMask::IBV_QP_MIN_RNR_TIMER;
        let ready_to_send_mask = AttributeMask::IBV_QP_SQ_PSN
            | AttributeMask::IBV_QP_TIMEOUT
            | AttributeMask::IBV_QP_RETRY_CNT
            | AttributeMask::IBV_QP_RNR_RETRY
            | AttributeMask::IBV_QP_MAX_QP_RD_ATOMIC;
        let transitions = [
            (ibv_qp_state::IBV_QPS_INIT, init_mask),
            (ibv_qp_state::IBV_QPS_RTR, ready_to_receive_mask),
            (ibv_qp_state::IBV_QPS_RTS, ready_to_send_mask),
        ];
        for (state, mask) in transitions {
            attributes.qp_state = state;
            let mask = (mask | AttributeMask::IBV_QP_STATE).0 as c_int;
            // SAFETY: `verbs-object-lifetime`; the queue pair is live.
            check_status(unsafe { ibv_modify_qp(self.handle.as_ptr(), &mut attributes, mask) })?;
        }
        Ok(())
    }

    /// Posts a work request to the send queue. Without an `lkey`, the bytes of `local` are sent inline.
    ///
    /// # Safety
    /// `local` must be valid during the call. With an `lkey`, it must stay registered until the request completes.
    pub unsafe fn post_send(
        &self,
        work_request_id: u64,
        kind: WorkRequestKind,
        local: RawBuffer,
        lkey: Option<u32>,
        is_signalled: bool,
    ) -> io::Result<()> {
        let mut gather_entry =
            ibv_sge { addr: local.as_ptr() as u64, length: local.len() as u32, lkey: lkey.unwrap_or(0) };
        let (opcode, remote) = match kind {
            WorkRequestKind::Send => (ibv_wr_opcode::IBV_WR_SEND, RemoteKey::default()),
            WorkRequestKind::Write(remote) => (ibv_wr_opcode::IBV_WR_RDMA_WRITE, remote),
            WorkRequestKind::Read(remote) => (ibv_wr_opcode::IBV_WR_RDMA_READ, remote),
        };
        // SAFETY: `verbs-object-lifetime`; zeros are a valid work request.
        let mut request = unsafe { zeroed::<ibv_send_wr>() };
        request.wr_id = work_request_id;
        request.sg_list = &mut gather_entry;
        request.num_sge = 1;
        request.opcode = opcode;
        request.wr.rdma = rdma_t { remote_addr: remote.address, rkey: remote.rkey };
        if lkey.is_none() {
            request.send_flags |= ibv_send_flags::IBV_SEND_INLINE.0;
        }
        if is_signalled {
            request.send_flags |= ibv_send_flags::IBV_SEND_SIGNALED.0;
        }
        // SAFETY: `verbs-object-lifetime`; the queue pair is live, and the caller keeps `local` valid.
        check_status(unsafe { ibv_post_send(self.handle.as_ptr(), &mut request, &mut null_mut()) })
    }
}
