//! Jobs over RDMA verbs. The ignored tests need `scripts/with-soft-roce` and the feature `rdma`.

use std::process::{Command, Output};

use crate::heat::{CHECKSUMS, get_checksum};
use crate::{
    Mode, assert_failure, assert_success, create_job, create_launcher, decode_utf8, find_binary, wrap_command,
};

/// Creates a job of 4 ranks with automatic transport selection. Ranks 2 and 3 get a different boot ID, so they appear
/// to be on another machine. The shell command `setup` runs before each process.
fn create_two_machine_job(setup: &str, command_line: &str) -> Command {
    let script = format!(
        r#"echo "machine$((PMI_RANK / 2))" >"/run/boot$PMI_RANK" && mount --bind "/run/boot$PMI_RANK" /proc/sys/kernel/random/boot_id || exit
        {setup}
        exec setpriv --bounding-set -ipc_lock "$@""#
    );
    let (program, arguments) = command_line.split_once(' ').unwrap();
    let mut command = create_launcher("-n 4");
    command.args(["unshare", "--mount", "sh", "-c", &script, "-"]).arg(find_binary(program)).args(arguments.split(' '));
    command
}

/// Asserts that the job succeeds, uses `route` between the machines, and prints `warning` (if not empty) once.
#[track_caller]
fn assert_route(setup: &str, route: &str, warning: &str) {
    let Output { status, stdout, stderr } = create_two_machine_job(setup, "farside doctor").output().unwrap();
    let stdout = decode_utf8(&stdout);
    let stderr = decode_utf8(&stderr);
    assert!(status.success() && stdout.contains("to 1, host memory: shm"), "{stdout}{stderr}");
    assert!(stdout.contains(&format!("to 2, host memory: {route}")), "{stdout}{stderr}");
    assert!(stderr.contains(warning) && stderr.lines().count() == usize::from(!warning.is_empty()), "{stderr}");
}

#[test]
fn forcing_rdma_without_a_device_is_an_error() {
    let hide_devices_script = r#"[ ! -e /sys/class/infiniband ] || exec unshare -rm sh -c 'mount -t tmpfs none /sys/class/infiniband && exec "$@"' - "$@"; exec "$@""#;
    let mut command =
        wrap_command(&["sh", "-c", hide_devices_script, "-"], &create_job(Mode::Rdma, 2, "workloads idle"));
    assert_failure(&mut command, "the transport is forced to rdma: this machine has no RDMA device");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn heat_checksums_match_the_reference() {
    for (rank_count, (problem, expected)) in [7, 3, 4, 2].into_iter().zip(CHECKSUMS) {
        assert_eq!(get_checksum(&mut create_job(Mode::Rdma, rank_count, &format!("heat {problem}"))), expected);
    }
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn puts_and_gets_complete_while_the_target_is_stopped() {
    assert_success(&mut create_job(Mode::Rdma, 2, "workloads stopped"));
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn atomics_from_the_owner_and_shm_and_rdma_peers_lose_no_update() {
    assert_success(&mut create_two_machine_job("", "workloads fetch-add"));
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_job_uses_the_best_route_and_warns_about_a_fallback() {
    assert_route("", "rdma on rxe0:1 (192.0.2.1)", "");
    assert_route("ulimit -l 64", "tcp", "rank 0 uses TCP instead of RDMA: cannot register 2097152 bytes (2.0 MiB)");
    assert_route(
        "ulimit -l 3072",
        "rdma messages",
        "A process may lock 3145728 bytes (3.0 MiB) in all; raise that with `ulimit -l unlimited`",
    );
    assert_route(
        r#"[ "$PMI_RANK" -lt 2 ] || export FARSIDE_NIC=mlx5_0"#,
        "tcp",
        "rank 2 uses TCP instead of RDMA: FARSIDE_NIC names",
    );
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn unreachable_nics_fall_back_to_tcp_unless_rdma_is_forced() {
    // An IPv6 address at one end, and an IPv4 one at the other.
    let mismatched_gids = "export FARSIDE_GID=$((PMI_RANK / 2))";
    let output = create_two_machine_job(mismatched_gids, "heat --size 64x64 --steps 10").output().unwrap();
    let combined_output = decode_utf8(&output.stdout) + &decode_utf8(&output.stderr);
    assert!(
        combined_output.contains(CHECKSUMS[0].1)
            && combined_output.contains("using TCP, because rank 0 cannot reach rank 2"),
        "{combined_output}"
    );
    let output = create_two_machine_job(mismatched_gids, "workloads fetch-add")
        .env("FARSIDE_TRANSPORT", "rdma")
        .output()
        .unwrap();
    assert!(!output.status.success() && decode_utf8(&output.stderr).contains("forced to rdma: rank"), "{output:?}");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_forced_job_never_falls_back() {
    for (setup, expected_error) in [
        ("ulimit -l 64", "cannot register 2097152 bytes"),
        ("ulimit -l 3072", "cannot register 4194304 bytes"),
        ("export FARSIDE_GID=9", "FARSIDE_GID is 9"),
    ] {
        let output = create_two_machine_job(setup, "farside doctor").env("FARSIDE_TRANSPORT", "rdma").output().unwrap();
        let stderr = decode_utf8(&output.stderr);
        assert!(
            !output.status.success() && stderr.contains("forced to rdma:") && stderr.contains(expected_error),
            "{stderr}"
        );
    }
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn a_dead_peer_is_reported_without_a_launcher() {
    let directory = tempfile::tempdir().unwrap();
    let spawn_rank = |arguments: &[&str]| {
        Command::new(find_binary("custom_bootstrap"))
            .args(arguments)
            .env("FARSIDE_TRANSPORT", "rdma")
            .current_dir(&directory)
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap()
    };
    let [survivor, _] =
        [spawn_rank(&["0", "2"]), spawn_rank(&["1", "2", "abort"])].map(|process| process.wait_with_output().unwrap());
    assert!(
        !survivor.status.success() && decode_utf8(&survivor.stderr).contains("rank 0 lost its connection to rank 1"),
        "{survivor:?}"
    );
}

#[test]
#[ignore = "needs Soft-RoCE, and the mock CUDA driver"]
fn gpu_memory_uses_gpudirect_if_the_nic_can_register_it_and_messages_otherwise() {
    for (is_registrable, route) in [(true, "GPUDirect rdma on"), (false, "rdma messages on")] {
        let environment: &[(&str, &str)] = if is_registrable { &[("MOCK_CUDA_OPEN", "1")] } else { &[] };
        let report = assert_success(create_job(Mode::Rdma, 2, "farside doctor").envs(environment.iter().copied()));
        assert!(report.contains(&format!("GPU memory: {route}")), "{report}");
        let (problem, expected) = CHECKSUMS[1];
        let mut heat = create_job(Mode::Rdma, 3, &format!("heat {problem} --device gpu"));
        assert_eq!(get_checksum(heat.envs(environment.iter().copied())), expected);
    }
}
