//! Validates the list of named arrays that a checkpoint is saved from or loaded into.

use std::collections::BTreeSet;

use crate::collective::CollectiveCall;
use crate::error::Result;
use crate::rank::Rank;
use crate::store::array_contents::ArrayContents;
use crate::store::errors::fail_invalid;
use crate::store::stored::Stored;

pub fn list_array_names(arrays: &[(&str, &dyn Stored)]) -> Vec<String> {
    arrays.iter().map(|&(name, _)| name.into()).collect()
}

/// Completes all earlier writes, and returns the contents of `arrays`. Collective.
///
/// Fails if two names are equal, and panics if an array's handle does not belong to `rank`.
#[track_caller]
pub fn collect_checked_contents<'a>(
    rank: &Rank,
    call: CollectiveCall,
    arrays: &[(&str, &'a dyn Stored)],
) -> Result<Vec<ArrayContents<'a>>> {
    let array_contents: Vec<_> = arrays.iter().map(|&(_, array)| array.get_contents()).collect();
    rank.run_checked_barrier(call);
    for contents in &array_contents {
        // This also checks that all ranks pass a handle (`window`) to the same array.
        rank.run_window_barrier(call, contents.window);
    }
    let mut names = BTreeSet::new();
    for (name, _) in arrays {
        if !names.insert(name) {
            return fail_invalid(format_args!("two arrays are named {name:?}"));
        }
    }
    Ok(array_contents)
}
