//! The output files of one process, which are validated before a run and replaced atomically.
//!
//! `output_target` validates a path and writes to it, through a `partial_file` for a regular file. `blocking_writer`
//! handles inherited descriptors, and `path` resolves symbolic links.

mod blocking_writer;
mod output_target;
mod partial_file;
mod path;

pub use blocking_writer::BlockingWriter;
pub use output_target::OutputTarget;
pub use partial_file::{PartialFile, sync_directory};
pub use path::{find_metadata, resolve_path};
