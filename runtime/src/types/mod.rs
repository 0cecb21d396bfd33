//! Descriptions of data that are independent of where it is stored and how it is transferred.
//!
//! - `plain` and `type_descriptor` define the element types of shared memory, and describe their layout.
//! - `transfer_shape` describes strided transfers, and `index_list` indexed ones.
//! - `distribution` maps the global indices of an array to owners and local indices.
//! - `affine_run` finds arithmetic progressions in lists of indices or values.
//! - `exact_sum` adds floats reproducibly.

pub mod affine_run;
pub mod distribution;
pub mod exact_sum;
pub mod index_list;
pub mod plain;
pub mod transfer_shape;
pub(crate) mod type_descriptor;
