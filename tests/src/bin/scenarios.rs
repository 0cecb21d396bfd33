//! Test program whose first argument selects a scenario. Most fail in a way that could lose the root cause or output.
//! The tests find the source lines that reports must cite by their `marker:` comments.

use std::io::{Read, Write};
use std::process::ExitCode;
use std::thread::{scope, sleep};
use std::time::Duration;

use farside::{Device, Grid, Radius, Rank, Segment, Signal, Sweep, shared};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let scenario = std::env::args().nth(1).unwrap_or_default();
    if scenario == "start-twice" {
        let _ = farside::start(|_| ()); // marker: first start
        return farside::start(|_| ()); // marker: second start
    }
    farside::start(move |rank| match scenario.split_once(':').unwrap_or((&scenario, "")) {
        ("phase", operation) => fail_in_phase(rank, operation),
        ("scope", failure) => fail_in_scope(rank, failure),
        ("handled", _) => handle_errors(rank),
        ("partial-line", failure) => fail_after_partial_line(rank, failure),
        ("transfer", _) => transfer_until_end_of_input(rank),
        ("wait", _) => wait_forever(rank),
        ("sweep", _) => run_collectives(rank),
        ("count", _) => Ok(writeln!(std::io::stdout(), "{} of {}", rank.id(), rank.count())?),
        _ => Err(format!("unknown scenario {scenario:?}").into()),
    })
}

/// Rank 1 returns an error of a non-farside type. The other ranks block in an `operation` that needs rank 1.
fn fail_in_phase(rank: &Rank, operation: &str) -> Result {
    let mut grid = Grid::<f64, 1>::new(rank, [30])?;
    let mut words = shared!(rank, [u64; 3])?;
    let signals = shared!(rank, [Signal; rank.count()])?;
    let check_input = || if rank.id() == 1 { Err("root cause") } else { Ok(()) };
    let result = grid.local(rank, |tile| {
        if operation == "nested" {
            return words.local(rank, |_| check_input().map(|()| tile.exchange()));
        }
        check_input()?;
        match operation {
            "exchange" => tile.exchange(),
            "signal" => {
                signals.at(rank.id()).wait(1);
            }
            _ => {
                rank.sum(1);
            }
        }
        Ok(())
    });
    if operation == "ignored" {
        rank.barrier();
    }
    Ok(result?)
}

/// One of rank 1's threads fails before it raises the signal that the other waits for.
fn fail_in_scope(rank: &Rank, failure: &str) -> Result {
    let signals = shared!(rank, [Signal; rank.count()])?;
    let own_signal = signals.at(rank.id());
    let produce = || {
        assert!(!failure.ends_with("panic"), "root cause");
        farside::Result::<()>::Err("root cause".into())
    };
    if rank.id() == 1 {
        scope(|threads| -> Result {
            if failure.starts_with("worker") {
                threads.spawn(produce);
                own_signal.wait(1);
                return Ok(());
            }
            threads.spawn(|| own_signal.wait(1));
            if failure == "foreign-error" { Err("root cause".into()) } else { Ok(produce()?) }
        })?;
    }
    scope(|threads| {
        threads.spawn(|| own_signal.wait(1));
    });
    Ok(())
}

/// Rank 1 returns an error from a phase and handles it later, while the other ranks block for 3 s without deadlock.
fn handle_errors(rank: &Rank) -> Result {
    let mut words = shared!(rank, [u64; 3])?;
    let signals = shared!(rank, [Signal; rank.count()])?;
    let own_signal = signals.at(rank.id());
    let result = words.local(rank, |_| {
        if rank.id() == 1 {
            return Err(farside::Error::other("handled later"));
        }
        scope(|threads| {
            threads.spawn(|| own_signal.wait(1));
            let raise_later = || {
                sleep(Duration::from_secs(3));
                own_signal.raise();
            };
            std::thread::Builder::new().name("producer".into()).spawn_scoped(threads, raise_later).map(drop)
        })?;
        Ok(())
    });
    words.at(0).add(result.is_err().into());
    assert_eq!(words.sum(rank), 1);
    Ok(())
}

fn fail_after_partial_line(rank: &Rank, failure: &str) -> Result {
    if rank.id() != 1 {
        print!("<{}>", rank.id());
    }
    rank.barrier();
    match (rank.id(), failure) {
        (1, "crash") => std::process::abort(),
        (1, _) => Err("root cause".into()),
        _ => loop {
            sleep(Duration::from_secs(1));
        },
    }
}

/// Prints `<rank> <pid>`. For each byte of stdin, rank 0 puts more data to the last rank than the socket buffers hold.
fn transfer_until_end_of_input(rank: &Rank) -> Result {
    const LENGTH: usize = 32 << 20;
    let last_rank = rank.count() - 1;
    let segment = Segment::<u8>::new(rank, if rank.id() == last_rank { LENGTH } else { 0 }, Device::Host)?;
    println!("{} {}", rank.id(), std::process::id());
    if rank.id() == 0 {
        for byte in std::io::stdin().lock().bytes() {
            let values = vec![byte?; LENGTH];
            segment.range(last_rank, ..).put(&values);
            rank.flush();
            assert_eq!(segment.at(last_rank, LENGTH - 1).get(), values[0]);
        }
    }
    Ok(())
}

/// Prints `<rank> <pid>`, and waits for a signal that is never raised.
fn wait_forever(rank: &Rank) -> Result {
    let signals = shared!(rank, [Signal; rank.count()])?;
    println!("{} {}", rank.id(), std::process::id());
    signals.at(rank.id()).wait(1);
    Ok(())
}

/// Calls many kinds of collectives, so that a test can check their rows in the statistics report.
fn run_collectives(rank: &Rank) -> Result {
    let mut grid = Grid::<f64, 2>::new(rank, [10, 10])?;
    for steps in [0..7, 7..9] {
        Sweep::new(steps, Radius::<1>).run(rank, &mut grid, |_, u| u[[1, 0]])?; // marker: sweep
    }
    let mut probe_values = Vec::new();
    let mut results = Vec::new();
    let plan = Sweep::new(0..2, Radius::<1>).on_host([&mut grid], []).probe([1, 1], &mut probe_values);
    let plan = plan.reduce(farside::Reduction::Sum, |_| true, &mut results, |_, _, [u], []| u);
    plan.run(rank, |_, [u], []| [u[[0, 0]]])?;
    grid.local(rank, |tile| tile.with_halo_mut().fill(1.0));
    grid.max(rank);
    let checkpoints = farside::store::Checkpoints::open(rank, ".", "")?;
    checkpoints.save(rank, 0, &(), &[("grid", &grid)])?;
    checkpoints.latest::<()>(rank)?.ok_or("no checkpoint")?.load(rank, &[("grid", &grid)])?;
    grid.save(rank, "grid.npy")?;
    grid.load(rank, "grid.npy")?;
    rank.team(0)?.barrier();
    shared!(rank, [u64; 9])?.together(rank).scatter_add(&[1], &[1]);
    farside::Lock::new(rank)?;
    farside::Pool::<u64>::new(rank, 4, farside::Layout::Block, Device::Host)?;
    Ok(())
}
