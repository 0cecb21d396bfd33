//! The soak test's workload: random operations whose results each rank verifies.

use std::time::{Duration, Instant};

use farside::{Grid, Lock, Radius, Rank, Result, Signal, Sweep, overlap, shared};
use fastrand::Rng;

const PARTITION_LENGTH: usize = 1 << 15;

#[farside::service]
trait Reverser {
    fn reverse(&self, words: &[u64]) -> Vec<u64>;
}

impl Reverser for () {
    fn reverse(&self, words: &[u64]) -> Vec<u64> {
        words.iter().rev().copied().collect()
    }
}

/// Returns this process's RSS in KiB, and its number of open descriptors.
fn get_resource_usage() -> Result<[usize; 2]> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let resident = status.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next()).unwrap_or_default();
    Ok([resident.parse()?, std::fs::read_dir("/proc/self/fd")?.count()])
}

/// Runs rounds of traffic for `duration`. Rank 0 then prints `done`, the round count, and the peak RSS and descriptor
/// count of any process in the second and in the last quarter of the run.
pub fn run_traffic(rank: &Rank, seed: u64, duration: Duration) -> Result<()> {
    let rank_id = rank.id();
    let rank_count = rank.count();
    let next_rank = (rank_id + 1) % rank_count;
    let start_time = Instant::now();
    // Every rank draws the same sequence from `shared_rng`, so all select the same operation.
    let mut shared_rng = Rng::with_seed(seed);
    let mut local_rng = Rng::with_seed(seed << 8 | rank_id as u64);
    let mut counts = shared!(rank, [u64; rank_count * PARTITION_LENGTH], cyclic(3))?;
    let mut identity = shared!(rank, [u64; rank_count * PARTITION_LENGTH])?;
    let inboxes = shared!(rank, [u64; rank_count * PARTITION_LENGTH])?;
    let arrival_signals = shared!(rank, [Signal; rank_count])?;
    let lock = Lock::new(rank)?;
    let locked_counter = shared!(rank, usize)?;
    identity.fill(rank, |index| index as u64);
    let mut expected_sum = 0;
    let mut expected_signal_count = 0;
    let mut expected_lock_count = 0;
    // Peak usage in each quarter of the run. The fifth entry is for the final round.
    let mut peaks = [[0; 2]; 5];
    for round in 0_u64.. {
        let length = shared_rng.usize(..=PARTITION_LENGTH) >> shared_rng.u32(..12);
        let indices = Vec::from_iter((0..length).map(|_| local_rng.usize(..rank_count * PARTITION_LENGTH)));
        let words = Vec::from_iter((0..length as u64).map(|i| i ^ round));
        let is_correct = match shared_rng.u32(..9) {
            0 => {
                counts.scatter_add(&indices, &vec![1; length]);
                counts.together(rank).scatter_add(&indices, &vec![2; length]);
                expected_sum += (3 * rank_count * length) as u64;
                counts.sum(rank) == expected_sum
            }
            1 => identity.gather(&indices).into_iter().eq(indices.iter().map(|&index| index as u64)),
            2 => {
                overlap(|transfers| {
                    _ = transfers.put_signal(
                        inboxes.range(next_rank * PARTITION_LENGTH..).range(..length),
                        &words,
                        arrival_signals.at(next_rank),
                    )
                });
                expected_signal_count += 1;
                arrival_signals.at(rank_id).wait(expected_signal_count) == expected_signal_count
                    && inboxes.range(rank_id * PARTITION_LENGTH..).range(..length).get() == words
            }
            3 => {
                let received = Vec::from_iter(rank.exchange([(next_rank, &words)]).into_iter().map(|(_, list)| list));
                // An empty list is not delivered.
                if length == 0 { received.is_empty() } else { received == [words] }
            }
            4 => {
                let team = rank.team(local_rng.usize(..2))?;
                let mut ones = shared!(&team, [usize; length])?;
                ones.fill(&team, |_| 1);
                ones.sum(&team) == length
            }
            5 => {
                let guard = lock.lock();
                locked_counter.put(locked_counter.get() + 1);
                drop(guard);
                expected_lock_count += rank_count;
                rank.barrier();
                locked_counter.get() == expected_lock_count
            }
            6 => rank.serve(&(), |client| {
                Ok(client.at(local_rng.usize(..rank_count)).reverse(&words)?.iter().rev().eq(&words))
            })?,
            7 => {
                let mut ring = Grid::<usize, 1>::builder([200]).periodic([true]).build(rank)?;
                ring.fill(rank, |[index]| index);
                Sweep::new(0..length % 50, Radius::<1>).run(rank, &mut ring, |_, cells| cells[[1]])?;
                ring.at([0]).get() == length % 50
            }
            _ => rank_id != round as usize % rank_count || std::process::Command::new("true").status()?.success(),
        };
        assert!(is_correct, "wrong result in round {round}");
        let quarter = rank.max((4 * start_time.elapsed().as_micros() / duration.as_micros().max(1)).min(4) as usize);
        let current_usage = get_resource_usage().unwrap_or_default();
        for (peak, value) in peaks[quarter].iter_mut().zip(current_usage) {
            *peak = value.max(*peak);
        }
        if quarter == 4 {
            let [early, late] = [peaks[1], peaks[3]].map(|peak| peak.map(|value| rank.max(value)));
            if rank_id == 0 {
                println!("done {round} {} {} {} {}", early[0], late[0], early[1], late[1]);
            }
            break;
        }
    }
    Ok(())
}
