//! Interns source locations in shared memory, so that the race checker's record of an access can store a location in 16
//! bits and any process can format it.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

use crate::util::call_context::{self, SourceLocation};

const MAX_CALL_SITES: usize = 4096;
const CALL_SITE_TEXT_BYTES: usize = 256;
/// The ID of every location that does not fit in the table.
const UNKNOWN_CALL_SITE: u16 = 0;

/// The source locations that have made accesses, in all ranks. Zeroed memory is an empty table.
#[repr(C)]
pub struct CallSiteTable {
    last_id: AtomicU32,
    /// Each location's text, padded with zeros.
    texts: [[AtomicU8; CALL_SITE_TEXT_BYTES]; MAX_CALL_SITES],
}

impl CallSiteTable {
    /// Adds `location` to the table, and returns its ID.
    pub fn insert_location(&self, location: Option<SourceLocation>) -> u16 {
        let id = self.last_id.fetch_add(1, Relaxed) as usize + 1;
        let Some(stored_text) = self.texts.get(id) else { return UNKNOWN_CALL_SITE };
        let text = call_context::format_location(location);
        // Truncation keeps the end, which has the file name and the line number.
        let truncated_text = &text.as_bytes()[text.len().saturating_sub(CALL_SITE_TEXT_BYTES)..];
        for (stored_byte, &byte) in stored_text.iter().zip(truncated_text) {
            stored_byte.store(byte, Relaxed);
        }
        id as u16
    }

    pub fn format_location(&self, id: u16) -> String {
        if id == UNKNOWN_CALL_SITE {
            return call_context::format_location(None);
        }
        let text = self.texts[usize::from(id) % MAX_CALL_SITES].each_ref().map(|byte| byte.load(Relaxed));
        String::from_utf8_lossy(&text).trim_end_matches('\0').into()
    }
}
