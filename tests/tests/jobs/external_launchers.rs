//! Jobs started by MPICH, Open MPI, Slurm or a custom bootstrap, and `farside run --hosts`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::{assert_failure, assert_success, create_launcher, find_binary, wrap_command};

/// Prefixes `arguments` so that they run in a new network namespace, where a launcher can reach only loopback.
pub fn isolate_network<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [&["unshare", "--net", "--map-root-user", "sh", "-c", r#"ip link set lo up && exec "$@""#, "-"], arguments].concat()
}

/// Checks that `launcher`, which starts 3 processes, runs them as one job on each transport, and that the cause of a
/// failure is printed in each of `failure_run_count` runs.
fn check_launcher(launcher: &[&str], failure_run_count: usize) {
    let create_command = |arguments: &[&str]| {
        let mut command = wrap_command(launcher, Command::new(find_binary(arguments[0])).args(&arguments[1..]));
        command.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        command
    };
    for transport in ["shm", "tcp"] {
        let output = assert_success(
            create_command(&["heat", "--size", "64x64", "--steps", "10"]).env("FARSIDE_TRANSPORT", transport),
        );
        assert!(output.contains("3 ranks") && output.contains("6807586483d8de79"), "{output}");
    }
    for _ in 0..failure_run_count {
        let output = create_command(&["workloads", "error"]).output().unwrap();
        let reports_cause = crate::decode_utf8(&output.stderr).contains("rank 2 failed: injected failure");
        assert!(!output.status.success() && reports_cause, "{output:?}");
    }
}

#[test]
#[ignore = "needs MPICH's mpiexec.hydra"]
fn jobs_run_under_mpich() {
    // Hydra's abort races with the error message, so the failure is repeated.
    check_launcher(&isolate_network(&["mpiexec.hydra", "-n", "3"]), 60);
}

#[test]
#[ignore = "needs Open MPI's mpirun.openmpi"]
fn jobs_run_under_open_mpi() {
    check_launcher(&isolate_network(&["mpirun.openmpi", "--oversubscribe", "-n", "3"]), 1);
}

#[test]
#[ignore = "needs Slurm, and root"]
fn jobs_run_under_slurm() {
    let slurm = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-slurm");
    check_launcher(&[slurm, "srun", "--mpi=pmi2", "-n", "3"], 1);
    check_launcher(&[slurm, "srun", "--mpi=pmix", "-n", "3"], 1);
    let output =
        wrap_command(&[slurm, "srun", "--mpi=none", "-n", "2"], Command::new(find_binary("workloads")).arg("idle"))
            .output()
            .unwrap();
    assert!(
        !output.status.success() && crate::decode_utf8(&output.stderr).contains("Use `srun --mpi=pmi2`"),
        "{output:?}"
    );
}

#[test]
#[ignore = "needs MPICH and Open MPI"]
fn a_rank_that_never_joins_aborts_the_job() {
    let hanging_script = r#"[ "${PMI_RANK:-$PMIX_RANK}" = 1 ] && exec sleep 60; exec "$0" idle"#;
    let launchers = [
        (&["mpiexec.hydra"][..], "a rank that this launcher cannot identify did not join"),
        (
            &["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"],
            "rank 1 did not join the job within 1 s of rank",
        ),
    ];
    for (launcher, expected) in launchers {
        let mut command = Command::new("sh");
        command.args(["-c", hanging_script]).arg(find_binary("workloads")).env("FARSIDE_TIMEOUT", "1");
        let output = wrap_command(&isolate_network(&[launcher, &["-n", "3"]].concat()), &command).output().unwrap();
        assert!(!output.status.success() && crate::decode_utf8(&output.stderr).contains(expected), "{output:?}");
    }
}

#[test]
#[ignore = "needs MPICH, Open MPI, Slurm, and root"]
fn the_hosts_option_works_with_each_external_launcher() {
    let mut heat = create_launcher("-n 4 --threads 2 --transport tcp --hosts localhost");
    heat.arg(find_binary("heat")).args(["--size", "64x64", "--steps", "10"]);
    heat.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    let check_heat_job = |wrapper: &[&str]| {
        let output = assert_success(&mut wrap_command(wrapper, &heat));
        assert!(output.contains("4 ranks") && output.contains("6807586483d8de79"), "{wrapper:?}: {output}");
    };
    for launcher_path in ["/usr/bin/mpiexec.hydra", "/usr/bin/mpirun.openmpi"] {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/usr/bin/hydra_pmi_proxy", directory.path().join("hydra_pmi_proxy")).unwrap();
        for name in ["mpirun", "mpiexec"] {
            std::os::unix::fs::symlink(launcher_path, directory.path().join(name)).unwrap();
        }
        check_heat_job(&isolate_network(&["env", &format!("PATH={}:/usr/bin", directory.path().display())]));
    }
    check_heat_job(&[concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-slurm"), "salloc", "--quiet", "-n", "4"]);
}

#[test]
fn the_hosts_option_is_forwarded_to_the_installed_launcher() {
    let directory = tempfile::tempdir().unwrap();
    let create_command = || {
        let mut command = create_launcher("-n 6 --threads 2 --hosts a,b");
        command.args(["./app", "two words; $x"]).env("PATH", directory.path()).env("SLURM_JOB_ID", "1");
        command
    };
    assert_failure(&mut create_command(), "Install Open MPI or MPICH");
    for (name, expected) in [("mpiexec", "-hosts|a,b"), ("mpirun", "--host|a,b"), ("srun", "--nodelist|a,b")] {
        let path = directory.path().join(name);
        std::fs::write(&path, "#!/bin/sh\nprintf '%s|' 'Open MPI' \"$FARSIDE_RANKS\" \"$@\"\n").unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
        let output = assert_success(&mut create_command());
        assert!(
            output.starts_with("Open MPI|6|") && output.ends_with(&format!("{expected}|-n|3|./app|two words; $x|")),
            "{output}"
        );
    }
}

#[test]
fn a_program_with_a_custom_bootstrap_joins() {
    for transport in ["shm", "tcp"] {
        let directory = tempfile::tempdir().unwrap();
        let spawn_rank = |rank: usize| {
            Command::new(find_binary("custom_bootstrap"))
                .args([rank.to_string(), "3".into()])
                .env("FARSIDE_TRANSPORT", transport)
                .current_dir(&directory)
                .spawn()
        };
        for process in [0, 1, 2].map(spawn_rank) {
            assert!(process.unwrap().wait().unwrap().success());
        }
    }
}
