//! `farside run`: stdio forwarding, startup errors and CPU binding.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::{MODES, Mode, assert_failure, assert_success, create_job, create_launcher, find_binary, wrap_command};

#[test]
fn lines_of_any_length_are_not_interleaved() {
    let output = assert_success(
        create_launcher("-n 5 --threads 2 --label").arg(find_binary("workloads")).arg("print-long-lines"),
    );
    let mut lengths: [Vec<usize>; 5] = Default::default();
    for (label, line) in output.lines().map(|line| line.split_once(' ').unwrap()).filter(|line| !line.1.is_empty()) {
        let rank: usize = line[..1].parse().unwrap();
        assert!(label == ["[0-1]", "[2-3]", "[4]"][rank / 2] && line.bytes().all(|digit| digit == line.as_bytes()[0]));
        lengths[rank].push(line.len());
    }
    assert!(lengths.iter().all(|lengths| lengths == &[1, 300_000, 70, 5000, 1_000_000]), "{lengths:?}");
    assert_eq!(output.lines().count(), 30);
}

#[test]
fn unterminated_last_lines_are_separated_by_newlines() {
    assert_eq!(assert_success(create_launcher("-n 3").args(["printf", "%s", "a b"])), "a b\na b\na b");
}

#[test]
fn a_prompt_is_forwarded_before_stdin_is_read() {
    let mut child = create_launcher("-n 2 --label")
        .arg(find_binary("workloads"))
        .arg("prompt")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut prompt = [0; 10];
    child.stdout.as_mut().unwrap().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"[0] name? ");
    child.stdin.take().unwrap().write_all(b"Ada").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"hello Ada\n");
}

#[test]
fn standard_input_reaches_rank_0_intact() {
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..3_000_000).map(|_| rng.u8(..)).collect();
    let mut child = create_job(Mode::Processes, 3, "workloads copy-stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(&bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stdout == bytes);
}

#[test]
fn startup_errors_are_reported() {
    assert_failure(create_launcher("-n 2").arg("./no-such-program"), "cannot start \"./no-such-program\" as rank 0");
    assert_failure(create_launcher("-n 0").arg("true"), "1 to 65536 ranks, not 0");
    assert_failure(create_launcher("-n 5000").arg("true"), "rank count 5000 exceeds the limit of 4096 per machine");
    assert_failure(create_launcher("-n 2 --threads 0").arg("true"), "--threads");
    assert_failure(create_launcher("-n 2 --transport invalid").arg("true"), "possible values: shm");
    assert_failure(create_job(Mode::Threads, 1, "workloads").env("FARSIDE_RANKS", "two"), "FARSIDE_RANKS is \"two\"");
    assert_failure(
        create_job(Mode::Threads, 1, "workloads").env("FARSIDE_TRANSPORT", "invalid"),
        "FARSIDE_TRANSPORT is \"invalid\"",
    );
    assert_failure(
        create_job(Mode::Threads, 1, "workloads").env("OMPI_COMM_WORLD_SIZE", "2"),
        "neither PMI-1 nor PMIx",
    );
    let script_without_rank_1 = r#"[ "$PMI_RANK" = 1 ] || exec "$0" idle"#;
    assert_failure(
        create_launcher("-n 3").args(["sh", "-c", script_without_rank_1]).arg(find_binary("workloads")),
        "rank 1 exited without joining",
    );
    assert_failure(&mut create_job(Mode::Processes, 3, "heat --size 5"), "expected 2 or 3 lengths");
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full_device = std::fs::File::create("/dev/full").unwrap();
    assert_failure(create_launcher("-n 2").args(["echo", "lost"]).stdout(full_device), "No space left");
}

#[test]
fn ranks_are_bound_within_the_inherited_cpu_set() {
    let get_cpu_sets = |command: &mut Command| {
        let mut lines: Vec<_> = assert_success(command).lines().map(String::from).collect();
        lines.sort();
        lines
            .iter()
            .map(|line| serde_json::from_str(line.split_once(' ').unwrap().1).unwrap())
            .collect::<Vec<Vec<usize>>>()
    };
    let default_sets = get_cpu_sets(create_job(Mode::Threads, 1, "workloads affinity").env_remove("FARSIDE_RANKS"));
    let allowed_cpus = get_cpu_sets(&mut create_job(Mode::Threads, 1, "workloads affinity")).concat();
    for mode in MODES {
        let bound_sets = get_cpu_sets(&mut create_job(mode, default_sets.len(), "workloads affinity"));
        let distinct_cpus: std::collections::BTreeSet<_> = bound_sets.concat().into_iter().collect();
        assert!(
            bound_sets == default_sets
                && distinct_cpus.len() == bound_sets.concat().len()
                && distinct_cpus.iter().all(|cpu| allowed_cpus.contains(cpu)),
            "{bound_sets:?}"
        );
        assert!(
            get_cpu_sets(&mut create_job(mode, allowed_cpus.len() + 1, "workloads affinity"))
                .iter()
                .all(|set| *set == allowed_cpus)
        );
        let last_cpu = *allowed_cpus.last().unwrap();
        assert_eq!(
            get_cpu_sets(&mut wrap_command(
                &["taskset", "-c", &last_cpu.to_string()],
                &create_job(mode, 1, "workloads affinity")
            )),
            [[last_cpu]]
        );
    }
}
