//! The three call modes: blocking, non-blocking and one-way. A generated stub is generic over the mode, which
//! determines its return type.
//!
//! A *stub* is the generated value whose methods make the calls. A *one-way* call has no response.

use std::marker::PhantomData;

use super::caller::{CallId, RpcCaller};
use super::codec::Encoder;
use super::message::ONE_WAY_FLAG;
use super::nesting;
use super::reply::{Callee, DecodeFn, Reply};
use crate::error::Result;

/// The rank to which a stub sends a call in the mode `M`.
pub struct CallTarget<'a, M> {
    pub(super) caller: &'a RpcCaller,
    pub(super) service_name: &'static str,
    pub(super) peer: usize,
    /// The nesting depth of the client that created the stub.
    pub(super) depth: usize,
    pub(super) mode: PhantomData<M>,
}

impl<'a, M> CallTarget<'a, M> {
    #[inline]
    fn get_callee(&self, function_index: usize) -> Callee<'a> {
        Callee { caller: self.caller, service_name: self.service_name, function_index, peer: self.peer }
    }

    /// Sends the request, whose label is `function_index` with `label_flags`, which is `ONE_WAY_FLAG` or 0. If
    /// `may_batch`, the request may be held for later ones, which would only delay a blocking call.
    #[inline]
    fn send_call(
        &self,
        function_index: usize,
        label_flags: u32,
        arguments: Result<Encoder>,
        may_batch: bool,
    ) -> Result<CallId> {
        // A handler may use a client that was created outside it, or pass its client to another thread, so either depth
        // may be the greater.
        let depth = self.depth.max(nesting::get_depth());
        let lane_index = self.caller.select_lane(self.peer, function_index, depth)?;
        let label = function_index as u32 | label_flags;
        let hints = self.caller.functions[function_index].caller_hints;
        Ok(self.caller.send_request(lane_index, label, hints, &mut arguments?, may_batch))
    }
}

/// A call mode: [`Blocking`], [`Started`] or [`OneWay`].
pub trait Mode: Sized {
    /// The return type of a call to a function whose result is `T`.
    type Output<'a, T>;

    #[doc(hidden)]
    fn call<'a, T>(
        target: CallTarget<'a, Self>,
        function_index: usize,
        arguments: Result<Encoder>,
        decode_result: DecodeFn<T>,
    ) -> Self::Output<'a, T>;
}

/// A [`Mode`] in which the caller receives the result.
#[diagnostic::on_unimplemented(
    message = "a function with a result cannot be called one-way",
    note = "use `at` or `start` instead of `send`"
)]
pub trait Answered: Mode {}

/// The mode of [`Client::at`](super::Client::at).
pub struct Blocking;
/// The mode of [`Client::start`](super::Client::start).
pub struct Started;
/// The mode of [`Client::send`](super::Client::send).
pub struct OneWay;

impl Answered for Blocking {}
impl Answered for Started {}

impl Mode for Blocking {
    type Output<'a, T> = Result<T>;

    #[inline]
    fn call<T>(
        target: CallTarget<Self>,
        function_index: usize,
        arguments: Result<Encoder>,
        decode_result: DecodeFn<T>,
    ) -> Result<T> {
        let send_result = target.send_call(function_index, 0, arguments, false);
        Reply::new(target.get_callee(function_index), send_result, decode_result).wait()
    }
}

impl Mode for Started {
    type Output<'a, T> = Reply<'a, T>;

    #[inline]
    fn call<'a, T>(
        target: CallTarget<'a, Self>,
        function_index: usize,
        arguments: Result<Encoder>,
        decode_result: DecodeFn<T>,
    ) -> Reply<'a, T> {
        let send_result = target.send_call(function_index, 0, arguments, true);
        Reply::new(target.get_callee(function_index), send_result, decode_result)
    }
}

impl Mode for OneWay {
    type Output<'a, T> = Result<()>;

    #[inline]
    fn call<T>(
        target: CallTarget<Self>,
        function_index: usize,
        arguments: Result<Encoder>,
        _decode_result: DecodeFn<T>,
    ) -> Result<()> {
        match target.send_call(function_index, ONE_WAY_FLAG, arguments, true) {
            Ok(_) => Ok(()),
            Err(error) => Err(target.get_callee(function_index).add_error_context(error)),
        }
    }
}
