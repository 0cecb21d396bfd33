//! The workloads on GPU memory. Each `_cuda` workload is a baseline: the same work through the CUDA driver API alone.

use std::sync::Arc;

use anyhow::{Result, ensure};
use farside::cuda::cudarc;
use farside::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, sys};
use farside::ndarray::{ArrayViewMut1, s};
use farside::{Device, Rank};

use crate::host::{self, COLUMN_LENGTH, ROW_PITCH, allocate_index_table};
use crate::timer::{scale_for_network, time_one_sided, time_operations, try_time_operations};
use crate::{Workload, kernels};

const BULK_WORDS: usize = 1 << 23;

pub const WORKLOADS: &[Workload] = &[
    ("put_8", |rank| host::time_put_8(rank, Device::Gpu, 2000)),
    ("fetch_add", |rank| host::time_fetch_add(rank, Device::Gpu, 2000)),
    ("put_64m", time_put_between_gpus),
    ("put_64m_cuda", time_driver_device_copy),
    ("put_64m_staged", time_staged_put),
    ("upload_64m", |rank| host::time_bulk_put(rank, Device::Gpu, BULK_WORDS, 4)),
    ("upload_64m_cuda", time_driver_upload),
    ("get_column", time_get_column),
    ("get_column_cuda", time_driver_column_copy),
    ("put_column", |rank| time_put_column(rank, false)),
    ("put_column_by_rows", |rank| time_put_column(rank, true)),
    ("gather", |rank| {
        crate::irregular::time_gather(
            rank,
            Device::Gpu,
            &host::generate_random_indices(rank, rank.count() * host::TABLE_WORDS),
        )
    }),
    ("barrier", kernels::time_barrier),
    ("notify", |rank| kernels::time_notify(rank, "notify")),
    ("notify_cuda", |rank| kernels::time_notify(rank, "notify_cuda")),
    ("ring_uniform", |rank| kernels::time_gather(rank, true, |thread, _| thread / 32)),
    ("ring_uniform_undetected", |rank| kernels::time_gather(rank, false, |thread, _| thread / 32)),
    ("ring_affine", |rank| kernels::time_gather(rank, true, |thread, _| 2 * thread)),
    ("ring_affine_undetected", |rank| kernels::time_gather(rank, false, |thread, _| 2 * thread)),
    ("ring_random", |rank| kernels::time_gather(rank, true, |_, random| random)),
    ("ring_random_undetected", |rank| kernels::time_gather(rank, false, |_, random| random)),
    ("heat_16384_cuda", |rank| time_baseline_heat(rank, 16384, 32, false)),
    ("heat_1024_cuda", |rank| time_baseline_heat(rank, 1024, 500, true)),
];

fn time_put_between_gpus(rank: &Rank) -> Result<f64> {
    let table = allocate_index_table(rank, BULK_WORDS, Device::Gpu)?;
    let nanoseconds = time_one_sided(rank, scale_for_network(400), |_| {
        table.range(BULK_WORDS..2 * BULK_WORDS).put(table.range(..BULK_WORDS));
        rank.flush();
    });
    ensure!(
        table.range(BULK_WORDS..2 * BULK_WORDS).get().into_iter().eq(0..BULK_WORDS as u64),
        "put_64m failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

/// Times a copy between GPUs in three serial stages: device to host, host to host, and host to device.
fn time_staged_put(rank: &Rank) -> Result<f64> {
    let on_device = allocate_index_table(rank, BULK_WORDS, Device::Gpu)?;
    let on_host = host::allocate_table(rank, BULK_WORDS, Device::Host)?;
    let stages = [
        (0, on_host.range(..BULK_WORDS), on_device.range(..BULK_WORDS)),
        (0, on_host.range(BULK_WORDS..2 * BULK_WORDS), on_host.range(..BULK_WORDS)),
        (1, on_device.range(BULK_WORDS..2 * BULK_WORDS), on_host.range(BULK_WORDS..2 * BULK_WORDS)),
    ];
    let nanoseconds = time_operations(rank, 1, || {
        for (initiator, destination, source) in stages {
            if rank.id() == initiator {
                destination.put(source);
            }
            rank.barrier();
        }
    });
    ensure!(
        on_device.range(BULK_WORDS..2 * BULK_WORDS).get().into_iter().eq(0..BULK_WORDS as u64),
        "put_64m_staged failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

/// Times the copy of a column between the GPU memory of two ranks: as one strided put, or one put per row.
fn time_put_column(rank: &Rank, is_row_by_row: bool) -> Result<f64> {
    let table = allocate_index_table(rank, COLUMN_LENGTH * ROW_PITCH, Device::Gpu)?;
    let [source, destination] = [0, 1].map(|owner| {
        table.range(owner * COLUMN_LENGTH * ROW_PITCH..(owner + 1) * COLUMN_LENGTH * ROW_PITCH).step_by(ROW_PITCH)
    });
    let (count, rows_per_put) = if is_row_by_row { (2, 1) } else { (200, COLUMN_LENGTH) };
    let nanoseconds = time_one_sided(rank, count, |_| {
        (0..COLUMN_LENGTH)
            .step_by(rows_per_put)
            .for_each(|row| destination.range(row..row + rows_per_put).put(source.range(row..row + rows_per_put)));
        rank.flush();
    });
    ensure!(destination.get() == source.get(), "put_column failed: the destination differs from the source");
    Ok(nanoseconds)
}

fn time_get_column(rank: &Rank) -> Result<f64> {
    let table = allocate_index_table(rank, COLUMN_LENGTH * ROW_PITCH, Device::Gpu)?;
    let mut local = vec![0; COLUMN_LENGTH * ROW_PITCH];
    let column = table.range(COLUMN_LENGTH * ROW_PITCH..2 * COLUMN_LENGTH * ROW_PITCH).step_by(ROW_PITCH);
    let nanoseconds =
        time_one_sided(rank, 500, |_| column.get_into(ArrayViewMut1::from(&mut local).slice_move(s![..;ROW_PITCH])));
    ensure!(
        rank.id() != 0
            || (0..COLUMN_LENGTH).all(|row| local[row * ROW_PITCH] == ((COLUMN_LENGTH + row) * ROW_PITCH) as u64),
        "get_column failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

/// Creates a stream on this rank's device.
pub fn create_stream(rank: &Rank) -> Result<Arc<CudaStream>> {
    let context = CudaContext::new(rank.gpu()?)?;
    // SAFETY: every buffer here is used on one stream only.
    unsafe { context.disable_event_tracking() };
    Ok(context.new_stream()?)
}

/// Creates a stream, and the sequence `0..BULK_WORDS` in both host and device memory.
fn create_driver_buffers(rank: &Rank) -> Result<(Arc<CudaStream>, Vec<u64>, CudaSlice<u64>)> {
    let stream = create_stream(rank)?;
    let words = (0..BULK_WORDS as u64).collect::<Vec<_>>();
    let on_device = stream.clone_htod(&words)?;
    Ok((stream, words, on_device))
}

/// Times `operation` on rank 0, waiting for each to finish.
fn time_driver(
    rank: &Rank,
    stream: &CudaStream,
    count: usize,
    mut operation: impl FnMut() -> Result<(), cudarc::driver::DriverError>,
) -> Result<f64> {
    let local_count = if rank.id() == 0 { count } else { 0 };
    Ok(try_time_operations(rank, count, || {
        (0..local_count).try_for_each(|_| {
            operation()?;
            stream.synchronize()
        })
    })?)
}

fn time_driver_device_copy(rank: &Rank) -> Result<f64> {
    let (stream, words, source) = create_driver_buffers(rank)?;
    let mut destination = stream.alloc_zeros::<u64>(BULK_WORDS)?;
    let nanoseconds =
        time_driver(rank, &stream, scale_for_network(400), || stream.memcpy_dtod(&source, &mut destination))?;
    ensure!(
        rank.id() != 0 || stream.clone_dtoh(&destination)? == words,
        "put_64m_cuda failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

fn time_driver_upload(rank: &Rank) -> Result<f64> {
    let (stream, words, _) = create_driver_buffers(rank)?;
    let mut destination = stream.alloc_zeros::<u64>(BULK_WORDS)?;
    let nanoseconds = time_driver(rank, &stream, 4, || stream.memcpy_htod(&words, &mut destination))?;
    ensure!(
        rank.id() != 0 || stream.clone_dtoh(&destination)? == words,
        "upload_64m_cuda failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

fn time_driver_column_copy(rank: &Rank) -> Result<f64> {
    let (stream, _, source) = create_driver_buffers(rank)?;
    let mut local = vec![0_u64; COLUMN_LENGTH * ROW_PITCH];
    let copy = sys::CUDA_MEMCPY2D {
        srcXInBytes: 0,
        srcY: 0,
        srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: std::ptr::null(),
        srcDevice: source.device_ptr(&stream).0,
        srcArray: std::ptr::null_mut(),
        srcPitch: 8 * ROW_PITCH,
        dstXInBytes: 0,
        dstY: 0,
        dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
        dstHost: local.as_mut_ptr().cast(),
        dstDevice: 0,
        dstArray: std::ptr::null_mut(),
        dstPitch: 8 * ROW_PITCH,
        WidthInBytes: 8,
        Height: COLUMN_LENGTH,
    };
    // SAFETY: both buffers hold `COLUMN_LENGTH` rows at this pitch, and each copy is awaited.
    let nanoseconds =
        time_driver(rank, &stream, 500, || unsafe { sys::cuMemcpy2DAsync_v2(&copy, stream.cu_stream()) }.result())?;
    ensure!(
        rank.id() != 0 || (0..COLUMN_LENGTH).all(|row| local[row * ROW_PITCH] == (row * ROW_PITCH) as u64),
        "get_column_cuda failed: the destination differs from the source"
    );
    Ok(nanoseconds)
}

/// Times a step of `heat` with the baseline kernel. If `exchanges_halos`, every rank has a slab and exchanges its
/// border rows through the host at each step. Otherwise rank 0 has the whole grid.
fn time_baseline_heat(rank: &Rank, side: usize, step_count: usize, exchanges_halos: bool) -> Result<f64> {
    let stream = create_stream(rank)?;
    let rank_id = rank.id();
    let active_rank_count = if exchanges_halos { rank.count() } else { 1 };
    // The first and last rows are halos or fixed edges. A field that is linear in the row never changes.
    let (first_row, row_count) = if rank_id < active_rank_count {
        (rank_id * ((side - 2) / active_rank_count), (side - 2) / active_rank_count + 2)
    } else {
        (0, 3)
    };
    let field: Vec<f64> = (0..row_count * side).map(|cell| (first_row + cell / side) as f64).collect();
    let mut source = stream.clone_htod(&field)?;
    let mut destination = stream.clone_htod(&field)?;
    let kernel = stream
        .context()
        .load_module(cudarc::nvrtc::compile_ptx(include_str!("baseline.cu"))?)?
        .load_function("step")?;
    let launch_config = LaunchConfig {
        grid_dim: ((row_count * side.div_ceil(256)) as u32, 1, 1),
        block_dim: (256, 1, 1),
        shared_mem_bytes: 0,
    };
    let borders = farside::Segment::<f64>::new(rank, 4 * side, Device::Host)?;
    let mut row = vec![0.0; side];
    // Each entry is the peer rank, the row to send to it, and the halo row to receive from it.
    let neighbours = [(rank_id.wrapping_sub(1), 1, 0), (rank_id + 1, row_count - 2, row_count - 1)];

    let mut run_step = |step_index: usize| -> Result<()> {
        // SAFETY: the kernel stays inside `row_count` by `side` cells, which both buffers hold.
        unsafe {
            stream
                .launch_builder(&kernel)
                .arg(&source)
                .arg(&mut destination)
                .arg(&(row_count as i32))
                .arg(&(side as i32))
                .launch(launch_config)?
        };
        std::mem::swap(&mut source, &mut destination);
        let get_slot_range =
            |edge: usize| (2 * (step_index % 2) + edge) * side..(2 * (step_index % 2) + edge + 1) * side;
        let get_neighbours =
            || neighbours.iter().enumerate().filter(|(_, (peer, _, _))| exchanges_halos && *peer < active_rank_count);
        for (edge, &(peer, border, _)) in get_neighbours() {
            stream.memcpy_dtoh(&source.slice(border * side..(border + 1) * side), &mut row)?;
            stream.synchronize()?;
            borders.range(peer, get_slot_range(1 - edge)).put(&row);
        }
        if exchanges_halos {
            rank.barrier();
        }
        for (edge, &(_, _, halo)) in get_neighbours() {
            borders.range(rank_id, get_slot_range(edge)).get_into(&mut row);
            stream.memcpy_htod(&row, &mut source.slice_mut(halo * side..(halo + 1) * side))?;
        }
        Ok(())
    };
    let local_count = if rank_id < active_rank_count { step_count } else { 0 };
    let nanoseconds = try_time_operations(rank, step_count, || {
        for step_index in 0..local_count {
            run_step(step_index)?;
        }
        stream.synchronize()?;
        anyhow::Ok(())
    })?;
    ensure!(stream.clone_dtoh(&source)? == field, "the baseline kernel changed a steady field");
    Ok(nanoseconds)
}
