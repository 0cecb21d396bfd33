//! `Reply`: the handle of a call whose result is outstanding.

use super::caller::{CallId, RpcCaller};
use super::codec::decode_error_response;
use super::message::SUCCESS_LABEL;
use crate::error::{Error, Result};
use crate::util::call_context::record_caller;

/// Decodes a function's result from the payload of a response.
pub type DecodeFn<T> = fn(&mut &[u8]) -> Result<T>;

/// The function and the rank that a call addresses.
#[derive(Clone, Copy)]
pub struct Callee<'a> {
    pub caller: &'a RpcCaller,
    pub service_name: &'static str,
    pub function_index: usize,
    pub peer: usize,
}

impl Callee<'_> {
    /// Prefixes the message of `error` with the function and the rank.
    #[cold]
    pub fn add_error_context(self, error: Error) -> Error {
        let Self { caller, service_name, function_index, peer } = self;
        let function_name = caller.functions[function_index].name;
        error.kind().with_message(format_args!("`{service_name}::{function_name}` on rank {peer}: {error}"))
    }
}

enum ReplyState<T> {
    Sent(CallId),
    /// The response has been decoded, or the request could not be sent.
    Done(Result<T>),
    /// `wait` has taken the previous state.
    Taken,
}

/// The result of a call that has been started. If this is dropped, the call still runs and its result is discarded.
#[must_use = "`wait` returns the call's result or error"]
pub struct Reply<'a, T> {
    callee: Callee<'a>,
    decode_result: DecodeFn<T>,
    state: ReplyState<T>,
}

#[inline]
fn decode_response<T>(decode_result: DecodeFn<T>, label: u32, mut payload: &[u8]) -> Result<T> {
    if label != SUCCESS_LABEL {
        return Err(decode_error_response(label, payload));
    }
    decode_result(&mut payload)
}

impl<'a, T> Reply<'a, T> {
    #[inline]
    pub(super) fn new(callee: Callee<'a>, send_result: Result<CallId>, decode_result: DecodeFn<T>) -> Self {
        let state = match send_result {
            Ok(call_id) => ReplyState::Sent(call_id),
            Err(error) => ReplyState::Done(Err(error)),
        };
        Self { callee, decode_result, state }
    }

    /// Whether [`wait`](Self::wait) would return immediately. One-sided.
    pub fn is_done(&mut self) -> bool {
        let ReplyState::Sent(call_id) = self.state else { return true };
        let caller = self.callee.caller;
        caller.make_progress();
        let decode = |label, payload: &[u8]| decode_response(self.decode_result, label, payload);
        let Some(result) = caller.poll_response(call_id, decode) else { return false };
        self.state = ReplyState::Done(result);
        true
    }

    /// Waits for the result. One-sided.
    ///
    /// # Errors
    ///
    /// Returns the handler's error, or the reason why the call could not be made.
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        record_caller();
        let caller = self.callee.caller;
        let hints = caller.functions[self.callee.function_index].caller_hints;
        let decode_result = self.decode_result;
        let result = match std::mem::replace(&mut self.state, ReplyState::Taken) {
            ReplyState::Sent(call_id) => caller
                .wait_for_response(call_id, hints, |label, payload| decode_response(decode_result, label, payload)),
            ReplyState::Done(result) => result,
            ReplyState::Taken => unreachable!("`wait` consumes the reply, so it is called only once"),
        };
        result.map_err(|error| self.callee.add_error_context(error))
    }
}

impl<T> Drop for Reply<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let ReplyState::Sent(call_id) = self.state {
            self.callee.caller.discard_response(call_id);
        }
    }
}
