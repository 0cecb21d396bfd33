//! A failure that blocks other ranks still terminates the job, is reported first, and loses no output.

use std::process::Command;

use crate::external_launchers::isolate_network;
use crate::{
    MODES, Mode, assert_failure, assert_success, create_job, decode_utf8, find_binary, find_marked_line,
    run_concurrently, wrap_command,
};

/// Runs a failing scenario on 3 ranks, and returns the first line that farside writes to stderr.
#[track_caller]
fn get_first_error_line(mode: Mode, scenario: &str) -> String {
    let output =
        wrap_command(&["timeout", "50"], &create_job(mode, 3, &format!("scenarios {scenario}"))).output().unwrap();
    let stderr = decode_utf8(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{mode:?} {scenario}: {stderr}");
    stderr.lines().find(|line| line.starts_with("farside: ")).unwrap().into()
}

fn combine_with_modes<const N: usize>(scenarios: [&str; N]) -> impl Iterator<Item = (Mode, &str)> {
    scenarios.into_iter().flat_map(|scenario| MODES.map(|mode| (mode, scenario)))
}

#[test]
fn an_error_in_a_phase_is_reported_for_every_blocking_operation() {
    run_concurrently(
        combine_with_modes(["phase:sum", "phase:exchange", "phase:signal", "phase:nested"]),
        |(mode, scenario)| {
            assert_eq!(
                get_first_error_line(mode, scenario),
                "farside: rank 1 failed: root cause",
                "{mode:?} {scenario}"
            );
        },
    );
    for mode in MODES {
        assert_failure(&mut create_job(mode, 3, "scenarios phase:ignored"), "whose closure returned an error");
    }
}

#[test]
fn a_failure_in_a_thread_scope_is_reported() {
    let scenarios = ["scope:error", "scope:panic", "scope:worker-error", "scope:worker-panic", "scope:foreign-error"];
    run_concurrently(combine_with_modes(scenarios), |(mode, scenario)| {
        let expected = match scenario {
            "scope:foreign-error" => "A thread may have failed before it was joined:",
            _ if scenario.ends_with("panic") => "rank 1 panicked: root cause",
            _ => "rank 1 failed: root cause",
        };
        let cause = get_first_error_line(mode, scenario);
        assert!(cause.ends_with(expected), "{mode:?} {scenario}: {cause}");
    });
}

#[test]
fn a_deadlocked_job_aborts_after_the_stall_report() {
    run_concurrently(MODES, |mode| {
        let output = create_job(mode, 3, "sync_bugs missing-signal").env("FARSIDE_STUCK", "1").output().unwrap();
        let stderr = decode_utf8(&output.stderr);
        let (report, abort_message) = stderr.split_once("every thread is blocked").expect(&stderr);
        assert!(report.contains("the job continues"), "{stderr}");
        assert!(abort_message.contains(&find_marked_line("signal wait")), "{stderr}");
        assert!(!output.status.success());
    });
}

#[test]
fn an_error_that_is_handled_later_does_not_abort_the_job() {
    run_concurrently(MODES, |mode| {
        assert_success(&mut create_job(mode, 3, "scenarios handled"));
    });
}

#[track_caller]
fn assert_partial_lines_flushed(command: &mut Command) {
    let output = command.output().unwrap();
    let stdout = decode_utf8(&output.stdout);
    assert!(
        !output.status.success() && ["<0>", "<2>", "<3>"].iter().all(|partial_line| stdout.contains(partial_line)),
        "{command:?}: {output:?}"
    );
}

#[test]
fn partial_lines_are_flushed_when_another_rank_fails() {
    for mode in MODES {
        assert_partial_lines_flushed(&mut create_job(mode, 4, "scenarios partial-line:error"));
    }
    for mode in [Mode::Processes, Mode::Tcp] {
        assert_partial_lines_flushed(&mut create_job(mode, 4, "scenarios partial-line:crash"));
    }
}

#[test]
#[ignore = "needs MPICH's mpiexec.hydra"]
fn partial_lines_are_flushed_under_an_external_launcher() {
    for transport in ["shm", "tcp"] {
        let mut program = Command::new(find_binary("scenarios"));
        program.arg("partial-line:error").env("FARSIDE_TRANSPORT", transport);
        assert_partial_lines_flushed(&mut wrap_command(&isolate_network(&["mpiexec.hydra", "-n", "4"]), &program));
    }
}

#[test]
fn starting_twice_reports_both_call_sites() {
    let output = create_job(Mode::Processes, 1, "scenarios start-twice").output().unwrap();
    let stderr = decode_utf8(&output.stderr);
    let reports_both_call_sites =
        stderr.contains(&find_marked_line("first start")) && stderr.contains(&find_marked_line("second start"));
    assert!(!output.status.success() && reports_both_call_sites && !stderr.contains("PMI_FD"), "{stderr}");
    assert_success(&mut create_job(Mode::Threads, 2, "scenarios start-twice"));
}
