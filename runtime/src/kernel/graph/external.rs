//! Evaluates accesses to constants and captures. A scalar in one becomes a constant, a parameter or a table look-up.

use std::ops::ControlFlow;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::column::{Column, PathSegment, Property, count_items, get_item, visit_rows};
use super::evaluator::{Evaluation, Evaluator, Interrupt};
use super::node::{Node, NodeId, Operation};
use super::symbolic::Value;
use crate::kernel::value::{ExternalValue, ScalarType, ScalarValue};

/// A part of a constant or of a capture.
#[derive(Clone)]
pub struct ExternalView<'a> {
    root: Rc<ExternalRoot<'a>>,
    path: Vec<PathSegment>,
    /// Selects one of the values that `path` leads to, if it has an `EveryItem`.
    row: Option<NodeId>,
    /// The part itself if the captures determine it and it exists, and otherwise another value of its type.
    sample: ExternalValue<'a>,
}

struct ExternalRoot<'a> {
    id: usize,
    value: ExternalValue<'a>,
    is_capture: bool,
}

/// The columns that nodes refer to.
#[derive(Default)]
pub struct ColumnSet<'a> {
    pub columns: Vec<Column<'a>>,
    column_indices: FxHashMap<(usize, Vec<PathSegment>, Property), usize>,
    root_count: usize,
}

impl<'a> ColumnSet<'a> {
    fn intern_column(&mut self, view: &ExternalView<'a>, property: Property) -> usize {
        *self.column_indices.entry((view.root.id, view.path.clone(), property)).or_insert_with(|| {
            self.columns.push(Column { root: view.root.value.clone(), path: view.path.clone(), property });
            self.columns.len() - 1
        })
    }
}

impl<'a> Evaluator<'a> {
    pub fn import_external(&self, value: ExternalValue<'a>, is_capture: bool) -> Value<'a> {
        let id = self.columns.borrow().root_count;
        self.columns.borrow_mut().root_count += 1;
        let root = Rc::new(ExternalRoot { id, value: value.clone(), is_capture });
        self.convert_view(ExternalView { root, path: Vec::new(), row: None, sample: value })
    }

    fn convert_view(&self, view: ExternalView<'a>) -> Value<'a> {
        match view.sample {
            ExternalValue::Scalar(scalar) => Value::Scalar(self.read_property(&view, Property::Scalar, scalar)),
            _ => Value::External(Rc::new(view)),
        }
    }

    /// `sample` is that property of the view's sample.
    fn read_property(&self, view: &ExternalView<'a>, property: Property, sample: ScalarValue) -> NodeId {
        if view.row.is_none() && !view.root.is_capture {
            return self.nodes.create_constant(sample);
        }
        let column = self.columns.borrow_mut().intern_column(view, property);
        let scalar_type = sample.scalar_type.to_fixed_width();
        let Some(row) = view.row else {
            return self
                .nodes
                .intern_node(Node::new(Operation::Parameter(column), scalar_type, &[]), Some(sample.bits));
        };
        let present_bits = self.nodes.get_present_value(row).map(|_| sample.bits);
        self.nodes.intern_node(Node::new(Operation::Lookup(column), scalar_type, &[row]), present_bits)
    }

    pub fn get_external_length(&self, view: &ExternalView<'a>) -> NodeId {
        let sample = ScalarValue { scalar_type: ScalarType::U64, bits: count_items(&view.sample) as u64 };
        self.read_property(view, Property::Length, sample)
    }

    /// Returns the length of a list if it is the same for every cell and step.
    pub fn find_uniform_length(&self, view: &ExternalView<'a>) -> Option<usize> {
        self.nodes.is_specialised.update(|is_specialised| is_specialised || view.root.is_capture);
        let length = count_items(&view.sample);
        if view.row.is_none_or(|row| self.nodes.get_present_value(row).is_some()) {
            return Some(length);
        }
        let search = visit_rows(Some(&view.root.value), &view.path, &mut |list| match list {
            Some(list) if count_items(list) != length => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        if search.is_break() { None } else { Some(length) }
    }

    /// Returns an item of an array or a slice. The caller checks the bounds.
    pub fn get_external_item(&self, view: &ExternalView<'a>, index: NodeId) -> Evaluation<Value<'a>> {
        let present_index = self.nodes.get_present_value(index).map_or(0, |index| index.bits as usize);
        // If no list has an item, the bounds check fails.
        let Some(sample) = get_item(&view.sample, present_index).or_else(|| find_any_item(view)) else {
            self.nodes.is_specialised.set(true);
            return Err(Interrupt::Diverged);
        };
        let mut item = ExternalView { sample, ..view.clone() };
        if self.nodes.get_constant(index).is_some() {
            item.path.push(PathSegment::Item(present_index));
        } else {
            item.path.push(PathSegment::EveryItem);
            item.row = Some(index);
            if view.row.is_some() {
                // Only whether a row has a present value matters, because the sample supplies the entries.
                let placeholder = ScalarValue { scalar_type: ScalarType::U64, bits: 0 };
                item.row = Some(self.nodes.add(self.read_property(view, Property::FirstItemRow, placeholder), index));
            }
        }
        Ok(self.convert_view(item))
    }

    pub fn expand_external(&self, view: &ExternalView<'a>) -> Evaluation<Value<'a>> {
        let convert_item = |index, sample| {
            let mut item = ExternalView { root: view.root.clone(), path: view.path.clone(), row: view.row, sample };
            item.path.push(PathSegment::Item(index));
            self.convert_view(item)
        };
        self.count_work(count_items(&view.sample))?;
        Ok(match &view.sample {
            ExternalValue::Scalar(_) => self.convert_view(view.clone()),
            ExternalValue::List { length, get_item, .. } => {
                Value::from_items((0..*length).map(|index| convert_item(index, get_item(index))).collect())
            }
            ExternalValue::Struct(fields) => {
                let fields = fields.iter().enumerate();
                Value::from_fields(
                    fields.map(|(index, (name, field))| (*name, convert_item(index, field.clone()))).collect(),
                )
            }
        })
    }
}

/// Returns an item of any of the lists that the view's path leads to.
fn find_any_item<'a>(view: &ExternalView<'a>) -> Option<ExternalValue<'a>> {
    if let Some(item) = get_item(&view.sample, 0) {
        return Some(item);
    }
    let search = visit_rows(Some(&view.root.value), &view.path, &mut |list| {
        list.and_then(|list| get_item(list, 0)).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    });
    search.break_value()
}

/// `ExternalValue` is invariant, so the constants of a helper function need a conversion to the kernel's lifetime.
pub fn shorten_lifetime<'a>(value: ExternalValue<'static>) -> ExternalValue<'a> {
    match value {
        ExternalValue::Scalar(scalar) => ExternalValue::Scalar(scalar),
        ExternalValue::List { length, get_item } => {
            ExternalValue::List { length, get_item: Rc::new(move |index| shorten_lifetime(get_item(index))) }
        }
        ExternalValue::Struct(fields) => {
            ExternalValue::Struct(fields.into_iter().map(|(name, field)| (name, shorten_lifetime(field))).collect())
        }
    }
}
