//! Orders cores with hwloc, so that adjacent cores share caches and sockets.
//!
//! No hwloc2 value may escape this file: a `cpuset()` that outlives its topology is a use after free, `name()` crashes,
//! and listing NUMA nodes panics.

use hwloc2::{ObjectType, Topology};

/// Groups `cpus` into cores, or returns `None` if one of them is missing from hwloc's topology.
pub fn group_cpus_by_core(cpus: &[usize]) -> Option<Vec<Vec<usize>>> {
    let topology = Topology::new()?;
    let mut cpus_by_core = Vec::new();
    for core in topology.objects_with_type(&ObjectType::Core).ok()? {
        let cpu_set = core.cpuset()?;
        let core_cpus: Vec<usize> = cpus.iter().copied().filter(|&cpu| cpu_set.is_set(cpu as u32)).collect();
        if !core_cpus.is_empty() {
            cpus_by_core.push(core_cpus);
        }
    }
    let grouped_cpu_count: usize = cpus_by_core.iter().map(Vec::len).sum();
    (grouped_cpu_count == cpus.len()).then_some(cpus_by_core)
}
