//! Tests of RPC handlers: progress on busy ranks, nested calls, teams, protocol selection, and failures.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use farside::rpc::{Goal, Hints, MAX_CALL_DEPTH, Protocol, Transport, Waiting};
use farside::{Client, Layout, Rank, Result, SharedArray, Signal, shared};

use crate::{catch_panic_message, scale_for_emulation};

#[farside::service(goal = throughput, server(concurrency = 2))]
trait Relay {
    /// Calls the next `hop_count` ranks in a nested chain, and returns the sum of all visited rank IDs.
    #[hint(goal = latency, server(goal = cpu))]
    fn sum_rank_ids(&self, client: &Client<dyn Relay>, hop_count: usize) -> Result<usize>;
    /// Increments the call count on this rank, and by one-way calls on the next `hop_count` ranks.
    fn increment_counts(&self, client: &Client<dyn Relay>, hop_count: usize);
    #[hint(caller(payload = 128KiB), server(payload = 8))]
    fn trigger_panic(&self);
}

#[derive(Default)]
struct RelayServer(AtomicUsize);

impl Relay for RelayServer {
    fn sum_rank_ids(&self, client: &Client<dyn Relay>, hop_count: usize) -> Result<usize> {
        if hop_count == 0 {
            return Ok(client.id());
        }
        let next_rank = (client.id() + 1) % client.count();
        Ok(client.id() + client.at(next_rank).sum_rank_ids(hop_count - 1)?)
    }

    fn increment_counts(&self, client: &Client<dyn Relay>, hop_count: usize) {
        self.0.fetch_add(1, SeqCst);
        if hop_count > 0 {
            let next_rank = (client.id() + 1) % client.count();
            client.send(next_rank).increment_counts(hop_count - 1).unwrap();
        }
    }

    fn trigger_panic(&self) {
        panic!("injected panic")
    }
}

#[farside::test(ranks = 4)]
fn calls_nest_to_the_maximum_depth_on_any_team(job: &Rank) -> Result<()> {
    for rank in [job, &job.team(usize::from(job.id() == 0))?] {
        let server = RelayServer::default();
        let rank_id = rank.id();
        let rank_count = rank.count();
        let call_count = scale_for_emulation(50);
        rank.serve(&server, |client| {
            let replies = Vec::from_iter(
                (0..call_count)
                    .map(|call_index| client.start(call_index % rank_count).sum_rank_ids(MAX_CALL_DEPTH - 1)),
            );
            for (call_index, reply) in replies.into_iter().enumerate() {
                assert_eq!(reply.wait()?, (call_index..call_index + MAX_CALL_DEPTH).map(|id| id % rank_count).sum());
            }
            assert!(
                client
                    .at(rank_id)
                    .sum_rank_ids(MAX_CALL_DEPTH)
                    .unwrap_err()
                    .to_string()
                    .contains("RPC nesting depth 5 exceeds MAX_CALL_DEPTH (4)")
            );
            (0..call_count).try_for_each(|_| client.send(rank_id).increment_counts(MAX_CALL_DEPTH - 1))?;
            rank.barrier();
            assert_eq!(server.0.load(SeqCst), call_count * MAX_CALL_DEPTH);
            rank.barrier();
            // The end of `serve` completes the one-way calls that this handler starts.
            client.at(rank_id).increment_counts(MAX_CALL_DEPTH - 1)
        })?;
        assert_eq!(server.0.load(SeqCst), (call_count + 1) * MAX_CALL_DEPTH);
    }
    Ok(())
}

#[farside::test(ranks = 4)]
fn ranks_can_be_server_only_or_client_only(rank: &Rank) -> Result<()> {
    let server = RelayServer::default();
    let callers = rank.team(rank.id() % 2)?;
    let run_client = |client: &Client<dyn Relay>| {
        assert!(catch_panic_message(|| rank.barrier()).contains("use a team of the other ranks"));
        callers.barrier();
        [0, 1, 3].into_iter().try_for_each(|target| client.send(target).increment_counts(0))
    };
    match rank.id() {
        0 => rank.serve(&server, run_client)?,
        2 => rank.connect(run_client)?,
        _ => rank.serve_only(&server)?,
    }
    assert_eq!(server.0.into_inner(), if rank.id() == 2 { 0 } else { 2 });
    Ok(())
}

#[farside::test(ranks = 2)]
fn batch_is_delivered_while_both_ranks_compute(rank: &Rank) -> Result<()> {
    let server = RelayServer::default();
    rank.serve(&server, |client| {
        for round in 1..4 {
            client.send(1 - rank.id()).increment_counts(0)?;
            while server.0.load(SeqCst) < round {
                std::hint::spin_loop();
            }
        }
        let mut reply = client.start(1 - rank.id()).increment_counts(0);
        while !reply.is_done() {}
        reply.wait()
    })
}

#[farside::test(ranks = 2)]
fn plan_reflects_hint_precedence(rank: &Rank) -> Result<()> {
    let plan = rank.serve(&RelayServer::default(), |client| Ok(client.plan()))?;
    let [latency_choice, default_choice, large_payload_choice, ..] = plan.0[..] else { panic!("{plan}") };
    assert_eq!(
        (latency_choice.function, latency_choice.transport, latency_choice.is_bulk),
        ("sum_rank_ids", Transport::SharedMemory, false)
    );
    assert_eq!(
        (latency_choice.arguments, latency_choice.result, latency_choice.server),
        (Protocol::Direct, Protocol::Batch, Waiting::Sleep)
    );
    assert_eq!((default_choice.is_bulk, default_choice.arguments), (true, Protocol::Batch));
    assert_eq!((large_payload_choice.arguments, large_payload_choice.result), (Protocol::Rendezvous, Protocol::Batch));
    if let Some(tcp_latency_choice) = plan.0.iter().find(|choice| choice.transport == Transport::Tcp) {
        assert_eq!(tcp_latency_choice.arguments, Protocol::Eager);
    }
    assert_eq!(plan.to_string().lines().count(), 1 + plan.0.len());

    let oversubscribed_hints = Hints { goal: Some(Goal::Latency), payload: None, concurrency: Some(5000) };
    let plan = rank.hinted(oversubscribed_hints).connect(|client: &Client<dyn Relay>| Ok(client.plan()))?;
    assert!(plan.0.iter().all(|choice| [choice.caller, choice.server] == [Waiting::Sleep; 2]));
    Ok(())
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "rank 1 panicked in `Relay::trigger_panic`, for rank 0: injected panic")]
fn handler_panic_aborts_the_job(rank: &Rank) -> Result<()> {
    rank.serve(&RelayServer::default(), |client| if rank.id() == 0 { client.at(1).trigger_panic() } else { Ok(()) })
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "rank 0 failed: injected error")]
fn client_error_aborts_the_job_even_if_ignored(rank: &Rank) {
    let _ = match rank.id() {
        0 => rank.connect(|_: &Client<dyn Relay>| Err("injected error".into())),
        _ => rank.serve_only(&RelayServer::default()),
    };
}

#[farside::service]
trait TableService {
    fn sum_elements(&self, indices: &[usize]) -> u64;
    fn block_until_signaled(&self);
    fn call_relay(&self, hop_count: usize) -> Result<usize>;
}

struct TableServer<'a> {
    table: &'a SharedArray<u64>,
    signals: &'a SharedArray<Signal>,
    relay: &'a Client<'a, dyn Relay>,
    lock: Mutex<()>,
}

impl TableService for TableServer<'_> {
    fn sum_elements(&self, indices: &[usize]) -> u64 {
        self.table.gather(indices).into_iter().sum()
    }

    fn block_until_signaled(&self) {
        self.signals.at(0).raise();
        drop(self.lock.lock());
        self.signals.at(1).wait(1);
    }

    fn call_relay(&self, hop_count: usize) -> Result<usize> {
        self.relay.at(0).sum_rank_ids(hop_count)
    }
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "rank 1: start of serving `TableService`")]
fn different_services_are_a_collective_mismatch(rank: &Rank) -> Result<()> {
    if rank.id() == 0 {
        rank.connect(|_: &Client<dyn Relay>| Ok(()))
    } else {
        rank.connect(|_: &Client<dyn TableService>| Ok(()))
    }
}

on_each_device! {
    #[ranks = 2]
    fn handlers_borrow_arrays_and_do_not_block_other_operations(rank, device) {
        let mut table = SharedArray::new(rank, 10, Layout::Block, device)?;
        let signals = shared!(rank, [Signal; 2])?;
        table.fill(rank, |index| index as u64);
        rank.serve(&RelayServer::default(), |relay| {
            let table_server = TableServer { table: &table, signals: &signals, relay, lock: Mutex::new(()) };
            rank.serve(&table_server, |client| {
                assert_eq!((client.at(1 - rank.id()).sum_elements(&[1, 9, 9])?, client.at(1).call_relay(2)?), (19, 1));
                assert!(client.at(1).call_relay(MAX_CALL_DEPTH - 1).is_err());
                // Rank 1 enters the barriers while holding the mutex that its handler needs. The handler returns only
                // after rank 0 has completed a put and a get.
                let guard = table_server.lock.lock();
                rank.barrier();
                let mut reply = None;
                if rank.id() == 0 {
                    reply = Some(client.start(1).block_until_signaled());
                    signals.at(0).wait(1);
                }
                rank.barrier();
                drop(guard);
                if let Some(reply) = reply {
                    table.at(9).put(table.at(8).get());
                    assert_eq!(table.at(9).get(), 8);
                    signals.at(1).raise();
                    reply.wait()?;
                }
                Ok(())
            })
        })?;
    }
}
