//! Converts between a grid's cells and their scalar components, and evaluates reads of a neighbourhood.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use super::GridRead;
use super::evaluator::{Evaluation, Evaluator, Interrupt};
use super::node::{NodeId, Operation};
use super::symbolic::Value;
use crate::kernel::value::ScalarType;
use crate::types::type_descriptor::TypeDescriptor;

/// Lists the types of a cell's numbers in memory order. If one is not supported, the error is its size in bytes.
pub fn list_component_types(cell_type: &TypeDescriptor) -> Result<Vec<ScalarType>, usize> {
    match cell_type {
        &TypeDescriptor::Number { class, size_bytes, .. } => {
            Ok(vec![class.and_then(|class| ScalarType::from_class(class, size_bytes)).ok_or(size_bytes)?])
        }
        TypeDescriptor::Array(item_type, length) => Ok(list_component_types(item_type)?.repeat(*length)),
        TypeDescriptor::Struct { fields, .. } => {
            let field_components: Result<Vec<_>, _> =
                fields.iter().map(|field| list_component_types(&field.1)).collect();
            Ok(field_components?.concat())
        }
    }
}

/// The structure of a cell, without the types of its numbers.
pub enum CellShape {
    Number,
    Array(Box<CellShape>, usize),
    Struct(Vec<(&'static str, CellShape)>),
}

impl CellShape {
    pub fn from_descriptor(cell_type: &TypeDescriptor) -> Self {
        match cell_type {
            TypeDescriptor::Number { .. } => Self::Number,
            TypeDescriptor::Array(item_type, length) => {
                Self::Array(Box::new(Self::from_descriptor(item_type)), *length)
            }
            TypeDescriptor::Struct { fields, .. } => Self::Struct(
                fields.iter().map(|(name, field_type)| (*name, Self::from_descriptor(field_type))).collect(),
            ),
        }
    }

    fn assemble_cell<'a>(&self, create_component: &mut dyn FnMut() -> NodeId) -> Value<'a> {
        match self {
            Self::Number => Value::Scalar(create_component()),
            Self::Array(item, length) => {
                Value::from_items((0..*length).map(|_| item.assemble_cell(create_component)).collect())
            }
            Self::Struct(fields) => Value::from_fields(
                fields.iter().map(|(name, field)| (*name, field.assemble_cell(create_component))).collect(),
            ),
        }
    }
}

impl<'a> Evaluator<'a> {
    /// Appends the numbers of `cell` to `components`, in memory order.
    pub fn flatten_cell(&self, cell: &Value<'a>, shape: &CellShape, components: &mut Vec<NodeId>) -> Evaluation<()> {
        match shape {
            CellShape::Number => components.push(self.expect_scalar(cell)?),
            CellShape::Array(item_shape, _) => {
                for item in self.expect_list(cell)?.iter() {
                    self.flatten_cell(item, item_shape, components)?;
                }
            }
            CellShape::Struct(fields) => {
                for (name, field_shape) in fields {
                    self.flatten_cell(&self.get_field(cell, name)?, field_shape, components)?;
                }
            }
        }
        Ok(())
    }

    pub fn read_neighbour(&mut self, grid: usize, offset: &Value<'a>) -> Evaluation<Value<'a>> {
        let offset = self.expect_list(offset)?;
        if offset.len() != self.radius.len() {
            return Err(self.create_error(format_args!(
                "expected {} offsets, found {}",
                self.radius.len(),
                offset.len()
            )));
        }
        let mut axes = Vec::new();
        for (axis, axis_offset) in offset.iter().enumerate() {
            let mut node = self.expect_scalar(axis_offset)?;
            if let Some(present_value) = self.nodes.get_present_value(node) {
                node = self.nodes.create_constant(present_value);
            }
            let radius = self.radius[axis] as i128;
            let possible_offsets = self.find_possible_values(node)?;
            if possible_offsets.as_ref().is_none_or(|offsets| offsets.iter().any(|offset| offset.abs() > radius)) {
                let is_outside = self.nodes.or(
                    self.nodes.is_less(node, self.nodes.create_integer(ScalarType::I64, -radius)),
                    self.nodes.is_less(self.nodes.create_integer(ScalarType::I64, radius), node),
                );
                self.record_failure(is_outside, "the stencil reads at an offset beyond the sweep's radius")?;
            }
            let mut candidates = possible_offsets.unwrap_or_else(|| (-radius..=radius).collect());
            candidates.retain(|candidate| candidate.abs() <= radius);
            axes.push((node, candidates));
        }
        self.select_neighbour(GridRead { grid, offset: [0; 3] }, &axes, 0)
    }

    /// Returns the values that `offset` may have, if it only selects among known ones.
    fn find_possible_values(&self, offset: NodeId) -> Evaluation<Option<BTreeSet<i128>>> {
        let mut candidates = BTreeSet::new();
        let mut visited_selects = FxHashSet::default();
        let mut pending = vec![offset];
        while let Some(id) = pending.pop() {
            self.count_work(1)?;
            let node = self.nodes.get_node(id);
            if let Some(value) = self.nodes.get_present_value(id) {
                candidates.insert(value.to_integer());
            } else if node.operation != Operation::Select {
                return Ok(None);
            } else if visited_selects.insert(id) {
                pending.extend(&node.get_operands()[1..]);
            }
        }
        Ok(Some(candidates))
    }

    /// Selects among the candidates of `axis` and of the later axes. `read` has the offsets of the earlier ones.
    fn select_neighbour(
        &self,
        mut read: GridRead,
        axes: &[(NodeId, BTreeSet<i128>)],
        axis: usize,
    ) -> Evaluation<Value<'a>> {
        let Some((offset, candidates)) = axes.get(axis) else {
            self.count_work(self.component_types.len())?;
            let mut component_count = 0;
            return Ok(self.cell_shape.assemble_cell(&mut || {
                let component = component_count;
                component_count += 1;
                self.nodes.create_input(Operation::Read(read, component), self.component_types[component])
            }));
        };
        if candidates.is_empty() {
            return Err(Interrupt::Diverged);
        }
        let mut cell = Value::Undefined;
        for &candidate in candidates {
            read.offset[axis] = candidate as isize;
            let candidate_cell = self.select_neighbour(read, axes, axis + 1)?;
            cell = self.merge_values(self.nodes.has_value(*offset, candidate), &candidate_cell, &cell)?;
        }
        Ok(cell)
    }
}
