//! Lets a program defer SIGTERM, for example to save a checkpoint before a batch system's time limit.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use signal_hook::consts::SIGTERM;
use signal_hook::flag;

use crate::bootstrap::signal_disposition::get_disposition;
use crate::error::{ErrorContext, Result};
use crate::util::sync::lock;

/// This is `None` until the first listener is created.
static TERMINATION_HANDLER: Mutex<Option<TerminationHandler>> = Mutex::new(None);

/// The state of the process's SIGTERM handler.
#[derive(Default)]
struct TerminationHandler {
    is_requested: Arc<AtomicBool>,
    has_no_listener: Arc<AtomicBool>,
    listener_count: usize,
}

impl TerminationHandler {
    fn install() -> Result<Self> {
        let handler = Self::default();
        // A handler cannot be uninstalled, so it emulates the default action while there is no listener.
        if get_disposition(SIGTERM) == libc::SIG_DFL {
            flag::register_conditional_default(SIGTERM, handler.has_no_listener.clone()).context("handle SIGTERM")?;
        }
        flag::register(SIGTERM, handler.is_requested.clone()).context("handle SIGTERM")?;
        Ok(handler)
    }

    fn add_listener(&mut self) -> TerminationListener {
        self.listener_count += 1;
        self.has_no_listener.store(false, Relaxed);
        TerminationListener { is_requested: self.is_requested.clone() }
    }

    fn remove_listener(&mut self) {
        self.listener_count -= 1;
        self.has_no_listener.store(self.listener_count == 0, Relaxed);
    }
}

/// While a listener exists, SIGTERM is recorded and does not terminate the process.
pub struct TerminationListener {
    is_requested: Arc<AtomicBool>,
}

impl TerminationListener {
    pub fn new() -> Result<Self> {
        let mut installed_handler = lock(&TERMINATION_HANDLER);
        let handler = match &mut *installed_handler {
            Some(handler) => handler,
            None => installed_handler.insert(TerminationHandler::install()?),
        };
        Ok(handler.add_listener())
    }

    /// Whether the process has received SIGTERM.
    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Relaxed)
    }
}

impl Drop for TerminationListener {
    fn drop(&mut self) {
        if let Some(handler) = &mut *lock(&TERMINATION_HANDLER) {
            handler.remove_listener();
        }
    }
}
