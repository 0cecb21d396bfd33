//! The `run_cavity` app matches published results, and is bitwise reproducible across modes and rank counts.

use std::process::Command;

use farside::ndarray::Array3;
use serde_json::Value;

use crate::{MODES, Mode, assert_failure, create_job, find_binary, get_json_report};

/// Heights, and u there at Re = 100, 400 and 1,000, from Table I of Ghia, Ghia and Shin (1982).
const REFERENCE_VELOCITIES: [(f64, [f64; 3]); 11] = [
    (0.0547, [-0.03717, -0.08186, -0.18109]),
    (0.1016, [-0.06434, -0.14612, -0.29730]),
    (0.1719, [-0.10150, -0.24299, -0.38289]),
    (0.2813, [-0.15662, -0.32726, -0.27805]),
    (0.4531, [-0.21090, -0.17119, -0.10648]),
    (0.5, [-0.20581, -0.11477, -0.06080]),
    (0.6172, [-0.13641, 0.02135, 0.05702]),
    (0.7344, [0.00332, 0.16256, 0.18719]),
    (0.8516, [0.23151, 0.29093, 0.33304]),
    (0.9531, [0.68717, 0.55892, 0.46604]),
    (0.9766, [0.84123, 0.75837, 0.65928]),
];

fn run_cavity(mode: Mode, rank_count: usize, arguments: &str) -> Value {
    get_json_report(&mut create_job(mode, rank_count, &format!("cavity {arguments}")))
}

fn interpolate_velocity(report: &Value, height: f64) -> f64 {
    let centerline: Vec<[f64; 2]> = serde_json::from_value(report["centerline"].clone()).unwrap();
    let upper_index = centerline.iter().position(|point| point[0] > height).unwrap();
    let [lower_height, lower_velocity] = centerline[upper_index - 1];
    let [upper_height, upper_velocity] = centerline[upper_index];
    lower_velocity + (upper_velocity - lower_velocity) * (height - lower_height) / (upper_height - lower_height)
}

#[track_caller]
fn assert_matches_reference(report: &Value, column: usize) {
    let max_error = REFERENCE_VELOCITIES
        .map(|(y, u)| (interpolate_velocity(report, y) - u[column]).abs())
        .into_iter()
        .fold(0.0, f64::max);
    assert!(report["steady"] == true && max_error < 0.01, "maximum error {max_error}: {report}");
}

#[test]
fn a_small_odd_lattice_converges_to_the_reference_centerline() {
    assert_matches_reference(&run_cavity(Mode::Threads, 2, "--size 31 --reynolds 100"), 0);
}

#[test]
#[ignore = "needs `cargo build --release`"]
fn centerlines_match_the_reference_when_optimised() {
    let run_release_cavity =
        |arguments: &str| get_json_report(Command::new(find_binary("../release/cavity")).args(arguments.split(' ')));
    for (column, reynolds) in [100, 400, 1000].into_iter().enumerate() {
        assert_matches_reference(&run_release_cavity(&format!("--size 128 --reynolds {reynolds}")), column);
    }
    // In the Stokes limit, the minimum of u is -0.2078, at a height of 0.536.
    for reynolds in ["0.01", "1"] {
        let report = run_release_cavity(&format!("--size 64 --reynolds {reynolds}"));
        assert!((interpolate_velocity(&report, 0.536) + 0.2078).abs() < 0.002, "{report}");
    }
}

fn assert_matches_single_rank(arguments: &str, runs: impl IntoIterator<Item = (Mode, usize, &'static str)>) {
    let extract_results =
        |report: Value| ["checksum", "steps", "residual", "centerline"].map(|key| report[key].clone());
    let expected = extract_results(run_cavity(Mode::Threads, 1, &format!("{arguments} --fuse 1")));
    for (mode, rank_count, options) in runs {
        assert_eq!(
            extract_results(run_cavity(mode, rank_count, &format!("{arguments} {options}"))),
            expected,
            "{rank_count} as {mode:?}, {options}"
        );
    }
}

#[test]
fn step_count_and_results_are_identical_in_every_mode() {
    let create_runs = || MODES.into_iter().flat_map(|mode| [(mode, 2, "--device cpu"), (mode, 7, "--fuse 3")]);
    assert_matches_single_rank("--size 61 --steps 45", create_runs());
    assert_matches_single_rank("--size 2 --reynolds 1 --steps 9", create_runs());
    assert_matches_single_rank("--size 12 --reynolds 10", [(Mode::Tcp, 3, "--fuse 64")]);
}

#[test]
#[ignore = "needs a CUDA driver"]
fn results_are_identical_on_a_gpu() {
    let runs = [(Mode::Threads, 1), (Mode::Processes, 3), (Mode::Tcp, 2)];
    assert_matches_single_rank(
        "--size 131 --steps 21",
        runs.map(|(mode, rank_count)| (mode, rank_count, "--device gpu --fuse 6")),
    );
}

#[test]
fn instability_and_invalid_arguments_are_reported() {
    let assert_cavity_error = |arguments: &str, expected| {
        assert_failure(&mut create_job(Mode::Mixed, 3, &format!("cavity {arguments}")), expected)
    };
    assert_cavity_error("--size 16 --reynolds 100000", "has become unstable by step 1000: 16 cells are too few");
    for reynolds in ["0", "-5", "NaN", "inf"] {
        assert_cavity_error(&format!("--reynolds {reynolds}"), "expected a number from");
    }
    assert_cavity_error("--output nowhere/u.npy", "cannot write nowhere/u.npy");
}

#[test]
fn npy_and_png_outputs_contain_the_velocity_field() {
    let directory = tempfile::tempdir().unwrap();
    let command_line = "cavity --size 21 --steps 300 --output u.npy --png flow.png";
    let report = get_json_report(create_job(Mode::Tcp, 3, command_line).current_dir(&directory));
    let field: Array3<f64> = ndarray_npy::read_npy(directory.path().join("u.npy")).unwrap();
    assert!(
        field.dim() == (21, 21, 2) && (field[[18, 10, 0]] - interpolate_velocity(&report, 18.5 / 21.0)).abs() < 1e-12
    );
    assert!(
        field[[18, 1, 1]] > 0.05 && field[[18, 19, 1]] < -0.05,
        "expected upward flow on the left and downward flow on the right"
    );

    let file = std::io::BufReader::new(std::fs::File::open(directory.path().join("flow.png")).unwrap());
    let mut pixels = vec![0; 768 * 768];
    png::Decoder::new(file).read_info().unwrap().next_frame(&mut pixels).unwrap();
    assert!(pixels[384] > 200 && pixels[767 * 768 + 384] < 100, "expected the moving lid in the top row");
}
