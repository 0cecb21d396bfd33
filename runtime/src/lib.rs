//! A partitioned global address space for Rust.
//!
//! A job's *ranks*, as threads and processes on any machines, run the same program. They allocate arrays and grids
//! together, in host or GPU memory, and then read and write each other's partitions *one-sidedly*: the owner
//! does not participate. Each call is documented as *collective* (every rank makes it), *one-sided* or *local*.
//!
//! ```
//! use farside::{Rank, shared};
//!
//! #[farside::main]
//! fn main(rank: &Rank) -> farside::Result<()> {
//!     let squares = shared!(rank, [usize; rank.count()])?;
//!     let next = (rank.id() + 1) % rank.count();
//!     squares.at(next).put(next * next);
//!     rank.barrier();
//!     assert_eq!(squares.at(rank.id()).get(), rank.id() * rank.id());
//!     Ok(())
//! }
//! ```
//!
//! Start with [`Rank`], [`shared!`], [`Element`] and [`Slice`]. See [`Grid`], [`Sweep`] and [`kernel!`] for
//! stencils, [`rpc`] for remote calls, and [`store`] for files.

// A type that users can obtain but not name has methods that are public but missing from the documentation.
#![warn(unnameable_types)]

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64", target_endian = "little")))]
compile_error!("farside needs 64-bit little-endian Linux with glibc");

// `#[derive(Shared)]` generates paths that start with `farside`, and is also used inside this crate.
extern crate self as farside;

mod array;
mod bootstrap;
mod collective;
pub mod cuda;
mod device;
mod diagnostics;
mod error;
mod grid;
mod job;
#[doc(hidden)]
mod kernel;
#[doc(hidden)]
pub mod launch;
mod memory;
mod rank;
mod rma;
pub mod rpc;
mod segment;
mod start;
pub mod store;
mod sync;
mod testing;
mod transport;
mod types;
mod util;

pub use array::Signal;
pub use array::{
    CollectiveScatter, Destination, Element, Iter, Layout, Patterns, Pending, Pointer, Pool, Registered, Registrable,
    RegistrationError, Scalar, Segment, Shared, SharedArray, Slice, Source, Transfers, overlap,
};
pub use error::{Error, ErrorKind, Result};
pub use farside_macros::{KernelValue, Shared, kernel, kernel_fn, main, service, shared, test};
pub use grid::{CudaCode, Grid, GridBuilder, HostCode, Ix, Near, Plan, Point, Radius, Reduction, Region, Sweep, Tile};
pub use kernel::value::KernelValue;
pub use memory::Device;
pub use ndarray;
pub use rank::Rank;
pub use rank::team::Team;
pub use rpc::Client;
pub use start::{Outcome, join, run, start};
pub use sync::lock::{Guard, Lock, Locks};
#[doc(hidden)]
pub use testing::run_test as __test;
pub use types::plain::{Integer, Number, Plain};
#[doc(hidden)]
pub use types::type_descriptor::TypeDescriptor as __TypeDescriptor;

/// The items that `kernel!` and its companion macros expand to.
#[doc(hidden)]
pub mod __kernel {
    pub use crate::kernel::description::{TypeSlot, call_out_of_line, describe_capture, describe_constant};
    pub use crate::kernel::host::arithmetic::*;
    pub use crate::kernel::host::capture::*;
    pub use crate::kernel::host::context::*;
    pub use crate::kernel::host::equality::*;
    pub use crate::kernel::host::indexing::*;
    pub use crate::kernel::host::sequence::*;
    pub use crate::kernel::host::unroll::*;
    pub use crate::kernel::syntax::*;
    pub use crate::kernel::value::{ExternalValue, ScalarType, ScalarValue};
}

/// Returns a proptest configuration with a fixed seed, so that every run tests the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

/// The manual's examples, compiled and run as tests.
#[cfg(doctest)]
mod manual {
    #![doc = include_str!("../../README.md")]
    #![doc = include_str!("../../docs/arrays.md")]
    #![doc = include_str!("../../docs/calls.md")]
    #![doc = include_str!("../../docs/collectives.md")]
    #![doc = include_str!("../../docs/files.md")]
    #![doc = include_str!("../../docs/gpu.md")]
    #![doc = include_str!("../../docs/irregular.md")]
    #![doc = include_str!("../../docs/grids.md")]
    #![doc = include_str!("../../docs/kernels.md")]
    #![doc = include_str!("../../docs/network.md")]
    #![doc = include_str!("../../docs/running.md")]
    #![doc = include_str!("../../docs/tutorial.md")]
}
