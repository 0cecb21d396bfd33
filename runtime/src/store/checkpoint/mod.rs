//! Checkpoints. Each is a single file, so that one rename replaces it. `docs/files.md` defines the format.
//!
//! `checkpoints` opens a directory and saves checkpoints in it, and `saved` loads one. `discovery` finds the existing
//! checkpoint, `format` and `state` encode its header, `named_arrays` validates the arrays that a caller passes, and
//! `directory_lock` excludes other jobs.

mod checkpoints;
mod directory_lock;
mod discovery;
mod format;
mod named_arrays;
mod saved;
mod state;

pub use checkpoints::Checkpoints;
pub use saved::Saved;
