//! The server of PMI-1: a key-value store and a barrier. `bootstrap::pmi` has the message format and the client.
//!
//! PMI-1 is the start-up protocol between a launcher and its processes. Each process is one client.

use std::collections::{HashMap, HashSet};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::failure::JobFailure;
use crate::bootstrap::pmi::{PmiMessage, format_pid_key, send_line};

#[derive(Clone, Copy, PartialEq)]
pub enum PmiClientState {
    NotJoined,
    /// The client has sent `init`, and has not sent `finalize`.
    Joined,
    Finalized,
}

struct ClientConnection {
    socket: Arc<UnixStream>,
    state: PmiClientState,
}

impl ClientConnection {
    /// Errors are ignored, because the exit of a process is reported separately.
    fn send_reply(&self, reply: &str) {
        let _ = send_line(&self.socket, reply);
    }
}

#[derive(Default)]
pub struct PmiServer {
    /// Indexed by process.
    clients: Vec<ClientConnection>,
    key_value_store: HashMap<String, String>,
    processes_in_barrier: HashSet<usize>,
}

impl PmiServer {
    pub fn add_client(&mut self, socket: Arc<UnixStream>) {
        self.clients.push(ClientConnection { socket, state: PmiClientState::NotJoined });
    }

    pub fn get_client_state(&self, process_index: usize) -> PmiClientState {
        self.clients[process_index].state
    }

    /// Returns the PID that the process stored when it joined.
    pub fn get_pid(&self, process_index: usize) -> Option<i32> {
        self.key_value_store.get(&format_pid_key(process_index))?.parse().ok()
    }

    /// Returns the first process that is missing from a barrier that others have entered.
    pub fn find_late_process(&self) -> Option<usize> {
        if self.processes_in_barrier.is_empty() {
            return None;
        }
        (0..self.clients.len()).find(|process_index| !self.processes_in_barrier.contains(process_index))
    }

    pub fn has_joined_client(&self) -> bool {
        self.clients.iter().any(|client| client.state != PmiClientState::NotJoined)
    }

    /// Handles `request` of process `process_index`. Returns a failure if it is an abort.
    pub fn handle_request(&mut self, process_index: usize, request: &PmiMessage) -> Result<(), JobFailure> {
        let get_field = |key| request.get_field(key).unwrap_or_default();
        let client = &mut self.clients[process_index];
        match get_field("cmd") {
            "init" if client.state == PmiClientState::NotJoined => {
                client.state = PmiClientState::Joined;
                client.send_reply("cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0");
            }
            "init" => client.send_reply("cmd=response_to_init rc=-1 msg=a_process_runs_one_job"),
            "get_my_kvsname" => client.send_reply("cmd=my_kvsname kvsname=farside"),
            "put" => {
                self.key_value_store.insert(get_field("key").into(), get_field("value").into());
                client.send_reply("cmd=put_result rc=0");
            }
            "get" => match self.key_value_store.get(get_field("key")) {
                Some(value) => client.send_reply(&format!("cmd=get_result rc=0 value={value}")),
                None => client.send_reply("cmd=get_result rc=-1 msg=no_such_key"),
            },
            "barrier_in" => self.enter_barrier(process_index),
            "finalize" => {
                client.state = PmiClientState::Finalized;
                client.send_reply("cmd=finalize_ack");
            }
            "abort" => {
                // An abort is always a failure, so a missing, invalid or zero status becomes 1.
                let exit_status: u8 = get_field("exitcode").parse().unwrap_or(1);
                return Err(JobFailure::from_abort(exit_status.max(1)));
            }
            _ => client.send_reply("cmd=error rc=-1 msg=unknown_request"),
        }
        Ok(())
    }

    fn enter_barrier(&mut self, process_index: usize) {
        self.processes_in_barrier.insert(process_index);
        if self.processes_in_barrier.len() == self.clients.len() {
            self.processes_in_barrier.clear();
            for client in &self.clients {
                client.send_reply("cmd=barrier_out");
            }
        }
    }
}
