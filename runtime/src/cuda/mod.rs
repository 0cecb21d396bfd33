//! Access to the global address space from CUDA streams and from inside kernels, alongside your own [`cudarc`] code.
//!
//! [`Rank::on_stream`](crate::Rank::on_stream) opens a [`Scope`], which enqueues transfers, signals, barriers and halo
//! exchanges on your stream, and converts arrays to kernel arguments. A [`Program`] compiles your kernels together with
//! the header that uses those arguments.

// Streams: `on_stream` opens a `scope`, whose operations `enqueue` implements. `stream_state` persists between scopes.
// Kernels: `program` compiles them after farside.cuh and the `declarations` of shared types. `kernel_launch` builds
// their `arguments`.
// What the GPU cannot do itself goes through the `ring` to a `proxy` thread. `request_batch` executes those requests,
// each on a `kernel_array`.
// `buffers` lets cudarc's buffers be operands of transfers outside a scope.
mod arguments;
mod buffers;
mod declarations;
mod enqueue;
mod kernel_array;
mod kernel_launch;
mod on_stream;
mod program;
mod proxy;
mod request_batch;
mod ring;
mod scope;
mod stream_state;

pub use arguments::{ArrayArgument, TileArgument};
pub use cudarc;
pub use program::Program;
pub use proxy::WarpCounts;
pub use scope::Scope;
pub(crate) use stream_state::release_stream_states;
