//! Every rank counts its own samples into one histogram that spans the ranks.

use farside::{Rank, shared};

const BIN_COUNT: usize = 1000;
const SAMPLE_COUNT: usize = 1_000_000;

#[farside::main]
fn main(rank: &Rank) -> farside::Result<()> {
    let mut counts = shared!(rank, [u64; BIN_COUNT], cyclic)?;
    let bins: Vec<usize> =
        (rank.id()..SAMPLE_COUNT).step_by(rank.count()).map(|sample| sample * sample % BIN_COUNT).collect();

    // `counts.scatter_add` is the one-sided equivalent, and `counts.at(bin).add(1)` adds one sample.
    counts.together(rank).scatter_add(&bins, &vec![1; bins.len()]);

    let total = counts.sum(rank);
    let max_count = counts.max(rank);
    if rank.id() == 0 {
        let max_bin = counts.iter().position(|count| Some(count) == max_count);
        println!("{total} samples; bin {} has the most, {}", max_bin.unwrap_or(0), max_count.unwrap_or(0));
    }
    Ok(())
}
