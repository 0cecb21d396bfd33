//! The apps lose neither results nor inputs, whatever their output paths and descriptors refer to.

use std::path::Path;
use std::process::{Command, Stdio};

use farside::ndarray::Array2;

use crate::{
    MODES, Mode, assert_failure, assert_success, create_job, decode_utf8, wait_until, wrap_command, wrap_in_shell,
};

const ENDLESS_HEAT: &str = "heat --steps 1000000000000";

fn create_shell_job(directory: &Path, script: &str, mode: Mode, command_line: &str) -> Command {
    let mut command = wrap_in_shell(script, &create_job(mode, 2, command_line));
    command.current_dir(directory);
    command
}

fn read_shape(bytes: &[u8]) -> (usize, usize) {
    <Array2<f64> as ndarray_npy::ReadNpyExt>::read_npy(bytes).unwrap().dim()
}

#[test]
fn files_are_saved_when_the_report_cannot_be_printed() {
    for mode in [Mode::Threads, Mode::Processes] {
        for redirection in ["| head -0", ">/dev/full", "2>/dev/full >&2"] {
            for app in ["heat --size 256x256", "cavity --size 9 --steps 9"] {
                let directory = tempfile::tempdir().unwrap();
                let script = format!(r#""$@" {redirection}"#);
                let command_line = format!("{app} --output f.npy --png f.png");
                let output = create_shell_job(directory.path(), &script, mode, &command_line).output().unwrap();
                assert!(!decode_utf8(&output.stderr).contains("panicked"), "{output:?}");
                assert_eq!(output.status.success(), !redirection.contains("full"), "{output:?}");
                assert!(std::fs::read(directory.path().join("f.npy")).unwrap().starts_with(b"\x93NUMPY"));
                assert!(directory.path().join("f.png").exists());
            }
        }
    }
}

#[test]
fn an_input_is_not_overwritten_by_a_png_or_a_trace() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.npy");
    ndarray_npy::write_npy(&path, &Array2::<f64>::ones((4, 4))).unwrap();
    std::os::unix::fs::symlink("a.npy", directory.path().join("link")).unwrap();
    let original = std::fs::read(&path).unwrap();
    for (options, trace, expected) in [
        ("--png a.npy", "", "--init and --png are both"),
        ("--png link", "", "--init and --png are both"),
        ("--json", "a.npy", "the file exists and is not a trace"),
        ("--output new.npy", "./new.npy", "it is also the job's trace file"),
    ] {
        let mut command = create_job(Mode::Processes, 2, &format!("{ENDLESS_HEAT} --init a.npy {options}"));
        assert_failure(command.env("FARSIDE_TRACE", trace).current_dir(&directory), expected);
    }
    assert!(std::fs::read(&path).unwrap() == original && std::fs::read_dir(&directory).unwrap().count() == 2);
}

#[test]
fn an_inherited_descriptor_is_written_in_place() {
    for mode in MODES {
        let directory = tempfile::tempdir().unwrap();
        let script =
            r#"echo earlier >log; "$@" /dev/stdout >>log; "$@" /dev/stdout | cat >piped; "$@" /dev/fd/9 9>>log"#;
        assert_success(&mut create_shell_job(directory.path(), script, mode, "heat --size 300x200 --output"));
        let [log, piped] = ["log", "piped"].map(|name| std::fs::read(directory.path().join(name)).unwrap());
        assert_eq!(read_shape(&piped), (300, 200));
        assert!(log == [b"earlier\n", &piped[..], &piped].concat(), "{mode:?}");
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn an_unwritable_output_is_rejected_before_the_run() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"touch inner outer && mount --bind inner outer && mkdir -p small && mount -t tmpfs -o size=2m tmpfs small && exec "$@""#;
    for (options, expected) in [
        ("--size 9x9 --output outer", "cannot write outer: it is a mount point"),
        ("--size 600x600 --output small/f.npy", "cannot write small/f.npy: No space left"),
        ("--size 600x600 --checkpoint small", "No space left"),
        ("--size 400x400 --checkpoint small --output small/f.npy", "No space left"),
        ("--size 2000x2000 --png small/f.png", "No space left"),
    ] {
        let heat = create_job(Mode::Processes, 2, &format!("{ENDLESS_HEAT} {options}"));
        assert_failure(
            wrap_command(&["unshare", "-Urm", "sh", "-c", script, "-"], &heat).current_dir(&directory),
            expected,
        );
    }
}

#[test]
fn a_checkpoint_directory_is_locked_against_a_second_job() {
    let directory = tempfile::tempdir().unwrap();
    let create_heat_job = |mode| {
        let mut command = create_job(mode, 2, &format!("{ENDLESS_HEAT} --size 9x9 --checkpoint . --every 100000"));
        command.current_dir(&directory);
        command
    };
    let mut first_job = create_heat_job(Mode::Threads).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| directory.path().join("checkpoint.farside").exists());
    let assertion_result =
        std::panic::catch_unwind(|| assert_failure(&mut create_heat_job(Mode::Processes), "another job is using it"));
    first_job.kill().unwrap();
    first_job.wait().unwrap();
    assertion_result.unwrap();
}

#[test]
fn a_newer_checkpoint_on_another_ranks_disk_is_not_ignored() {
    // Each rank has its own working directory, which simulates a node-local disk.
    let directory = tempfile::tempdir().unwrap();
    let create_heat_job = |rank_directories: &str, steps: u32| {
        let script = format!(
            r#"set -- {rank_directories}; shift $PMI_RANK; mkdir -p $1; cd $1; exec "$0" --size 9x9 --checkpoint . --steps {steps}"#
        );
        let mut command = crate::create_launcher("-n 2 --transport tcp sh -c");
        command.arg(script).arg(crate::find_binary("heat")).current_dir(&directory);
        command
    };
    assert_success(&mut create_heat_job("a b", 20));
    assert_failure(&mut create_heat_job("b a", 30), "checkpoint.farside: rank 1 (");
    assert_success(&mut create_heat_job("b c", 10));
    assert_failure(&mut create_heat_job("b a", 30), "has a checkpoint of step 20 there, but rank 0");
    assert_success(&mut create_heat_job("a b", 30));
}
