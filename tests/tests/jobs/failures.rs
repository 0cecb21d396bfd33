//! After any kind of failure, every process of the job exits and only the root cause is reported.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{MODES, Mode, create_job, decode_utf8};

/// A `workloads` job whose 4 ranks have all started.
struct RunningJob {
    child: Child,
    /// For each rank, the PIDs of its process and of the child that it spawned.
    pids: [[i32; 2]; 4],
    _stdout: BufReader<ChildStdout>,
}

pub fn is_alive(pid: i32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

impl RunningJob {
    fn start(mode: Mode, failure: &str) -> Self {
        let mut child = create_job(mode, 4, &format!("workloads {failure}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let mut pids = [[0; 2]; 4];
        for line in (&mut stdout).lines().map(Result::unwrap).filter(|line| line != "more").take(4) {
            let numbers: Vec<i32> = line.split(' ').map(|word| word.parse().unwrap()).collect();
            pids[numbers[0] as usize] = [numbers[1], numbers[2]];
        }
        Self { child, pids, _stdout: stdout }
    }

    #[track_caller]
    fn wait_for_processes_to_exit(&self) {
        // The 10 s timeout only guards against a hang, so it is far longer than the documented 2 s.
        let have_exited = (0..2000).any(|_| {
            std::thread::sleep(Duration::from_millis(5));
            !self.pids.as_flattened().iter().any(|&pid| is_alive(pid))
        });
        assert!(have_exited, "a process is still alive after 10 s: {:?}", self.pids);
    }

    /// Asserts that all processes exit, and that `cause` is the only reported error. An empty `cause` expects none.
    #[track_caller]
    fn assert_exit(self, status: Option<i32>, cause: &str) {
        self.wait_for_processes_to_exit();
        drop(self._stdout);
        let output = self.child.wait_with_output().unwrap();
        let stderr = decode_utf8(&output.stderr);
        let error_lines: Vec<_> = stderr.lines().filter(|line| line.starts_with("farside: ")).collect();
        assert!(
            output.status.code() == status && error_lines.len() == usize::from(!cause.is_empty()),
            "{}:\n{stderr}",
            output.status
        );
        assert!(error_lines.iter().all(|line| line.contains(cause)), "{stderr}");
    }
}

#[test]
fn a_panic_error_or_early_exit_is_reported() {
    for mode in MODES {
        RunningJob::start(mode, "panic").assert_exit(Some(1), "rank 2 panicked: injected failure");
        RunningJob::start(mode, "phase").assert_exit(Some(1), "rank 2 panicked: injected failure");
        RunningJob::start(mode, "error").assert_exit(Some(1), "rank 2 failed: injected failure");
        // Nodes that fail simultaneously may each report their error.
        if mode != Mode::Tcp {
            RunningJob::start(mode, "all").assert_exit(Some(1), " failed: injected failure");
        }
        RunningJob::start(mode, "exit-0").assert_exit(Some(1), "rank 2 exited with status 0");
        RunningJob::start(mode, "exit-7").assert_exit(Some(7), "rank 2 exited with status 7");
    }
}

#[test]
fn a_rank_killed_by_a_signal_is_reported() {
    for (mode, failed_ranks) in [(Mode::Processes, "rank 2"), (Mode::Tcp, "rank 2"), (Mode::Mixed, "ranks 2-3")] {
        RunningJob::start(mode, "abort").assert_exit(Some(134), &format!("{failed_ranks} died of SIGABRT"));
        let job = RunningJob::start(mode, "wait");
        kill_process(Pid::from_raw(job.pids[2][0]).unwrap(), Signal::KILL).unwrap();
        job.assert_exit(Some(137), &format!("{failed_ranks} died of SIGKILL"));
    }
}

#[test]
fn the_job_exits_when_the_launcher_is_interrupted_or_killed() {
    for mode in [Mode::Processes, Mode::Mixed, Mode::Tcp] {
        let job = RunningJob::start(mode, "wait");
        kill_process_group(Pid::from_child(&job.child), Signal::INT).unwrap();
        job.assert_exit(Some(130), "interrupted by SIGINT");
        for (signal, status, cause) in [(Signal::TERM, Some(143), "interrupted by SIGTERM"), (Signal::KILL, None, "")] {
            let job = RunningJob::start(mode, "wait");
            kill_process(Pid::from_child(&job.child), signal).unwrap();
            job.assert_exit(status, cause);
        }
    }
}

#[test]
fn a_full_stdout_pipe_does_not_keep_a_failed_job_alive() {
    RunningJob::start(Mode::Processes, "flood").assert_exit(Some(134), "rank 2 died of SIGABRT");
}
