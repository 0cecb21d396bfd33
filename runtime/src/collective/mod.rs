//! Collective operations on a team of ranks, like those of an MPI communicator.
//!
//! A collective has two levels. The ranks of a node communicate through shared memory, and the first rank of each node,
//! its *leader*, communicates with the other leaders through the network. Every collective runs at least one *checked
//! barrier*, which verifies that all ranks make the same call.
//!
//! | Files | Subject |
//! |---|---|
//! | `communicator`, `context`, `hooks` | A team's thread-safe state, its single-threaded state, and what higher layers can attach |
//! | `call`, `mismatch` | The description of a call, and the report of calls that differ |
//! | `shm_barrier`, `reducing_barrier`, `checked_barrier`, `split_phase` | Barriers, each built on the previous one |
//! | `algorithm` | The table that selects an algorithm |
//! | `eager`, `intranode`, `internode`, `doubling_schedule` | The protocols that move payloads |
//! | `broadcast`, `all_gather`, `exchange`, `reduction`, `consensus` | The operations |
//! | `combine`, `receive_buffer` | Reduction operators, and destinations for lists of unknown length |

mod algorithm;
mod all_gather;
mod broadcast;
mod call;
mod checked_barrier;
mod combine;
mod communicator;
mod consensus;
mod context;
mod doubling_schedule;
mod eager;
mod exchange;
mod hooks;
mod internode;
mod intranode;
mod mismatch;
mod receive_buffer;
mod reducing_barrier;
mod reduction;
mod shm_barrier;
mod split_phase;

pub(crate) use call::{CollectiveCall, call, get_element_type, get_operator_name};
pub(crate) use communicator::{BarrierCounter, Communicator};
pub(crate) use consensus::combine_if_equal;
pub(crate) use context::{CollectiveContext, RankCollectiveState};
pub(crate) use hooks::{BarrierRoundKey, CollectiveObserver, PiggybackFlag};
pub(crate) use receive_buffer::ReceiveBuffer;
pub(crate) use reducing_barrier::{BarrierSummary, select_first};
