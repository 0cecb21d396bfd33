//! Jobs under the conditions of batch systems: modified environments, resource limits and killed processes.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::external_launchers::isolate_network;
use crate::failures::is_alive;
use crate::signals::{parse_pid, start_and_read_lines};
use crate::{
    Mode, assert_success, create_job, create_launcher, decode_utf8, find_binary, wait_until, wrap_command,
    wrap_in_shell,
};

const WITH_SLURM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-slurm");

fn create_scenario_command(scenario: &str) -> Command {
    let mut command = Command::new(find_binary("scenarios"));
    command.arg(scenario);
    command
}

/// Asserts that `command` fails with `expected` in stderr, and that rank 0 never prints its "0 of N" line.
#[track_caller]
fn assert_startup_error(command: &mut Command, expected: &str) {
    let output = command.output().unwrap();
    let has_run = decode_utf8(&output.stdout).contains("0 of");
    assert!(
        !output.status.success() && !has_run && decode_utf8(&output.stderr).contains(expected),
        "{command:?}: {output:?}"
    );
}

#[test]
fn tasks_without_a_usable_launcher_do_not_run_as_separate_jobs() {
    for script in [r#"exec env -i "$@""#, r#"env -i "$@"; exit"#] {
        assert_startup_error(
            create_launcher("-n 4 sh -c").args([script, "-"]).arg(find_binary("scenarios")).arg("count"),
            "as `env -i` does",
        );
    }
    let single_rank_output =
        assert_success(create_launcher("-n 2 env -i FARSIDE_RANKS=1").arg(find_binary("scenarios")).arg("count"));
    assert_eq!(single_rank_output, "0 of 1\n0 of 1\n");
    for (name, value) in [("PALS_RANKID", "0"), ("PMI_PORT", "localhost:1"), ("ALPS_APP_PE", "3")] {
        assert_startup_error(
            create_scenario_command("count").env(name, value),
            &format!("{name} is {value}, but the launcher"),
        );
    }
}

#[test]
#[ignore = "needs MPICH, Open MPI, Slurm, and root"]
fn external_launchers_without_their_variables_are_rejected() {
    let program = create_scenario_command("count");
    assert_startup_error(
        &mut wrap_command(&isolate_network(&["mpiexec.hydra", "-pmi-port", "-n", "2"]), &program),
        "`-pmi-port`",
    );
    let open_mpi = isolate_network(&["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"]);
    for launcher in [isolate_network(&["mpiexec.hydra"]), open_mpi, vec![WITH_SLURM, "srun", "--mpi=pmi2"]] {
        assert_startup_error(
            &mut wrap_command(&[&launcher[..], &["-n", "2", "env", "-i"]].concat(), &program),
            "as `env -i` does",
        );
    }
}

#[test]
#[ignore = "needs Slurm, and root"]
fn a_program_in_an_srun_pty_shell_is_an_independent_job() {
    // `script` gives srun a terminal. Only task 0 has the interactive shell.
    let script = r#"
        export FARSIDE_RANKS=1 SHELL=/bin/sh
        echo '[ $SLURM_PROCID = 0 ] || exit 0; set -m; "$PROGRAM" count; "$LAUNCHER" run -n 2 "$PROGRAM" count; exit' >commands
        for protocol in none pmi2 pmix; do script -qec "srun --mpi=$protocol -n 8 --pty bash commands" /dev/null; done
        FARSIDE_RANKS=3 script -qec 'srun --mpi=pmi2 -n 3 --pty "$PROGRAM" count' /dev/null"#;
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(WITH_SLURM);
    command.args(["sh", "-c", script]).env("PROGRAM", find_binary("scenarios")).env("LAUNCHER", find_binary("farside"));
    let output = assert_success(command.current_dir(&directory));
    assert_eq!(["0 of 1", "1 of 2", "0 of 3"].map(|line| output.matches(line).count()), [3, 3, 1], "{output}");
}

#[test]
#[ignore = "needs MPICH and Open MPI"]
fn ranks_exit_when_an_external_launcher_is_killed() {
    // `workloads wait` never reads stdin, so it cannot exit because of EOF instead.
    for launcher in [&["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"][..], &["mpiexec.hydra"]] {
        let mut command = wrap_command(
            &isolate_network(&[launcher, &["-n", "2"]].concat()),
            Command::new(find_binary("workloads")).arg("wait"),
        );
        let (mut child, lines) = start_and_read_lines(&mut command, 2);
        child.kill().unwrap();
        child.wait().unwrap();
        let pids = Vec::from_iter(lines.iter().map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()));
        wait_until(|| !pids.iter().any(|&pid| is_alive(pid)));
    }
}

#[test]
#[ignore = "needs Slurm, and root"]
fn a_rank_killed_under_slurm_is_reported() {
    let script = r#"
        for victim in 0 2; do
            timeout 30 srun --mpi=pmi2 -n 3 "$@" 2>&1 </dev/null | while read -r rank pid rest; do
                if [ "$rank" = $victim ]; then kill -9 "$pid"; else echo "$rank $pid $rest"; fi
            done
        done"#;
    let output =
        assert_success(&mut wrap_command(&[WITH_SLURM, "sh", "-c", script, "-"], &create_scenario_command("wait")));
    for victim in [0, 2] {
        let reports_victim =
            |line: &str| line.starts_with(&format!("farside: rank {victim} (")) && line.contains(") died before");
        assert_eq!(output.lines().filter(|line| reports_victim(line)).count(), 1, "{output}");
    }
}

#[test]
fn sigterm_reaches_ranks_behind_a_wrapper_script() {
    let mut command = create_launcher("-n 2 sh -c");
    command.args([r#""$@"; exit"#, "-"]).arg(find_binary("scenarios")).arg("transfer");
    let (mut child, lines) = start_and_read_lines(&mut command, 2);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    wait_until(|| child.try_wait().unwrap().is_some());
    assert!(lines.iter().all(|line| !is_alive(parse_pid(line).as_raw_pid())));
}

#[test]
fn inherited_soft_limits_do_not_stop_a_job() {
    for limit in ["-v 8000000", "-d 8000000"] {
        let script = format!(r#"ulimit -s "$(ulimit -Hs)" && ulimit {limit} && exec "$@""#);
        assert_success(&mut wrap_in_shell(&script, &create_job(Mode::Threads, 16, "heat --size 64x64")));
    }
    // The limit is lowered after the launcher has started, so each process must raise it itself.
    let mut command = create_launcher("-n 12 --transport tcp bash -c");
    assert_success(
        command.args([r#"ulimit -Sn 16 && exec "$@""#, "-"]).arg(find_binary("workloads")).arg("wait-for-stdin"),
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_cgroup_memory_limit_counts_only_the_ranks_in_that_cgroup() {
    // Each process sees a mock cgroup with 64 MB free: either one cgroup for all, or one per rank.
    let directory = tempfile::tempdir().unwrap();
    for cgroup in 0..4 {
        let path = directory.path().join(cgroup.to_string());
        std::fs::create_dir_all(path.join("memory")).unwrap();
        for (limit, usage) in
            [("memory.max", "memory.current"), ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes")]
        {
            std::fs::write(path.join(limit), "64000000").unwrap();
            std::fs::write(path.join(usage), "0").unwrap();
        }
    }
    for transport in ["shm", "tcp"] {
        let create_heat_job = |cgroup: &str| {
            let mut command = create_launcher(&format!("-n 4 --transport {transport} unshare -Urm sh -c"));
            command
                .args([&format!(r#"mount --bind {cgroup} /sys/fs/cgroup && exec "$@""#), "-"])
                .arg(find_binary("heat"));
            command.args(["--size", "3200x3200", "--steps", "0"]).current_dir(&directory);
            command
        };
        assert_success(&mut create_heat_job("$PMI_RANK"));
        assert_startup_error(&mut create_heat_job("0"), "on each of 4 ranks: this job's cgroup has");
    }
}

#[test]
fn a_thin_grid_has_little_memory_overhead() {
    // `ulimit -f` bounds the job's shared memory. The two fields take 187,500 KiB.
    for size in ["1x1x12000000", "12000000x1x1", "3x4000000", "2x2000000x3"] {
        let heat = create_job(Mode::Processes, 2, &format!("heat --size {size} --steps 2"));
        assert_success(&mut wrap_in_shell(r#"ulimit -f 220000 && exec "$@""#, &heat));
    }
}
