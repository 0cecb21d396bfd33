//! Tests of locks: mutual exclusion, visibility of writes, and fairness.

use std::time::Duration;

use farside::{Lock, Locks, Rank, Result, Signal, shared};

use crate::{catch_panic_message, scale_for_emulation};

#[farside::test(ranks = 3)]
fn no_update_under_a_lock_is_lost(rank: &Rank) -> Result<()> {
    let locks = Locks::new(rank, 3)?;
    let counts = shared!(rank, [[usize; 2]; 3])?;
    let iteration_count = scale_for_emulation(150);
    let increment_counts = || {
        for iteration in 0..iteration_count {
            let index = iteration % 3;
            let outer_guard = if index == 2 { Some(locks.lock(0)) } else { None };
            let _guard = locks.try_lock(index).unwrap_or_else(|| locks.lock(index));
            // The data is on a different rank than its lock and is not flushed, so the unlock must complete the put.
            let [first, second] = counts.at((index + 1) % 3).get();
            assert_eq!(first, second);
            counts.at((index + 1) % 3).put([first + 1; 2]);
            // Releases the nested locks in acquisition order.
            drop(outer_guard);
        }
    };
    std::thread::scope(|threads| {
        threads.spawn(increment_counts);
        increment_counts();
    });
    rank.barrier();
    assert!(counts.iter().all(|count| count == [2 * iteration_count; 2]));
    Ok(())
}

#[farside::test(ranks = 3)]
fn reacquiring_holder_does_not_starve_other_ranks(rank: &Rank) -> Result<()> {
    let lock = Lock::new(rank)?;
    let acquisition_count = shared!(rank, u32)?;
    let request_signal = shared!(rank, Signal)?;
    let mut guard = (rank.id() == 0).then(|| lock.lock());
    rank.barrier();
    assert!(lock.try_lock().is_none());
    if rank.id() > 0 {
        request_signal.element().raise();
        let _guard = lock.lock();
        acquisition_count.add(1);
        return Ok(());
    }
    assert!(catch_panic_message(|| lock.lock()).contains("already holds lock 0"));
    request_signal.element().wait(2);
    // Joining the queue is not observable, so this retries. The loom model checks that one release then suffices.
    while acquisition_count.get() < 2 {
        std::thread::sleep(Duration::from_millis(20));
        drop(guard);
        guard = Some(lock.lock());
    }
    Ok(())
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "while holding the lock")]
fn panic_while_holding_a_lock_aborts_the_job(rank: &Rank) -> Result<()> {
    let lock = Lock::new(rank)?;
    let _guard = lock.lock();
    panic!("while holding the lock");
}
