//! Observes a rank's accesses and waits, for `--check`, `--stats` and `--trace`.
//!
//! `segment_observer` receives each access and passes it to the enabled tools. The race checker consists of `clocks`
//! (the happens-before relation), `shadow_memory` (recent accesses), `access_ranges` (the bytes that a request
//! accesses) and `call_sites` (source locations). `statistics` counts operations, and `trace` records their times.
//! `rank_instrumentation` holds the state of these tools for one rank.

mod access_ranges;
mod call_sites;
mod clocks;
mod rank_instrumentation;
mod segment_observer;
mod shadow_memory;
mod statistics;
mod trace;

pub use clocks::{MAX_CHECKED_RANKS, MatrixClocks};
pub use rank_instrumentation::RankInstrumentation;
pub use segment_observer::SegmentObserver;
pub use shadow_memory::ShadowMemory;
