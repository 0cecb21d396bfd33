//! Which cells a step reads, and which fields it only copies. A kernel's graph gives both.
//!
//! Fields are the grids that a sweep updates, and constants those that it only reads. Grids are numbered with the
//! fields first.

use crate::grid::coordinates::{Coordinates, expand_to_3d};
use crate::grid::extent::Margins;
use crate::kernel::graph::Graph;

#[derive(Clone, Debug, Hash)]
pub struct AccessPattern {
    /// How far from a cell the step reads each grid.
    pub footprints: Vec<Margins>,
    /// For each field, the field whose current value is its next value, if there is one.
    pub copied_fields: Vec<Option<usize>>,
    /// Whether a cell's value can make the stencil panic.
    pub can_fail_on_values: bool,
    /// The hash of the graphs, which must be equal on all ranks. It is 0 for a closure.
    pub graph_hash: u64,
}

impl AccessPattern {
    /// Returns the pattern of code that may read any cell within `radius`.
    pub fn from_radius(radius: Coordinates, field_count: usize, grid_count: usize) -> Self {
        let footprints = vec![Margins::from_depth(radius); grid_count];
        Self { footprints, copied_fields: vec![None; field_count], can_fail_on_values: true, graph_hash: 0 }
    }

    pub fn from_graph<const D: usize>(graph: &Graph, field_count: usize, grid_count: usize) -> Self {
        let mut footprints = vec![Margins::default(); grid_count];
        for read in graph.list_reads() {
            let offset = expand_to_3d::<_, D>(std::array::from_fn(|axis| read.offset[axis]), 0);
            let margins = Margins { lower: offset.map(|distance| -distance), upper: offset };
            footprints[read.grid] = footprints[read.grid].merge_with(margins);
        }
        let find_copied_field = |field| graph.find_copied_grid(field).filter(|&grid| grid < field_count);
        let copied_fields = (0..field_count).map(find_copied_field).collect();
        Self {
            footprints,
            copied_fields,
            can_fail_on_values: graph.can_fail_on_values(),
            graph_hash: graph.compute_hash(),
        }
    }

    /// Adds the reads of a rule, which replaces the stencil in a region.
    pub fn add_rule(&mut self, rule: &Self) {
        for (footprint, rule_footprint) in self.footprints.iter_mut().zip(&rule.footprints) {
            *footprint = footprint.merge_with(*rule_footprint);
        }
        self.graph_hash = self.graph_hash.rotate_left(1) ^ rule.graph_hash;
    }

    /// Whether the step reads `grid` at any offset other than 0.
    pub fn reads_neighbours(&self, grid: usize) -> bool {
        self.footprints[grid] != Margins::default()
    }
}
