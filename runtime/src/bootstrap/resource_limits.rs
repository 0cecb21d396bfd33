//! The resource limits that a process inherits from a shell or a batch system.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The number of descriptors that are left for the user's program. This is the usual soft limit.
const PROGRAM_DESCRIPTOR_COUNT: u64 = 1024;

const MIN_STACK_BYTES: u64 = 2 << 20;
const MAX_STACK_BYTES: u64 = 1 << 30;
/// The usual `ulimit -s`. A limit on mappings never reduces a stack below this size.
const USUAL_STACK_BYTES: u64 = 8 << 20;
/// The stacks together take at most the limit on mappings (`ulimit -v` or `ulimit -d`) divided by this number.
const STACK_BUDGET_DIVISOR: u64 = 8;

/// Raises the soft limit of `resource` to `requested_limit`, as far as the hard limit allows.
pub fn raise_soft_limit(resource: Resource, requested_limit: u64) {
    let Rlimit { current, maximum } = getrlimit(resource);
    // A limit of `None` means unlimited.
    let raised_limit = current.map(|limit| limit.max(requested_limit).min(maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(resource, Rlimit { current: raised_limit, maximum });
}

/// Raises the limit on open files so that the runtime can open `descriptor_count` in addition to the program's.
pub fn reserve_descriptors(descriptor_count: usize) {
    raise_soft_limit(Resource::Nofile, PROGRAM_DESCRIPTOR_COUNT.saturating_add(descriptor_count as u64));
}

/// Returns the stack size in bytes for each of `thread_count` rank threads.
///
/// The closure that a rank runs replaces `main`, so its thread gets the stack size of the main thread. Unlike that
/// stack, a rank's is mapped completely at the start, so it is reduced to fit `ulimit -v` and `ulimit -d`.
pub fn get_stack_size(thread_count: usize) -> usize {
    let get_soft_limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
    let mapping_limit = get_soft_limit(Resource::As).min(get_soft_limit(Resource::Data));
    let budget_per_thread = mapping_limit / STACK_BUDGET_DIVISOR / thread_count as u64;
    let stack_bytes = get_soft_limit(Resource::Stack).min(budget_per_thread.max(USUAL_STACK_BYTES));
    stack_bytes.clamp(MIN_STACK_BYTES, MAX_STACK_BYTES) as usize
}
