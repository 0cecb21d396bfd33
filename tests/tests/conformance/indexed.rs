//! Tests of gathers, scatters and single-element atomics, against a serial model.

use farside::{CollectiveScatter, Device, Layout, Patterns, Rank, Result, Shared, SharedArray, shared};
use fastrand::Rng;

use crate::{catch_panic_message, is_network_transport, scale_for_emulation};

/// One update operation in each of its forms.
struct Operation<T> {
    one_sided: fn(&SharedArray<T>, &[usize], &[T]),
    collective: fn(CollectiveScatter<T>, &[usize], &[T]),
    single_element: fn(&SharedArray<T>, usize, T),
    /// Computes the model's new value from its old value and the operand.
    combine: fn(T, T) -> T,
}

/// Generates `count` numbers below `bound`, in runs that are random, constant, or affine modulo `bound` with either
/// sign of stride. Half of the time, one number is then replaced at random.
fn generate_mixed_runs(random: &mut Rng, count: usize, bound: usize) -> Vec<usize> {
    let mut numbers = Vec::new();
    while numbers.len() < count {
        let length = [5, 130, 300, 1500, count][random.usize(..5)];
        let first = random.usize(..bound);
        let strides = [Some(0), Some(1), Some(random.usize(..9)), Some(bound - 1), Some(3 * (bound - 1)), None];
        match strides[random.usize(..6)] {
            Some(stride) => numbers.extend((0..length).map(|i| (first + i * stride) % bound)),
            None => numbers.extend((0..length).map(|_| random.usize(..bound))),
        }
    }
    numbers.truncate(count);
    if count > 0 && random.bool() {
        numbers[random.usize(..count)] = random.usize(..bound);
    }
    numbers
}

/// Runs random operations on random teams. One rank initiates each operation, and every rank updates its own model.
fn run_random_operations<T: Shared + PartialEq + std::fmt::Debug>(
    job: &Rank,
    device: Device,
    create_value: fn(u16) -> T,
    operations: &[Operation<T>],
) -> Result<()> {
    let mut random = Rng::with_seed(size_of::<T>() as u64 + operations.len() as u64);
    for layout in
        [Layout::Block, Layout::Cyclic(1), Layout::Cyclic(random.usize(2..40)), Layout::Cyclic(random.usize(256..900))]
    {
        let rank = &job.team(usize::from(job.id() < random.usize(..job.count())))?;
        let length = [random.usize(1..40), random.usize(2000..6000), 5000][random.usize(..3)];
        let mut array = SharedArray::<T>::new(rank, length, layout, device)?;
        let mut random = random.fork();
        let mut model = array.range(..).get();
        let iteration_count = if device == Device::Host { scale_for_emulation(40) } else { 4 };
        for iteration in 0..iteration_count {
            let count = [0, 1, 4, 31, 500, 3000][random.usize(..6)];
            let indices = generate_mixed_runs(&mut random, count, length);
            let operation = &operations[random.usize(..operations.len())];
            let values = Vec::from_iter(
                generate_mixed_runs(&mut random, count, 1 << 16).into_iter().map(|bits| create_value(bits as u16)),
            );
            let is_initiator = rank.id() == random.u8(..) as usize % rank.count();
            let form = random.usize(..4);
            let own_indices = if is_initiator { &indices[..] } else { &[] };
            let own_values = if is_initiator { &values[..] } else { &[] };
            rank.barrier();
            match form {
                0 => (operation.collective)(array.together(rank), own_indices, own_values),
                1 if device == Device::Host => {
                    for (&index, &operand) in own_indices.iter().zip(own_values) {
                        (operation.single_element)(&array, index, operand);
                    }
                }
                _ => (operation.one_sided)(&array, own_indices, own_values),
            }
            for (&index, operand) in indices.iter().zip(values) {
                model[index] = (operation.combine)(model[index], operand);
            }
            let start = random.usize(..length);
            let step = random.usize(1..60);
            let fill_value = create_value(random.u16(..));
            if iteration % 4 == 1 {
                if is_initiator {
                    array.range(start..).step_by(step).fill(fill_value);
                }
                for element in model[start..].iter_mut().step_by(step) {
                    *element = fill_value;
                }
            }
            rank.barrier();
            let gather_indices = [generate_mixed_runs(&mut random, count, length), indices].concat();
            assert!(
                array.gather(&gather_indices).into_iter().eq(gather_indices.iter().map(|&index| model[index])),
                "{layout:?}, iteration {iteration}, form {form}"
            );
        }
        assert!(array.iter().eq(model));
    }
    Ok(())
}

/// Lists the plain store, followed by each given `scatter method, element method = model function`.
macro_rules! list_operations {
    ($($name:ident, $single:ident = $combine:expr),*) => {
        &[
            Operation {
                one_sided: SharedArray::scatter,
                collective: |array, indices, values| {
                    array.scatter_with(indices, values, |_, element, value| *element = value)
                },
                single_element: |array, index, value| farside::Element::put(SharedArray::at(array, index), value),
                combine: |_, new| new,
            },
            $(Operation {
                one_sided: SharedArray::$name,
                collective: |array, indices, values| CollectiveScatter::$name(array, indices, values),
                single_element: |array, index, value| farside::Element::$single(SharedArray::at(array, index), value),
                combine: $combine,
            }),*
        ]
    };
}

macro_rules! list_integer_operations {
    ($type:ty) => {
        list_operations!(
            scatter_add,
            add = <$type>::wrapping_add,
            scatter_min,
            min = <$type>::min,
            scatter_or,
            or = |a, b| a | b,
            scatter_max,
            max = <$type>::max,
            scatter_and,
            and = |a, b| a & b,
            scatter_xor,
            xor = |a, b| a ^ b
        )
    };
}

on_each_device! {
    #[ranks = 5]
    fn index_lists_match_a_serial_model(rank, device) {
        run_random_operations(rank, device, |bits| bits as i8, list_integer_operations!(i8))?;
        run_random_operations(rank, device, |bits| u64::from(bits) << 48 | 5, list_integer_operations!(u64))?;
        // Sums of these values are exact in any order.
        run_random_operations(
            rank,
            device,
            |bits| f32::from(bits as i8) / 4.0,
            list_operations!(scatter_add, add = |a, b| a + b, scatter_min, min = f32::min),
        )?;
        run_random_operations(
            rank,
            device,
            |bits| f64::from(bits as i16) / 4.0,
            list_operations!(scatter_add, add = |a, b| a + b, scatter_max, max = f64::max),
        )?;
        run_random_operations(rank, device, |bits| [bits, 1, !bits], list_operations!())?;
        run_random_operations(rank, device, |bits| [bits, 7], list_operations!())?;
        run_random_operations(rank, device, |bits| u128::from(bits) << 100 | 9, list_operations!())?;
    }

    #[ranks = 3]
    fn atomics_work_on_floats(rank, device) {
        let sums = SharedArray::<f64>::new(rank, 2, Layout::Block, device)?;
        let words = SharedArray::<f32>::new(rank, 3, Layout::Block, device)?;
        for _ in 0..40 {
            sums.at(0).fetch_add(0.25);
        }
        sums.scatter_add(&[1; 70_000], &[0.5; 70_000]);
        let word = words.at((rank.id() + 1) % 3);
        let fetched = [
            word.fetch_sub(1.5),
            word.fetch_max(f32::NAN),
            word.fetch_min(-2.0),
            word.swap(f32::NAN),
            word.fetch_min(4.0),
            word.swap(-0.0),
        ];
        assert_eq!(format!("{fetched:?}"), "[0.0, -1.5, -1.5, -2.0, NaN, 4.0]");
        assert!(word.compare_exchange(0.0, 1.0).is_err() && word.compare_exchange(-0.0, f32::NAN).is_ok());
        assert!(word.compare_exchange(f32::NAN, 3.0).is_ok() && word.get() == 3.0);
        rank.barrier();
        assert_eq!(sums.range(..).get(), [30.0, 105_000.0]);
    }
}

/// The index lists exceed one batch and one round, and have more affine runs than the bounds check caches.
#[farside::test(ranks = 3)]
fn all_ranks_scatter_multi_batch_lists_concurrently(rank: &Rank) -> Result<()> {
    const LENGTH: usize = 70_001;
    let generate_indices = |id: usize| {
        let mut random = Rng::with_seed(id as u64);
        let count = scale_for_emulation(300_000) * id;
        let affine_runs = (0..scale_for_emulation(1500))
            .flat_map(|run_index| 40 * run_index..40 * run_index + 270 - run_index % 2 * 5);
        Vec::from_iter(
            affine_runs
                .chain(generate_mixed_runs(&mut random, count, LENGTH))
                .chain((0..count / 4).map(|_| random.usize(..LENGTH))),
        )
    };
    let indices = generate_indices(rank.id());
    let mut model = vec![0; LENGTH];
    for id in 0..3 {
        for (position, index) in generate_indices(id).into_iter().enumerate() {
            model[index] += 2 * (position as u64 % 1000 + 1);
        }
    }
    for layout in [Layout::Block, Layout::Cyclic(3)] {
        let mut array = SharedArray::new(rank, LENGTH, layout, Device::Host)?;
        for values in
            [vec![1; indices.len()], Vec::from_iter((0..indices.len() as u64).map(|position| position % 1000))]
        {
            array.scatter_add(&indices, &values);
            array.together(rank).scatter_add(&indices, &values);
        }
        assert!(array.gather(&indices).into_iter().eq(indices.iter().map(|&index| model[index])));
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn elements_may_be_larger_than_a_frame(rank: &Rank) -> Result<()> {
    let array = shared!(rank, [[u32; 70_000]; 3])?;
    if rank.id() == 0 {
        array.scatter(&[2, 0, 2], &Vec::from_iter((1..4).map(|value| [value; 70_000])));
    }
    rank.barrier();
    assert!(
        array
            .gather(&[2, 1, 0])
            .iter()
            .zip([3, 0, 2])
            .all(|(element, value)| element.iter().all(|&word| word == value))
    );
    Ok(())
}

#[farside::test(ranks = 3)]
fn scatter_with_preserves_each_senders_order(rank: &Rank) -> Result<()> {
    let mut hashes = shared!(rank, [[u64; 3]; 50], cyclic)?;
    let rank_id = rank.id();
    let indices = generate_mixed_runs(&mut Rng::with_seed(1), 5000, 50);
    let values = Vec::from_iter((0..5000).map(|sequence_number| [rank_id as u16, sequence_number]));
    let update_hash = |hash: u64, sequence_number| hash.wrapping_mul(31).wrapping_add(sequence_number);
    hashes.together(rank).scatter_with(&indices, &values, |_, hashes, [sender, sequence_number]| {
        hashes[usize::from(sender)] = update_hash(hashes[usize::from(sender)], sequence_number.into())
    });
    let get_expected = |index| {
        let mut hash = 0;
        for (sequence_number, &target) in (0..).zip(&indices) {
            if target == index {
                hash = update_hash(hash, sequence_number);
            }
        }
        [hash; 3]
    };
    assert!(hashes.iter().eq((0..50).map(get_expected)));
    Ok(())
}

#[farside::test(ranks = 2)]
fn pattern_counters_match_the_index_lists(rank: &Rank) -> Result<()> {
    let array = shared!(rank, [u64; 20_000])?;
    let mut random = Rng::with_seed(1);
    let remote_start = 10_000 * (1 - rank.id());
    let get_counters = || {
        let Patterns { uniform, affine, general, bytes_saved, .. } = array.patterns();
        assert!(is_network_transport() || bytes_saved == 0);
        ([uniform, affine, general], bytes_saved)
    };
    let scattered = Vec::from_iter((0..300).map(|_| remote_start + 1 + random.usize(..9000)));
    array.gather(
        &[
            vec![remote_start; 300],
            Vec::from_iter((remote_start + 9100..remote_start + 9900).step_by(2).rev()),
            scattered.clone(),
        ]
        .concat(),
    );
    let is_remote = get_counters().1 > 0;
    assert_eq!(get_counters(), ([300, 400, 300], u64::from(is_remote) * (299 * 12 + 400 * 4)));
    array.scatter_add(&scattered, &[1; 300]);
    array.scatter(&Vec::from_iter(remote_start..remote_start + 1000), &Vec::from_iter(0..1000));
    assert_eq!(get_counters(), ([300, 1400, 600], u64::from(is_remote) * (299 * 12 + 400 * 4 + 300 * 8 + 1000 * 12)));
    assert!(
        is_remote || !is_network_transport() || std::env::var("FARSIDE_THREADS").is_ok_and(|threads| threads != "1")
    );
    Ok(())
}

#[farside::test(ranks = 2)]
fn invalid_index_list_panics_before_anything_is_written(rank: &Rank) -> Result<()> {
    let mut array = shared!(rank, [u32; 10])?;
    let operations: &[Operation<u32>] = list_integer_operations!(u32);
    // An affine run that overflows `usize` can have both of its ends in bounds.
    let wrapping = Vec::from_iter((0..101_usize).map(|i| i.wrapping_mul(1 << 63)));
    for (indices, invalid_index) in
        [([vec![9; 200_000], vec![10]].concat(), 10), (Vec::from_iter(0..99), 10), (wrapping, 1_usize << 63)]
    {
        let mut ones = vec![1; indices.len()];
        let expected = format!("the index is {invalid_index}");
        for Operation { one_sided, collective, .. } in operations {
            assert!(catch_panic_message(|| one_sided(&array, &indices, &ones)).contains(&expected));
            assert!(catch_panic_message(|| collective(array.together(rank), &indices, &ones)).contains(&expected));
            assert!(
                catch_panic_message(|| one_sided(&array, &[0, 9], &[1])).contains("there are 2 indices but 1 values")
            );
        }
        assert!(
            catch_panic_message(|| array.gather_into(&indices, &mut ones)).contains(&expected) && !ones.contains(&0)
        );
    }
    assert!(catch_panic_message(|| array.gather_into(&[0], &mut [])).contains("there are 1 indices but 0 values"));
    rank.barrier();
    assert_eq!(array.range(..).get(), [0; 10]);
    Ok(())
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Bounds {
    min: i32,
    max: i32,
}

#[farside::test(ranks = 3)]
fn field_may_have_the_name_of_an_atomic(rank: &Rank) -> Result<()> {
    let bounds = shared!(rank, Bounds)?;
    bounds.element().min().min(-(rank.id() as i32));
    bounds.element().max().sub(-2);
    rank.barrier();
    assert_eq!((bounds.get().min, bounds.get().max), (-2, 6));
    Ok(())
}
