//! The timing loops that all workloads share.

use std::time::{Duration, Instant};

use anyhow::Result;
use farside::Rank;

pub const SAMPLE_COUNT: usize = 5;

pub fn is_network_run() -> bool {
    std::env::var_os("PEER_NETWORK").is_some()
}

/// Reduces `count` on a network, where one operation takes microseconds.
pub fn scale_for_network(count: usize) -> usize {
    if is_network_run() { count.div_ceil(100) } else { count }
}

pub fn compute_median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Returns the median nanoseconds per operation, where `body` performs `operation_count` operations. Runs `body` once
/// to warm up and then `SAMPLE_COUNT` times. Collective.
pub fn time_operations(rank: &Rank, operation_count: usize, mut body: impl FnMut()) -> f64 {
    let take_sample = |_| {
        rank.barrier();
        let start_time = Instant::now();
        body();
        start_time.elapsed().as_nanos() as f64 / operation_count as f64
    };
    let samples = (0..=SAMPLE_COUNT).map(take_sample).collect::<Vec<_>>().split_off(1);
    rank.barrier();
    compute_median(samples)
}

/// Like `time_operations`, but only rank 0 works: it calls `operation` with each index in `0..count`.
pub fn time_one_sided(rank: &Rank, count: usize, mut operation: impl FnMut(usize)) -> f64 {
    let local_count = if rank.id() == 0 { count } else { 0 };
    time_operations(rank, count, || (0..local_count).for_each(&mut operation))
}

/// Like `time_operations`, for a fallible `body`. After an error it still enters every barrier, to avoid deadlock.
pub fn try_time_operations<E>(
    rank: &Rank,
    operation_count: usize,
    mut body: impl FnMut() -> Result<(), E>,
) -> Result<f64, E> {
    let mut result = Ok(());
    let nanoseconds = time_operations(rank, operation_count, || {
        if result.is_ok() {
            result = body();
        }
    });
    result?;
    Ok(nanoseconds)
}

/// Returns the nanoseconds per call of `operation`, doubling the call count until a sample takes milliseconds.
pub fn time_calibrated(rank: &Rank, operation: &mut dyn FnMut() -> farside::Result<()>) -> Result<f64> {
    let mut count = 1;
    operation()?;
    loop {
        let start_time = Instant::now();
        (0..count).try_for_each(|_| operation())?;
        let is_long_enough = start_time.elapsed() > Duration::from_micros(scale_for_network(2000) as u64);
        if rank.max(u8::from(is_long_enough)) == 1 {
            return Ok(try_time_operations(rank, count, || (0..count).try_for_each(|_| operation()))?);
        }
        count *= 2;
    }
}
