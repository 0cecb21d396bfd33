//! Handling of Unix signals sent to the launcher and to a job's processes.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{
    MODES, Mode, assert_success, create_job, create_launcher, decode_utf8, get_json_report, run_concurrently,
    wait_until, wrap_command, wrap_in_shell,
};

/// Starts `command` in a process group of its own, and returns its first `line_count` lines of output, sorted.
pub fn start_and_read_lines(command: &mut Command, line_count: usize) -> (Child, Vec<String>) {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().unwrap();
    let mut lines = Vec::from_iter(BufReader::new(child.stdout.as_mut().unwrap()).lines().take(line_count).flatten());
    lines.sort();
    (child, lines)
}

/// Parses the PID from a `<rank> <pid>` line of `scenarios transfer`.
pub fn parse_pid(line: &str) -> Pid {
    Pid::from_raw(line.split_once(' ').unwrap().1.parse().unwrap()).unwrap()
}

/// Restores the default signal dispositions, because the tests may have inherited ignored signals, as under `nohup`.
fn reset_signals(command: &Command) -> Command {
    wrap_command(&["env", "--default-signal"], command)
}

fn launch_script(script: &str) -> Command {
    let mut command = create_launcher("-n 3 bash -c");
    command.arg(format!("{script}; echo ready; while :; do sleep 0.05; done"));
    reset_signals(&command)
}

#[test]
fn every_process_gets_a_forwarded_signal_and_time_to_handle_it() {
    let signals =
        [(Signal::USR1, "USR1", 0), (Signal::USR2, "USR2", 0), (Signal::HUP, "HUP", 0), (Signal::TERM, "TERM", 143)];
    run_concurrently(signals, |(signal, name, expected_status)| {
        let script = format!("trap 'sleep 0.$((3 * PMI_RANK)); echo handled; exit' {name}");
        let (child, _) = start_and_read_lines(&mut launch_script(&script), 3);
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (decode_utf8(&output.stdout), output.status.code()),
            ("handled\n".repeat(3), Some(expected_status)),
            "{name}"
        );
    });
}

#[test]
fn a_process_that_exceeds_the_grace_period_is_killed() {
    let (child, _) = start_and_read_lines(launch_script("trap '' TERM").env("FARSIDE_GRACE", "1"), 3);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(143) && decode_utf8(&output.stderr).contains("rank 0 did not exit within 1 s"),
        "{output:?}"
    );
}

#[test]
fn sighup_is_reported_unless_it_was_ignored() {
    for (script, expected_status) in [(r#"exec "$@""#, 129), (r#"trap '' HUP; exec "$@""#, 0)] {
        let mut command = reset_signals(&wrap_in_shell(script, &create_job(Mode::Processes, 2, "scenarios transfer")));
        let (mut child, _) = start_and_read_lines(&mut command, 2);
        kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
        if expected_status != 0 {
            wait_until(|| child.try_wait().unwrap().is_some());
        }
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(expected_status), "{output:?}");
        assert_eq!(decode_utf8(&output.stderr).contains("died of SIGHUP"), expected_status != 0);
    }
}

#[test]
fn the_apps_save_a_checkpoint_at_sigterm() {
    for (index, mode) in MODES.into_iter().enumerate() {
        let directory = tempfile::tempdir().unwrap();
        let app = ["heat --size 90x90", "cavity --size 30"][index / 2];
        let create_app_job = |options: &str| {
            let mut command = create_job(mode, 3, &format!("{app} --checkpoint saved --every 1000000000 {options}"));
            command.current_dir(&directory);
            command
        };
        let (child, _) = start_and_read_lines(&mut create_app_job("--steps 1000000000 --output unfinished.npy"), 0);
        wait_until(|| directory.path().join("saved").exists());
        // Some batch systems signal the launcher, and others every process.
        let send_signal = if index % 2 == 1 { kill_process } else { kill_process_group };
        send_signal(Pid::from_child(&child), Signal::TERM).unwrap();
        let output = child.wait_with_output().unwrap();
        let stderr = decode_utf8(&output.stderr);
        assert!(output.status.code() == Some(143) && !directory.path().join("unfinished.npy").exists(), "{output:?}");
        let step: u64 =
            stderr.split_once("Step ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()).expect(&stderr);

        let steps = format!("--steps {}", step + 5);
        let resumed = get_json_report(&mut create_app_job(&steps));
        assert_eq!(resumed["resumed_from"], step);
        assert_eq!(
            resumed["checksum"],
            get_json_report(&mut create_job(Mode::Threads, 1, &format!("{app} {steps}")))["checksum"]
        );
    }
}

#[test]
fn a_stopped_process_does_not_trigger_the_connection_timeout() {
    // With 4 nodes, the first connects to the last only at its first put.
    run_concurrently([2, 4], |rank_count| {
        let mut command = create_job(Mode::Tcp, rank_count, "scenarios transfer");
        let (mut child, lines) = start_and_read_lines(command.env("FARSIDE_TIMEOUT", "2"), rank_count);
        let receiver = parse_pid(&lines[rank_count - 1]);
        kill_process(receiver, Signal::STOP).unwrap();
        child.stdin.take().unwrap().write_all(&[1, 2]).unwrap();
        std::thread::sleep(Duration::from_secs(7));
        let _ = kill_process(receiver, Signal::CONT);
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    });
}

#[test]
fn an_ignored_sigchld_loses_no_exit_status() {
    assert_success(&mut wrap_in_shell(
        r#"trap '' CHLD; exec "$@""#,
        &create_job(Mode::Processes, 2, "heat --size 9x9"),
    ));
}
