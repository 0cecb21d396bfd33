//! The `stencils` app agrees with Devito and lbmpy.

use crate::{MODES, Mode, assert_success, create_job};

/// Arguments, and the energy that `peers/solvers.py` computes for them.
const ENERGIES: [(&str, f64); 2] = [("wave 32 20", 5094.690), ("vortex 32 20", 16.542_856_33)];

fn assert_energies(mode: Mode, rank_count: usize, options: &str) {
    for (arguments, expected) in ENERGIES {
        let command_line = format!("stencils {arguments} {options}");
        let output = assert_success(&mut create_job(mode, rank_count, &command_line));
        let energy = serde_json::from_str::<serde_json::Value>(&output).unwrap()["energy"].as_f64().unwrap();
        assert!((energy / expected - 1.0).abs() < 1e-6, "{command_line} on {rank_count} ranks as {mode:?}: {energy}");
    }
}

#[test]
fn energies_match_the_peers() {
    assert_energies(Mode::Threads, 1, "--device cpu");
    for (mode, options) in MODES.into_iter().zip(["--fuse 1", "--fuse 2", "--fuse 3", "--device cpu"]) {
        assert_energies(mode, 4, options);
    }
}

#[test]
#[ignore = "needs a CUDA driver"]
fn energies_match_on_a_gpu() {
    assert_energies(Mode::Threads, 2, "--device gpu");
}
