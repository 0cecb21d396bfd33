//! Parses the `/proc/<pid>/status` file of a process or thread.

/// Returns the signal mask named `field`, such as `"SigCgt"`, from the text of a status file.
///
/// Bit `n - 1` of the mask represents signal `n`.
pub fn parse_signal_mask(status: &str, field: &str) -> Option<u64> {
    let digits = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    u64::from_str_radix(digits.trim(), 16).ok()
}
