//! The workloads whose communication is initiated by CUDA kernels or streams.

use std::sync::Arc;

use anyhow::{Result, ensure};
use farside::cuda::Program;
use farside::cuda::cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use farside::{Device, Rank, shared};

use crate::host::{Mailbox, allocate_index_table, generate_random_indices};
use crate::timer::{is_network_run, try_time_operations};

fn load_kernel(rank: &Rank, name: &str, preamble: &str) -> Result<(Arc<CudaStream>, CudaFunction)> {
    let stream = crate::gpu::create_stream(rank)?;
    let module = Program::new()
        .declare::<Mailbox>()
        .load(stream.context(), &format!("{preamble}\n{}", include_str!("kernels.cu")))?;
    Ok((stream, module.load_function(name)?))
}

/// Times half a round trip between the kernels of ranks 0 and 1, which should be threads of one process.
pub fn time_notify(rank: &Rank, kernel_name: &str) -> Result<f64> {
    let (stream, kernel) = load_kernel(rank, kernel_name, "")?;
    let mailboxes = shared!(rank, [Mailbox; rank.count()], gpu)?;
    // Kernels of different processes are time-sliced, for milliseconds at a time.
    let count: u64 = if rank.min(std::process::id()) == rank.max(std::process::id()) { 20_000 } else { 20 };
    let mut mismatch_count = stream.alloc_zeros::<u64>(1)?;
    let mut completed_round_count = 0;
    let one_thread = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    let nanoseconds = try_time_operations(rank, 2 * count as usize, || {
        let first = completed_round_count;
        completed_round_count += count;
        rank.on_stream(&stream, |scope| {
            let mailboxes = scope.array(&mailboxes);
            let mut launch = stream.launch_builder(&kernel);
            launch.arg(&mailboxes).arg(&first).arg(&count).arg(&mut mismatch_count);
            // SAFETY: the arguments have the kernel's types.
            if rank.id() < 2 { unsafe { scope.launch_waiting(&kernel, &mut launch, one_thread) } } else { Ok(()) }
        })
    })?;
    ensure!(stream.clone_dtoh(&mismatch_count)? == [0], "notify failed: a signal arrived before its data");
    Ok(nanoseconds)
}

/// Times a one-word get by a kernel of rank 0 through the request ring. Each thread reads the element at
/// `get_index(thread, random_number)`.
pub fn time_gather(rank: &Rank, detects_warp_patterns: bool, get_index: fn(usize, usize) -> usize) -> Result<f64> {
    const THREAD_COUNT: usize = 1 << 18;
    let (stream, kernel) =
        load_kernel(rank, "gather", if detects_warp_patterns { "" } else { "#define FARSIDE_NO_WARP_DETECTION" })?;
    // Another rank's GPU memory needs the ring only across a network.
    let table =
        allocate_index_table(rank, 2 * THREAD_COUNT, if is_network_run() { Device::Gpu } else { Device::Host })?;
    let indices: Vec<_> = (0..THREAD_COUNT)
        .zip(generate_random_indices(rank, THREAD_COUNT))
        .map(|(thread, random)| (2 * THREAD_COUNT + get_index(thread, random)) as u64)
        .collect();
    let on_device = stream.clone_htod(&indices)?;
    let mut values = stream.alloc_zeros::<u64>(THREAD_COUNT)?;
    let config =
        LaunchConfig { grid_dim: (THREAD_COUNT as u32 / 256, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    let nanoseconds = try_time_operations(rank, THREAD_COUNT, || {
        rank.on_stream(&stream, |scope| {
            if rank.id() == 0 {
                // SAFETY: the arguments have the kernel's types, and a word for each thread.
                unsafe {
                    stream
                        .launch_builder(&kernel)
                        .arg(&scope.array(&table))
                        .arg(&on_device)
                        .arg(&mut values)
                        .launch(config)?
                };
            }
            Ok(())
        })
    })?;
    ensure!(
        rank.id() != 0 || stream.clone_dtoh(&values)? == indices,
        "gather in a kernel failed: a value read differs from the value stored"
    );
    Ok(nanoseconds)
}

/// Times a barrier that is enqueued on a stream.
pub fn time_barrier(rank: &Rank) -> Result<f64> {
    let stream = crate::gpu::create_stream(rank)?;
    Ok(try_time_operations(rank, 500, || {
        rank.on_stream(&stream, |scope| {
            (0..500).for_each(|_| scope.barrier());
            Ok(())
        })
    })?)
}
