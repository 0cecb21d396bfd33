//! Resource usage and limits: descriptors, mappings, memory, idle CPU time and a missing GPU.

use crate::{Mode, assert_failure, assert_success, create_job, wrap_command};

#[test]
fn the_array_count_can_exceed_the_descriptor_and_mapping_limits() {
    assert_success(&mut wrap_command(
        &["sh", "-c", r#"ulimit -n 256 && exec "$@""#, "-"],
        &create_job(Mode::Processes, 2, "workloads many-arrays"),
    ));
}

#[test]
#[ignore = "needs 5 GiB of memory, and user namespaces"]
fn arrays_over_4_gib_need_no_space_in_dev_shm() {
    let small_shm = r#"mount -t tmpfs -o size=64m tmpfs /dev/shm && "$@" && ls -A /dev/shm"#;
    let mut command = wrap_command(
        &["unshare", "--mount", "--map-root-user", "sh", "-c", small_shm, "-"],
        &create_job(Mode::Processes, 2, "workloads large-arrays"),
    );
    assert_eq!(assert_success(&mut command), "");
}

#[test]
#[ignore = "needs 1 GiB of memory"]
fn a_hundred_million_updates_use_bounded_memory() {
    let peak_growth_kib = assert_success(&mut create_job(Mode::Tcp, 2, "workloads updates"));
    assert!(
        peak_growth_kib.lines().filter(|kib| kib.parse::<u64>().unwrap() < 12 << 10).count() == 2,
        "{peak_growth_kib}"
    );
}

#[test]
fn exceeding_a_ulimit_is_an_error_instead_of_a_signal() {
    for (limit, expected) in [("-v 3000000", "`ulimit -v`"), ("-f 100000", "`ulimit -f`")] {
        let script = format!(r#"ulimit {limit} && exec "$@""#);
        assert_failure(
            &mut wrap_command(&["sh", "-c", &script, "-"], &create_job(Mode::Processes, 2, "heat --size 20000x20000")),
            expected,
        );
    }
}

#[test]
fn dropping_arrays_frees_their_memory() {
    for mode in [Mode::Threads, Mode::Processes, Mode::Mixed] {
        assert_success(&mut create_job(mode, 3, "workloads allocate-and-free"));
    }
}

#[test]
fn a_rank_sleeps_during_a_long_wait() {
    for (mode, rank_count) in [(Mode::Threads, 2), (Mode::Processes, 2), (Mode::Mixed, 9), (Mode::Tcp, 2)] {
        assert_success(&mut wrap_command(&["timeout", "60"], &create_job(mode, rank_count, "workloads idle")));
    }
}

#[test]
fn host_memory_works_without_a_gpu() {
    // If a driver is installed, hiding its devices is the closest approximation to having no GPU.
    let output = assert_success(
        create_job(Mode::Processes, 2, "workloads missing-gpu")
            .env_remove("LD_LIBRARY_PATH")
            .env("CUDA_VISIBLE_DEVICES", ""),
    );
    let has_driver = assert_success(std::process::Command::new("/sbin/ldconfig").arg("-p")).contains("libcuda.so");
    let expected = if has_driver {
        "Gpu: cannot start CUDA"
    } else {
        "Gpu: GPU memory needs the CUDA driver library, libcuda.so.1"
    };
    assert_eq!(output.matches(expected).count(), 2, "{output}");
}
