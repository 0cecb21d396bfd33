//! `kv`: a sharded key-value store in memory, and a YCSB-style driver for it.

mod driver;
mod store;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum, value_parser};
use farside::rpc::Hints;
use farside_apps::console::{print_message, print_result};
use hdrhistogram::Histogram;

use crate::driver::{BATCH_SIZE, Workload};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OperationMix {
    /// Half reads, half updates
    A,
    /// 95% reads
    B,
    /// Reads only
    C,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

/// Runs a YCSB workload against a key-value store that is sharded over the ranks.
///
/// Every rank serves its shard and is also a client. Keys are Zipfian, operations come in batches of 10, and every
/// value that is read is checked. A latency is that of one batch.
#[derive(Parser)]
#[command(name = "kv", version)]
struct Arguments {
    /// The mix of operations
    #[arg(long, value_enum, ignore_case = true, default_value_t = OperationMix::A)]
    workload: OperationMix,
    /// How long to run
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Whether the service's hints are used
    #[arg(long, value_enum, default_value_t = Switch::On)]
    hints: Switch,
    /// The number of keys, each with a value of 104 bytes
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..=1 << 32))]
    keys: u64,
    /// The number of batches that each rank keeps in flight
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    in_flight: u16,
    /// Prints the protocol selected for each function to standard error
    #[arg(long)]
    plan: bool,
    /// Prints the result as one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> ExitCode {
    farside_apps::start(|rank, &Arguments { workload: mix, seconds, hints, keys, in_flight, plan, json }| {
        let write_fraction = match mix {
            OperationMix::A => 0.5,
            OperationMix::B => 0.05,
            OperationMix::C => 0.0,
        };
        let workload =
            Workload { key_count: keys, write_fraction, max_batches_in_flight: in_flight.into(), duration: seconds };
        let hint_override = if hints == Switch::Off { Some(Hints::default()) } else { None };
        let (latencies, elapsed_seconds) = rank.hinted(hint_override).serve(&store::Shard::default(), |client| {
            if plan && rank.id() == 0 {
                print_message(client.plan());
            }
            driver::load_keys(client, keys)?;
            rank.barrier();
            let start_time = Instant::now();
            let latencies = driver::run_workload(client, &workload)?;
            Ok((latencies, rank.max(start_time.elapsed().as_secs_f64())))
        })?;

        let counts = Vec::from_iter(
            latencies.iter_recorded().map(|bucket| [bucket.value_iterated_to(), bucket.count_at_value()]),
        );
        let Some(counts_by_rank) = rank.gather(0, &counts) else { return Ok(()) };
        let mut job_latencies = Histogram::<u64>::new(3)?;
        for [latency, count] in counts_by_rank.concat() {
            job_latencies.record_n(latency, count)?;
        }
        let operations_per_second = (job_latencies.len() as usize * BATCH_SIZE) as f64 / elapsed_seconds;
        let [p50, p99] = [0.5, 0.99].map(|quantile| job_latencies.value_at_quantile(quantile));
        if json {
            let report = serde_json::json!({
                "workload": format!("{mix:?}").to_lowercase(),
                "hints": hints == Switch::On,
                "ranks": rank.count(),
                "ops_per_s": operations_per_second,
                "p50_ns": p50,
                "p99_ns": p99,
            });
            print_result(report)
        } else {
            let [p50, p99] = [p50, p99].map(Duration::from_nanos);
            print_result(format_args!(
                "workload {mix:?} on {} ranks: {operations_per_second:.0} operations/s; \
                 a batch takes {p50:.1?}, and 99% at most {p99:.1?}",
                rank.count()
            ))
        }
    })
}
