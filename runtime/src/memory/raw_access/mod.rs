//! The CPU's access to shared memory outside a phase. (A phase is a collective scope in which each rank has exclusive
//! access to its own part of an allocation, and uses it as an ordinary slice.)
//!
//! `atomic` accesses single values, and `copy` accesses contiguous and strided ranges of bytes.
//!
//! Safety rule `atomic-access`: other ranks may modify such memory at any time, so it is never accessed through a
//! plain reference. Scalars are accessed as atomics of their own width, and copies are opaque to the compiler. Together
//! with rule `plain-data`, this means that a race can tear a value but is never undefined behaviour.
//!
//! Every unsafe function here requires its addresses to be mapped, and aligned for `T` if it has that parameter.

mod atomic;
mod copy;

pub use atomic::{AtomicOp, as_atomic_counter, fetch_and_op, load, store};
pub use copy::{copy, copy_contiguous, copy_slice};
