//! Evaluates what modifies a variable: patterns, assignments and the references that `iter_mut` yields.

use std::rc::Rc;

use super::evaluator::{Evaluation, Evaluator};
use super::node::NodeId;
use super::symbolic::{Value, normalise_field_name};
use crate::kernel::syntax::{Expression, Pattern};

/// A variable, or a part of one.
#[derive(Clone)]
pub struct Place {
    /// The number of calls in progress when the variable's frame is the current one.
    call_depth: usize,
    local: usize,
    projections: Vec<Projection>,
}

#[derive(Clone, Copy)]
pub enum Projection {
    Field(&'static str),
    /// An item of an array. The index is in bounds.
    Item(NodeId),
}

impl Place {
    pub fn project(&self, projection: Projection) -> Self {
        let mut place = self.clone();
        place.projections.push(projection);
        place
    }
}

impl<'a> Evaluator<'a> {
    /// Declares the variables of `pattern`, with the parts of `value`.
    pub fn bind_pattern(&mut self, pattern: &Pattern, value: Value<'a>) -> Evaluation<()> {
        match (pattern, &value) {
            (Pattern::Wildcard, _) => {}
            (&Pattern::Local(local), _) => {
                self.frame.locals[local] = value;
                self.frame.locals_in_scope.push(local);
            }
            (Pattern::List(first_patterns, last_patterns), Value::Undefined) => {
                for pattern in first_patterns.iter().chain(*last_patterns) {
                    self.bind_pattern(pattern, Value::Undefined)?;
                }
            }
            (Pattern::List(first_patterns, last_patterns), _) => {
                let items = self.expect_list(&value)?;
                if first_patterns.len() + last_patterns.len() > items.len() {
                    return Err(self.create_error(format_args!("a pattern has more than {} items", items.len())));
                }
                let last_indices = items.len() - last_patterns.len()..;
                for (pattern, index) in first_patterns.iter().zip(0..).chain(last_patterns.iter().zip(last_indices)) {
                    let item = match &value {
                        Value::Reference(place) => {
                            Value::Reference(Rc::new(place.project(Projection::Item(self.nodes.create_index(index)))))
                        }
                        _ => items[index].clone(),
                    };
                    self.bind_pattern(pattern, item)?;
                }
            }
            (Pattern::Struct(fields), _) => {
                for (name, pattern) in *fields {
                    let field = match &value {
                        Value::Undefined => Value::Undefined,
                        Value::Reference(place) => Value::Reference(Rc::new(place.project(Projection::Field(name)))),
                        _ => self.get_field(&value, name)?,
                    };
                    self.bind_pattern(pattern, field)?;
                }
            }
        }
        Ok(())
    }

    /// Returns what `value` refers to if it is a reference, and otherwise `value`.
    pub fn dereference(&self, value: &Value<'a>) -> Evaluation<Value<'a>> {
        match value {
            Value::Reference(place) => self.load_place(place),
            _ => Ok(value.clone()),
        }
    }

    pub fn load_place(&self, place: &Place) -> Evaluation<Value<'a>> {
        let frame = self.caller_frames.get(place.call_depth).unwrap_or(&self.frame);
        let mut value = frame.locals[place.local].clone();
        for projection in &place.projections {
            value = match *projection {
                Projection::Field(name) => self.get_field(&value, name)?,
                Projection::Item(index) => self.get_item(&value, index)?,
            };
        }
        Ok(value)
    }

    fn evaluate_place(&mut self, target: &Expression) -> Evaluation<Place> {
        match *target {
            Expression::Local(local) => {
                Ok(Place { call_depth: self.caller_frames.len(), local, projections: Vec::new() })
            }
            Expression::Dereference(operand) => self.evaluate_dereferenced_place(operand),
            Expression::Field(container, name) => {
                Ok(self.evaluate_dereferenced_place(container)?.project(Projection::Field(name)))
            }
            Expression::Index(container, index, location) => {
                let place = self.evaluate_dereferenced_place(container)?;
                let index = self.evaluate(index)?;
                let index = self.expect_scalar(&index)?;
                self.location = location;
                self.check_bounds(&self.load_place(&place)?, index)?;
                Ok(place.project(Projection::Item(index)))
            }
            _ => Err(self.create_error("only a variable, or a field or an item of one, can be modified")),
        }
    }

    /// Like `evaluate_place`, but follows the reference that is stored there, if any.
    pub fn evaluate_dereferenced_place(&mut self, target: &Expression) -> Evaluation<Place> {
        let place = self.evaluate_place(target)?;
        match self.load_place(&place)? {
            Value::Reference(referent) => Ok(Place::clone(&referent)),
            _ => Ok(place),
        }
    }

    pub fn assign_value(&mut self, target: &Expression, value: Value<'a>) -> Evaluation<()> {
        let place = self.evaluate_place(target)?;
        if place.call_depth != self.caller_frames.len() {
            return Err(
                self.create_error("a closure or a helper assigns through a mutable reference; use a `for` loop")
            );
        }
        // Taking the variable's value lets an array be updated without a copy.
        let mut variable = std::mem::take(&mut self.frame.locals[place.local]);
        let result = self.replace_part(&mut variable, &place.projections, value);
        self.frame.locals[place.local] = variable;
        result
    }

    pub fn replace_part(&self, whole: &mut Value<'a>, projections: &[Projection], part: Value<'a>) -> Evaluation<()> {
        let Some((projection, remaining)) = projections.split_first() else {
            *whole = part;
            return Ok(());
        };
        *whole = self.expand_value(whole)?;
        let target = match (whole, *projection) {
            (Value::Struct(fields), Projection::Field(name)) => {
                let name = normalise_field_name(name);
                Rc::make_mut(fields).iter_mut().find(|field| field.0 == name).map(|field| &mut field.1)
            }
            (Value::List(items), Projection::Field(name)) => {
                normalise_field_name(name).parse().ok().and_then(|index: usize| Rc::make_mut(items).get_mut(index))
            }
            (Value::List(items), Projection::Item(index)) => {
                if Rc::strong_count(items) > 1 {
                    self.count_work(items.len())?;
                }
                let items = Rc::make_mut(items);
                let Some(index) = self.nodes.get_constant(index) else {
                    for (candidate, item) in items.iter_mut().enumerate() {
                        let mut new_item = item.clone();
                        self.replace_part(&mut new_item, remaining, part.clone())?;
                        *item = self.merge_values(self.nodes.has_value(index, candidate as i128), &new_item, item)?;
                    }
                    return Ok(());
                };
                items.get_mut(index.bits as usize)
            }
            _ => None,
        };
        let target = target.ok_or_else(|| self.create_error("the assigned field or item does not exist"))?;
        self.replace_part(target, remaining, part)
    }
}
