//! GPU jobs: the example, the CUDA header, device assignment and route selection.

use std::process::Command;

use crate::heat::{CHECKSUMS, get_checksum};
use crate::{MODES, Mode, assert_failure, assert_success, create_job, create_launcher, find_binary};

#[test]
#[ignore = "needs a CUDA driver"]
fn the_histogram_example_runs_on_a_gpu() {
    for mode in MODES {
        assert_eq!(
            assert_success(&mut create_job(mode, 3, "examples/gpu_histogram")),
            "[300, 600, 0, 0, 600, 300, 600, 0, 0, 600]\n"
        );
    }
}

#[test]
#[ignore = "needs nvcc"]
fn the_header_compiles_under_nvcc_on_gpu_hardware() {
    let kernel = "__global__ void all(farside::Array<unsigned> a, farside::Array<farside::Signal> s, farside::Tile<float, 2> t) {
        a[a[0].fetch_max(1)].put_signal(a[1].get() + t(0, 1), s[0]);
        a.put_signal(farside::Block(), 0, a.local(), 2, s[1]);
        if (s[0].wait(1)) farside::flush(a);
    }";
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("all.cu"), farside::cuda::Program::new().header() + kernel).unwrap();
    assert_success(
        Command::new("nvcc")
            .args("-std=c++17 -arch=sm_80 -Werror=all-warnings -cubin all.cu".split(' '))
            .current_dir(&directory),
    );
}

#[test]
#[ignore = "needs the mock CUDA driver"]
fn ranks_are_assigned_visible_gpus_round_robin() {
    let run_with_three_gpus = |command: &mut Command| assert_success(command.env("MOCK_CUDA_DEVICE_COUNT", "3"));
    for mode in MODES {
        assert_eq!(run_with_three_gpus(&mut create_job(mode, 5, "workloads gpu-ordinals")), "[0, 1, 2, 0, 1]\n");
        assert_eq!(
            run_with_three_gpus(create_job(mode, 5, "workloads gpu-ordinals").env("CUDA_VISIBLE_DEVICES", "2,0")),
            "[0, 1, 0, 1, 0]\n"
        );
        assert_eq!(
            run_with_three_gpus(create_job(mode, 5, "workloads gpu-ordinals").env("FARSIDE_GPU", "2, 2,1")),
            "[2, 2, 1, 2, 2]\n"
        );
    }
    assert_failure(
        create_job(Mode::Mixed, 3, "workloads gpu-ordinals").env("FARSIDE_GPU", "0,1"),
        "FARSIDE_GPU has \"1\", but rank 1 sees GPUs 0 to 0",
    );
}

#[test]
#[ignore = "needs the mock CUDA driver"]
fn each_gpu_pair_uses_the_best_working_route() {
    let routes = [
        ("working", "peer access", "peer access"),
        ("none", "same process, GPU 1", "a Unix socket"),
        ("broken", "same process, GPU 1", "a Unix socket"),
    ];
    for (peer_access, intra_process_route, inter_process_route) in routes {
        let environment = [("MOCK_CUDA_DEVICE_COUNT", "2"), ("MOCK_CUDA_PEERS", peer_access)];
        let report = assert_success(create_job(Mode::Mixed, 4, "farside doctor").envs(environment));
        for (peer, route) in [(1, intra_process_route), (2, "CUDA IPC"), (3, inter_process_route)] {
            assert!(report.contains(&format!("rank 0 to {peer}, GPU memory: {route},")), "{peer_access}: {report}");
        }
        // Each process sees one GPU.
        let (problem, expected) = CHECKSUMS[1];
        let mut heat = create_launcher("-n 3");
        heat.args(["sh", "-c", r#"CUDA_VISIBLE_DEVICES=$((PMI_RANK % 2)) exec "$@""#, "-"]).arg(find_binary("heat"));
        assert_eq!(get_checksum(heat.args(problem.split(' ')).args(["--device", "gpu"]).envs(environment)), expected);
    }
}

#[test]
#[ignore = "needs the mock CUDA driver"]
fn registering_a_buffer_on_the_wrong_gpu_returns_the_buffer() {
    let output = assert_success(create_job(Mode::Threads, 2, "workloads wrong-gpu").env("MOCK_CUDA_DEVICE_COUNT", "2"));
    assert_eq!(output, "rank 1's buffer is on GPU 0, but `rank.gpu()` is 1: [4, 5]\n".repeat(2));
}
