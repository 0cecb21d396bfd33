//! Kernels: stencils in a subset of Rust, which the macros turn into both a CPU closure and a syntax tree.
//!
//! - `host` has the functions that the closure calls, which the compiler can inline, unroll and vectorise.
//! - `syntax` defines the tree, and `value` the constants and captured variables that it refers to.
//! - `description` is how a sweep obtains those from the closure.
//! - `graph` folds them into an expression graph, from which a sweep plans its exchanges and its buffers.
//! - `cuda` prints the graph as a device function.
//!
//! The graph decides which values are current, and never which accesses are memory-safe.

pub mod cuda;
pub mod description;
pub mod graph;
pub mod host;
pub mod syntax;
pub mod value;
