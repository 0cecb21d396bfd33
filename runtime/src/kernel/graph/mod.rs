//! A kernel's expression graph, and the partial evaluator that builds it from a syntax tree.
//!
//! - `node` defines the primitive operations on the types of `scalar`, and `fold` computes them. `builder` creates
//!   nodes, and `arithmetic` expands Rust's operators and methods into them.
//! - `evaluator` walks the tree, with the values of `symbolic`. `control_flow`, `calls`, `assignment`, `indexing`,
//!   `iterators` and `builtins` each evaluate some kinds of expression.
//! - `cells` evaluates reads of grids. `external` evaluates reads of captures and tables, which `column` describes.

mod arithmetic;
mod assignment;
mod builder;
mod builtins;
mod calls;
mod cells;
pub(super) mod column;
mod control_flow;
mod evaluator;
mod external;
mod fold;
mod indexing;
mod iterators;
pub(super) mod node;
mod scalar;
mod symbolic;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use self::column::Column;
use self::evaluator::{Evaluator, Interrupt};
use self::node::{Node, NodeId, Operation};
use super::syntax::{Function, SourceLocation};
use super::value::ScalarType;
use crate::error::{ErrorKind, Result};
use crate::types::type_descriptor::TypeDescriptor;

/// The arguments with which a sweep calls a kernel. Grids are numbered with the fields first, and then the constants.
pub struct KernelSignature {
    pub cell_type: TypeDescriptor,
    /// The radius along each of the user's axes.
    pub radius: Vec<usize>,
    pub field_count: usize,
    pub constant_count: usize,
    /// Whether the kernel is `|point, field| cell`, and not `|point, [fields], [constants]| [cells]`.
    pub is_single_field: bool,
}

/// A read of one grid, at an offset along each of the user's axes. Unused axes have the offset 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GridRead {
    pub grid: usize,
    pub offset: [isize; 3],
}

/// A panic of the kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    /// The kernel panics here if this holds, unless an earlier failure's condition does.
    pub condition: NodeId,
    pub message: &'static str,
    pub location: SourceLocation,
}

/// What a kernel computes for one cell, as scalar operations without control flow. It borrows the kernel's captures.
pub struct Graph<'a> {
    /// The nodes on which an output or a failure depends.
    pub(super) nodes: Vec<Node>,
    pub(super) columns: Vec<Column<'a>>,
    /// The types of a cell's numbers, in memory order.
    pub(super) component_types: Vec<ScalarType>,
    /// The components of each field's next value.
    pub(super) outputs: Vec<Vec<NodeId>>,
    /// In program order.
    pub(super) failures: Vec<Failure>,
    /// Whether other values of the captures might give another graph, as when an offset is captured.
    pub is_specialised: bool,
}

impl<'a> Graph<'a> {
    pub fn build(function: &Function<'a>, signature: &KernelSignature) -> Result<Self> {
        let component_types = cells::list_component_types(&signature.cell_type).map_err(|size_bytes| {
            ErrorKind::Invalid.with_message(format_args!(
                "a kernel does not support cells with numbers of {size_bytes} bytes; use a closure without `kernel!`"
            ))
        })?;
        let mut evaluator = Evaluator::new(signature, component_types);
        let outputs = match evaluator.evaluate_kernel(function, signature) {
            Ok(outputs) => outputs,
            // The kernel always panics, so any outputs will do.
            Err(Interrupt::Diverged) => {
                let create_zero = |&scalar_type| evaluator.nodes.create_integer(scalar_type, 0);
                vec![evaluator.component_types.iter().map(create_zero).collect(); signature.field_count]
            }
            Err(Interrupt::Error(message)) => return Err(ErrorKind::Invalid.with_message(message)),
        };
        Ok(Self::from_live_nodes(evaluator, outputs))
    }

    /// Keeps the nodes and the columns that an output or a failure depends on, and renumbers them.
    fn from_live_nodes(evaluator: Evaluator<'a>, mut outputs: Vec<Vec<NodeId>>) -> Self {
        let Evaluator { nodes: all_nodes, columns: all_columns, component_types, mut failures, .. } = evaluator;
        // A failure with the condition of an earlier one is never the first.
        let mut conditions = FxHashSet::default();
        failures.retain(|failure| conditions.insert(failure.condition));

        let mut is_live = vec![false; all_nodes.count_nodes()];
        let mut pending: Vec<NodeId> = outputs.iter().flatten().copied().chain(conditions).collect();
        while let Some(id) = pending.pop() {
            if !is_live[id.to_index()] {
                is_live[id.to_index()] = true;
                pending.extend(all_nodes.get_node(id).get_operands());
            }
        }

        let mut nodes = Vec::new();
        let mut columns = Vec::new();
        let mut new_ids = vec![NodeId::default(); is_live.len()];
        let mut new_column_indices = FxHashMap::default();
        for index in (0..is_live.len()).filter(|&index| is_live[index]) {
            let mut node = all_nodes.get_node(NodeId(index as u32));
            if let Operation::Parameter(column) | Operation::Lookup(column) = &mut node.operation {
                *column = *new_column_indices.entry(*column).or_insert_with(|| {
                    columns.push(all_columns.borrow().columns[*column].clone());
                    columns.len() - 1
                });
            }
            let operands: Vec<_> = node.get_operands().iter().map(|operand| new_ids[operand.to_index()]).collect();
            new_ids[index] = NodeId(nodes.len() as u32);
            nodes.push(Node::new(node.operation, node.scalar_type, &operands));
        }
        for id in outputs.iter_mut().flatten().chain(failures.iter_mut().map(|failure| &mut failure.condition)) {
            *id = new_ids[id.to_index()];
        }
        Self { nodes, columns, component_types, outputs, failures, is_specialised: all_nodes.is_specialised.get() }
    }

    /// Lists the distinct reads on which a result or a failure may depend.
    pub fn list_reads(&self) -> Vec<GridRead> {
        let mut reads = BTreeSet::new();
        for node in &self.nodes {
            if let Operation::Read(read, _) = node.operation {
                reads.insert(read);
            }
        }
        reads.into_iter().collect()
    }

    /// Returns the grid whose cell at offset 0 is the next value of `field`, if that value is only such a copy.
    pub fn find_copied_grid(&self, field: usize) -> Option<usize> {
        let operations: Vec<_> = self.outputs[field].iter().map(|id| self.nodes[id.to_index()].operation).collect();
        let &Operation::Read(GridRead { grid, .. }, _) = operations.first()? else {
            return None;
        };
        let centre = GridRead { grid, offset: [0; 3] };
        let copy = (0..operations.len()).map(|component| Operation::Read(centre, component));
        if copy.eq(operations) { Some(grid) } else { None }
    }

    /// Whether the kernel can panic because of a value that it reads. Integers can, by overflowing in a debug build.
    pub fn can_fail_on_values(&self) -> bool {
        let mut is_varying: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let reads_value = matches!(node.operation, Operation::Read(..))
                || node.get_operands().iter().any(|operand| is_varying[operand.to_index()]);
            if reads_value && !matches!(node.scalar_type, ScalarType::F32 | ScalarType::F64 | ScalarType::Bool) {
                return true;
            }
            is_varying.push(reads_value);
        }
        self.failures.iter().any(|failure| is_varying[failure.condition.to_index()])
    }

    /// Returns a hash that is equal in every process, and does not depend on the values of the parameters.
    pub fn compute_hash(&self) -> u64 {
        let conditions: Vec<_> = self.failures.iter().map(|failure| failure.condition).collect();
        FxBuildHasher.hash_one((&self.nodes, &self.outputs, conditions))
    }
}
