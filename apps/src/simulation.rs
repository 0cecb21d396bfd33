//! The time loop of a simulation: restart, checkpoints, SIGTERM handling, the progress bar and timing.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use farside::store::{Checkpoints, Stored};
use farside::{Radius, Rank, Sweep};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::console::print_message;

/// The number of steps in the first sweep of a run with checkpoints, and the lower bound for later sweeps.
const MIN_SWEEP_STEP_COUNT: usize = 8;
/// SIGTERM is checked only between sweeps, so their step count is adapted to take about this long.
const TARGET_SWEEP_DURATION: Duration = Duration::from_millis(500);

/// Process-wide, because it determines the exit status. Every rank sets it after the same collective, so the ranks of
/// a process never read different values at the same step.
static IS_TERMINATED: AtomicBool = AtomicBool::new(false);

/// Whether SIGTERM arrived before the last step. If so, the next `save_if_due` saves, and the run must stop.
pub fn is_terminated() -> bool {
    IS_TERMINATED.load(Relaxed)
}

/// The command-line options for checkpoints.
#[derive(clap::Args)]
pub struct CheckpointOptions {
    /// Saves checkpoints in this directory, and resumes from the latest one
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// Saves at each multiple of this many steps, and at the last step
    #[arg(long, value_name = "N", default_value = "1000", requires = "checkpoint")]
    every: NonZeroUsize,
}

/// The state of the time loop.
pub struct Simulation {
    /// The number of completed steps, including those before a restart.
    pub step: usize,
    /// The step of the checkpoint that this run started from.
    pub resumed_from: Option<usize>,
    /// Drawn only on a terminal.
    pub progress_bar: ProgressBar,
    last_step: usize,
    checkpoints: Option<Checkpoints>,
    /// The number of steps between checkpoints.
    checkpoint_interval: usize,
    compute_time: Duration,
    max_sweep_step_count: usize,
}

impl Simulation {
    /// Starts a run of `total_step_count` steps, or an unbounded run if it is `None`. Collective.
    ///
    /// If a checkpoint of `problem` exists, loads `arrays` from it and returns the saved state.
    pub fn start<S: DeserializeOwned>(
        rank: &Rank,
        checkpoint_options: &CheckpointOptions,
        problem: &str,
        total_step_count: Option<usize>,
        arrays: &[(&str, &dyn Stored)],
    ) -> Result<(Self, Option<S>)> {
        let last_step = total_step_count.unwrap_or(usize::MAX);
        let mut checkpoints = None;
        let mut resumed_from = None;
        let mut state = None;
        if let Some(directory) = &checkpoint_options.checkpoint {
            // The first call installs the handler that defers SIGTERM until a checkpoint is saved.
            rank.is_termination_requested();
            let checkpoints = checkpoints.insert(Checkpoints::open(rank, directory, problem)?);
            if let Some(saved) = checkpoints.latest::<S>(rank)? {
                let step = saved.step;
                let directory = directory.display();
                ensure!(
                    step <= last_step,
                    "the checkpoint in {directory} is at step {step}, which is past --steps {last_step}"
                );
                saved.load(rank, arrays)?;
                if rank.id() == 0 {
                    print_message(format_args!("Resumed from step {step} in {directory}"));
                }
                resumed_from = Some(step);
                state = Some(saved.state);
            }
            if resumed_from.is_none_or(|step| step < last_step) {
                checkpoints.reserve_space_for(rank, arrays)?;
            }
        }
        let step = resumed_from.unwrap_or(0);
        let max_sweep_step_count = if checkpoints.is_some() { MIN_SWEEP_STEP_COUNT } else { usize::MAX };
        let simulation = Self {
            step,
            resumed_from,
            progress_bar: create_progress_bar(rank, step, total_step_count)?,
            last_step,
            checkpoints,
            checkpoint_interval: checkpoint_options.every.get(),
            compute_time: Duration::ZERO,
            max_sweep_step_count,
        };
        Ok((simulation, state))
    }

    /// Returns the path of the checkpoint file, if checkpoints are enabled.
    pub fn get_checkpoint_path(&self) -> Option<&Path> {
        self.checkpoints.as_ref().map(Checkpoints::path)
    }

    /// Whether the last step has been taken.
    pub fn is_complete(&self) -> bool {
        self.step == self.last_step
    }

    /// Calls `run_sweep` with the steps up to the next checkpoint, the last step, or the next multiple of `stride`,
    /// whichever is first. With checkpoints, the sweep may be shorter so that SIGTERM is noticed in time. Collective.
    pub fn advance<R>(
        &mut self,
        rank: &Rank,
        stride: usize,
        run_sweep: impl FnOnce(Sweep<Radius<1>>, Range<usize>) -> farside::Result<R>,
    ) -> Result<R> {
        let get_next_multiple = |interval: usize| (self.step / interval + 1).saturating_mul(interval);
        let mut end =
            get_next_multiple(stride).min(self.last_step).min(self.step.saturating_add(self.max_sweep_step_count));
        if self.checkpoints.is_some() {
            end = end.min(get_next_multiple(self.checkpoint_interval));
        }
        let sweep = Sweep::new(self.step..end, Radius).progress(|step| self.progress_bar.set_position(step as u64));
        rank.barrier();
        let start_time = Instant::now();
        let result = run_sweep(sweep, self.step..end)?;
        rank.barrier();
        let elapsed = start_time.elapsed();
        let step_count = end - self.step;
        self.step = end;
        self.compute_time += elapsed;
        if self.checkpoints.is_some() {
            let steps_per_sweep = step_count as f64 * TARGET_SWEEP_DURATION.div_duration_f64(elapsed);
            self.max_sweep_step_count = rank.min(steps_per_sweep as usize).max(MIN_SWEEP_STEP_COUNT);
            if rank.is_termination_requested() && !self.is_complete() {
                IS_TERMINATED.store(true, Relaxed);
            }
        }
        Ok(result)
    }

    /// Saves a checkpoint at multiples of the checkpoint interval, after SIGTERM, or if `is_last_step`. Collective.
    pub fn save_if_due(
        &self,
        rank: &Rank,
        is_last_step: bool,
        state: &impl Serialize,
        arrays: &[(&str, &dyn Stored)],
    ) -> Result<()> {
        let is_due = is_last_step || is_terminated() || self.step.is_multiple_of(self.checkpoint_interval);
        if is_due && let Some(checkpoints) = &self.checkpoints {
            checkpoints.save(rank, self.step, state, arrays)?;
        }
        Ok(())
    }

    /// Reports that SIGTERM stopped the run. Call it after the checkpoint is saved.
    pub fn report_termination(&self, rank: &Rank) {
        self.finish();
        if rank.id() == 0
            && let Some(path) = self.get_checkpoint_path()
        {
            print_message(format_args!("Stopped by SIGTERM. Step {} is saved in {}", self.step, path.display()));
        }
    }

    /// Stops the progress bar. Returns the number of steps since the restart and their compute time in seconds.
    pub fn finish(&self) -> (usize, f64) {
        self.progress_bar.abandon();
        if !self.progress_bar.is_hidden() {
            // Terminates the progress bar's line, so that the launcher forwards it before the report.
            print_message("");
        }
        (self.step - self.resumed_from.unwrap_or(0), self.compute_time.as_secs_f64())
    }
}

fn create_progress_bar(rank: &Rank, step: usize, total_step_count: Option<usize>) -> Result<ProgressBar> {
    // The refresh rate is low because the launcher forwards an unterminated line only when output pauses.
    let target = if rank.id() == 0 { ProgressDrawTarget::stderr_with_hz(5) } else { ProgressDrawTarget::hidden() };
    let template = match total_step_count {
        Some(_) => "{bar:40} {pos}/{len} steps, {eta} left{msg}",
        None => "{pos} steps{msg}",
    };
    let length = total_step_count.unwrap_or(usize::MAX) as u64;
    let progress_bar = ProgressBar::with_draw_target(Some(length), target)
        .with_style(ProgressStyle::with_template(template)?)
        .with_position(step as u64);
    progress_bar.reset_eta();
    Ok(progress_bar)
}
