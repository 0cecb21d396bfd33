//! Tests what a sweep's planner obtains from a graph. The conformance tests check the values that graphs compute.

use std::array::from_fn;
use std::cell::Cell;
use std::rc::Rc;

use farside::{Shared, kernel, kernel_fn};

use super::{Graph, KernelSignature};
use crate::error::Result;
use crate::kernel::cuda::CudaStencil;
use crate::kernel::description::analyse_description;
use crate::kernel::host::context::{Context, Invocation, SecondParameter};
use crate::kernel::host::indexing::KernelIndex;
use crate::kernel::syntax::{Expression, Function};
use crate::kernel::value::{ExternalValue, KernelValue};

/// A 1-D neighbourhood of zeros, with which a kernel describes itself.
#[derive(Clone, Copy)]
struct Neighbourhood<'a>(Invocation<'a>);

impl KernelIndex for Neighbourhood<'_> {
    type Index = [isize; 1];
    type Item<'a>
        = &'a f64
    where
        Self: 'a;

    fn index_in_kernel(&self, _: &Context, _: [isize; 1]) -> &f64 {
        &0.0
    }
}

impl SecondParameter for [Neighbourhood<'_>; 2] {
    fn get_invocation(&self) -> Invocation<'_> {
        self[0].0
    }
}

struct Summary {
    /// The grid and the offset of each read.
    reads: Vec<(usize, isize)>,
    copied_grids: [Option<usize>; 2],
    hash: u64,
    failure_count: usize,
}

/// Builds the graph of a kernel with two fields, one constant and a radius of 2, and passes it to `inspect`.
fn inspect_graph<R>(
    kernel: impl Fn(usize, [Neighbourhood; 2], [Neighbourhood; 1]) -> [f64; 2],
    inspect: fn(&Graph) -> R,
) -> Result<R> {
    let cell_type = f64::__get_type_descriptor();
    let signature =
        KernelSignature { cell_type, radius: vec![2], field_count: 2, constant_count: 1, is_single_field: false };
    analyse_description(
        |function| Ok(inspect(&Graph::build(function, &signature)?)),
        |invocation| {
            kernel(0, [Neighbourhood(invocation); 2], [Neighbourhood(invocation)]);
        },
    )
}

fn summarise(kernel: impl Fn(usize, [Neighbourhood; 2], [Neighbourhood; 1]) -> [f64; 2]) -> Result<Summary> {
    inspect_graph(kernel, |graph| Summary {
        reads: graph.list_reads().into_iter().map(|read| (read.grid, read.offset[0])).collect(),
        copied_grids: from_fn(|field| graph.find_copied_grid(field)),
        hash: graph.compute_hash(),
        failure_count: graph.failures.len(),
    })
}

#[track_caller]
fn assert_refused(result: Result<Summary>, expected_reason: &str) {
    let message = result.err().expect("expected an error").to_string();
    assert!(message.contains(expected_reason) && message.contains("tests.rs:"), "{message}");
}

#[test]
fn only_reads_that_affect_a_result_or_a_failure_are_listed() -> Result<()> {
    let summary = summarise(kernel!(|_, [u, v], [c]| {
        let _unused = v[[2]];
        assert!(c[[1]] > 0.0);
        let beyond_radius = if u[[0]] > 9.0 { v[[3]] } else { 0.0 };
        let upwind = u[[if c[[0]] > 0.0 { -2 } else { 1 }]];
        [upwind + beyond_radius, if 1 > 2 { v[[-1]] } else { u[[0]] }]
    }))?;
    assert_eq!(summary.reads, [(0, -2), (0, 0), (0, 1), (2, 0), (2, 1)]);
    assert_eq!((summary.copied_grids, summary.failure_count), ([None, Some(0)], 2));

    let summary = summarise(kernel!(|_, [u, v], [c]| [u[[c[[0]] as isize]], v[[0]] * 1.0]))?;
    assert_eq!(summary.reads, [(0, -2), (0, -1), (0, 0), (0, 1), (0, 2), (1, 0), (2, 0)]);
    assert_eq!(summary.copied_grids, [None, None]);
    Ok(())
}

#[test]
fn captured_values_change_neither_the_hash_nor_the_cuda_source() -> Result<()> {
    fn describe_kernel(time_step: f64, index: usize, table: &[f64]) -> Result<(u64, CudaStencil)> {
        let kernel = kernel!(|_: usize, [u, _]: [Neighbourhood; 2], _: [Neighbourhood; 1]| {
            let rate = if time_step > 1.0 { table[u[[0]] as usize] } else { table[index] };
            [time_step * rate, table[2] + table.len() as f64]
        });
        inspect_graph(kernel, |graph| (graph.compute_hash(), CudaStencil::from_graph(graph)))
    }
    let (first_hash, first_stencil) = describe_kernel(0.0, 0, &[1.0])?;
    let (second_hash, second_stencil) = describe_kernel(2.0, 7, &[4.0, 5.0, 6.0])?;
    assert_eq!((first_hash, first_stencil.function_body), (second_hash, second_stencil.function_body));
    assert_ne!(first_stencil.parameters, second_stencil.parameters);

    let first_summary = summarise(kernel!(|_, [u, _], [_]| [u[[0]] * 2.0, 0.0]))?;
    let second_summary = summarise(kernel!(|_, [u, _], [_]| [u[[0]] * 3.0, 0.0]))?;
    assert_ne!(first_summary.hash, second_summary.hash);
    Ok(())
}

#[test]
fn a_captured_offset_count_or_field_index_specialises_the_graph() -> Result<()> {
    for (count, field) in [(0_usize, 0_usize), (3, 1)] {
        let summary = summarise(kernel!(|_, fields, [c]| {
            let sum = if count > 0 { (0..count - 1).map(|offset| c[[offset as isize]]).sum() } else { 0.0 };
            [sum, fields[field][[-(field as isize)]]]
        }))?;
        assert_eq!(summary.reads, if count == 0 { &[(0, 0)][..] } else { &[(1, -1), (2, 0), (2, 1)] });
    }
    Ok(())
}

/// A table of a million rows, which counts the rows that are converted.
struct CountingTable {
    rows: Vec<[f64; 3]>,
    access_count: Cell<usize>,
}

impl KernelValue for CountingTable {
    fn to_external_value(&self) -> ExternalValue<'_> {
        let ExternalValue::List { length, get_item } = self.rows.to_external_value() else { unreachable!() };
        let get_item = Rc::new(move |index| {
            self.access_count.update(|count| count + 1);
            get_item(index)
        });
        ExternalValue::List { length, get_item }
    }
}

impl std::ops::Deref for CountingTable {
    type Target = [[f64; 3]];

    fn deref(&self) -> &Self::Target {
        &self.rows
    }
}

#[test]
fn planning_does_not_traverse_a_captured_table() -> Result<()> {
    let table = CountingTable { rows: vec![[0.0; 3]; 1_000_000], access_count: Cell::new(0) };
    summarise(kernel!(|_, [u, v], [_]| {
        let [first, ..] = table[u[[0]] as usize];
        [first, table[u[[1]] as usize][v[[0]] as usize]]
    }))?;
    assert!(table.access_count.get() < 10);
    Ok(())
}

#[kernel_fn]
fn count_up_to(value: f64) -> f64 {
    (0..value as usize).map(|index| index as f64).sum()
}

#[test]
fn a_varying_count_and_an_excessive_size_are_refused() {
    assert_refused(summarise(kernel!(|_, [u, _], [_]| [count_up_to(u[[0]]), 0.0])), "depends on a cell");
    assert_refused(summarise(kernel!(|_, [_, _], [_]| [count_up_to(1e18), 0.0])), "MAX_NODE_COUNT");
}

#[test]
fn a_long_dependency_chain_does_not_overflow_the_stack() -> Result<()> {
    let summary = summarise(kernel!(|_, [u, v], [_]| {
        let mut value = u[[0]];
        for _ in 0..20_000 {
            let advance = |factor: f64| value * factor;
            if value > 4.0 {
                break;
            }
            value = advance(v[[1]]);
        }
        [value, 0.0]
    }))?;
    assert_eq!(summary.reads, [(0, 0), (1, 1)]);
    Ok(())
}

#[test]
fn a_cell_with_a_128_bit_number_is_refused() {
    let function = Function { parameters: &[], body: &Expression::List(&[]), local_count: 0, externals: Vec::new() };
    let cell_type = <[u128; 2]>::__get_type_descriptor();
    let signature =
        KernelSignature { cell_type, radius: vec![0], field_count: 1, constant_count: 0, is_single_field: true };
    assert!(Graph::build(&function, &signature).is_err_and(|error| error.to_string().contains("16 bytes")));
}
