//! Assigns cores to ranks, binds threads to them, and finds their NUMA nodes.
//!
//! A rank is a thread. A CPU is a hardware thread, as in Linux. A core has one or more CPUs.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The properties of a rank by which its GPU and its NIC are selected.
#[derive(Clone, Copy, Default)]
pub struct Affinity {
    /// The rank's index among the ranks on its machine.
    pub machine_rank: usize,
    /// The NUMA node of the rank's CPUs, if they all belong to the same one.
    pub numa_node: Option<usize>,
}

/// The cores that a thread may use.
pub struct CoreSet {
    cpus_by_core: Vec<Vec<usize>>,
}

impl CoreSet {
    pub fn from_thread_affinity() -> Self {
        let cpus = list_allowed_cpus();
        #[cfg(feature = "hwloc")]
        if let Some(cpus_by_core) = super::hwloc::group_cpus_by_core(&cpus) {
            return Self { cpus_by_core };
        }
        Self { cpus_by_core: group_cpus_by_sibling_list(&cpus) }
    }

    /// Returns one rank for each core, within the cgroup's CPU quota.
    pub fn get_default_rank_count(&self) -> usize {
        self.cpus_by_core.len().clamp(1, count_usable_cpus())
    }

    /// Returns the CPUs for rank `rank_index` of the `rank_count` that share this set, or an empty list if the ranks
    /// outnumber the cores.
    pub fn assign_cpus(&self, rank_index: usize, rank_count: usize) -> Vec<usize> {
        let core_count = self.cpus_by_core.len();
        // Unassigned cores lie between the ranks' ranges, so that the ranks are spread over all sockets.
        let first_core = rank_index * core_count / rank_count;
        let cores_per_rank = core_count / rank_count;
        self.cpus_by_core[first_core..first_core + cores_per_rank].concat()
    }
}

/// Groups `cpus` into cores according to sysfs.
fn group_cpus_by_sibling_list(cpus: &[usize]) -> Vec<Vec<usize>> {
    let mut sibling_lists = Vec::new();
    let mut cpus_by_core: Vec<Vec<usize>> = Vec::new();
    for &cpu in cpus {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        // The path is unique, so a CPU without this file counts as a separate core.
        let sibling_list = read_to_string(&path).unwrap_or(path);
        if let Some(core) = sibling_lists.iter().position(|known_list| *known_list == sibling_list) {
            cpus_by_core[core].push(cpu);
        } else {
            sibling_lists.push(sibling_list);
            cpus_by_core.push(vec![cpu]);
        }
    }
    cpus_by_core
}

/// Binds the calling thread, and so the threads that it starts, to `cpus`. Does nothing if `cpus` is empty.
pub fn bind_thread(cpus: &[usize]) {
    if cpus.is_empty() {
        return;
    }
    let mut cpu_set = CpuSet::new();
    for &cpu in cpus {
        cpu_set.set(cpu);
    }
    // A sandbox may reject the call, which affects only performance.
    let _ = sched_setaffinity(None, &cpu_set);
}

/// Returns the CPUs in the calling thread's affinity mask.
pub fn list_allowed_cpus() -> Vec<usize> {
    let cpu_set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| cpu_set.is_set(cpu)).collect()
}

/// Returns the NUMA node that contains all of `cpus`, if there is one.
pub fn find_numa_node(cpus: &[usize]) -> Option<usize> {
    let first_cpu = cpus.first()?;
    let mut entries = read_dir(format!("/sys/devices/system/cpu/cpu{first_cpu}")).ok()?.flatten();
    let numa_node = entries.find_map(|entry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok())?;
    let is_in_node = |cpu| Path::new(&format!("/sys/devices/system/cpu/cpu{cpu}/node{numa_node}")).exists();
    cpus.iter().all(is_in_node).then_some(numa_node)
}

/// Returns the NUMA node of the device whose directory is `sysfs_directory`, or `None` if it is unknown.
pub fn read_device_numa_node(sysfs_directory: &str) -> Option<usize> {
    read_to_string(format!("{sysfs_directory}/numa_node")).ok()?.trim().parse().ok()
}

/// Returns the number of threads that can run at once, given the affinity mask and the cgroup's CPU quota.
pub fn count_usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_equal_numbers_of_whole_cores_spread_over_the_machine() {
        let cores = CoreSet { cpus_by_core: (0..8).map(|core| vec![core, core + 8]).collect() };
        let assign_all = |rank_count| Vec::from_iter((0..rank_count).map(|rank| cores.assign_cpus(rank, rank_count)));
        assert_eq!(assign_all(3), [[0, 8, 1, 9], [2, 10, 3, 11], [5, 13, 6, 14]]);
        assert_eq!(assign_all(8)[7], [7, 15]);
        assert!(assign_all(9).iter().all(Vec::is_empty));
    }
}
