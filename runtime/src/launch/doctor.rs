//! `farside doctor`: describes this machine, and tests and times the routes from rank 0 to the other ranks.
//!
//! A route is the mechanism by which one rank reaches another's memory, such as shared memory, TCP or RDMA. A segment
//! is collectively allocated memory, like an MPI window.

use std::hint::black_box;
use std::panic::Location;
use std::process::ExitCode;
use std::time::Instant;

use rustix::process::{Resource, getrlimit};

use crate::array::Segment;
use crate::bootstrap::affinity::{Affinity, CoreSet, count_usable_cpus};
use crate::device::GpuDeviceInfo;
use crate::error::{ByteSize, Result};
use crate::memory::{Device, budget};
use crate::rank::Rank;
use crate::start::run_process;
use crate::transport::rdma;

const BULK_TRANSFER_BYTES: usize = 4 << 20;
const LATENCY_REPETITIONS: u32 = 200;
const BANDWIDTH_REPETITIONS: u32 = 4;
/// The period of the test pattern is prime, so that it reveals data at a wrong power-of-two offset.
const PATTERN_PERIOD: usize = 251;

/// Describes the machine. Under a launcher, this also times the routes from rank 0 to the other ranks.
pub fn run_doctor() -> ExitCode {
    // The processors are counted before the ranks are bound to some of them.
    let cores = CoreSet::from_thread_affinity();
    let processors =
        format!("{} cores, {} usable hardware threads", cores.get_default_rank_count(), count_usable_cpus());
    // Without a launcher, the job has one rank by default.
    run_process(1, Some(cores), Location::caller(), move |rank| -> Result<()> {
        if rank.id() == 0 {
            print_row("processors", &processors);
            print_machine_description();
        }
        let has_gpu = GpuDeviceInfo::get_all().is_ok();
        let has_gpu_on_all_ranks = rank.min(u8::from(has_gpu)) == 1;
        benchmark_peers(rank, Device::Host)?;
        if has_gpu_on_all_ranks {
            benchmark_peers(rank, Device::Gpu)?;
        }
        Ok(())
    })
}

fn print_row(name: &str, value: &str) {
    println!("{name:<12}{value}");
}

fn print_machine_description() {
    // All queries precede the output, so that a library's warnings do not split the table.
    let rows = [
        ("NUMA nodes", count_numa_nodes().to_string()),
        ("memory", describe_memory()),
        ("GPUs", describe_gpus()),
        ("interfaces", describe_interfaces()),
        ("RDMA", describe_rdma_devices()),
        ("limits", describe_limits()),
    ];
    for (name, value) in rows {
        print_row(name, &value);
    }
}

fn format_list(items: impl IntoIterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

fn count_numa_nodes() -> usize {
    let Ok(entries) = std::fs::read_dir("/sys/devices/system/node") else { return 1 };
    entries.flatten().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"node")).count().max(1)
}

fn describe_memory() -> String {
    let (available_bytes, limit_name) = budget::get_available_memory();
    format!("{} available to {limit_name}", ByteSize(available_bytes.into()))
}

fn describe_gpus() -> String {
    let describe_gpu = |gpu: &GpuDeviceInfo| match gpu.numa_node {
        Some(numa_node) => format!("{} on NUMA node {numa_node}", gpu.name),
        None => gpu.name.clone(),
    };
    match GpuDeviceInfo::get_all() {
        Ok(gpus) => format_list(gpus.iter().map(describe_gpu)),
        Err(error) => error.to_string(),
    }
}

fn describe_interfaces() -> String {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    format_list(interfaces.iter().map(|interface| format!("{} {}", interface.name, interface.ip())))
}

fn describe_rdma_devices() -> String {
    let device_names = rdma::list_devices();
    if device_names.is_empty() {
        return "none".into();
    }
    let selection = match rdma::open_nic(Affinity::default()) {
        Ok(nic) => format!("the first choice is {}", nic.get_name()),
        Err(error) => format!("unusable: {error}"),
    };
    format!("{}; {selection}", format_list(device_names))
}

fn describe_limits() -> String {
    let format_limit = |resource| getrlimit(resource).current.map_or("unlimited".into(), |limit| limit.to_string());
    format!(
        "open files {}, locked bytes {}, address space {}",
        format_limit(Resource::Nofile),
        format_limit(Resource::Memlock),
        format_limit(Resource::As)
    )
}

/// Returns the mean duration of `operation` in seconds, after one warm-up call.
fn measure_mean_seconds(repetition_count: u32, operation: impl Fn()) -> f64 {
    operation();
    let start_time = Instant::now();
    for _ in 0..repetition_count {
        operation();
    }
    (start_time.elapsed() / repetition_count).as_secs_f64()
}

/// Measures get latency and put bandwidth from rank 0 to each other rank's memory on `device`. Collective.
fn benchmark_peers(rank: &Rank, device: Device) -> Result<()> {
    let segment = Segment::<u8>::new(rank, BULK_TRANSFER_BYTES, device)?;
    if rank.id() != 0 {
        return Ok(());
    }
    let pattern = Vec::from_iter((0..BULK_TRANSFER_BYTES).map(|index| (index % PATTERN_PERIOD) as u8));
    for peer in 1..rank.count() {
        let route = segment.at(peer, 0).get_address().region.describe_route();
        let get_seconds = measure_mean_seconds(LATENCY_REPETITIONS, || {
            black_box(segment.at(peer, 0).get());
        });
        let put_seconds = measure_mean_seconds(BANDWIDTH_REPETITIONS, || {
            segment.range(peer, ..).put(&pattern);
            rank.flush();
        });
        if segment.range(peer, ..).get() != pattern {
            let message =
                format!("data read from the {device} of rank {peer} over {route} differs from the data written");
            return Err(message.into());
        }
        println!(
            "rank 0 to {peer}, {device}: {route}, get {:.3} µs, put {:.1} GB/s",
            get_seconds * 1e6,
            BULK_TRANSFER_BYTES as f64 / put_seconds / 1e9
        );
    }
    Ok(())
}
