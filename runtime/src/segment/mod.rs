//! Allocates, registers and frees segments, like `MPI_Win_allocate`, `MPI_Win_create` and `MPI_Win_free`, and gives
//! safe, typed access to them.
//!
//! A *segment* is memory of which each rank of a team owns one *part*. Each rank has one handle to it, a `Window`, that
//! holds the route to every part.
//!
//! | Files | Subject |
//! |---|---|
//! | `window` | A rank's handle to a segment |
//! | `typed_window`, `distributed_window` | A window checked for an element type, and for a distribution |
//! | `slice`, `indexed` | Safe transfers of strided ranges and of index lists on those windows |
//! | `registry`, `manager` | The state of a rank and of a team, and the type whose methods are the collective operations |
//! | `registration`, `size`, `access_path` | The steps that all kinds of memory have in common, and the routes that result |
//! | `host`, `gpu`, `user_buffer` | The three sources of memory |
//! | `device_assignment` | The choice of each rank's GPU |
//! | `rdma_registration` | Registration with the NIC |
//! | `reclaim` | Freeing the segments that all ranks have dropped |

mod access_path;
mod device_assignment;
mod distributed_window;
mod gpu;
mod host;
pub(crate) mod indexed;
mod manager;
mod rdma_registration;
mod reclaim;
mod registration;
mod registry;
mod size;
mod slice;
mod typed_window;
mod user_buffer;
mod window;

pub(crate) use distributed_window::DistributedWindow;
pub(crate) use manager::{NetworkOpener, SegmentManager, TeamSegmentState};
pub(crate) use registration::WindowOptions;
pub(crate) use registry::SegmentRegistry;
pub(crate) use slice::{GlobalSlice, TransferBuffer, assert_equal_lengths};
pub(crate) use typed_window::TypedWindow;
pub(crate) use user_buffer::UserBuffer;
pub(crate) use window::{Window, get_segment_number, run_segment_barrier};
