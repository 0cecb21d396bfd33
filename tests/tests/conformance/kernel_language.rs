//! Tests that a `kernel!` gives the same bits as the same closure without the macro, on the host and on the GPU.
//!
//! Each sweep costs compile time, so a kernel computes many results, as the items of one `Words` cell.

use std::array::from_fn;
use std::ops::{Index, Range};

use farside::{Device, Grid, Rank, Result, kernel_fn};

use crate::sweeps::get_all_cells;

const WORD_COUNT: usize = 40;
type Words = [u64; WORD_COUNT];

/// Asserts that one step of `kernel!(closure)` from `inputs` matches `closure`, for each step number in `steps`.
macro_rules! compare_with_closure {
    ($rank:ident, $device:ident, $inputs:expr, $steps:expr, $($closure:tt)*) => {
        let sweep = |grid: &mut farside::Grid<Words, 1>, steps| {
            farside::Sweep::new(steps, farside::Radius::<2>).run($rank, grid, farside::kernel!($($closure)*))
        };
        compare_steps($rank, $device, &$inputs, $steps, &sweep, &coerce_closure($($closure)*))?;
    };
}

mod arithmetic;
mod expressions;
mod failures;
mod plans;
mod random;

/// Stands for `farside::Point` in the serial loop.
#[derive(Clone, Copy)]
struct SerialPoint {
    index: usize,
    step: usize,
}

impl SerialPoint {
    fn position(&self) -> [usize; 1] {
        [self.index]
    }

    fn step(&self) -> usize {
        self.step
    }
}

/// Stands for `farside::Near` in the serial loop, on a periodic grid.
#[derive(Clone, Copy)]
struct SerialNear<'a> {
    cells: &'a [Words],
    index: usize,
}

impl Index<[isize; 1]> for SerialNear<'_> {
    type Output = Words;

    fn index(&self, [offset]: [isize; 1]) -> &Words {
        &self.cells[(self.index + self.cells.len()).wrapping_add_signed(offset) % self.cells.len()]
    }
}

/// Gives a closure its parameter types.
fn coerce_closure<F: Fn(SerialPoint, SerialNear) -> Words>(closure: F) -> F {
    closure
}

type SweepFn<'a> = &'a dyn Fn(&mut Grid<Words, 1>, Range<usize>) -> Result<()>;

/// Returns the cells after the step number `step` of `sweep`, which starts from `inputs`.
fn run_step(rank: &Rank, device: Device, inputs: &[Words], step: usize, sweep: SweepFn) -> Result<Vec<Words>> {
    let mut grid = Grid::builder([inputs.len()]).halo([2]).periodic([true]).device(device).build(rank)?;
    grid.fill(rank, |[index]| inputs[index]);
    sweep(&mut grid, step..step + 1)?;
    let cells = get_all_cells(&grid);
    rank.barrier();
    Ok(cells)
}

fn compare_steps(
    rank: &Rank,
    device: Device,
    inputs: &[Words],
    steps: Range<usize>,
    sweep: SweepFn,
    closure: &dyn Fn(SerialPoint, SerialNear) -> Words,
) -> Result<()> {
    for step in steps {
        for (index, cell) in run_step(rank, device, inputs, step, sweep)?.into_iter().enumerate() {
            let expected = closure(SerialPoint { index, step }, SerialNear { cells: inputs, index });
            for (word, (actual, expected)) in cell.into_iter().zip(expected).enumerate() {
                let operands = &inputs[index][..4];
                assert_eq!(actual, expected, "result {word} of cell {index} in step {step}, from {operands:#x?}");
            }
        }
    }
    Ok(())
}

fn generate_random_cells(cell_count: usize) -> Vec<Words> {
    let mut random = fastrand::Rng::with_seed(cell_count as u64);
    (0..cell_count).map(|_| from_fn(|_| random.u64(..))).collect()
}

#[kernel_fn]
fn pad_words<const N: usize>(words: [u64; N]) -> Words {
    let mut padded_words = [0; WORD_COUNT];
    for (index, word) in words.into_iter().enumerate() {
        padded_words[index] = word;
    }
    padded_words
}

/// Returns a float's bits, with one value for all NaNs, whose signs and payloads differ between devices.
#[kernel_fn]
fn encode_float(value: f64) -> u64 {
    if value.is_nan() { u64::MAX } else { value.to_bits() }
}

/// Maps random bits to a float in `-4.0..4.0`.
#[kernel_fn]
fn decode_float(word: u64) -> f64 {
    (word >> 11) as f64 / (1_u64 << 50) as f64 - 4.0
}
