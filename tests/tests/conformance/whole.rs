//! Tests of loops and reductions over entire arrays and grids.

use farside::{Device, Grid, Layout, Rank, Result, SharedArray, shared};

const LAYOUTS: [Layout; 3] = [Layout::Block, Layout::Cyclic(1), Layout::Cyclic(37)];

#[farside::test(ranks = 3)]
fn forall_visits_each_index_once_on_its_owner(rank: &Rank) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for layout in LAYOUTS.into_iter().cycle().take(crate::scale_for_emulation(30)) {
        let length = random.usize(..400);
        let mut array = SharedArray::<usize>::new(rank, length, layout, Device::Host)?;
        let end = random.usize(..=length);
        let range = random.usize(..=end)..end;
        let mut visited = Vec::new();
        array.forall(rank, range.clone(), |index, element| {
            visited.push(index);
            *element += index + 1;
        });
        assert!(visited.into_iter().eq(array.local_indices().filter(|index| range.contains(index))));
        assert!(array.iter().eq((0..length).map(|index| if range.contains(&index) { index + 1 } else { 0 })));
    }
    Ok(())
}

#[farside::test(ranks = 2)]
fn iterator_crosses_chunk_boundaries(rank: &Rank) -> Result<()> {
    let mut array = shared!(rank, [u64; 150_000], cyclic(7))?;
    array.fill(rank, |index| index as u64);
    let mut odd_elements = array.range(1..).step_by(2).iter();
    assert_eq!(odd_elements.next(), Some(1));
    assert_eq!(odd_elements.len(), 74_999);
    assert_eq!(odd_elements.sum::<u64>(), 75_000 * 75_000 - 1);
    assert!((&array).into_iter().eq(0..150_000));
    Ok(())
}

on_each_device! {
    #[ranks = 4]
    fn float_sum_is_exact_for_any_rank_count_and_layout(job, device) {
        let team = job.team(usize::from(job.id() == 0))?;
        for (rank, layout) in [job, &team].into_iter().flat_map(|rank| LAYOUTS.map(|layout| (rank, layout))) {
            let mut f64_array = SharedArray::<f64>::new(rank, 3000, layout, device)?;
            let mut f32_array = SharedArray::new(rank, 9000, layout, device)?;
            f64_array.fill(rank, |index| [1e16, 1.0, -1e16][index % 3]);
            f32_array.fill(rank, |index| [1e30, 0.1_f32, -1e30][index % 3]);
            assert_eq!(f64_array.sum(rank), 1000.0);
            assert_eq!(f64_array.min(rank), Some(-1e16));
            assert_eq!(f32_array.sum(rank), (f64::from(0.1_f32) * 3000.0) as f32);
            if rank.id() == 0 {
                f64_array.at(2999).put(f64::NAN);
            }
            assert!(f64_array.sum(rank).is_nan() && f64_array.max(rank).unwrap().is_nan());
        }
    }

    #[ranks = 3]
    fn nan_propagates_through_min_and_max(rank, device) {
        let mut random = fastrand::Rng::with_seed(4);
        let mut grid = Grid::<f32, 2>::builder([9, 700]).device(device).build(rank)?;
        let mut array = SharedArray::<f64>::new(rank, 6300, Layout::Cyclic(5), device)?;
        for nan_index in [0, 6299, random.usize(..6300), random.usize(..6300), 6300] {
            let get_value =
                |index: usize| if index == nan_index { f32::NAN } else { (index * 7919 % 6300) as f32 - 9.0 };
            grid.fill(rank, |[row, column]| get_value(700 * row + column));
            array.fill(rank, |index| get_value(index).into());
            let extremes =
                [grid.min(rank).map(f64::from), grid.max(rank).map(f64::from), array.min(rank), array.max(rank)];
            if nan_index < 6300 {
                assert!(extremes.iter().all(|extreme| extreme.unwrap().is_nan()), "{nan_index}: {extremes:?}");
            } else {
                assert_eq!(extremes, [-9.0, 6290.0, -9.0, 6290.0].map(Some));
            }
        }
    }

    #[ranks = 3]
    fn reductions_include_every_cell_and_no_padding(rank, device) {
        for size in [[0, 4], [1, 1], [2, 1], [67, 301]] {
            let mut grid = Grid::<i16, 2>::builder(size).device(device).build(rank)?;
            let count = size[0] * size[1];
            let mut array = SharedArray::new(rank, count, Layout::Block, device)?;
            let get_value = |index: usize| (index * 7919 % 1000 + 1) as i16;
            grid.fill(rank, |[row, column]| get_value(row * size[1] + column));
            array.fill(rank, get_value);
            let values = (0..count).map(get_value);
            let expected = (values.clone().fold(0, i16::wrapping_add), values.clone().min(), values.max());
            assert_eq!((grid.sum(rank), grid.min(rank), grid.max(rank)), expected);
            assert_eq!((array.sum(rank), array.min(rank), array.max(rank)), expected);
            let sum_of_squares = (0..count).map(|index| i64::from(get_value(index)).pow(2)).sum::<i64>();
            assert_eq!(grid.sum_by(rank, |cell| i64::from(cell).pow(2)), sum_of_squares);
            assert_eq!(array.sum_by(rank, |element| f64::from(element).powi(2)), sum_of_squares as f64);
            let mut byte_grid = Grid::<[u8; 3], 2>::builder([2, 40 * size[1]]).device(device).build(rank)?;
            byte_grid.forall(rank, |[row, _], cell| cell[2] += 200 + row as u8);
            assert_eq!(byte_grid.sum_by(rank, |cell| usize::from(cell[2])), 401 * 40 * size[1]);
        }
    }
}
