//! Lays out a graph's columns as the words that its device function reads.
//!
//! Word `i` belongs to column `i`. For a parameter it is the value. For a table it is the index of a later word that
//! holds the row count, and that is followed by the entries.

use crate::kernel::graph::Graph;
use crate::kernel::graph::column::PathSegment;

pub fn collect_parameters(graph: &Graph) -> Vec<u64> {
    let mut words = vec![0; graph.columns.len()];
    for (index, column) in graph.columns.iter().enumerate() {
        let entries = column.collect_entries();
        if column.path.contains(&PathSegment::EveryItem) {
            words[index] = words.len() as u64;
            words.push(entries.len() as u64);
            words.extend(entries);
        } else {
            words[index] = entries[0];
        }
    }
    words
}
