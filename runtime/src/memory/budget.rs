//! Checks allocations against the memory that is available on the machine and in this process's control groups.
//!
//! Linux overcommits: it grants any mapping, and kills the process later. Checking first turns that into an error.

use std::fs::read_to_string;
use std::path::Path;

use crate::bootstrap::cgroup::{find_entry, list_memory_groups};

/// Reading the limits takes much longer than a small allocation, so one reading covers up to this many further bytes.
const MAX_UNCHECKED_BYTES: u64 = 4 << 20;
/// The available memory divided by this is left for page tables and the ranks' stacks.
const OVERHEAD_DIVISOR: u64 = 64;

/// The memory that is available on the machine, or in one control group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryLimit {
    pub available_bytes: u64,
    /// `None` for the limit of the whole machine.
    pub cgroup_id: Option<u64>,
}

impl MemoryLimit {
    /// Returns the limit's name for messages.
    pub fn get_name(&self) -> &'static str {
        if self.cgroup_id.is_some() { "this job's cgroup" } else { "this machine" }
    }
}

/// Reads the limits from `proc` and `sys` under `root`, in ascending order. The result is never empty.
fn list_limits(root: &Path) -> Vec<MemoryLimit> {
    let meminfo = read_to_string(root.join("proc/meminfo")).unwrap_or_default();
    // Without this entry, the machine is treated as unlimited.
    let machine_bytes = find_entry(&meminfo, "MemAvailable:").map_or(u64::MAX, |kib| kib << 10);
    let mut limits = vec![MemoryLimit { available_bytes: machine_bytes, cgroup_id: None }];
    for group in list_memory_groups(root) {
        limits.push(MemoryLimit { available_bytes: group.available_bytes, cgroup_id: Some(group.id) });
    }
    limits.sort_by_key(|limit| limit.available_bytes);
    limits
}

/// Returns the available bytes and the name of the lowest limit.
pub fn get_available_memory() -> (u64, &'static str) {
    let lowest_limit = list_limits(Path::new("/"))[0];
    (lowest_limit.available_bytes, lowest_limit.get_name())
}

/// Checks a sequence of allocations, without reading the limits again for each small one.
#[derive(Default)]
pub struct MemoryBudget {
    /// The bytes that can be allocated before the limits must be read again.
    allowance_bytes: u64,
}

impl MemoryBudget {
    /// Checks an allocation against every limit, less the `reserved_bytes` of other allocations in progress.
    ///
    /// `get_requested_bytes` returns the allocation's size in the control group with the given ID, or on the whole
    /// machine for `None`. The error is the exceeded limit, with the bytes that an allocation could use.
    pub fn try_reserve(
        &mut self,
        get_requested_bytes: impl Fn(Option<u64>) -> u128,
        reserved_bytes: u64,
    ) -> Result<(), MemoryLimit> {
        if let Some(remaining_bytes) = u128::from(self.allowance_bytes).checked_sub(get_requested_bytes(None)) {
            self.allowance_bytes = remaining_bytes as u64;
            return Ok(());
        }
        let mut allowance_bytes = MAX_UNCHECKED_BYTES;
        for MemoryLimit { available_bytes, cgroup_id } in list_limits(Path::new("/")) {
            let margin_bytes = available_bytes / OVERHEAD_DIVISOR + MAX_UNCHECKED_BYTES + reserved_bytes;
            let available_bytes = available_bytes.saturating_sub(margin_bytes);
            let Some(remaining_bytes) = u128::from(available_bytes).checked_sub(get_requested_bytes(cgroup_id)) else {
                return Err(MemoryLimit { available_bytes, cgroup_id });
            };
            allowance_bytes = allowance_bytes.min(remaining_bytes as u64);
        }
        self.allowance_bytes = allowance_bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the lowest limit of a machine that has 8000 KiB available and `files`, as paths with their contents.
    fn find_lowest_limit(files: &[(&str, &str)]) -> (u64, &'static str) {
        let root = tempfile::tempdir().unwrap();
        let meminfo = ("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:  8000 kB\n");
        for (path, contents) in [meminfo].iter().chain(files) {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, contents).unwrap();
        }
        let lowest_limit = list_limits(root.path())[0];
        (lowest_limit.available_bytes, lowest_limit.get_name())
    }

    #[test]
    fn the_machine_limit_applies_without_a_cgroup() {
        assert_eq!(find_lowest_limit(&[]), (8000 << 10, "this machine"));
    }

    #[test]
    fn a_cgroup_v2_parent_limits_its_children() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/step/memory.current", "100\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "3000\n"),
            ("sys/fs/cgroup/job/memory.stat", "shmem 900\ninactive_file 400\nactive_file 100\n"),
        ];
        assert_eq!(find_lowest_limit(&files), (2500, "this job's cgroup"));
    }

    #[test]
    fn a_cgroup_v1_container_reads_its_limit_at_the_mount_root() {
        let files = [
            ("proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 700\n"),
        ];
        assert_eq!(find_lowest_limit(&files), (2700, "this job's cgroup"));
    }
}
