//! Statistics, traces, logs and the validation of environment variables.

use serde_json::Value;

use crate::{
    MODES, Mode, assert_failure, assert_success, create_job, create_launcher, decode_utf8, find_binary,
    find_marked_line,
};

#[test]
fn statistics_count_each_ranks_traffic() {
    for (transport, route) in [("shm", "shm"), ("tcp", "tcp")] {
        let output = create_launcher(&format!("-n 3 --stats --transport {transport}"))
            .arg(find_binary("sync_bugs"))
            .args(["barrier", "fixed"])
            .output()
            .unwrap();
        let report = decode_utf8(&output.stderr);
        let rows = Vec::from_iter(report.lines().map(|line| Vec::from_iter(line.split_whitespace().take(4)).join(" ")));
        // Rank 0 puts one word to rank 2, and gets six from it in two transfers.
        assert!(
            output.status.success() && rows[0].starts_with("rank 0: ") && report.matches(" s waiting").count() == 3,
            "{report}"
        );
        assert!(
            rows[2..5].iter().any(|row| row.starts_with(&format!("2 {route} ")) && row.ends_with(" 72")),
            "{report}"
        );
        assert_eq!(rows.iter().filter(|row| *row == "1 0 barrier at").count(), 6, "{report}");
    }
}

#[test]
fn a_trace_has_every_rank_and_is_bounded() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a \"trace\".json");
    let record_trace = |mode, command_line| {
        assert_success(create_job(mode, 3, command_line).env("FARSIDE_TRACE", &path));
        let trace: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        trace["traceEvents"].as_array().unwrap().clone()
    };
    for mode in MODES {
        let events = record_trace(mode, "sync_bugs barrier fixed");
        let has_event = |pid, name, marker| {
            events.iter().any(|event| {
                event["pid"] == pid
                    && event["name"] == name
                    && event["args"]["line"] == find_marked_line(marker)
                    && event["dur"].is_number()
            })
        };
        assert!(has_event(1, "put", "put") && (1..=3).all(|pid| has_event(pid, "get", "get")), "{events:?}");
    }
    assert!((20_000..130_000).contains(&record_trace(Mode::Threads, "heat --size 30x30 --steps 30000 --fuse 1").len()));
    assert_failure(
        create_job(Mode::Processes, 2, "sync_bugs print-rank").env("FARSIDE_TRACE", directory.path().join("no/file")),
        "cannot create the trace",
    );
}

#[test]
fn an_unknown_variable_or_an_invalid_value_is_reported() {
    for (name, value, expected) in [
        (
            "FARSIDE_TRANSPROT",
            "tcp",
            "FARSIDE_TRANSPROT is set, but farside's variables are FARSIDE_RANKS, FARSIDE_THREADS, FARSIDE_TRANSPORT",
        ),
        ("FARSIDE_CHECK", "yes", "must be 0 or 1"),
        ("FARSIDE_STUCK", "1m", "must be a non-negative integer"),
        ("FARSIDE_GPU", "0,a", "must be a list of GPU ordinals"),
    ] {
        for mode in [Mode::Threads, Mode::Processes] {
            assert_failure(create_job(mode, 2, "sync_bugs print-rank").env(name, value), expected);
        }
    }
}

#[test]
fn logs_are_emitted_through_tracing() {
    let output =
        create_job(Mode::Tcp, 2, "heat --size 9x9 --steps 1").env("RUST_LOG", "farside=debug").output().unwrap();
    let stderr = decode_utf8(&output.stderr);
    for event in ["joined the job", "connected", "allocation of a grid"] {
        assert!(stderr.contains(event), "{event:?} is missing from:\n{stderr}");
    }
}

#[test]
fn statistics_show_the_callers_arguments_and_source_lines() {
    let directory = tempfile::tempdir().unwrap();
    let output = create_job(Mode::Mixed, 3, "scenarios sweep")
        .env("FARSIDE_STATS", "1")
        .current_dir(&directory)
        .output()
        .unwrap();
    let report = decode_utf8(&output.stderr);
    let sweep = "sweep of steps 0..7 with radius [1, 1] over 1 fields and 0 constants of f64";
    assert!(
        report.contains(&format!("{sweep} at {}, and with other arguments", find_marked_line("sweep"))),
        "{report}"
    );
    assert!(output.status.success() && !report.contains(" _") && !report.contains("runtime/src"), "{report}");
}
