//! Generates the CUDA source of a sweep's kernels from the user's code, and compiles it with NVRTC.
//!
//! A kernel is in the namespace `farside` and precedes the user's code, which it calls through a forward declaration.
//! So none of the user's names or macros can affect it, and the user's code sees only the cell type `T`.
//!
//! A rule replaces the stencil in a region, and a measure computes each cell's term of a reduction. Fields are the
//! grids that a sweep updates, and constants those that it only reads.

use std::fmt::Write;
use std::sync::Arc;

use super::block_shape::ThreadBlockShape;
use crate::device::{GpuQueue, Kernel};
use crate::error::{ErrorKind, Result};
use crate::grid::coordinates::project_from_3d;
use crate::grid::extent::Extent;
use crate::grid::sweep::schedule::SweepSchedule;
use crate::job::Job;
use crate::rma::{MemoryRegion, Route};
use crate::types::plain::Number;

/// The function that contains the user's stencil and rules. Its parameter names are public.
const UPDATE_SIGNATURE: &str = "template <class Near> __device__ __forceinline__ void farside_update(T* next, \
    const Near* fields, const Near* constants, const long long* position, long long step)";
/// The function that contains the user's measure. Its parameter names are public.
const TERM_SIGNATURE: &str = "__device__ __forceinline__ double farside_term(const T* before, const T* after, \
    const T* constants, const long long* position, long long step)";

/// The declarations, rules and measures of a [`Plan`](crate::Plan) on the GPU.
#[derive(Debug, Default, Hash)]
pub struct CudaCode {
    pub(super) declarations: String,
    pub(super) rules: Vec<String>,
    pub(super) measures: Vec<String>,
}

/// The compiled kernels of one sweep, and the queue on which they run.
pub struct SweepKernels {
    pub queue: Arc<GpuQueue>,
    pub job: Arc<Job>,
    /// The rank's number in the job.
    pub rank: usize,
    pub block_shape: ThreadBlockShape,
    pub sweep_kernel: Kernel,
    /// One kernel for each reduction.
    pub measure_kernels: Vec<Kernel>,
}

impl SweepKernels {
    /// Compiles the kernels for the GPU that holds `local_region`, which is this rank's part of one of the grids.
    pub fn new<T: Number, const D: usize, const FIELDS: usize, const CONSTANTS: usize>(
        schedule: &SweepSchedule,
        local_region: &MemoryRegion,
        stencil: &str,
        code: &CudaCode,
    ) -> Result<Self> {
        let worker = &local_region.worker;
        // This rank's part of a GPU grid is reached through its GPU queue, unless a phase (a scope of exclusive access)
        // has failed.
        let Route::Gpu(queue) = &local_region.route else { worker.job.unwind_or_exit() };
        let grid_count = FIELDS + CONSTANTS;
        let Some(block_shape) = ThreadBlockShape::select_shape::<D>(schedule, grid_count) else {
            return Err(ErrorKind::Invalid.with_message(format_args!(
                "the sweep's radius {:?} is too large for the GPU with a grid count of {grid_count}. \
                 The maximum radius for one grid is 8 in 3-D and 384 otherwise, and it is lower for more grids",
                project_from_3d::<_, D>(schedule.radius)
            )));
        };
        let generator = SourceGenerator {
            cell_type: T::CUDA_NAME,
            definitions: generate_definitions::<D>(schedule, block_shape, FIELDS, grid_count),
            user_declarations: &code.declarations,
        };
        let device = queue.stream.device;

        let update_body = generate_update_body::<D>(schedule, stencil, &code.rules);
        let source = generator.generate_source("sweep.cu", include_str!("sweep.cu"), UPDATE_SIGNATURE, &update_body);
        let sweep_kernel = device.load_kernel(&source, c"farside_sweep")?;
        let mut measure_kernels = Vec::new();
        for measure in &code.measures {
            let term_body = format!("return ({});", add_line_directive("measure", measure));
            let source =
                generator.generate_source("measure.cu", include_str!("measure.cu"), TERM_SIGNATURE, &term_body);
            measure_kernels.push(device.load_kernel(&source, c"farside_measure")?);
        }
        Ok(Self {
            queue: queue.clone(),
            job: worker.job.clone(),
            rank: worker.rank,
            block_shape,
            sweep_kernel,
            measure_kernels,
        })
    }
}

/// The parts of the source that all the kernels of a sweep share.
struct SourceGenerator<'a> {
    cell_type: &'a str,
    definitions: String,
    user_declarations: &'a str,
}

impl SourceGenerator<'_> {
    /// Combines `kernel`, the contents of `file_name`, with the function that it calls, which has `signature` and
    /// `body`.
    fn generate_source(&self, file_name: &str, kernel: &str, signature: &str, body: &str) -> String {
        let Self { cell_type, definitions, user_declarations } = self;
        let kernel = add_line_directive(file_name, kernel);
        let user_declarations = add_line_directive("declarations", user_declarations);
        format!(
            "typedef {cell_type} T;\n{signature};\n\
             namespace farside {{\n{definitions}{kernel}}}\n\
             #undef DIMENSION_COUNT{user_declarations}{signature} {{\n{body}}}\n"
        )
    }
}

/// Generates the constants and types that `sweep.cu` and `measure.cu` use.
fn generate_definitions<const D: usize>(
    schedule: &SweepSchedule,
    block_shape: ThreadBlockShape,
    field_count: usize,
    grid_count: usize,
) -> String {
    let [radius_z, radius_y, radius_x] = schedule.radius;
    let ThreadBlockShape { step_count, row_count, column_count } = block_shape;
    format!(
        "#define DIMENSION_COUNT {D}\n\
         constexpr int FIELD_COUNT = {field_count}, GRID_COUNT = {grid_count};\n\
         constexpr int RADIUS_Z = {radius_z}, RADIUS_Y = {radius_y}, RADIUS_X = {radius_x};\n\
         constexpr int MAX_STEP_COUNT = {step_count};\n\
         constexpr int BLOCK_ROW_COUNT = {row_count}, BLOCK_COLUMN_COUNT = {column_count};\n\
         struct Extent {{ long long start[3], end[3]; }};"
    )
}

/// Generates the statements that compute a cell's next values: the last rule that covers the cell, or else the stencil.
fn generate_update_body<const D: usize>(schedule: &SweepSchedule, stencil: &str, rules: &[String]) -> String {
    let mut body = String::new();
    let rules_by_priority: Vec<_> = rules.iter().zip(&schedule.rule_regions).rev().collect();
    // Several boundaries often have the same rule, which is then compiled only once.
    for group in rules_by_priority.chunk_by(|(rule, _), (next_rule, _)| rule == next_rule) {
        let (rule, _) = group[0];
        let conditions: Vec<_> = group.iter().map(|(_, region)| generate_bounds_test::<D>(region)).collect();
        let _ = writeln!(body, "if ({}) {{{}return; }}", conditions.join(" || "), add_line_directive("rule", rule));
    }
    if !schedule.is_stencil_only {
        let _ = writeln!(body, "if (!{}) return;", generate_bounds_test::<D>(&schedule.interior));
    }
    body + &add_line_directive("stencil", stencil)
}

/// Generates an expression that tests whether `position` is in `extent`, which may extend beyond the grid.
fn generate_bounds_test<const D: usize>(extent: &Extent) -> String {
    let start = project_from_3d::<_, D>(extent.start);
    let end = project_from_3d::<_, D>(extent.end);
    let conditions: Vec<_> =
        (0..D).map(|axis| format!("{} <= position[{axis}] && position[{axis}] < {}", start[axis], end[axis])).collect();
    format!("({})", conditions.join(" && "))
}

/// Makes the compiler's diagnostics attribute `code` to `file_name`.
fn add_line_directive(file_name: &str, code: &str) -> String {
    format!("\n#line 1 \"{file_name}\"\n{code}\n")
}
