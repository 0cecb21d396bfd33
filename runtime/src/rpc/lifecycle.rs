//! The lifecycle of a service on one rank: starts its threads, runs the user's closure, and terminates collectively.
//!
//! A rank that has run its closure completes its calls and then enters a barrier, while its server threads continue to
//! serve. A rank in `serve_only` serves on its own thread, so it cannot be in the barrier at the same time. The lowest
//! such rank therefore counts the finished clients with its termination signal, and then releases the others.
//!
//! A *signal* is a counter that any rank can increment and its owner can wait on. A *standby* thread serves the calls
//! that handlers make, whose nesting *depth* is 1 or more.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Scope};

use super::caller::RpcCaller;
use super::hints::FunctionDescriptor;
use super::message::FlushScope;
use super::nesting::MAX_CALL_DEPTH;
use super::server::RpcServer;
use crate::collective::CollectiveCall;
use crate::error::{ErrorContext, Result};
use crate::job::{Job, run_without_spinning};
use crate::rank::Rank;

/// The flags of a rank's role in a service.
pub const CLIENT_ROLE: u8 = 1;
pub const SERVER_ROLE: u8 = 2;

const SERVICE_THREAD_STACK_BYTES: usize = 8 << 20;
const SERVE_ONLY_RESTRICTION: &str = "a rank in `serve_only` makes no collective call: use a team of the other ranks";

/// The user's closure, bound to its client.
pub type BodyFn<'a> = Box<dyn FnOnce() -> Result<()> + 'a>;

/// Starts the threads of one rank's service.
#[derive(Clone, Copy)]
struct ThreadSpawner<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    job: &'scope Job,
    rank_in_job: usize,
}

impl<'scope> ThreadSpawner<'scope, '_> {
    /// Starts a thread that runs `work`. A panic in it fails the job, and is not propagated to the thread scope.
    fn spawn_thread(self, work: impl FnOnce() + Send + 'scope) {
        let Self { scope, job, rank_in_job } = self;
        let run_thread = move || drop(catch_unwind(AssertUnwindSafe(|| job.abort_on_panic(rank_in_job, work))));
        let builder = thread::Builder::new().name("farside service".into()).stack_size(SERVICE_THREAD_STACK_BYTES);
        job.unwrap_or_abort(rank_in_job, builder.spawn_scoped(scope, run_thread).context("start a thread"));
    }

    /// Starts the thread for calls of `depth` and greater, which sleeps until a handler makes such a call.
    fn spawn_standby_thread(self, server: &'scope RpcServer, depth: usize) {
        self.spawn_thread(move || {
            server.standby_threads.wait_until_requested(depth);
            if depth + 1 < MAX_CALL_DEPTH && !server.is_stopped() {
                self.spawn_standby_thread(server, depth + 1);
            }
            run_without_spinning(|| server.run_event_loop(depth, None))
        })
    }
}

/// Makes the service's threads exit when it is dropped, so that their scope can end even during a panic.
struct ServiceStopGuard<'a> {
    caller: &'a RpcCaller,
    server: Option<&'a RpcServer<'a>>,
}

impl Drop for ServiceStopGuard<'_> {
    fn drop(&mut self) {
        self.caller.stop_batch_flusher();
        if let Some(server) = self.server {
            server.stop();
        }
    }
}

/// One rank's participation in a service.
pub struct ServiceInstance<'a> {
    rank: &'a Rank,
    caller: &'a Arc<RpcCaller>,
    /// `None` if this rank is only a client.
    server: Option<&'a RpcServer<'a>>,
    serve_only_ranks: Vec<usize>,
}

impl<'a> ServiceInstance<'a> {
    /// `roles` holds the role flags of every rank.
    pub fn new(rank: &'a Rank, caller: &'a Arc<RpcCaller>, server: Option<&'a RpcServer<'a>>, roles: &[u8]) -> Self {
        let serve_only_ranks = (0..roles.len()).filter(|&peer| roles[peer] == SERVER_ROLE).collect();
        Self { rank, caller, server, serve_only_ranks }
    }

    /// Runs the service until every rank has finished. `body` is `None` in `serve_only`, and `end_call` identifies the
    /// final barrier. Collective.
    pub fn run_to_completion(&self, end_call: CollectiveCall, body: Option<BodyFn>) -> Result<()> {
        let Self { rank, caller, server, .. } = *self;
        let job = &*rank.job;
        let rank_in_job = rank.id_in_job();
        let _flush_registration = rank.worker.register_flush_handler(caller.clone());
        thread::scope(|scope| {
            let _stop_guard = ServiceStopGuard { caller, server };
            job.abort_on_panic(rank_in_job, || {
                self.spawn_threads(ThreadSpawner { scope, job, rank_in_job }, body.is_none());
                if let Some(body) = body {
                    self.run_client(body)?;
                } else if let Some(server) = server {
                    self.serve_until_clients_finish(server);
                }
                // The barrier does not flush, because a flush request could reach a rank that has stopped serving. A
                // server does not spin in it, so that its handlers can use the core.
                let run_barrier = || rank.run_unflushed_barrier(end_call);
                if server.is_some() {
                    run_without_spinning(run_barrier);
                } else {
                    run_barrier();
                }
                Ok(())
            })
        })
    }

    fn spawn_threads<'scope>(&self, spawner: ThreadSpawner<'scope, '_>, is_serve_only: bool)
    where
        'a: 'scope,
    {
        let caller: &RpcCaller = self.caller;
        if caller.functions.iter().any(FunctionDescriptor::has_batched_requests) {
            spawner.spawn_thread(|| caller.run_batch_flusher());
        }
        let Some(server) = self.server else { return };
        spawner.spawn_standby_thread(server, 1);
        let handler_thread_count = caller.handler_thread_count.min(caller.core_count.max(1));
        // In `serve_only`, the rank's own thread is the first handler thread.
        let first_thread_index = usize::from(is_serve_only);
        for _ in first_thread_index..handler_thread_count {
            // The thread serves every depth from 0, and has no exit condition other than `server.stop`.
            spawner.spawn_thread(|| server.run_event_loop(0, None));
        }
    }

    /// Runs `body`, completes its calls and writes, and notifies the ranks in `serve_only`.
    fn run_client(&self, body: BodyFn) -> Result<()> {
        let Self { rank, caller, .. } = *self;
        let restriction = if self.serve_only_ranks.is_empty() { None } else { Some(SERVE_ONLY_RESTRICTION) };
        let run_and_flush = || -> Result<()> {
            rank.run_with_team_restriction(restriction, body)?;
            caller.flush(FlushScope::AllCalls);
            rank.flush();
            Ok(())
        };
        let result = if caller.is_oversubscribed() { run_without_spinning(run_and_flush) } else { run_and_flush() };
        if let Err(error) = result {
            rank.job.signal_failure(error.clone().with_failed_rank(rank.id_in_job(), "failed"));
            return Err(error);
        }
        caller.clear_caller_thread_count();
        if let Some(&coordinator_rank) = self.serve_only_ranks.first() {
            caller.mailboxes.get_termination_signal(coordinator_rank).add_signal(1);
        }
        Ok(())
    }

    /// Runs handlers on this thread until every client rank has finished.
    fn serve_until_clients_finish(&self, server: &RpcServer) {
        let mailboxes = &self.caller.mailboxes;
        let client_count = (mailboxes.get_rank_count() - self.serve_only_ranks.len()) as u64;
        let termination_signal = mailboxes.get_termination_signal(mailboxes.own_rank);
        let is_done = || termination_signal.read_signal() >= client_count;
        self.rank.forbid_collectives(&"inside a handler", || server.run_event_loop(0, Some(&is_done)));
        if let [coordinator_rank, other_ranks @ ..] = &self.serve_only_ranks[..]
            && *coordinator_rank == mailboxes.own_rank
        {
            for &peer in other_ranks {
                // These ranks wait for the same count, but no client signals them.
                mailboxes.get_termination_signal(peer).add_signal(client_count);
            }
        }
    }
}
