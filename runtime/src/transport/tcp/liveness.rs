//! Distinguishes a dead connection from a peer that is only stopped or slow to read.
//!
//! The peer's kernel acknowledges probes whatever its process does. `TCP_USER_TIMEOUT` cannot make the distinction: it
//! also expires while the peer's receive window stays closed.

use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

/// The kernel's maximum. With probes at 1/100 of the timeout, `is_unreachable` reports a failure before the kernel
/// does.
const KEEPALIVE_PROBE_COUNT: u32 = 127;
/// The kernel counts keepalive times in whole seconds.
const MIN_KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// Data counts as unacknowledged after this time, which is far longer than a round trip.
const MIN_UNACKNOWLEDGED_MILLISECONDS: u32 = 500;

/// Makes the kernel probe the connection while it is idle, often enough to detect a failure within `timeout`.
pub fn enable_keepalive(socket: &Socket, timeout: Duration) -> io::Result<()> {
    let idle_time = (timeout / 4).max(MIN_KEEPALIVE_INTERVAL);
    let interval = (timeout / 100).max(MIN_KEEPALIVE_INTERVAL);
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(idle_time).with_interval(interval).with_retries(KEEPALIVE_PROBE_COUNT),
    )
}

/// Returns `None` for a socket that is not TCP.
fn get_tcp_info(socket: &Socket) -> Option<libc::tcp_info> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeros are a valid `tcp_info`, and the kernel writes at most `length` bytes of it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let status = libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut length,
        );
        (status == 0).then_some(info)
    }
}

/// Whether the peer's kernel has sent nothing for `timeout`, although probes or data await its acknowledgement.
pub fn is_unreachable(socket: &Socket, timeout: Duration) -> bool {
    let Some(info) = get_tcp_info(socket) else { return false };
    let idle_milliseconds = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    // The `tcpi_last_*` fields are ages in milliseconds. So data has been retransmitted since the peer last responded,
    // and at least `MIN_UNACKNOWLEDGED_MILLISECONDS` ago.
    let has_unacknowledged_data = info.tcpi_retransmits > 0
        && (MIN_UNACKNOWLEDGED_MILLISECONDS..idle_milliseconds).contains(&info.tcpi_last_data_sent);
    // `tcpi_probes` is the number of unanswered probes.
    u128::from(idle_milliseconds) >= timeout.as_millis() && (info.tcpi_probes > 1 || has_unacknowledged_data)
}

/// Whether the peer's kernel has yet to acknowledge bytes that were written to `socket`.
pub fn has_unacknowledged_bytes(socket: &Socket) -> bool {
    let mut byte_count: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut byte_count) };
    byte_count > 0
}
