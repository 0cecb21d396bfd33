//! `Client`: the typed handle through which a rank's threads and handlers call a service.
//!
//! A *handler* is the server's implementation of a function, and may itself make *nested* calls, which the server's
//! *standby* threads serve.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use super::caller::RpcCaller;
use super::message::FlushScope;
use super::mode::{Blocking, CallTarget, OneWay, Started};
use super::nesting;
use super::plan::{Choice, Plan};
use super::service::Service;
use crate::util::call_context::record_caller;

/// Calls the service `S`, which is a `dyn Trait`, on any rank. Any thread can use it. Calls are one-sided: the target
/// rank's own thread does not take part.
pub struct Client<'a, S: ?Sized> {
    caller: &'a RpcCaller,
    /// The nesting depth of this client's calls, which is 0 outside a handler.
    depth: usize,
    /// In a handler, the rank that made the call. Otherwise this rank.
    source_rank: usize,
    service: PhantomData<fn(&S)>,
}

impl<'a, S: Service + ?Sized> Client<'a, S> {
    #[inline]
    pub(super) fn new(caller: &'a RpcCaller, depth: usize, source_rank: usize) -> Self {
        Self { caller, depth, source_rank, service: PhantomData }
    }

    /// Blocking calls to `rank`: `client.at(rank).get(key)` returns a `Result` of the function's result. One-sided.
    #[inline]
    #[track_caller]
    pub fn at(&self, rank: usize) -> S::Calls<'a, Blocking> {
        self.create_stub(rank)
    }

    /// Non-blocking calls to `rank`, which return a [`Reply`](super::Reply) once their arguments may be reused.
    /// One-sided.
    #[inline]
    #[track_caller]
    pub fn start(&self, rank: usize) -> S::Calls<'a, Started> {
        self.create_stub(rank)
    }

    /// One-way calls to `rank`, of functions without a result. Each is a write, which a flush or barrier completes.
    /// One-sided.
    #[inline]
    #[track_caller]
    pub fn send(&self, rank: usize) -> S::Calls<'a, OneWay> {
        self.create_stub(rank)
    }

    #[inline]
    #[track_caller]
    fn create_stub<M>(&self, peer: usize) -> S::Calls<'a, M> {
        record_caller();
        let target =
            CallTarget { caller: self.caller, service_name: S::NAME, peer, depth: self.depth, mode: PhantomData };
        S::create_stub(target)
    }

    /// Waits until the handlers of this rank's earlier one-way calls have run. Unlike `Rank::flush`, any thread can
    /// call it. One-sided.
    #[track_caller]
    pub fn flush(&self) {
        record_caller();
        let thread_depth = nesting::get_depth();
        // A handler may have passed this client to another thread. The flush must still skip the calls of lesser
        // depths, which may be waiting for that handler.
        nesting::set_depth(thread_depth.max(self.depth));
        self.caller.flush(FlushScope::OneWayCalls);
        nesting::set_depth(thread_depth);
    }

    /// Wakes the standby thread for nested calls before a handler receives this client. The handler may pass the client
    /// to another thread, which has no handler context through which to wake it.
    #[doc(hidden)]
    pub fn prepare_for_handler(&self) -> &Self {
        nesting::wake_standby_thread(self.depth);
        self
    }

    /// Returns this rank's number. Local.
    pub fn id(&self) -> usize {
        self.caller.mailboxes.own_rank
    }

    /// Returns the number of ranks. Local.
    pub fn count(&self) -> usize {
        self.caller.mailboxes.get_rank_count()
    }

    /// In a handler, returns the rank that made the call. Otherwise returns this rank. Local.
    pub fn caller(&self) -> usize {
        self.source_rank
    }

    /// Returns the protocols and wait policies selected for each function, on each transport that this rank uses.
    /// Local.
    pub fn plan(&self) -> Plan {
        let is_oversubscribed = self.caller.is_oversubscribed();
        let transports: BTreeSet<_> = self.caller.mailboxes.transports.iter().copied().collect();
        let mut choices = Vec::new();
        for transport in transports {
            for function in &self.caller.functions {
                choices.push(Choice::new(function, transport, is_oversubscribed));
            }
        }
        Plan(choices)
    }
}
