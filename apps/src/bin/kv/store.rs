//! The key-value service. Each rank stores the keys that hash to it.

use std::collections::HashMap;
use std::sync::RwLock;

use farside::Shared;

/// YCSB's field of 100 bytes, rounded up to words.
pub type Value = [u64; 13];

#[derive(Clone, Copy, Shared)]
#[repr(C)]
pub struct Record {
    pub key: u64,
    pub value: Value,
}

#[farside::service]
pub trait Kv {
    /// Returns the record of `key`, or an empty vector if the key is absent.
    #[hint(goal = throughput, caller(payload = 8), server(payload = 112))]
    fn get(&self, key: u64) -> Vec<Record>;

    #[hint(goal = throughput, caller(payload = 112), server(payload = 0))]
    fn put(&self, record: Record);

    /// Returns the records of those `keys` that are present.
    #[hint(goal = throughput, caller(payload = 80), server(payload = 1120))]
    fn multi_get(&self, keys: &[u64]) -> Vec<Record>;

    #[hint(goal = throughput, caller(payload = 1120), server(payload = 0))]
    fn multi_put(&self, records: &[Record]);
}

pub fn find_shard(key: u64, rank_count: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % rank_count
}

#[derive(Default)]
pub struct Shard(RwLock<HashMap<u64, Value, rustc_hash::FxBuildHasher>>);

impl Kv for Shard {
    fn get(&self, key: u64) -> Vec<Record> {
        self.multi_get(&[key])
    }

    fn put(&self, record: Record) {
        self.multi_put(&[record])
    }

    fn multi_get(&self, keys: &[u64]) -> Vec<Record> {
        let values = self.0.read().expect("a panic in a handler aborts the job");
        let mut records = Vec::with_capacity(keys.len());
        records.extend(keys.iter().filter_map(|&key| Some(Record { key, value: *values.get(&key)? })));
        records
    }

    fn multi_put(&self, records: &[Record]) {
        let mut values = self.0.write().expect("a panic in a handler aborts the job");
        values.extend(records.iter().map(|record| (record.key, record.value)));
    }
}
