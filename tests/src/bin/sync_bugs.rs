//! Test program with deliberate synchronisation bugs: data races, stalls and deadlocks.
//!
//! Usage: `sync_bugs BUG [fixed]`. With a second argument it runs the corrected version. The tests find the source
//! lines that reports must cite by their `marker:` comments.

use std::process::Command;
use std::time::Duration;

use farside::{Client, Grid, Lock, Rank, Result, Shared, Signal, shared};

#[farside::main]
fn main(rank: &Rank) -> Result<()> {
    let bug = std::env::args().nth(1).unwrap_or_default();
    let is_fixed = std::env::args().len() > 2;
    let rank_id = rank.id();
    let words = shared!(rank, [u64; 30], cyclic(2))?;
    let signals = shared!(rank, [Signal; rank.count()])?;
    match bug.as_str() {
        "barrier" => {
            if rank_id == 0 {
                words.at(17).put(1); // marker: put
            }
            if is_fixed {
                rank.barrier();
            }
            words.range(10..).get(); // marker: get
        }
        "flush" if rank_id == 0 => {
            // Rank 1 owns index 2, and rank 2 owns index 4.
            words.scatter(&[2, 4], &[1, 1]);
            if is_fixed {
                rank.flush();
            }
            signals.at(1).raise();
        }
        "flush" if rank_id == 1 => {
            signals.at(1).wait(1);
            words.gather(&[2, 4]);
        }
        "chain" => run_signal_chain(rank, is_fixed)?,
        "lock" => {
            let lock = Lock::new(rank)?;
            for _ in 0..20 {
                let _guard = if is_fixed || rank_id > 0 { Some(lock.lock()) } else { None };
                words.at(3).put(words.at(3).get() + 1);
            }
        }
        "atomic" if rank_id == 0 && !is_fixed => words.at(5).put(0),
        "atomic" => {
            words.at(5).add(1);
            words.at(5).get();
        }
        "field" => {
            let pair = shared!(rank, Pair)?;
            if rank_id == 0 {
                pair.element().low().put(1);
            } else {
                pair.element().high().get();
            }
            if !is_fixed && rank_id == 1 {
                pair.get();
            }
        }
        "grid" => {
            let grid = Grid::<f32, 2>::new(rank, [9, 70])?;
            // With 21 columns, the regions of adjacent ranks overlap.
            let column_count = if is_fixed { 20 } else { 21 };
            let zeros = farside::ndarray::Array2::zeros((5, column_count));
            grid.region([3..8, 20 * rank_id..20 * rank_id + column_count]).put(zeros.view());
        }
        "call" => rank.serve(&SumServer(&words), |client: &Client<dyn Sum>| {
            if rank_id == 0 {
                words.at(if is_fixed { 2 } else { 4 }).put(1);
                client.at(1).sum_words()?;
            }
            Ok(())
        })?,
        "late" if rank_id == 1 => std::thread::sleep(Duration::from_millis(2500)),
        "missing-signal" if rank_id == 0 => {
            println!("waiting");
            signals.at(0).wait(1); // marker: signal wait
        }
        "teams" => {
            let team = rank.team(rank_id / 2)?;
            if rank_id == 1 && !is_fixed {
                team.sum(1); // marker: team sum
            }
        }
        "child" => spawn_children(rank)?,
        "print-rank" => println!("{rank_id} of {}", rank.count()),
        _ => {}
    }
    rank.barrier(); // marker: final barrier
    Ok(())
}

#[derive(Clone, Copy, Shared)]
#[repr(C)]
struct Pair {
    low: u8,
    high: u8,
}

#[farside::service]
trait Sum {
    fn sum_words(&self) -> u64;
}

struct SumServer<'a>(&'a farside::SharedArray<u64>);

impl Sum for SumServer<'_> {
    fn sum_words(&self) -> u64 {
        self.0.gather(&[2, 4]).into_iter().sum()
    }
}

/// Rank 0 puts a word and signals rank 1, which signals rank 2, which gets the word. The bug omits rank 1's wait.
fn run_signal_chain(rank: &Rank, is_fixed: bool) -> Result<()> {
    let words = shared!(rank, [u64; 3])?;
    let signals = shared!(rank, [Signal; 3])?;
    match rank.id() {
        0 => words.at(1).put_signal(1, signals.at(1)),
        1 => {
            if is_fixed {
                signals.at(1).wait(1);
            }
            signals.at(2).raise();
        }
        _ => {
            signals.at(2).wait(1);
            words.at(1).get();
        }
    }
    Ok(())
}

/// Prints how many of the runtime's descriptors a child inherits, and the rank and rank count of a farside child.
fn spawn_children(rank: &Rank) -> Result<()> {
    let counts = shared!(rank, [u64; rank.count()])?;
    for peer in 0..rank.count() {
        counts.at(peer).add(1);
    }
    let listing = Command::new("sh").args(["-c", "ls -l /proc/$$/fd"]).output()?;
    let inherited_count = String::from_utf8_lossy(&listing.stdout)
        .lines()
        .filter(|line| ["socket:", "memfd:", "anon_inode:"].iter().any(|kind| line.contains(kind)))
        .count();
    let output = Command::new("sh")
        .args(["-c", r#""$0" print-rank; :"#])
        .arg(std::env::current_exe()?)
        .env("FARSIDE_RANKS", "1")
        .output()?;
    print!(
        "{inherited_count} inherited; {}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    assert_eq!(counts.sum(rank), rank.count().pow(2) as u64);
    Ok(())
}
