//! Integration tests that run whole jobs as subprocesses, and the helpers that the test modules share.

mod batch_systems;
mod cavity;
mod checkpoints;
mod embedded;
mod examples;
mod external_launchers;
mod failures;
mod gpu;
mod heat;
mod heat_files;
mod instrumentation;
mod kv;
mod launcher;
mod limits;
mod network;
mod numpy;
mod outputs;
mod races;
mod rdma;
mod root_cause;
mod signals;
mod stall_reports;
mod stencils;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

/// How a job's ranks are started.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Threads,
    Processes,
    /// Two threads in each process.
    Mixed,
    /// Processes that use TCP instead of shared memory.
    Tcp,
    /// Processes that use RDMA instead of shared memory.
    Rdma,
}

/// The modes that work on any machine.
const MODES: [Mode; 4] = [Mode::Threads, Mode::Processes, Mode::Mixed, Mode::Tcp];

/// Returns the path of a workspace executable. Cargo puts all of a profile's binaries in one directory, and its
/// examples in `examples` there. `scripts/gpu-check` names a copy of that directory in `TEST_BINARY_DIRECTORY`.
fn find_binary(name: &str) -> PathBuf {
    let path = match std::env::var_os("TEST_BINARY_DIRECTORY") {
        Some(directory) => Path::new(&directory).join(name),
        None => Path::new(env!("CARGO_BIN_EXE_workloads")).with_file_name(name),
    };
    assert!(path.exists(), "{} is not built: run `cargo build --bins --examples` first", path.display());
    path
}

/// Creates the command `farside run <options>`. The caller appends the program and its arguments.
fn create_launcher(options: &str) -> Command {
    let mut command = Command::new(find_binary("farside"));
    command.arg("run").args(options.split(' '));
    command
}

/// Creates a command that runs `command_line`: a workspace executable and its space-separated arguments.
fn create_job(mode: Mode, rank_count: usize, command_line: &str) -> Command {
    let mut arguments = command_line.split(' ');
    let program = find_binary(arguments.next().unwrap());
    let mut command = match mode {
        Mode::Threads => Command::new(&program),
        Mode::Processes => create_launcher(&format!("-n {rank_count}")),
        Mode::Tcp => create_launcher(&format!("-n {rank_count} --transport tcp")),
        Mode::Rdma => create_launcher(&format!("-n {rank_count} --transport rdma")),
        Mode::Mixed => create_launcher(&format!("-n {rank_count} --threads 2")),
    };
    if mode != Mode::Threads {
        command.arg(program);
    }
    command.args(arguments).env("FARSIDE_RANKS", rank_count.to_string());
    command
}

/// Prefixes `command` with the program and arguments in `wrapper`, and keeps its environment variables.
fn wrap_command(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        if let Some(value) = value {
            outer.env(name, value);
        }
    }
    outer
}

fn decode_utf8(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Runs `command`, asserts that it succeeds, and returns its stdout.
#[track_caller]
fn assert_success(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?} ended with {status}:\n{}", decode_utf8(&stderr));
    decode_utf8(&stdout)
}

/// Runs an app with `--json`, and parses its report.
#[track_caller]
fn get_json_report(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&assert_success(command.arg("--json"))).unwrap()
}

/// Runs `command`, and asserts that it fails with an empty stdout and with `expected` exactly once in stderr.
#[track_caller]
fn assert_failure(command: &mut Command, expected: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = decode_utf8(&stdout);
    let stderr = decode_utf8(&stderr);
    assert!(
        !status.success() && stdout.is_empty() && stderr.matches(expected).count() == 1,
        "{command:?} ended with {status}:\n{stdout}{stderr}"
    );
}

/// Returns `file:line` for the line of `sync_bugs.rs` or `scenarios.rs` that ends in `// marker: <marker>`.
fn find_marked_line(marker: &str) -> String {
    let sources = [
        ("sync_bugs", include_str!("../../src/bin/sync_bugs.rs")),
        ("scenarios", include_str!("../../src/bin/scenarios.rs")),
    ];
    let find_line = |(name, source): (&str, &str)| {
        let index = source.lines().position(|line| line.ends_with(&format!("// marker: {marker}")))?;
        Some(format!("tests/src/bin/{name}.rs:{}", index + 1))
    };
    sources.into_iter().find_map(find_line).unwrap()
}

/// Runs `test` on each case in its own thread, for cases that mostly sleep.
fn run_concurrently<C: Send>(cases: impl IntoIterator<Item = C>, test: impl Fn(C) + Sync) {
    std::thread::scope(|threads| {
        for case in cases {
            threads.spawn(|| test(case));
        }
    });
}

/// Polls until `condition` is true. The timeout only guards against a hang.
#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < Duration::from_secs(30), "the condition is still false after 30 s");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Wraps `command` in a bash `script`, which receives it as `"$@"`.
fn wrap_in_shell(script: &str, command: &Command) -> Command {
    wrap_command(&["bash", "-c", script, "-"], command)
}
