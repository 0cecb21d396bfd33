//! The `kv` app, and the CPU usage of an idle RPC server.

use crate::{MODES, Mode, assert_failure, assert_success, create_job};

#[test]
fn each_workload_verifies_its_reads_and_reports() {
    for (mode, options) in MODES.into_iter().zip(["a --hints on", "b --hints off", "c --in-flight 1", "A"]) {
        let output = assert_success(&mut create_job(
            mode,
            3,
            &format!("kv --seconds 0.1 --keys 2000 --json --workload {options}"),
        ));
        let report: serde_json::Value = serde_json::from_str(&output).unwrap();
        let [operations_per_second, p50, p99] =
            ["ops_per_s", "p50_ns", "p99_ns"].map(|key| report[key].as_f64().unwrap());
        assert!(operations_per_second > 0.0 && 0.0 < p50 && p50 <= p99 && report["ranks"] == 3, "{report}");
    }
    assert!(assert_success(&mut create_job(Mode::Threads, 1, "kv --seconds 0 --keys 1")).contains("operations/s"));
}

#[test]
fn an_invalid_option_is_reported() {
    for (option, expected) in [("--seconds=-1", "--seconds"), ("--workload d", "--workload"), ("--keys 0", "--keys")] {
        assert_failure(&mut create_job(Mode::Processes, 2, &format!("kv {option}")), expected);
    }
}

#[test]
fn an_idle_server_with_goal_cpu_uses_under_one_percent_of_a_core() {
    for mode in [Mode::Processes, Mode::Tcp] {
        let cpu_time_ns: u64 =
            assert_success(&mut create_job(mode, 2, "workloads idle-server")).trim().parse().unwrap();
        assert!(cpu_time_ns < 10_000_000, "{mode:?}: {cpu_time_ns}");
    }
}
