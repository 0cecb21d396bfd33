//! Progress: receives from and sends on every link that is ready.
//!
//! A thread of the rank makes progress while it waits. While the rank computes or sleeps, its progress thread does.
//! `ProgressCoordinator` switches between the two.
//!
//! An *endpoint* is a rank's network state, and a *link* is its connection to one peer. An RDMA link keeps its socket,
//! but carries no data on it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Endpoint, EndpointState, get_link};
use crate::transport::poll::{create_poll_fd, poll_descriptors};
use crate::util::call_context::WaitReason;
use crate::util::wait::{PollResult, Wakeup};

/// The result of polling an endpoint's links once.
struct PollOutcome {
    /// Whether any link had input.
    has_received: bool,
    /// Whether any link may have input left, for which no further event is reported.
    has_more_input: bool,
}

#[inline]
fn push_unique(peers: &mut Vec<usize>, peer: usize) {
    if !peers.contains(&peer) {
        peers.push(peer);
    }
}

impl Endpoint {
    /// One poll of a wait: progresses `endpoint`, if there is one, and then checks `is_ready`.
    #[inline]
    pub fn progress_and_poll(
        endpoint: Option<&Self>,
        is_busy_waiting: bool,
        is_ready: impl FnOnce() -> bool,
    ) -> PollResult {
        let has_received = endpoint.is_some_and(|endpoint| endpoint.make_progress(is_busy_waiting));
        if is_ready() {
            PollResult::Ready
        } else if has_received {
            // A rank that keeps polling serves requests far sooner than a thread that must be woken for each.
            PollResult::Progressed
        } else {
            PollResult::Idle
        }
    }

    /// Polls the links, and returns whether any had input. `is_busy_waiting` means that the caller polls again soon.
    pub fn make_progress(&self, is_busy_waiting: bool) -> bool {
        let mut has_received = false;
        loop {
            let outcome = self.poll_links(&mut self.lock_state(), is_busy_waiting);
            has_received |= outcome.has_received;
            // A caller that is about to sleep must consume all input, because its event has already been reported.
            if is_busy_waiting || !outcome.has_more_input {
                break;
            }
        }
        self.progress_coordinator.record_waiter_progress(is_busy_waiting);
        has_received
    }

    /// Makes progress until `is_ready`, which is called under the endpoint's lock, returns true.
    pub(in crate::transport) fn wait_until(&self, is_ready: impl FnMut(&mut EndpointState) -> bool) {
        self.wait_with_reason(WaitReason::Operation("a wait for the network"), is_ready)
    }

    /// As `wait_until`, with the `reason` that diagnostics report.
    pub(super) fn wait_with_reason(&self, reason: WaitReason, mut is_ready: impl FnMut(&mut EndpointState) -> bool) {
        if is_ready(&mut self.lock_state()) {
            return;
        }
        let endpoint = self.has_links().then_some(self);
        let wakeup = Wakeup::Event(self.job.get_rank_event_count(self.rank));
        self.waiter.wait_until(reason, wakeup, self.waiter.get_default_busy_duration(), |is_busy_waiting| {
            Self::progress_and_poll(endpoint, is_busy_waiting, || is_ready(&mut self.lock_state()))
        });
    }

    /// The body of the progress thread. It returns once the endpoint is closed.
    pub(in crate::transport) fn run_progress_thread(&self) {
        let run_loop = || self.progress_coordinator.run_progress_loop(|| self.poll_links_before_sleep());
        if let Err(payload) = catch_unwind(AssertUnwindSafe(run_loop)) {
            self.job.signal_panic(self.rank, &*payload);
        }
    }

    /// Polls the links for the progress thread. Returns the descriptors to sleep on, or `None` if input remains.
    fn poll_links_before_sleep(&self) -> Option<Vec<libc::pollfd>> {
        let state = &mut *self.lock_state();
        // The notification is armed before the poll, so that no completion is missed between the two.
        let completion_poll_fd = self.nic.as_ref().map(|nic| create_poll_fd(nic.arm_notification()));
        // `false`, because this thread is about to sleep and is not busy-waiting.
        let outcome = self.poll_links(state, false);
        self.progress_coordinator.mark_parked();
        if outcome.has_more_input {
            return None;
        }
        let socket_poll_fds = state.socket_poller.prepare_poll_fds(&state.unsent_peers);
        Some(socket_poll_fds.iter().copied().chain(completion_poll_fd).collect())
    }

    /// Receives once from each link that has input, sends queued output, and wakes the rank's sleeping threads if their
    /// conditions may have changed.
    fn poll_links(&self, state: &mut EndpointState, is_busy_waiting: bool) -> PollOutcome {
        // The sockets of RDMA links only show that their peers are alive, so a busy wait skips the system call.
        if state.has_socket_links || !is_busy_waiting {
            self.poll_sockets(state);
        }
        if let Some(nic) = &self.nic {
            nic.poll_completions(&mut |peer| {
                // A link that is still being set up is marked as readable when it is installed.
                if state.links.contains_key(&peer) {
                    push_unique(&mut state.readable_peers, peer);
                }
            });
        }
        let has_received = !state.readable_peers.is_empty();

        let mut should_wake_waiters = self.receive_from_readable_links(state);
        should_wake_waiters |= self.send_queued_output(state);
        if should_wake_waiters {
            self.job.get_rank_event_count(self.rank).notify_all();
            // A parked progress thread does not yet poll these peers' sockets for output. `false` makes it do so at
            // once, without the idle timeout of a new batch.
            if !state.unsent_peers.is_empty() {
                self.progress_coordinator.notify_change(false);
            }
        }
        PollOutcome { has_received, has_more_input: !state.readable_peers.is_empty() }
    }

    /// Applies the sockets' events to their links, and adds the peers with input to `readable_peers`.
    #[inline]
    fn poll_sockets(&self, state: &mut EndpointState) {
        if !poll_descriptors(state.socket_poller.prepare_poll_fds(&state.unsent_peers)) {
            return;
        }
        state.socket_poller.for_each_ready(|peer, events| {
            let link = get_link(&mut state.links, peer);
            if events.is_writable {
                link.is_send_blocked = false;
            }
            if events.is_read_closed {
                link.is_peer_closed = true;
            }
            if events.is_readable {
                link.poll_disconnect().unwrap_or_else(|error| self.abort_on_disconnect(peer, error));
                push_unique(&mut state.readable_peers, peer);
            }
        });
    }

    /// Receives once from each of `readable_peers`, and keeps those that may have more input. Returns whether the
    /// condition of a wait may have changed, which is not the case if a socket only delivered requests.
    #[inline]
    fn receive_from_readable_links(&self, state: &mut EndpointState) -> bool {
        let mut should_wake_waiters = false;
        state.readable_peers.retain(|&peer| {
            let link = get_link(&mut state.links, peer);
            let previous_event_count = link.count_receive_events();
            let has_more_input = match link.receive_frames(&*self.request_handler) {
                Ok(has_more_input) => has_more_input,
                Err(_) if link.is_disconnecting => {
                    state.socket_poller.deregister_socket(peer);
                    false
                }
                Err(error) => self.abort_on_disconnect(peer, error),
            };
            should_wake_waiters |=
                link.count_receive_events() != previous_event_count || link.uses_rdma() || link.is_disconnecting;
            if link.count_unsent_bytes() > 0 {
                push_unique(&mut state.unsent_peers, peer);
            }
            has_more_input
        });
        should_wake_waiters
    }

    /// Sends to each of `unsent_peers`, and keeps those that still have queued output. Returns whether the condition of
    /// a wait may have changed.
    #[inline]
    fn send_queued_output(&self, state: &mut EndpointState) -> bool {
        let mut should_wake_waiters = false;
        state.unsent_peers.retain(|&peer| {
            let link = get_link(&mut state.links, peer);
            should_wake_waiters |= link.count_unsent_bytes() > 0 || link.is_disconnecting;
            match link.send_queued() {
                Ok(()) => link.count_unsent_bytes() > 0,
                Err(_) if link.is_disconnecting => false,
                Err(error) => self.abort_on_disconnect(peer, error),
            }
        });
        should_wake_waiters
    }
}
