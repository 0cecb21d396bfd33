//! Evaluates each `Builtin` on the values of its operands.

use super::evaluator::{Evaluation, Evaluator, Interrupt};
use super::node::{MathFunction, Operation};
use super::symbolic::Value;
use crate::kernel::syntax::Builtin;
use crate::kernel::value::ScalarType;

impl<'a> Evaluator<'a> {
    pub fn apply_builtin(&mut self, builtin: Builtin, operands: &[Value<'a>]) -> Evaluation<Value<'a>> {
        match (builtin, operands) {
            (Builtin::Operator("=="), [left, right]) => Ok(Value::Scalar(self.compare_values(left, right)?)),
            (Builtin::Operator("!="), [left, right]) => {
                Ok(Value::Scalar(self.nodes.not(self.compare_values(left, right)?)))
            }
            (Builtin::Method("sin_cos"), [angle]) => {
                let angle = self.expect_scalar(angle)?;
                let apply = |function| Value::Scalar(self.nodes.apply(Operation::Math(function), &[angle]));
                Ok(Value::from_items(vec![apply(MathFunction::Sin), apply(MathFunction::Cos)]))
            }
            (Builtin::Operator(name) | Builtin::Method(name), _) => self.apply_arithmetic(name, operands),
            (Builtin::Cast, [value, example]) => {
                let result_type = self.nodes.get_type(self.expect_scalar(example)?);
                Ok(Value::Scalar(self.nodes.cast(self.expect_scalar(value)?, result_type)))
            }
            (Builtin::Assert(message), [condition]) => {
                self.record_failure(self.nodes.not(self.expect_scalar(condition)?), message)?;
                Ok(Value::create_unit())
            }
            (Builtin::Panic(message), _) => {
                self.record_failure(self.nodes.create_bool(true), message)?;
                Err(Interrupt::Diverged)
            }
            (Builtin::Position, _) => {
                let create_index =
                    |axis| Value::Scalar(self.nodes.create_input(Operation::Position(axis), ScalarType::U64));
                Ok(Value::from_items((0..self.radius.len()).map(create_index).collect()))
            }
            (Builtin::Step, _) => Ok(Value::Scalar(self.nodes.create_input(Operation::Step, ScalarType::U64))),
            (Builtin::Length, [list]) => Ok(Value::Scalar(self.get_length(list)?)),
            (Builtin::Repeat, [item, length]) => {
                Ok(Value::from_items(vec![item.clone(); self.require_array_length(length)?]))
            }
            (Builtin::FromFn, [closure, length]) => {
                let indices = 0..self.require_array_length(length)?;
                let indices: Vec<_> = indices.map(|index| Value::Scalar(self.nodes.create_index(index))).collect();
                self.map_items(&indices, closure)
            }
            (Builtin::MapArray, [array, closure]) => self.map_items(&self.expect_list(array)?, closure),
            (Builtin::Range, [start, end]) => self.create_range(start, end, false),
            (Builtin::RangeInclusive, [start, end]) => self.create_range(start, end, true),
            (_, [items, arguments @ ..]) => self.apply_adapter(builtin, items, arguments),
            (_, []) => Err(self.create_error(format_args!("{builtin:?} has no operands"))),
        }
    }

    fn apply_arithmetic(&mut self, name: &str, operands: &[Value<'a>]) -> Evaluation<Value<'a>> {
        let operands = operands.iter().map(|operand| self.expect_scalar(operand)).collect::<Evaluation<Vec<_>>>()?;
        if let Some((condition, message)) = self.nodes.find_panic_condition(name, &operands) {
            self.record_failure(condition, message)?;
        }
        match self.nodes.expand_arithmetic(name, &operands) {
            Some(result) => Ok(Value::Scalar(result)),
            None => Err(self.create_error(format_args!("`{name}` is not supported for these operands"))),
        }
    }

    fn require_array_length(&self, length: &Value<'a>) -> Evaluation<usize> {
        let length = self.require_constant(self.expect_scalar(length)?, "the length of an array")? as usize;
        self.count_work(length)?;
        Ok(length)
    }

    fn map_items(&mut self, items: &[Value<'a>], closure: &Value<'a>) -> Evaluation<Value<'a>> {
        let results = items.iter().map(|item| self.call_function(closure, vec![item.clone()]));
        Ok(Value::from_items(results.collect::<Evaluation<_>>()?))
    }
}
