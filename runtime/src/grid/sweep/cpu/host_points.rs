//! Applies sources and probes on the host. A source modifies a single cell after each step, and a probe records one.
//!
//! A field that has inherited a buffer shares it with the field that other cells of the same step have yet to read. A
//! source's change to such a field is therefore deferred until the next step is about to compute that cell, by when
//! all those cells have been computed.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::cache_block::SweepStep;
use crate::grid::coordinates::Coordinates;
use crate::grid::extent::Extent;
use crate::grid::sweep::backend::SweepBuffers;
use crate::grid::sweep::point_operations::PointOperations;
use crate::grid::sweep::rotation::FieldOutput;
use crate::types::plain::{Plain, as_bytes};

/// The step that must see a write, and the write's position and field.
type WriteKey = (usize, Coordinates, usize);

/// Every method requires the buffers that it was given in this round to satisfy rule `sweep-in-bounds`.
pub struct HostPoints<'a, 'plan, T, const FIELDS: usize> {
    operations: &'a PointOperations<'plan, T, FIELDS>,
    outputs: &'a [FieldOutput],
    /// The address and the value of each deferred write.
    deferred_writes: RefCell<BTreeMap<WriteKey, (*mut T, T)>>,
}

impl<'a, 'plan, T: Plain, const FIELDS: usize> HostPoints<'a, 'plan, T, FIELDS> {
    pub fn new(operations: &'a PointOperations<'plan, T, FIELDS>, outputs: &'a [FieldOutput]) -> Self {
        Self { operations, outputs, deferred_writes: RefCell::default() }
    }

    /// Applies the sources and probes in `block` to the values that `step` has computed.
    pub unsafe fn apply_operations(&self, buffers: &SweepBuffers, step: SweepStep, block: &Extent) {
        for (&position, point) in self.operations.iter_points_in(*block) {
            let addresses: [*mut T; FIELDS] = buffers.get_field_addresses(step.source_buffer + 1, position);
            // SAFETY: `sweep-in-bounds`; `position` is in `block`.
            let values = addresses.map(|address| unsafe { address.read() });
            let Some(new_values) = self.operations.apply_to_point(point, step.number, values) else { continue };
            for (field, (address, value)) in addresses.into_iter().zip(new_values).enumerate() {
                if self.outputs[field] != FieldOutput::Inherited {
                    // SAFETY: `sweep-in-bounds`; `position` is in `block`.
                    unsafe { address.write(value) };
                } else if as_bytes(&[value]) != as_bytes(&[values[field]]) {
                    self.deferred_writes.borrow_mut().insert((step.number + 1, position, field), (address, value));
                }
            }
        }
    }

    /// Performs the deferred writes in `block` that the step numbered `step` must see.
    pub unsafe fn flush_block(&self, step: usize, block: &Extent) {
        let candidates = (step, block.start, 0)..(step, block.get_last_position(), FIELDS);
        let mut deferred_writes = self.deferred_writes.borrow_mut();
        for (_, (address, value)) in
            deferred_writes.extract_if(candidates, |(_, position, _), _| block.contains(*position))
        {
            // SAFETY: `sweep-in-bounds`; `apply_operations` took the address from this round's buffers.
            unsafe { address.write(value) };
        }
    }

    /// Performs the writes that the next round must see. Any others are in the halo, which that round replaces.
    pub unsafe fn flush_round(&self, next_step: usize) {
        for ((step, ..), (address, value)) in self.deferred_writes.take() {
            if step == next_step {
                // SAFETY: `sweep-in-bounds`; `apply_operations` took the address from this round's buffers.
                unsafe { address.write(value) };
            }
        }
    }
}
