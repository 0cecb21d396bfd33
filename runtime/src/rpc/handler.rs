//! The server-side trait that `#[farside::service]` implements, through which a server runs the user's handlers.

use super::client::Client;
use super::server::RespondFn;
use super::service::Service;
use crate::error::Result;

/// A value that is being served. The wrapper lets the compiler infer the service from the value's type.
pub struct Served<'a, V: ?Sized>(#[doc(hidden)] pub &'a V);

/// Implemented by a [`Served`] value that implements the service `S`.
#[diagnostic::on_unimplemented(
    message = "this value does not implement the service",
    note = "implement a trait that has `#[farside::service]`, for a type that is `Sync`"
)]
pub trait Offers<S: Service + ?Sized>: Sync {
    /// Decodes the arguments from `payload`, runs the function at `function_index`, and passes its result to `respond`.
    /// Fails without responding if the arguments cannot be decoded or the function returns an error.
    #[doc(hidden)]
    fn handle_call(&self, function_index: usize, client: &Client<S>, payload: &[u8], respond: RespondFn) -> Result<()>;
}
