//! Collective operations. The size is each rank's contribution, or the total size of an array or a file.

use std::hint::black_box;

use anyhow::Result;
use farside::Layout::{Block, Cyclic};
use farside::{Device, Layout, Rank, SharedArray, shared};

use super::one_sided::generate_random_indices;
use super::{Operation, check_result};
use crate::timer::time_calibrated;
use crate::{calls, files};

pub const OPERATIONS: &[Operation] = &[
    ("broadcast", |rank, word_count| time_in_place(rank, word_count, 1, |values| rank.broadcast(0, values))),
    ("sum_each", time_sum_each),
    ("all_reduce_each", |rank, word_count| {
        time_in_place(rank, word_count, rank.count(), |values| rank.all_reduce_each(values, u64::max))
    }),
    ("reduce_each", |rank, word_count| {
        time_in_place(rank, word_count, rank.count(), |values| rank.reduce_each(0, values, u64::max))
    }),
    ("all_gather", |rank, word_count| {
        time_list_collective(rank, word_count, rank.count(), |input| rank.all_gather(input))
    }),
    ("gather_lists", |rank, word_count| {
        time_list_collective(rank, word_count, rank.count(), |input| rank.gather(0, input).unwrap_or_default())
    }),
    ("scatter_lists", |rank, word_count| {
        time_list_collective(rank, word_count, 1, |input| vec![rank.scatter(0, &vec![input; rank.count()])])
    }),
    ("all_to_all", |rank, word_count| {
        time_list_collective(rank, word_count, rank.count(), |input| rank.all_to_all(&vec![input; rank.count()]))
    }),
    ("exchange", |rank, word_count| {
        time_list_collective(rank, word_count, 1, |input| {
            vec![rank.exchange([((rank.id() + 1) % rank.count(), input)]).remove(0).1]
        })
    }),
    ("scatter_together", time_collective_scatter),
    ("allocate", |rank, word_count| time_calibrated(rank, &mut || shared!(rank, [u64; word_count]).map(drop))),
    ("fill", |rank, word_count| time_fill(rank, word_count, Block)),
    ("fill_cyclic_7", |rank, word_count| time_fill(rank, word_count, Cyclic(7))),
    ("sum", |rank, word_count| time_array_reduction(rank, word_count, word_count, |array| array.sum(rank))),
    ("max", |rank, word_count| time_array_reduction(rank, word_count, 1, |array| array.max(rank).unwrap_or(0.0))),
    ("call", time_call),
    ("save", |rank, word_count| files::time_file_operation(rank, word_count, files::SAVE)),
    ("load", |rank, word_count| files::time_file_operation(rank, word_count, files::LOAD)),
];

/// Returns the nanoseconds per call of `operation`, which all ranks call.
pub fn time_on_all_ranks(rank: &Rank, mut operation: impl FnMut()) -> Result<f64> {
    time_calibrated(rank, &mut || {
        operation();
        Ok(())
    })
}

/// Returns NaN if there is no server rank, or if the argument exceeds the RPC payload limit of 512 MiB.
fn time_call(rank: &Rank, word_count: usize) -> Result<f64> {
    if rank.count() > 1 && word_count < 64 << 20 {
        calls::time_call_with_payload(rank, word_count)
    } else {
        Ok(f64::NAN)
    }
}

/// Times an in-place collective. Each rank's buffer starts as its ID plus 1, and rank 0's must end as `expected`.
fn time_in_place(rank: &Rank, word_count: usize, expected: usize, operation: impl Fn(&mut [u64])) -> Result<f64> {
    let mut buffer = vec![rank.id() as u64 + 1; word_count];
    let nanoseconds = time_on_all_ranks(rank, || operation(black_box(&mut buffer)))?;
    let is_untouched = |word: u64| rank.id() > 0 && expected > 1 && word == rank.id() as u64 + 1;
    check_result(buffer.iter().all(|&word| word == expected as u64 || is_untouched(word)))?;
    Ok(nanoseconds)
}

fn time_sum_each(rank: &Rank, word_count: usize) -> Result<f64> {
    let terms = vec![1.0; word_count];
    let mut sums = vec![0.0; word_count];
    let nanoseconds = time_on_all_ranks(rank, || rank.sum_each_into(black_box(&terms), &mut sums))?;
    check_result(sums.iter().all(|&sum| sum == rank.count() as f64))?;
    Ok(nanoseconds)
}

/// Times a collective on lists. Rank 0 must receive `expected_list_count` lists.
fn time_list_collective(
    rank: &Rank,
    word_count: usize,
    expected_list_count: usize,
    operation: impl Fn(&[u64]) -> Vec<Vec<u64>>,
) -> Result<f64> {
    let input = Vec::from_iter(1..=word_count as u64);
    let nanoseconds = time_on_all_ranks(rank, || _ = black_box(operation(&input)))?;
    let received = operation(&input);
    check_result(
        received.iter().all(|list| *list == input) && (rank.id() > 0 || received.len() == expected_list_count),
    )?;
    Ok(nanoseconds)
}

fn time_collective_scatter(rank: &Rank, word_count: usize) -> Result<f64> {
    let mut counts = shared!(rank, [u64; 2 * word_count])?;
    let mut call_count = 0;
    let indices = generate_random_indices(rank, word_count, counts.len());
    let ones = vec![1; word_count];
    let nanoseconds = time_on_all_ranks(rank, || {
        counts.together(rank).scatter_add(&indices, &ones);
        call_count += 1;
    })?;
    check_result(counts.sum(rank) as usize == call_count * word_count * rank.count())?;
    Ok(nanoseconds)
}

fn time_fill(rank: &Rank, word_count: usize, layout: Layout) -> Result<f64> {
    let mut array = SharedArray::new(rank, word_count, layout, Device::Host)?;
    let nanoseconds = time_on_all_ranks(rank, || array.fill(rank, |index| index + 1))?;
    check_result(array.sum(rank) == word_count * (word_count + 1) / 2)?;
    Ok(nanoseconds)
}

/// Times a reduction of an array of ones.
fn time_array_reduction(
    rank: &Rank,
    word_count: usize,
    expected: usize,
    reduce: impl Fn(&SharedArray<f64>) -> f64,
) -> Result<f64> {
    let mut array = shared!(rank, [f64; word_count])?;
    let mut result = 0.0;
    array.fill(rank, |_| 1.0);
    let nanoseconds = time_on_all_ranks(rank, || result = reduce(&array))?;
    check_result(result == expected as f64)?;
    Ok(nanoseconds)
}
