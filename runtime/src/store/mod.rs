//! Parallel file I/O: arrays and grids as NumPy `.npy` files, and checkpoints.
//!
//! Start with [`Grid::save`](crate::Grid::save), [`SharedArray::load`](crate::SharedArray::load) and [`Checkpoints`].
//! Every call returns the same result on all ranks.

// `npy` and `checkpoint` implement the two file formats. They access arrays through `stored`, `array_contents` and
// `chunk_layout`, and files through `output`, `file_writer` and `file_reader`. `io_assignment` divides the I/O among
// the ranks, and `file_owner` checks that a handle is used by the rank that opened it.
mod array_contents;
mod checkpoint;
mod chunk_layout;
mod errors;
mod file_owner;
mod file_reader;
mod file_writer;
mod io_assignment;
mod npy;
mod output;
mod stored;

pub use checkpoint::{Checkpoints, Saved};
pub use npy::shape;
pub use output::Output;
pub use stored::Stored;
