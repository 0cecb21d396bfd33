//! The amount of cache that one core can use while the others are busy too.

use std::fs::read_to_string;
use std::sync::LazyLock;

/// For a system that does not describe its caches.
const DEFAULT_CACHE_SHARE_BYTES: usize = 2 << 20;

/// Returns the sum, over the cache levels from L2, of a cache's size divided by the number of cores that share it.
pub fn get_cache_share_bytes() -> usize {
    static SHARE_BYTES: LazyLock<usize> = LazyLock::new(|| {
        (2..5).filter_map(read_cache_share_bytes).reduce(usize::saturating_add).unwrap_or(DEFAULT_CACHE_SHARE_BYTES)
    });
    *SHARE_BYTES
}

/// Indices 0 and 1 are the two L1 caches.
fn read_cache_share_bytes(cache_index: usize) -> Option<usize> {
    let read_file = |name: &str| read_to_string(format!("/sys/devices/system/cpu/cpu0/{name}")).ok();
    let count_cpus =
        |mask: String| mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones).sum::<u32>();
    let size_kib: usize =
        read_file(&format!("cache/index{cache_index}/size"))?.trim().strip_suffix('K')?.parse().ok()?;
    let sharing_cpu_count = count_cpus(read_file(&format!("cache/index{cache_index}/shared_cpu_map"))?);
    let core_count = sharing_cpu_count.checked_div(count_cpus(read_file("topology/thread_siblings")?))?;
    (size_kib << 10).checked_div(core_count as usize)
}
