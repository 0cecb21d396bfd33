//! Computes a primitive operation on known values, with the result that it has in a release build.

use super::node::Operation;
use crate::kernel::value::{ScalarType, ScalarValue};

/// Returns the bits of the result, or `None` if it does not follow from the operands alone.
pub fn fold_operation(operation: Operation, result_type: ScalarType, operands: &[ScalarValue]) -> Option<u64> {
    let first = *operands.first()?;
    let padded_operands = [0, 1, 2].map(|index| operands.get(index).copied().unwrap_or(first));
    match (operation, first.scalar_type) {
        (Operation::Bitcast, _) => Some(first.bits),
        (Operation::Cast, ScalarType::F32 | ScalarType::F64) => {
            Some(ScalarValue::from_float(result_type, first.to_float()).bits)
        }
        (_, ScalarType::F32) => fold_f32(operation, padded_operands.map(|value| f32::from_bits(value.bits as u32))),
        (_, ScalarType::F64) => fold_f64(operation, padded_operands.map(|value| f64::from_bits(value.bits))),
        _ => {
            let result = fold_integer(operation, first, padded_operands[1])?;
            Some(ScalarValue::from_integer(result_type, result).bits)
        }
    }
}

/// The caller truncates the result to its type.
fn fold_integer(operation: Operation, first: ScalarValue, second: ScalarValue) -> Option<i128> {
    let left = first.to_integer();
    let right = second.to_integer();
    Some(match operation {
        Operation::Add => left + right,
        Operation::Subtract => left - right,
        Operation::Multiply => left.wrapping_mul(right),
        Operation::Divide => left.checked_div(right).unwrap_or(0),
        Operation::Remainder => left.checked_rem(right).unwrap_or(0),
        Operation::Negate => -left,
        Operation::And => left & right,
        Operation::Or => left | right,
        Operation::Xor => left ^ right,
        Operation::Not => !left,
        Operation::ShiftLeft => left << right,
        Operation::ShiftRight => left >> right,
        Operation::CountOnes => first.bits.count_ones().into(),
        Operation::Equal => (left == right).into(),
        Operation::Less => (left < right).into(),
        Operation::LessOrEqual => (left <= right).into(),
        Operation::Cast => left,
        _ => return None,
    })
}

macro_rules! define_float_folder {
    ($name:ident, $type:ty, $apply_math_function:ident) => {
        fn $name(operation: Operation, operands: [$type; 3]) -> Option<u64> {
            let [left, right, _] = operands;
            let result = match operation {
                Operation::Add => left + right,
                Operation::Subtract => left - right,
                Operation::Multiply => left * right,
                Operation::Divide => left / right,
                Operation::Remainder => left % right,
                Operation::Negate => -left,
                Operation::Math(function) => function.$apply_math_function(operands),
                Operation::Equal => return Some((left == right).into()),
                Operation::Less => return Some((left < right).into()),
                Operation::LessOrEqual => return Some((left <= right).into()),
                _ => return None,
            };
            Some(result.to_bits().into())
        }
    };
}
define_float_folder!(fold_f32, f32, apply_to_f32);
define_float_folder!(fold_f64, f64, apply_to_f64);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::builder::NodeBuilder;
    use crate::kernel::value::{ExternalValue, KernelValue, ScalarValue};

    fn to_scalar(value: &dyn KernelValue) -> ScalarValue {
        let ExternalValue::Scalar(scalar) = value.to_external_value() else { panic!("expected a scalar") };
        scalar
    }

    #[track_caller]
    fn assert_folds_to(name: &str, operands: &[&dyn KernelValue], expected: &dyn KernelValue) {
        let nodes = NodeBuilder::default();
        let operands: Vec<_> = operands.iter().map(|&operand| to_scalar(operand)).collect();
        let operand_nodes: Vec<_> = operands.iter().map(|&operand| nodes.create_constant(operand)).collect();
        let expected = to_scalar(expected);
        let result = match name {
            "as" => nodes.cast(operand_nodes[0], expected.scalar_type),
            _ => nodes.expand_arithmetic(name, &operand_nodes).unwrap(),
        };
        let actual = nodes.get_constant(result).unwrap();
        let is_nan = |value: ScalarValue| value.scalar_type.is_float() && value.to_float().is_nan();
        assert!(actual == expected || (is_nan(actual) && is_nan(expected)), "{name} of {operands:?} is {actual:?}");
    }

    /// Checks methods of `$value`, which the graph knows by the same names.
    macro_rules! check_methods {
        ($value:ident: $($method:ident($($argument:expr),*)),*) => {
            $(assert_folds_to(stringify!($method), &[&$value $(, &$argument)*], &$value.$method($($argument),*));)*
        };
    }

    macro_rules! check_casts_and_comparisons {
        ($a:ident, $b:ident) => {
            let casts: [&dyn KernelValue; 6] =
                [&($a as u8), &($a as i16), &($a as u64), &($a as i64), &($a as f32), &($a as f64)];
            for expected in casts {
                assert_folds_to("as", &[&$a], expected);
            }
            for (name, expected) in [("==", $a == $b), ("<", $a < $b), (">=", $a >= $b)] {
                assert_folds_to(name, &[&$a, &$b], &expected);
            }
        };
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn integers_fold_as_in_a_release_build(left: u64, right: u64, shift in 0..64) {
            macro_rules! check_types {
                ($($type:ty),*) => {$(
                    let (a, b, amount) = (left as $type, (right as i64 >> shift) as $type, right as u32);
                    check_casts_and_comparisons!(a, b);
                    check_methods!(a: wrapping_add(b), wrapping_sub(b), wrapping_mul(b), wrapping_neg(), abs_diff(b));
                    check_methods!(a: saturating_add(b), saturating_sub(b), rotate_right(amount), count_ones(), min(b));
                    assert_folds_to("<<", &[&a, &right], &a.wrapping_shl(amount));
                    assert_folds_to(">>", &[&a, &right], &a.wrapping_shr(amount));
                    assert_folds_to("pow", &[&a, &amount], &a.wrapping_pow(amount));
                    assert_folds_to("^", &[&a, &b], &(a ^ b));
                    assert_folds_to("!", &[&a], &!a);
                    if a.checked_div(b).is_some() {
                        check_methods!(a: div_euclid(b), rem_euclid(b));
                    }
                )*};
            }
            check_types!(u8, i8, u16, i32, u64, i64);
        }

        #[test]
        fn floats_fold_in_their_own_precision(left in prop::num::f32::ANY, right in -9.0..9.0, exponent in -9..9) {
            macro_rules! check_types {
                ($($type:ty),*) => {$(
                    for (a, b) in [(left as $type, right as $type), (right as $type, left as $type)] {
                        check_casts_and_comparisons!(a, b);
                        check_methods!(a: mul_add(b, a), powi(exponent), div_euclid(b), rem_euclid(b), copysign(b));
                        check_methods!(a: sqrt(), recip(), fract(), round(), signum(), to_degrees(), is_finite(), exp());
                        assert_folds_to("*", &[&a, &b], &(a * b));
                        assert_folds_to("-", &[&a], &-a);
                    }
                )*};
            }
            let right: f64 = right;
            check_types!(f32, f64);
        }
    }
}
