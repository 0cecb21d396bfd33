//! The interface through which a link passes its peer's requests to the layer that executes them.
//!
//! A *link* is a rank's connection to one peer. A request is a *frame*: a header and a body.

use std::io;

use super::channel::RawBuffer;
use super::wire::FrameHeader;

/// Sends the response to the request that is being handled.
pub struct ResponseSender<'a>(pub(super) &'a mut dyn FnMut(RawBuffer) -> io::Result<()>);

impl ResponseSender<'_> {
    pub fn send(self, response: &[u8]) -> io::Result<()> {
        (self.0)(RawBuffer::from_slice(response))
    }

    /// Sends a response that may be in shared memory.
    ///
    /// # Safety
    /// `response` must be readable during the call.
    pub unsafe fn send_raw(self, response: RawBuffer) -> io::Result<()> {
        (self.0)(response)
    }
}

/// Executes peers' requests on one rank's memory. It is called under the lock of the rank's network state. An error
/// means that a request is malformed, and aborts the job.
///
/// # Safety
/// An address from `find_body_destination` must stay writable until the frame's body has arrived.
pub unsafe trait RequestHandler: Send + Sync {
    /// Makes the NIC's earlier RDMA writes visible. It is called when frames arrive through the NIC, before they are
    /// handled.
    fn make_rdma_writes_visible(&self) -> io::Result<()>;

    /// Returns the address to which the body of a `Put` or `SparseMessage` frame is written as it arrives. The address
    /// must be valid for `header.body_length` bytes. `None` means that the CPU cannot access the destination, so the
    /// body is buffered and passed to `handle_request`.
    fn find_body_destination(&self, header: &FrameHeader) -> io::Result<Option<*mut u8>>;

    /// Executes a request whose whole `body` has arrived.
    fn handle_request(&self, header: &FrameHeader, body: &[u8], response_sender: ResponseSender) -> io::Result<()>;
}
