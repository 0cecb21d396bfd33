//! The workloads on host memory. One-sided ones go from rank 0 to rank 1.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farside::ndarray::{ArrayView1, s};
use farside::rpc::Goal;
use farside::{Device, Layout, Rank, Shared, SharedArray, Signal, shared};

use crate::calls::MixMetric::{BulkCallTime, SmallCallLatency};
use crate::irregular::{self, time_gather};
use crate::timer::{SAMPLE_COUNT, compute_median, scale_for_network, time_one_sided, time_operations};
use crate::{Workload, calls, files, kernel_forms, startup, sweeps};

pub const TABLE_WORDS: usize = 1 << 20;
pub const INDEX_COUNT: usize = 1 << 20;
pub const COLUMN_LENGTH: usize = 1024;
pub const ROW_PITCH: usize = COLUMN_LENGTH + 2;
const SMALL_OPERATION_COUNT: usize = 200_000;

pub const WORKLOADS: &[Workload] = &[
    ("put_8", |rank| time_put_8(rank, Device::Host, scale_for_network(SMALL_OPERATION_COUNT))),
    ("get_8", time_get_8),
    ("fetch_add", |rank| time_fetch_add(rank, Device::Host, scale_for_network(SMALL_OPERATION_COUNT))),
    ("put_rate", time_put_rate),
    ("notify", time_notify),
    ("put_64k", |rank| time_bulk_put(rank, Device::Host, 1 << 13, scale_for_network(SMALL_OPERATION_COUNT) / 10)),
    ("put_64m", |rank| time_bulk_put(rank, Device::Host, 1 << 23, 4)),
    ("put_column", time_put_column),
    ("get_busy", time_get_busy),
    ("barrier", time_barrier),
    ("allreduce_8", time_allreduce_8),
    ("allreduce_1m", time_allreduce_1m),
    ("histogram", |rank| {
        irregular::time_histogram(rank, |table, indices, ones| table.together(rank).scatter_add(indices, ones))
    }),
    ("gather", |rank| time_gather(rank, Device::Host, &generate_random_indices(rank, rank.count() * TABLE_WORDS))),
    ("gather_affine", |rank| {
        time_gather(rank, Device::Host, &(0..INDEX_COUNT).map(|i| rank.count() * i + rank.id()).collect::<Vec<_>>())
    }),
    ("gather_sparse", |rank| time_gather(rank, Device::Host, &irregular::generate_sparse_columns(rank))),
    ("histogram_one_sided", |rank| {
        irregular::time_histogram(rank, |table, indices, ones| table.scatter_add(indices, ones))
    }),
    ("histogram_loop", |rank| {
        irregular::time_histogram(rank, |table, indices, _| indices.iter().for_each(|&index| table.at(index).add(1)))
    }),
    ("get_overlapped", irregular::time_get_overlapped),
    ("exchange_8", irregular::time_exchange_8),
    ("lock", irregular::time_lock),
    ("sum_exact", irregular::time_sum_exact),
    ("call_8", calls::time_call_8),
    ("call_rate", calls::time_call_rate),
    ("kv_get", calls::time_kv_get),
    ("kv_multi_get", calls::time_kv_multi_get),
    ("mix_small", |rank| calls::time_mixed_calls(rank, None, SmallCallLatency)),
    ("mix_small_as_latency", |rank| calls::time_mixed_calls(rank, Some((Some(Goal::Latency), 8)), SmallCallLatency)),
    ("mix_small_as_bulk", |rank| {
        calls::time_mixed_calls(rank, Some((Some(Goal::Throughput), 128 << 10)), SmallCallLatency)
    }),
    ("mix_bulk", |rank| calls::time_mixed_calls(rank, None, BulkCallTime)),
    ("mix_bulk_as_latency", |rank| calls::time_mixed_calls(rank, Some((Some(Goal::Latency), 8)), BulkCallTime)),
    ("mix_bulk_as_bulk", |rank| calls::time_mixed_calls(rank, Some((Some(Goal::Throughput), 128 << 10)), BulkCallTime)),
    ("allocate", time_allocate),
    ("save", |rank| files::time_per_mebibyte(rank, files::SAVE)),
    ("load", |rank| files::time_per_mebibyte(rank, files::LOAD)),
    ("checkpoint", |rank| files::time_per_mebibyte(rank, files::CHECKPOINT)),
    ("copy_cell", sweeps::time_copy_cell),
    ("sweep_nine", sweeps::time_nine_point),
    ("sweep_wave", sweeps::time_wave),
    ("sweep_life", sweeps::time_life),
    ("form_box", |rank| kernel_forms::time_box(rank, false)),
    ("form_box_by_hand", |rank| kernel_forms::time_box(rank, true)),
    ("form_position", |rank| kernel_forms::time_position(rank, false)),
    ("form_position_by_hand", |rank| kernel_forms::time_position(rank, true)),
    ("form_match", |rank| kernel_forms::time_match(rank, false)),
    ("form_match_by_hand", |rank| kernel_forms::time_match(rank, true)),
    ("form_row_slice", |rank| kernel_forms::time_slice::<0>(rank, false)),
    ("form_row_slice_by_hand", |rank| kernel_forms::time_slice::<0>(rank, true)),
    ("form_column_slice", |rank| kernel_forms::time_slice::<1>(rank, false)),
    ("form_column_slice_by_hand", |rank| kernel_forms::time_slice::<1>(rank, true)),
    ("form_limiter", |rank| kernel_forms::time_limiter(rank, false)),
    ("form_limiter_by_hand", |rank| kernel_forms::time_limiter(rank, true)),
    ("start_64", startup::time_job_of_64_ranks),
];

/// Allocates `word_count` words per rank, so that the partition of rank 1 starts at index `word_count`.
pub fn allocate_table(rank: &Rank, word_count: usize, device: Device) -> Result<SharedArray<u64>> {
    Ok(SharedArray::new(rank, word_count * rank.count(), Layout::Block, device)?)
}

/// Allocates a table in which every element holds its own index.
pub fn allocate_index_table(rank: &Rank, word_count: usize, device: Device) -> Result<SharedArray<u64>> {
    let mut table = allocate_table(rank, word_count, device)?;
    table.fill(rank, |index| index as u64);
    Ok(table)
}

/// Generates the same SplitMix64 sequence as the programs in `peers/`.
pub fn generate_random_numbers(rank: &Rank) -> impl Iterator<Item = usize> {
    (1..u64::MAX).map(|i| {
        let state = i.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(rank.id() as u64 + 1);
        let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (state ^ state >> 31) as usize
    })
}

pub fn generate_random_indices(rank: &Rank, upper_bound: usize) -> Vec<usize> {
    generate_random_numbers(rank).take(INDEX_COUNT).map(|number| number % upper_bound).collect()
}

pub fn time_put_8(rank: &Rank, device: Device, count: usize) -> Result<f64> {
    let table = allocate_table(rank, 1024, device)?;
    let nanoseconds = time_one_sided(rank, count, |i| {
        table.at(1024 + i % 1024).put(black_box(i as u64));
        rank.flush();
    });
    ensure!(
        table.at(1024 + (count - 1) % 1024).get() == count as u64 - 1,
        "put_8 failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

fn time_get_8(rank: &Rank) -> Result<f64> {
    let table = allocate_index_table(rank, 1024, Device::Host)?;
    let count = scale_for_network(SMALL_OPERATION_COUNT);
    let mut total = 0;
    let nanoseconds = time_operations(rank, count, || {
        if rank.id() == 0 {
            total = (0..count).map(|i| black_box(table.at(1024 + i % 1024).get())).sum();
        }
    });
    ensure!(
        rank.sum(total) == (0..count as u64).map(|i| 1024 + i % 1024).sum::<u64>(),
        "get_8 failed: a value read differs from the value stored"
    );
    Ok(nanoseconds)
}

pub fn time_fetch_add(rank: &Rank, device: Device, count: usize) -> Result<f64> {
    let table = allocate_table(rank, 1, device)?;
    let nanoseconds = time_one_sided(rank, count, |_| _ = black_box(table.at(1).fetch_add(1)));
    ensure!(
        table.at(1).get() == (count * (SAMPLE_COUNT + 1)) as u64,
        "fetch_add failed: the final count differs from the number of updates"
    );
    Ok(nanoseconds)
}

fn time_put_rate(rank: &Rank) -> Result<f64> {
    let table = allocate_table(rank, TABLE_WORDS, Device::Host)?;
    let mut indices = generate_random_indices(rank, TABLE_WORDS);
    indices.truncate(scale_for_network(SMALL_OPERATION_COUNT) * 5);
    let nanoseconds = time_operations(rank, indices.len(), || {
        if rank.id() == 0 {
            black_box(&indices).iter().for_each(|&index| table.at(TABLE_WORDS + index).put(index as u64));
            rank.flush();
        }
    });
    ensure!(
        rank.id() != 0 || indices.iter().all(|&index| table.at(TABLE_WORDS + index).get() == index as u64),
        "put_rate failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
pub struct Mailbox {
    word: u64,
    arrived: Signal,
}

fn time_notify(rank: &Rank) -> Result<f64> {
    let mailboxes = shared!(rank, [Mailbox; rank.count()])?;
    let count = scale_for_network(SMALL_OPERATION_COUNT);
    let mut round = 0;
    let mut mismatch_count = 0;
    let own_mailbox = mailboxes.at(rank.id());
    let peer_mailbox = mailboxes.at(usize::from(rank.id() == 0));
    let nanoseconds = time_operations(rank, 2 * count, || {
        let round_count = if rank.id() < 2 { count } else { 0 };
        for _ in 0..round_count {
            round += 1;
            if rank.id() == 0 {
                peer_mailbox.word().put_signal(black_box(round), peer_mailbox.arrived());
            }
            own_mailbox.arrived().wait(round);
            mismatch_count += u64::from(own_mailbox.word().get() != round);
            if rank.id() == 1 {
                peer_mailbox.word().put_signal(black_box(round), peer_mailbox.arrived());
            }
        }
    });
    ensure!(mismatch_count == 0, "notify failed: a signal arrived before its data");
    Ok(nanoseconds)
}

pub fn time_bulk_put(rank: &Rank, device: Device, word_count: usize, count: usize) -> Result<f64> {
    let table = allocate_table(rank, word_count, device)?;
    let source = (0..word_count as u64).collect::<Vec<_>>();
    let nanoseconds = time_one_sided(rank, count, |_| {
        table.range(word_count..2 * word_count).put(black_box(&source));
        rank.flush();
    });
    ensure!(
        table.range(word_count..2 * word_count).get() == source,
        "bulk put failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

fn time_put_column(rank: &Rank) -> Result<f64> {
    let table = allocate_table(rank, COLUMN_LENGTH * ROW_PITCH, Device::Host)?;
    let source = (0..(COLUMN_LENGTH * ROW_PITCH) as u64).collect::<Vec<_>>();
    let column = table.range(COLUMN_LENGTH * ROW_PITCH..2 * COLUMN_LENGTH * ROW_PITCH).step_by(ROW_PITCH);
    let source = ArrayView1::from(&source).slice_move(s![..;ROW_PITCH]);
    let nanoseconds = time_one_sided(rank, scale_for_network(2000), |_| {
        column.put(black_box(source));
        rank.flush();
    });
    ensure!(column.get() == source.to_vec(), "put_column failed: the destination differs from the source");
    Ok(nanoseconds)
}

fn time_get_busy(rank: &Rank) -> Result<f64> {
    let table = allocate_index_table(rank, 1, Device::Host)?;
    let mut samples = Vec::new();
    for _ in 0..SAMPLE_COUNT {
        rank.barrier();
        let deadline = Instant::now() + Duration::from_millis(if rank.id() == 0 { 2 } else { 20 });
        while Instant::now() < deadline {}
        let start_time = Instant::now();
        let word = (rank.id() == 0).then(|| black_box(table.at(1).get()));
        let end_time = Instant::now();
        samples.push((end_time - start_time).as_nanos() as f64);
        ensure!(word.is_none_or(|word| word == 1), "get_busy failed: a value read differs from the value stored");
    }
    rank.barrier();
    Ok(compute_median(samples))
}

fn time_barrier(rank: &Rank) -> Result<f64> {
    let count = scale_for_network(SMALL_OPERATION_COUNT) * 4 / rank.count().pow(2).min(80);
    Ok(time_operations(rank, count, || (0..count).for_each(|_| rank.barrier())))
}

/// Returns the sum of all rank IDs.
fn sum_rank_ids(rank: &Rank) -> f64 {
    (0..rank.count()).sum::<usize>() as f64
}

fn time_allreduce_8(rank: &Rank) -> Result<f64> {
    let count = scale_for_network(SMALL_OPERATION_COUNT) * 4 / rank.count().pow(2).min(80);
    let mut total = 0.0;
    let nanoseconds =
        time_operations(rank, count, || total = (0..count).map(|_| rank.sum(black_box(rank.id() as f64))).sum());
    ensure!(total == count as f64 * sum_rank_ids(rank), "allreduce_8 returned an incorrect sum");
    Ok(nanoseconds)
}

fn time_allreduce_1m(rank: &Rank) -> Result<f64> {
    let terms: Vec<_> = (0..1 << 17).map(|i| (i + rank.id()) as f64).collect();
    let mut sums = terms.clone();
    let nanoseconds = time_operations(rank, 50, || {
        for _ in 0..50 {
            rank.sum_each_into(black_box(&terms), &mut sums);
        }
    });
    ensure!(
        sums.iter().enumerate().all(|(i, &sum)| sum == (i * rank.count()) as f64 + sum_rank_ids(rank)),
        "allreduce_1m returned an incorrect sum"
    );
    Ok(nanoseconds)
}

/// Times allocating and dropping a small array.
fn time_allocate(rank: &Rank) -> Result<f64> {
    let mut is_zeroed = true;
    let nanoseconds = time_operations(rank, 1000, || {
        is_zeroed &= (0..1000)
            .all(|_| allocate_table(rank, 64, Device::Host).is_ok_and(|table| table.at(rank.id()).swap(1) == 0))
    });
    ensure!(is_zeroed, "an allocation failed or was not zeroed");
    Ok(nanoseconds)
}
