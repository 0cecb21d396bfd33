//! A kernel's failures panic with the cell's position and the step.

use farside::{Radius, Sweep, kernel};

use super::*;

/// Runs a job whose kernel fails in the way that `failure_kind` selects, and returns the job's error message.
fn run_failing_job(device: Device, failure_kind: u32) -> Option<String> {
    let outcome = farside::run(2, move |rank| {
        let table = vec![1, 2, 3];
        let mut grid = Grid::<i32, 2>::builder([6, 9]).device(device).build(rank)?;
        let stencil = kernel!(|point, u: farside::Near<i32, 2, Radius<1>>| {
            let is_target = point.position() == [4, 2] && point.step() == 3;
            let value = u[[0, 0]] + is_target as i32;
            let mut array = [0; 2];
            match failure_kind {
                0 => assert!(value == 0, "the value is not zero"),
                1 if is_target => panic!("the target was reached"),
                2 => return table[3 * value as usize] - 1,
                3 => array[2 * value as usize] = 0,
                4 => return u[[0, 2 * value as isize]],
                5 => return 0 / (1 - value),
                6 => return i32::MIN % (1 - 2 * value),
                7 => return 0.clamp(value, 0),
                _ => assert_ne!(value, 2),
            }
            array[0]
        });
        Sweep::new(1..6, Radius::<1>).run(rank, &mut grid, stencil)
    });
    outcome.err().map(|error| error.to_string())
}

fn check_failures(device: Device) {
    let messages = [
        "the value is not zero",
        "the target was reached",
        "index out of bounds",
        "index out of bounds",
        "beyond the sweep's radius",
        "by zero",
        "minimum value by -1",
        "`clamp`",
    ];
    for (failure_kind, message) in messages.into_iter().enumerate() {
        let error = run_failing_job(device, failure_kind as u32).expect(message);
        assert!(error.contains("at cell [4, 2] in step 3") && error.contains(message), "{error}");
        // On the host, the panic itself has the location.
        assert!(device == Device::Host || error.contains("failures.rs:"), "{error}");
    }
    assert_eq!(run_failing_job(device, messages.len() as u32), None);
}

#[test]
fn a_failure_on_the_host_names_the_cell() {
    check_failures(Device::Host);
}

#[test]
#[ignore = "needs a CUDA driver"]
fn a_failure_on_the_gpu_names_the_cell() {
    check_failures(Device::Gpu);
}
