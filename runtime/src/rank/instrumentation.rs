//! Connects a rank's collectives and windows to the instrumentation for `--check`, `--stats` and `--trace`, and
//! collects its output at the end of the job.
//!
//! `--check` detects data races, with vector clocks and shadow memory. A *segment* is memory that ranks allocate
//! collectively, a *part* is one rank's share of it, and a *window* is one rank's handle to it.

use std::io::{self, Write};
use std::sync::Arc;

use super::{Rank, trace_file};
use crate::collective::{BarrierRoundKey, CollectiveCall, CollectiveObserver};
use crate::diagnostics::instrumentation::{
    MAX_CHECKED_RANKS, MatrixClocks, RankInstrumentation, SegmentObserver, ShadowMemory,
};
use crate::error::{ErrorContext, ErrorKind, Result};
use crate::memory::Device;
use crate::segment::{Window, WindowOptions};
use crate::util::call_context::{self, SourceLocation};
use crate::util::file::OutputTarget;

fn add_collective_statistics(
    instrumentation: &RankInstrumentation,
    call: CollectiveCall,
    barrier_count: usize,
    byte_count: usize,
) {
    if let Some(statistics) = &instrumentation.statistics {
        let call_site = (call.location, call.format_string);
        statistics.record_collective(call_site, call.digest, call.describe, barrier_count, byte_count);
    }
}

impl CollectiveObserver for RankInstrumentation {
    fn record_barrier(&self, call: CollectiveCall) {
        // One barrier, and no bytes.
        add_collective_statistics(self, call, 1, 0);
    }

    fn record_payload(&self, call: CollectiveCall, byte_count: usize) {
        // The call's barriers are counted by `record_barrier`.
        add_collective_statistics(self, call, 0, byte_count);
    }

    fn on_barrier_arrival(&self, round: BarrierRoundKey) {
        if let Some(clocks) = &self.clocks {
            clocks.release(round);
        }
    }

    fn on_barrier_completion(&self, round: BarrierRoundKey) {
        if let Some(clocks) = &self.clocks {
            clocks.acquire(round);
        }
    }
}

impl Rank {
    /// Sets what observes the rank's collectives and its new windows, and returns the previous value.
    fn replace_instrumentation(
        &self,
        instrumentation: Option<Arc<RankInstrumentation>>,
    ) -> Option<Arc<RankInstrumentation>> {
        let observer = instrumentation.clone().map(|instrumentation| instrumentation as Arc<dyn CollectiveObserver>);
        self.state.collectives.set_observer(observer);
        self.state.instrumentation.replace(instrumentation)
    }

    /// Instruments this rank. On rank 0 it returns the target of the trace, if one was requested. Collective.
    pub(super) fn start_instrumentation(&self, call: CollectiveCall) -> Result<Option<OutputTarget>> {
        let settings = &self.job.instrumentation;
        let open_result = match &settings.trace_path {
            Some(path) if self.id() == 0 => trace_file::open_trace_target(path).map(Some),
            _ => Ok(None),
        };
        let trace_target = self.propagate_error(call, open_result)?;
        let clocks = if settings.checks_races { Some(self.allocate_clocks(call)?) } else { None };
        self.run_checked_barrier(call);

        let instrumentation = Arc::new(RankInstrumentation::new(self.id(), settings, clocks));
        self.state.process.watchdog.set_instrumentation(self.id(), instrumentation.clone());
        if settings.checks_races {
            let register_handler = || self.worker.register_flush_handler(instrumentation.clone());
            self.state.clock_flush_registration.get_or_init(register_handler);
        }
        self.replace_instrumentation(Some(instrumentation));
        Ok(trace_target)
    }

    fn allocate_clocks(&self, call: CollectiveCall) -> Result<MatrixClocks> {
        if self.communicator.spans_nodes || self.count() > MAX_CHECKED_RANKS {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "--check needs a job of at most {MAX_CHECKED_RANKS} ranks that all share memory"
            )));
        }
        let part_bytes = if self.id() == 0 { MatrixClocks::compute_size_bytes(self.count()) } else { 0 };
        let window = self.allocate_window::<u8>(call, part_bytes, Device::Host)?;
        let window = self.state.clock_window.get_or_init(|| window);
        // SAFETY: `atomic-access`; rank 0's part has that size, and is never freed because the rank keeps its window.
        Ok(unsafe { MatrixClocks::new(self.id(), self.count(), window.regions[0].base) })
    }

    /// Prints every rank's statistics and writes the trace, after the rank's last barrier. Collective.
    pub(super) fn finish_instrumentation(
        &self,
        entry_location: SourceLocation,
        trace_target: Option<OutputTarget>,
    ) -> Result<()> {
        let Some(instrumentation) = self.replace_instrumentation(None) else { return Ok(()) };
        let statistics = instrumentation.statistics.as_ref();
        let statistics_table = statistics.map(|statistics| statistics.format_table(self.id(), entry_location));
        let trace_events = instrumentation.format_trace_events();
        if let Some(table) = statistics_table {
            self.write_in_rank_order(&table, &mut io::stderr()).context("print the statistics")?;
        }
        let Some(trace_path) = &self.job.instrumentation.trace_path else { return Ok(()) };
        let write_events = |output: &mut dyn Write| self.write_in_rank_order(&trace_events, output);
        match trace_target {
            Some(target) => trace_file::write_trace(trace_path, target, write_events),
            // Only rank 0 has a target, but every rank takes part in the gathers.
            None => Ok(write_events(&mut io::sink())?),
        }
    }

    /// Writes every rank's `text` to the `output` of rank 0, which holds only one rank's text at a time. Collective.
    fn write_in_rank_order(&self, text: &str, output: &mut dyn Write) -> io::Result<()> {
        for sender in 0..self.count() {
            let own_bytes = if sender == self.id() { text.as_bytes() } else { &[] };
            if let Some(lists) = self.gather(0, own_bytes) {
                output.write_all(&lists[sender])?;
            }
        }
        Ok(())
    }

    /// Reports every access through `window` to the rank's instrumentation, if it has any.
    pub(super) fn instrument_window(&self, call: CollectiveCall, window: &mut Window, options: WindowOptions) {
        let Some(instrumentation) = self.state.instrumentation.borrow().clone() else { return };
        let kind = if options.is_message_buffer { "service" } else { "allocation" };
        let name = format!("the {kind} at {}", call_context::format_location(Some(call.location)));
        let observer = SegmentObserver::new(instrumentation, window.id, name, self.count(), options.is_message_buffer);
        window.set_observer(Arc::new(observer));
    }

    /// Under `--check`, detects data races in a host `window` of `T`. `format_index(part, element)` gives the index of
    /// an element of a part, as the user would write it. Collective.
    pub(crate) fn enable_race_detection<T>(
        &self,
        call: CollectiveCall,
        window: &Window,
        format_index: impl Fn(usize, usize) -> String + Send + Sync + 'static,
    ) -> Result<()> {
        if !self.job.instrumentation.checks_races || window.device != Device::Host {
            return Ok(());
        }
        let Some(observer) = window.get_observer::<SegmentObserver>() else { return Ok(()) };

        // The allocation of the shadow memory is not itself instrumented.
        let word_count = ShadowMemory::compute_word_count(window.get_local_region().size_bytes);
        let instrumentation = self.replace_instrumentation(None);
        let allocation_result = self.allocate_window::<u64>(call, word_count, Device::Host);
        self.replace_instrumentation(instrumentation);
        let shadow_window = allocation_result?;

        let shadow_parts = shadow_window.regions.iter().map(|region| (region.base, region.size_bytes)).collect();
        // SAFETY: `atomic-access`; the shadow memory owns the window, which keeps the parts mapped.
        let shadow_memory = unsafe { ShadowMemory::new(shadow_parts, Box::new(shadow_window)) };
        let element_bytes = size_of::<T>();
        let format_offset = move |part, byte_offset: usize| format_index(part, byte_offset / element_bytes);
        observer.enable_race_detection(shadow_memory, Box::new(format_offset));
        Ok(())
    }
}
