//! The functions that a kernel's closure calls on the CPU, in place of Rust's operators, indexing and iterators.
//!
//! The compiler vectorises a loop over cells only if its body has no inner loop, no call and no panic. So everything
//! here is inlined, `unroll` expands loops, and `context` defers failures. As nothing panics, a kernel can evaluate
//! both branches of a condition, and then needs no masked loads.

pub mod arithmetic;
pub mod capture;
pub mod context;
pub mod equality;
pub mod indexing;
pub mod sequence;
pub mod unroll;
