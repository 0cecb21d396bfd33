//! The resources that a rank keeps between its `on_stream` scopes on one team, so that only the first scope allocates.
//!
//! A team is a group of ranks, like an MPI communicator, and a rank is a thread. Each scope has a proxy thread, which
//! runs the host tasks that the GPU cannot perform itself. The pinned words and the device words are control words in
//! host and in GPU memory (see `ring.rs`).

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use super::proxy::WarpCounts;
use super::ring::{BARRIER_ARRIVAL_COUNT, DEVICE_WORD_COUNT, FIRST_SLOT, RequestRing, SLOT_COUNT, SLOT_WORDS};
use crate::array::Segment;
use crate::array::Signal;
use crate::collective::{CollectiveCall, Communicator};
use crate::device::{GpuDevice, GpuQueue, PinnedBuffer};
use crate::error::{ErrorKind, Result};
use crate::job::Job;
use crate::job::settings;
use crate::memory::Device;
use crate::rank::Rank;
use crate::rma::{GlobalRef, MemoryRegion, Route};
use crate::segment::Window;

const PINNED_WORD_COUNT: usize = FIRST_SLOT + SLOT_COUNT * SLOT_WORDS;
/// A dissemination barrier has a round for each bit of the rank count.
const MAX_BARRIER_ROUNDS: usize = usize::BITS as usize;

/// CUDA's setting for the number of hardware queues of a process on one GPU, with its default and its limit.
const MAX_CONNECTIONS_VARIABLE: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
const DEFAULT_HARDWARE_QUEUE_COUNT: usize = 8;
const MAX_HARDWARE_QUEUE_COUNT: usize = 32;
/// The user's stream, and the stream of the rank's `GpuQueue`.
const STREAMS_PER_RANK: usize = 2;

pub struct StreamState {
    /// Each rank's device words, in one collective allocation.
    pub device_window: Window,
    /// `None` if every rank's GPU can update every rank's device words. Otherwise the proxy threads run the stream's
    /// barriers, with one of these signals for each round.
    pub barrier_signals: Option<Arc<Segment<Signal>>>,
    /// The number of the team's ranks in this process that use this rank's GPU, including this rank.
    pub ranks_on_device: usize,
    pub queue: Arc<GpuQueue>,
    pinned_words: PinnedBuffer,
    /// The numbers of barriers and of host tasks that all scopes so far have enqueued.
    pub barrier_count: Cell<u64>,
    pub host_task_count: Cell<u64>,
    pub warp_counts: Cell<WarpCounts>,
}

thread_local! {
    /// The state of each team on which this thread has opened a scope. A `Rank` never leaves its thread.
    static STATES_BY_TEAM: RefCell<Vec<(Weak<Communicator>, Rc<StreamState>)>> = const { RefCell::new(Vec::new()) };
}

/// Frees the states of this thread's teams in `job`.
pub(crate) fn release_stream_states(job: &Arc<Job>) {
    let is_in_other_job = |team: &Weak<Communicator>| team.upgrade().is_some_and(|team| !Arc::ptr_eq(&team.job, job));
    STATES_BY_TEAM.with_borrow_mut(|states| states.retain(|(team, _)| is_in_other_job(team)));
}

impl StreamState {
    /// Returns the state of `rank`, if it has opened a scope on its team.
    pub fn find(rank: &Rank) -> Option<Rc<Self>> {
        STATES_BY_TEAM.with_borrow(|states| {
            let (_, state) = states.iter().find(|(team, _)| team.as_ptr() == Arc::as_ptr(&rank.communicator))?;
            Some(state.clone())
        })
    }

    /// Collective, until it has succeeded once on this team.
    pub fn get_or_create(rank: &Rank, call: CollectiveCall) -> Result<Rc<Self>> {
        if let Some(state) = Self::find(rank) {
            return Ok(state);
        }
        // Freeing has the same restrictions as the allocation below, so the states of dropped teams are freed here.
        STATES_BY_TEAM.with_borrow_mut(|states| states.retain(|(team, _)| team.strong_count() > 0));
        let state = Rc::new(Self::new(rank, call)?);
        STATES_BY_TEAM.with_borrow_mut(|states| states.push((Arc::downgrade(&rank.communicator), state.clone())));
        Ok(state)
    }

    /// Collective.
    fn new(rank: &Rank, call: CollectiveCall) -> Result<Self> {
        let device_window = rank.allocate_window::<u64>(call, DEVICE_WORD_COUNT, Device::Gpu)?;
        let Route::Gpu(queue) = device_window.get_local_region().route.clone() else {
            unreachable!("the local region of a GPU window has a GPU route")
        };
        let is_single_gpu = rank.min(u8::from(device_window.is_fully_accessible_from(&queue))) != 0;
        let barrier_signals = if is_single_gpu {
            None
        } else {
            let window = rank.allocate_window::<Signal>(call, MAX_BARRIER_ROUNDS, Device::Host)?;
            Some(Arc::new(Segment::from_window(window)))
        };
        let is_local_to_device = |region: &&MemoryRegion| {
            matches!(&region.route, Route::Gpu(region_queue) if Arc::ptr_eq(region_queue, &queue))
                && rank.communicator.is_in_process(region.part_index)
        };
        let ranks_on_device = device_window.regions.iter().filter(is_local_to_device).count();
        let pinned_words = rank.propagate_error(call, prepare_device(queue.stream.device, ranks_on_device))?;
        Ok(Self {
            device_window,
            barrier_signals,
            ranks_on_device,
            queue,
            pinned_words,
            barrier_count: Cell::new(0),
            host_task_count: Cell::new(0),
            warp_counts: Cell::default(),
        })
    }

    pub fn get_ring(&self) -> RequestRing<'_> {
        RequestRing(self.pinned_words.as_atomic_words())
    }

    /// Returns the address of the pinned word at `word_index`, which is valid on the GPU too.
    pub fn get_pinned_address(&self, word_index: usize) -> u64 {
        self.get_ring().0[word_index].as_ptr() as u64
    }

    /// Returns this rank's `BARRIER_ARRIVAL_COUNT`.
    pub fn get_barrier_counter(&self) -> GlobalRef<'_, u64> {
        self.device_window.get_local_region().get_element(BARRIER_ARRIVAL_COUNT)
    }
}

/// Does the local set-up that would deadlock behind a stream's wait, and returns the pinned words.
fn prepare_device(device: &'static GpuDevice, ranks_on_device: usize) -> Result<PinnedBuffer> {
    check_hardware_queue_count(ranks_on_device)?;
    device.load_builtin_kernels()?;
    PinnedBuffer::new(device, PINNED_WORD_COUNT * size_of::<u64>())
}

/// Streams that share a hardware queue block each other, so a wait could block the stream that would satisfy it.
fn check_hardware_queue_count(ranks_on_device: usize) -> Result<()> {
    let required_count = STREAMS_PER_RANK * ranks_on_device;
    let configured_count = settings::read_integer(MAX_CONNECTIONS_VARIABLE)?.unwrap_or(DEFAULT_HARDWARE_QUEUE_COUNT);
    let available_count = configured_count.min(MAX_HARDWARE_QUEUE_COUNT);
    if required_count <= available_count {
        return Ok(());
    }
    Err(ErrorKind::Invalid.with_message(format_args!(
        "`on_stream` needs {required_count} hardware queues for {ranks_on_device} ranks of one process on one GPU, but \
         CUDA uses {available_count}. Set {MAX_CONNECTIONS_VARIABLE}={MAX_HARDWARE_QUEUE_COUNT}, which allows {} \
         ranks, or start fewer ranks in each process",
        MAX_HARDWARE_QUEUE_COUNT / STREAMS_PER_RANK
    )))
}
