//! Conformance tests: the behaviour that every transport and device must provide.
//!
//! `scripts/test` runs them with ranks as threads, as processes and mixed, and runs the ignored GPU tests against the
//! mock CUDA driver. `scripts/gpu-check` runs those on a real GPU.

#![allow(clippy::single_range_in_vec_init)] // a 1-D region is an array of one range

/// Expands each function to two tests: `<name>::host` and the ignored `<name>::gpu`.
macro_rules! on_each_device {
    ($(#[ranks = $ranks:literal] fn $name:ident($rank:ident, $device:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run_test($rank: &farside::Rank, $device: farside::Device) -> farside::Result<()> {
                $body
                Ok(())
            }

            #[farside::test(ranks = $ranks)]
            fn host(rank: &farside::Rank) -> farside::Result<()> {
                run_test(rank, farside::Device::Host)
            }

            #[farside::test(ranks = $ranks)]
            #[ignore = "needs a CUDA driver"]
            fn gpu(rank: &farside::Rank) -> farside::Result<()> {
                run_test(rank, farside::Device::Gpu)
            }
        }
    )*};
}

mod arrays;
mod atomics;
mod boundaries;
mod calls;
mod collectives;
mod exchanges;
mod files;
mod gpu;
mod grids;
mod indexed;
mod kernel_language;
mod kernel_sweeps;
mod kernels;
mod links;
mod locks;
mod memory;
mod ordering;
mod overlap;
mod plans;
mod pointers;
mod registered;
mod serde_types;
mod serving;
mod streams;
mod sweeps;
mod teams;
mod whole;

fn is_network_transport() -> bool {
    std::env::var("FARSIDE_TRANSPORT").is_ok_and(|transport| ["tcp", "rdma"].contains(&&*transport))
}

fn is_emulated() -> bool {
    std::env::var_os("EMULATED").is_some()
}

/// Returns `count`, or a fifth of it on an emulated machine.
fn scale_for_emulation(count: usize) -> usize {
    if is_emulated() { count.div_ceil(5) } else { count }
}

/// Asserts that `call` panics, and returns the panic message.
#[track_caller]
fn catch_panic_message<R>(call: impl FnOnce() -> R) -> String {
    let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).err().expect("expected a panic");
    match payload.downcast_ref::<&str>() {
        Some(message) => message.to_string(),
        None => payload.downcast_ref::<String>().unwrap().clone(),
    }
}
