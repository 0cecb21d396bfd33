//! Tests of atomics, signals, and access from worker threads.

use farside::{Device, Integer, Layout, Rank, Segment, Shared, SharedArray, Signal, shared};
use rayon::prelude::*;

use crate::catch_panic_message;

/// Applies every atomic operation to the middle of three adjacent elements, and checks that its neighbours are
/// unchanged. `min` and `max` are the limits of `T`.
fn check_atomic_operations<T: Shared + Integer + From<bool> + TryFrom<u8> + std::fmt::Debug>(
    rank: &Rank,
    device: Device,
    min: T,
    max: T,
) -> farside::Result<()> {
    let words = Segment::<T>::new(rank, 3, device)?;
    let word = words.at((rank.id() + 1) % rank.count(), 1);
    let from_u8 = |value: u8| T::try_from(value).ok().unwrap();
    // Each pair is the fetched value and its expected value.
    let steps = [
        (word.fetch_add(from_u8(12)), from_u8(0)),
        (word.fetch_sub(from_u8(2)), from_u8(12)),
        (word.fetch_or(from_u8(6)), from_u8(10)),
        (word.fetch_and(from_u8(7)), from_u8(14)),
        (word.fetch_xor(from_u8(3)), from_u8(6)),
        (word.fetch_max(min), from_u8(5)),
        (word.fetch_min(max), from_u8(5)),
        (word.fetch_min(min), from_u8(5)),
        (word.fetch_max(max), min),
        (word.fetch_add(from_u8(1)), max),
        (word.swap(from_u8(9)), min),
    ];
    for (step, (actual, expected)) in steps.iter().enumerate() {
        assert_eq!(actual, expected, "step {step}");
    }
    assert_eq!(word.compare_exchange(from_u8(8), min), Err(from_u8(9)));
    assert_eq!(word.compare_exchange(from_u8(9), max), Ok(from_u8(9)));
    assert_eq!(words.range(word.owner(), ..).get(), [from_u8(0), max, from_u8(0)]);
    Ok(())
}

on_each_device! {
    #[ranks = 2]
    fn every_operation_at_every_width(rank, device) {
        check_atomic_operations(rank, device, i8::MIN, i8::MAX)?;
        check_atomic_operations(rank, device, u16::MIN, u16::MAX)?;
        check_atomic_operations(rank, device, i32::MIN, i32::MAX)?;
        check_atomic_operations(rank, device, i64::MIN, i64::MAX)?;
        check_atomic_operations(rank, device, u64::MIN, u64::MAX)?;
    }

    #[ranks = 3]
    fn concurrent_fetch_add_returns_each_value_once(rank, device) {
        let count_per_thread = if device == Device::Host { crate::scale_for_emulation(20_000) } else { 50 };
        let counter = SharedArray::<usize>::new(rank, 1, Layout::Block, device)?;
        let fetch_counts = shared!(rank, [u8; 6 * count_per_thread])?;
        let increment_counter = || {
            for _ in 0..count_per_thread {
                fetch_counts.at(counter.at(0).fetch_add(1)).fetch_add(1);
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(increment_counter);
            increment_counter();
        });
        rank.barrier();
        assert!(fetch_counts.range(..).get().iter().all(|&count| count == 1));
    }

    #[ranks = 3]
    fn put_signal_delivers_data_before_the_signal(rank, device) {
        let data = Segment::<u64>::new(rank, 300, device)?;
        let signals = Segment::<Signal>::new(rank, 1, device)?;
        let rank_id = rank.id();
        let next_rank = (rank.id() + 1) % 3;
        let iteration_count = if device == Device::Host { crate::scale_for_emulation(3000) as u64 } else { 40 };
        for round in 1..=iteration_count {
            if rank_id == 0 {
                data.range(next_rank, ..).put_signal(&[round; 300], signals.at(next_rank, 0));
            }
            assert_eq!(signals.at(rank_id, 0).wait(round), round);
            assert_eq!(data.range(rank_id, ..).get(), [round; 300]);
            if rank_id != 0 {
                data.range(next_rank, ..).put_signal(data.range(rank_id, ..), signals.at(next_rank, 0));
            }
        }
        assert!(catch_panic_message(|| signals.at(next_rank, 0).wait(0)).contains("waits on its own signals"));
    }
}

#[farside::test(ranks = 2)]
fn rayon_workers_can_share_an_array(rank: &Rank) -> anyhow::Result<()> {
    let squares = shared!(rank, [usize; 2000], cyclic(7))?;
    let signals = shared!(rank, [Signal; 2])?;
    let rank_id = rank.id();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build()?;
    pool.install(|| {
        let indices = (1000 * rank_id..1000 * (rank_id + 1)).into_par_iter();
        let put_square = |index| squares.at(index).put_signal(index * index, signals.at(1 - rank_id));
        indices.for_each(put_square);
        assert_eq!(signals.at(rank_id).wait(1000), 1000);
    });
    rank.barrier();
    assert!(squares.range(..).get().into_iter().eq((0..2000).map(|i| i * i)));
    Ok(())
}

#[farside::test(ranks = 2)]
fn polled_word_arrives_untorn_without_a_flush(rank: &Rank) -> farside::Result<()> {
    let word = shared!(rank, [u64; 1])?;
    let duplicate_half = |half: u64| half << 32 | half;
    if rank.id() == 1 {
        for half in 1..=100_000 {
            word.at(0).put(duplicate_half(half));
        }
    }
    while let observed = word.at(0).get()
        && observed != duplicate_half(100_000)
    {
        assert_eq!(observed, duplicate_half(observed >> 32));
    }
    Ok(())
}

#[farside::test(ranks = 3)]
fn signal_is_ordered_after_puts_to_other_ranks(rank: &Rank) -> farside::Result<()> {
    let data = shared!(rank, [u32; 30_000])?;
    let signals = shared!(rank, [Signal; 3])?;
    for round in 1..=100 {
        if rank.id() == 0 {
            data.range(..).put_signal(&vec![round; 30_000], signals.at(2));
            data.at(15_000).put_signal(round + 1, signals.at(2));
            signals.at(0).wait(round.into());
        } else if rank.id() == 2 {
            signals.at(2).wait(2 * u64::from(round));
            assert_eq!(data.gather(&[19_999, 15_000]), [round, round + 1]);
            signals.at(0).raise();
        }
    }
    Ok(())
}
