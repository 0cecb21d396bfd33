//! Host memory: its allocation, and the CPU's access to it.
//!
//! - `arena`, `host` and `budget` allocate, map and limit the shared memory of a node.
//! - `raw_access` has the atomics and copies for memory that other ranks may access concurrently.
//! - `huge_page_vec` and `scratch` provide private buffers for results and temporaries.
//! - `byte_queue` buffers the data of network connections and remote calls.

pub mod arena;
pub mod budget;
pub mod byte_queue;
pub mod host;
pub mod huge_page_vec;
pub mod raw_access;
pub mod scratch;

use std::fmt;

/// The kind of memory that stores the elements of a segment, array or grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Device {
    /// The machine's main memory.
    #[default]
    Host,
    /// The memory of each rank's CUDA GPU.
    Gpu,
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Host => "host memory",
            Self::Gpu => "GPU memory",
        })
    }
}
