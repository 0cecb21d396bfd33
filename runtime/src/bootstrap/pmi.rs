//! The message format and the client of PMI-1, a text protocol between a launcher and its processes.
//!
//! Each request and each reply is one line of `key=value` fields, in any order. `launch::pmi_server` is the server.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd};

use super::environment::read_integer;
use super::launcher::Launcher;
use super::pmi_socket::find_inherited_socket;
use super::variables::{PMI_FD_VARIABLE, PMI_RANK_VARIABLE, PMI_SIZE_VARIABLE};
use crate::error::{ErrorContext, ErrorKind, Result};

/// One request or reply.
#[derive(Debug)]
pub struct PmiMessage {
    line: String,
}

impl PmiMessage {
    /// Returns the next message, or `None` once the peer has closed the connection.
    pub fn read_from(reader: &mut impl BufRead) -> Option<Self> {
        let line = reader.lines().next()?.ok()?;
        Some(Self { line })
    }

    pub fn get_field(&self, key: &str) -> Option<&str> {
        self.line.split_whitespace().find_map(|field| field.strip_prefix(key)?.strip_prefix('='))
    }
}

pub fn send_line(mut socket: &UnixStream, line: &str) -> io::Result<()> {
    socket.write_all(format!("{line}\n").as_bytes())
}

/// Returns the key under which a process stores its PID. `farside run` needs it if its own child is a wrapper script.
pub fn format_pid_key(process_index: usize) -> String {
    format!("farside-pid-{process_index}")
}

/// A process's connection to a PMI-1 launcher.
pub(super) struct PmiClient {
    socket: UnixStream,
    /// The name of the job's key-value store.
    kvs_name: String,
    process_index: usize,
    process_count: usize,
}

impl PmiClient {
    /// Connects to the launcher, or returns `None` if one of the PMI-1 variables is unset.
    pub fn connect() -> Result<Option<Self>> {
        let descriptor_number = read_integer(PMI_FD_VARIABLE)?;
        let process_index = read_integer(PMI_RANK_VARIABLE)?;
        let process_count = read_integer(PMI_SIZE_VARIABLE)?;
        let (Some(descriptor_number), Some(process_index), Some(process_count)) =
            (descriptor_number, process_index, process_count)
        else {
            return Ok(None);
        };
        let Some(descriptor) = find_inherited_socket() else {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "{PMI_FD_VARIABLE} is {descriptor_number}, but that descriptor is not a connection to a launcher. \
                 To start a separate job, unset {PMI_FD_VARIABLE}"
            )));
        };
        fcntl_setfd(descriptor, FdFlags::CLOEXEC).context("set FD_CLOEXEC on the launcher's socket")?;
        let socket = descriptor.try_clone_to_owned().context("duplicate the launcher's socket")?.into();

        let mut client = Self { socket, kvs_name: String::new(), process_index, process_count };
        client.send_request("cmd=init pmi_version=1 pmi_subversion=1", "cmd")?;
        client.kvs_name = client.send_request("cmd=get_my_kvsname", "kvsname")?;
        client.put_value(&format_pid_key(process_index), &std::process::id().to_string())?;
        Ok(Some(client))
    }

    fn put_value(&self, key: &str, value: &str) -> Result<()> {
        self.send_request(&format!("cmd=put kvsname={} key={key} value={value}", self.kvs_name), "cmd")?;
        Ok(())
    }

    /// Sends `request`, and returns the field `reply_key` of the reply. A caller that needs no value passes `"cmd"`,
    /// which every reply has.
    fn send_request(&self, request: &str, reply_key: &str) -> Result<String> {
        send_line(&self.socket, request).context("send a request to the launcher")?;
        // The launcher sends only replies, so this temporary buffer cannot consume a later message.
        let Some(reply) = PmiMessage::read_from(&mut BufReader::new(&self.socket)) else {
            return Err(ErrorKind::System.with_message("the launcher closed the PMI connection"));
        };
        let is_success = reply.get_field("rc").is_none_or(|return_code| return_code == "0");
        if is_success && let Some(value) = reply.get_field(reply_key) {
            return Ok(value.to_owned());
        }
        Err(ErrorKind::System.with_message(format_args!("PMI request {request:?} failed with reply {:?}", reply.line)))
    }
}

impl Launcher for PmiClient {
    fn get_process_index(&self) -> usize {
        self.process_index
    }

    fn get_process_count(&self) -> usize {
        self.process_count
    }

    fn put_and_fence(&self, key: &str, value: &str) -> Result<()> {
        self.put_value(&format!("{key}-{}", self.process_index), value)?;
        self.send_request("cmd=barrier_in", "cmd")?;
        Ok(())
    }

    fn get_value(&self, key: &str, process_index: usize) -> Result<String> {
        self.send_request(&format!("cmd=get kvsname={} key={key}-{process_index}", self.kvs_name), "value")
    }

    fn can_get_during_fence(&self) -> bool {
        false
    }

    fn finalize(&self) -> Result<()> {
        self.send_request("cmd=finalize", "cmd")?;
        Ok(())
    }

    fn abort(&self, exit_status: i32) {
        let _ = send_line(&self.socket, &format!("cmd=abort exitcode={exit_status}"));
    }

    fn get_hang_up_descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
