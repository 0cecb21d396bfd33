//! The `heat` app: command-line options, time loop, files and report.

mod solver;

use std::path::PathBuf;
use std::process::ExitCode;
use std::slice::from_mut;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use farside::ndarray::Dimension;
use farside::{Grid, Ix, Radius, Rank, Sweep};
use farside_apps::checksum::{compute_checksum, compute_fingerprint};
use farside_apps::outputs::{FilePaths, Outputs};
use farside_apps::simulation::{CheckpointOptions, Simulation, is_terminated};
use farside_apps::{Processor, image};

/// Diffuses heat over a 2-D or 3-D grid by Jacobi steps, with the outermost cells fixed.
#[derive(Parser)]
#[command(name = "heat", version)]
struct Arguments {
    /// ROWSxCOLUMNS or PLANESxROWSxCOLUMNS
    #[arg(long, required_unless_present = "init")]
    size: Option<Size>,
    /// The total number of steps
    #[arg(long, value_name = "N", default_value_t = 100)]
    steps: usize,
    /// The device that stores and computes the grid
    #[arg(long, value_enum, default_value_t = Processor::Cpu)]
    device: Processor,
    /// The maximum number of steps per halo exchange [default: chosen from the tile size]
    #[arg(long, value_name = "K")]
    fuse: Option<usize>,
    /// Starts from this array of floats or integers, which determines the size
    #[arg(long, value_name = "FILE.npy")]
    init: Option<PathBuf>,
    /// Saves the final field as float64
    #[arg(long, value_name = "FILE.npy")]
    output: Option<PathBuf>,
    /// Renders the final field; in 3-D, its middle plane
    #[arg(long, value_name = "FILE")]
    png: Option<PathBuf>,
    #[command(flatten)]
    checkpoint_options: CheckpointOptions,
    /// Prints the result as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, PartialEq)]
struct Size(Vec<usize>);

impl std::str::FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "expected 2 or 3 lengths of at least 1, as in 512x512 or 64x64x64";
        let lengths: Result<_, _> = text.split(['x', 'X', '×']).map(|length| length.trim().parse()).collect();
        let size = Self(lengths.map_err(|_| USAGE)?);
        if size.is_valid() { Ok(size) } else { Err(USAGE) }
    }
}

impl Size {
    fn is_valid(&self) -> bool {
        (2..=3).contains(&self.0.len()) && !self.0.contains(&0)
    }
}

fn main() -> ExitCode {
    farside_apps::start(|rank, arguments: &Arguments| {
        let size = match (&arguments.init, &arguments.size) {
            (Some(path), requested_size) => {
                let size = Size(farside::store::shape(rank, path)?);
                let path = path.display();
                ensure!(
                    size.is_valid(),
                    "{path} has the shape {:?}, but a field has 2 or 3 axes and at least 1 cell",
                    size.0
                );
                if let Some(requested_size) = requested_size
                    && *requested_size != size
                {
                    bail!("{path} has the shape {:?}, but --size is {:?}. Leave --size out", size.0, requested_size.0);
                }
                size
            }
            (None, size) => size.clone().expect("clap requires --size or --init"),
        };
        match size.0[..] {
            [rows, columns] => simulate(rank, arguments, [rows, columns], solver::relax_2d),
            [planes, rows, columns] => simulate(rank, arguments, [planes, rows, columns], solver::relax_3d),
            _ => unreachable!("a field has 2 or 3 axes"),
        }
    })
}

fn simulate<const D: usize>(
    rank: &Rank,
    arguments: &Arguments,
    size: [usize; D],
    relax: solver::RelaxFn<D>,
) -> Result<()>
where
    Ix<D>: Dimension,
{
    let mut builder = Grid::builder(size).device(arguments.device.into());
    if let Some(step_count) = arguments.fuse {
        builder = builder.fuse(step_count);
    }
    let mut field = builder.build(rank)?;
    let mut problem = format!("heat of {}", format_size(size));
    match &arguments.init {
        Some(path) => {
            field.load(rank, path)?;
            problem +=
                &format!(" from a field whose fingerprint is {}", compute_fingerprint(rank, from_mut(&mut field)));
        }
        None => field.fill(rank, solver::compute_initial_value),
    }
    // An empty sweep allocates buffers and compiles kernels, so that neither is timed.
    relax(rank, &mut field, Sweep::new(0..0, Radius))?;

    let (mut simulation, _) = Simulation::start::<()>(
        rank,
        &arguments.checkpoint_options,
        &problem,
        Some(arguments.steps),
        &[("heat", &field)],
    )?;
    let paths = FilePaths {
        init: arguments.init.as_deref(),
        output: arguments.output.as_deref(),
        png: arguments.png.as_deref(),
        checkpoint: simulation.get_checkpoint_path(),
    };
    let outputs = Outputs::open(rank, &paths, &field, image::get_max_file_size([size[D - 2], size[D - 1]]))?;
    while simulation.resumed_from != Some(arguments.steps) {
        simulation.advance(rank, usize::MAX, |sweep, _| relax(rank, &mut field, sweep))?;
        simulation.save_if_due(rank, simulation.is_complete(), &(), &[("heat", &field)])?;
        if is_terminated() {
            simulation.report_termination(rank);
            return Ok(());
        }
        if simulation.is_complete() {
            break;
        }
    }

    let checksum = compute_checksum(rank, from_mut(&mut field));
    let report = (rank.id() == 0).then(|| format_report(rank, arguments, &field, &simulation, &checksum));
    outputs.write_results(rank, &field, |output| image::render_grid(&field, output), report)
}

fn format_size<const D: usize>(size: [usize; D]) -> String {
    size.map(|length| length.to_string()).join("x")
}

fn format_report<const D: usize>(
    rank: &Rank,
    arguments: &Arguments,
    field: &Grid<f64, D>,
    simulation: &Simulation,
    checksum: &str,
) -> String {
    let rank_count = rank.count();
    let total_step_count = arguments.steps;
    let size = field.size();
    let (timed_step_count, seconds) = simulation.finish();
    let cell_update_count = size.iter().product::<usize>() as f64 * timed_step_count as f64;
    let cells_per_s = if timed_step_count == 0 { 0.0 } else { cell_update_count / seconds };
    let ns_per_step = if timed_step_count == 0 { 0.0 } else { seconds * 1e9 / timed_step_count as f64 };
    if arguments.json {
        let report = serde_json::json!({
            "ranks": rank_count,
            "size": size[..],
            "steps": total_step_count,
            "resumed_from": simulation.resumed_from,
            "fuse": field.fuse(),
            "ns_per_step": ns_per_step,
            "cells_per_s": cells_per_s,
            "checksum": checksum,
        });
        return report.to_string();
    }
    let size = format_size(size);
    let plural = if rank_count == 1 { "" } else { "s" };
    let billions = cells_per_s / 1e9;
    format!(
        "{size}, {total_step_count} steps, {rank_count} rank{plural}: {seconds:.3} s\n\
         {billions:.2} billion cells per second, checksum {checksum}"
    )
}
