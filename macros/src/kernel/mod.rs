//! `kernel!`, `#[kernel_fn]` and `#[derive(KernelValue)]`.
//!
//! One pass translates each expression into two forms: Rust code that the compiler can vectorise, and a syntax tree as
//! static data. The runtime's `kernel` module has the items that both refer to.
//!
//! - `closure`, `helper` and `derive_value` are the three macros.
//! - `translator` holds the state of the pass.
//! - `expressions`, `operators`, `control_flow`, `calls`, `iterators`, `patterns` and `assertions` translate one part
//!   of the language each, and reject what it lacks.
//! - `desugar` rewrites some constructs in terms of others, so that the tree needs fewer kinds of node.

mod assertions;
mod calls;
mod closure;
mod control_flow;
mod derive_value;
mod desugar;
mod expressions;
mod helper;
mod iterators;
mod operators;
mod patterns;
mod translator;

pub use closure::expand_kernel;
pub use derive_value::expand_derive;
pub use helper::expand_attribute;
