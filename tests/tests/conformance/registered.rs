//! Tests of user-allocated buffers, as registered segments and as operands of transfers and collectives.

use farside::cuda::Program;
use farside::cuda::cudarc::driver::{DevicePtr, result};
use farside::{Device, Rank, Registered, Result, Segment, Signal};

use crate::streams::load_kernels;

/// Applies atomics, puts and gets to a segment that holds `create_initial_words`, and returns the expected contents of
/// this rank's partition.
fn apply_all_operations(rank: &Rank, words: &Segment<u64>) -> Result<Vec<u64>> {
    let rank_id = rank.id();
    let next_rank = (rank.id() + 1) % 3;
    let signals = Registered::new(rank, vec![Signal::default()])?;
    assert_eq!((words.len_of(next_rank), words.at(next_rank, 999).get()), (1000 + next_rank, 7));
    for owner in 0..3 {
        for _ in 0..20 {
            words.at(owner, 0).fetch_add(1);
        }
    }
    words.at(next_rank, 1).put(11);
    words.range(next_rank, 2..1000).step_by(2).put_signal(&[next_rank as u64; 499], signals.at(next_rank, 0));
    signals.at(rank_id, 0).wait(1);
    assert_eq!(words.range(rank_id, 997..1000).get(), [7, rank_id as u64, 7]);
    let get_expected = |index| match index {
        0 => 60,
        1 => 11,
        2..1000 if index % 2 == 0 => rank_id as u64,
        _ => 7,
    };
    Ok((0..1000 + rank_id).map(get_expected).collect())
}

/// Returns `1000 + rank.id()` words: a 0 followed by 7s.
fn create_initial_words(rank: &Rank) -> Vec<u64> {
    (0..1000 + rank.id()).map(|index| if index == 0 { 0 } else { 7 }).collect()
}

#[farside::test(ranks = 3)]
fn vec_is_registered_in_place(rank: &Rank) -> Result<()> {
    for _ in 0..2 {
        let words = create_initial_words(rank);
        let address = words.as_ptr();
        let mut words = Registered::new(rank, words)?;
        let expected = apply_all_operations(rank, &words)?;
        words.local(rank, |words| assert!(words.as_ptr() == address && words == expected));
        let words = words.into_inner(rank);
        assert!(words.as_ptr() == address && words == expected);
    }
    assert_eq!(Registered::new(rank, vec![5_u8; rank.id()])?.range(2, ..).get(), [5, 5]);
    Ok(())
}

#[farside::test(ranks = 2)]
fn shared_memory_signal_is_ordered_after_puts_to_a_registered_buffer(rank: &Rank) -> Result<()> {
    let word = Registered::new(rank, vec![0_u64])?;
    let signals = Segment::<Signal>::new(rank, 1, Device::Host)?;
    for round in 1..=200 {
        word.at(1 - rank.id(), 0).put(round);
        signals.at(1 - rank.id(), 0).raise();
        signals.at(rank.id(), 0).wait(round);
        assert!(word.at(rank.id(), 0).get() >= round);
    }
    Ok(())
}

#[farside::test(ranks = 3)]
#[ignore = "needs a CUDA driver"]
fn device_buffer_is_registered_with_or_without_ipc_support(rank: &Rank) -> Result<()> {
    let (stream, []) = load_kernels(rank, Program::new(), "", [])?;
    let initial_words = create_initial_words(rank);
    // SAFETY: the words lie inside the allocation, which is freed only after their `CudaSlice` is leaked.
    let (allocation, mut ipc_buffer) = unsafe {
        let allocation = result::malloc_sync(10_000)?;
        (allocation, stream.upgrade_device_ptr::<u64>(allocation + 512, initial_words.len()))
    };
    stream.memcpy_htod(&initial_words, &mut ipc_buffer)?;
    let mut buffers = Vec::new();
    for buffer in [stream.clone_htod(&initial_words)?, ipc_buffer] {
        let address = buffer.device_ptr(&stream).0;
        let words = Registered::new(rank, buffer)?;
        let expected = apply_all_operations(rank, &words)?;
        assert_eq!((words.device(), words.buffer().device_ptr(&stream).0), (Device::Gpu, address));
        buffers.push(words.into_inner(rank));
        assert_eq!(stream.clone_dtoh(&buffers[buffers.len() - 1])?, expected);
    }
    buffers.pop().unwrap().leak();
    // SAFETY: the only `CudaSlice` into the allocation has been leaked.
    Ok(unsafe { result::free_sync(allocation) }?)
}

#[farside::test(ranks = 3)]
#[ignore = "needs a CUDA driver"]
fn device_buffers_are_operands_of_transfers_and_collectives(rank: &Rank) -> Result<()> {
    let (stream, []) = load_kernels(rank, Program::new(), "", [])?;
    let rank_id = rank.id() as u32;
    for device in [Device::Host, Device::Gpu] {
        let segment = Segment::<u32>::new(rank, 4, device)?;
        let next_rank = (rank.id() + 1) % 3;
        let source = stream.clone_htod(&[rank_id, 1, 2, 3])?;
        let mut destination = stream.alloc_zeros::<u32>(5)?;
        segment.range(next_rank, ..).put(&source);
        segment.range(next_rank, 1..).step_by(2).put(&source.slice(2..));
        segment.range(next_rank, ..).get_into(&mut destination.slice_mut(1..));
        assert_eq!(stream.clone_dtoh(&destination)?, [0, rank_id, 2, 2, 3]);
        rank.broadcast(2, &mut destination.slice_mut(1..3));
        rank.sum_each(&mut destination);
        assert_eq!(stream.clone_dtoh(&destination)?, [0, 6, 6, 6, 9]);
    }
    Ok(())
}
