//! `farside::run` embedded in a process that continues after the job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Mutex};

use farside::{Error, ErrorKind, Signal, run, shared};

/// A failure on a test's own thread belongs to no job, so a blocked job of another test could take it for its cause.
static TEST_LOCK: Mutex<()> = Mutex::new(());

#[test]
fn jobs_run_concurrently_without_cpu_binding() {
    let _guard = TEST_LOCK.lock();
    let get_cpu_count = || rustix::thread::sched_getaffinity(None).unwrap().count();
    let jobs = [1, 2, 5].map(|rank_count| {
        std::thread::spawn(move || run(rank_count, move |rank| Ok((rank.id(), rank.sum(1), get_cpu_count()))))
    });
    for (job, rank_count) in jobs.into_iter().zip([1, 2, 5]) {
        assert_eq!(
            job.join().unwrap().unwrap(),
            (0..rank_count).map(|id| (id, rank_count, get_cpu_count())).collect::<Vec<_>>()
        );
    }
    assert_eq!(run(0, |_| Ok(())).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn the_first_failure_unwinds_every_wait() {
    let _guard = TEST_LOCK.lock();
    let reference_counter = Arc::new(());
    let captured_reference = reference_counter.clone();
    let error = run(3, move |rank| {
        let _rank_reference = captured_reference.clone();
        let signals = shared!(rank, [Signal; 3])?;
        match rank.id() {
            0 => rank.barrier(),
            1 => return Err(Error::other("no input")),
            _ => std::thread::scope(|scope| drop(scope.spawn(|| signals.at(2).wait(1)))),
        }
        Ok(())
    });
    let error = error.unwrap_err();
    assert_eq!(error.rank(), Some(1));
    assert_eq!(error.kind(), ErrorKind::Other);
    assert_eq!(error.to_string(), "rank 1 failed: no input");
    assert_eq!(Arc::strong_count(&reference_counter), 1);
}

#[test]
fn a_rank_that_is_still_running_after_a_failure_keeps_its_memory() {
    let _guard = TEST_LOCK.lock();
    let barrier = Arc::new(Barrier::new(2));
    let (sender, receiver) = std::sync::mpsc::channel();
    let rank_barrier = barrier.clone();
    let error = run(2, move |rank| {
        let words = shared!(rank, [u64; 2])?;
        words.at(rank.id()).put(7);
        rank.sum_each(&mut [0; 0]);
        if rank.id() == 0 {
            // Spin until rank 1 has returned from its last blocking call.
            while words.at(1).get() != 8 {}
            panic!("first");
        }
        words.at(1).put(8);
        rank_barrier.wait();
        sender.send(words.at(0).get()).map_err(Error::other)
    });
    assert_eq!(error.unwrap_err().to_string(), "rank 0 panicked: first");
    barrier.wait();
    assert_eq!(receiver.recv(), Ok(7));
}

#[test]
fn a_panic_in_a_phase_aborts_the_job_and_poisons_the_handle() {
    let _guard = TEST_LOCK.lock();
    let (sender, receiver) = std::sync::mpsc::channel();
    let error = run(2, move |rank| {
        let mut words = shared!(rank, [u64; 2])?;
        let _ = catch_unwind(AssertUnwindSafe(|| words.local(rank, |_| assert!(rank.id() == 0, "inside"))));
        sender.send(catch_unwind(AssertUnwindSafe(|| words.at(0).put(1))).is_err()).map_err(Error::other)
    });
    assert_eq!(error.unwrap_err().to_string(), "rank 1 panicked: inside");
    assert_eq!(receiver.iter().collect::<Vec<_>>(), [true, true]);
}

#[test]
fn a_handle_outlives_its_job_but_is_rejected_by_another_job() {
    let _guard = TEST_LOCK.lock();
    let mut handles = run(2, |rank| shared!(rank, [u8; 4]).inspect(|bytes| bytes.at(rank.id()).put(9))).unwrap();
    let handle = std::sync::Mutex::new(handles.swap_remove(1));
    drop(handles);
    assert_eq!(handle.lock().unwrap().range(..).get(), [9, 9, 0, 0]);
    let error = run(1, move |rank| Ok(handle.lock().unwrap().local(rank, |bytes| bytes.len()))).unwrap_err();
    assert!(error.to_string().contains("belongs to another rank"), "{error}");
}

#[test]
fn distinct_types_with_the_same_name_are_a_collective_mismatch() {
    let _guard = TEST_LOCK.lock();
    macro_rules! use_type {
        ($rank:ident, $allocates:ident, $alignment:literal, $field:ty) => {{
            #[derive(Clone, Copy, Default, farside::Shared)]
            #[repr(C, align($alignment))]
            struct A($field);
            if $allocates {
                farside::Segment::<A>::new($rank, 3, farside::Device::Host)?;
            } else {
                $rank.all_reduce(A::default(), |first, _| first);
            }
        }};
    }
    for allocates in [true, false] {
        let error = run(2, move |rank| {
            match rank.id() {
                0 => use_type!(rank, allocates, 1, [u8; 3]),
                _ => use_type!(rank, allocates, 32, [u64; 4]),
            }
            Ok(())
        });
        let message = error.unwrap_err().to_string();
        assert!(
            message.contains("::A (size 3, alignment 1)") && message.contains("::A (size 32, alignment 32)"),
            "{message}"
        );
    }
}

#[test]
fn an_error_that_blocks_a_phase_or_a_scope_is_the_jobs_error() {
    let _guard = TEST_LOCK.lock();
    for is_in_phase in [true, false] {
        let error = run(2, move |rank| {
            let mut words = shared!(rank, [u64; 2])?;
            let signals = shared!(rank, [Signal; 2])?;
            let own_signal = signals.at(rank.id());
            let check_input = || if rank.id() == 1 { Err(Error::other("root cause")) } else { Ok(()) };
            if is_in_phase {
                return words.local(rank, |_| {
                    check_input()?;
                    own_signal.wait(1);
                    Ok(())
                });
            }
            std::thread::scope(|threads| {
                threads.spawn(move || own_signal.wait(1));
                let result = check_input();
                // The later failure of another job in this process is not this job's cause.
                if result.is_err() {
                    let other_job =
                        threads.spawn(|| run(1, |_| -> farside::Result<()> { panic!("another job") }).is_err());
                    assert!(other_job.join().unwrap());
                }
                result
            })
        });
        assert!(
            error.as_ref().is_err_and(|error| error.to_string().starts_with("rank 1 failed: root cause")),
            "{error:?}"
        );
    }
}
