//! Thread-local records of the library call in progress, for stall reports, race reports and traces.
//!
//! Recording a call costs one or two stores, so it is always enabled. Text is formatted only when a report needs it.
//!
//! A team is a group of ranks, like an MPI communicator. Its key is a number that identifies it on all its members.

use std::cell::Cell;
use std::panic::Location;

pub type SourceLocation = &'static Location<'static>;
/// Formats a collective call with its arguments.
pub type DescribeFn<'a> = dyn Fn() -> String + 'a;

/// What a thread is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitReason {
    /// The collective that the thread recorded last.
    Collective,
    /// The operation with this name.
    Operation(&'static str),
    /// Work that may never arrive, such as requests to serve.
    Idle,
    /// An internal event that stall reports omit.
    Unreported,
}

#[derive(Clone, Copy)]
struct CollectiveRecord {
    format_string: &'static str,
    team_key: u64,
}

thread_local! {
    /// The location at which the user's code last called the library.
    static CALLER_LOCATION: Cell<Option<SourceLocation>> = const { Cell::new(None) };
    static LAST_COLLECTIVE: Cell<CollectiveRecord> =
        const { Cell::new(CollectiveRecord { format_string: "", team_key: 0 }) };
    /// This is set only during `with_description`.
    static DESCRIBE_CALLBACK: Cell<Option<*const DescribeFn<'static>>> = const { Cell::new(None) };
}

/// The prefix of `Location::file` for all of the library's source files.
const LIBRARY_SOURCE_DIRECTORY: &str = file!().split_at(file!().len() - "util/call_context.rs".len()).0;
/// A team key that identifies no team.
const NO_TEAM_KEY: u64 = u64::MAX;

/// Records the caller's location, unless it is inside the library.
#[inline(always)]
#[track_caller]
pub fn record_caller() {
    record_location(Some(Location::caller()))
}

/// Records `location` as the caller's, unless it is `None` or inside the library.
#[inline(always)]
pub fn record_location(location: Option<SourceLocation>) {
    if location.is_some_and(|location| !location.file().starts_with(LIBRARY_SOURCE_DIRECTORY)) {
        CALLER_LOCATION.set(location);
    }
}

/// Returns the location of this thread's latest call from the user's code, or `None` if none has been recorded.
pub fn get_caller_location() -> Option<SourceLocation> {
    CALLER_LOCATION.get()
}

/// Formats `location` as `file:line`.
pub fn format_location(location: Option<SourceLocation>) -> String {
    match location {
        Some(location) => format!("{}:{}", location.file(), location.line()),
        None => "an unknown line".into(),
    }
}

/// Records that this thread starts a collective. `format_string` describes it, with placeholders for its arguments.
#[inline]
pub fn record_collective(format_string: &'static str, team_key: u64, location: SourceLocation) {
    LAST_COLLECTIVE.set(CollectiveRecord { format_string, team_key });
    CALLER_LOCATION.set(Some(location));
}

/// Like `record_collective`, for a helper thread that waits in a collective while its rank may still be computing.
/// Such a wait is no evidence of a deadlock, so it is not attributed to a team.
pub fn record_helper_collective(format_string: &'static str, location: SourceLocation) {
    record_collective(format_string, NO_TEAM_KEY, location)
}

/// Runs `body`, during which a wait in a collective is reported with the result of `describe`.
#[inline(always)]
pub fn with_description<R>(describe: &DescribeFn, body: impl FnOnce() -> R) -> R {
    struct ClearOnDrop;
    impl Drop for ClearOnDrop {
        #[inline(always)]
        fn drop(&mut self) {
            DESCRIBE_CALLBACK.set(None);
        }
    }
    // SAFETY: only the lifetime changes, and the guard clears the pointer before the borrow of `describe` ends.
    let callback = unsafe { std::mem::transmute::<*const DescribeFn<'_>, *const DescribeFn<'static>>(describe) };
    DESCRIBE_CALLBACK.set(Some(callback));
    let _guard = ClearOnDrop;
    body()
}

impl WaitReason {
    /// Returns the name of the operation or, for a collective, its format string.
    pub fn get_template(self) -> &'static str {
        match self {
            Self::Collective => LAST_COLLECTIVE.get().format_string,
            Self::Operation(name) => name,
            Self::Idle | Self::Unreported => "serving calls",
        }
    }

    /// Describes the wait. Inside `with_description`, a collective's description includes its arguments.
    pub fn format_description(self) -> String {
        if self == Self::Collective
            && let Some(describe) = DESCRIBE_CALLBACK.get()
        {
            // SAFETY: the pointer is set only while `with_description` borrows the closure on this thread.
            return unsafe { (*describe)() };
        }
        get_call_name(self.get_template()).into()
    }

    /// Returns the key of the collective's team, or `None` for any other wait.
    pub fn get_team_key(self) -> Option<u64> {
        match self {
            Self::Collective => Some(LAST_COLLECTIVE.get().team_key),
            _ => None,
        }
    }
}

/// Derives a collective's name from its `format_string`: `sweep` from `sweep of steps {:?}`.
///
/// The name is the text before the first placeholder, without the trailing words that only introduce the argument.
pub fn get_call_name(format_string: &str) -> &str {
    const CONNECTIVES: [&str; 10] = ["of", "on", "in", "for", "at", "all", "each", "the", "steps", "allocation"];
    let Some((prefix, _)) = format_string.split_once('{') else { return format_string };
    let mut name = prefix.trim_end_matches([' ', '[', '`']);
    while let Some((leading_words, last_word)) = name.rsplit_once(' ')
        && CONNECTIVES.contains(&last_word)
    {
        name = leading_words;
    }
    if name.is_empty() { "collective call" } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_names_omit_arguments_and_connectives() {
        for (format_string, expected) in [
            ("barrier", "barrier"),
            ("start of a phase", "start of a phase"),
            ("sweep of steps {:?}", "sweep"),
            ("allocation of [{}; {}]", "allocation"),
            ("all-reduce of each of {} {} by {}", "all-reduce"),
            ("end of the phase on allocation {}", "end of the phase"),
            ("end of serving `{}`", "end of serving"),
            ("{} on an array of {}", "collective call"),
        ] {
            assert_eq!(get_call_name(format_string), expected);
        }
    }
}
