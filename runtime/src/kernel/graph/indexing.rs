//! Evaluates the length and the items of arrays, slices and tables.

use super::evaluator::{Evaluation, Evaluator, Interrupt};
use super::node::NodeId;
use super::symbolic::Value;

impl<'a> Evaluator<'a> {
    /// Evaluates `container[index]`, with its bounds check.
    pub fn index_value(&mut self, container: &Value<'a>, index: &Value<'a>) -> Evaluation<Value<'a>> {
        match self.dereference(container)? {
            Value::Neighbourhood(grid) => self.read_neighbour(grid, index),
            Value::Choice(choice) => self.evaluate_branches(choice.condition, &mut |evaluator, is_true| {
                evaluator.index_value(if is_true { &choice.if_true } else { &choice.if_false }, index)
            }),
            list => {
                let index = self.expect_scalar(index)?;
                self.check_bounds(&list, index)?;
                self.get_item(&list, index)
            }
        }
    }

    pub fn check_bounds(&mut self, list: &Value<'a>, index: NodeId) -> Evaluation<()> {
        let is_outside = self.nodes.is_less_or_equal(self.get_length(list)?, index);
        self.record_failure(is_outside, "index out of bounds")
    }

    pub fn get_length(&self, list: &Value<'a>) -> Evaluation<NodeId> {
        self.count_work(1)?;
        match self.dereference(list)? {
            Value::List(items) => Ok(self.nodes.create_index(items.len())),
            Value::External(view) => Ok(self.get_external_length(&view)),
            Value::Choice(choice) => Ok(self.nodes.select(
                choice.condition,
                self.get_length(&choice.if_true)?,
                self.get_length(&choice.if_false)?,
            )),
            _ => Err(self.create_error("expected an array or a slice")),
        }
    }

    /// Returns the length of a list that is iterated.
    pub fn require_length(&self, list: &Value<'a>) -> Evaluation<usize> {
        self.count_work(1)?;
        let list = self.dereference(list)?;
        let uniform_length = match &list {
            Value::External(view) => self.find_uniform_length(view),
            Value::Choice(choice) if self.nodes.get_present_value(choice.condition).is_none() => {
                let length = self.require_length(&choice.if_true)?;
                if length == self.require_length(&choice.if_false)? { Some(length) } else { None }
            }
            _ => None,
        };
        match uniform_length {
            Some(length) => Ok(length),
            None => Ok(self.require_constant(self.get_length(&list)?, "the length of an iterated slice")? as usize),
        }
    }

    /// Returns an item of an array or a slice. The caller checks the bounds.
    pub fn get_item(&self, list: &Value<'a>, index: NodeId) -> Evaluation<Value<'a>> {
        match self.dereference(list)? {
            Value::List(items) => self.select_item(&items, index),
            Value::External(view) => self.get_external_item(&view, index),
            Value::Choice(choice) => {
                match (self.get_item(&choice.if_true, index), self.get_item(&choice.if_false, index)) {
                    (Err(Interrupt::Diverged), item) | (item, Err(Interrupt::Diverged)) => item,
                    (if_true, if_false) => self.merge_values(choice.condition, &if_true?, &if_false?),
                }
            }
            _ => Err(self.create_error("expected an array or a slice")),
        }
    }

    fn select_item(&self, items: &[Value<'a>], index: NodeId) -> Evaluation<Value<'a>> {
        let first_item = items.first().ok_or(Interrupt::Diverged)?;
        // Selecting a grid by a capture must not make the graph read the others.
        let known_index = if contains_neighbourhood(first_item) {
            self.nodes.get_present_value(index)
        } else {
            self.nodes.get_constant(index)
        };
        if let Some(index) = known_index {
            return items.get(index.bits as usize).cloned().ok_or(Interrupt::Diverged);
        }
        let mut selected = first_item.clone();
        for (candidate, item) in items.iter().enumerate().skip(1) {
            selected = self.merge_values(self.nodes.has_value(index, candidate as i128), item, &selected)?;
        }
        Ok(selected)
    }
}

fn contains_neighbourhood(value: &Value) -> bool {
    match value {
        Value::Neighbourhood(_) => true,
        Value::List(items) => items.first().is_some_and(contains_neighbourhood),
        _ => false,
    }
}
