//! Tests of grid tiles, regions and halo exchange.

use std::array::from_fn;

use farside::ndarray::{Array, Array2, Array3, Axis, Dim, Dimension, IntoDimension, ShapeBuilder};
use farside::{Device, ErrorKind, Grid, GridBuilder, Radius, Rank, Shared};

use crate::catch_panic_message;

/// Randomly chosen grid options, with the index arithmetic that a serial model needs.
#[derive(Clone, Copy, Debug)]
pub struct GridCase<const D: usize> {
    pub size: [usize; D],
    pub halo: [usize; D],
    pub periodic: [bool; D],
    split: Option<[usize; D]>,
    fuse: Option<usize>,
}

impl<const D: usize> GridCase<D> {
    pub fn generate(random: &mut fastrand::Rng, rank_count: usize, max_length: usize, min_halo: [usize; D]) -> Self {
        let mut split = [1; D];
        for factor in [2, 3].into_iter().filter(|&factor| rank_count.is_multiple_of(factor)) {
            split[random.usize(..D)] *= factor;
        }
        Self {
            size: from_fn(|_| if random.u8(..5) == 0 { random.usize(1..5) } else { random.usize(1..=max_length) }),
            halo: min_halo.map(|min_width| min_width + random.usize(..4).saturating_sub(1)),
            periodic: from_fn(|_| random.bool()),
            split: (random.bool() && split.iter().product::<usize>() == rank_count).then_some(split),
            fuse: random.bool().then(|| random.usize(1..9)),
        }
    }

    pub fn create_builder<T: Shared>(&self, device: Device) -> GridBuilder<T, D> {
        let mut builder = Grid::builder(self.size).halo(self.halo).periodic(self.periodic).device(device);
        if let Some(split) = self.split {
            builder = builder.split(split);
        }
        if let Some(fuse) = self.fuse {
            builder = builder.fuse(fuse);
        }
        builder
    }

    /// Returns the cell of which `position` is a periodic image, or `None` if it lies outside a fixed edge.
    pub fn wrap_position(&self, position: [isize; D]) -> Option<[usize; D]> {
        let is_inside =
            (0..D).all(|axis| self.periodic[axis] || (0..self.size[axis] as isize).contains(&position[axis]));
        is_inside.then(|| from_fn(|axis| position[axis].rem_euclid(self.size[axis] as isize) as usize))
    }

    /// Returns the row-major index of `position`.
    pub fn get_index(&self, position: [usize; D]) -> usize {
        (0..D).fold(0, |index, axis| index * self.size[axis] + position[axis])
    }
}

/// Iterates over all positions in a box of `size`, in row-major order.
pub fn iterate_positions<const D: usize>(size: [usize; D]) -> impl Iterator<Item = [usize; D]> {
    (0..size.iter().product())
        .map(move |index: usize| from_fn(|axis| index / size[axis + 1..].iter().product::<usize>() % size[axis]))
}

fn check_halo_exchanges<const D: usize>(rank: &Rank, device: Device, max_length: usize) -> farside::Result<()>
where
    Dim<[usize; D]>: Dimension,
{
    let mut random = fastrand::Rng::with_seed(D as u64);
    let iteration_count = if device == Device::Host { crate::scale_for_emulation(40) } else { 5 };
    for _ in 0..iteration_count {
        let case = GridCase::<D>::generate(&mut random, rank.count(), max_length, [0; D]);
        let includes_corners = random.bool();
        let mut builder = case.create_builder::<u32>(device);
        if !includes_corners {
            builder = builder.faces_only();
        }
        let mut grid = builder.build(rank)?;
        let cell_count = grid.local(rank, |tile| {
            let ranges = tile.ranges();
            let get_value = |position, round| (4 * case.get_index(position) + round) as u32;
            for round in 1..4 {
                tile.fill(|position| get_value(position, round));
                tile.start_exchange();
                tile.view_mut().fill(0);
                tile.finish_exchange();
                let view = tile.with_halo();
                for (local, &actual) in iterate_positions::<D>(from_fn(|axis| view.shape()[axis])).zip(&view) {
                    let position =
                        from_fn(|axis| (ranges[axis].start + local[axis]) as isize - case.halo[axis] as isize);
                    let outside_axis_count =
                        (0..D).filter(|&axis| !ranges[axis].contains(&(position[axis] as usize))).count();
                    let is_exchanged = outside_axis_count == 1 || (includes_corners && outside_axis_count > 1);
                    let expected = match case.wrap_position(position) {
                        Some(source) if is_exchanged => get_value(source, round),
                        _ => 0,
                    };
                    assert_eq!(actual, expected, "{case:?} at {position:?}");
                }
            }
            tile.view().len()
        });
        assert_eq!(rank.sum(cell_count), case.size.iter().product());
    }
    Ok(())
}

fn check_region_transfers<const D: usize>(rank: &Rank, device: Device, max_length: usize) -> farside::Result<()>
where
    Dim<[usize; D]>: Dimension,
    [usize; D]: IntoDimension<Dim = Dim<[usize; D]>>,
{
    let mut random = fastrand::Rng::with_seed(D as u64);
    let iteration_count = if device == Device::Host { crate::scale_for_emulation(20) } else { 3 };
    for _ in 0..iteration_count {
        let case = GridCase::<D>::generate(&mut random, rank.count(), max_length, [0; D]);
        let grid = case.create_builder::<u16>(device).build(rank)?;
        let mut model = Array::zeros(case.size);
        for writer in 0..rank.count() {
            let ranges = case
                .size
                .map(|length| [random.usize(..=length), random.usize(..=length)])
                .map(|[a, b]| a.min(b)..a.max(b));
            let shape = ranges.clone().map(|range| range.len());
            let mut values = Array::from_shape_simple_fn(shape.set_f(random.bool()), || random.u16(..));
            if random.bool() {
                values.invert_axis(Axis(0));
            }
            model.slice_each_axis_mut(|axis| ranges[axis.axis.0].clone().into()).assign(&values);
            if rank.id() == writer {
                grid.region(ranges.clone()).put(values.view());
            }
            rank.barrier();
            let mut actual = Array::zeros(shape.f());
            grid.region(ranges).get_into(actual.view_mut());
            assert_eq!(actual, values, "{case:?}");
            assert_eq!(grid.region(case.size.map(|length| 0..length)).get(), model, "{case:?}");
            let position = case.size.map(|length| random.usize(..length));
            assert_eq!(grid.at(position).get(), model[position.into_dimension()]);
            let owner_tile = grid.tile_of(grid.at(position).owner());
            assert!(owner_tile.iter().zip(position).all(|(range, index)| range.contains(&index)));
            rank.barrier();
        }
    }
    Ok(())
}

on_each_device! {
    #[ranks = 6]
    fn exchange_fills_exactly_the_halo(rank, device) {
        check_halo_exchanges::<1>(rank, device, 40)?;
        check_halo_exchanges::<2>(rank, device, 50)?;
        check_halo_exchanges::<3>(rank, device, 12)?;
    }

    #[ranks = 6]
    fn regions_match_a_serial_model(rank, device) {
        check_region_transfers::<1>(rank, device, 40)?;
        check_region_transfers::<2>(rank, device, 150)?;
        check_region_transfers::<3>(rank, device, 12)?;
    }
}

#[farside::test(ranks = 4)]
fn default_splits_are_as_expected_and_invalid_options_are_errors(rank: &Rank) -> farside::Result<()> {
    let get_default_split = |size| Grid::<f64, 2>::new(rank, size).map(|grid| grid.split());
    assert_eq!(
        [
            get_default_split([400, 400])?,
            get_default_split([3, 4000])?,
            get_default_split([2, 2])?,
            get_default_split([1, 3])?
        ],
        [[4, 1], [1, 4], [2, 2], [1, 3]]
    );
    assert_eq!(Grid::<f64, 2>::builder([21, 99]).split([4, 1]).halo([2, 1]).fuse(1000).build(rank)?.fuse(), 2);
    for builder in [Grid::<u8, 2>::builder([9, 9]).split([3, 1]), Grid::builder([9, 9]).fuse(0)] {
        assert_eq!(builder.build(rank).unwrap_err().kind(), ErrorKind::Invalid);
    }
    let mut empty = Grid::<f64, 2>::builder([0, 5]).periodic([true; 2]).build(rank)?;
    empty.local(rank, |tile| {
        tile.exchange();
        assert!(tile.with_halo().is_empty());
        assert!(catch_panic_message(|| tile.finish_exchange()).contains("no exchange to finish"));
    });
    assert_eq!(empty.region([0..0, 1..5]).get().shape(), [0, 4]);
    assert!(catch_panic_message(|| empty.at([0, 0])).contains("out of bounds"));
    Ok(())
}

#[farside::test(ranks = 4)]
fn tile_applies_a_stencil_to_every_cell(rank: &Rank) -> farside::Result<()> {
    for (size, is_fortran) in [([1, 1, 2], false), ([5, 4, 70], false), ([9, 8, 7], true)] {
        let mut grid = Grid::<usize, 3>::builder(size).halo([1, 0, 2]).build(rank)?;
        let get_value = |position: [usize; 3]| {
            if (0..3).all(|axis| position[axis] < size[axis]) {
                1 + position[0] + 10 * position[1] + 100 * position[2]
            } else {
                0
            }
        };
        grid.fill(rank, get_value);
        grid.local(rank, |tile| {
            let mut actual = Array3::default(tile.view().dim().set_f(is_fortran));
            tile.exchange();
            tile.apply(Radius::<1, 0, 2>, &mut actual, |position, u| Some((position, [u[[-1, 0, 0]], u[[0, 0, 2]]])));
            for ((plane, row, column), actual) in actual.indexed_iter() {
                let position = [0, 1, 2].map(|axis| tile.ranges()[axis].start + [plane, row, column][axis]);
                let [plane, row, column] = position;
                assert_eq!(
                    *actual,
                    Some((
                        position,
                        [get_value([plane.wrapping_sub(1), row, column]), get_value([plane, row, column + 2])]
                    ))
                );
            }
            assert!(
                catch_panic_message(|| tile.apply(Radius::<1>, &mut actual, |_, _| None)).contains("halo is [1, 0, 2]")
            );
        });
        assert_eq!(grid.region([.., .., ..]).get(), Array3::from_shape_fn(size, |position| get_value(position.into())));
        assert!(
            catch_panic_message(|| grid.at([0, 9, 0]))
                .ends_with(&format!("size is {size:?} but the position is [0, 9, 0]"))
        );
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn large_transposed_region_round_trips(rank: &Rank) -> farside::Result<()> {
    let grid = Grid::<u32, 2>::new(rank, [1100, 1001])?;
    let expected = Array2::from_shape_fn([1001, 1100], |(row, column)| (row << 16 | column) as u32);
    if rank.id() == 0 {
        grid.region([.., ..]).put(expected.t());
    }
    rank.barrier();
    let mut actual = Array2::zeros(expected.dim());
    grid.region([.., ..]).get_into(actual.view_mut().reversed_axes());
    assert!(actual == expected && grid.region([.., ..]).get() == expected.t());
    Ok(())
}
