//! The single-threaded state that a rank needs to make collective calls on one team (a group of ranks).
//!
//! The collectives themselves are methods of `CollectiveContext` in the sibling files.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::call::CollectiveCall;
use super::communicator::Communicator;
use super::hooks::{CollectiveObserver, PiggybackFlag};
use crate::rma::Worker;
use crate::util::call_context::{self, SourceLocation};

/// The state that one rank's contexts for all its teams share.
#[derive(Default)]
pub(crate) struct RankCollectiveState {
    /// While collective calls are forbidden, the end of the panic message. The double reference is one word to store.
    forbidden_context: Cell<Option<&'static &'static str>>,
    observer: RefCell<Option<Arc<dyn CollectiveObserver>>>,
}

impl RankCollectiveState {
    pub fn set_observer(&self, observer: Option<Arc<dyn CollectiveObserver>>) {
        self.observer.replace(observer);
    }

    /// Makes all later collective calls of the rank panic. `context` completes the panic message.
    pub fn disable_collectives(&self, context: &'static &'static str) {
        self.forbidden_context.set(Some(context));
    }

    /// Whether collective calls are forbidden with this `context`.
    pub fn is_disabled_by(&self, context: &str) -> bool {
        self.forbidden_context.get() == Some(&context)
    }
}

pub(crate) struct CollectiveContext {
    pub communicator: Arc<Communicator>,
    /// A bit that every barrier reduces with a logical or.
    pub flag: PiggybackFlag,
    rank_state: Rc<RankCollectiveState>,
    /// The panic message for a collective call, while such calls are forbidden on this team only.
    team_restriction: Cell<Option<&'static str>>,
    /// The number of sparse exchanges so far, which identifies the messages of each.
    pub(super) exchange_count: Cell<u64>,
    // The remaining fields repeat what `communicator` refers to, which saves dependent loads in every barrier.
    worker: Arc<Worker>,
    pub(super) collects_statistics: bool,
    pub(super) checks_races: bool,
}

impl CollectiveContext {
    pub fn new(communicator: Arc<Communicator>, rank_state: Rc<RankCollectiveState>, flag: PiggybackFlag) -> Self {
        Self {
            flag,
            rank_state,
            team_restriction: Cell::new(None),
            exchange_count: Cell::new(0),
            worker: communicator.worker.clone(),
            collects_statistics: communicator.job.instrumentation.collects_statistics,
            checks_races: communicator.job.instrumentation.checks_races,
            communicator,
        }
    }

    /// Completes the rank's writes, other than plain stores. A stall report attributes the wait to `location`.
    #[inline]
    pub fn complete_writes(&self, location: SourceLocation) {
        if self.worker.may_have_pending_writes() {
            self.complete_pending_writes(location);
        }
    }

    #[inline(never)]
    fn complete_pending_writes(&self, location: SourceLocation) {
        call_context::record_location(Some(location));
        self.worker.complete_writes();
    }

    /// Runs the user's `work` in the middle of a collective. A collective call in `work`, on any team, panics with a
    /// message that ends in `context`. A panic ends the job, because the other ranks cannot continue.
    pub fn forbid_collectives<R>(&self, context: &'static &'static str, work: impl FnOnce() -> R) -> R {
        self.rank_state.forbidden_context.set(Some(context));
        let result = self.communicator.job.abort_on_panic(self.communicator.job_rank, work);
        self.rank_state.forbidden_context.set(None);
        result
    }

    /// Runs `work`. If there is a `restriction`, a collective call on this team in `work` panics with that message.
    pub fn run_with_team_restriction<R>(&self, restriction: Option<&'static str>, work: impl FnOnce() -> R) -> R {
        self.team_restriction.set(restriction);
        let result = work();
        self.team_restriction.set(None);
        result
    }

    #[inline]
    pub(super) fn assert_collectives_allowed(&self) {
        if let Some(message) = self.team_restriction.get() {
            panic!("{message}");
        }
        if let Some(context) = self.rank_state.forbidden_context.get() {
            if self.communicator.job.has_deferred_failure() {
                self.communicator.job.unwind_or_exit();
            }
            panic!("a rank cannot make a collective call {context}");
        }
    }

    /// Calls `notify` with the rank's observer, if it has one.
    pub(super) fn notify_observer(&self, notify: impl FnOnce(&dyn CollectiveObserver)) {
        if let Some(observer) = &*self.rank_state.observer.borrow() {
            notify(&**observer);
        }
    }

    /// Adds `byte_count` to the statistics of `call`, if the job collects statistics.
    #[inline(always)]
    pub(super) fn record_payload(&self, call: CollectiveCall, byte_count: usize) {
        if self.collects_statistics {
            self.notify_payload(call, byte_count);
        }
    }

    #[cold]
    fn notify_payload(&self, call: CollectiveCall, byte_count: usize) {
        self.notify_observer(|observer| observer.record_payload(call, byte_count));
    }
}
