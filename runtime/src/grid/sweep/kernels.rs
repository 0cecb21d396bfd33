//! Obtains the graph of a stencil or a rule that is a `kernel!`, and what each device needs from that graph.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::marker::PhantomData;

use super::access::AccessPattern;
use super::stencil::{Near, Point, Radius, StencilFn};
use crate::array::Shared;
use crate::error::Result;
use crate::kernel::cuda::CudaStencil;
use crate::kernel::description::analyse_description;
use crate::kernel::graph::{Graph, KernelSignature};
use crate::types::plain::create_zeroed;

thread_local! {
    /// The patterns that do not depend on captured values. A program may start a sweep for every step.
    static ACCESS_PATTERNS: RefCell<HashMap<TypeId, AccessPattern>> = RefCell::default();
}

/// Identifies the `kernel!` that a stencil is or wraps.
#[derive(Clone, Copy)]
pub struct KernelId {
    pub closure_type: TypeId,
    /// Whether it has the signature of `Sweep::run`.
    pub is_single_field: bool,
}

/// What a sweep needs of a kernel, on the device of its grids.
pub enum KernelAnalysis {
    Host(AccessPattern),
    Gpu(CudaStencil),
}

/// Analyses the kernel that `stencil` calls.
pub fn analyse_kernel<
    T: Shared,
    const D: usize,
    const R0: usize,
    const R1: usize,
    const R2: usize,
    const FIELDS: usize,
    const CONSTANTS: usize,
>(
    kernel: KernelId,
    is_on_gpu: bool,
    stencil: &dyn StencilFn<T, D, Radius<R0, R1, R2>, FIELDS, CONSTANTS>,
) -> Result<KernelAnalysis> {
    if !is_on_gpu && let Some(access) = ACCESS_PATTERNS.with_borrow(|cache| cache.get(&kernel.closure_type).cloned()) {
        return Ok(KernelAnalysis::Host(access));
    }
    let signature = KernelSignature {
        cell_type: T::__get_type_descriptor(),
        radius: [R0, R1, R2][..D].into(),
        field_count: FIELDS,
        constant_count: CONSTANTS,
        is_single_field: kernel.is_single_field,
    };
    // The kernel also runs, on a neighbourhood in which every row is this one.
    let radius = [R0, R1, R2][D - 1];
    let row = vec![create_zeroed::<T>(); 2 * radius + 1];
    let centre = row.as_ptr().wrapping_add(radius);
    analyse_description(
        |function| Ok(analyse_graph::<D>(&Graph::build(function, &signature)?, &signature, kernel, is_on_gpu)),
        |invocation| {
            let near = Near { centre, row_centre: centre, strides: [0; 2], invocation, borrow: PhantomData };
            stencil(Point { position: [0; 3], step: 0 }, [near; FIELDS], [near; CONSTANTS]);
        },
    )
}

fn analyse_graph<const D: usize>(
    graph: &Graph,
    signature: &KernelSignature,
    kernel: KernelId,
    is_on_gpu: bool,
) -> KernelAnalysis {
    if is_on_gpu {
        return KernelAnalysis::Gpu(CudaStencil::from_graph(graph));
    }
    let grid_count = signature.field_count + signature.constant_count;
    let access = AccessPattern::from_graph::<D>(graph, signature.field_count, grid_count);
    if !graph.is_specialised {
        ACCESS_PATTERNS.with_borrow_mut(|cache| cache.insert(kernel.closure_type, access.clone()));
    }
    KernelAnalysis::Host(access)
}

/// The kernels of a stencil and of its rules.
pub enum AnalysedSweep {
    /// The pattern is `None` if any of them is a plain closure.
    Host(Result<Option<AccessPattern>>),
    Gpu(CudaStencil, Vec<CudaStencil>),
}

impl AnalysedSweep {
    /// `analyses` has the stencil's entry and then the rules', each of which is `None` for a plain closure.
    pub fn from_analyses(analyses: Vec<Option<Result<KernelAnalysis>>>) -> Self {
        let mut access: Option<AccessPattern> = None;
        let mut cuda_stencils = Vec::new();
        let mut has_closure = false;
        for analysis in analyses {
            match (analysis, &mut access) {
                (None, _) => has_closure = true,
                (Some(Err(error)), _) => return Self::Host(Err(error)),
                (Some(Ok(KernelAnalysis::Gpu(stencil))), _) => cuda_stencils.push(stencil),
                (Some(Ok(KernelAnalysis::Host(rule))), Some(access)) => access.add_rule(&rule),
                (Some(Ok(KernelAnalysis::Host(stencil))), None) => access = Some(stencil),
            }
        }
        if has_closure {
            Self::Host(Ok(None))
        } else if cuda_stencils.is_empty() {
            Self::Host(Ok(access))
        } else {
            Self::Gpu(cuda_stencils.remove(0), cuda_stencils)
        }
    }
}
