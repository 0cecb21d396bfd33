//! Stall reports and deadlock detection, mismatched programs, and isolation of child processes.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    MODES, Mode, assert_success, create_job, create_launcher, decode_utf8, find_binary, find_marked_line,
    run_concurrently,
};

#[test]
fn one_stall_report_identifies_the_late_rank_and_the_job_continues() {
    run_concurrently(MODES, |mode| {
        let rank_count = if mode == Mode::Threads { 128 } else { 5 };
        let output = create_job(mode, rank_count, "sync_bugs late").env("FARSIDE_STUCK", "1").output().unwrap();
        let report = decode_utf8(&output.stderr);
        let [header, late_line, waiting_line] = Vec::from_iter(report.lines())[..] else {
            panic!("{mode:?}: {report}")
        };
        assert!(output.status.success() && header.contains(" s, and the job continues"), "{report}");
        assert!(late_line.starts_with("  late: rank 1 (") && late_line.contains(", process "), "{report}");
        assert_eq!(
            waiting_line,
            format!("  ranks 0, 2-{}: barrier at {}", rank_count - 1, find_marked_line("final barrier"))
        );
    });
}

#[test]
fn a_deadlock_between_collectives_on_different_teams_aborts_the_job() {
    run_concurrently(MODES, |mode| {
        let output = create_job(mode, 4, "sync_bugs teams").output().unwrap();
        let report = decode_utf8(&output.stderr);
        let reports_both_collectives = report
            .contains(&format!("rank 1: sum of i32 at {}", find_marked_line("team sum")))
            && report.contains(&format!("barrier at {}", find_marked_line("final barrier")));
        assert!(
            !output.status.success() && reports_both_collectives && report.matches("farside:").count() == 1,
            "{mode:?}: {report}"
        );
        assert_success(&mut create_job(mode, 4, "sync_bugs teams fixed"));
    });
}

#[test]
fn sigusr1_prints_the_report_at_any_time() {
    run_concurrently(MODES, |mode| {
        let mut child = create_job(mode, 3, "sync_bugs missing-signal")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let pid = Pid::from_child(&child);
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        // A wait appears in the report only after a minimum duration, so retry.
        let expected = format!("  rank 0: a wait for a signal at {}", find_marked_line("signal wait"));
        for _ in 0..100 {
            std::thread::sleep(std::time::Duration::from_millis(300));
            kill_process(pid, Signal::USR1).unwrap();
            if lines.next().unwrap().unwrap() == expected {
                kill_process(pid, Signal::TERM).unwrap();
                let _ = child.wait();
                return;
            }
        }
        let kill_result = child.kill();
        let wait_result = child.wait();
        panic!("{mode:?}: no report contained {expected:?} (kill: {kill_result:?}, wait: {wait_result:?})");
    });
}

#[test]
fn ranks_of_different_programs_do_not_start() {
    for transport in ["shm", "tcp"] {
        let mut command = create_launcher(&format!("-n 2 --transport {transport} sh -c"));
        command
            .args([r#"[ "$PMI_RANK" = 0 ] || shift; exec "$1" print-rank"#, "-"])
            .args(["sync_bugs", "workloads"].map(find_binary));
        let output = command.output().unwrap();
        let report = decode_utf8(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty(), "{report}");
        assert!(
            report.contains("rank 1: start of the program") && report.contains("at tests/src/bin/workloads.rs:"),
            "{report}"
        );
    }
}

#[test]
fn a_child_process_inherits_no_descriptors_and_is_an_independent_job() {
    for mode in MODES {
        assert_eq!(
            assert_success(create_job(mode, 3, "sync_bugs child").stdin(Stdio::null())),
            "0 inherited; 0 of 1\n".repeat(3),
            "{mode:?}"
        );
    }
}
