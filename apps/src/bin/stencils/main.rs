//! The `stencils` app: times a solver that is written as its textbook formula.

mod vortex;
mod wave;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use farside::{Device, Rank, Result};
use farside_apps::Processor;

/// Runs a solver in a cube, and prints the time of a step and the final energy as JSON.
#[derive(Parser)]
#[command(name = "stencils", version)]
struct Arguments {
    workload: Workload,
    /// The number of cells along each axis
    size: NonZeroUsize,
    /// The number of steps
    steps: NonZeroUsize,
    /// The device that stores and computes the grids
    #[arg(long, value_enum, default_value_t = Processor::Cpu)]
    device: Processor,
    /// The maximum number of steps per halo exchange [default: chosen from the tile size]
    #[arg(long, value_name = "K")]
    fuse: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Workload {
    /// An acoustic wave, 8th order in space, with a speed for each cell
    Wave,
    /// A Taylor-Green vortex on a D3Q19 lattice
    Vortex,
}

/// A workload. Every method is collective.
trait Solver: Sized {
    fn new(rank: &Rank, arguments: &Arguments) -> Result<Self>;
    fn advance(&mut self, rank: &Rank, steps: Range<usize>) -> Result<()>;
    fn compute_energy(&mut self, rank: &Rank) -> Result<f64>;
}

impl Arguments {
    /// Applies the options to a workload's grids.
    fn configure_grid<T: farside::Shared>(&self, builder: farside::GridBuilder<T, 3>) -> farside::GridBuilder<T, 3> {
        let builder = builder.device(Device::from(self.device));
        self.fuse.map_or(builder, |step_count| builder.fuse(step_count))
    }
}

fn main() -> ExitCode {
    farside_apps::start(|rank, arguments: &Arguments| match arguments.workload {
        Workload::Wave => time_solver::<wave::Wave>(rank, arguments),
        Workload::Vortex => time_solver::<vortex::Vortex>(rank, arguments),
    })
}

fn time_solver<S: Solver>(rank: &Rank, arguments: &Arguments) -> anyhow::Result<()> {
    let step_count = arguments.steps.get();
    let mut solver = S::new(rank, arguments)?;
    // A sweep of no steps plans, allocates and compiles.
    solver.advance(rank, 0..0)?;
    let start_time = Instant::now();
    solver.advance(rank, 0..step_count)?;
    let ns_per_step = start_time.elapsed().as_nanos() as f64 / step_count as f64;
    let energy = solver.compute_energy(rank)?;
    if rank.id() == 0 {
        println!("{}", serde_json::json!({ "ranks": rank.count(), "ns_per_step": ns_per_step, "energy": energy }));
    }
    Ok(())
}
