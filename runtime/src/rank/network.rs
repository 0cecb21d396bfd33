//! Opens the ranks' endpoints: at start-up if the job has several nodes, and otherwise when a segment or a team first
//! needs them.
//!
//! An *endpoint* is a rank's network state. A rank is a thread, and a *node* is the ranks that share memory. A
//! *segment* is memory that a team of ranks allocates collectively.

use std::sync::Arc;

use super::{ProcessState, Rank};
use crate::bootstrap::affinity::Affinity;
use crate::bootstrap::launcher::AllGather;
use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::segment::NetworkOpener;
use crate::transport::{self, Endpoint, EndpointConfig};

impl ProcessState {
    /// Opens an endpoint for each of this process's ranks. `get_affinity(rank)` selects the rank's NIC. Collective over
    /// processes.
    pub fn open_endpoints(&self, all_gather: AllGather, get_affinity: impl Fn(usize) -> Affinity) -> Result<()> {
        let mut configs = Vec::new();
        for (worker, region_table) in self.workers.iter().zip(&self.region_tables) {
            let affinity = get_affinity(worker.rank);
            configs.push(EndpointConfig {
                waiter: worker.waiter.clone(),
                request_handler: region_table.clone(),
                affinity,
            });
        }
        let endpoints = transport::open_endpoints(&self.workers[0].job, all_gather, configs)?;
        self.watchdog.set_endpoints(&endpoints);
        for (worker, endpoint) in self.workers.iter().zip(endpoints) {
            worker.set_endpoint(endpoint);
        }
        Ok(())
    }
}

impl NetworkOpener for Rank {
    /// The first rank of each process opens the endpoints of all its ranks. The others only take part in the
    /// all-gather.
    fn open_network(&self, call: CollectiveCall) {
        let all_gather = &mut |own_value: &str| {
            let rank_values = self.all_gather_checked(call, own_value.as_bytes());
            let process_values = rank_values.into_iter().step_by(self.job.ranks_per_process);
            Ok(process_values.map(String::from_utf8_lossy_owned).collect())
        };
        let result = if self.id() == self.job.process_ranks.0.start {
            self.state.process.open_endpoints(all_gather, |_| Affinity::default())
        } else {
            all_gather("").map(drop)
        };
        self.job.unwrap_or_abort(self.id(), result);
        self.run_checked_barrier(call);
    }
}

impl Rank {
    /// Returns `None` until the network has been opened.
    #[inline]
    pub(crate) fn get_endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.worker.get_endpoint()
    }
}
