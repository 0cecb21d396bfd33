//! Assigns buffers to fields, so that a step copies no field and needs as few buffers as possible.
//!
//! With `n` fields, slot `f` holds the current values of field `f`, and slot `n + f` is that field's back buffer. A
//! step permutes the buffers among the slots. In the wave equation, `previous` takes over the buffer of `u`, and the
//! next `u` overwrites `previous`, so two fields need two buffers.

use super::access::AccessPattern;

/// Where a step puts a field's next values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldOutput {
    BackBuffer,
    /// Over the values of a field that the step reads only at offset 0.
    InPlace,
    /// Nowhere, because the field takes over a buffer that already holds them.
    Inherited,
}

/// The slots among which a set of buffers circulates.
pub struct BufferCycle {
    /// At each step, a slot takes the buffer of the next one. The list starts with a field that is read at an offset,
    /// if the cycle has one.
    pub slots: Vec<usize>,
}

pub struct BufferRotation {
    pub outputs: Vec<FieldOutput>,
    pub cycles: Vec<BufferCycle>,
}

impl BufferRotation {
    /// Returns the rotation in which every field alternates between two buffers of its own.
    pub fn from_field_count(field_count: usize) -> Self {
        Self {
            outputs: vec![FieldOutput::BackBuffer; field_count],
            cycles: (0..field_count).map(|field| BufferCycle { slots: vec![field, field_count + field] }).collect(),
        }
    }

    /// A field inherits a buffer only if `may_inherit(field)`.
    pub fn from_access_pattern(access: &AccessPattern, may_inherit: impl Fn(usize) -> bool) -> Self {
        let field_count = access.copied_fields.len();
        let mut outputs = vec![FieldOutput::BackBuffer; field_count];
        // After a step, slot `s` has the buffer that slot `source_slots[s]` had before it.
        let mut source_slots = Vec::from_iter(0..2 * field_count);
        let mut inheritors = vec![None; field_count];
        for (field, &copied_field) in access.copied_fields.iter().enumerate() {
            if let Some(source) = copied_field
                && inheritors[source].is_none()
                && may_inherit(field)
            {
                inheritors[source] = Some(field);
                outputs[field] = FieldOutput::Inherited;
                source_slots[field] = source;
            }
        }
        for field in 0..field_count {
            if outputs[field] == FieldOutput::Inherited {
                continue;
            }
            // The buffer that this step releases is that of the last field in the chain of inheritors.
            let mut last_field = field;
            while let Some(inheritor) = inheritors[last_field] {
                last_field = inheritor;
            }
            // A field that is its own chain keeps a back buffer, because writing in place takes an extra copy.
            if access.reads_neighbours(last_field) || last_field == field {
                source_slots[field] = field_count + field;
                source_slots[field_count + field] = last_field;
            } else {
                outputs[field] = FieldOutput::InPlace;
                source_slots[field] = last_field;
            }
        }

        let mut first_fields = Vec::from_iter(0..field_count);
        first_fields.sort_by_key(|&field| !access.reads_neighbours(field));
        let mut cycles: Vec<BufferCycle> = Vec::new();
        for first_field in first_fields {
            if !cycles.iter().any(|cycle| cycle.slots.contains(&first_field)) {
                let find_next_slot = |&slot: &usize| Some(source_slots[slot]).filter(|&next| next != first_field);
                cycles.push(BufferCycle { slots: std::iter::successors(Some(first_field), find_next_slot).collect() });
            }
        }
        Self { outputs, cycles }
    }

    /// Whether each field of the first half overwrites the corresponding one of the second, which inherits its buffer.
    pub fn is_leapfrog(&self) -> bool {
        let half_count = self.outputs.len() / 2;
        (0..half_count).all(|field| {
            let is_pair = |cycle: &BufferCycle| cycle.slots == [field, half_count + field];
            self.outputs[field] == FieldOutput::InPlace && self.cycles.iter().any(is_pair)
        })
    }

    pub fn count_back_buffers(&self) -> usize {
        self.outputs.iter().filter(|&&output| output == FieldOutput::BackBuffer).count()
    }

    /// Yields the fields that share their buffers with the first field of a cycle.
    pub fn iter_secondary_fields(&self) -> impl Iterator<Item = usize> {
        self.cycles.iter().flat_map(|cycle| &cycle.slots[1..]).copied().filter(|&slot| slot < self.outputs.len())
    }

    /// Permutes `items`, of which there is one for each slot, as `step_count` steps permute the buffers.
    pub fn rotate_items<V>(&self, items: &mut [V], step_count: usize) {
        self.for_each_swap(step_count, |first_slot, second_slot| items.swap(first_slot, second_slot));
    }

    /// Calls `swap_slots` with a sequence of swaps that has the effect of `step_count` steps.
    pub fn for_each_swap(&self, step_count: usize, mut swap_slots: impl FnMut(usize, usize)) {
        for BufferCycle { slots } in &self.cycles {
            for _ in 0..step_count % slots.len() {
                for pair in slots.windows(2) {
                    swap_slots(pair[0], pair[1]);
                }
            }
        }
    }
}
