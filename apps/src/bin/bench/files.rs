//! File I/O workloads. The files are written to the temporary directory.

use std::path::Path;

use anyhow::{Result, ensure};
use farside::store::Checkpoints;
use farside::{Grid, Rank};

use crate::timer::{scale_for_network, time_calibrated};

type FileOperation = fn(&Rank, &Grid<f64, 2>, &Path) -> farside::Result<()>;

/// A workload on a directory that initially contains the grid as `saved.npy`.
#[derive(Clone, Copy)]
pub struct FileBenchmark {
    timed_operation: FileOperation,
    /// Reads the grid back afterwards, for verification.
    restore: FileOperation,
}

pub const LOAD: FileBenchmark = FileBenchmark { timed_operation: load_npy, restore: load_npy };
pub const SAVE: FileBenchmark = FileBenchmark { timed_operation: save_npy, restore: load_npy };
pub const CHECKPOINT: FileBenchmark = FileBenchmark { timed_operation: save_checkpoint, restore: load_checkpoint };

fn load_npy(rank: &Rank, grid: &Grid<f64, 2>, directory: &Path) -> farside::Result<()> {
    grid.load(rank, directory.join("saved.npy"))
}

fn save_npy(rank: &Rank, grid: &Grid<f64, 2>, directory: &Path) -> farside::Result<()> {
    grid.save(rank, directory.join("saved.npy"))
}

fn save_checkpoint(rank: &Rank, grid: &Grid<f64, 2>, directory: &Path) -> farside::Result<()> {
    Checkpoints::open(rank, directory, "bench")?.save(rank, 0, &(), &[("grid", grid)])
}

fn load_checkpoint(rank: &Rank, grid: &Grid<f64, 2>, directory: &Path) -> farside::Result<()> {
    let saved = Checkpoints::open(rank, directory, "bench")?.latest::<()>(rank)?;
    saved.ok_or("the checkpoint is missing")?.load(rank, &[("grid", grid)])
}

/// Returns the nanoseconds per operation on a grid of `word_count` words.
pub fn time_file_operation(rank: &Rank, word_count: usize, benchmark: FileBenchmark) -> Result<f64> {
    let mut process_id = [std::process::id()];
    rank.broadcast(0, &mut process_id[..]);
    let directory = std::env::temp_dir().join(format!("farside-bench-{}", process_id[0]));
    let mut grid = Grid::new(rank, [word_count.div_ceil(8192), word_count.min(8192)])?;
    grid.fill(rank, |[row, column]| (1 + (row ^ column)) as f64);
    let expected_sum = grid.sum(rank);
    std::fs::create_dir_all(&directory)?;
    let mut run_in_directory = || -> Result<f64> {
        save_npy(rank, &grid, &directory)?;
        let nanoseconds = time_calibrated(rank, &mut || (benchmark.timed_operation)(rank, &grid, &directory))?;
        grid.fill(rank, |_| 0.0);
        (benchmark.restore)(rank, &grid, &directory)?;
        ensure!(grid.sum(rank) == expected_sum, "the loaded grid differs from the saved grid");
        Ok(nanoseconds)
    };
    let nanoseconds = run_in_directory();
    if rank.id() == 0 {
        std::fs::remove_dir_all(&directory)?;
    }
    rank.barrier();
    nanoseconds
}

/// Returns the nanoseconds per MiB, for a grid of 1 GiB.
pub fn time_per_mebibyte(rank: &Rank, benchmark: FileBenchmark) -> Result<f64> {
    let mebibytes = scale_for_network(1024);
    Ok(time_file_operation(rank, mebibytes << 17, benchmark)? / mebibytes as f64)
}
