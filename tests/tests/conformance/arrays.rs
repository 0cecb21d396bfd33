//! Tests of segments, array layouts, field accessors and one-sided transfers.

use farside::ndarray::{Array1, ArrayView1, s};
use farside::{Device, Layout, Rank, Segment, Shared, SharedArray, shared};

use crate::catch_panic_message;

#[derive(Clone, Copy, Debug, Default, PartialEq, Shared)]
#[repr(C)]
struct Pair<T>(T, T);

#[derive(Clone, Copy, Debug, Default, PartialEq, Shared)]
#[repr(C)]
struct Particle {
    position: [f64; 3],
    hits: Pair<u32>,
    charge: i16,
    tags: [[u8; 3]; 2],
    owner: u64,
}

fn choose_layout(random: &mut fastrand::Rng) -> Layout {
    let block_size = random.usize(2..9);
    let layouts =
        [Layout::Block, Layout::Block, Layout::Cyclic(1), Layout::Cyclic(block_size), Layout::Cyclic(usize::MAX)];
    layouts[random.usize(..5)]
}

/// Returns a random start and step for `count` elements that fit in an array of `length`.
fn choose_start_and_step(random: &mut fastrand::Rng, length: usize, count: usize) -> (usize, usize) {
    let step = random.usize(1..=(length.saturating_sub(1) / count.saturating_sub(1).max(1)).clamp(1, 5));
    (random.usize(..=length - (count * step).saturating_sub(step - 1)), step)
}

/// Runs random transfers between two arrays and local memory, and compares each array with a serial model.
pub fn check_random_transfers<T: Shared + PartialEq + std::fmt::Debug>(
    rank: &Rank,
    devices: [Device; 2],
    seed: u64,
    create_value: fn(u64) -> T,
) -> farside::Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..12 {
        let length = [0, 1, 2, 37, 500][random.usize(..5)];
        let mut allocate = |device| SharedArray::<T>::new(rank, length, choose_layout(&mut random), device);
        let arrays = [allocate(devices[0])?, allocate(devices[1])?];
        let mut models = [0, 1].map(|_| vec![create_value(0); length]);
        for _ in 0..12 {
            let count = random.usize(..=length);
            let is_initiator = random.usize(..rank.count()) == rank.id();
            let destination = random.usize(..2);
            let source = random.usize(..2);
            let (start, step) = choose_start_and_step(&mut random, length, count);
            let (source_start, source_step) = choose_start_and_step(&mut random, length, count);
            let slice = arrays[destination].range(start..).step_by(step).range(..count);
            let local: Array1<T> = (0..3 * count).map(|_| create_value(random.u64(..))).collect();
            let values = if random.bool() {
                let view = local.slice(s![..;[1, 3, -1, -2][random.usize(..4)]]).slice_move(s![..count]);
                if is_initiator {
                    slice.put(view);
                }
                view.to_vec()
            } else {
                if is_initiator {
                    slice.put(arrays[source].range(source_start..).step_by(source_step).range(..count));
                }
                models[source].iter().skip(source_start).step_by(source_step).take(count).copied().collect()
            };
            for (element, &value) in models[destination].iter_mut().skip(start).step_by(step).zip(&values) {
                *element = value;
            }
            rank.barrier();
            let mut actual = local.clone();
            let mut expected = local;
            slice.get_into(actual.slice_mut(s![..;-3]));
            expected.slice_mut(s![..;-3]).assign(&ArrayView1::from(&values));
            assert_eq!(actual, expected);
            assert_eq!(arrays.each_ref().map(|array| array.range(..).get()), models);
            rank.barrier();
        }
    }
    Ok(())
}

on_each_device! {
    #[ranks = 3]
    fn transfers_match_a_serial_model(rank, device) {
        check_random_transfers(rank, [device; 2], 1, |bits| bits)?;
        check_random_transfers(rank, [device; 2], 2, |bits| [bits as u8, (bits >> 8) as u8, (bits >> 16) as u8])?;
        check_random_transfers(rank, [device; 2], 3, |bits| [bits as u16; 23])?;
    }

    #[ranks = 2]
    fn large_transfers_cross_chunks_and_owners(rank, device) {
        let values: Vec<u32> = (0..1_500_001_u32).map(|i| i.wrapping_mul(2_654_435_761)).collect();
        for layout in [Layout::Block, Layout::Cyclic(1000)] {
            let first = SharedArray::new(rank, values.len(), layout, device)?;
            let second = SharedArray::new(rank, values.len(), Layout::Cyclic(70_001), device)?;
            if rank.id() == 1 {
                first.range(..).put(&values);
                second.range(1..).put(first.range(..values.len() - 1));
            }
            rank.barrier();
            assert!(second.range(1..).get() == values[..values.len() - 1]);
            assert!(first.range(3..).step_by(2).get().iter().eq(values[3..].iter().step_by(2)));
        }
    }

    #[ranks = 3]
    fn segment_length_can_differ_between_ranks(rank, device) {
        let mut bytes = Segment::<u8>::new(rank, [0, 1000, 7][rank.id()], device)?;
        assert_eq!([0, 1, 2].map(|owner| bytes.len_of(owner)), [0, 1000, 7]);
        assert!(bytes.range(0, ..).get().is_empty());
        bytes.at(2, 2 * rank.id()).put(1 + rank.id() as u8);
        bytes.range(1, 997..).range(rank.id()..=rank.id()).put(&[9]);
        bytes.local(rank, |local_bytes| {
            let sum: usize = local_bytes.iter().map(|&byte| byte as usize).sum();
            assert_eq!(sum, [0, 27, 6][rank.id()]);
        });
        assert_eq!(bytes.range(2, ..).get(), [1, 0, 2, 0, 3, 0, 0]);
        assert!(catch_panic_message(|| bytes.at(2, 7)).contains("the length is 7 but the index is 7"));
        assert!(catch_panic_message(|| bytes.at(3, 0)).contains("no rank 3"));
    }

    #[ranks = 2]
    fn field_accessor_transfers_only_its_field(rank, device) {
        let particles = SharedArray::<Particle>::new(rank, 5, Layout::Cyclic(2), device)?;
        let particle = particles.at(3);
        if rank.id() == 0 {
            particle.position().range(1..).put(&[1.5, 2.5]);
            particle.tags().at(1).at(2).put(7);
            particle.charge().put(-2);
            (*particle).owner().put(11);
        }
        particle.hits()._1().fetch_add(10);
        rank.barrier();
        let expected =
            Particle { position: [0.0, 1.5, 2.5], hits: Pair(0, 20), charge: -2, tags: [[0; 3], [0, 0, 7]], owner: 11 };
        assert_eq!(particles.range(2..).get(), [Particle::default(), expected, Particle::default()]);
        assert_eq!((particle.get(), particle.hits().get(), particle.owner()), (expected, Pair(0, 20), 1));
        assert!(catch_panic_message(|| particle.position().at(3)).contains("the length is 3"));
    }

    #[ranks = 4]
    fn local_phase_sees_earlier_writes_and_publishes_its_writes(rank, device) {
        for length in [0, 3, 41] {
            let mut array = SharedArray::<usize>::new(rank, length, Layout::Cyclic(3), device)?;
            for index in (rank.id()..length).step_by(4) {
                array.at(index).put(index);
            }
            let indices: Vec<_> = array.local_indices().collect();
            array.local(rank, |local_values| {
                assert_eq!(local_values, indices);
                for value in local_values.iter_mut() {
                    *value *= 2;
                }
            });
            assert!(array.range(..).get().into_iter().eq((0..length).map(|index| 2 * index)));
        }
    }

    #[ranks = 3]
    fn gather_and_scatter_add_handle_duplicate_indices(rank, device) {
        let table = SharedArray::<i64>::new(rank, 10, Layout::Block, device)?;
        table.scatter_add(&[3, 9, 3], &[10, -1, 20]);
        assert!(catch_panic_message(|| table.scatter_add(&[3, 10], &[1, 1])).contains("the index is 10"));
        assert!(catch_panic_message(|| table.scatter_add(&[3, 4], &[1])).contains("2 indices but 1 values"));
        rank.barrier();
        assert_eq!(table.gather(&[9, 3, 0, 3]), [-3, 90, 0, 90]);
        assert!(table.gather(&[]).is_empty());

        let bytes = SharedArray::<u8>::new(rank, 999, Layout::Cyclic(4), device)?;
        let indices = Vec::from_iter((0..70_000).map(|i| i * 7 % 500));
        bytes.scatter_add(&indices, &vec![1; indices.len()]);
        let triples = SharedArray::<[u16; 3]>::new(rank, 5, Layout::Block, device)?;
        triples.at(rank.id()).put([rank.id() as u16, 8, 9]);
        rank.barrier();
        assert!(bytes.gather(&indices).iter().all(|&count| count == (3 * 140 % 256) as u8) && bytes.at(500).get() == 0);
        assert_eq!(triples.gather(&[2, 4, 1]), [[2, 8, 9], [0; 3], [1, 8, 9]]);
    }
}

#[farside::test(ranks = 6)]
fn layouts_assign_the_documented_owners(rank: &Rank) -> farside::Result<()> {
    let get_owners = |array: SharedArray<u8>| (0..array.len()).map(|index| array.owner(index)).collect::<Vec<_>>();
    assert_eq!(get_owners(shared!(rank, [u8; 10])?), [0, 0, 1, 1, 2, 2, 3, 3, 4, 5]);
    assert_eq!(get_owners(shared!(rank, [u8; 2], block, host)?), [0, 1]);
    assert_eq!(get_owners(shared!(rank, [u8; 8], cyclic)?), [0, 1, 2, 3, 4, 5, 0, 1]);
    assert_eq!(get_owners(shared!(rank, [u8; 13], cyclic(2),)?), [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 0]);
    assert_eq!(shared!(rank, [u8; 4], cyclic(0)).unwrap_err().kind(), farside::ErrorKind::Invalid);
    Ok(())
}

#[farside::test(ranks = 2)]
fn invalid_range_panics_in_the_caller(rank: &Rank) -> farside::Result<()> {
    let array = shared!(rank, [u32; 4])?;
    assert!(catch_panic_message(|| array.at(4)).contains("the length is 4 but the index is 4"));
    assert!(catch_panic_message(|| array.range(2..5)).contains("the range is 2..5"));
    assert!(catch_panic_message(|| array.range(..=usize::MAX)).contains("out of bounds"));
    assert!(
        catch_panic_message(|| array.range(..2).put(&[1, 2, 3]))
            .contains("the source has 3 elements but the destination has 2")
    );
    assert!(catch_panic_message(|| array.range(..).step_by(0)).contains("at least 1"));
    assert_eq!(array.range(1..).step_by(usize::MAX).get(), [0]);
    assert!(array.range(4..).get().is_empty());
    Ok(())
}

#[farside::test(ranks = 2)]
fn put_source_and_destination_may_overlap(rank: &Rank) -> farside::Result<()> {
    let array = shared!(rank, [u16; 8])?;
    if rank.id() == 0 {
        array.range(..).put(&[1, 2, 3, 4, 5, 6, 7, 8]);
        array.range(1..5).put(array.segment().range(0, ..));
        assert_eq!(array.range(..).get(), [1, 1, 2, 3, 4, 6, 7, 8]);
    }
    Ok(())
}

#[farside::test(ranks = 12)]
fn large_all_to_all_puts_do_not_deadlock(rank: &Rank) -> farside::Result<()> {
    const BLOCK_LENGTH: usize = 300_000;
    let table = Segment::<u64>::new(rank, 12 * BLOCK_LENGTH, Device::Host)?;
    let rank_id = rank.id();
    // Every rank has more peers than are polled directly, and sends each of them more than a socket buffer holds.
    let create_pattern = |sender: usize| (0..BLOCK_LENGTH as u64).map(|i| i << 8 | sender as u64).collect::<Vec<_>>();
    let own_pattern = create_pattern(rank_id);
    let iterate_peers = || (1..12).map(|offset| (rank_id + offset) % 12);
    for peer in iterate_peers() {
        table.range(peer, rank_id * BLOCK_LENGTH..(rank_id + 1) * BLOCK_LENGTH).put(&own_pattern);
    }
    assert!(
        iterate_peers()
            .all(|peer| table.range(peer, rank_id * BLOCK_LENGTH..(rank_id + 1) * BLOCK_LENGTH).get() == own_pattern)
    );
    rank.barrier();
    assert!(
        iterate_peers()
            .all(|peer| table.range(rank_id, peer * BLOCK_LENGTH..(peer + 1) * BLOCK_LENGTH).get()
                == create_pattern(peer))
    );
    Ok(())
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct WithEmptyField {
    value: u32,
    empty: [u32; 0],
}

#[farside::test(ranks = 3)]
fn filling_a_zero_sized_field_changes_nothing(rank: &Rank) -> farside::Result<()> {
    let mut array = shared!(rank, [WithEmptyField; 3000])?;
    array.fill(rank, |index| WithEmptyField { value: index as u32, empty: [] });
    array.range(..).field(|element| element.empty()).fill([]);
    rank.barrier();
    assert_eq!(array.range(..).field(|element| element.value()).get(), Vec::from_iter(0..3000));
    Ok(())
}
