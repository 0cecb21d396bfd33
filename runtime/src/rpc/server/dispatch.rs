//! Handles one request: a fence, a flush, or a call of a service's function.
//!
//! A *lane* is an ordered queue of remote calls from one rank, at the index `lane * rank_count + source_rank`. A
//! *fence* suspends it until enough *one-way* calls, which have no response, have been handled in another lane. A
//! *flush* is answered once the calls and writes of earlier handlers are complete. `label` distinguishes the three.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::response_queue::ResponseQueue;
use super::{IncomingCall, RpcServer};
use crate::error::Result;
use crate::rpc::codec::{Encoder, PlainCodec, ValueCodec};
use crate::rpc::hints::Hints;
use crate::rpc::mailboxes::get_lane_depth;
use crate::rpc::message::{FENCE_LABEL, FlushScope, ONE_WAY_FLAG};

impl RpcServer<'_> {
    /// Handles a request from the lane at `lane_index`. If it is a call, returns the server hints of its function.
    ///
    /// A panic in a handler ends the job, and so does an error in a one-way call, which has no response to report it.
    #[inline]
    pub(super) fn handle_request(
        &self,
        lane_index: usize,
        label: u32,
        mut payload: &[u8],
        responses: &mut ResponseQueue,
    ) -> Option<Hints> {
        let fence_state = &self.fence_states[lane_index];
        if label == FENCE_LABEL {
            let required_count = PlainCodec.decode(&mut payload).expect("the payload of a fence is one word");
            fence_state.required_count.store(required_count, Relaxed);
            return None;
        }

        let mailboxes = &self.caller.mailboxes;
        let worker = &self.request_region.worker;
        let source_rank = lane_index % mailboxes.get_rank_count();
        let transport = mailboxes.transports[source_rank];
        if let Some(scope) = FlushScope::from_label(label) {
            self.caller.flush(scope);
            worker.complete_writes();
            let protocol = Hints::default().select_protocol(transport);
            responses.enqueue_response(mailboxes, Ok(Encoder::new_empty()), protocol);
            return None;
        }

        let is_one_way = label & ONE_WAY_FLAG != 0;
        let function_index = (label & !ONE_WAY_FLAG) as usize;
        let function = &self.caller.functions[function_index];
        let describe_call = || {
            format!("`{}::{}`, for rank {}", self.service_name, function.name, mailboxes.get_rank_in_job(source_rank))
        };
        let respond = &mut |result: Result<Encoder>| {
            if !is_one_way {
                responses.enqueue_response(mailboxes, result, function.server_hints.select_protocol(transport));
            } else if let Err(error) = result {
                let verb = format!("failed in {}", describe_call());
                worker.job.abort_with_error(error.with_failed_rank(worker.rank, &verb));
            }
        };
        let depth = get_lane_depth(lane_index / mailboxes.get_rank_count());
        let call = IncomingCall { function_index, source_rank, depth };
        match catch_unwind(AssertUnwindSafe(|| (self.dispatch)(call, payload, respond))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => respond(Err(error)),
            Err(panic) => {
                worker.job.signal_panic_with_verb(worker.rank, &format!("panicked in {}", describe_call()), &*panic);
                worker.job.unwind_or_exit()
            }
        }
        if is_one_way {
            let handled_count = fence_state.handled_one_way_count.load(Relaxed);
            fence_state.handled_one_way_count.store(handled_count + 1, Release);
        }
        Some(function.server_hints)
    }
}
