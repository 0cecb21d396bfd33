//! The YCSB client of one rank. It issues operations in batches of ten and keeps several batches in flight.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use farside::rpc::Reply;
use farside::{Client, Error, Result};
use hdrhistogram::Histogram;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

use crate::store::{Kv, Record, find_shard};

pub const BATCH_SIZE: usize = 10;
const ZIPF_EXPONENT: f64 = 0.99;

pub struct Workload {
    pub key_count: u64,
    /// The fraction of operations that are writes.
    pub write_fraction: f64,
    pub max_batches_in_flight: usize,
    pub duration: Duration,
}

/// Creates a record that a reader can verify: word 0 is `version`, and the others derive from it and `key`.
pub fn create_record(key: u64, version: u64) -> Record {
    Record {
        key,
        value: std::array::from_fn(|word_index| version.wrapping_add((word_index as u64).wrapping_mul(2 * key + 1))),
    }
}

#[derive(Clone, Copy)]
struct Operation {
    is_write: bool,
    key: u64,
}

struct Batch<'a> {
    start_time: Instant,
    /// Each reply, with the keys that were requested.
    reads: Vec<(Reply<'a, Vec<Record>>, Vec<u64>)>,
    writes: Vec<Reply<'a, ()>>,
}

impl<'a> Batch<'a> {
    /// Starts a batch. An even `batch_index` makes one call per shard and operation type, an odd one a call per key.
    fn start(client: &Client<'a, dyn Kv>, mut operations: [Operation; BATCH_SIZE], batch_index: u64) -> Self {
        let mut batch = Self { start_time: Instant::now(), reads: Vec::new(), writes: Vec::new() };
        let get_group = |operation: &Operation| (find_shard(operation.key, client.count()), operation.is_write);
        let is_grouped = batch_index.is_multiple_of(2);
        operations.sort_by_key(get_group);
        for group in operations.chunk_by(|left, right| is_grouped && get_group(left) == get_group(right)) {
            let Operation { is_write, key } = group[0];
            let keys = group.iter().map(|operation| operation.key);
            let server = client.start(find_shard(key, client.count()));
            match (is_write, is_grouped) {
                (true, true) => {
                    let records = Vec::from_iter(keys.map(|key| create_record(key, batch_index)));
                    batch.writes.push(server.multi_put(&records));
                }
                (true, false) => batch.writes.push(server.put(create_record(key, batch_index))),
                (false, _) => {
                    let keys = Vec::from_iter(keys);
                    let reply = if is_grouped { server.multi_get(&keys) } else { server.get(key) };
                    batch.reads.push((reply, keys));
                }
            }
        }
        batch
    }

    /// Waits for all replies, verifies the values read, and returns the latency of the batch.
    fn finish(self) -> Result<Duration> {
        for (reply, keys) in self.reads {
            let records = reply.wait()?;
            let is_valid = |(record, &key): (&Record, _)| {
                record.key == key && record.value == create_record(key, record.value[0]).value
            };
            if records.len() != keys.len() || !records.iter().zip(&keys).all(is_valid) {
                return Err(Error::other(format_args!("reading keys {keys:?} returned an invalid record")));
            }
        }
        for reply in self.writes {
            reply.wait()?;
        }
        Ok(self.start_time.elapsed())
    }
}

/// Writes this rank's share of the keys twice, and checks that reads return the second version.
pub fn load_keys(client: &Client<dyn Kv>, key_count: u64) -> Result<()> {
    let own_keys = (client.id() as u64..key_count).step_by(client.count());
    for key in own_keys.clone() {
        for version in [1, 2] {
            client.send(find_shard(key, client.count())).put(create_record(key, version))?;
        }
    }
    client.flush();
    for key in own_keys.take(100) {
        let records = client.at(find_shard(key, client.count())).get(key)?;
        if records.first().is_none_or(|record| record.value != create_record(key, 2).value) {
            return Err(Error::other(format_args!("the write of key {key} was lost")));
        }
    }
    Ok(())
}

/// Runs `workload` and returns the histogram of batch latencies in nanoseconds.
pub fn run_workload(client: &Client<dyn Kv>, workload: &Workload) -> Result<Histogram<u64>> {
    let mut rng = SmallRng::seed_from_u64(client.id() as u64);
    let key_distribution = Zipf::new(workload.key_count as f64, ZIPF_EXPONENT).map_err(Error::other)?;
    let mut latencies = Histogram::new(3).map_err(Error::other)?;
    let mut in_flight = VecDeque::<Batch>::new();
    let start_time = Instant::now();
    for batch_index in 0.. {
        let operations = std::array::from_fn(|_| Operation {
            is_write: rng.random_bool(workload.write_fraction),
            key: rng.sample(key_distribution) as u64 - 1,
        });
        let batch = Batch::start(client, operations, batch_index);
        let is_last = batch.start_time - start_time >= workload.duration;
        in_flight.push_back(batch);
        let finish_count = if is_last { in_flight.len() } else { in_flight.len() / workload.max_batches_in_flight };
        for batch in in_flight.drain(..finish_count) {
            latencies.record(batch.finish()?.as_nanos() as u64).map_err(Error::other)?;
        }
        if is_last {
            break;
        }
    }
    Ok(latencies)
}
