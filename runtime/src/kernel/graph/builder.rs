//! Creates nodes. It folds constants, and creates equal nodes only once.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;

use super::fold::fold_operation;
use super::node::{Node, NodeId, Operation};
use crate::kernel::value::{ScalarType, ScalarValue};

/// Its methods take `&self`, so that calls can be nested like the formulas that they build.
#[derive(Default)]
pub struct NodeBuilder {
    /// Each node, with its bits if the present values of the captures determine them.
    nodes: RefCell<Vec<(Node, Option<u64>)>>,
    node_ids: RefCell<FxHashMap<Node, NodeId>>,
    /// Whether other values of the captures might give another graph.
    pub is_specialised: Cell<bool>,
}

impl NodeBuilder {
    pub fn count_nodes(&self) -> usize {
        self.nodes.borrow().len()
    }

    pub fn get_node(&self, id: NodeId) -> Node {
        self.nodes.borrow()[id.to_index()].0
    }

    pub fn get_type(&self, id: NodeId) -> ScalarType {
        self.get_node(id).scalar_type
    }

    pub fn get_constant(&self, id: NodeId) -> Option<ScalarValue> {
        match self.get_node(id) {
            Node { operation: Operation::Constant(bits), scalar_type, .. } => Some(ScalarValue { scalar_type, bits }),
            _ => None,
        }
    }

    /// Returns the value of a node that depends only on constants and captures. Using it specialises the graph.
    pub fn get_present_value(&self, id: NodeId) -> Option<ScalarValue> {
        let value = self.peek_present_value(id)?;
        if self.get_constant(id).is_none() {
            self.is_specialised.set(true);
        }
        Some(value)
    }

    fn peek_present_value(&self, id: NodeId) -> Option<ScalarValue> {
        let (node, bits) = self.nodes.borrow()[id.to_index()];
        Some(ScalarValue { scalar_type: node.scalar_type, bits: bits? })
    }

    /// Adds `node` as it is, unless it exists.
    pub fn intern_node(&self, node: Node, present_bits: Option<u64>) -> NodeId {
        *self.node_ids.borrow_mut().entry(node).or_insert_with(|| {
            let mut nodes = self.nodes.borrow_mut();
            nodes.push((node, present_bits));
            NodeId(nodes.len() as u32 - 1)
        })
    }

    pub fn create_input(&self, operation: Operation, scalar_type: ScalarType) -> NodeId {
        self.intern_node(Node::new(operation, scalar_type, &[]), None)
    }

    pub fn create_constant(&self, value: ScalarValue) -> NodeId {
        let node = Node::new(Operation::Constant(value.bits), value.scalar_type.to_fixed_width(), &[]);
        self.intern_node(node, Some(value.bits))
    }

    pub fn create_integer(&self, scalar_type: ScalarType, value: i128) -> NodeId {
        self.create_constant(ScalarValue::from_integer(scalar_type, value))
    }

    pub fn create_index(&self, value: usize) -> NodeId {
        self.create_integer(ScalarType::U64, value as i128)
    }

    pub fn create_bool(&self, value: bool) -> NodeId {
        self.create_integer(ScalarType::Bool, value.into())
    }

    /// Applies an operation whose result type follows from its operands.
    pub fn apply(&self, operation: Operation, operands: &[NodeId]) -> NodeId {
        let result_type = match operation {
            Operation::Equal | Operation::Less | Operation::LessOrEqual => ScalarType::Bool,
            Operation::CountOnes => ScalarType::U32,
            Operation::Select => self.get_type(operands[1]),
            _ => self.get_type(operands[0]),
        };
        self.apply_with_type(operation, result_type, operands)
    }

    pub fn apply_with_type(&self, operation: Operation, result_type: ScalarType, operands: &[NodeId]) -> NodeId {
        if let Some(equivalent) = self.simplify(operation, result_type, operands) {
            return equivalent;
        }
        let present_bits = self.compute_present_bits(operation, result_type, operands);
        if let Some(bits) = present_bits
            && operands.iter().all(|&operand| self.get_constant(operand).is_some())
        {
            return self.create_constant(ScalarValue { scalar_type: result_type, bits });
        }
        self.intern_node(Node::new(operation, result_type, operands), present_bits)
    }

    fn compute_present_bits(&self, operation: Operation, result_type: ScalarType, operands: &[NodeId]) -> Option<u64> {
        let get_bits = |operand| Some(self.peek_present_value(operand)?.bits);
        match (operation, operands) {
            (Operation::Select, &[condition, if_true, if_false]) => {
                get_bits(if get_bits(condition)? != 0 { if_true } else { if_false })
            }
            (Operation::And, &[left, right]) if get_bits(left) == Some(0) || get_bits(right) == Some(0) => Some(0),
            _ => {
                let values: Option<Vec<_>> = operands.iter().map(|&operand| self.peek_present_value(operand)).collect();
                fold_operation(operation, result_type, &values?)
            }
        }
    }

    /// Returns an existing node that has the same bits as the operation. No rule applies to float arithmetic.
    fn simplify(&self, operation: Operation, result_type: ScalarType, operands: &[NodeId]) -> Option<NodeId> {
        let has_bits = |operand, bits| self.get_constant(operand).is_some_and(|value| value.bits == bits);
        let is_bool = result_type == ScalarType::Bool;
        match (operation, operands) {
            (Operation::Cast, &[operand]) if self.get_type(operand) == result_type => Some(operand),
            (Operation::Select, &[condition, if_true, if_false]) => {
                if has_bits(condition, 1) || if_true == if_false {
                    Some(if_true)
                } else if has_bits(condition, 0) {
                    Some(if_false)
                } else if is_bool && has_bits(if_true, 1) {
                    Some(self.or(condition, if_false))
                } else if is_bool && has_bits(if_false, 0) {
                    Some(self.and(condition, if_true))
                } else {
                    None
                }
            }
            (Operation::And | Operation::Or, &[left, right]) if is_bool => {
                let identity = u64::from(operation == Operation::And);
                if has_bits(left, identity) || has_bits(right, 1 - identity) {
                    Some(right)
                } else if has_bits(right, identity) || has_bits(left, 1 - identity) || left == right {
                    Some(left)
                } else {
                    None
                }
            }
            _ => None,
        }
    }

    pub fn select(&self, condition: NodeId, if_true: NodeId, if_false: NodeId) -> NodeId {
        self.apply(Operation::Select, &[condition, if_true, if_false])
    }

    pub fn cast(&self, operand: NodeId, result_type: ScalarType) -> NodeId {
        self.apply_with_type(Operation::Cast, result_type, &[operand])
    }

    pub fn not(&self, operand: NodeId) -> NodeId {
        self.apply(Operation::Not, &[operand])
    }
}

macro_rules! define_binary_methods {
    ($($method:ident = $operation:ident),* $(,)?) => {
        impl NodeBuilder {
            $(pub fn $method(&self, left: NodeId, right: NodeId) -> NodeId {
                self.apply(Operation::$operation, &[left, right])
            })*
        }
    };
}
define_binary_methods!(
    add = Add,
    subtract = Subtract,
    multiply = Multiply,
    divide = Divide,
    and = And,
    or = Or,
    is_equal = Equal,
    is_less = Less,
    is_less_or_equal = LessOrEqual,
);
