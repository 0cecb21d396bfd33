//! Reads the control groups, of version 1 or 2, that limit this process's memory.

use std::fs::read_to_string;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// `encode_memory_group_ids` keeps at most this many IDs. It prefers those nearest to the root, which processes share.
const MAX_PUBLISHED_GROUP_COUNT: usize = 16;

/// A control group that has a memory limit.
pub struct MemoryGroup {
    /// The inode of the group's directory, which is the same in every container and namespace of a machine.
    pub id: u64,
    /// The limit minus the usage. Reclaimable file cache counts as available.
    pub available_bytes: u64,
}

/// The paths and keys of the memory controller in one cgroup version.
struct MemoryController {
    mount_point: &'static str,
    limit_file: &'static str,
    usage_file: &'static str,
    /// The keys in `memory.stat` whose sum is the size of the file cache.
    file_cache_keys: [&'static str; 2],
}

const VERSION_1_CONTROLLER: MemoryController = MemoryController {
    mount_point: "sys/fs/cgroup/memory",
    limit_file: "memory.limit_in_bytes",
    usage_file: "memory.usage_in_bytes",
    file_cache_keys: ["total_active_file", "total_inactive_file"],
};

const VERSION_2_CONTROLLER: MemoryController = MemoryController {
    mount_point: "sys/fs/cgroup",
    limit_file: "memory.max",
    usage_file: "memory.current",
    file_cache_keys: ["active_file", "inactive_file"],
};

/// Returns the number that follows `key` in `text`, which consists of `key number` lines.
pub fn find_entry(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        if fields.next()? != key {
            return None;
        }
        fields.next()?.parse().ok()
    })
}

/// Returns `None` if the group in `directory` has no numeric limit.
fn read_group(directory: &Path, controller: &MemoryController) -> Option<MemoryGroup> {
    let read_number = |file_name| read_to_string(directory.join(file_name)).ok()?.trim().parse::<u64>().ok();
    let limit_bytes = read_number(controller.limit_file)?;
    let usage_bytes = read_number(controller.usage_file)?;
    let statistics = read_to_string(directory.join("memory.stat")).unwrap_or_default();
    let cache_bytes: u64 = controller.file_cache_keys.iter().filter_map(|key| find_entry(&statistics, key)).sum();
    let available_bytes = limit_bytes.saturating_sub(usage_bytes.saturating_sub(cache_bytes));
    Some(MemoryGroup { id: directory.metadata().ok()?.ino(), available_bytes })
}

/// Returns this process's groups that have a limit, innermost first. `root` contains `proc` and `sys`.
pub fn list_memory_groups(root: &Path) -> Vec<MemoryGroup> {
    let mut groups = Vec::new();
    for line in read_to_string(root.join("proc/self/cgroup")).unwrap_or_default().lines() {
        let fields: Vec<&str> = line.splitn(3, ':').collect();
        let [_hierarchy_id, controller_names, innermost_path] = fields[..] else { continue };
        // The line for version 2 has an empty controller list.
        let controller = match controller_names {
            "" => &VERSION_2_CONTROLLER,
            "memory" => &VERSION_1_CONTROLLER,
            _ => continue,
        };
        for group_path in Path::new(innermost_path.trim_start_matches('/')).ancestors() {
            if let Some(group) = read_group(&root.join(controller.mount_point).join(group_path), controller) {
                groups.push(group);
            }
        }
    }
    groups
}

/// Returns the IDs of this process's groups, in a form that can be all-gathered through the launcher.
pub fn encode_memory_group_ids() -> String {
    let groups = list_memory_groups(Path::new("/"));
    let outermost_groups = groups.iter().rev().take(MAX_PUBLISHED_GROUP_COUNT);
    Vec::from_iter(outermost_groups.map(|group| group.id.to_string())).join("+")
}

pub fn decode_memory_group_ids(encoded_ids: &str) -> Vec<u64> {
    encoded_ids.split('+').filter_map(|id| id.parse().ok()).collect()
}
