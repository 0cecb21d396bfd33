//! Jobs over TCP: on loopback, and across hosts simulated by network namespaces.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use crate::heat::get_checksum;
use crate::{Mode, assert_failure, assert_success, create_job, create_launcher, find_binary, wrap_command};

/// Creates a job of 6 ranks, `threads_per_process` in each process, with the processes assigned round-robin to 3 hosts.
/// `background_script` runs concurrently, in the network namespace of the bridge that connects the hosts.
fn create_three_host_job(threads_per_process: usize, command_line: &str, background_script: &str) -> Command {
    let (program, arguments) = command_line.split_once(' ').unwrap();
    let mut command = create_launcher(&format!("-n 6 --threads {threads_per_process}"));
    command
        .args(["sh", "-c", r#"exec ip netns exec "$((PMI_RANK % 3))" "$@""#, "-"])
        .arg(find_binary(program))
        .args(arguments.split(' '));
    let with_hosts = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-hosts");
    wrap_command(&[with_hosts, "sh", "-c", &format!(r#"({background_script}) & exec "$@""#), "-"], &command)
}

#[test]
#[ignore = "needs iproute2, and user namespaces"]
fn three_hosts_mix_shared_memory_and_tcp() {
    for threads_per_process in [1, 2] {
        assert_eq!(
            get_checksum(&mut create_three_host_job(threads_per_process, "heat --size 257x131 --steps 37", ":")),
            "611b0757c2e1e78c"
        );
        assert_eq!(
            get_checksum(&mut create_three_host_job(threads_per_process, "heat --size 33x20x47 --steps 21", ":")),
            "4f7bcbcae592f299"
        );
    }
    let mut over_ipv6 = create_three_host_job(1, "heat --size 64x64 --steps 10", ":");
    assert_eq!(get_checksum(over_ipv6.env("PREFIX", "2001:db8::1")), "6807586483d8de79");
    assert_success(&mut create_three_host_job(1, "workloads fetch-add", ":"));
    let report = assert_success(&mut create_three_host_job(1, "farside doctor", ":"));
    assert!(
        report.contains("rank 0 to 3, host memory: shm") && report.contains("rank 0 to 4, host memory: tcp"),
        "{report}"
    );
    let forced_shm_output =
        create_three_host_job(2, "workloads fetch-add", ":").env("FARSIDE_TRANSPORT", "shm").output().unwrap();
    assert!(
        !forced_shm_output.status.success()
            && crate::decode_utf8(&forced_shm_output.stderr).contains("ranks 0 and 2 are on different machines")
    );
}

#[test]
#[ignore = "needs iproute2, and user namespaces"]
fn a_disconnected_host_aborts_the_job() {
    let disconnect_script = "until ip netns exec 2 ss -Htn state established | grep -q .; do sleep 0.1; done; sleep 1; ip link set port2 nomaster";
    let output = create_three_host_job(2, "heat --size 99x99 --steps 1000000000000", disconnect_script)
        .env("FARSIDE_TIMEOUT", "2")
        .output()
        .unwrap();
    let stderr = crate::decode_utf8(&output.stderr);
    assert!(
        !output.status.success()
            && (stderr.contains("lost its connection to rank") || stderr.contains("cannot reach rank")),
        "{stderr}"
    );
}

#[test]
fn a_busy_rank_does_not_trigger_the_connection_timeout() {
    assert_success(create_job(Mode::Tcp, 2, "workloads busy").env("FARSIDE_TIMEOUT", "1"));
}

#[test]
fn a_rank_that_never_joins_is_reported() {
    let hanging_script = r#"[ "$PMI_RANK" = 1 ] && exec sleep 60; exec "$0" idle"#;
    assert_failure(
        create_launcher("-n 2")
            .args(["sh", "-c", hanging_script])
            .arg(find_binary("workloads"))
            .env("FARSIDE_TIMEOUT", "1"),
        "rank 1 did not join the job within 1 s",
    );
}

/// Returns the addresses of the listening TCP sockets of process `pid`, in the format of `/proc/net/tcp`.
fn get_listen_addresses(pid: &str) -> Vec<String> {
    let open_files: Vec<_> = std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .filter_map(|fd| fd.ok()?.path().read_link().ok())
        .collect();
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[3] == "0A" && open_files.contains(&format!("socket:[{}]", row[9]).into()))
        .map(|row| row[1].into())
        .collect()
}

#[test]
fn unauthenticated_connections_are_rejected() {
    for mode in [Mode::Processes, Mode::Tcp] {
        let mut child = create_job(mode, 3, "workloads wait-for-stdin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().take(3);
        let addresses: Vec<_> = lines.flat_map(|pid| get_listen_addresses(&pid.unwrap())).collect();
        assert_eq!(addresses.len(), if mode == Mode::Tcp { 3 } else { 0 });
        let mut idle_connections = Vec::new();
        for address in addresses {
            let port = u16::from_str_radix(address.strip_prefix("0100007F:").expect("loopback only"), 16).unwrap();
            let connect = || TcpStream::connect(("127.0.0.1", port)).unwrap();
            // The job must close the connection after a well-formed handshake with an invalid proof, and after garbage.
            let handshakes = (0..3_u64).map(|target_rank| {
                [&b"farside1"[..], &0_u64.to_le_bytes(), &target_rank.to_le_bytes(), &[7; 48]].concat()
            });
            for bytes in handshakes.chain([vec![0xff; 5000]]) {
                let mut connection = connect();
                let mut reply = Vec::new();
                // A reset connection is also a rejection.
                if connection.write_all(&bytes).is_ok() {
                    let _ = connection.read_to_end(&mut reply);
                }
                assert!(reply.len() <= 48, "an unauthenticated client received {} bytes", reply.len());
            }
            idle_connections.extend((0..150).map(|_| connect()));
        }
        drop(child.stdin.take());
        assert!(child.wait().unwrap().success());
    }
}
