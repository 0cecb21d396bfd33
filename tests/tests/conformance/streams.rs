//! Tests of operations that are enqueued on a user's CUDA stream.

use std::sync::Arc;

use farside::cuda::Program;
use farside::cuda::cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use farside::{Device, Layout, Rank, Result, Segment, SharedArray, Signal, shared};

use crate::grids::GridCase;

/// Compiles `source`, and returns a new stream and the kernels with the given `names`.
pub fn load_kernels<const N: usize>(
    rank: &Rank,
    program: Program,
    source: &str,
    names: [&str; N],
) -> Result<(Arc<CudaStream>, [CudaFunction; N])> {
    let context = CudaContext::new(rank.gpu()?)?;
    let module = program.load(&context, source)?;
    Ok((context.new_stream()?, names.map(|name| module.load_function(name).unwrap())))
}

pub fn create_launch_config(block_count: u32, thread_count: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (block_count, 1, 1), block_dim: (thread_count, 1, 1), shared_mem_bytes: 0 }
}

/// Returns `on_gpu` on a real GPU, and `on_mock` under the mock driver, which runs kernels on the CPU.
pub fn select_for_driver(on_gpu: usize, on_mock: usize) -> usize {
    if std::env::var_os("MOCK_CUDA_CACHE").is_some() { on_mock } else { on_gpu }
}

const FILL_AND_CHECK_SOURCE: &str = r#"
typedef unsigned long long u64;
extern "C" __global__ void fill_words(u64* words, u64 count, u64 round) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) words[i] = round;
}
// Counts the rounds in counts[0] and the stale words in counts[1].
extern "C" __global__ void check_words(farside::Array<u64> inbox, farside::Array<u64> counts, u64 round) {
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < inbox.local_size(); i += gridDim.x * blockDim.x)
    counts[inbox.local()[i] != round].add(i == 0 || inbox.local()[i] != round);
}"#;

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn kernel_after_a_wait_reads_no_stale_data(rank: &Rank) -> Result<()> {
    let (stream, [fill_kernel, check_kernel]) =
        load_kernels(rank, Program::new(), FILL_AND_CHECK_SOURCE, ["fill_words", "check_words"])?;
    let word_count = select_for_driver(1 << 17, 100);
    let round_count = select_for_driver(10_000, 20) as u64;
    let config = create_launch_config(select_for_driver(64, 2) as u32, 32);
    let inbox = shared!(rank, [u64; 2 * word_count], gpu)?;
    let signals = shared!(rank, [Signal; 2], gpu)?;
    let counts = shared!(rank, [u64; 2], gpu)?;
    let mut buffer = stream.alloc_zeros::<u64>(word_count)?;
    let count = word_count as u64;
    rank.on_stream(&stream, |scope| {
        for round in 1..=round_count {
            if rank.id() == 0 {
                // SAFETY: the kernel stays within `count` words.
                unsafe { stream.launch_builder(&fill_kernel).arg(&mut buffer).arg(&count).arg(&round).launch(config)? };
                scope.put(inbox.range(word_count..), &buffer.slice(..));
                scope.raise(signals.at(1));
                scope.wait(signals.at(0), round);
            } else {
                scope.wait(signals.at(1), round);
                // SAFETY: the arguments have the kernel's types.
                unsafe {
                    stream
                        .launch_builder(&check_kernel)
                        .arg(&scope.array(&inbox))
                        .arg(&scope.array(&counts))
                        .arg(&round)
                        .launch(config)?
                };
                scope.raise(signals.at(0));
            }
        }
        Ok(())
    })?;
    assert_eq!(counts.range(..).get(), [round_count, 0]);
    Ok(())
}

#[farside::test(ranks = 3)]
#[ignore = "needs a CUDA driver"]
fn every_mix_of_operand_devices_preserves_stream_order(rank: &Rank) -> Result<()> {
    let (stream, []) = load_kernels(rank, Program::new(), "", [])?;
    let rank_id = rank.id();
    let next_rank = (rank.id() + 1) % 3;
    let own_range = 100 * rank.id()..100 * (rank.id() + 1);
    let values: Vec<u32> = own_range.clone().map(|index| index as u32).collect();
    let source = stream.clone_htod(&values)?;
    let mut result = stream.alloc_zeros::<u32>(300)?;
    for combination in 0..16 {
        let [first_device, second_device, signal_device] =
            [0, 1, 2].map(|bit| [Device::Host, Device::Gpu][combination >> bit & 1]);
        let first_array =
            SharedArray::<u32>::new(rank, 300, [Layout::Block, Layout::Cyclic(7)][combination >> 3], first_device)?;
        let second_array = SharedArray::<u32>::new(rank, 600, Layout::Cyclic(2), second_device)?;
        let signals = Segment::<Signal>::new(rank, 1, signal_device)?;
        rank.on_stream(&stream, |scope| {
            scope.put(first_array.range(own_range.clone()), &source.slice(..));
            scope.raise(signals.at(next_rank, 0));
            scope.wait(signals.at(rank_id, 0), 1);
            let previous_rank = (rank_id + 2) % 3;
            let previous_range = 100 * previous_rank..100 * (previous_rank + 1);
            scope.copy(
                second_array.range(..).step_by(2).range(previous_range.clone()),
                first_array.range(previous_range),
            );
            scope.barrier();
            scope.get(second_array.range(..).step_by(2), &mut result.slice_mut(..));
            Ok(())
        })?;
        assert!(stream.clone_dtoh(&result)?.into_iter().eq(0..300), "combination {combination}");
        stream.memset_zeros(&mut result)?;
    }
    Ok(())
}

const STENCIL_SOURCE: &str = r#"
extern "C" __global__ void apply_stencil(farside::Tile<unsigned, 2> source, farside::Tile<unsigned, 2> target) {
  for (long long cell = threadIdx.x; cell < target.size(0) * target.size(1); cell += blockDim.x) {
    const long long row = cell / target.size(1);
    const long long column = cell % target.size(1);
    target(row, column) = 3 * source(row - 1, column + 1) + source(row + 1, column) + source(row, column - 1) +
                          (target.first(0) + row) * (target.first(1) + column);
  }
}"#;

#[farside::test(ranks = 4)]
#[ignore = "needs a CUDA driver"]
fn time_loop_with_halo_exchange_runs_without_host_synchronization(rank: &Rank) -> Result<()> {
    let (stream, [kernel]) = load_kernels(rank, Program::new(), STENCIL_SOURCE, ["apply_stencil"])?;
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..4 {
        let case = GridCase::<2>::generate(&mut random, 4, 30, [1; 2]);
        let grids = [
            case.create_builder::<u32>(Device::Gpu).corners().build(rank)?,
            case.create_builder(Device::Gpu).corners().build(rank)?,
        ];
        let mut expected = vec![0_u32; case.size[0] * case.size[1]];
        rank.on_stream(&stream, |scope| {
            for step in 0..6 {
                let source = &grids[step % 2];
                let destination = &grids[1 - step % 2];
                scope.exchange(source);
                // SAFETY: the kernel stays within the tile and its halo.
                unsafe {
                    stream
                        .launch_builder(&kernel)
                        .arg(&scope.tile(source))
                        .arg(&scope.tile(destination))
                        .launch(create_launch_config(1, 64))?
                };
                let get_neighbour = |row: usize, column: usize, row_offset, column_offset| {
                    case.wrap_position([row as isize + row_offset, column as isize + column_offset])
                        .map_or(0, |cell| expected[case.get_index(cell)])
                };
                let compute_next = |[row, column]: [usize; 2]| {
                    3 * get_neighbour(row, column, -1, 1)
                        + get_neighbour(row, column, 1, 0)
                        + get_neighbour(row, column, 0, -1)
                        + (row * column) as u32
                };
                expected = crate::grids::iterate_positions(case.size).map(compute_next).collect();
            }
            Ok(())
        })?;
        assert_eq!(crate::sweeps::get_all_cells(&grids[0]), expected, "{case:?}");
    }
    Ok(())
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn host_waits_for_a_stream_signal_and_frees_are_deferred(rank: &Rank) -> Result<()> {
    let (stream, []) = load_kernels(rank, Program::new(), "", [])?;
    let signals = shared!(rank, [Signal; 2], gpu)?;
    let unused_array = shared!(rank, [u8; 2], gpu)?;
    rank.on_stream(&stream, |scope| {
        if rank.id() == 0 {
            scope.wait(signals.at(0), 1);
            scope.raise(signals.at(1));
        }
        // The free must be deferred: it would synchronize with the pending wait and deadlock.
        drop(unused_array);
        rank.barrier();
        assert!(crate::catch_panic_message(|| shared!(rank, [u8; 1], gpu)).contains("inside `on_stream`"));
        if rank.id() == 1 {
            signals.at(0).raise();
            assert_eq!(signals.at(1).wait(1), 1);
        }
        Ok(())
    })
}
