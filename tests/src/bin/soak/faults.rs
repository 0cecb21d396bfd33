//! The two stages of the soak test: short jobs with one injected fault each, and long jobs checked for leaks.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

use crate::job::{Job, Layout, RANK_COUNT, list_other_processes, wait_for_all_processes};

const TRAFFIC_DURATION: Duration = Duration::from_millis(120);
const TIMEOUT: Duration = Duration::from_secs(20);
/// The jobs' temporary and working directory, which is checked for leaked files.
const SCRATCH_DIRECTORY: &str = "/dev/shm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillRank,
    KillLauncher,
    InterruptLauncher,
    PauseRank,
    PauseLauncher,
    StopRank,
    FlapLink,
    CutLink,
}

/// Relative frequencies. Faults that are detected by a timeout are slow to test, so they are rarer.
const FAULT_WEIGHTS: [(Fault, usize); 8] = [
    (Fault::KillRank, 36),
    (Fault::KillLauncher, 16),
    (Fault::InterruptLauncher, 12),
    (Fault::PauseRank, 14),
    (Fault::PauseLauncher, 6),
    (Fault::StopRank, 6),
    (Fault::FlapLink, 5),
    (Fault::CutLink, 5),
];

fn run_command(command_line: &str) {
    let arguments = Vec::from_iter(command_line.split(' '));
    let status = Command::new(arguments[0]).args(&arguments[1..]).status().unwrap();
    assert!(status.success(), "`{command_line}` failed with {status}");
}

/// Ignores errors, because the process may already have exited.
fn send_signal(pid: Pid, signal: Signal) {
    let _ = kill_process(pid, signal);
}

fn pause_process(pid: Pid, duration: Duration) {
    send_signal(pid, Signal::STOP);
    sleep(duration);
    send_signal(pid, Signal::CONT);
}

/// The acceptable outcomes of a job with a fault.
enum Outcome {
    /// The job finished with correct results.
    Completed,
    /// The job failed, and reported the fault as the cause.
    FaultReported,
}

#[derive(Default)]
struct OutcomeCounts {
    completed: usize,
    reported: usize,
    failed: usize,
}

/// Injects `fault` at a random time, waits for the job to exit, and checks its status and error message.
fn inject_and_check(job: &mut Job, layout: &Layout, fault: Fault, rng: &mut Rng) -> Result<Outcome, String> {
    let process_index = rng.usize(..RANK_COUNT / layout.threads);
    let first_rank = process_index * layout.threads;
    let host = process_index % 3;
    let victim = job
        .wait_for_line(&format!("process {process_index} "), TIMEOUT)?
        .and_then(|pid| Pid::from_raw(pid.parse().ok()?))
        .ok_or("the victim process did not start")?;
    // Inject during startup, during shutdown, or during the traffic.
    match rng.usize(..4) {
        0 => sleep(Duration::from_micros(rng.u64(..15_000))),
        1 => {
            job.wait_for_line("done", TIMEOUT)?;
        }
        _ => sleep(TRAFFIC_DURATION.mul_f64(1.2 * rng.f64())),
    }
    let fault_duration = Duration::from_millis(rng.u64(1..150));
    let disconnect_host = || run_command(&format!("ip link set port{host} nomaster"));
    let reconnect_host = || run_command(&format!("ip link set port{host} master switch"));
    match fault {
        Fault::KillRank => send_signal(victim, Signal::KILL),
        Fault::KillLauncher => send_signal(job.launcher, Signal::KILL),
        Fault::InterruptLauncher => send_signal(job.launcher, Signal::TERM),
        Fault::PauseRank => pause_process(victim, fault_duration),
        Fault::PauseLauncher => pause_process(job.launcher, fault_duration),
        Fault::StopRank => {
            send_signal(victim, Signal::STOP);
            if job.wait_for_line("farside: ", TIMEOUT)?.is_some() {
                send_signal(job.launcher, Signal::TERM);
            }
        }
        Fault::FlapLink => {
            disconnect_host();
            sleep(fault_duration);
            reconnect_host();
        }
        Fault::CutLink => disconnect_host(),
    }
    let status = job.wait_for_exit(TIMEOUT);
    if fault == Fault::CutLink {
        reconnect_host();
        for namespace in 0..3 {
            run_command(&format!("ip -n {namespace} neighbour flush dev eth0"));
        }
    }
    let status = status?;
    if job.output.iter().any(|line| line.contains("wrong result")) {
        return Err("the job computed a wrong result".into());
    }
    if status.exit_status() == Some(0) {
        return match job.wait_for_line("done", TIMEOUT)? {
            Some(_) => Ok(Outcome::Completed),
            None => Err("the job exited with status 0 before it finished".into()),
        };
    }

    let cause = extract_first_report(&job.output);
    let ranks = match layout.threads {
        1 => format!("rank {first_rank}"),
        _ => format!("ranks {first_rank}-{}", first_rank + 1),
    };
    let mentions_rank = |rank: usize| [' ', ':'].iter().any(|suffix| cause.contains(&format!("rank {rank}{suffix}")));
    let is_reported = match fault {
        Fault::KillRank => cause.contains(&format!("{ranks} died of SIGKILL")),
        // No process is left to report the cause.
        Fault::KillLauncher => status.terminating_signal() == Some(Signal::KILL.as_raw()),
        Fault::InterruptLauncher => {
            cause.contains("interrupted by SIGTERM")
                || (status.exit_status() == Some(143) && job.wait_for_line("done", TIMEOUT)?.is_some())
        }
        Fault::StopRank => {
            let accepted_messages = [
                format!("late: rank {first_rank} "),
                format!("farside: {ranks} ("),
                format!("{ranks} did not join"),
                format!("rank {first_rank}:"),
            ];
            accepted_messages.iter().any(|message| cause.contains(message))
        }
        Fault::CutLink => {
            (cause.contains("lost its connection") || cause.contains("cannot reach"))
                && (0..RANK_COUNT).any(|rank| rank % 3 == host && mentions_rank(rank))
        }
        Fault::PauseRank | Fault::PauseLauncher | Fault::FlapLink => false,
    };
    if is_reported { Ok(Outcome::FaultReported) } else { Err("the job failed without reporting the cause".into()) }
}

/// Returns farside's first message with its indented continuation lines. A space is appended, so that a rank number
/// at the end has a delimiter.
fn extract_first_report(output: &[String]) -> String {
    let mut lines = output.iter().skip_while(|line| !line.starts_with("farside: "));
    let mut report = lines.next().cloned().unwrap_or_default();
    for line in lines.take_while(|line| line.starts_with(' ')) {
        report.push('\n');
        report.push_str(line);
    }
    report.push(' ');
    report
}

fn check_cleanup() -> Result<(), String> {
    if !wait_for_all_processes(Duration::from_secs(3)) {
        return Err("the job leaked a process".into());
    }
    if std::fs::read_dir(SCRATCH_DIRECTORY).unwrap().count() > 0 {
        return Err(format!("the job leaked a file in {SCRATCH_DIRECTORY}"));
    }
    Ok(())
}

/// Runs `job_count` short jobs with one random fault each, and returns the number of failures.
pub fn run_fault_jobs(layouts: &[Layout], first_seed: u64, job_count: u64) -> usize {
    run_command(&format!("mount -t tmpfs tmpfs {SCRATCH_DIRECTORY}"));
    std::env::set_current_dir(SCRATCH_DIRECTORY).unwrap();
    let weighted_faults = Vec::from_iter(FAULT_WEIGHTS.iter().flat_map(|&(fault, weight)| vec![fault; weight]));
    let mut counts_by_fault = BTreeMap::<Fault, OutcomeCounts>::new();
    for seed in (first_seed..).take(job_count as usize) {
        let mut rng = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let fault = weighted_faults[rng.usize(..weighted_faults.len())];
        let is_link_fault = matches!(fault, Fault::FlapLink | Fault::CutLink);
        let candidates = Vec::from_iter(layouts.iter().filter(|layout| layout.spans_hosts || !is_link_fault));
        let layout = rng.choice(candidates).unwrap();
        // An empty value selects the default.
        let environment = [
            ("FARSIDE_TIMEOUT", if fault == Fault::CutLink { "2" } else { "" }),
            ("FARSIDE_STUCK", if fault == Fault::StopRank { "1" } else { "" }),
            ("TMPDIR", SCRATCH_DIRECTORY),
        ];
        let mut job = Job::start(layout, seed, TRAFFIC_DURATION, &environment);
        let result = inject_and_check(&mut job, layout, fault, &mut rng).and_then(|outcome| {
            check_cleanup()?;
            Ok(outcome)
        });
        let counts = counts_by_fault.entry(fault).or_default();
        match result {
            Ok(Outcome::Completed) => counts.completed += 1,
            Ok(Outcome::FaultReported) => counts.reported += 1,
            Err(error) => {
                counts.failed += 1;
                println!("--seed {seed}, {fault:?} on {}: {error}\n  {}", layout.name, job.output.join("\n  "));
                for pid in list_other_processes() {
                    send_signal(pid, Signal::KILL);
                }
                wait_for_all_processes(TIMEOUT);
            }
        }
    }
    for (fault, OutcomeCounts { completed, reported, failed }) in &counts_by_fault {
        println!("{fault:?}: {completed} completed, {reported} reported the fault, {failed} failed");
    }
    counts_by_fault.values().map(|counts| counts.failed).sum()
}

/// Runs one long job per layout concurrently, without faults. Returns the number of jobs that fail, or whose resource
/// usage grows between the second and the last quarter of the run.
pub fn run_leak_check_jobs(layouts: &[Layout], seed: u64, seconds: u64) -> usize {
    if seconds == 0 {
        return 0;
    }
    let duration = Duration::from_secs(seconds);
    let jobs = Vec::from_iter(layouts.iter().map(|layout| (layout.name, Job::start(layout, seed, duration, &[]))));
    let mut failure_count = 0;
    for (name, mut job) in jobs {
        let has_succeeded =
            job.wait_for_exit(duration + 3 * TIMEOUT).is_ok_and(|status| status.exit_status() == Some(0));
        let report = job.wait_for_line("done ", Duration::ZERO).ok().flatten().unwrap_or_default();
        let numbers = Vec::from_iter(report.split(' ').flat_map(str::parse::<usize>));
        if has_succeeded && let [round_count, early_kib, late_kib, early_descriptors, late_descriptors] = numbers[..] {
            println!(
                "{name}: {round_count} rounds; the largest process went from {early_kib} to {late_kib} KiB, \
                 and from {early_descriptors} to {late_descriptors} descriptors"
            );
            // Spawning a child process briefly opens two more descriptors.
            let has_grown = late_kib > early_kib + early_kib / 10 || late_descriptors > early_descriptors + 2;
            // In a short run, buffers are still growing to their steady-state size.
            if seconds >= 60 && has_grown {
                failure_count += 1;
            }
        } else {
            println!("{name} failed:\n  {}", job.output.join("\n  "));
            failure_count += 1;
        }
    }
    failure_count
}
