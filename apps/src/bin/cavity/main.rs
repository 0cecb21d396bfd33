//! The `cavity` app: command-line options, stopping criteria, files and report.

mod field;
mod solver;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use farside::store::Stored;
use farside::{Grid, Radius, Rank, Sweep};
use farside_apps::checksum::compute_checksum;
use farside_apps::outputs::{FilePaths, Outputs};
use farside_apps::simulation::{CheckpointOptions, Simulation, is_terminated};
use farside_apps::{Processor, image};

use solver::{Flow, LID_SPEED, Lattice, WEIGHTS};

/// The number of steps between convergence checks.
const RESIDUAL_CHECK_INTERVAL: usize = 1000;
/// The flow is steady below this residual: the maximum acceleration, in lid speeds per lid crossing time.
const STEADY_RESIDUAL: f64 = 1e-5;

const MAX_SIDE_CELLS: u64 = 1 << 24;

/// Simulates the flow in a square cavity whose lid slides, by the D2Q9 lattice Boltzmann method.
#[derive(Parser)]
#[command(name = "cavity", version)]
struct Arguments {
    /// The number of cells along each side
    #[arg(long, value_name = "N", default_value_t = 128)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(2..=MAX_SIDE_CELLS))]
    size: usize,
    /// The Reynolds number: the lid's speed times the side, over the viscosity
    #[arg(long, value_name = "RE", default_value_t = 100.0, value_parser = parse_reynolds)]
    #[arg(allow_negative_numbers = true)]
    reynolds: f64,
    /// The total number of steps [default: until the flow is steady]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The device that stores and computes the lattice
    #[arg(long, value_enum, default_value_t = Processor::Cpu)]
    device: Processor,
    /// The maximum number of steps per halo exchange [default: chosen from the tile size]
    #[arg(long, value_name = "K")]
    fuse: Option<usize>,
    /// Saves the velocity in units of the lid speed, indexed by [y, x, axis] from the bottom left corner
    #[arg(long, value_name = "FILE.npy")]
    output: Option<PathBuf>,
    /// Renders the speed and the streamlines
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
    #[command(flatten)]
    checkpoint_options: CheckpointOptions,
    /// Prints the result as one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_reynolds(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse() {
        Ok(number) if (0.01..=1e9).contains(&number) => Ok(number),
        _ => Err("expected a number from 0.01 to 1e9"),
    }
}

/// Pairs each population's grid with its name in a checkpoint.
fn get_named_arrays(lattice: &Lattice) -> [(&str, &dyn Stored); 9] {
    const NAMES: [&str; 9] = ["f0", "f1", "f2", "f3", "f4", "f5", "f6", "f7", "f8"];
    std::array::from_fn(|direction| (NAMES[direction], &lattice[direction] as _))
}

fn main() -> ExitCode {
    farside_apps::start(|rank, arguments: &Arguments| {
        let flow = Flow::new(arguments.size, arguments.reynolds);
        let mut builder = Grid::builder([flow.size; 2]).device(arguments.device.into());
        if let Some(step_count) = arguments.fuse {
            builder = builder.fuse(step_count);
        }
        let mut lattice: Lattice = builder.build_each(rank)?;
        for (field, weight) in lattice.iter_mut().zip(WEIGHTS) {
            field.fill(rank, |_| weight);
        }
        // An empty sweep allocates buffers and compiles kernels, so that neither is timed.
        flow.advance(rank, &mut lattice, Sweep::new(0..0, Radius), 0..0)?;
        // Allocated before the time loop, so that a long run cannot fail with out-of-memory at its end.
        let field = Grid::builder([flow.size; 2]).halo([0; 2]).build(rank)?;

        let problem = format!("cavity of {0}x{0} at Re = {1}", arguments.size, arguments.reynolds);
        let (mut simulation, saved_residual) = Simulation::start(
            rank,
            &arguments.checkpoint_options,
            &problem,
            arguments.steps,
            &get_named_arrays(&lattice),
        )?;
        let paths = FilePaths {
            init: None,
            output: arguments.output.as_deref(),
            png: arguments.png.as_deref(),
            checkpoint: simulation.get_checkpoint_path(),
        };
        let outputs = Outputs::open(rank, &paths, &field, image::get_max_file_size([field::IMAGE_SIDE_PIXELS; 2]))?;
        let residual =
            simulate(rank, arguments, &mut simulation, &mut lattice, saved_residual.unwrap_or(f64::INFINITY))?;
        if is_terminated() {
            simulation.report_termination(rank);
            return Ok(());
        }
        let checksum = compute_checksum(rank, &mut lattice);
        field::set_velocities(rank, &field, &lattice);
        let report = (rank.id() == 0).then(|| {
            format_report(rank, arguments, &simulation, residual, &checksum, &field::compute_centreline(&field))
        });
        outputs.write_results(rank, &field, |output| field::render_flow(&field, output), report)
    })
}

/// Runs until the last step, a steady flow or SIGTERM, and returns the final residual.
fn simulate(
    rank: &Rank,
    arguments: &Arguments,
    simulation: &mut Simulation,
    lattice: &mut Lattice,
    mut residual: f64,
) -> Result<f64> {
    let Arguments { size, reynolds, steps, .. } = arguments;
    let flow = Flow::new(*size, *reynolds);
    let crossing_step_count = *size as f64 / LID_SPEED;
    // Several times the decay time of the slowest mode.
    let max_step_count = 20_000.0 + crossing_step_count * (100.0 + reynolds) + 1000.0 * flow.viscosity;
    let is_done = |simulation: &Simulation, residual: f64| {
        simulation.is_complete()
            || (steps.is_none()
                && simulation.step.is_multiple_of(RESIDUAL_CHECK_INTERVAL)
                && residual < STEADY_RESIDUAL)
    };
    while !is_done(simulation, residual) && !is_terminated() {
        let max_velocity_change = simulation
            .advance(rank, RESIDUAL_CHECK_INTERVAL, |sweep, steps| flow.advance(rank, lattice, sweep, steps))?;
        let step = simulation.step;
        let suggested_size = (reynolds / 8.0).ceil().max(2.0 * *size as f64);
        ensure!(
            max_velocity_change < 10.0 * LID_SPEED,
            "the flow has become unstable by step {step}: {size} cells are too few for Re = {reynolds}, which leaves a \
             viscosity of only {:.1e}. Use {}a lower --reynolds",
            flow.viscosity,
            if suggested_size > MAX_SIDE_CELLS as f64 {
                String::new()
            } else {
                format!("--size {suggested_size} or more, or ")
            },
        );
        residual = max_velocity_change / LID_SPEED * crossing_step_count;
        simulation.progress_bar.set_message(format!(", residual {residual:.1e}"));
        simulation.save_if_due(rank, is_done(simulation, residual), &residual, &get_named_arrays(lattice))?;
        ensure!(
            steps.is_some() || (step as f64) < max_step_count || is_done(simulation, residual),
            "the flow is not steady after {step} steps: its residual is {residual:.1e}, and not under \
             {STEADY_RESIDUAL:.0e}. Give --steps, or use a larger --size or a lower --reynolds"
        );
    }
    if simulation.step == 0 {
        simulation.save_if_due(rank, true, &residual, &get_named_arrays(lattice))?;
    }
    Ok(residual)
}

fn format_report(
    rank: &Rank,
    arguments: &Arguments,
    simulation: &Simulation,
    residual: f64,
    checksum: &str,
    centreline: &[[f64; 2]],
) -> String {
    let Arguments { size, reynolds, .. } = *arguments;
    let rank_count = rank.count();
    let steps = simulation.step;
    let (timed_step_count, seconds) = simulation.finish();
    let mlups =
        if timed_step_count == 0 { 0.0 } else { (size * size) as f64 * timed_step_count as f64 / seconds / 1e6 };
    if arguments.json {
        let report = serde_json::json!({
            "ranks": rank_count,
            "size": size,
            "reynolds": reynolds,
            "steps": steps,
            "resumed_from": simulation.resumed_from,
            "residual": residual,
            "steady": residual < STEADY_RESIDUAL,
            "mlups": mlups,
            "checksum": checksum,
            "centerline": centreline,
        });
        return report.to_string();
    }
    let [height, min_velocity] =
        centreline.iter().copied().min_by(|a, b| a[1].total_cmp(&b[1])).expect("the centreline includes both walls");
    let plural = if rank_count == 1 { "" } else { "s" };
    let state = if residual < STEADY_RESIDUAL { "Steady" } else { "Not yet steady" };
    format!(
        "{size}x{size} at Re = {reynolds}, {steps} steps, {rank_count} rank{plural}: {seconds:.3} s\n\
         {state}, with a residual of {residual:.1e}. \
         The centreline's least u is {min_velocity:.4}, at y = {height:.3}\n\
         {mlups:.0} million cell updates per second, checksum {checksum}"
    )
}
