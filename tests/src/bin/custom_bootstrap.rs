//! Test program that bootstraps with `farside::join` and an all-gather through files in the working directory.
//! It joins two jobs in sequence.
//!
//! Usage: `custom_bootstrap RANK RANK_COUNT [abort]`. With a third argument it aborts during the first job.

use std::time::Duration;

fn main() -> farside::Result<()> {
    let numbers =
        std::env::args().skip(1).take(2).map(|argument| argument.parse()).collect::<Result<Vec<usize>, _>>()?;
    let rank_id = numbers[0];
    let rank_count = numbers[1];
    let mut call_count = 0;
    let mut all_gather = |local_bytes: &[u8], gathered_bytes: &mut [u8]| {
        call_count += 1;
        std::fs::write(format!("{call_count}-{rank_id}"), local_bytes).unwrap();
        for (rank, peer_bytes) in gathered_bytes.chunks_mut(local_bytes.len()).enumerate() {
            loop {
                // The file may be missing or incomplete.
                if let Ok(bytes) = std::fs::read(format!("{call_count}-{rank}"))
                    && bytes.len() == local_bytes.len()
                {
                    peer_bytes.copy_from_slice(&bytes);
                    break;
                }
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    };
    let get_affinity = || rustix::thread::sched_getaffinity(None).unwrap();
    let count_descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let initial_affinity = get_affinity();
    let initial_descriptor_count = count_descriptors();
    for _ in 0..2 {
        let total = farside::join(rank_id, rank_count, &mut all_gather, |rank| {
            let total = farside::shared!(rank, [usize; 1])?;
            if std::env::args().len() > 3 {
                std::process::abort();
            }
            total.at(0).fetch_add(rank.id() + 1);
            rank.barrier();
            Ok(total.at(0).get())
        })?;
        assert_eq!(total, rank_count * (rank_count + 1) / 2);
        assert!(get_affinity() == initial_affinity, "farside::join changed the CPU affinity");
    }
    // The network threads close the job's descriptors within about a second.
    for _ in 0..500 {
        if count_descriptors() == initial_descriptor_count {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("descriptor leak: {} are open, expected {initial_descriptor_count}", count_descriptors());
}
