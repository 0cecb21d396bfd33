//! Tests of transport edge cases: strided fields, misaligned transfers, and ordering between kinds of request.

use farside::{Device, Layout, Rank, Result, Segment, Shared, SharedArray, shared};

use crate::{catch_panic_message, scale_for_emulation};

#[derive(Clone, Copy, Debug, PartialEq, Shared)]
#[repr(C)]
struct Particle {
    mass: u32,
    speed: [u16; 2],
    charge: u32,
}

on_each_device! {
    #[ranks = 3]
    fn field_of_a_range_is_transferred_without_its_neighbours(rank, device) {
        for layout in [Layout::Block, Layout::Cyclic(4)] {
            let particles = SharedArray::<Particle>::new(rank, 50, layout, device)?;
            let numbers = SharedArray::<u32>::new(rank, 50, Layout::Block, device)?;
            let slice = particles.range(..);
            if rank.id() == 1 {
                numbers.range(..).put(&Vec::from_iter(100..150));
                slice.field(|particle| particle.charge()).put(numbers.range(..));
                slice
                    .range(1..)
                    .field(|particle| particle.mass())
                    .put(slice.field(|particle| particle.charge()).range(..49));
                slice.step_by(2).field(|particle| particle.speed()).field(|speed| speed.at(1)).put(&[7; 25]);
                slice.field(|particle| particle.mass()).get_into(numbers.range(..));
            }
            rank.barrier();
            let get_expected = |i: u32| Particle {
                mass: if i > 0 { 99 + i } else { 0 },
                speed: [0, [7, 0][i as usize % 2]],
                charge: 100 + i,
            };
            assert_eq!(slice.get(), Vec::from_iter((0..50).map(get_expected)));
            assert_eq!(numbers.range(..).get(), Vec::from_iter((0..50).map(|i| get_expected(i).mass)));
            assert!(slice.range(..0).field(|particle| particle.mass()).get().is_empty());
            assert!(
                catch_panic_message(|| slice.field(|_| particles.at(1).mass())).contains("needs a part of the element")
            );
        }
    }

    #[ranks = 2]
    fn misaligned_transfers_preserve_guard_bytes(rank, device) {
        const GUARD: u8 = 0xa5;
        let sizes = [1, 7, 64, 220, 1024, 16 << 10, 64 << 10, 256 << 10, 1 << 20]
            .into_iter()
            .flat_map(|size| [size - 1, size + 1]);
        let mut random = fastrand::Rng::with_seed(9);
        let peer = 1 - rank.id();
        for size in sizes.chain([(9 << 20) + 3]) {
            let remote_segment = Segment::<u8>::new(rank, size + 32, device)?;
            let local_segment = Segment::<u8>::new(rank, size + 32, device)?;
            let remote_offset = random.usize(1..16);
            let local_offset = random.usize(1..16);
            let mut pattern = vec![0; size + 32];
            let guards = vec![GUARD; size + 32];
            random.fill(&mut pattern);
            let get_expected_bytes = |offset: usize| {
                [&guards[..offset], &pattern[local_offset..local_offset + size], &guards[offset + size..]].concat()
            };
            let remote_range = remote_segment.range(peer, remote_offset..remote_offset + size);
            let local_range = local_segment.range(rank.id(), ..);
            local_range.put(&pattern);
            // The source is first private memory, and then a segment, which a NIC reads without a copy.
            for is_source_a_segment in [false, true] {
                remote_segment.range(peer, ..).put(&guards);
                if is_source_a_segment {
                    remote_range.put(local_range.range(local_offset..local_offset + size))
                } else {
                    remote_range.put(&pattern[local_offset..local_offset + size])
                }
                assert!(
                    remote_segment.range(peer, ..).get() == get_expected_bytes(remote_offset),
                    "put of {size} bytes"
                );
            }
            let mut received = guards.clone();
            local_range.put(&guards);
            remote_range.get_into(&mut received[local_offset..local_offset + size]);
            remote_range.get_into(local_range.range(local_offset..local_offset + size));
            assert!(
                received == get_expected_bytes(local_offset) && local_range.get() == received,
                "get of {size} bytes"
            );
        }
    }

    #[ranks = 2]
    fn thread_reads_its_own_writes_of_every_kind(rank, device) {
        const PARTITION_LENGTH: usize = 3000;
        let words = SharedArray::<u32>::new(rank, 2 * PARTITION_LENGTH, Layout::Block, device)?;
        let mut model = vec![0; PARTITION_LENGTH];
        let mut random = fastrand::Rng::with_seed(rank.id() as u64);
        let base = (1 - rank.id()) * PARTITION_LENGTH;
        let iteration_count = if device == Device::Host { scale_for_emulation(20_000) } else { 300 };
        for _ in 0..iteration_count {
            let offset = random.usize(..20);
            let value = random.u32(..1000);
            let step = random.usize(1..3);
            let count = [1, 5, 1400][random.usize(..3)];
            let slice = words.range(base + offset..base + PARTITION_LENGTH).step_by(step).range(..count);
            let indices = (offset..).step_by(step).take(count);
            match random.usize(..7) {
                0 => {
                    words.at(base + offset).put(value);
                    model[offset] = value;
                }
                1 => {
                    slice.put(&vec![value; count]);
                    for index in indices {
                        model[index] = value;
                    }
                }
                2 => {
                    words.scatter_add(&[base + offset], &[value]);
                    model[offset] += value;
                }
                3 => assert_eq!(words.at(base + offset).swap(value), std::mem::replace(&mut model[offset], value)),
                4 => assert_eq!(words.at(base + offset).get(), model[offset]),
                5 => assert_eq!(words.gather(&[base + offset, base]), [model[offset], model[0]]),
                _ => assert!(slice.get().into_iter().eq(indices.map(|index| model[index]))),
            }
        }
    }
}

#[farside::test(ranks = 2)]
fn polled_counter_sees_every_increment_without_a_flush(rank: &Rank) -> Result<()> {
    let counters = shared!(rank, [u64; 2])?;
    for _ in 0..1000 {
        counters.scatter_add(&[1 - rank.id()], &[1]);
    }
    while counters.at(rank.id()).get() < 1000 {}
    rank.barrier();
    assert_eq!(counters.range(..).get(), [1000; 2]);
    Ok(())
}
