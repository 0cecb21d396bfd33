//! Safe primitives for accesses by index list. `array/indexed` combines them into gathers and scatters.
//!
//! A list is bounds-checked once. The types here carry that proof to the loops and requests, which check no element.
//!
//! - `checked_indices` checks the list, and defines the proofs for global indices and for one owner's offsets.
//! - `owner_runs` splits a uniform or affine run by owner. `owner_batch` buckets general indices by owner, using
//!   `owner_sorter`, and permutes their values and results.
//! - `index_target` issues every request, and `mapped` has the per-element loops for directly accessible memory.

mod checked_indices;
mod index_target;
mod mapped;
mod owner_batch;
mod owner_runs;
mod owner_sorter;

pub use checked_indices::{CheckedIndices, IndexSpace, OwnerOffsets};
pub use index_target::{IndexTarget, PendingGets, ResultBuffer};
pub use mapped::apply_index_list;
pub use owner_batch::{OwnerBatch, compute_batch_length};
pub use owner_runs::{ListOrderRun, OwnerRun, RunSplit};
pub use owner_sorter::OwnerSorter;
