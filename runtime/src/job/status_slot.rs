//! The slot of shared memory in which a rank publishes its status for the watchdog.
//!
//! It is a sequence lock with two buffers. The writer fills the buffer that is not current, so a reader gets a complete
//! status without waiting, even if the writer has been preempted or stopped during a write.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize, fence};

/// The maximum size of an encoded status.
pub const STATUS_BYTES: usize = 1024;

#[repr(C)]
pub(super) struct StatusSlot {
    /// The number of completed writes. Its parity is the index of the current buffer.
    version: AtomicUsize,
    buffers: [[AtomicU8; STATUS_BYTES]; 2],
}

impl StatusSlot {
    /// Replaces the status. Calls must not overlap.
    pub fn write_status(&self, status: &[u8]) {
        let next_version = self.version.load(Relaxed) + 1;
        // A reader that sees any of the following stores then also sees that its version is outdated.
        fence(Release);
        for (index, byte) in self.buffers[next_version % 2].iter().enumerate() {
            byte.store(status.get(index).copied().unwrap_or(0), Relaxed);
        }
        self.version.store(next_version, Release);
    }

    /// Returns the status of the latest completed write, without its trailing zeros.
    pub fn read_status(&self) -> Vec<u8> {
        loop {
            let version = self.version.load(Acquire);
            let mut status = Vec::from_iter(self.buffers[version % 2].iter().map(|byte| byte.load(Relaxed)));
            fence(Acquire);
            if self.version.load(Relaxed) == version {
                status.truncate(status.iter().rposition(|&byte| byte != 0).map_or(0, |index| index + 1));
                return status;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_during_a_write_returns_a_complete_status() {
        let buffers = [const { [const { AtomicU8::new(0) }; STATUS_BYTES] }; 2];
        let slot = StatusSlot { version: AtomicUsize::new(0), buffers };
        slot.write_status(&[1; STATUS_BYTES]);
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for value in (1..=u8::MAX).cycle().take(20_000) {
                    slot.write_status(&[value; STATUS_BYTES]);
                }
            });
            loop {
                let status = slot.read_status();
                assert_eq!(status, [status[0]; STATUS_BYTES]);
                if writer.is_finished() {
                    break;
                }
            }
        });
    }
}
