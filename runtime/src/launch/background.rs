//! Runs blocking operations on detached threads, so that the supervisor's event loop never blocks on them.

use crate::error::{ErrorContext, Result, print_diagnostic};

/// The stacks are small, because the launcher has two threads for each process.
const STACK_BYTES: usize = 256 << 10;

pub fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).context("start a thread")?;
    Ok(())
}

/// Prints `message` to standard error, which may be a full pipe.
pub fn print_in_background(message: String) {
    let _ = spawn_thread(move || print_diagnostic(message));
}
