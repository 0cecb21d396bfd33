//! NumPy's `.npy` format: a header with the array's element type and shape, followed by its elements.
//!
//! `save_load` has the public calls. `array` describes one array at an offset in a file, `parallel_io` writes it and
//! computes its checksum, and `loader` reads it. `header` and `dtype` handle the header's syntax and element types, and
//! `convert` converts elements whose type in the file differs from their type in memory.

mod array;
mod convert;
mod dtype;
mod header;
mod loader;
mod parallel_io;
mod save_load;

pub use array::NpyArray;
pub use dtype::Dtype;
pub use save_load::shape;
