//! The nesting depth of calls, and the standby threads that serve nested calls.
//!
//! A call from outside a handler has depth 0, and a call from a handler is one deeper than the call being handled. Each
//! depth has its own lane (an ordered queue of calls between two ranks) and its own server thread, so a call never
//! waits for a thread that is waiting for that call.

use std::cell::RefCell;
use std::sync::{Arc, Condvar, Mutex};

use crate::util::sync::lock;

/// The maximum number of nested calls: one from outside a handler, and three from handlers.
pub const MAX_CALL_DEPTH: usize = 4;

#[derive(Default)]
struct HandlerContext {
    /// The depth of the calls that this thread makes.
    depth: usize,
    /// The standby threads of the service whose handlers this thread runs, if any.
    standby_threads: Option<Arc<StandbyThreads>>,
}

thread_local! {
    static HANDLER_CONTEXT: RefCell<HandlerContext> =
        const { RefCell::new(HandlerContext { depth: 0, standby_threads: None }) };
}

/// Activates the threads that serve the lanes of nested calls. They sleep until a handler makes such a call.
#[derive(Default)]
pub struct StandbyThreads {
    /// The greatest depth that needs a thread.
    requested_depth: Mutex<usize>,
    depth_changed: Condvar,
}

impl StandbyThreads {
    /// Wakes the standby threads for all depths up to `depth`.
    pub fn request_depth(&self, depth: usize) {
        let mut requested_depth = lock(&self.requested_depth);
        if depth > *requested_depth {
            *requested_depth = depth;
            self.depth_changed.notify_all();
        }
    }

    /// Blocks without a timeout, so that the watchdog counts this thread as parked.
    pub fn wait_until_requested(&self, depth: usize) {
        let guard = lock(&self.requested_depth);
        drop(self.depth_changed.wait_while(guard, |requested_depth| *requested_depth < depth));
    }
}

/// Restores a thread's previous context when it is dropped.
pub struct HandlerContextGuard {
    previous_context: HandlerContext,
}

impl Drop for HandlerContextGuard {
    fn drop(&mut self) {
        HANDLER_CONTEXT.set(std::mem::take(&mut self.previous_context));
    }
}

/// Marks this thread as one that runs handlers, until the result is dropped.
pub fn enter_handler_context(standby_threads: &Arc<StandbyThreads>) -> HandlerContextGuard {
    let context = HandlerContext { depth: 0, standby_threads: Some(standby_threads.clone()) };
    HandlerContextGuard { previous_context: HANDLER_CONTEXT.replace(context) }
}

/// Sets the depth of the calls that this thread makes.
pub fn set_depth(depth: usize) {
    HANDLER_CONTEXT.with_borrow_mut(|context| context.depth = depth);
}

#[inline]
pub fn get_depth() -> usize {
    HANDLER_CONTEXT.with_borrow(|context| context.depth)
}

/// If this thread runs handlers, makes a standby thread serve the lanes from `depth` on, because this one may block.
pub fn wake_standby_thread(depth: usize) {
    HANDLER_CONTEXT.with_borrow(|context| {
        if let Some(standby_threads) = &context.standby_threads {
            standby_threads.request_depth(depth);
        }
    });
}
