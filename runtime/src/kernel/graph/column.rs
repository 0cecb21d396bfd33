//! Describes the data that a graph takes from a capture or from a constant table, without reading it.

use std::ops::ControlFlow;

use crate::kernel::value::ExternalValue;

/// A step from an external value to its parts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PathSegment {
    /// The item of a list, or the field of a struct, that has this index.
    Item(usize),
    /// Each item of a list in turn.
    EveryItem,
}

/// What a column holds for each value that its path leads to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Property {
    Scalar,
    Length,
    /// The total length of the preceding lists. It is the row of a list's first item, once `EveryItem` is appended.
    FirstItemRow,
}

/// A flat table, with one row for each value that `path` leads to from `root`. Nested lists may differ in length.
#[derive(Clone)]
pub struct Column<'a> {
    pub root: ExternalValue<'a>,
    pub path: Vec<PathSegment>,
    pub property: Property,
}

impl Column<'_> {
    /// Returns the bits of each row's entry.
    pub fn collect_entries(&self) -> Vec<u64> {
        let mut entries = Vec::new();
        let mut total_length = 0;
        let _ = visit_rows::<()>(Some(&self.root), &self.path, &mut |value| {
            let length = value.map_or(0, count_items) as u64;
            entries.push(match (self.property, value) {
                (Property::Scalar, Some(ExternalValue::Scalar(scalar))) => scalar.bits,
                (Property::Scalar, _) => 0,
                (Property::Length, _) => length,
                (Property::FirstItemRow, _) => total_length,
            });
            total_length += length;
            ControlFlow::Continue(())
        });
        entries
    }
}

pub fn count_items(value: &ExternalValue) -> usize {
    match value {
        ExternalValue::Scalar(_) => 0,
        ExternalValue::List { length, .. } => *length,
        ExternalValue::Struct(fields) => fields.len(),
    }
}

pub fn get_item<'a>(value: &ExternalValue<'a>, index: usize) -> Option<ExternalValue<'a>> {
    match value {
        ExternalValue::List { length, get_item, .. } if index < *length => Some(get_item(index)),
        ExternalValue::Struct(fields) => Some(fields.get(index)?.1.clone()),
        _ => None,
    }
}

/// Calls `visit` with each value that `path` leads to, or with `None` for a row whose list is too short for the path.
pub fn visit_rows<'a, B>(
    value: Option<&ExternalValue<'a>>,
    path: &[PathSegment],
    visit: &mut dyn FnMut(Option<&ExternalValue<'a>>) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let Some((segment, remaining_path)) = path.split_first() else {
        return visit(value);
    };
    let indices = match *segment {
        PathSegment::Item(index) => index..index.saturating_add(1),
        PathSegment::EveryItem => 0..value.map_or(0, count_items),
    };
    for index in indices {
        visit_rows(value.and_then(|value| get_item(value, index)).as_ref(), remaining_path, visit)?;
    }
    ControlFlow::Continue(())
}
