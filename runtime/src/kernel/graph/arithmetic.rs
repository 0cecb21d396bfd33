//! Expands Rust's operators and numeric methods into primitive operations, and finds when they panic.

use super::builder::NodeBuilder;
use super::node::{MathFunction, NodeId, Operation};
use crate::kernel::value::{ScalarType, ScalarValue};
use crate::types::plain::NumberClass;

impl NodeBuilder {
    /// Returns the result of the operator or method `name`, or `None` if there is none for these operands.
    pub fn expand_arithmetic(&self, name: &str, operands: &[NodeId]) -> Option<NodeId> {
        if let Some(result) = self.expand_for_any_type(name, operands) {
            return Some(result);
        }
        if self.get_type(*operands.first()?).is_float() {
            self.expand_float_method(name, operands)
        } else {
            self.expand_integer_method(name, operands)
        }
    }

    /// Returns the condition on which the operator or method `name` panics, with its message.
    pub fn find_panic_condition(&self, name: &str, operands: &[NodeId]) -> Option<(NodeId, &'static str)> {
        match (name, operands) {
            ("clamp", &[_, min, max]) => {
                let is_invalid = self.not(self.is_less_or_equal(min, max));
                Some((is_invalid, "the minimum of `clamp` exceeds its maximum, or one of them is NaN"))
            }
            ("/" | "%" | "div_euclid" | "rem_euclid", &[left, right]) if !self.get_type(left).is_float() => {
                let mut is_invalid = self.has_value(right, 0);
                if self.get_type(left).is_signed_integer() {
                    let (min, _) = self.get_type(left).get_integer_bounds();
                    is_invalid = self.or(is_invalid, self.and(self.has_value(left, min), self.has_value(right, -1)));
                }
                Some((is_invalid, "integer division by zero, or of the minimum value by -1"))
            }
            _ => None,
        }
    }

    fn expand_for_any_type(&self, name: &str, operands: &[NodeId]) -> Option<NodeId> {
        Some(match (name, operands) {
            ("-" | "wrapping_neg", &[operand]) => self.negate(operand),
            ("!", &[operand]) => self.not(operand),
            ("+" | "wrapping_add", &[left, right]) => self.add(left, right),
            ("-" | "wrapping_sub", &[left, right]) => self.subtract(left, right),
            ("*" | "wrapping_mul", &[left, right]) => self.multiply(left, right),
            ("/", &[left, right]) => self.divide(left, right),
            ("%", &[_, _]) => self.apply(Operation::Remainder, operands),
            ("==", &[left, right]) => self.is_equal(left, right),
            ("!=", &[left, right]) => self.not(self.is_equal(left, right)),
            ("<", &[left, right]) | (">", &[right, left]) => self.is_less(left, right),
            ("<=", &[left, right]) | (">=", &[right, left]) => self.is_less_or_equal(left, right),
            ("min", &[left, right]) => self.select(self.or(self.is_less(right, left), self.is_nan(left)), right, left),
            ("max", &[left, right]) => self.select(self.or(self.is_less(left, right), self.is_nan(left)), right, left),
            ("clamp", &[value, min, max]) => {
                let raised_value = self.select(self.is_less(value, min), min, value);
                self.select(self.is_less(max, raised_value), max, raised_value)
            }
            ("abs", &[operand]) => self.compute_abs(operand),
            ("rem_euclid", &[_, divisor]) => {
                let remainder = self.apply(Operation::Remainder, operands);
                self.select(self.is_negative(remainder), self.add(remainder, self.compute_abs(divisor)), remainder)
            }
            ("div_euclid", &[dividend, divisor]) => {
                let mut quotient = self.divide(dividend, divisor);
                if self.get_type(quotient).is_float() {
                    quotient = self.apply_math(MathFunction::Trunc, quotient);
                }
                let one = self.create_like(divisor, 1);
                let is_divisor_positive = self.is_less(self.create_like(divisor, 0), divisor);
                let adjusted = self.select(is_divisor_positive, self.subtract(quotient, one), self.add(quotient, one));
                self.select(self.is_negative(self.apply(Operation::Remainder, operands)), adjusted, quotient)
            }
            _ => return None,
        })
    }

    fn expand_float_method(&self, name: &str, operands: &[NodeId]) -> Option<NodeId> {
        let value = operands[0];
        let float_type = self.get_type(value);
        let create_float = |constant| self.create_constant(ScalarValue::from_float(float_type, constant));
        let scale_by = |f32_factor: f32, f64_factor| {
            let factor = if float_type == ScalarType::F32 { f32_factor.into() } else { f64_factor };
            self.multiply(value, create_float(factor))
        };
        let get_bits =
            || self.apply_with_type(Operation::Bitcast, float_type.with_class(NumberClass::Unsigned), &[value]);
        let has_sign_bit = || self.is_negative(self.cast(get_bits(), float_type.with_class(NumberClass::Signed)));
        Some(match (name, &operands[1..]) {
            ("recip", []) => self.divide(create_float(1.0), value),
            ("fract", []) => self.subtract(value, self.apply_math(MathFunction::Trunc, value)),
            ("signum", []) => {
                let sign = self.apply(Operation::Math(MathFunction::Copysign), &[create_float(1.0), value]);
                self.select(self.is_nan(value), create_float(f64::NAN), sign)
            }
            ("powi", &[exponent]) => {
                let power = self.compute_power(value, self.cast(self.compute_abs(exponent), ScalarType::U32));
                self.select(self.is_negative(exponent), self.divide(create_float(1.0), power), power)
            }
            ("to_radians", []) => scale_by(1f32.to_radians(), 1f64.to_radians()),
            ("to_degrees", []) => scale_by(1f32.to_degrees(), 1f64.to_degrees()),
            ("is_nan", []) => self.is_nan(value),
            ("is_finite", []) => self.is_less(self.compute_abs(value), create_float(f64::INFINITY)),
            ("is_infinite", []) => self.is_equal(self.compute_abs(value), create_float(f64::INFINITY)),
            ("is_sign_negative", []) => has_sign_bit(),
            ("is_sign_positive", []) => self.not(has_sign_bit()),
            ("to_bits", []) => get_bits(),
            _ => self.apply(Operation::Math(MathFunction::from_method_name(name)?), operands),
        })
    }

    fn expand_integer_method(&self, name: &str, operands: &[NodeId]) -> Option<NodeId> {
        let value = operands[0];
        let integer_type = self.get_type(value);
        let unsigned_type = integer_type.with_class(NumberClass::Unsigned);
        let create_integer = |constant| self.create_integer(integer_type, constant);
        let (min, max) = integer_type.get_integer_bounds();
        Some(match (name, &operands[1..]) {
            ("&", &[other]) => self.and(value, other),
            ("|", &[other]) => self.or(value, other),
            ("^", [_]) => self.apply(Operation::Xor, operands),
            ("<<", &[amount]) => self.shift(Operation::ShiftLeft, value, amount),
            (">>", &[amount]) => self.shift(Operation::ShiftRight, value, amount),
            ("rotate_left", &[amount]) => self.rotate_left(value, amount),
            ("rotate_right", &[amount]) => self.rotate_left(value, self.negate(amount)),
            ("count_ones", []) => self.apply(Operation::CountOnes, operands),
            ("from_bits", []) => {
                self.apply_with_type(Operation::Bitcast, integer_type.with_class(NumberClass::Float), operands)
            }
            ("signum", []) => {
                let is_nonzero = self.cast(self.not(self.has_value(value, 0)), integer_type);
                self.select(self.is_negative(value), create_integer(-1), is_nonzero)
            }
            ("pow", &[exponent]) => self.compute_power(value, exponent),
            ("unsigned_abs", []) => self.cast(self.compute_abs(value), unsigned_type),
            ("abs_diff", &[other]) => {
                let is_less = self.is_less(value, other);
                self.cast(self.select(is_less, self.subtract(other, value), self.subtract(value, other)), unsigned_type)
            }
            ("wrapping_add_signed", &[other]) => self.add(value, self.cast(other, integer_type)),
            // A result has wrapped if it lies on the wrong side of `value`.
            ("saturating_add", &[other]) => {
                let sum = self.add(value, other);
                let limit = self.select(self.is_negative(other), create_integer(min), create_integer(max));
                self.select(self.is_equal(self.is_less(sum, value), self.is_negative(other)), sum, limit)
            }
            ("saturating_sub", &[other]) => {
                let difference = self.subtract(value, other);
                let limit = self.select(self.is_negative(other), create_integer(max), create_integer(min));
                self.select(self.is_equal(self.is_less(value, difference), self.is_negative(other)), difference, limit)
            }
            ("is_multiple_of", &[divisor]) => {
                let remainder = self.apply(Operation::Remainder, operands);
                self.has_value(self.select(self.has_value(divisor, 0), value, remainder), 0)
            }
            _ => return None,
        })
    }

    /// Creates a constant with the type of `node`.
    fn create_like(&self, node: NodeId, value: i128) -> NodeId {
        self.create_integer(self.get_type(node), value)
    }

    pub fn has_value(&self, node: NodeId, value: i128) -> NodeId {
        self.is_equal(node, self.create_like(node, value))
    }

    fn is_negative(&self, node: NodeId) -> NodeId {
        let scalar_type = self.get_type(node);
        if scalar_type.is_float() || scalar_type.is_signed_integer() {
            self.is_less(node, self.create_like(node, 0))
        } else {
            self.create_bool(false)
        }
    }

    fn is_nan(&self, node: NodeId) -> NodeId {
        if self.get_type(node).is_float() { self.not(self.is_equal(node, node)) } else { self.create_bool(false) }
    }

    fn negate(&self, node: NodeId) -> NodeId {
        self.apply(Operation::Negate, &[node])
    }

    fn apply_math(&self, function: MathFunction, operand: NodeId) -> NodeId {
        self.apply(Operation::Math(function), &[operand])
    }

    fn compute_abs(&self, node: NodeId) -> NodeId {
        if self.get_type(node).is_float() {
            self.apply_math(MathFunction::Abs, node)
        } else {
            self.select(self.is_negative(node), self.negate(node), node)
        }
    }

    /// Shifts by `amount` modulo the bit count.
    fn shift(&self, direction: Operation, value: NodeId, amount: NodeId) -> NodeId {
        let mask = self.create_integer(ScalarType::U32, (self.get_type(value).get_bit_count() - 1).into());
        self.apply(direction, &[value, self.and(self.cast(amount, ScalarType::U32), mask)])
    }

    fn rotate_left(&self, value: NodeId, amount: NodeId) -> NodeId {
        let integer_type = self.get_type(value);
        let bits = self.cast(value, integer_type.with_class(NumberClass::Unsigned));
        let high_bits = self.shift(Operation::ShiftLeft, bits, amount);
        let low_bits = self.shift(Operation::ShiftRight, bits, self.negate(amount));
        self.cast(self.or(high_bits, low_bits), integer_type)
    }

    /// Squares and multiplies, from the lowest bit of the `u32` `exponent`. That order defines the rounding of `powi`.
    fn compute_power(&self, base: NodeId, exponent: NodeId) -> NodeId {
        let bit_count = self.get_constant(exponent).map_or(u32::BITS, |constant| constant.bits.bit_width());
        let mut power = self.create_like(base, 1);
        let mut square = base;
        for bit in 0..bit_count {
            let is_clear = self.has_value(self.and(exponent, self.create_like(exponent, 1 << bit)), 0);
            power = self.select(is_clear, power, self.multiply(power, square));
            square = self.multiply(square, square);
        }
        power
    }
}
