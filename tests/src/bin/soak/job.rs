//! Starts one traffic job, and collects its output and exit status.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, WaitStatus, wait, waitpid};

pub const RANK_COUNT: usize = 4;

/// How a job's ranks are mapped to processes, hosts and transports.
pub struct Layout {
    pub name: &'static str,
    transport: &'static str,
    pub threads: usize,
    /// Whether the processes are assigned round-robin to the three hosts of `scripts/with-hosts`.
    pub spans_hosts: bool,
}

pub const LAYOUTS: [Layout; 5] = [
    Layout { name: "shm", transport: "shm", threads: 1, spans_hosts: false },
    Layout { name: "threads and shm", transport: "shm", threads: 2, spans_hosts: false },
    Layout { name: "tcp", transport: "tcp", threads: 1, spans_hosts: false },
    Layout { name: "three hosts", transport: "", threads: 1, spans_hosts: true },
    Layout { name: "rdma", transport: "rdma", threads: 1, spans_hosts: false },
];

pub struct Job {
    pub launcher: Pid,
    lines: Receiver<String>,
    /// The lines of stdout and stderr received so far.
    pub output: Vec<String>,
}

impl Job {
    /// Each process prints its PID before it starts, so that a fault can be injected before it joins the job.
    #[allow(clippy::zombie_processes)] // `wait_for_exit` reaps it
    pub fn start(layout: &Layout, seed: u64, duration: Duration, environment: &[(&str, &str)]) -> Self {
        let program = std::env::current_exe().unwrap();
        let (reader, writer) = std::io::pipe().unwrap();
        let host_prefix = if layout.spans_hosts { "ip netns exec $((PMI_RANK % 3))" } else { "" };
        let launcher = Command::new(program.with_file_name("farside"))
            .args(format!("run -n {RANK_COUNT} --threads {}", layout.threads).split(' '))
            .args(["sh", "-c", &format!(r#"echo "process $PMI_RANK $$"; exec {host_prefix} "$@""#), "-"])
            .arg(program)
            .args(format!("--seed {seed} --worker-duration-ms {}", duration.as_millis()).split(' '))
            .env("FARSIDE_TRANSPORT", layout.transport)
            .envs(environment.iter().copied())
            .stdin(Stdio::null())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { launcher: Pid::from_child(&launcher), lines, output: Vec::new() }
    }

    /// Waits for a line that starts with `prefix`, and returns the rest of it. Returns `None` at EOF, and an error
    /// after `timeout`.
    pub fn wait_for_line(&mut self, prefix: &str, timeout: Duration) -> Result<Option<String>, String> {
        let deadline = Instant::now() + timeout;
        loop {
            if let Some(rest) = self.output.iter().find_map(|line| line.strip_prefix(prefix)) {
                return Ok(Some(rest.into()));
            }
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => self.output.push(line),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => return Err(format!("the job hung: timed out after {timeout:?}")),
            }
        }
    }

    pub fn wait_for_exit(&mut self, timeout: Duration) -> Result<WaitStatus, String> {
        // No line starts with a newline, so this reads until EOF.
        self.wait_for_line("\n", timeout)?;
        Ok(waitpid(Some(self.launcher), WaitOptions::empty()).unwrap().unwrap().1)
    }
}

/// Reaps the other processes of the PID namespace, orphans included. Returns whether all exited within `timeout`.
pub fn wait_for_all_processes(timeout: Duration) -> bool {
    let deadline = Instant::now() + timeout;
    while Instant::now() < deadline {
        match wait(WaitOptions::NOHANG) {
            Err(_) => return true,
            Ok(None) => std::thread::sleep(Duration::from_millis(2)),
            Ok(Some(_)) => {}
        }
    }
    false
}

pub fn list_other_processes() -> Vec<Pid> {
    let ids = std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|&id| id > 1).filter_map(Pid::from_raw).collect()
}
