//! The halo exchange, which is one-sided and needs no barrier.
//!
//! In each round, a rank puts its border cells into each neighbour's receive buffer and increments that neighbour's
//! signal. The neighbour waits for the signal, and then copies the cells into its padding.
//!
//! Each rank has two receive buffers and two signals, and round `n` uses those of index `n % 2`. Two are enough,
//! because a rank receives from every rank that it sends to, and so is never more than one round ahead of a neighbour.
//!
//! A tile is the box of cells that one rank owns. The padding around it holds its halo, the copies of its neighbours'
//! cells. A signal is a counter that other ranks increment, and a round is one exchange.

use super::geometry::GridGeometry;
use super::halo_plan::{ExchangePlan, HaloMessage, HaloSpec, count_halo_cells};
use crate::array::Signal;
use crate::array::{Segment, Shared};
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::memory::Device;
use crate::rank::Rank;
use crate::rma::{CopyDestination, CopyOperand, CopySource};
use crate::segment::Window;
use crate::types::transfer_shape::TransferShape;

/// The copies of one round, each as `(destination, source, shape)`.
pub struct HaloCopies<'a> {
    pub sends: Vec<(CopyOperand<'a>, CopyOperand<'a>, TransferShape)>,
    pub receives: Vec<(CopyOperand<'a>, CopyOperand<'a>, TransferShape)>,
}

/// Selects received messages by their sender.
#[derive(Clone, Copy, PartialEq)]
pub enum HaloSource {
    /// Periodic images of this rank's own tile, which can be unpacked directly after `send`.
    OwnRank,
    /// Other ranks, whose messages can be unpacked after `wait`.
    Neighbours,
}

pub struct HaloExchange {
    geometry: GridGeometry,
    own_rank: usize,
    /// Shared memory in which each rank has a part, whose two halves are its receive buffers.
    receive_buffers: Window,
    arrival_signals: Segment<Signal>,
    round_number: usize,
    /// The count of each local signal once all the rounds started so far have arrived.
    expected_signal_counts: [u64; 2],
    /// The plan of the latest round, which is reused while the `HaloSpec` stays the same.
    plan: ExchangePlan,
}

impl HaloExchange {
    /// Allocates the receive buffers and the signals. Collective.
    #[track_caller]
    pub fn new<T: Shared>(rank: &Rank, call: CollectiveCall, geometry: GridGeometry, device: Device) -> Result<Self> {
        let own_rank = rank.id();
        // A receive buffer must hold the halo of an explicit exchange, and the deepest halo of a sweep.
        let explicit_halo = HaloSpec::from_depth(geometry.get_halo_depth(), true, true);
        let sweep_depth = explicit_halo.depth.map(|width| width * geometry.max_fused_steps as isize);
        let sweep_halo = HaloSpec::from_depth(geometry.remove_wrapped_axes(sweep_depth), true, false);
        let capacity =
            count_halo_cells(&geometry, own_rank, explicit_halo).max(count_halo_cells(&geometry, own_rank, sweep_halo));
        let receive_buffers = rank.allocate_window::<T>(call, 2 * capacity, device)?;
        let arrival_signals = Segment::from_window(rank.allocate_window::<Signal>(call, 2, Device::Host)?);
        Ok(Self {
            geometry,
            own_rank,
            receive_buffers,
            arrival_signals,
            round_number: 0,
            expected_signal_counts: [0; 2],
            plan: ExchangePlan::default(),
        })
    }

    /// Replaces the geometry with one that differs only in `has_boundary_padding`.
    pub fn set_geometry(&mut self, geometry: GridGeometry) {
        self.geometry = geometry;
        self.plan = ExchangePlan::default();
    }

    /// Returns the position of `message` in the buffer that `receiver` uses for `round_number`.
    fn get_receive_operand(&self, message: &HaloMessage, receiver: usize, round_number: usize) -> CopyDestination<'_> {
        let both_buffers = self.receive_buffers.regions[receiver].as_span();
        let buffer_bytes = both_buffers.get_byte_count() / 2;
        let buffer_start = round_number % 2 * buffer_bytes;
        let buffer = both_buffers.slice(buffer_start..buffer_start + buffer_bytes);
        CopyDestination::from(buffer).add_offset(message.receive_buffer_byte_offset)
    }

    /// Lists the copies of a round on the buffer `tile`, for a caller that synchronises the rounds itself. They have
    /// been checked against the bounds of their buffers.
    pub fn list_copies<'a>(&'a self, tile: CopyDestination<'a>, halo: HaloSpec, round_number: usize) -> HaloCopies<'a> {
        let check_copy = |destination: CopyDestination<'a>, source: CopySource<'a>, shape: TransferShape| {
            (destination.check_shape(&shape), source.check_shape(&shape), shape)
        };
        let plan = ExchangePlan::new(&self.geometry, self.own_rank, halo);
        let sends = plan.sends.iter().map(|message| {
            let destination = self.get_receive_operand(message, message.peer, round_number);
            check_copy(destination, tile.add_offset(message.tile_byte_offset).as_source(), message.shape)
        });
        let receives = plan.receives.iter().map(|message| {
            let source = self.get_receive_operand(message, self.own_rank, round_number).as_source();
            check_copy(tile.add_offset(message.tile_byte_offset), source, message.shape)
        });
        HaloCopies { sends: sends.collect(), receives: receives.collect() }
    }

    /// Starts a round by sending the borders of `tile`, a buffer with this rank's `TileLayout`. The previous round must
    /// have been completed with `wait`.
    pub fn send(&mut self, tile: CopySource, halo: HaloSpec) {
        self.send_without_signal(tile, halo);
        self.signal_neighbours();
    }

    /// Like `send`, for a caller that then signals and waits on another exchange with the same neighbours.
    pub fn send_without_signal(&mut self, tile: CopySource, halo: HaloSpec) {
        if halo != self.plan.halo {
            self.plan = ExchangePlan::new(&self.geometry, self.own_rank, halo);
        }
        self.round_number += 1;
        for message in &self.plan.sends {
            let destination = self.get_receive_operand(message, message.peer, self.round_number);
            destination.start_copy_from(tile.add_offset(message.tile_byte_offset), &message.shape);
        }
    }

    /// Announces everything that this rank has sent to its neighbours.
    pub fn signal_neighbours(&mut self) {
        // Copies on a GPU's stream must complete before the signals announce them.
        if !self.plan.neighbours.is_empty() {
            self.receive_buffers.get_local_region().as_span().wait_for_copies();
        }
        let signal_index = self.round_number % 2;
        for &peer in &self.plan.neighbours {
            self.arrival_signals.at(peer, signal_index).raise();
        }
        self.expected_signal_counts[signal_index] += self.plan.neighbours.len() as u64;
    }

    /// Waits until the messages of the current round have arrived from every neighbour.
    pub fn wait(&self) {
        let signal_index = self.round_number % 2;
        let signal = self.arrival_signals.at(self.own_rank, signal_index);
        signal.wait_with_reason(self.expected_signal_counts[signal_index], "a halo exchange");
    }

    /// Copies the current round's messages from `source` into the padding of `tile`. If `preserves_boundary`, it omits
    /// the cells beyond a fixed (non-periodic) edge.
    pub fn unpack(&self, tile: CopyDestination, source: HaloSource, preserves_boundary: bool) {
        for message in &self.plan.receives {
            let sender = if message.peer == self.own_rank { HaloSource::OwnRank } else { HaloSource::Neighbours };
            if sender != source || (message.is_boundary && preserves_boundary) {
                continue;
            }
            let received = self.get_receive_operand(message, self.own_rank, self.round_number);
            tile.add_offset(message.tile_byte_offset).start_copy_from(received.as_source(), &message.shape);
        }
    }
}
