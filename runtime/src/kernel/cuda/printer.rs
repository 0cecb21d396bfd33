//! Prints a graph as straight-line CUDA C++, with one variable for each node.

use std::fmt::Write;

use crate::kernel::graph::node::{Node, Operation};
use crate::kernel::graph::{Graph, GridRead};
use crate::kernel::value::{ScalarType, ScalarValue};
use crate::types::plain::NumberClass;

pub fn print_function_body(graph: &Graph) -> String {
    let mut byte_offsets = Vec::new();
    let mut cell_bytes = 0;
    for component_type in &graph.component_types {
        byte_offsets.push(cell_bytes);
        cell_bytes += component_type.get_size_bytes();
    }
    let mut body = String::new();
    for (index, node) in graph.nodes.iter().enumerate() {
        // The initialisation converts the expression to the node's type, which wraps an integer.
        let expression = print_expression(graph, node, &byte_offsets);
        let _ = writeln!(body, "const {} v{index} = {expression};", get_type_name(node.scalar_type));
    }
    for (index, failure) in graph.failures.iter().enumerate() {
        let _ = writeln!(body, "if (v{}) return {index};", failure.condition.0);
    }
    for (field, components) in graph.outputs.iter().enumerate() {
        for (component, byte_offset) in components.iter().zip(&byte_offsets) {
            let _ = writeln!(body, "cell.write({field}, {byte_offset}, v{});", component.0);
        }
    }
    body + "return -1;\n"
}

fn print_expression(graph: &Graph, node: &Node, byte_offsets: &[usize]) -> String {
    let result_type = node.scalar_type;
    let type_name = get_type_name(result_type);
    let operand_type = node.get_operands().first().map_or(result_type, |id| graph.nodes[id.to_index()].scalar_type);
    let operands: Vec<_> = node.get_operands().iter().map(|id| format!("v{}", id.0)).collect();
    let print_call = |function: &str| format!("{function}({})", operands.join(", "));
    let print_infix = |operator: &str| format!("{} {operator} {}", operands[0], operands[1]);
    // Signed overflow is undefined in C++, and narrow integers are promoted to `int`.
    let wrapping_cast = match result_type {
        ScalarType::F32 | ScalarType::F64 => "",
        ScalarType::U64 | ScalarType::I64 => "(u64)",
        _ => "(u32)",
    };
    let print_wrapping =
        |operator: &str| format!("{wrapping_cast}{} {operator} {wrapping_cast}{}", operands[0], operands[1]);
    let float_suffix = if result_type == ScalarType::F32 { "f" } else { "" };
    match node.operation {
        Operation::Constant(bits) => print_constant(ScalarValue { scalar_type: result_type, bits }),
        Operation::Parameter(column) => print_from_word(result_type, &format!("parameters[{column}]")),
        Operation::Lookup(column) => {
            print_from_word(result_type, &format!("look_up_entry(parameters, {column}, {})", operands[0]))
        }
        Operation::Position(axis) => format!("cell.get_position({axis})"),
        Operation::Step => "cell.get_step()".into(),
        Operation::Read(GridRead { grid, offset }, component) => {
            let [offset_0, offset_1, offset_2] = offset;
            format!("cell.read<{type_name}>({grid}, {offset_0}, {offset_1}, {offset_2}, {})", byte_offsets[component])
        }
        Operation::Add => print_wrapping("+"),
        Operation::Subtract => print_wrapping("-"),
        Operation::Multiply => print_wrapping("*"),
        Operation::Divide if result_type.is_float() => print_infix("/"),
        Operation::Divide => print_call("divide_integers"),
        Operation::Remainder if result_type.is_float() => print_call(&format!("fmod{float_suffix}")),
        Operation::Remainder => print_call("compute_remainder"),
        Operation::Negate => format!("-{wrapping_cast}{}", operands[0]),
        Operation::And => print_infix("&"),
        Operation::Or => print_infix("|"),
        Operation::Xor => print_infix("^"),
        Operation::Not if result_type == ScalarType::Bool => format!("!{}", operands[0]),
        Operation::Not => format!("~{}", operands[0]),
        Operation::ShiftLeft => print_wrapping("<<"),
        Operation::ShiftRight => print_infix(">>"),
        Operation::CountOnes => {
            format!("__popcll(({}){})", get_type_name(operand_type.with_class(NumberClass::Unsigned)), operands[0])
        }
        Operation::Equal => print_infix("=="),
        Operation::Less => print_infix("<"),
        Operation::LessOrEqual => print_infix("<="),
        Operation::Select => format!("{} ? {} : {}", operands[0], operands[1], operands[2]),
        Operation::Cast if operand_type.is_float() && !result_type.is_float() => {
            let (min, max) = result_type.get_integer_bounds();
            let [min, max] = [min, max].map(|bound| print_constant(ScalarValue::from_integer(result_type, bound)));
            format!("cast_saturating({}, {min}, {max})", operands[0])
        }
        Operation::Cast => format!("({type_name}){}", operands[0]),
        Operation::Bitcast => print_call(&format!("bitcast<{type_name}>")),
        Operation::Math(function) => print_call(&format!("{}{float_suffix}", function.get_c_name())),
    }
}

fn print_constant(value: ScalarValue) -> String {
    print_from_word(value.scalar_type, &format!("{:#x}ull", value.bits))
}

/// Prints the value of `scalar_type` whose zero-extended bits are `word`.
fn print_from_word(scalar_type: ScalarType, word: &str) -> String {
    let type_name = get_type_name(scalar_type);
    if scalar_type.is_float() {
        format!("bitcast<{type_name}>(({}){word})", get_type_name(scalar_type.with_class(NumberClass::Unsigned)))
    } else {
        format!("({type_name}){word}")
    }
}

fn get_type_name(scalar_type: ScalarType) -> &'static str {
    match scalar_type {
        ScalarType::Bool => "bool",
        ScalarType::U8 => "u8",
        ScalarType::U16 => "u16",
        ScalarType::U32 => "u32",
        ScalarType::U64 | ScalarType::Usize => "u64",
        ScalarType::I8 => "i8",
        ScalarType::I16 => "i16",
        ScalarType::I32 => "i32",
        ScalarType::I64 | ScalarType::Isize => "i64",
        ScalarType::F32 => "f32",
        ScalarType::F64 => "f64",
    }
}
