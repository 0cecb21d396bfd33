//! A sweep's point operations, which act on single cells after each step: sources modify them, and probes record them.
//!
//! A tile is the box of cells that one rank owns. Between halo exchanges, a rank also recomputes its neighbours' cells
//! in its halo.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::schedule::SweepSchedule;
use crate::collective::call;
use crate::grid::coordinates::Coordinates;
use crate::grid::extent::Extent;
use crate::rank::Rank;
use crate::types::plain::Plain;

/// Maps a step's number and a cell's values after that step to the cell's new values.
type SourceFn<'a, T, const FIELDS: usize> = Box<dyn Fn(usize, [T; FIELDS]) -> [T; FIELDS] + 'a>;

struct Source<'a, T, const FIELDS: usize> {
    position: Coordinates,
    update: SourceFn<'a, T, FIELDS>,
}

struct Probe<'a, T, const FIELDS: usize> {
    position: Coordinates,
    output: &'a mut Vec<[T; FIELDS]>,
}

pub struct PointOperations<'a, T, const FIELDS: usize> {
    sources: Vec<Source<'a, T, FIELDS>>,
    probes: Vec<Probe<'a, T, FIELDS>>,
    /// The cells at which this rank applies an operation. It applies a source in its tile and in the recomputed part of
    /// its halo, but a probe only in its tile.
    local_points: BTreeMap<Coordinates, LocalPoint<T, FIELDS>>,
}

/// The operations at one cell.
pub struct LocalPoint<T, const FIELDS: usize> {
    source_indices: Vec<usize>,
    /// The values after each step so far, if the cell has a probe.
    probe_samples: Option<RefCell<Vec<[T; FIELDS]>>>,
}

impl<T, const FIELDS: usize> Default for PointOperations<'_, T, FIELDS> {
    fn default() -> Self {
        Self { sources: Vec::new(), probes: Vec::new(), local_points: BTreeMap::new() }
    }
}

impl<T, const FIELDS: usize> Default for LocalPoint<T, FIELDS> {
    fn default() -> Self {
        Self { source_indices: Vec::new(), probe_samples: None }
    }
}

impl<'a, T: Plain, const FIELDS: usize> PointOperations<'a, T, FIELDS> {
    pub fn add_source(&mut self, position: Coordinates, update: SourceFn<'a, T, FIELDS>) {
        self.sources.push(Source { position, update });
    }

    pub fn add_probe(&mut self, position: Coordinates, output: &'a mut Vec<[T; FIELDS]>) {
        self.probes.push(Probe { position, output });
    }

    pub fn list_source_positions(&self) -> Vec<Coordinates> {
        self.sources.iter().map(|source| source.position).collect()
    }

    pub fn list_probe_positions(&self) -> Vec<Coordinates> {
        self.probes.iter().map(|probe| probe.position).collect()
    }

    /// Determines which operations this rank applies under `schedule`.
    pub fn assign_local_points(&mut self, schedule: &SweepSchedule) {
        for (source_index, source) in self.sources.iter().enumerate() {
            for image in schedule.list_periodic_images(Extent::from_cell(source.position)) {
                self.local_points.entry(image.start).or_default().source_indices.push(source_index);
            }
        }
        for probe in &self.probes {
            if schedule.layout.tile.contains(probe.position) {
                self.local_points.entry(probe.position).or_default().probe_samples = Some(RefCell::default());
            }
        }
    }

    pub fn has_local_points(&self) -> bool {
        !self.local_points.is_empty()
    }

    /// Yields the local points in `extent`, which must not be empty.
    pub fn iter_points_in(&self, extent: Extent) -> impl Iterator<Item = (&Coordinates, &LocalPoint<T, FIELDS>)> {
        let candidates = self.local_points.range(extent.start..=extent.get_last_position());
        candidates.filter(move |&(&position, _)| extent.contains(position))
    }

    /// Applies the sources and then the probe of `point` to its `values` after `step`. Returns the values to write
    /// back, if the point has a source.
    pub fn apply_to_point(
        &self,
        point: &LocalPoint<T, FIELDS>,
        step: usize,
        mut values: [T; FIELDS],
    ) -> Option<[T; FIELDS]> {
        for &source_index in &point.source_indices {
            values = (self.sources[source_index].update)(step, values);
        }
        if let Some(samples) = &point.probe_samples {
            samples.borrow_mut().push(values);
        }
        if point.source_indices.is_empty() { None } else { Some(values) }
    }

    /// Appends the samples of each probe to its output, on every rank. Collective.
    #[track_caller]
    pub fn all_gather_probes(self, rank: &Rank, schedule: &SweepSchedule) {
        if self.probes.is_empty() {
            return;
        }
        // A rank's samples are in probe order, with one for each step.
        let mut local_samples = Vec::new();
        for probe in &self.probes {
            if let Some(LocalPoint { probe_samples: Some(samples), .. }) = self.local_points.get(&probe.position) {
                local_samples.extend_from_slice(&samples.borrow());
            }
        }
        let gathered = rank.all_gather_checked(call!("end of a sweep"), &local_samples);
        let mut samples_by_rank: Vec<_> = gathered.into_iter().map(Vec::into_iter).collect();
        for Probe { position, output } in self.probes {
            // A single cell intersects exactly one tile.
            let owner = schedule.geometry.list_tile_intersections(&Extent::from_cell(position))[0].owner;
            output.extend(samples_by_rank[owner].by_ref().take(schedule.steps.len()));
        }
    }
}
