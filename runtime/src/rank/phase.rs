//! A phase is the interval between two barriers in which each rank may hold plain references to its own part of a
//! segment. There are no such references at any other time.
//!
//! A *segment* is memory that ranks allocate collectively, a *part* is one rank's share of it, and a *window* is one
//! rank's handle to it.
//!
//! Safety rule `exclusive-phase`: while a phase's body runs, only that body accesses the rank's own part of each
//! window. Every rank's only handle is mutably borrowed by the phase, which the entry barrier verifies by comparing
//! segment IDs, and no borrow ends before the exit barrier. A rank that unwinds out of a phase cannot wait for that
//! barrier, so its handles are closed instead. So are those of a rank whose error prevents the barrier from completing.

use std::any::type_name;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem::discriminant;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rustc_hash::FxBuildHasher;

use super::Rank;
use crate::collective::{CollectiveCall, call, combine_if_equal};
use crate::memory::huge_page_vec;
use crate::rma::{CopyDestination, CopySource};
use crate::segment::{Window, get_segment_number, run_segment_barrier};
use crate::types::plain::Plain;
use crate::types::transfer_shape::TransferShape;
use crate::util::call_context::WaitReason;

const AFTER_FAILED_PHASE: &str = "after a phase that the other ranks could not end";

/// Whether `value` is an `Err` of any `Result` type. No trait bound can test that for an arbitrary type.
fn is_err<R>(value: &R) -> bool {
    let (result_path, _) = type_name::<Result<(), ()>>().split_once('<').expect("`Result` has type parameters");
    let is_result = type_name::<R>().split_once('<').is_some_and(|(path, _)| path == result_path);
    // Discriminants of different types cannot be compared, but their hashes can.
    is_result && FxBuildHasher.hash_one(discriminant(value)) == FxBuildHasher.hash_one(discriminant(&Err::<(), ()>(())))
}

impl Rank {
    /// Runs `body` in a phase on `windows`. Collective.
    #[track_caller]
    pub(crate) fn run_phase<R>(
        &self,
        call: CollectiveCall,
        windows: &mut [&mut Window],
        body: impl FnOnce(&[&Window]) -> R,
    ) -> R {
        for window in &*windows {
            self.assert_valid_handle(window);
        }
        let first_id = windows[0].id;
        let mut exit_call = call!("end of the phase on allocation {}", get_segment_number(first_id));
        exit_call.location = call.location;

        // Whether the exit barrier has completed.
        let mut has_exited = false;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            // One barrier compares a hash of several IDs. If that differs, one for each ID finds the mismatch.
            let hash_ids = || {
                BuildHasherDefault::<DefaultHasher>::new()
                    .hash_one(Vec::from_iter(windows.iter().map(|window| window.id)))
                    >> 1
            };
            if windows.len() == 1 || !self.collectives.is_equal_on_all_ranks(call, hash_ids()) {
                for window in &*windows {
                    run_segment_barrier(&self.collectives, call, window.id);
                }
            }
            let result = body(&Vec::from_iter(windows.iter().map(|window| &**window)));
            if is_err(&result) {
                has_exited = self.try_exit_failed_phase(exit_call, first_id);
            } else {
                run_segment_barrier(&self.collectives, exit_call, first_id);
                has_exited = true;
            }
            result
        }));
        if !has_exited {
            for window in windows {
                window.close();
            }
        }
        outcome.unwrap_or_else(|panic| {
            self.job.signal_panic(self.id_in_job(), &*panic);
            resume_unwind(panic)
        })
    }

    /// Runs the exit barrier of a rank whose body returned an error, and may therefore have skipped an operation that
    /// other ranks wait for. Returns false if the barrier cannot complete. The job then fails after a delay, which lets
    /// the caller return that error first.
    #[cold]
    fn try_exit_failed_phase(&self, exit_call: CollectiveCall, segment_id: u64) -> bool {
        if self.state.collectives.is_disabled_by(AFTER_FAILED_PHASE) {
            return false;
        }
        // A helper thread runs the barrier, so that this rank can abandon it.
        let barrier = self.collectives.start_background_barrier(exit_call, segment_id, combine_if_equal);
        self.state.process.watchdog.track_failed_phase(|| {
            let reason = WaitReason::Operation("the end of a phase whose closure returned an error");
            let is_decided = || barrier.get_summary().is_some() || self.job.has_deferred_failure();
            self.worker.wait_until(reason, self.worker.get_event_count(), is_decided);
        });

        if let Some(summary) = barrier.get_summary() {
            if summary.has_matching_calls() && summary.word == segment_id {
                self.collectives.finish_barrier_round(exit_call, summary);
                return true;
            }
            let describe = &|| format!("{}, whose closure returned an error,", (exit_call.describe)());
            // `true` announces that this rank defers the failure, so the others do not abort with the mismatch.
            let report = self.collectives.gather_mismatch_report(CollectiveCall { describe, ..exit_call }, true);
            self.job.defer_failure(report.error);
        }
        self.state.collectives.disable_collectives(&AFTER_FAILED_PHASE);
        false
    }

    /// Runs `body` on this rank's part of a window of `T`, in a phase. A part that the CPU cannot access is copied to
    /// the host and back. Collective.
    #[track_caller]
    pub(crate) fn borrow_local_part<T: Plain, R>(
        &self,
        call: CollectiveCall,
        window: &mut Window,
        body: impl FnOnce(&mut [T]) -> R,
    ) -> R {
        self.run_phase(call, &mut [window], |windows| {
            let region = windows[0].get_local_region();
            let element_count = region.size_bytes / size_of::<T>();
            if region.get_address(0).is_cpu_accessible() {
                let base = region.base.cast::<T>();
                assert!(base.is_aligned());
                // SAFETY: `exclusive-phase`, so nothing else accesses the part, and by `plain-data` its bytes are
                // values.
                return body(unsafe { std::slice::from_raw_parts_mut(base, element_count) });
            }
            let part = CopyDestination::from(region.as_span());
            let shape = TransferShape::new_contiguous(region.size_bytes);
            let mut host_copy = huge_page_vec::allocate_zeroed::<T>(element_count);
            CopyDestination::from(&mut host_copy[..]).start_copy_from(part.as_source(), &shape);
            let result = body(&mut host_copy);
            part.start_copy_from(CopySource::from(&host_copy[..]), &shape);
            result
        })
    }
}
