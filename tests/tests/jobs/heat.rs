//! The `heat` app is bitwise reproducible across modes and rank counts, and `bench` verifies its results.

use std::process::Command;

use crate::{MODES, Mode, assert_success, create_job};

/// Arguments of `heat` and the expected checksums, from independent programs in C and NumPy.
pub const CHECKSUMS: [(&str, &str); 4] = [
    ("--size 64x64 --steps 10", "6807586483d8de79"),
    ("--size 257x131 --steps 37", "611b0757c2e1e78c"),
    ("--size 33x20x47 --steps 21", "4f7bcbcae592f299"),
    ("--size 1024x1024 --steps 100", "b876534f5a353fee"),
];

#[track_caller]
pub fn get_checksum(command: &mut Command) -> String {
    let report = crate::get_json_report(command);
    assert!(report["ranks"].is_u64() && report["ns_per_step"].is_number(), "{report}");
    report["checksum"].as_str().unwrap().into()
}

fn assert_checksums(problems: &[(&str, &str)], rank_counts: &[usize], options: &[&str]) {
    for (problem, expected) in problems {
        for &rank_count in rank_counts {
            for mode in MODES {
                for options in options {
                    let command_line = format!("heat {problem} {options}");
                    let actual = get_checksum(&mut create_job(mode, rank_count, &command_line));
                    assert_eq!(actual, *expected, "{command_line} on {rank_count} ranks as {mode:?}");
                }
            }
        }
    }
}

#[test]
fn checksums_match_the_reference() {
    assert_checksums(&CHECKSUMS[..3], &[1, 2, 3, 7], &["--device cpu", "--fuse 1", "--fuse 3", "--fuse 1000"]);
    assert_checksums(&CHECKSUMS[3..], &[7], &["--device cpu"]);
}

#[test]
#[ignore = "needs a CUDA driver"]
fn small_checksums_match_on_a_gpu() {
    assert_checksums(&CHECKSUMS[..3], &[1, 3], &["--device gpu", "--device gpu --fuse 1"]);
}

#[test]
#[ignore = "needs a CUDA driver"]
fn large_tiles_overlap_their_exchange_on_a_gpu() {
    let problem = "heat --size 2200x2000 --steps 10";
    let cpu_checksum = get_checksum(&mut create_job(Mode::Threads, 2, problem));
    assert_eq!(get_checksum(&mut create_job(Mode::Processes, 2, &format!("{problem} --device gpu"))), cpu_checksum);
}

#[test]
#[ignore = "needs GPU hardware"]
fn large_checksums_match_on_gpu_hardware() {
    assert_checksums(&CHECKSUMS[3..], &[2, 7], &["--device gpu"]);
    // Tiles this large overlap their exchange with their first pass.
    for problem in ["--size 4100x4000 --steps 70", "--size 250x260x270 --steps 23"] {
        let cpu_checksum = get_checksum(&mut create_job(Mode::Threads, 2, &format!("heat {problem}")));
        assert_checksums(&[(problem, &cpu_checksum)], &[4], &["--device gpu --fuse 20"]);
    }
}

#[test]
fn degenerate_shapes_match_a_single_rank() {
    for size in ["1x1", "2x9", "3x3", "4x300", "300x3", "1x1x1", "3x3x3", "5x2x40", "4x5x6"] {
        let command_line = format!("heat --size {size} --steps 9");
        let expected = get_checksum(&mut create_job(Mode::Threads, 1, &format!("{command_line} --fuse 1")));
        for rank_count in [2, 7, 12] {
            assert_eq!(
                get_checksum(&mut create_job(Mode::Threads, rank_count, &format!("{command_line} --fuse 8"))),
                expected,
                "{size} on {rank_count}"
            );
        }
    }
}

#[test]
fn the_size_sweep_verifies_every_operation() {
    for (mode, rank_count) in [(Mode::Threads, 1), (Mode::Mixed, 3), (Mode::Tcp, 2)] {
        let table = assert_success(create_job(mode, rank_count, "bench --sizes 8,40K").env("PEER_NETWORK", "1"));
        let has_two_timings = |row: &str| row.split('|').filter(|cell| cell.trim().parse::<f64>().is_ok()).count() == 2;
        assert!(table.lines().count() > 50 && table.lines().skip(2).all(has_two_timings), "{table}");
    }
}

#[test]
fn every_benchmark_verifies_its_result() {
    let tcp_command_line =
        "bench put_8 get_8 put_rate notify put_64k put_column get_busy allreduce_1m histogram gather call_rate";
    let run_benchmarks =
        |(mode, command_line)| assert_success(create_job(mode, 2, command_line).env("PEER_NETWORK", "1"));
    let output = [(Mode::Processes, "bench"), (Mode::Tcp, tcp_command_line)].map(run_benchmarks).concat();
    assert!(
        output.lines().count() >= 30
            && output.lines().all(|line| line.split_once(' ').unwrap().1.parse::<f64>().is_ok()),
        "{output}"
    );
}
