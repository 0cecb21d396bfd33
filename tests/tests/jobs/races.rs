//! The race detector (`--check`) reports data races, without false positives.

use crate::{Mode, assert_failure, assert_success, create_job, find_marked_line};

#[test]
fn each_race_is_detected_and_its_fixed_version_passes() {
    for (bug, expected) in [
        ("barrier", "a data race on index 17 of the allocation at tests/src/bin/sync_bugs.rs:"),
        ("barrier", &format!("rank 0 writes it at {}", find_marked_line("put"))),
        ("barrier", &format!("reads it at {}", find_marked_line("get"))),
        ("flush", "a data race on index 4 "),
        ("flush", "Rank 0 did not flush before"),
        ("chain", "No barrier, signal, lock or call orders them"),
        ("lock", "a data race on index 3 "),
        ("atomic", "a data race on index 5 "),
        ("field", "a data race on index 0 "),
        ("grid", "a data race on the cell [3, "),
        ("call", "a data race on index 4 "),
    ] {
        for mode in [Mode::Threads, Mode::Processes] {
            assert_failure(create_job(mode, 3, &format!("sync_bugs {bug}")).env("FARSIDE_CHECK", "1"), expected);
            assert_success(create_job(mode, 3, &format!("sync_bugs {bug} fixed")).env("FARSIDE_CHECK", "1"));
        }
    }
}

#[test]
fn the_apps_and_examples_are_race_free() {
    let examples = ["histogram", "transpose", "sparse", "hash_table", "linked_list", "particles", "tour"]
        .map(|name| format!("examples/{name}"));
    for command_line in examples.iter().map(String::as_str).chain([
        "heat --size 90x70 --steps 30",
        "cavity --size 20 --steps 30",
        "kv --seconds 0.05 --keys 500",
        "soak --worker-duration-ms 300",
    ]) {
        assert_success(create_job(Mode::Mixed, 3, command_line).env("FARSIDE_CHECK", "1"));
    }
}

#[test]
fn an_unsupported_job_is_rejected() {
    assert_failure(
        create_job(Mode::Threads, 65, "sync_bugs").env("FARSIDE_CHECK", "1"),
        "at most 64 ranks that all share memory",
    );
    assert!(!create_job(Mode::Tcp, 2, "sync_bugs").env("FARSIDE_CHECK", "1").output().unwrap().status.success());
}
