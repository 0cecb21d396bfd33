//! The workloads of irregular programs, in which all ranks communicate concurrently.

use std::hint::black_box;

use anyhow::{Result, ensure};
use farside::{Device, Lock, Rank, SharedArray, overlap, shared};

use crate::host::{INDEX_COUNT, TABLE_WORDS, allocate_index_table, allocate_table, generate_random_indices};
use crate::timer::{SAMPLE_COUNT, time_operations};

const ITERATION_COUNT: usize = 2000;

pub fn time_histogram(rank: &Rank, add_counts: impl Fn(&mut SharedArray<u64>, &[usize], &[u64])) -> Result<f64> {
    let mut table = allocate_table(rank, TABLE_WORDS, Device::Host)?;
    let indices = generate_random_indices(rank, rank.count() * TABLE_WORDS);
    let ones = vec![1; INDEX_COUNT];
    let nanoseconds = time_operations(rank, INDEX_COUNT, || {
        add_counts(&mut table, black_box(&indices), &ones);
        rank.barrier();
    });
    let total = table.sum(rank);
    ensure!(
        total == (rank.count() * INDEX_COUNT * (SAMPLE_COUNT + 1)) as u64,
        "histogram failed: the final count differs from the number of updates"
    );
    Ok(nanoseconds)
}

pub fn time_gather(rank: &Rank, device: Device, indices: &[usize]) -> Result<f64> {
    let table = allocate_index_table(rank, TABLE_WORDS, device)?;
    let mut words = vec![0; indices.len()];
    let nanoseconds = time_operations(rank, INDEX_COUNT, || {
        table.gather_into(black_box(indices), &mut words);
        rank.barrier();
    });
    ensure!(
        words.iter().map(|&word| word as usize).eq(indices.iter().copied()),
        "gather failed: a value read differs from the value stored"
    );
    Ok(nanoseconds)
}

/// Returns the column indices of a sparse matrix: 5 random entries per row, plus a dense run of 500 per 100 rows.
pub fn generate_sparse_columns(rank: &Rank) -> Vec<usize> {
    let scattered = generate_random_indices(rank, rank.count() * TABLE_WORDS - 500);
    let rows = scattered.chunks(500).flat_map(|rows| rows.iter().copied().chain(rows[0]..rows[0] + 500));
    rows.take(INDEX_COUNT).collect()
}

pub fn time_get_overlapped(rank: &Rank) -> Result<f64> {
    let table = allocate_index_table(rank, TABLE_WORDS, Device::Host)?;
    let indices = generate_random_indices(rank, rank.count() * TABLE_WORDS);
    let mut words = Vec::new();
    let nanoseconds = time_operations(rank, ITERATION_COUNT, || {
        overlap(|transfers| {
            let pending: Vec<_> =
                indices[..ITERATION_COUNT].iter().map(|&index| transfers.get(table.at(index))).collect();
            words = pending.into_iter().map(|word| word.wait() as usize).collect();
        })
    });
    ensure!(words == indices[..ITERATION_COUNT], "get_overlapped failed: a value read differs from the value stored");
    Ok(nanoseconds)
}

pub fn time_exchange_8(rank: &Rank) -> Result<f64> {
    let next_rank = (rank.id() + 1) % rank.count();
    let mut is_correct = true;
    let nanoseconds = time_operations(rank, ITERATION_COUNT, || {
        is_correct &= (0..ITERATION_COUNT).all(|_| rank.exchange([(next_rank, [next_rank])])[0].1 == [rank.id()])
    });
    ensure!(is_correct, "exchange_8 received an incorrect value");
    Ok(nanoseconds)
}

pub fn time_lock(rank: &Rank) -> Result<f64> {
    let lock = Lock::new(rank)?;
    let total = shared!(rank, usize)?;
    let nanoseconds = time_operations(rank, rank.count() * ITERATION_COUNT, || {
        for _ in 0..ITERATION_COUNT {
            let _guard = lock.lock();
            total.put(total.get() + 1);
        }
        rank.barrier();
    });
    ensure!(
        total.get() == rank.count() * ITERATION_COUNT * (SAMPLE_COUNT + 1),
        "lock failed: the final count differs from the number of updates"
    );
    Ok(nanoseconds)
}

pub fn time_sum_exact(rank: &Rank) -> Result<f64> {
    let mut terms = shared!(rank, [f64; rank.count() * TABLE_WORDS])?;
    let mut sum = 0.0;
    // All but the last two cancel.
    let last = terms.len() - 2;
    terms.fill(rank, |index| if index >= last { 1e-30 } else { ((index / 2) as f64).sin() * [1.0, -1.0][index % 2] });
    let nanoseconds = time_operations(rank, TABLE_WORDS, || sum = terms.sum(rank));
    ensure!(sum == 2e-30, "sum_exact returned {sum}, expected 2e-30");
    Ok(nanoseconds)
}
