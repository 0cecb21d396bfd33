//! Tests of access from CUDA kernels: to GPU arrays by loads and stores, and to host arrays through the request ring.

use farside::cuda::cudarc::driver::PushKernelArg;
use farside::cuda::{Program, WarpCounts};
use farside::{Device, ErrorKind, Layout, Rank, Result, Shared, SharedArray, Signal, shared};

use crate::streams::{create_launch_config, load_kernels, select_for_driver};

const DEVICES: [Device; 2] = [Device::Host, Device::Gpu];

#[derive(Clone, Copy, Debug, Default, PartialEq, Shared)]
#[repr(C)]
struct Pair<T>(T, T);

#[derive(Clone, Copy, Debug, Default, PartialEq, Shared)]
#[repr(C)]
struct Body {
    mass: f64,
    path: [Pair<i16>; 2],
    minimum: i32,
    flags: u32,
    signal: Signal,
}

const SOURCE: &str = r#"
typedef unsigned long long u64;
using farside::Array;
using farside::Signal;

extern "C" __global__ void copy_bodies(Array<Body> source, Array<Body> destination) {
  for (u64 i = source.ranks * threadIdx.x + source.rank; i < source.size(); i += source.ranks * blockDim.x) {
    Body body = source[source.size() - 1 - i].get();
    body.path[0]._1 = source.owner(i);
    destination[i].put(body);
    destination[i].field(&Body::path).at(1).field(&Pair_i16::_0).put(-7);
    auto minimum = destination[i].field(&Body::minimum);
    auto flags = destination[i].field(&Body::flags);
    const bool is_correct =
        minimum.fetch_min(-3) == 0 && minimum.fetch_max(-9) == -3 && minimum.fetch_sub(2) == -3 &&
        flags.fetch_or(12) == 0 && flags.fetch_and(6) == 12 && flags.fetch_xor(1) == 4 &&
        flags.compare_exchange(9, 1) == 5 && flags.compare_exchange(5, 2) == 5 && flags.swap(8) == 2;
    const double mass = is_correct ? 2 * body.mass : -1;
    destination[i].field(&Body::mass).put_signal(mass, destination[i].field(&Body::signal));
  }
}

extern "C" __global__ void increment_counter(Array<u64> counter, Array<unsigned> fetch_counts, u64 count) {
  for (u64 i = 0; i < count; i++) fetch_counts[counter[0].fetch_add(1)].add(1);
}

// Reads with uniform, affine and irregular indices. If `is_sparse`, only two lanes in three are active.
extern "C" __global__ void read_patterns(Array<u64> table, Array<u64> sums, u64 is_sparse) {
  const u64 lane = threadIdx.x;
  if (is_sparse && lane % 3 == 1) return;
  u64 sum = table[5].get();
  sum += table[900 - 7 * lane].get();
  sum += table[lane * lane].get();
  sums[0].add(sum);
}

template <class Group>
__device__ void forward_data(Group group, Array<unsigned> data, Array<Signal> signals, unsigned* buffer, u64 rounds) {
  const u64 rank = data.rank;
  const u64 next_rank = (rank + 1) % data.ranks;
  const u64 word_count = data.size() / data.ranks;
  for (u64 round = 1; round <= rounds; round++) {
    if (round > 1 || rank > 0) signals[rank].wait(rank ? round : round - 1);
    data.get(group, rank * word_count, buffer, word_count);
    for (u64 i = group.member(); i < word_count; i += group.size()) buffer[i] += i;
    data.put_signal(group, next_rank * word_count, buffer, word_count, signals[next_rank]);
  }
}

extern "C" __global__ void run_ring(Array<unsigned> data, Array<Signal> signals, u64 rounds) {
  __shared__ unsigned buffer[100];
  if (blockDim.x == 1) forward_data(farside::Thread(), data, signals, buffer, rounds);
  else if (blockDim.x == 32) forward_data(farside::Warp(), data, signals, buffer, rounds);
  else forward_data(farside::Block(), data, signals, buffer, rounds);
}

extern "C" __global__ void put_one(Array<u64> table, u64 index) { table[index].put(1); }
extern "C" __global__ void wait_forever(Array<Signal> signals) { signals[signals.rank].wait(1); }
"#;

fn create_program() -> Program {
    Program::new().declare::<Body>()
}

#[farside::test(ranks = 3)]
#[ignore = "needs a CUDA driver"]
fn kernel_accesses_structs_and_fields_in_any_layout(rank: &Rank) -> Result<()> {
    let (stream, [kernel]) = load_kernels(rank, create_program(), SOURCE, ["copy_bodies"])?;
    for (device, layout) in
        DEVICES.into_iter().flat_map(|device| [Layout::Block, Layout::Cyclic(5)].map(|layout| (device, layout)))
    {
        let source = SharedArray::<Body>::new(rank, 101, layout, device)?;
        let destination = SharedArray::<Body>::new(rank, 101, layout, device)?;
        for index in source.local_indices() {
            source.at(index).mass().put(index as f64);
        }
        rank.on_stream(&stream, |scope| {
            // SAFETY: the arguments have the kernel's types.
            unsafe {
                stream
                    .launch_builder(&kernel)
                    .arg(&scope.array(&source))
                    .arg(&scope.array(&destination))
                    .launch(create_launch_config(1, 40))?
            };
            Ok(())
        })?;
        for (index, body) in destination.range(..).get().into_iter().enumerate() {
            let path = [Pair(0, source.owner(index) as i16), Pair(-7, 0)];
            assert_eq!(
                body,
                Body { mass: 2.0 * (100 - index) as f64, path, minimum: -5, flags: 8, signal: body.signal },
                "{device:?} {layout:?}"
            );
            assert_eq!(destination.at(index).signal().count(), 1);
        }
    }
    Ok(())
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn kernels_and_host_threads_lose_no_update(rank: &Rank) -> Result<()> {
    let (stream, [kernel]) = load_kernels(rank, create_program(), SOURCE, ["increment_counter"])?;
    // Enough requests to wrap the ring several times. On a real GPU, there are more warps than ring slots.
    let block_count = select_for_driver(1000, 3);
    let count_per_thread = select_for_driver(3, 260) as u64;
    let host_count = select_for_driver(2000, 30);
    for device in DEVICES {
        let total = 2 * (block_count * 96 * count_per_thread as usize + host_count);
        let counter = SharedArray::<usize>::new(rank, 1, Layout::Block, device)?;
        let fetch_counts = SharedArray::<u32>::new(rank, total, Layout::Block, device)?;
        rank.on_stream(&stream, |scope| {
            // SAFETY: the arguments have the kernel's types.
            unsafe {
                stream
                    .launch_builder(&kernel)
                    .arg(&scope.array(&counter))
                    .arg(&scope.array(&fetch_counts))
                    .arg(&count_per_thread)
                    .launch(create_launch_config(block_count as u32, 96))?
            };
            for _ in 0..host_count {
                fetch_counts.at(counter.at(0).fetch_add(1)).fetch_add(1);
            }
            Ok(())
        })?;
        assert!(fetch_counts.range(..).get().iter().all(|&count| count == 1), "{device:?}");
    }
    Ok(())
}

#[farside::test(ranks = 1)]
#[ignore = "needs a CUDA driver"]
fn warps_are_classified_and_results_do_not_change(rank: &Rank) -> Result<()> {
    let table = shared!(rank, [u64; 1000])?;
    table.range(..).put(&(0..1000).collect::<Vec<_>>());
    let cases = [("", 0_u64, [2, 1, 1]), ("", 1, [2, 0, 2]), ("#define FARSIDE_NO_WARP_DETECTION\n", 0, [0, 0, 4])];
    for (preamble, is_sparse, [uniform, affine, indexed]) in cases {
        let (stream, [kernel]) =
            load_kernels(rank, create_program(), &format!("{preamble}{SOURCE}"), ["read_patterns"])?;
        let sums = shared!(rank, [u64; 1])?;
        let initial_counts = rank.warp_counts();
        rank.on_stream(&stream, |scope| {
            // SAFETY: the arguments have the kernel's types.
            unsafe {
                stream
                    .launch_builder(&kernel)
                    .arg(&scope.array(&table))
                    .arg(&scope.array(&sums))
                    .arg(&is_sparse)
                    .launch(create_launch_config(1, 32))?
            };
            Ok(())
        })?;
        assert_eq!(
            sums.at(0).get(),
            (0..32).filter(|lane| is_sparse == 0 || lane % 3 != 1).map(|lane| 905 - 7 * lane + lane * lane).sum()
        );
        assert_eq!(
            rank.warp_counts(),
            WarpCounts {
                uniform: initial_counts.uniform + uniform,
                affine: initial_counts.affine + affine,
                indexed: initial_counts.indexed + indexed
            }
        );
    }
    Ok(())
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
fn kernels_put_with_signal_as_threads_warps_and_blocks(rank: &Rank) -> Result<()> {
    let (stream, [kernel]) = load_kernels(rank, create_program(), SOURCE, ["run_ring"])?;
    let round_count = 3_u64;
    for (thread_count, combination) in
        [1, 32, 96].into_iter().flat_map(|thread_count| (0..4).map(move |combination| (thread_count, combination)))
    {
        let data = SharedArray::<u32>::new(rank, 200, Layout::Block, DEVICES[combination % 2])?;
        let signals = SharedArray::<Signal>::new(rank, 2, Layout::Block, DEVICES[combination / 2])?;
        rank.on_stream(&stream, |scope| {
            let data = scope.array(&data);
            let signals = scope.array(&signals);
            let mut launch = stream.launch_builder(&kernel);
            launch.arg(&data).arg(&signals).arg(&round_count);
            // SAFETY: the arguments have the kernel's types.
            unsafe {
                let oversized_config = create_launch_config(1 << 20, thread_count);
                let error = scope.launch_waiting(&kernel, &mut launch, oversized_config).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Invalid);
                scope.launch_waiting(&kernel, &mut launch, create_launch_config(1, thread_count))
            }
        })?;
        assert!(
            data.range(..100).get().into_iter().eq((0..100).map(|i| 6 * i)),
            "{thread_count} threads, combination {combination}"
        );
    }
    Ok(())
}

#[farside::test(ranks = 2)]
#[ignore = "needs a CUDA driver"]
#[should_panic(expected = "the length is 10 but the index is 77")]
fn index_out_of_range_in_a_kernel_aborts_the_job(rank: &Rank) -> Result<()> {
    let (stream, [kernel]) = load_kernels(rank, create_program(), SOURCE, ["put_one"])?;
    let table = shared!(rank, [u64; 10], gpu)?;
    let index: u64 = if rank.id() == 0 { 1 } else { 77 };
    rank.on_stream(&stream, |scope| {
        // SAFETY: the arguments have the kernel's types.
        unsafe {
            stream.launch_builder(&kernel).arg(&scope.array(&table)).arg(&index).launch(create_launch_config(2, 40))?
        };
        Ok(())
    })
}

#[test]
#[ignore = "needs a CUDA driver"]
fn rank_failure_aborts_every_wait_on_the_gpu() {
    // Every rank holds a clone, so the strong count shows whether all ranks have exited.
    let liveness_token = std::sync::Arc::new(());
    let shared_token = liveness_token.clone();
    let error = farside::run(4, move |rank| {
        let _rank_token = shared_token.clone();
        let (stream, [kernel]) = load_kernels(rank, create_program(), SOURCE, ["wait_forever"])?;
        let gpu_signals = shared!(rank, [Signal; 4], gpu)?;
        let host_signals = shared!(rank, [Signal; 4])?;
        rank.on_stream(&stream, |scope| {
            match rank.id() {
                // SAFETY: the argument has the kernel's type.
                0 => unsafe {
                    scope.launch_waiting(
                        &kernel,
                        stream.launch_builder(&kernel).arg(&scope.array(&gpu_signals)),
                        create_launch_config(1, 32),
                    )?
                },
                1 => scope.wait(gpu_signals.at(1), 1),
                2 => scope.wait(host_signals.at(2), 1),
                _ => {}
            }
            rank.barrier();
            if rank.id() == 3 { Err(farside::Error::other("injected error")) } else { Ok(()) }
        })
    });
    assert_eq!(error.unwrap_err().to_string(), "rank 3 failed: injected error");
    assert_eq!(std::sync::Arc::strong_count(&liveness_token), 1, "a rank thread is still blocked in a wait");
}

#[farside::test(ranks = 1)]
#[ignore = "needs a CUDA driver"]
fn kernel_compile_error_reports_its_line(rank: &Rank) {
    let error = load_kernels(rank, Program::new(), "\n__device__ int broken() { return missing; }", []).unwrap_err();
    assert!(error.to_string().contains("kernel(2): error: identifier \"missing\" is undefined"), "{error}");
}
