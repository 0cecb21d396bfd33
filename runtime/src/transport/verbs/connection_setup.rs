//! Connects queue pairs, and probes each with a first transfer before anything depends on it.
//!
//! In a nested `io::Result`, the outer error means that the set-up socket failed. The inner error means that RDMA
//! set-up failed on either rank, so that both can fall back to TCP.

use std::io::{self, Read, Write};
use std::sync::Arc;

use socket2::Socket;

use super::buffer_pool::BUFFER_BYTES;
use super::connection::VerbsConnection;
use super::context::VerbsNic;
use super::objects::QueuePairAddress;
use crate::transport::channel::{Channel, RawBuffer};
use crate::transport::nic::{RdmaChannel, RdmaTransfer};
use crate::types::plain::{Plain, as_bytes, as_bytes_mut, create_zeroed};
use crate::util::wait;

/// Implements `Nic::connect`. Both ranks create a queue pair, connect it and probe it. They exchange their results over
/// `socket` after each of these steps, so that both stop at the same step.
pub fn connect_to_peer(
    nic: Arc<VerbsNic>,
    peer: usize,
    socket: &Socket,
) -> io::Result<io::Result<Box<dyn RdmaChannel>>> {
    let mut connection = match VerbsConnection::new(nic, Some(peer)) {
        Ok(connection) => connection,
        Err(error) => {
            // `None` reports the failure to the peer, which is waiting for an address.
            exchange_value::<QueuePairAddress>(socket, None)?;
            return Ok(Err(error));
        }
    };
    let Some(peer_address) = exchange_value(socket, Some(connection.address))? else {
        return Ok(Err(create_peer_failure_error()));
    };
    if let Err(error) = exchange_status(socket, connection.connect(&peer_address))? {
        return Ok(Err(error));
    }
    if let Err(error) = exchange_status(socket, probe_stream(&mut connection))? {
        return Ok(Err(error));
    }
    Ok(Ok(Box::new(connection)))
}

/// Implements `Nic::probe_loopback_transfer`, which detects memory that the NIC has registered but cannot access.
///
/// # Safety
/// `transfer.local` must be valid during the call.
pub unsafe fn probe_loopback_transfer(nic: Arc<VerbsNic>, transfer: RdmaTransfer) -> io::Result<()> {
    let mut discarded_byte = 0_u8;
    // With no peer, the queue pair is a loopback: it connects to its own address.
    let mut connection = VerbsConnection::new(nic, None)?;
    connection.connect(&connection.address)?;
    // Only a read is certain to have a completion, so one follows the transfer.
    let completion_read = RdmaTransfer { local: RawBuffer(&raw mut discarded_byte, 1), is_write: false, ..transfer };
    for mut transfer in [transfer, completion_read] {
        let mut transfer_count = 0;
        run_probe(&mut connection, |connection| {
            // `start_transfer` removes what it posts from `transfer.local`, and returns the completion count to wait
            // for. Later calls post nothing and return 0, so the maximum keeps that count.
            // SAFETY: `network-buffer-lifetime`; the transfer completes, or its queue pair is destroyed, before this
            // function returns.
            transfer_count = transfer_count.max(unsafe { connection.start_transfer(&mut transfer) }?);
            Ok(transfer.local.is_empty() && connection.get_completed_count() >= transfer_count)
        })?;
    }
    Ok(())
}

/// Sends and receives one full buffer, which detects a network that drops packets of the maximum size.
fn probe_stream(connection: &mut VerbsConnection) -> io::Result<()> {
    let mut bytes = vec![0; BUFFER_BYTES];
    let buffer = RawBuffer::from_mut_slice(&mut bytes);
    let mut sent_bytes = 0;
    let mut received_bytes = 0;
    run_probe(connection, |connection| {
        // Both calls take two buffers, like `writev`, and the second is unused here.
        // SAFETY: `network-buffer-lifetime`; both calls only copy, and `bytes` outlives them.
        unsafe {
            sent_bytes += connection.send([buffer.skip_bytes(sent_bytes), RawBuffer::EMPTY])?;
            received_bytes += connection.receive([buffer.skip_bytes(received_bytes), RawBuffer::EMPTY])?;
        }
        Ok(sent_bytes == BUFFER_BYTES && received_bytes == BUFFER_BYTES)
    })
}

/// Calls `advance_probe` until it returns true for completion, fails, or times out. No other thread progresses
/// `connection` yet, so this function polls for its completions.
fn run_probe(
    connection: &mut VerbsConnection,
    mut advance_probe: impl FnMut(&mut VerbsConnection) -> io::Result<bool>,
) -> io::Result<()> {
    let timeout = connection.nic.probe_timeout;
    let mut poll_once = || {
        connection.poll_completions()?;
        advance_probe(connection)
    };
    let mut result = Ok(false);
    wait::wait_with_timeout(timeout, || {
        result = poll_once();
        !matches!(result, Ok(false))
    });
    let is_complete = result?;
    if !is_complete {
        return Err(io::Error::other(format!("the probe transfer did not complete within {} s", timeout.as_secs())));
    }
    Ok(())
}

/// Sends `own_value` to the peer, and returns the peer's value. `None` means that a rank's step failed.
fn exchange_value<T: Plain>(mut socket: &Socket, own_value: Option<T>) -> io::Result<Option<T>> {
    let own_status = [u8::from(own_value.is_some())];
    let own_payload = [own_value.unwrap_or_else(create_zeroed)];
    socket.write_all(&[&own_status, as_bytes(&own_payload)].concat())?;

    let mut peer_status = [0];
    let mut peer_payload = [create_zeroed::<T>()];
    socket.read_exact(&mut peer_status)?;
    socket.read_exact(as_bytes_mut(&mut peer_payload))?;
    Ok((peer_status == [1]).then_some(peer_payload[0]))
}

/// Exchanges the results of a step that has no value. The inner result is an error unless both ranks succeeded.
fn exchange_status(socket: &Socket, own_result: io::Result<()>) -> io::Result<io::Result<()>> {
    // The `0_u8` is a dummy payload: only `Some` or `None` matters.
    let has_peer_succeeded = exchange_value(socket, own_result.is_ok().then_some(0_u8))?.is_some();
    if own_result.is_ok() && !has_peer_succeeded {
        return Ok(Err(create_peer_failure_error()));
    }
    Ok(own_result)
}

fn create_peer_failure_error() -> io::Error {
    io::Error::other("queue pair set-up failed on the peer")
}
