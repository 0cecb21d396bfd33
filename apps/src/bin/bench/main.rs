//! `bench`: times the workloads of `docs/performance.md` through the public interface.

mod calls;
mod files;
mod gpu;
mod host;
mod irregular;
mod kernel_forms;
mod kernels;
mod size_table;
mod startup;
mod sweeps;
mod timer;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use farside::Rank;
use farside_apps::Processor;
use farside_apps::console::print_result;

/// A name, and a function that runs the workload, checks its result and returns nanoseconds per operation.
type Workload = (&'static str, fn(&Rank) -> Result<f64>);

fn get_names<'a, F: 'a>(workloads: impl IntoIterator<Item = &'a (&'static str, F)>) -> Vec<&'static str> {
    workloads.into_iter().map(|(name, _)| *name).collect()
}

fn format_workload_list() -> String {
    let cpu = get_names(host::WORKLOADS).join(" ");
    let gpu = get_names(gpu::WORKLOADS).join(" ");
    let sizes = get_names(size_table::list_operations()).join(" ");
    format!("Workloads:\n  cpu: {cpu}\n\n  gpu: {gpu}\n\n  with --sizes: {sizes}")
}

fn parse_size_bytes(text: &str) -> Result<usize, &'static str> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(byte_count) if byte_count.is_multiple_of(8) && (8..=1 << 40).contains(&byte_count) => {
            Ok(byte_count as usize)
        }
        _ => Err("expected a multiple of 8 bytes, such as 64, 4K or 1G"),
    }
}

/// Times farside's operations, on 2 ranks or more.
///
/// Each line is a workload and its nanoseconds per operation: the median of five repeats, after one
/// warm-up.
#[derive(Parser)]
#[command(name = "bench", version)]
#[command(after_help = format_workload_list())]
struct Arguments {
    /// Which memory to time
    #[arg(long, value_enum, default_value_t = Processor::Cpu)]
    device: Processor,
    /// Prints a table of the host's operations at these sizes instead, such as 8,4K,2M. It runs on 1 rank too
    #[arg(long, value_name = "BYTES", value_delimiter = ',', value_parser = parse_size_bytes)]
    #[arg(conflicts_with = "device")]
    sizes: Vec<usize>,
    /// The workloads to run [default: all]
    workloads: Vec<String>,
}

fn main() -> ExitCode {
    farside_apps::start(|rank, Arguments { device, sizes, workloads }| {
        let device_workloads = if *device == Processor::Gpu { gpu::WORKLOADS } else { host::WORKLOADS };
        let known_names =
            if sizes.is_empty() { get_names(device_workloads) } else { get_names(size_table::list_operations()) };
        if let Some(unknown) = workloads.iter().find(|name| !known_names.contains(&name.as_str())) {
            bail!("there is no workload {unknown:?}. The workloads are: {}", known_names.join(" "));
        }
        let is_selected = |name: &str| workloads.is_empty() || workloads.iter().any(|requested| requested == name);
        if !sizes.is_empty() {
            return size_table::print_table(rank, sizes, is_selected);
        }
        ensure!(rank.count() >= 2, "bench needs 2 ranks or more: start it with `farside run -n 2`");
        for (name, measure) in device_workloads.iter().filter(|(name, _)| is_selected(name)) {
            let nanoseconds = measure(rank)?;
            if rank.id() == 0 {
                print_result(format_args!("{name} {nanoseconds:.2}"))?;
            }
        }
        Ok(())
    })
}
