//! The layout of a service's shared memory.
//!
//! Each pair of ranks has `LANE_COUNT` independent *lanes* (ordered queues of calls), and each lane has one ring
//! channel for requests and one for responses. A *mailbox* is the ring buffer of one channel, in the receiver's memory.
//! Every rank has three windows:
//!
//! - The request window holds a cache line with the termination signal, the credit signals of the rank's response
//!   channels, and its request mailboxes. A server thread therefore waits on this window only.
//! - The response window has the same layout, with the credit signals of the request channels.
//! - The staging window holds `SLOT_COUNT` slots, from which peers read rendezvous payloads.
//!
//! A *window* is a handle to a collective allocation. A *signal* is a counter that any rank can increment and its owner
//! can wait on. A *credit* signal counts the bytes that a channel's receiver has consumed. In a *rendezvous*, the
//! receiver reads the payload from the sender's memory.

use std::sync::Mutex;

use super::hints::{FunctionDescriptor, MAX_MAILBOX_PAYLOAD_BYTES, Transport};
use super::nesting::MAX_CALL_DEPTH;
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::job::WakeupChannel;
use crate::memory::Device;
use crate::rank::Rank;
use crate::rma::{GlobalRef, GlobalSpan, MemoryRegion, Route};
use crate::segment::Window;
use crate::segment::WindowOptions;
use crate::util::simd::CACHE_LINE_BYTES;
use crate::util::sync::lock;

/// Calls from outside a handler have depth 0, and use these two lanes. Each greater depth has one lane.
pub const PRIORITY_LANE: usize = 0;
pub const BULK_LANE: usize = 1;
pub const LANE_COUNT: usize = MAX_CALL_DEPTH + 1;

pub const SIGNAL_BYTES: usize = size_of::<u64>();
/// The size of a staging slot.
pub const SLOT_BYTES: usize = 256 << 10;
const SLOT_COUNT: usize = 8;

/// The limit on the total size of a lane's mailboxes in one window, unless they have the minimum size.
const MAX_LANE_BYTES: usize = 4 << 20;
const MIN_MAILBOX_BYTES: usize = 512;
const NESTED_LANE_MAILBOX_BYTES: usize = 8 << 10;
/// A mailbox of depth 0 is sized for this many of its lane's largest hinted payload, or of the default if that is
/// larger.
const PAYLOADS_PER_MAILBOX: usize = 4;
const DEFAULT_PAYLOAD_BYTES: usize = 32 << 10;

/// Returns the nesting depth of the calls in `lane`.
#[inline]
pub fn get_lane_depth(lane: usize) -> usize {
    lane.saturating_sub(BULK_LANE)
}

/// Returns the lane for calls at `depth`, which must be at least 1.
#[inline]
pub fn get_nested_lane(depth: usize) -> usize {
    BULK_LANE + depth
}

/// Returns the other lane of depth 0, or `None` for a lane of nested calls.
#[inline]
pub fn get_sibling_lane(lane: usize) -> Option<usize> {
    match lane {
        PRIORITY_LANE => Some(BULK_LANE),
        BULK_LANE => Some(PRIORITY_LANE),
        _ => None,
    }
}

/// Returns the lane for calls of `function` at depth 0.
pub fn select_top_level_lane(function: &FunctionDescriptor) -> usize {
    if function.is_bulk() { BULK_LANE } else { PRIORITY_LANE }
}

/// Returns the size of each mailbox of `lane`, which is a power of two.
fn compute_mailbox_bytes(lane: usize, functions: &[FunctionDescriptor], rank_count: usize) -> usize {
    let mut requested_bytes = if get_lane_depth(lane) > 0 { NESTED_LANE_MAILBOX_BYTES } else { MIN_MAILBOX_BYTES };
    for function in functions.iter().filter(|function| select_top_level_lane(function) == lane) {
        let hinted_bytes = function.caller_hints.payload.max(function.server_hints.payload).unwrap_or(0);
        let payload_bytes = hinted_bytes.clamp(DEFAULT_PAYLOAD_BYTES, MAX_MAILBOX_PAYLOAD_BYTES);
        requested_bytes = requested_bytes.max(PAYLOADS_PER_MAILBOX * payload_bytes);
    }
    1 << requested_bytes.min(MAX_LANE_BYTES / rank_count).max(MIN_MAILBOX_BYTES).ilog2()
}

fn get_transport(region: &MemoryRegion) -> Transport {
    match &region.route {
        Route::Remote(remote) if remote.remote_key.is_some() => Transport::Rdma,
        Route::Remote(_) => Transport::Tcp,
        _ => Transport::SharedMemory,
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum RingDirection {
    Requests,
    Responses,
}

/// Identifies a ring channel between this rank and `peer`.
#[derive(Clone, Copy)]
pub struct RingId {
    pub direction: RingDirection,
    pub peer: usize,
    pub lane: usize,
}

/// The position of a lane's mailbox among the mailboxes for one sender.
#[derive(Clone, Copy, Default)]
struct MailboxExtent {
    offset: usize,
    size_bytes: usize,
}

/// A staging slot is in use until the credit of the channel `ring_id` reaches `release_credit`.
#[derive(Clone, Copy)]
struct SlotOwner {
    ring_id: RingId,
    release_credit: u64,
}

pub struct MailboxSet {
    /// Indexed by `RingDirection`.
    windows: [Window; 2],
    staging_window: Window,
    slot_owners: Mutex<[Option<SlotOwner>; SLOT_COUNT]>,
    first_mailbox_offset: usize,
    /// The total size of the mailboxes for one sender.
    bytes_per_sender: usize,
    mailbox_extents: [MailboxExtent; LANE_COUNT],
    /// The transport to each rank.
    pub transports: Vec<Transport>,
    pub own_rank: usize,
}

impl MailboxSet {
    /// Allocates the windows. Collective.
    pub fn new(rank: &Rank, call: CollectiveCall, functions: &[FunctionDescriptor]) -> Result<Self> {
        let rank_count = rank.count();
        let mut mailbox_extents = [MailboxExtent::default(); LANE_COUNT];
        let mut bytes_per_sender = 0;
        for (lane, extent) in mailbox_extents.iter_mut().enumerate() {
            let size_bytes = compute_mailbox_bytes(lane, functions, rank_count);
            *extent = MailboxExtent { offset: bytes_per_sender, size_bytes };
            bytes_per_sender += size_bytes;
        }
        let credit_bytes = (SIGNAL_BYTES * LANE_COUNT * rank_count).next_multiple_of(CACHE_LINE_BYTES);
        let first_mailbox_offset = CACHE_LINE_BYTES + credit_bytes;
        let window_bytes = first_mailbox_offset + rank_count * bytes_per_sender;

        let allocate_window = |size_bytes, wakeup_channel| {
            let options = WindowOptions { wakeup_channel, is_message_buffer: true };
            rank.allocate_window_with_options::<u8>(call, size_bytes, Device::Host, options)
        };
        // Requests wake only the server threads.
        let request_window = allocate_window(window_bytes, WakeupChannel::Dedicated)?;
        let response_window = allocate_window(window_bytes, WakeupChannel::Default)?;
        let staging_window = allocate_window(SLOT_COUNT * SLOT_BYTES, WakeupChannel::Default)?;
        for region in request_window.regions.iter().chain(&response_window.regions) {
            assert_eq!(region.size_bytes, window_bytes, "every rank must compute the same mailbox layout");
        }
        let transports = request_window.regions.iter().map(get_transport).collect();
        Ok(Self {
            windows: [request_window, response_window],
            staging_window,
            slot_owners: Mutex::default(),
            first_mailbox_offset,
            bytes_per_sender,
            mailbox_extents,
            transports,
            own_rank: rank.id(),
        })
    }

    pub fn get_rank_count(&self) -> usize {
        self.transports.len()
    }

    /// Returns this rank's part of the window whose mailboxes receive `direction`.
    #[inline]
    pub fn get_local_region(&self, direction: RingDirection) -> &MemoryRegion {
        self.windows[direction as usize].get_local_region()
    }

    /// Converts `rank` from its number in the service's team to its number in the job.
    pub fn get_rank_in_job(&self, rank: usize) -> usize {
        self.staging_window.regions[rank].owner_rank
    }

    /// Returns the signal that ends `serve_only` on `rank`. Incrementing it wakes that rank's server threads.
    pub fn get_termination_signal(&self, rank: usize) -> GlobalRef<'_, u64> {
        self.windows[RingDirection::Requests as usize].regions[rank].get_element(0)
    }

    /// Returns the mailbox at the peer, to which this rank sends.
    #[inline]
    pub fn get_outgoing_mailbox(&self, ring_id: RingId) -> GlobalSpan<'_> {
        self.get_mailbox(ring_id, self.own_rank, ring_id.peer)
    }

    /// Returns the mailbox at this rank, to which the peer sends.
    #[inline]
    pub fn get_incoming_mailbox(&self, ring_id: RingId) -> GlobalSpan<'_> {
        self.get_mailbox(ring_id, ring_id.peer, self.own_rank)
    }

    #[inline]
    fn get_mailbox(&self, ring_id: RingId, sender: usize, receiver: usize) -> GlobalSpan<'_> {
        let extent = self.mailbox_extents[ring_id.lane];
        let start = self.first_mailbox_offset + sender * self.bytes_per_sender + extent.offset;
        self.windows[ring_id.direction as usize].regions[receiver].as_span().slice(start..start + extent.size_bytes)
    }

    /// Returns the signal at this rank that counts the bytes which the peer has consumed from the outgoing mailbox.
    #[inline]
    pub fn get_local_credit_signal(&self, ring_id: RingId) -> GlobalRef<'_, u64> {
        self.get_credit_signal(ring_id, self.own_rank, ring_id.peer)
    }

    /// Returns the signal at the peer that counts the bytes which this rank has consumed from the incoming mailbox.
    #[inline]
    pub fn get_peer_credit_signal(&self, ring_id: RingId) -> GlobalRef<'_, u64> {
        self.get_credit_signal(ring_id, ring_id.peer, self.own_rank)
    }

    #[inline]
    fn get_credit_signal(&self, ring_id: RingId, sender: usize, receiver: usize) -> GlobalRef<'_, u64> {
        // Credit flows against the channel's data, so it is in the window of the other direction. The window's first
        // cache line holds the termination signal.
        let opposite_window = &self.windows[1 - ring_id.direction as usize];
        let signal_index = CACHE_LINE_BYTES / SIGNAL_BYTES + receiver * LANE_COUNT + ring_id.lane;
        opposite_window.regions[sender].get_element(signal_index)
    }

    /// Reserves a staging slot of this rank until the credit of `ring_id` reaches `release_credit`. Returns its index,
    /// or `None` if all slots are in use.
    pub fn acquire_slot(&self, ring_id: RingId, release_credit: u64) -> Option<usize> {
        let mut slot_owners = lock(&self.slot_owners);
        let is_released =
            |owner: SlotOwner| self.get_local_credit_signal(owner.ring_id).read_signal() >= owner.release_credit;
        let slot_index = slot_owners.iter().position(|owner| owner.is_none_or(is_released))?;
        slot_owners[slot_index] = Some(SlotOwner { ring_id, release_credit });
        Some(slot_index)
    }

    /// Returns a staging slot of `rank`. Panics unless `slot_index` is less than `SLOT_COUNT`.
    pub fn get_slot(&self, rank: usize, slot_index: usize) -> GlobalSpan<'_> {
        let start = slot_index * SLOT_BYTES;
        self.staging_window.regions[rank].as_span().slice(start..start + SLOT_BYTES)
    }
}
