//! Typed views of segments: shared arrays, and access to their elements.
//!
//! - Allocations: `segment` is addressed by rank and offset, and `shared_array` by a global index that a `Layout`
//!   maps to a rank. `scalar`, `pool` and `registered` are built on those two.
//! - References: `element` for one value, `signal` for one counter, `slice` for a strided range, and `pointer` for an
//!   index that shared memory can hold.
//! - One-sided transfers: `buffer` defines their operands, `iter` reads a slice in chunks, `overlap` starts
//!   non-blocking transfers, and `indexed` gathers and scatters by index lists.
//! - Collectives: `reduce` over a whole array, and `buffer_collectives` over a local buffer on each rank.
//!
//! The unchecked accesses are behind the safe types of `crate::segment` and `crate::rma`.
//!
//! A segment is memory that a team allocates collectively, of which each rank owns one part.

mod buffer;
mod buffer_collectives;
pub(crate) mod element;
mod indexed;
mod iter;
mod overlap;
mod pointer;
mod pool;
mod reduce;
mod registered;
mod scalar;
pub(crate) mod segment;
pub(crate) mod shared_array;
mod signal;
mod slice;

pub use buffer::{Destination, Source};
pub(crate) use buffer::{DestinationBuffer, SourceBuffer, impl_buffer_trait};
pub use element::{Element, Shared};
pub(crate) use indexed::FetchBatch;
pub use indexed::collective_scatter::CollectiveScatter;
pub use indexed::patterns::Patterns;
pub use iter::Iter;
pub use overlap::{Pending, Transfers, overlap};
pub use pointer::Pointer;
pub use pool::Pool;
pub(crate) use reduce::{LocalPart, whole_reductions};
pub(crate) use registered::OwnedBuffer;
pub use registered::{Registered, Registrable, RegistrationError};
pub use scalar::Scalar;
pub use segment::Segment;
pub use shared_array::SharedArray;
pub use signal::Signal;
pub use slice::Slice;

pub use crate::types::distribution::Layout;
