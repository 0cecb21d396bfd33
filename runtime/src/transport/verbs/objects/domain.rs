//! The objects that all of a rank's queue pairs share: a protection domain, a completion queue with its completion
//! channel, and a shared receive queue.

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::null_mut;
use std::sync::Arc;

use rdma_sys::*;

use super::device::VerbsDevice;
use super::handle::{VerbsHandle, check_status};
use crate::transport::channel::RawBuffer;

const COMPLETIONS_PER_POLL: usize = 16;

/// Children are declared before their parents, because fields are dropped in order.
pub struct VerbsDomain {
    pub(super) shared_receive_queue: VerbsHandle<ibv_srq>,
    pub(super) completion_queue: VerbsHandle<ibv_cq>,
    completion_channel: VerbsHandle<ibv_comp_channel>,
    pub(super) protection_domain: VerbsHandle<ibv_pd>,
    _device: VerbsDevice,
}

pub struct WorkCompletion {
    pub queue_pair_number: u32,
    pub work_request_id: u64,
    /// The number of bytes received, which is 0 for a request on a send queue, or a description of the failure.
    pub result: Result<usize, String>,
}

impl VerbsDomain {
    pub fn new(
        device: VerbsDevice,
        receive_queue_depth: usize,
        completion_queue_depth: usize,
    ) -> io::Result<Arc<Self>> {
        let context = device.context.as_ptr();
        // SAFETY: `verbs-object-lifetime`; each object is created after its parent, and is dropped before it.
        unsafe {
            let protection_domain = VerbsHandle::new(ibv_alloc_pd(context), ibv_dealloc_pd)?;
            let completion_channel = VerbsHandle::new(ibv_create_comp_channel(context), ibv_destroy_comp_channel)?;
            rustix::io::ioctl_fionbio(BorrowedFd::borrow_raw((*completion_channel.as_ptr()).fd), true)?;
            let completion_queue = VerbsHandle::new(
                ibv_create_cq(context, completion_queue_depth as c_int, null_mut(), completion_channel.as_ptr(), 0),
                ibv_destroy_cq,
            )?;
            let mut attributes = zeroed::<ibv_srq_init_attr>();
            attributes.attr.max_wr = receive_queue_depth as u32;
            attributes.attr.max_sge = 1;
            let shared_receive_queue =
                VerbsHandle::new(ibv_create_srq(protection_domain.as_ptr(), &mut attributes), ibv_destroy_srq)?;
            Ok(Arc::new(Self {
                shared_receive_queue,
                completion_queue,
                completion_channel,
                protection_domain,
                _device: device,
            }))
        }
    }

    /// Posts `buffer` to the shared receive queue.
    ///
    /// # Safety
    /// `buffer` must stay registered under `lkey`, and must not be accessed, until its completion.
    pub unsafe fn post_receive(&self, work_request_id: u64, buffer: RawBuffer, lkey: u32) -> io::Result<()> {
        let mut scatter_entry = ibv_sge { addr: buffer.as_ptr() as u64, length: buffer.len() as u32, lkey };
        let mut request =
            ibv_recv_wr { wr_id: work_request_id, next: null_mut(), sg_list: &mut scatter_entry, num_sge: 1 };
        // SAFETY: `verbs-object-lifetime`; the queue is live, and the caller keeps `buffer` registered.
        check_status(unsafe { ibv_post_srq_recv(self.shared_receive_queue.as_ptr(), &mut request, &mut null_mut()) })
    }

    /// Empties the completion queue, and calls `on_completion` for each entry.
    pub fn poll_completions(&self, mut on_completion: impl FnMut(WorkCompletion)) {
        let mut batch = MaybeUninit::<[ibv_wc; COMPLETIONS_PER_POLL]>::uninit();
        let entries = batch.as_mut_ptr().cast::<ibv_wc>();
        loop {
            // SAFETY: `verbs-object-lifetime`; the queue is live, and `batch` has the capacity that is passed.
            let entry_count =
                unsafe { ibv_poll_cq(self.completion_queue.as_ptr(), COMPLETIONS_PER_POLL as c_int, entries) };
            if entry_count <= 0 {
                return;
            }
            for index in 0..entry_count as usize {
                // SAFETY: the library has written the first `entry_count` entries.
                on_completion(unsafe { read_completion(entries.add(index)) });
            }
        }
    }

    /// Consumes earlier notifications, and returns a descriptor that the next completion makes readable.
    pub fn arm_notification(&self) -> RawFd {
        let channel = self.completion_channel.as_ptr();
        let queue = self.completion_queue.as_ptr();
        // SAFETY: `verbs-object-lifetime`; the channel and the queue are live.
        unsafe {
            while ibv_get_cq_event(channel, &mut null_mut(), &mut null_mut()) == 0 {
                ibv_ack_cq_events(queue, 1);
            }
            // 0 requests a notification for any completion, and not only for solicited ones.
            ibv_req_notify_cq(queue, 0);
            (*channel).fd
        }
    }
}

/// # Safety
/// `ibv_poll_cq` must have written `entry`. It may leave some fields uninitialised, so `entry` is not a reference.
unsafe fn read_completion(entry: *const ibv_wc) -> WorkCompletion {
    // SAFETY: only the fields that are defined for the entry's status and opcode are read.
    unsafe {
        let result = match (*entry).status {
            ibv_wc_status::IBV_WC_SUCCESS if (*entry).opcode != ibv_wc_opcode::IBV_WC_RECV => Ok(0),
            ibv_wc_status::IBV_WC_SUCCESS => Ok((*entry).byte_len as usize),
            status => Err(CStr::from_ptr(ibv_wc_status_str(status)).to_string_lossy().into_owned()),
        };
        WorkCompletion { queue_pair_number: (*entry).qp_num, work_request_id: (*entry).wr_id, result }
    }
}
