//! Checkpoint and restart of the apps: SIGKILL, full disks, node-local disks and older file formats.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::heat::get_checksum;
use crate::{MODES, Mode, assert_failure, assert_success, create_job, get_json_report, wrap_command};

fn create_job_in(directory: impl AsRef<Path>, mode: Mode, rank_count: usize, command_line: &str) -> Command {
    let mut command = create_job(mode, rank_count, command_line);
    command.current_dir(directory);
    command
}

fn list_file_names(directory: &Path) -> Vec<String> {
    let names = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    std::collections::BTreeSet::from_iter(names).into_iter().collect()
}

#[test]
fn the_result_is_unchanged_after_100_kills_and_restarts() {
    let directory = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(8);
    let file = directory.path().join("checkpoint.farside");
    std::fs::write(directory.path().join("notes"), "user data").unwrap();
    let format_command_line = |steps: u64| format!("heat --size 300x500 --checkpoint . --every 3 --steps {steps}");
    let get_checkpoint_mtime = || std::fs::metadata(&file).and_then(|file| file.modified()).ok();
    for iteration in 0..100 {
        let previous_mtime = get_checkpoint_mtime();
        let mut command =
            create_job_in(&directory, MODES[iteration % 4], 1 + iteration % 5, &format_command_line(1 << 40));
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        // Two in three kills wait for a new checkpoint, so that they interrupt saves on a machine of any speed.
        while iteration % 3 > 0 && get_checkpoint_mtime() == previous_mtime && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..30_000)));
        child.kill().unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.code().is_none(), "{}", crate::decode_utf8(&output.stderr));
    }
    let stderr = crate::decode_utf8(
        &create_job_in(&directory, Mode::Threads, 1, &format_command_line(0)).output().unwrap().stderr,
    );
    let step: u64 =
        stderr.split("is at step ").nth(1).and_then(|rest| rest.split(',').next()).unwrap().parse().unwrap();
    let resumed = get_json_report(&mut create_job_in(&directory, Mode::Tcp, 3, &format_command_line(step + 7)));
    assert!(step >= 66 * 3 && resumed["resumed_from"] == step, "{resumed}");
    assert_eq!(
        resumed["checksum"],
        get_checksum(&mut create_job(Mode::Threads, 2, &format!("heat --size 300x500 --steps {}", step + 7)))
    );
    assert_eq!(list_file_names(directory.path()), ["checkpoint.farside", "notes"]);
}

#[test]
fn a_checkpoint_of_a_different_problem_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let create_run =
        |command_line: &str| create_job_in(&directory, Mode::Mixed, 3, &format!("{command_line} --checkpoint saved"));
    assert!(
        get_json_report(&mut create_run("heat --size 257x131 --steps 20 --every 7 --output start.npy"))["resumed_from"]
            .is_null()
    );
    let original_bytes = std::fs::read(directory.path().join("saved/checkpoint.farside")).unwrap();
    assert_failure(
        &mut create_run("heat --size 131x257"),
        r#"another problem: "heat of 257x131", expected "heat of 131x257""#,
    );
    assert_failure(&mut create_run("heat --init start.npy"), "from a field whose fingerprint is");
    assert_failure(&mut create_run("cavity"), "another problem");
    assert_failure(&mut create_run("heat --size 257x131 --steps 19"), "is at step 20, which is past --steps 19");
    assert_failure(
        &mut create_job_in(&directory, Mode::Threads, 2, "heat --size 9x9 --checkpoint start.npy"),
        "cannot create the directory",
    );
    assert!(std::fs::read(directory.path().join("saved/checkpoint.farside")).unwrap() == original_bytes);
    for expected_step in [20, 37] {
        let report = get_json_report(&mut create_run("heat --size 257x131 --steps 37"));
        assert!(report["resumed_from"] == expected_step && report["checksum"] == "611b0757c2e1e78c", "{report}");
    }
    std::fs::write(directory.path().join("saved/checkpoint.farside"), "user data").unwrap();
    assert_failure(&mut create_run("heat --size 9x9"), "not a farside checkpoint");
    assert_eq!(std::fs::read(directory.path().join("saved/checkpoint.farside")).unwrap(), b"user data");
}

#[test]
fn flipping_two_signs_in_the_initial_field_changes_the_fingerprint() {
    let directory = tempfile::tempdir().unwrap();
    let create_run = |sign: f64, options: &str| {
        ndarray_npy::write_npy(directory.path().join("a.npy"), &farside::ndarray::array![[sign, 2.0], [3.0, sign]])
            .unwrap();
        create_job_in(&directory, Mode::Threads, 2, &format!("heat --init a.npy --checkpoint new/run {options}"))
    };
    assert_success(&mut create_run(1.0, "--output new/run/u.npy"));
    assert_failure(
        &mut create_run(-1.0, "--json"),
        r#"problem: "heat of 2x2 from a field whose fingerprint is 6dcab8464bfad286""#,
    );
    let stderr = create_run(1.0, "--png new/run/checkpoint.farside").output().unwrap().stderr;
    assert!(crate::decode_utf8(&stderr).contains("--png and the checkpoint are both"));
}

#[test]
fn a_resumed_cavity_converges_at_the_same_step() {
    let directory = tempfile::tempdir().unwrap();
    let command_line = "cavity --size 14 --reynolds 20";
    let run_cavity = |rank_count, options: &str| {
        get_json_report(&mut create_job_in(
            &directory,
            Mode::Processes,
            rank_count,
            &format!("{command_line} {options}"),
        ))
    };
    let uninterrupted = run_cavity(1, "--fuse 2");
    run_cavity(2, "--checkpoint . --every 300 --steps 1234");
    for expected_step in [&1234.into(), &uninterrupted["steps"]] {
        let resumed = run_cavity(3, "--checkpoint . --every 777");
        assert_eq!(resumed["resumed_from"], *expected_step);
        for key in ["steps", "checksum", "residual"] {
            assert_eq!(resumed[key], uninterrupted[key], "{key}");
        }
    }
    assert_failure(
        &mut create_job_in(&directory, Mode::Threads, 1, "cavity --size 14 --checkpoint ."),
        "another problem",
    );
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_checkpoint_resumes_on_a_gpu_and_back_on_the_cpu() {
    let directory = tempfile::tempdir().unwrap();
    let checksums = [(1, 10, "cpu"), (3, 25, "gpu"), (2, 37, "cpu")].map(|(rank_count, steps, device)| {
        let command_line = format!("heat --size 257x131 --steps {steps} --device {device} --checkpoint .");
        get_checksum(&mut create_job_in(&directory, Mode::Processes, rank_count, &command_line))
    });
    assert_eq!(checksums[2], "611b0757c2e1e78c");
}

#[derive(Clone, Copy, Debug, PartialEq, farside::Shared)]
#[repr(C)]
struct Pair {
    weight: f32,
    ends: [i16; 2],
}

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct State {
    time: f64,
    seed: Option<u64>,
}

/// Backward compatibility: never regenerate these fixtures.
#[test]
fn format_1_checkpoints_load() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_owned();
    let file = directory.path().join("checkpoint.farside");
    std::fs::write(&file, include_bytes!("../fixtures/heat-1.farside")).unwrap();
    let command_line = "heat --size 6x5 --steps 30";
    let resumed =
        get_json_report(&mut create_job_in(&directory, Mode::Processes, 2, &format!("{command_line} --checkpoint .")));
    assert!(
        resumed["resumed_from"] == 12
            && resumed["checksum"] == get_checksum(&mut create_job(Mode::Threads, 1, command_line))
    );

    std::fs::write(&file, include_bytes!("../fixtures/format-1.farside")).unwrap();
    farside::run(2, move |rank| {
        let pairs = farside::shared!(rank, [Pair; 3])?;
        let grid = farside::Grid::<[u8; 2], 2>::new(rank, [2, 2])?;
        let saved = farside::store::Checkpoints::open(rank, &path, "a fixture")?.latest::<State>(rank)?.unwrap();
        saved.load(rank, &[("grid", &grid), ("pairs", &pairs)])?;
        assert_eq!((saved.step, saved.state), (42, State { time: 0.1, seed: Some(u64::MAX) }));
        assert_eq!(
            pairs.range(..).get(),
            [0, 1, 2].map(|index| Pair { weight: f32::from(index) / 2.0, ends: [index, -index] })
        );
        assert!(grid.region([0..2, 0..2]).get().into_iter().eq([[0, 9], [1, 9], [2, 9], [3, 9]]));
        Ok(())
    })
    .unwrap();
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_preserves_the_previous_checkpoint() {
    let directory = tempfile::tempdir().unwrap();
    // The tmpfs has capacity for one checkpoint, but not for two.
    let script = r#"mount -t tmpfs -o size=2m tmpfs "$PWD" && cd "$PWD" && "$@" --steps 5 >/dev/null &&
        ! "$@" --steps 9 2>&1 && ls && "$@" --steps 5 --json"#;
    let heat = create_job(Mode::Processes, 3, "heat --size 400x400 --checkpoint .");
    let output =
        assert_success(wrap_command(&["unshare", "-Urm", "sh", "-c", script, "-"], &heat).current_dir(&directory));
    assert!(
        output.contains("cannot write ./checkpoint.farside: No space left")
            && !output.contains("partial")
            && output.contains(r#""resumed_from":5"#),
        "{output}"
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_rank_without_the_shared_filesystem_does_its_io_through_other_ranks() {
    let directory = tempfile::tempdir().unwrap();
    // Rank 1 sees different files at the same paths.
    let script = r#"[ "$PMI_RANK" != 1 ] || { mount -t tmpfs tmpfs "$PWD" && cd "$PWD" &&
        truncate -s 9M checkpoint.farside checkpoint.farside.farside-partial; }; exec "$@""#;
    let run_heat = |steps| {
        let mut command = crate::create_launcher("-n 3 --transport tcp unshare -Urm sh -c");
        command.args([script, "-"]).arg(crate::find_binary("heat")).current_dir(&directory);
        get_json_report(command.args(["--size", "1024x1024", "--checkpoint", ".", "--steps", steps]))
    };
    run_heat("60");
    let resumed = run_heat("100");
    assert!(resumed["resumed_from"] == 60 && resumed["checksum"] == "b876534f5a353fee", "{resumed}");
}

/// Backward compatibility: never regenerate this fixture.
#[test]
fn format_2_checkpoints_load() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_owned();
    std::fs::write(path.join("checkpoint.farside"), include_bytes!("../fixtures/format-2.farside")).unwrap();
    farside::run(1, move |rank| {
        let mut grid = farside::Grid::<u8, 2>::builder([2, 3]).halo([1, 2]).build(rank)?;
        let pairs = farside::shared!(rank, [Pair; 1])?;
        let saved = farside::store::Checkpoints::open(rank, &path, "a fixture")?.latest::<State>(rank)?.unwrap();
        saved.load(rank, &[("grid", &grid), ("pairs", &pairs)])?;
        assert_eq!((saved.step, saved.state), (43, State { time: 0.25, seed: None }));
        assert_eq!(pairs.at(0).get(), Pair { weight: 1.5, ends: [2, -2] });
        grid.local(rank, |tile| assert!(tile.with_halo().iter().copied().eq(1..=28)));
        Ok(())
    })
    .unwrap();
}
