//! Translates a kernel's graph to CUDA C++.
//!
//! - `printer` prints the nodes, as calls of the functions in `prelude.cu` where C++ differs from Rust.
//! - `parameters` lays out the captures and the tables, which are not part of the source.

mod parameters;
mod printer;

use super::graph::{Graph, GridRead};
use super::syntax::SourceLocation;

/// The definitions that must precede a [`CudaStencil::function_body`].
pub const CUDA_PRELUDE: &str = include_str!("prelude.cu");

/// The CUDA form of a kernel.
pub struct CudaStencil {
    /// The body of a device function `int (const Cell& cell, const u64* parameters)`. It writes the cell's next values
    /// and returns -1, or else returns an index into `failures`. The caller defines `Cell`, with these members:
    ///
    /// - `T read<T>(grid, offset_0, offset_1, offset_2, byte_offset)`, where the offsets are along the user's axes;
    /// - `void write<T>(field, byte_offset, value)`;
    /// - `u64 get_position(axis)` and `u64 get_step()`.
    pub function_body: String,
    /// What the function expects at `parameters`. It reads nothing beyond these words.
    pub parameters: Vec<u64>,
    /// The message and the location of each way in which the kernel can panic.
    pub failures: Vec<(&'static str, SourceLocation)>,
    /// The function reads only these cells, writes only to `field_count` fields, and accesses `cell_bytes` of a cell.
    pub reads: Vec<GridRead>,
    pub field_count: usize,
    pub cell_bytes: usize,
}

impl CudaStencil {
    /// Copies the present values of the captures, and the tables that the graph indexes.
    pub fn from_graph(graph: &Graph) -> Self {
        Self {
            function_body: printer::print_function_body(graph),
            parameters: parameters::collect_parameters(graph),
            failures: graph.failures.iter().map(|failure| (failure.message, failure.location)).collect(),
            reads: graph.list_reads(),
            field_count: graph.outputs.len(),
            cell_bytes: graph.component_types.iter().map(|component| component.get_size_bytes()).sum(),
        }
    }
}
