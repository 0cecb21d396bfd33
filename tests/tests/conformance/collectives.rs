//! Tests of barriers, reductions and broadcasts, and of the detection of mismatched collective calls.

use farside::ndarray::Array2;
use farside::{Grid, Rank, Segment, Signal, shared};

#[farside::test(ranks = 7)]
fn no_rank_leaves_a_barrier_early(rank: &Rank) -> farside::Result<()> {
    let arrival_count = shared!(rank, [usize; 1])?;
    for round in 1..=500 {
        arrival_count.at(0).fetch_add(1);
        rank.barrier();
        assert!((7 * round..7 * (round + 1)).contains(&arrival_count.at(0).get()));
    }
    Ok(())
}

#[farside::test(ranks = 5)]
fn reduction_is_bit_identical_on_all_ranks(rank: &Rank) {
    let rank_id = rank.id();
    assert_eq!((rank.sum(rank_id), rank.min(3 - rank_id as i8), rank.max(rank_id as f32)), (10, -1, 4.0));
    assert_eq!(rank.sum(200_u8), 232);
    for nan_rank in 0..rank.count() {
        let value = if rank_id == nan_rank { f64::NAN } else { rank_id as f64 };
        assert!(rank.min(value).is_nan() && rank.max(value).is_nan() && rank.max(-value as f32).is_nan());
        let zero = if rank_id == nan_rank { -0.0_f64 } else { 0.0 };
        assert!(rank.min(zero).is_sign_negative() && rank.max(-zero).is_sign_positive());
    }
    // The sum of these terms depends on the order of addition.
    let get_term = |last: f64| [1e16, 1.0, -1e16, 1.0, last][rank_id];
    let sum = rank.sum(get_term(0.5));
    assert!((0..20).all(|_| rank.sum(get_term(0.5)) == sum) && rank.min(sum) == rank.max(sum));
    assert!(sum == 1.5 || crate::is_network_transport(), "within a node, terms must be added in rank order");
    for length in [0, 1, 4, 1000, 150_001] {
        let mut values: Vec<f64> = (0..length).map(|i| get_term((i % 5) as f64)).collect();
        let mut out_of_place = vec![f64::NAN; length];
        rank.sum_each_into(&values, &mut out_of_place);
        rank.sum_each(&mut values);
        assert!(out_of_place == values);
        let sums = [0.0, 1.0, 2.0, 3.0, 4.0].map(|last| rank.sum(get_term(last)));
        assert!(values.into_iter().eq(sums.into_iter().cycle().take(length)));
    }
}

/// Composes two affine maps `x * a + b`, an operation that is associative but not commutative.
fn compose_affine_maps([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

#[farside::test(ranks = 7)]
fn user_operator_is_applied_in_rank_order(job: &Rank) -> farside::Result<()> {
    // In the second team, a node's ranks are not consecutive.
    for rank in [job, &job.team_ordered(0, job.id() % 2)?, &job.team(job.id() / 4)?] {
        let rank_id = rank.id();
        let rank_count = rank.count();
        let root = rank.count() / 2;
        let get_term = |id: usize, i: usize| [(2 * (id + i) + 3) as u32, (id * i + 1) as u32];
        let reduce_serially = |end: usize, i| (0..end).map(|id| get_term(id, i)).fold([1, 0], compose_affine_maps);
        assert_eq!(rank.all_reduce(get_term(rank_id, 1), compose_affine_maps), reduce_serially(rank_count, 1));
        assert_eq!(
            rank.reduce(root, get_term(rank_id, 1), compose_affine_maps),
            (rank_id == root).then(|| reduce_serially(rank_count, 1))
        );
        assert_eq!(rank.scan(get_term(rank_id, 1), compose_affine_maps), reduce_serially(rank_id + 1, 1));
        assert_eq!(rank.exclusive_scan(get_term(rank_id, 1), [1, 0], compose_affine_maps), reduce_serially(rank_id, 1));
        for length in [0, 3, 700, crate::scale_for_emulation(70_001)] {
            let terms = Vec::from_iter((0..length).map(|i| get_term(rank_id, i)));
            let expected = Vec::from_iter((0..length).map(|i| reduce_serially(rank_count, i)));
            let mut all_reduced = terms.clone();
            let mut reduced = terms.clone();
            rank.all_reduce_each(&mut all_reduced, compose_affine_maps);
            rank.reduce_each(root, &mut reduced, compose_affine_maps);
            assert!(all_reduced == expected);
            assert!(reduced == if rank_id == root { expected } else { terms });
        }
    }
    let large = job.all_reduce([job.id() as u8; 140_000], |a, b| std::array::from_fn(|i| a[i] + b[i]));
    assert!(large.iter().all(|&sum| sum == 21));
    Ok(())
}

#[farside::test(ranks = 5)]
fn split_phase_barrier_waits_for_arrivals_but_not_for_work(rank: &Rank) -> farside::Result<()> {
    let arrival_count = shared!(rank, usize)?;
    let departures = shared!(rank, [Signal; 5])?;
    for (round, slow_rank) in (1..=20).zip((0..5).cycle()) {
        arrival_count.add(1);
        let is_slow = rank.id() == slow_rank;
        rank.barrier_during(|| {
            // The slow rank's work ends only after all other ranks have left the barrier.
            if is_slow {
                departures.at(slow_rank).wait(4 * (round as u64).div_ceil(5));
            }
        });
        assert!(arrival_count.get() >= 5 * round);
        if !is_slow {
            departures.at(slow_rank).raise();
        }
    }
    Ok(())
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "cannot make a collective call inside `barrier_during`")]
fn collective_inside_a_split_phase_barrier_panics(rank: &Rank) {
    rank.barrier_during(|| rank.sum(1));
}

#[farside::test(ranks = 2)]
#[should_panic(expected = "cannot make a collective call inside a reduction's operator")]
fn collective_inside_a_reduction_operator_panics(rank: &Rank) {
    rank.all_reduce(1, |a, b| rank.all_reduce(a, |c, _| b + c));
}

on_each_device! {
    #[ranks = 3]
    fn collectives_work_on_any_operand(rank, device) {
        for length in [0, 1, 1000, 600_001] {
            let rank_id = rank.id();
            let segment = Segment::<u64>::new(rank, 2 * length + 1, device)?;
            let strided_slice = segment.range(rank_id, 1..).step_by(2);
            let mut host_values = Vec::from_iter((0..length as u64).map(|i| i << rank_id));
            strided_slice.put(&host_values);
            // Rank 1 keeps its values on the host.
            if rank_id == 1 {
                rank.sum_each(&mut host_values)
            } else {
                rank.sum_each(strided_slice)
            }
            let sums = if rank_id == 1 { host_values.clone() } else { strided_slice.get() };
            assert!(sums.into_iter().eq((0..length as u64).map(|i| 7 * i)));
            let mut matrix = Array2::<u64>::zeros((length, 2));
            if rank_id == 0 {
                rank.broadcast(1, matrix.column_mut(1))
            } else {
                rank.broadcast(1, strided_slice)
            }
            let received = if rank_id == 0 { matrix.column(1).to_vec() } else { strided_slice.get() };
            assert!(received.into_iter().eq((0..length as u64).map(|i| 2 * i)));
            assert!(
                matrix.column(0).iter().chain(&segment.range(rank_id, ..).step_by(2).get()).all(|&guard| guard == 0)
            );
        }
    }
}

#[farside::test(ranks = 3)]
fn a_broadcast_accepts_any_length_and_root(rank: &Rank) {
    for (case_index, length) in [0, 1, 8, 9, 131_072, 2_400_003].into_iter().enumerate() {
        let root = case_index % 3;
        let create_values = |rank: usize| (0..length).map(|i| (i % 251 + rank) as u8).collect::<Vec<_>>();
        let mut values = create_values(rank.id());
        rank.broadcast(root, &mut values);
        assert!(values == create_values(root));
    }
}

#[farside::test(ranks = 1)]
fn collectives_work_on_a_single_rank(rank: &Rank) {
    let mut values = [3, 4];
    rank.sum_each(&mut values);
    assert_eq!((rank.count(), rank.sum(5), values), (1, 5, [3, 4]));
}

/// Defines tests in which rank 0 makes the first call and rank 1 the second. The job must abort before either returns.
macro_rules! define_mismatch_tests {
    ($($name:ident: |$rank:ident, $a:ident, $b:ident| $first:expr, $second:expr => $expected:literal;)*) => {$(
        #[farside::test(ranks = 2)]
        #[should_panic(expected = $expected)]
        #[allow(unused)]
        fn $name($rank: &Rank) -> farside::Result<()> {
            let mut $a = shared!($rank, [u8; 4])?;
let mut $b = shared!($rank, [u8; 4])?;
            if $rank.id() == 0 { $first; } else { $second; }
            panic!("a mismatched call returned");
        }
    )*};
}

define_mismatch_tests! {
    mismatched_kinds: |rank, a, b| rank.barrier(), rank.sum(1_u8)
        => "rank 0: barrier at tests/tests/conformance/collectives.rs:";
    mismatched_operators: |rank, a, b| rank.min(1_u8), rank.max(1_u8)
        => "rank 1: max of u8";
    mismatched_types: |rank, a, b| rank.sum(1_u64), rank.sum(1.0)
        => "rank 1: sum of f64";
    mismatched_roots: |rank, a, b| rank.broadcast(0, &mut [1]), rank.broadcast(1, &mut [1])
        => "broadcast of 1 i32 from rank 1";
    mismatched_lengths: |rank, a, b| rank.broadcast(0, &mut [1; 9]), rank.broadcast(0, &mut [1])
        => "broadcast of 9 i32";
    mismatched_short_sums: |rank, a, b| rank.sum_each(&mut [1; 3]), rank.sum_each(&mut [1; 4])
        => "sum of each of 4 i32";
    mismatched_sizes: |rank, a, b| shared!(rank, [u8; 4]), shared!(rank, [u8; 5])
        => "rank 1: allocation of [u8; 5], block";
    mismatched_layouts: |rank, a, b| shared!(rank, [u8; 4]), shared!(rank, [u8; 4], cyclic(2))
        => "[u8; 4], cyclic(2)";
    mismatched_grids: |rank, a, b| Grid::<f32, 1>::new(rank, [4]), Grid::<f32, 1>::new(rank, [5])
        => "a grid of [5] f32";
    mismatched_phases: |rank, a, b| a.local(rank, |_| panic!()), b.local(rank, |_| panic!())
        => "rank 1: start of a phase on allocation 2";
    mismatched_functions: |rank, a, b| rank.all_reduce(1, u8::wrapping_add), rank.all_reduce(1, u8::wrapping_mul)
        => "wrapping_mul";
    mismatched_exchanges: |rank, a, b| rank.gather(1, &[1_u8]), rank.exchange([(0, [1_u8])])
        => "rank 1: exchange of u8";
    mismatched_splits: |rank, a, b| rank.barrier_during(|| ()), rank.barrier()
        => "rank 0: split-phase barrier";
    mismatched_scatters: |rank, a, b| a.together(rank).scatter_add(&[], &[]), a.together(rank).scatter_or(&[], &[])
        => "scatter_or";
    mismatched_arrays: |rank, a, b| a.sum(rank), b.sum(rank)
        => "on allocation 2";
    mismatched_return: |rank, a, b| rank.barrier(), return Ok(())
        => "rank 1: returned";
}
