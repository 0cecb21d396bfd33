//! Evaluates iterators. Each has a known length, and computes an item from its index.

use std::rc::Rc;

use super::assignment::{Place, Projection};
use super::evaluator::{Evaluation, Evaluator};
use super::symbolic::Value;
use crate::kernel::syntax::Builtin;
use crate::kernel::value::ScalarType;

pub struct Sequence<'a> {
    pub length: i128,
    source: Source<'a>,
}

enum Source<'a> {
    Range { scalar_type: ScalarType, start: i128 },
    Items(Value<'a>),
    References(Place),
    Map(Rc<Sequence<'a>>, Value<'a>),
    Enumerate(Rc<Sequence<'a>>),
    Zip(Rc<Sequence<'a>>, Rc<Sequence<'a>>),
    Strided { sequence: Rc<Sequence<'a>>, start: i128, stride: i128 },
}

impl<'a> Evaluator<'a> {
    pub fn convert_to_sequence(&self, value: &Value<'a>) -> Evaluation<Rc<Sequence<'a>>> {
        if let Value::Iterator(sequence) = value {
            return Ok(sequence.clone());
        }
        let list = self.dereference(value)?;
        Ok(Rc::new(Sequence { length: self.require_length(&list)? as i128, source: Source::Items(list) }))
    }

    pub fn create_mutable_iterator(&self, array: Place) -> Evaluation<Value<'a>> {
        let length = self.require_length(&self.load_place(&array)?)? as i128;
        Ok(Value::Iterator(Rc::new(Sequence { length, source: Source::References(array) })))
    }

    pub fn create_range(&self, start: &Value<'a>, end: &Value<'a>, is_inclusive: bool) -> Evaluation<Value<'a>> {
        let start = self.expect_scalar(start)?;
        let scalar_type = self.nodes.get_type(start);
        let start = self.require_constant(start, "the start of a range")?;
        let end = self.require_constant(self.expect_scalar(end)?, "the end of a range")?;
        let length = (end - start + i128::from(is_inclusive)).max(0);
        Ok(Value::Iterator(Rc::new(Sequence { length, source: Source::Range { scalar_type, start } })))
    }

    pub fn apply_adapter(
        &mut self,
        adapter: Builtin,
        items: &Value<'a>,
        arguments: &[Value<'a>],
    ) -> Evaluation<Value<'a>> {
        let sequence = self.convert_to_sequence(items)?;
        let length = sequence.length;
        let require_count =
            |count| self.require_constant(self.expect_scalar(count)?, "the count of an iterator adapter");
        let (length, source) = match (adapter, arguments) {
            (Builtin::Map, [closure]) => (length, Source::Map(sequence, closure.clone())),
            (Builtin::Enumerate, []) => (length, Source::Enumerate(sequence)),
            (Builtin::Zip, [other]) => {
                let other = self.convert_to_sequence(other)?;
                (length.min(other.length), Source::Zip(sequence, other))
            }
            (Builtin::Reverse, []) => (length, Source::Strided { sequence, start: length - 1, stride: -1 }),
            (Builtin::Skip, [count]) => {
                let start = require_count(count)?.min(length);
                (length - start, Source::Strided { sequence, start, stride: 1 })
            }
            (Builtin::Take, [count]) => {
                (require_count(count)?.min(length), Source::Strided { sequence, start: 0, stride: 1 })
            }
            (Builtin::StepBy, [step]) => {
                let stride = require_count(step)?;
                self.record_failure(self.nodes.create_bool(stride == 0), "`step_by` requires step != 0")?;
                ((length + stride - 1) / stride, Source::Strided { sequence, start: 0, stride })
            }
            _ => return Err(self.create_error(format_args!("{adapter:?} has the wrong number of operands"))),
        };
        Ok(Value::Iterator(Rc::new(Sequence { length, source })))
    }

    pub fn get_sequence_item(&mut self, sequence: &Sequence<'a>, index: i128) -> Evaluation<Value<'a>> {
        self.count_work(1)?;
        let index_node = self.nodes.create_index(index as usize);
        match &sequence.source {
            &Source::Range { scalar_type, start } => {
                Ok(Value::Scalar(self.nodes.create_integer(scalar_type, start + index)))
            }
            Source::Items(list) => self.get_item(list, index_node),
            Source::References(place) => Ok(Value::Reference(Rc::new(place.project(Projection::Item(index_node))))),
            Source::Map(sequence, closure) => {
                let item = self.get_sequence_item(sequence, index)?;
                self.call_function(closure, vec![item])
            }
            Source::Enumerate(sequence) => {
                Ok(Value::from_items(vec![Value::Scalar(index_node), self.get_sequence_item(sequence, index)?]))
            }
            Source::Zip(left, right) => {
                Ok(Value::from_items(vec![self.get_sequence_item(left, index)?, self.get_sequence_item(right, index)?]))
            }
            Source::Strided { sequence, start, stride } => self.get_sequence_item(sequence, start + index * stride),
        }
    }
}
