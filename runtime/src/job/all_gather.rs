//! The all-gather with which processes exchange addresses at start-up, built on the launcher's key-value store.
//!
//! A launcher's fence has no timeout, so it runs on a helper thread while the caller waits for `FARSIDE_TIMEOUT`.
//!
//! The fence is a barrier over all processes, after which each can read the values that the others stored.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::{RankRange, settings};
use crate::bootstrap::launcher::Launcher;
use crate::error::{Error, ErrorContext, ErrorKind, Result};

/// How long the launcher may take to report a timeout, or to answer one query.
const LAUNCHER_RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns a function that can be used as an `AllGather`. Each call uses a new key.
pub fn create_all_gather(launcher: Arc<dyn Launcher>) -> impl FnMut(&str) -> Result<Vec<String>> {
    let mut call_count = 0;
    move |value| {
        call_count += 1;
        let key = format!("farside{call_count}");
        put_and_fence_with_timeout(&launcher, &key, value)?;
        (0..launcher.get_process_count()).map(|process_index| launcher.get_value(&key, process_index)).collect()
    }
}

fn put_and_fence_with_timeout(launcher: &Arc<dyn Launcher>, key: &str, value: &str) -> Result<()> {
    let timeout = settings::get_timeout()?;
    let (result_sender, result_receiver) = mpsc::channel();
    let run_fence = {
        let launcher = launcher.clone();
        let key = key.to_owned();
        let value = value.to_owned();
        move || result_sender.send(launcher.put_and_fence(&key, &value))
    };
    thread::Builder::new().spawn(run_fence).context("start a thread")?;
    // `farside run` can identify the late process, so the additional time lets it report the timeout first.
    match result_receiver.recv_timeout(timeout + LAUNCHER_RESPONSE_TIMEOUT) {
        Ok(result) => result,
        Err(_) => Err(create_join_timeout_error(launcher, key, timeout)),
    }
}

/// Returns the first process that has not stored `key`, if the launcher can be queried during a fence.
fn find_late_process(launcher: &Arc<dyn Launcher>, key: &str) -> Option<usize> {
    if !launcher.can_get_during_fence() {
        return None;
    }
    let process_count = launcher.get_process_count();
    let launcher = launcher.clone();
    let key = key.to_owned();
    let (progress_sender, progress_receiver) = mpsc::channel();
    // `get_value` may block on a late process, so a helper thread calls it and sends a message after each success.
    let query_processes = move || {
        for process_index in 0..process_count {
            if launcher.get_value(&key, process_index).is_err() || progress_sender.send(()).is_err() {
                break;
            }
        }
    };
    thread::Builder::new().spawn(query_processes).ok()?;
    (0..process_count).find(|_| progress_receiver.recv_timeout(LAUNCHER_RESPONSE_TIMEOUT).is_err())
}

fn create_join_timeout_error(launcher: &Arc<dyn Launcher>, key: &str, timeout: Duration) -> Error {
    let ranks_per_process = settings::get_ranks_per_process().unwrap_or(1);
    let get_ranks = |index: usize| RankRange(index * ranks_per_process..(index + 1) * ranks_per_process);
    let late_ranks = match find_late_process(launcher, key) {
        Some(process_index) => get_ranks(process_index).to_string(),
        None => "a rank that this launcher cannot identify".to_owned(),
    };
    ErrorKind::System.with_message(format_args!(
        "{late_ranks} did not join the job within {} s of {}. Increase FARSIDE_TIMEOUT to wait longer",
        timeout.as_secs(),
        get_ranks(launcher.get_process_index())
    ))
}
