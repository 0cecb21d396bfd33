//! The nodes of a graph. Every operation is total and has no side effect, so both sides of a branch can be computed.

use super::GridRead;
use crate::kernel::value::ScalarType;

/// An index into a graph's nodes. A node's operands precede it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub operation: Operation,
    /// The type of the result.
    pub scalar_type: ScalarType,
    operands: [NodeId; 3],
    operand_count: u8,
}

impl Node {
    pub fn new(operation: Operation, scalar_type: ScalarType, operands: &[NodeId]) -> Self {
        let mut padded_operands = [NodeId::default(); 3];
        padded_operands[..operands.len()].copy_from_slice(operands);
        Self { operation, scalar_type, operands: padded_operands, operand_count: operands.len() as u8 }
    }

    pub fn get_operands(&self) -> &[NodeId] {
        &self.operands[..self.operand_count.into()]
    }
}

/// A primitive operation. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The bits of a value.
    Constant(u64),
    /// The only entry of the column with this index.
    Parameter(usize),
    /// The entry of the column with this index in the operand's row, or 0 if there is no such row.
    Lookup(usize),
    /// The cell's position along this one of the user's axes.
    Position(usize),
    Step,
    /// The component with this index of a cell. The offset is within the radius.
    Read(GridRead, usize),
    Add,
    Subtract,
    Multiply,
    /// For integers, this and `Remainder` give an unspecified value where Rust panics.
    Divide,
    Remainder,
    Negate,
    And,
    Or,
    Xor,
    Not,
    /// The second operand of a shift is a `u32` that is less than the first's bit count.
    ShiftLeft,
    ShiftRight,
    CountOnes,
    Equal,
    Less,
    LessOrEqual,
    /// A condition, the value if it is true, and the value if it is false.
    Select,
    /// Rust's `as`.
    Cast,
    /// Reinterprets a float as an unsigned integer of the same size, or the reverse.
    Bitcast,
    Math(MathFunction),
}

/// Defines `MathFunction` from each function's method in Rust, with the indices of its arguments, and its name in C.
macro_rules! define_math_functions {
    ($($variant:ident = $method:ident($($argument:literal),*) $c_name:literal),* $(,)?) => {
        /// A float method that has a counterpart in C's math library.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum MathFunction {
            $($variant),*
        }

        impl MathFunction {
            pub fn from_method_name(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($method) => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Returns the name of the function for `double`.
            pub fn get_c_name(self) -> &'static str {
                match self {
                    $(Self::$variant => $c_name),*
                }
            }

            pub fn apply_to_f32(self, operands: [f32; 3]) -> f32 {
                match self {
                    $(Self::$variant => operands[0].$method($(operands[$argument]),*)),*
                }
            }

            pub fn apply_to_f64(self, operands: [f64; 3]) -> f64 {
                match self {
                    $(Self::$variant => operands[0].$method($(operands[$argument]),*)),*
                }
            }
        }
    };
}

define_math_functions!(
    Abs = abs() "fabs",
    Copysign = copysign(1) "copysign",
    MulAdd = mul_add(1, 2) "fma",
    Sqrt = sqrt() "sqrt",
    Cbrt = cbrt() "cbrt",
    Hypot = hypot(1) "hypot",
    Floor = floor() "floor",
    Ceil = ceil() "ceil",
    Trunc = trunc() "trunc",
    Round = round() "round",
    RoundTiesEven = round_ties_even() "rint",
    Powf = powf(1) "pow",
    Exp = exp() "exp",
    Exp2 = exp2() "exp2",
    ExpM1 = exp_m1() "expm1",
    Ln = ln() "log",
    Log2 = log2() "log2",
    Log10 = log10() "log10",
    Ln1p = ln_1p() "log1p",
    Sin = sin() "sin",
    Cos = cos() "cos",
    Tan = tan() "tan",
    Asin = asin() "asin",
    Acos = acos() "acos",
    Atan = atan() "atan",
    Atan2 = atan2(1) "atan2",
    Sinh = sinh() "sinh",
    Cosh = cosh() "cosh",
    Tanh = tanh() "tanh",
    Asinh = asinh() "asinh",
    Acosh = acosh() "acosh",
    Atanh = atanh() "atanh",
);
