//! Groups everything that a rank needs to allocate and free the segments of one team.
//!
//! The operations are methods of `SegmentManager` in the sibling files. Each one that takes a `CollectiveCall` is
//! collective over the team, and returns the same error on all ranks.
//!
//! A segment is memory that a team allocates collectively. A team is like an MPI communicator, and its context ID
//! identifies it.

use std::cell::Cell;
use std::sync::Arc;

use super::registry::SegmentRegistry;
use crate::collective::{CollectiveCall, CollectiveContext, Communicator};

/// A job on one node starts without a network, and opens it when a segment first needs it.
pub(crate) trait NetworkOpener {
    /// Collective over the whole job.
    fn open_network(&self, call: CollectiveCall);
}

/// The part of a rank's segment state that is specific to one team.
pub(crate) struct TeamSegmentState {
    /// The context IDs of the team's ancestors, followed by its own.
    pub(super) context_chain: Arc<[u64]>,
    /// Whether this team has completed the collective assignment of GPUs.
    pub(super) has_assigned_devices: Cell<bool>,
}

impl TeamSegmentState {
    /// `parent` is the state of the team from which this one was split, or `None` for the whole job.
    pub fn new(context_id: u64, parent: Option<&Self>) -> Self {
        let ancestor_ids = parent.map_or(&[][..], |parent| &parent.context_chain);
        Self { context_chain: [ancestor_ids, &[context_id]].concat().into(), has_assigned_devices: Cell::new(false) }
    }
}

pub(crate) struct SegmentManager<'a> {
    pub(super) collectives: &'a CollectiveContext,
    pub(super) communicator: &'a Communicator,
    pub(super) registry: &'a SegmentRegistry,
    pub(super) team_state: &'a TeamSegmentState,
    pub(super) network_opener: &'a dyn NetworkOpener,
}

impl<'a> SegmentManager<'a> {
    /// The flag of `collectives` must come from `registry.create_drop_flag()`.
    pub fn new(
        collectives: &'a CollectiveContext,
        registry: &'a SegmentRegistry,
        team_state: &'a TeamSegmentState,
        network_opener: &'a dyn NetworkOpener,
    ) -> Self {
        Self { collectives, communicator: &collectives.communicator, registry, team_state, network_opener }
    }
}
