//! Tests that a call is ordered after its thread's earlier one-way calls to the same rank, whatever their hints.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use farside::{Rank, Result};

use crate::scale_for_emulation;

#[farside::service(goal = latency, concurrency = 2)]
trait Counters {
    #[hint(goal = throughput)]
    fn increment_for_throughput(&self, slot: usize, expected: u64);
    fn increment_for_latency(&self, slot: usize, expected: u64);
    #[hint(goal = throughput)]
    fn get_for_throughput(&self, slot: usize, length: usize) -> Vec<u64>;
    fn get_for_latency(&self, slot: usize) -> u64;
}

#[derive(Default)]
struct CounterServer([AtomicU64; 6]);

impl Counters for CounterServer {
    fn increment_for_throughput(&self, slot: usize, expected: u64) {
        assert_eq!(self.0[slot].fetch_add(1, Relaxed), expected);
    }

    fn increment_for_latency(&self, slot: usize, expected: u64) {
        self.increment_for_throughput(slot, expected);
    }

    fn get_for_throughput(&self, slot: usize, length: usize) -> Vec<u64> {
        vec![self.get_for_latency(slot); length]
    }

    fn get_for_latency(&self, slot: usize) -> u64 {
        self.0[slot].load(Relaxed)
    }
}

#[farside::test(ranks = 3)]
fn any_call_is_ordered_after_earlier_one_way_calls(rank: &Rank) -> Result<()> {
    rank.serve(&CounterServer::default(), |client| {
        let make_calls = |thread: usize| {
            let slot = 2 * client.id() + thread;
            let mut random = fastrand::Rng::with_seed(slot as u64);
            let mut counts = [0; 3];
            for _ in 0..scale_for_emulation(3000) {
                let server = random.usize(..3);
                let choice = random.u8(..8);
                let count = counts[server];
                match choice {
                    0 => assert_eq!(client.at(server).get_for_latency(slot)?, count),
                    1 => assert_eq!(client.start(server).get_for_throughput(slot, 1).wait()?, [count]),
                    2 | 3 => client.send(server).increment_for_latency(slot, count)?,
                    _ => client.send(server).increment_for_throughput(slot, count)?,
                }
                counts[server] += u64::from(choice > 1);
            }
            Result::<()>::Ok(())
        };
        std::thread::scope(|threads| {
            let worker = threads.spawn(|| make_calls(1));
            make_calls(0).and(worker.join().unwrap())
        })
    })
}

#[farside::test(ranks = 2)]
fn unread_results_do_not_block_a_later_one_way_call(rank: &Rank) -> Result<()> {
    rank.serve(&CounterServer::default(), |client| {
        let server = 1 - rank.id();
        let replies = Vec::from_iter((0..8).map(|_| client.start(server).get_for_throughput(0, 100_000)));
        client.send(server).increment_for_throughput(0, 0)?;
        assert_eq!(client.at(server).get_for_latency(0)?, 1);
        for reply in replies {
            assert!(reply.wait()? == [0; 100_000]);
        }
        Ok(())
    })
}
