//! The methods of `Rank` that open a service's scope: the collective region in which it is served and called.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::caller::{RpcCaller, ThreadCounts};
use super::client::Client;
use super::handler::{Offers, Served};
use super::hints::{FunctionDescriptor, Hints};
use super::lifecycle::{BodyFn, CLIENT_ROLE, SERVER_ROLE, ServiceInstance};
use super::mailboxes::MailboxSet;
use super::server::{IncomingCall, RespondFn, RpcServer};
use super::service::Service;
use crate::collective::{CollectiveCall, call};
use crate::error::Result;
use crate::rank::Rank;

/// A rank with hints that replace those of a service, from [`Rank::hinted`]. Its methods are those of [`Rank`].
#[derive(Clone, Copy)]
#[must_use]
pub struct Serving<'a> {
    rank: &'a Rank,
    hints: Option<Hints>,
}

impl Rank {
    /// Serves `value` to all ranks while `body` runs, and passes `body` a client of the service. Collective.
    ///
    /// The service is the trait with [`#[farside::service]`](macro@crate::service) that `value` implements. If there
    /// are several, write `|client: &Client<dyn Trait>|`. Handlers run on dedicated threads. This returns once
    /// every rank's `body` has returned and all calls have run.
    ///
    /// # Errors
    ///
    /// Every rank returns the same error if the mailboxes cannot be allocated. An error or a panic in `body` ends the
    /// job.
    #[track_caller]
    pub fn serve<V: ?Sized, S: Service + ?Sized, R>(
        &self,
        value: &V,
        body: impl FnOnce(&Client<S>) -> Result<R>,
    ) -> Result<R>
    where
        for<'v> Served<'v, V>: Offers<S>,
    {
        Serving { rank: self, hints: None }.serve(value, body)
    }

    /// Takes part in the other ranks' [`serve`](Self::serve) as a client only. Collective.
    #[track_caller]
    pub fn connect<S: Service + ?Sized, R>(&self, body: impl FnOnce(&Client<S>) -> Result<R>) -> Result<R> {
        Serving { rank: self, hints: None }.connect(body)
    }

    /// Takes part in the other ranks' [`serve`](Self::serve) by running handlers on this thread, until they have
    /// finished. Collective. Their `body` can then make no collective call that includes this rank.
    #[track_caller]
    pub fn serve_only<V: ?Sized, S: Service + ?Sized>(&self, value: &V) -> Result<()>
    where
        for<'v> Served<'v, V>: Offers<S>,
    {
        Serving { rank: self, hints: None }.serve_only(value)
    }

    /// Replaces all of a service's hints, as in `rank.hinted(hints).serve(..)`. Every rank must pass the same
    /// `hints`. Local.
    pub fn hinted(&self, hints: impl Into<Option<Hints>>) -> Serving<'_> {
        Serving { rank: self, hints: hints.into() }
    }
}

impl Serving<'_> {
    /// As [`Rank::serve`]. Collective.
    #[track_caller]
    pub fn serve<V: ?Sized, S: Service + ?Sized, R>(
        self,
        value: &V,
        body: impl FnOnce(&Client<S>) -> Result<R>,
    ) -> Result<R>
    where
        for<'v> Served<'v, V>: Offers<S>,
    {
        let output = self.join_service(Some(&Served(value)), Some(body))?;
        Ok(output.expect("a successful `body` has an output"))
    }

    /// As [`Rank::connect`]. Collective.
    #[track_caller]
    pub fn connect<S: Service + ?Sized, R>(self, body: impl FnOnce(&Client<S>) -> Result<R>) -> Result<R> {
        let output = self.join_service(None, Some(body))?;
        Ok(output.expect("a successful `body` has an output"))
    }

    /// As [`Rank::serve_only`]. Collective.
    #[track_caller]
    pub fn serve_only<V: ?Sized, S: Service + ?Sized>(self, value: &V) -> Result<()>
    where
        for<'v> Served<'v, V>: Offers<S>,
    {
        self.join_service(Some(&Served(value)), None::<fn(&Client<S>) -> Result<()>>)?;
        Ok(())
    }

    /// Takes part in the service `S`: as a server if there is a `handler`, and as a client if there is a `body`.
    /// Returns the output of `body`, or `None` without one. Collective.
    #[track_caller]
    fn join_service<S: Service + ?Sized, R>(
        self,
        handler: Option<&dyn Offers<S>>,
        body: Option<impl FnOnce(&Client<S>) -> Result<R>>,
    ) -> Result<Option<R>> {
        let Self { rank, hints } = self;
        let name = S::NAME;
        let signature_hash = FxBuildHasher.hash_one(S::SIGNATURE);
        let start_call =
            call!("start of serving `{}` (signature {:x}, hints replaced by {:?})", name, signature_hash, hints);
        let mut role = 0;
        if handler.is_some() {
            role |= SERVER_ROLE;
        }
        if body.is_some() {
            role |= CLIENT_ROLE;
        }
        let roles = rank.all_gather_checked(start_call, &[role]).concat();
        let caller = &Arc::new(self.create_caller(start_call, S::FUNCTIONS, &roles)?);

        let dispatch = handler.map(|handler| {
            move |call: IncomingCall, payload: &[u8], respond: RespondFn| {
                let client = Client::new(caller, call.depth + 1, call.source_rank);
                handler.handle_call(call.function_index, &client, payload, respond)
            }
        });
        let server = dispatch.as_ref().map(|dispatch| RpcServer::new(name, caller, dispatch));

        // The closure stores its output here, so that `ServiceInstance` need not be generic over `R`.
        let mut output = None;
        // Calls from outside a handler have nesting depth 0.
        let client = Client::new(caller, 0, rank.id());
        let run_body = body.map(|body| -> BodyFn {
            Box::new(|| {
                output = Some(body(&client)?);
                Ok(())
            })
        });
        let instance = ServiceInstance::new(rank, caller, server.as_ref(), &roles);
        instance.run_to_completion(call!("end of serving `{}`", name), run_body)?;
        Ok(output)
    }

    /// Allocates the service's mailboxes. `roles` holds the role flags of every rank. Collective.
    fn create_caller(self, call: CollectiveCall, functions: &[FunctionDescriptor], roles: &[u8]) -> Result<RpcCaller> {
        let mut functions = functions.to_vec();
        if let Some(hints) = self.hints {
            for function in &mut functions {
                function.caller_hints = hints;
                function.server_hints = hints;
            }
        }
        let mailboxes = MailboxSet::new(self.rank, call, &functions)?;

        // The greatest concurrency hint, which defaults to 1, or 0 if this rank does not have `role`.
        let count_threads = |role: u8, get_hints: fn(&FunctionDescriptor) -> Hints| {
            if roles[self.rank.id()] & role == 0 {
                return 0;
            }
            functions.iter().filter_map(|function| get_hints(function).concurrency).fold(1, usize::max)
        };
        let thread_counts = ThreadCounts {
            core_count: self.rank.job.count_cores_per_rank(),
            handler_thread_count: count_threads(SERVER_ROLE, |function| function.server_hints),
            caller_thread_count: count_threads(CLIENT_ROLE, |function| function.caller_hints),
        };
        let is_server_by_rank = roles.iter().map(|role| role & SERVER_ROLE != 0).collect();
        Ok(RpcCaller::new(mailboxes, functions, is_server_by_rank, thread_counts))
    }
}
