//! One-sided transfers by rank 0, timed to remote completion. With the block layout on two ranks, rank 1 is the target.

use std::hint::black_box;

use anyhow::Result;
use farside::Layout::{Block, Cyclic};
use farside::{Device, Layout, Rank, Shared, SharedArray, Slice, overlap, shared};

use super::{Operation, check_result};
use crate::timer::time_calibrated;

pub const OPERATIONS: &[Operation] = &[
    ("memcpy", time_memcpy),
    ("put", |rank, word_count| time_write(rank, word_count, Block, put_values)),
    ("get", |rank, word_count| time_read(rank, word_count, Block, get_values)),
    ("get_new", |rank, word_count| {
        time_read(rank, word_count, Block, |source, destination| *destination = source.get())
    }),
    ("put_overlapped", |rank, word_count| {
        time_write(rank, word_count, Block, |destination, source| {
            overlap(|transfers| _ = transfers.put(destination, source))
        })
    }),
    ("get_overlapped", |rank, word_count| {
        time_read(rank, word_count, Block, |source, destination| {
            overlap(|transfers| _ = transfers.get_into(source, destination))
        })
    }),
    ("put_by_workers", |rank, word_count| time_write(rank, word_count, Block, put_from_two_threads)),
    ("put_cyclic_1", |rank, word_count| time_write(rank, word_count, Cyclic(1), put_values)),
    ("get_cyclic_1", |rank, word_count| time_read(rank, word_count, Cyclic(1), get_values)),
    ("put_cyclic_7", |rank, word_count| time_write(rank, word_count, Cyclic(7), put_values)),
    ("get_cyclic_7", |rank, word_count| time_read(rank, word_count, Cyclic(7), get_values)),
    ("put_cyclic_1000", |rank, word_count| time_write(rank, word_count, Cyclic(1000), put_values)),
    ("put_field", |rank, word_count| time_field_transfer(rank, word_count, true)),
    ("get_field", |rank, word_count| time_field_transfer(rank, word_count, false)),
    ("copy", |rank, word_count| time_array_copy(rank, word_count, Block, Block)),
    ("copy_cyclic", |rank, word_count| time_array_copy(rank, word_count, Cyclic(7), Cyclic(3))),
    ("fill_range", time_fill_range),
    ("iter", |rank, word_count| {
        time_read(rank, word_count, Block, |source, destination| {
            source.iter().zip(destination).for_each(|(word, destination)| *destination = word)
        })
    }),
    ("put_loop", |rank, word_count| {
        time_indexed_transfer(rank, word_count, Block, true, |array, indices, values| {
            indices.iter().zip(values).for_each(|(&index, word)| array.at(index).put(*word))
        })
    }),
    ("scatter", |rank, word_count| {
        time_indexed_transfer(rank, word_count, Block, true, |array, indices, values| array.scatter(indices, values))
    }),
    ("scatter_max", |rank, word_count| {
        time_indexed_transfer(rank, word_count, Block, true, |array, indices, values| {
            array.scatter_max(indices, values)
        })
    }),
    ("gather", |rank, word_count| time_indexed_transfer(rank, word_count, Block, false, SharedArray::gather_into)),
    ("gather_cyclic_7", |rank, word_count| {
        time_indexed_transfer(rank, word_count, Cyclic(7), false, SharedArray::gather_into)
    }),
];

fn put_values(destination: Slice<u64>, source: &[u64]) {
    destination.put(source);
}

fn get_values(source: Slice<u64>, destination: &mut Vec<u64>) {
    source.get_into(destination);
}

/// Returns the nanoseconds that rank 0 takes for `operation` and a flush.
pub fn time_on_rank_0(rank: &Rank, mut operation: impl FnMut()) -> Result<f64> {
    time_calibrated(rank, &mut || {
        if rank.id() == 0 {
            operation();
            rank.flush();
        }
        Ok(())
    })
}

/// Returns `1..=word_count` on rank 0, and an empty vector on the other ranks.
pub fn create_sequence(rank: &Rank, word_count: usize) -> Vec<u64> {
    if rank.id() == 0 { (1..=word_count as u64).collect() } else { Vec::new() }
}

/// Allocates `2 * word_count` elements. With the block layout on two or more ranks, the upper half is remote.
fn allocate_array<T: Shared>(rank: &Rank, word_count: usize, layout: Layout) -> Result<SharedArray<T>> {
    Ok(SharedArray::new(rank, 2 * word_count, layout, Device::Host)?)
}

fn get_upper_half<T: Shared>(array: &SharedArray<T>) -> Slice<'_, T> {
    array.range(array.len() / 2..)
}

fn check_contents(rank: &Rank, slice: Slice<u64>, expected: &[u64]) -> Result<()> {
    check_result(rank.id() > 0 || slice.iter().eq(expected.iter().copied()))
}

/// Times a local copy, the lower bound for any transfer.
fn time_memcpy(rank: &Rank, word_count: usize) -> Result<f64> {
    let source = create_sequence(rank, word_count);
    let mut destination = vec![0; source.len()];
    let nanoseconds = time_on_rank_0(rank, || black_box(&mut destination).copy_from_slice(&source))?;
    check_result(destination == source)?;
    Ok(nanoseconds)
}

fn time_write_to(rank: &Rank, destination: Slice<u64>, operation: impl Fn(Slice<u64>, &[u64])) -> Result<f64> {
    let values = create_sequence(rank, destination.len());
    let nanoseconds = time_on_rank_0(rank, || operation(destination, black_box(&values)))?;
    check_contents(rank, destination, &values)?;
    Ok(nanoseconds)
}

fn time_read_from(rank: &Rank, source: Slice<u64>, operation: impl Fn(Slice<u64>, &mut Vec<u64>)) -> Result<f64> {
    let mut values = create_sequence(rank, source.len());
    if rank.id() == 0 {
        source.put(&values);
    }
    values.fill(0);
    let nanoseconds = time_on_rank_0(rank, || operation(source, black_box(&mut values)))?;
    check_contents(rank, source, &values)?;
    Ok(nanoseconds)
}

fn time_write(rank: &Rank, word_count: usize, layout: Layout, operation: impl Fn(Slice<u64>, &[u64])) -> Result<f64> {
    time_write_to(rank, get_upper_half(&allocate_array(rank, word_count, layout)?), operation)
}

fn time_read(
    rank: &Rank,
    word_count: usize,
    layout: Layout,
    operation: impl Fn(Slice<u64>, &mut Vec<u64>),
) -> Result<f64> {
    time_read_from(rank, get_upper_half(&allocate_array(rank, word_count, layout)?), operation)
}

/// Puts `source` from two threads, which take alternate chunks of 64 words.
fn put_from_two_threads(destination: Slice<u64>, source: &[u64]) {
    let put_alternate_chunks = |parity| {
        let chunks = source.chunks(64).enumerate().skip(parity).step_by(2);
        chunks.for_each(|(chunk_index, chunk)| destination.range(64 * chunk_index..).range(..chunk.len()).put(chunk))
    };
    std::thread::scope(|threads| {
        threads.spawn(|| put_alternate_chunks(1));
        put_alternate_chunks(0);
    });
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Particle {
    position: [f32; 4],
    tag: u64,
}

fn time_field_transfer(rank: &Rank, word_count: usize, is_write: bool) -> Result<f64> {
    let particles = allocate_array::<Particle>(rank, word_count, Block)?;
    let tags = get_upper_half(&particles).field(|particle| particle.tag());
    if is_write { time_write_to(rank, tags, put_values) } else { time_read_from(rank, tags, get_values) }
}

/// Times a copy from one shared array to another.
fn time_array_copy(rank: &Rank, word_count: usize, source_layout: Layout, destination_layout: Layout) -> Result<f64> {
    let source = allocate_array(rank, word_count, source_layout)?;
    let destination = allocate_array(rank, word_count, destination_layout)?;
    if rank.id() == 0 {
        source.range(..word_count).put(&create_sequence(rank, word_count));
    }
    time_write_to(rank, get_upper_half(&destination), |destination, _| destination.put(source.range(..word_count)))
}

fn time_fill_range(rank: &Rank, word_count: usize) -> Result<f64> {
    let array = shared!(rank, [u64; 2 * word_count])?;
    let nanoseconds = time_on_rank_0(rank, || get_upper_half(&array).fill(black_box(3)))?;
    check_result(array.sum(rank) == 3 * word_count as u64)?;
    Ok(nanoseconds)
}

/// Returns `count` random indices below `length`.
pub fn generate_random_indices(rank: &Rank, count: usize, length: usize) -> Vec<usize> {
    crate::host::generate_random_numbers(rank).take(count).map(|number| number % length).collect()
}

/// Times a gather or scatter at random indices. The value read or written for an element is its index.
fn time_indexed_transfer(
    rank: &Rank,
    word_count: usize,
    layout: Layout,
    is_write: bool,
    operation: impl Fn(&SharedArray<u64>, &[usize], &mut [u64]),
) -> Result<f64> {
    let mut array = allocate_array(rank, word_count, layout)?;
    array.fill(rank, |index| if is_write { 0 } else { index as u64 });
    let indices = generate_random_indices(rank, if rank.id() == 0 { word_count } else { 0 }, array.len());
    let mut values = Vec::from_iter(indices.iter().map(|&index| if is_write { index as u64 } else { 0 }));
    let nanoseconds = time_on_rank_0(rank, || operation(&array, black_box(&indices), &mut values))?;
    check_result(
        array.gather(&indices) == values && values.iter().zip(indices).all(|(&value, index)| value == index as u64),
    )?;
    Ok(nanoseconds)
}
