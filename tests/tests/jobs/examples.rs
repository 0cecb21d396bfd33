//! The examples print the same results as serial programs, in every mode.

use crate::{MODES, assert_success, create_job};

#[test]
fn each_example_prints_the_expected_result() {
    for (example, expected) in [
        ("histogram", "1000000 samples; bin 25 has the most, 40000\n"),
        ("transpose", "row 7 of the transpose starts with [7, 1007, 2007]\n"),
        ("sparse", "the products add up to 192501.75; "),
        ("hash_table", "499 keys; 2 has Some(7) and 3 has None\n"),
        ("linked_list", "[0, 7, 11, 22, 33, 37, 48, 59, 70, 74, 85, 96]\n"),
        ("search", "the greatest depth is 14, and the depths add up to 1097962\n"),
        ("particles", "4096 particles, whose positions add up to 2048.328125\n"),
    ] {
        for (mode, rank_count) in MODES.into_iter().zip([1, 2, 5, 3]) {
            let output = assert_success(&mut create_job(mode, rank_count, &format!("examples/{example}")));
            assert!(output.starts_with(expected), "{example} as {mode:?}: {output}");
        }
    }
}
