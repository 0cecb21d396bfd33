//! Tests that `--help` works for every app.

use std::process::Command;

#[test]
fn help_lists_the_options() {
    for (app, option) in [
        (env!("CARGO_BIN_EXE_heat"), "--size"),
        (env!("CARGO_BIN_EXE_cavity"), "--reynolds"),
        (env!("CARGO_BIN_EXE_stencils"), "vortex"),
        (env!("CARGO_BIN_EXE_kv"), "--workload"),
        (env!("CARGO_BIN_EXE_bench"), "put_8"),
    ] {
        let output = Command::new(app).arg("--help").output().unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(option));
    }
}
