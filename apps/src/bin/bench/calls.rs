//! RPC workloads, with rank 0 as the client and rank 1 as the server. `peers/thrift` implements the same ones.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::RwLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farside::rpc::{Goal, Hints};
use farside::{Client, Rank};

use crate::timer::{SAMPLE_COUNT, compute_median, scale_for_network};

const MAX_IN_FLIGHT: usize = 256;
const KEY_COUNT: u64 = 10_000;
const VALUE_BYTES: usize = 100;
const BULK_WORDS: usize = 16 << 10;
/// The number of bulk calls in flight when a small call starts.
const BULK_IN_FLIGHT: usize = 8;

#[farside::service]
trait Echo {
    #[hint(goal = latency, payload = 8)]
    fn echo(&self, word: u64) -> u64;
    #[hint(goal = throughput, payload = 8)]
    fn echo_many(&self, word: u64) -> u64;
    #[hint(goal = latency, server(payload = 100))]
    fn get(&self, key: u64) -> Vec<u8>;
    #[hint(goal = throughput, server(payload = 1000))]
    fn multi_get(&self, keys: &[u64]) -> Vec<u8>;
    #[hint(goal = throughput, caller(payload = 100))]
    fn put(&self, key: u64, value: &[u8]);
    #[hint(goal = throughput, caller(payload = 128KiB))]
    fn sum_words(&self, words: &[u64]) -> u64;
}

#[derive(Default)]
struct Store(RwLock<HashMap<u64, Vec<u8>, rustc_hash::FxBuildHasher>>);

impl Echo for Store {
    fn echo(&self, word: u64) -> u64 {
        word
    }

    fn echo_many(&self, word: u64) -> u64 {
        word
    }

    fn get(&self, key: u64) -> Vec<u8> {
        self.multi_get(&[key])
    }

    fn multi_get(&self, keys: &[u64]) -> Vec<u8> {
        let values = self.0.read().expect("a panic in a handler aborts the job");
        Vec::from_iter(keys.iter().map(|key| &values[key][..])).concat()
    }

    fn put(&self, key: u64, value: &[u8]) {
        self.0.write().expect("a panic in a handler aborts the job").insert(key, value.to_vec());
    }

    fn sum_words(&self, words: &[u64]) -> u64 {
        words.iter().sum()
    }
}

/// Returns the median of `take_sample` on rank 0, after one warm-up. The other ranks serve calls.
fn sample_on_client(
    rank: &Rank,
    hints: Option<Hints>,
    take_sample: impl Fn(&Client<dyn Echo>) -> Result<f64>,
) -> Result<f64> {
    if rank.id() > 0 {
        rank.hinted(hints).serve_only(&Store::default())?;
        return Ok(0.0);
    }
    Ok(rank.hinted(hints).connect(|client: &Client<dyn Echo>| {
        (0..KEY_COUNT).try_for_each(|key| client.send(1).put(key, &[key as u8; VALUE_BYTES]))?;
        client.flush();
        let samples = (0..=SAMPLE_COUNT).map(|_| take_sample(client)).collect::<Result<Vec<_>>>();
        Ok(compute_median(samples.map_err(farside::Error::other)?.split_off(1)))
    })?)
}

fn time_calls(count: usize, call: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let start_time = Instant::now();
    (0..count as u64).try_for_each(call)?;
    Ok(start_time.elapsed().as_nanos() as f64 / count as f64)
}

/// Keeps `MAX_IN_FLIGHT` calls in flight. `start_call` returns a closure that waits for the reply and checks it.
fn time_pipelined_calls<F: FnOnce() -> Result<()>>(count: u64, start_call: impl Fn(u64) -> F) -> Result<f64> {
    let mut in_flight = VecDeque::new();
    time_calls(count as usize, |call_index| {
        in_flight.push_back(start_call(call_index));
        let finish_count = if call_index + 1 == count { in_flight.len() } else { in_flight.len() / MAX_IN_FLIGHT };
        in_flight.drain(..finish_count).try_for_each(|finish| finish())
    })
}

fn check_result(is_correct: bool) -> Result<()> {
    ensure!(is_correct, "a remote call returned an incorrect result");
    Ok(())
}

pub fn time_call_8(rank: &Rank) -> Result<f64> {
    sample_on_client(rank, None, |client| {
        time_calls(scale_for_network(200_000), |word| check_result(client.at(1).echo(black_box(word))? == word))
    })
}

pub fn time_call_rate(rank: &Rank) -> Result<f64> {
    sample_on_client(rank, None, |client| {
        time_pipelined_calls(200_000, |word| {
            let reply = client.start(1).echo_many(black_box(word));
            move || check_result(reply.wait()? == word)
        })
    })
}

/// Times a call whose argument is `word_count` words.
pub fn time_call_with_payload(rank: &Rank, word_count: usize) -> Result<f64> {
    let ones = vec![1; word_count];
    let count = scale_for_network(500).min((4 << 20) / word_count).max(1);
    let take_sample = |client: &Client<dyn Echo>| {
        time_calls(count, |_| check_result(client.at(1).sum_words(&ones)? == word_count as u64))
    };
    sample_on_client(
        rank,
        Some(Hints { goal: Some(Goal::Latency), payload: Some(8 * word_count), concurrency: None }),
        take_sample,
    )
}

pub fn time_kv_get(rank: &Rank) -> Result<f64> {
    let get_key = |call_index| call_index * 7919 % KEY_COUNT;
    sample_on_client(rank, None, |client| {
        time_calls(scale_for_network(200_000), |call_index| {
            check_result(client.at(1).get(get_key(call_index))? == [get_key(call_index) as u8; VALUE_BYTES])
        })
    })
}

pub fn time_kv_multi_get(rank: &Rank) -> Result<f64> {
    sample_on_client(rank, None, |client| {
        time_pipelined_calls(20_000, |call_index| {
            let keys: [u64; 10] = std::array::from_fn(|offset| (10 * call_index + offset as u64) * 7919 % KEY_COUNT);
            let reply = client.start(1).multi_get(&keys);
            move || {
                check_result(
                    reply.wait()?.chunks(VALUE_BYTES).map(|value| value[VALUE_BYTES - 1]).eq(keys.map(|key| key as u8)),
                )
            }
        })
    })
}

/// The result that `time_mixed_calls` reports.
#[derive(Clone, Copy)]
pub enum MixMetric {
    /// The 99th percentile of the latency of the small calls.
    SmallCallLatency,
    /// The mean time per bulk call.
    BulkCallTime,
}

/// Times rounds of `BULK_IN_FLIGHT` bulk calls and one small call. `hints` overrides the goal and the payload size.
pub fn time_mixed_calls(rank: &Rank, hints: Option<(Option<Goal>, usize)>, metric: MixMetric) -> Result<f64> {
    const ROUND_COUNT: usize = 1000;
    let words = Vec::from_iter(0..BULK_WORDS as u64);
    let hints = hints.map(|(goal, payload)| Hints { goal, payload: Some(payload), concurrency: None });
    sample_on_client(rank, hints, |client| {
        let mut latencies = Vec::<Duration>::new();
        let round_nanoseconds = time_calls(ROUND_COUNT, |word| {
            let bulk_replies = [(); BULK_IN_FLIGHT].map(|()| client.start(1).sum_words(black_box(&words)));
            let start_time = Instant::now();
            check_result(client.at(1).echo(word)? == word)?;
            latencies.push(start_time.elapsed());
            bulk_replies
                .into_iter()
                .try_for_each(|reply| check_result(reply.wait()? as usize == BULK_WORDS * (BULK_WORDS - 1) / 2))
        })?;
        latencies.sort();
        Ok(match metric {
            MixMetric::SmallCallLatency => latencies[ROUND_COUNT * 99 / 100].as_nanos() as f64,
            MixMetric::BulkCallTime => round_nanoseconds / BULK_IN_FLIGHT as f64,
        })
    })
}
