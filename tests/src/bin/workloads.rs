//! Test program for `tests/jobs`. The first argument selects a workload, or else a failure to inject.

use std::io::{Read, Write};
use std::time::Duration;

use farside::{Device, Rank, Result, Segment, Signal, shared};

#[farside::main]
fn main(rank: &Rank) -> Result<()> {
    let workload = std::env::args().nth(1).unwrap_or_default();
    match workload.as_str() {
        "print-long-lines" => print_long_lines(rank),
        "prompt" => prompt_for_name(rank),
        "copy-stdin" => copy_stdin(rank),
        "affinity" => print_affinity(rank),
        "idle" => check_waiters_sleep(rank),
        "idle-server" => measure_idle_server(rank),
        "many-arrays" => allocate_many_arrays(rank),
        "large-arrays" => access_large_arrays(rank),
        "allocate-and-free" => allocate_and_free(rank),
        "updates" => measure_update_memory(rank),
        "fetch-add" => check_concurrent_fetch_add(rank),
        "busy" => access_busy_rank(rank),
        "wait-for-stdin" => wait_for_stdin(rank),
        "stopped" => access_stopped_rank(rank),
        "gpu-ordinals" => print_gpu_ordinals(rank),
        "wrong-gpu" => register_on_wrong_gpu(rank),
        "missing-gpu" => allocate_without_gpu(rank),
        _ => inject_failure(rank, &workload),
    }
}

/// Rank 2 fails while the others wait or compute. With `failure` "wait", the job runs until it is killed.
/// Every rank first spawns a child process, and prints `<rank> <pid> <child pid>`.
fn inject_failure(rank: &Rank, failure: &str) -> Result<()> {
    let mut signals = shared!(rank, [Signal; rank.count()])?;
    let child_pid = std::process::Command::new("sleep").arg("60").spawn()?.id();
    println!("{} {} {child_pid}", rank.id(), std::process::id());
    rank.barrier();
    match (rank.id(), failure) {
        (_, "phase") => signals.local(rank, |_| assert!(rank.id() != 2, "injected failure")),
        (_, "all") => return Err(farside::Error::other("injected failure")),
        (_, "flood") if rank.id() != 2 => loop {
            println!("more");
        },
        (2, "flood") => {
            std::thread::sleep(Duration::from_millis(300));
            std::process::abort();
        }
        (2, "panic") => panic!("injected failure"),
        (2, "error") => return Err(farside::Error::other("injected failure")),
        (2, "exit-0") => std::process::exit(0),
        (2, "exit-7") => std::process::exit(7),
        (2, "abort") => std::process::abort(),
        (0, _) => rank.barrier(),
        (1, _) => loop {
            std::hint::spin_loop();
        },
        _ => {
            signals.at(rank.id()).wait(1);
        }
    }
    Ok(())
}

/// Prints lines of various lengths that repeat the rank's digit, flushing in the middle of each line.
fn print_long_lines(rank: &Rank) -> Result<()> {
    for length in [1, 300_000, 70, 5000, 0, 1_000_000] {
        let line = rank.id().to_string().repeat(length);
        let mut stdout = std::io::stdout().lock();
        for chunk in line.as_bytes().chunks(3000) {
            stdout.write_all(chunk)?;
            stdout.flush()?;
        }
        writeln!(stdout)?;
    }
    Ok(())
}

fn prompt_for_name(rank: &Rank) -> Result<()> {
    if rank.id() == 0 {
        print!("name? ");
        std::io::stdout().flush()?;
        println!("hello {}", std::io::read_to_string(std::io::stdin())?);
    }
    Ok(())
}

/// Copies stdin to stdout. Only rank 0 may receive any input.
fn copy_stdin(rank: &Rank) -> Result<()> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    assert!(rank.id() == 0 || bytes.is_empty());
    Ok(std::io::stdout().write_all(&bytes)?)
}

fn print_affinity(rank: &Rank) -> Result<()> {
    let cpu_set = rustix::thread::sched_getaffinity(None).map_err(std::io::Error::from)?;
    println!("{} {:?}", rank.id(), (0..1024).filter(|&cpu| cpu_set.is_set(cpu)).collect::<Vec<_>>());
    Ok(())
}

/// Returns once rank 0 has seen every other rank's thread asleep: first in a barrier, then in a signal wait.
fn check_waiters_sleep(rank: &Rank) -> Result<()> {
    let thread_ids = shared!(rank, [i32; rank.count()])?;
    let signals = shared!(rank, [Signal; rank.count()])?;
    thread_ids.at(rank.id()).put(rustix::thread::gettid().as_raw_pid());
    for waits_for_signal in [false, true] {
        rank.barrier();
        if rank.id() == 0 {
            let is_sleeping =
                |thread_id: i32| std::fs::read_to_string(format!("/proc/{thread_id}/stat")).unwrap().contains(") S ");
            while !thread_ids.range(1..).get().into_iter().all(is_sleeping) {
                std::thread::sleep(Duration::from_millis(10));
            }
            if waits_for_signal {
                for peer in 1..rank.count() {
                    signals.at(peer).raise();
                }
            }
        } else if waits_for_signal {
            signals.at(rank.id()).wait(1);
        }
    }
    Ok(())
}

#[farside::service(goal = cpu)]
trait CpuClock {
    /// Returns the CPU time of the server's process.
    fn get_cpu_time_ns(&self) -> i64;
}

impl CpuClock for () {
    fn get_cpu_time_ns(&self) -> i64 {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }
}

/// Prints the CPU time, in nanoseconds, that a server uses during one second without calls.
fn measure_idle_server(rank: &Rank) -> Result<()> {
    rank.serve(&(), |client| {
        if rank.id() == 0 {
            // Warm up both the blocking and the nonblocking call path.
            client.at(1).get_cpu_time_ns()?;
            let before = client.start(1).get_cpu_time_ns().wait()?;
            std::thread::sleep(Duration::from_secs(1));
            println!("{}", client.at(1).get_cpu_time_ns()? - before);
        }
        Ok(())
    })
}

/// Allocates more arrays than the kernel's limits on descriptors and mappings.
fn allocate_many_arrays(rank: &Rank) -> Result<()> {
    let arrays = (0..70_000).map(|i| shared!(rank, [usize; 1 + i % 40])).collect::<Result<Vec<_>>>()?;
    for (i, array) in arrays.iter().enumerate() {
        array.at(i % 40).fetch_add(i);
    }
    rank.barrier();
    assert!(arrays.iter().enumerate().all(|(i, array)| array.at(i % 40).get() == i * rank.count()));
    Ok(())
}

/// Uses offsets and one transfer larger than 4 GiB.
fn access_large_arrays(rank: &Rank) -> Result<()> {
    const LENGTH: usize = (4 << 30) + 4099;
    let bytes = Segment::<u8>::new(rank, if rank.id() == 1 { LENGTH } else { 0 }, Device::Host)?;
    if rank.id() == 0 {
        // Untouched pages of the source cost no memory.
        let mut source = vec![0; LENGTH];
        source[5] = 5;
        source[LENGTH - 2] = 6;
        bytes.range(1, ..).put(&source);
        bytes.at(1, (4 << 30) + 5).fetch_add(7);
        assert_eq!(bytes.range(1, 5..).step_by(4 << 30).get(), [5, 7]);
        assert_eq!(bytes.range(1, LENGTH - 3..).get(), [0, 6, 0]);
    }
    drop(bytes);
    let array = shared!(rank, [u8; LENGTH], cyclic(1000))?;
    array.at(LENGTH - 1 - rank.id()).put(1);
    rank.barrier();
    assert_eq!(array.range(LENGTH - 3..).get(), [0, 1, 1]);
    drop(array);
    // Rank 0's partition has more elements than the 32-bit offsets of an index list can address.
    let mut array = shared!(rank, [u8; LENGTH], cyclic(LENGTH - 1))?;
    let indices = [(4 << 30) + 9, 9, LENGTH - 1];
    array.together(rank).scatter_add(&indices, &[1, 2, 3]);
    assert_eq!(array.gather(&indices), [2, 4, 6]);
    Ok(())
}

/// Returns the bytes allocated in the job's memfd.
fn get_committed_bytes() -> u64 {
    use std::os::unix::fs::MetadataExt;
    let mut files = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let file =
        files.find(|path| path.read_link().is_ok_and(|name| name.to_string_lossy().starts_with("/memfd:farside")));
    512 * file.unwrap().metadata().unwrap().blocks()
}

/// Checks that memory is committed at allocation, retained while any rank holds the array, and then freed.
fn allocate_and_free(rank: &Rank) -> Result<()> {
    let get_min_committed_bytes = || {
        let minimum = rank.min(get_committed_bytes());
        // This collective is only a further synchronisation point.
        rank.max(get_committed_bytes());
        minimum
    };
    let initial_bytes = get_min_committed_bytes();
    for (array_count, array_bytes) in [(1, 64 << 20), (640, 100 << 10), (16_000, 4 << 10)] {
        let mut arrays = (0..array_count).map(|_| shared!(rank, [u8; array_bytes])).collect::<Result<Vec<_>>>()?;
        if rank.id() != 1 {
            arrays.clear();
        }
        rank.barrier();
        assert!(get_min_committed_bytes() >= initial_bytes + (60 << 20));
        drop(arrays);
        rank.barrier();
        assert!(
            get_min_committed_bytes() < initial_bytes + (1 << 20),
            "{} bytes are committed, initially {initial_bytes}",
            get_committed_bytes()
        );
    }
    // The job's barriers must reclaim the arrays and mailboxes of a team that runs no further barrier.
    for iteration in 0..40 {
        let team = rank.team((rank.id() + iteration) % 2)?.team(0)?;
        shared!(&team, [u8; 1 << 20])?;
    }
    rank.barrier();
    assert!(
        get_min_committed_bytes() < initial_bytes + (1 << 20),
        "{} bytes are committed, initially {initial_bytes}",
        get_committed_bytes()
    );
    Ok(())
}

/// Prints the growth of each process's peak RSS, in KiB, over 10^8 updates or reads with each bulk operation.
fn measure_update_memory(rank: &Rank) -> Result<()> {
    const LENGTH: usize = 1 << 20;
    let get_peak_rss_kib = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok()).unwrap()
    };
    let mut counts = shared!(rank, [u8; LENGTH])?;
    let update_count = if rank.id() == 0 { 100_000_000 } else { 0 };
    // Runs of 300 consecutive indices alternate with runs of 300 irregular ones.
    let indices = Vec::from_iter((0..update_count).map(|i: usize| if i % 600 < 300 { i } else { i * i / 7 } % LENGTH));
    let mut values = Vec::from_iter((0..update_count).map(|i| (i * i / 5) as u8));
    let total = rank.sum(values.iter().fold(0_u8, |sum, &value| sum.wrapping_add(value)));
    let initial_peak_kib = get_peak_rss_kib();
    counts.scatter_add(&indices, &values);
    counts.together(rank).scatter_add(&indices, &values);
    for (&index, &value) in indices.iter().zip(&values) {
        counts.at(index).add(value);
    }
    assert_eq!(counts.sum(rank), total.wrapping_mul(3));
    counts.gather_into(&indices, &mut values);
    rank.barrier();
    println!("{}", get_peak_rss_kib() - initial_peak_kib);
    Ok(())
}

/// Prints the error from a GPU allocation, and checks that host allocations still work.
fn allocate_without_gpu(rank: &Rank) -> Result<()> {
    println!("{:?}", shared!(rank, [u8; 8], gpu).unwrap_err());
    assert_eq!(shared!(rank, [u8; 8])?.at(7).get(), 0);
    Ok(())
}

/// A counter's owner and two peers increment it concurrently. Each previous value must be returned exactly once.
fn check_concurrent_fetch_add(rank: &Rank) -> Result<()> {
    let increment_count = if [0, 1, 3].contains(&rank.id()) { 100_000 } else { 0 };
    let counter = shared!(rank, [usize; 1])?;
    let occurrences = shared!(rank, [u8; rank.sum(increment_count)])?;
    let previous_values = Vec::from_iter((0..increment_count).map(|_| counter.at(0).fetch_add(1)));
    occurrences.scatter_add(&previous_values, &vec![1; increment_count]);
    rank.barrier();
    assert!(occurrences.range(..).get().iter().all(|&count| count == 1));
    Ok(())
}

/// Rank 1 only spins on its local memory for 3 s, longer than the test's timeout. Then rank 0 reads and writes it.
fn access_busy_rank(rank: &Rank) -> Result<()> {
    let words = shared!(rank, [u64; 2])?;
    if rank.id() == 0 {
        std::thread::sleep(Duration::from_secs(3));
        words.at(1).put(words.at(1).get() + 1);
    }
    while words.at(1).get() == 0 {}
    Ok(())
}

/// Prints the PID, waits for EOF on stdin, and then communicates with every rank.
fn wait_for_stdin(rank: &Rank) -> Result<()> {
    println!("{}", std::process::id());
    std::io::read_to_string(std::io::stdin())?;
    let counts = shared!(rank, [usize; rank.count()])?;
    for peer in 0..rank.count() {
        counts.at(peer).fetch_add(1);
    }
    rank.barrier();
    assert_eq!(counts.at(rank.id()).get(), rank.count());
    Ok(())
}

/// Rank 0 stops rank 1's process with SIGSTOP, and then accesses its memory.
fn access_stopped_rank(rank: &Rank) -> Result<()> {
    use rustix::process::{Pid, Signal, kill_process};
    let words = Segment::<u64>::new(rank, 1 << 16, Device::Host)?;
    let bytes = Segment::<u8>::new(rank, 1, Device::Host)?;
    let target_pid = rank.max(if rank.id() == 1 { std::process::id() } else { 0 });
    if rank.id() == 0 {
        let send_signal = |signal| kill_process(Pid::from_raw(target_pid as i32).unwrap(), signal).unwrap();
        send_signal(Signal::STOP);
        let is_stopped = |thread: std::fs::DirEntry| {
            std::fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        };
        while !std::fs::read_dir(format!("/proc/{target_pid}/task"))?.flatten().all(is_stopped) {}
        for length in [1, 100, 1 << 16] {
            let values = Vec::from_iter(length..2 * length);
            words.range(1, ..length as usize).put(&values);
            rank.flush();
            assert!(words.range(1, ..length as usize).get() == values);
        }
        for byte in 0..=255 {
            bytes.at(1, 0).put(byte);
        }
        assert_eq!(bytes.at(1, 0).get(), 255);
        send_signal(Signal::CONT);
    }
    Ok(())
}

/// Prints the GPU ordinal of every rank.
fn print_gpu_ordinals(rank: &Rank) -> Result<()> {
    let mut ordinals = vec![0; rank.count()];
    ordinals[rank.id()] = rank.gpu()?;
    rank.sum_each(&mut ordinals);
    if rank.id() == 0 {
        println!("{ordinals:?}");
    }
    Ok(())
}

/// Every rank tries to register a buffer on GPU 0, and prints the error and the returned buffer.
fn register_on_wrong_gpu(rank: &Rank) -> Result<()> {
    let stream = farside::cuda::cudarc::driver::CudaContext::new(0)?.new_stream()?;
    let error = farside::Registered::new(rank, stream.clone_htod(&[4_u8, 5])?).unwrap_err();
    println!("{error}: {:?}", stream.clone_dtoh(&error.buffer)?);
    Ok(())
}
