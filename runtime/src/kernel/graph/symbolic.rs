//! The values of the partial evaluator. Only scalars become nodes, and everything else is evaluated away.

use std::rc::Rc;

use super::assignment::Place;
use super::calls::Closure;
use super::evaluator::{Evaluation, Evaluator};
use super::external::ExternalView;
use super::iterators::Sequence;
use super::node::NodeId;
use crate::kernel::syntax::Function;

/// Operations on a `Choice` recurse, so this bounds their stack.
const MAX_CHOICE_DEPTH: usize = 128;

#[derive(Clone, Default)]
pub enum Value<'a> {
    /// A variable that is not initialised.
    #[default]
    Undefined,
    Scalar(NodeId),
    /// An array, a tuple or a tuple struct.
    List(Rc<Vec<Value<'a>>>),
    Struct(Rc<Vec<(&'static str, Value<'a>)>>),
    /// A list or a struct within a constant or a capture.
    External(Rc<ExternalView<'a>>),
    /// The kernel's first argument.
    Point,
    /// The cells around the current one, in the grid with this index.
    Neighbourhood(usize),
    Closure(Rc<Closure<'a>>),
    Helper(fn() -> Function<'static>),
    Iterator(Rc<Sequence<'a>>),
    /// An item of `iter_mut`.
    Reference(Rc<Place>),
    Choice(Rc<Choice<'a>>),
}

/// One of two values that cannot be merged scalar by scalar, such as two neighbourhoods or two tables.
pub struct Choice<'a> {
    pub condition: NodeId,
    pub if_true: Value<'a>,
    pub if_false: Value<'a>,
    depth: usize,
}

/// A cell's descriptor spells the fields `r#type` and `0` as `type` and `_0`.
pub fn normalise_field_name(name: &str) -> &str {
    match name.strip_prefix('_') {
        Some(index) if index.parse::<usize>().is_ok() => index,
        _ => name.trim_start_matches("r#"),
    }
}

impl<'a> Value<'a> {
    pub fn from_items(items: Vec<Self>) -> Self {
        Self::List(Rc::new(items))
    }

    pub fn create_unit() -> Self {
        Self::from_items(Vec::new())
    }

    /// A tuple struct becomes a list, so that it has only one representation.
    pub fn from_fields(mut fields: Vec<(&'static str, Self)>) -> Self {
        for (name, _) in &mut fields {
            *name = normalise_field_name(name);
        }
        fields.sort_by_key(|(name, _)| (name.len(), *name));
        if !fields.iter().enumerate().all(|(index, (name, _))| name.parse() == Ok(index)) {
            return Self::Struct(Rc::new(fields));
        }
        Self::from_items(fields.into_iter().map(|(_, value)| value).collect())
    }

    fn is_identical_to(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::List(left), Self::List(right)) => Rc::ptr_eq(left, right),
            (Self::Struct(left), Self::Struct(right)) => Rc::ptr_eq(left, right),
            (Self::External(left), Self::External(right)) => Rc::ptr_eq(left, right),
            (Self::Closure(left), Self::Closure(right)) => Rc::ptr_eq(left, right),
            (Self::Iterator(left), Self::Iterator(right)) => Rc::ptr_eq(left, right),
            (Self::Reference(left), Self::Reference(right)) => Rc::ptr_eq(left, right),
            (Self::Choice(left), Self::Choice(right)) => Rc::ptr_eq(left, right),
            (Self::Helper(left), Self::Helper(right)) => std::ptr::fn_addr_eq(*left, *right),
            (Self::Neighbourhood(left), Self::Neighbourhood(right)) => left == right,
            (Self::Point, Self::Point) => true,
            _ => false,
        }
    }

    fn get_choice_depth(&self) -> usize {
        if let Self::Choice(choice) = self { choice.depth } else { 0 }
    }
}

impl<'a> Evaluator<'a> {
    /// Returns the value that is `if_true` where `condition` holds, and `if_false` elsewhere.
    pub fn merge_values(&self, condition: NodeId, if_true: &Value<'a>, if_false: &Value<'a>) -> Evaluation<Value<'a>> {
        self.count_work(1)?;
        if let Some(constant) = self.nodes.get_constant(condition) {
            return Ok(if constant.bits != 0 { if_true.clone() } else { if_false.clone() });
        }
        Ok(match (if_true, if_false) {
            _ if if_true.is_identical_to(if_false) => if_true.clone(),
            (Value::Undefined, value) | (value, Value::Undefined) => value.clone(),
            (&Value::Scalar(left), &Value::Scalar(right)) => Value::Scalar(self.nodes.select(condition, left, right)),
            (Value::List(left), Value::List(right)) if left.len() == right.len() => {
                let items =
                    left.iter().zip(right.iter()).map(|(left, right)| self.merge_values(condition, left, right));
                Value::from_items(items.collect::<Evaluation<_>>()?)
            }
            (Value::Struct(left), Value::Struct(right)) => {
                let mut fields = Vec::new();
                for ((name, left), (_, right)) in left.iter().zip(right.iter()) {
                    fields.push((*name, self.merge_values(condition, left, right)?));
                }
                Value::Struct(Rc::new(fields))
            }
            _ => {
                let depth = 1 + if_true.get_choice_depth().max(if_false.get_choice_depth());
                if depth > MAX_CHOICE_DEPTH {
                    return Err(self.create_error(format_args!(
                        "a table or a grid is selected by more than MAX_CHOICE_DEPTH ({MAX_CHOICE_DEPTH}) conditions"
                    )));
                }
                Value::Choice(Rc::new(Choice {
                    condition,
                    if_true: if_true.clone(),
                    if_false: if_false.clone(),
                    depth,
                }))
            }
        })
    }

    pub fn expect_scalar(&self, value: &Value<'a>) -> Evaluation<NodeId> {
        match self.dereference(value)? {
            Value::Scalar(node) => Ok(node),
            _ => Err(self.create_error("expected a number or a `bool`")),
        }
    }

    /// Converts an array, a tuple or a struct to a `Value::List` or a `Value::Struct`.
    pub fn expand_value(&self, value: &Value<'a>) -> Evaluation<Value<'a>> {
        match self.dereference(value)? {
            Value::External(view) => self.expand_external(&view),
            Value::Choice(choice) => {
                let if_true = self.expand_value(&choice.if_true)?;
                let if_false = self.expand_value(&choice.if_false)?;
                self.merge_values(choice.condition, &if_true, &if_false)
            }
            other => Ok(other),
        }
    }

    pub fn expect_list(&self, value: &Value<'a>) -> Evaluation<Rc<Vec<Value<'a>>>> {
        match self.expand_value(value)? {
            Value::List(items) => Ok(items),
            _ => Err(self.create_error("expected an array or a tuple")),
        }
    }

    pub fn get_field(&self, value: &Value<'a>, name: &str) -> Evaluation<Value<'a>> {
        let name = normalise_field_name(name);
        let field = match self.expand_value(value)? {
            Value::List(items) => name.parse().ok().and_then(|index: usize| items.get(index).cloned()),
            Value::Struct(fields) => fields.iter().find(|field| field.0 == name).map(|field| field.1.clone()),
            _ => None,
        };
        field.ok_or_else(|| self.create_error(format_args!("expected a value with the field `{name}`")))
    }

    /// Compares two values as a derived `PartialEq` does.
    pub fn compare_values(&self, left: &Value<'a>, right: &Value<'a>) -> Evaluation<NodeId> {
        self.count_work(1)?;
        let mut is_equal = self.nodes.create_bool(true);
        match (self.expand_value(left)?, self.expand_value(right)?) {
            (Value::Scalar(left), Value::Scalar(right)) => return Ok(self.nodes.is_equal(left, right)),
            (Value::List(left), Value::List(right)) => {
                is_equal = self.nodes.create_bool(left.len() == right.len());
                for (left, right) in left.iter().zip(right.iter()) {
                    is_equal = self.nodes.and(is_equal, self.compare_values(left, right)?);
                }
            }
            (Value::Struct(left), Value::Struct(right)) => {
                for ((_, left), (_, right)) in left.iter().zip(right.iter()) {
                    is_equal = self.nodes.and(is_equal, self.compare_values(left, right)?);
                }
            }
            _ => return Err(self.create_error("only numbers, arrays, tuples and structs can be compared")),
        }
        Ok(is_equal)
    }
}
