// Takes up to MAX_STEP_COUNT steps of a stencil in one pass over memory. cuda_source.rs defines the types T and Extent
// and the upper-case constants before this file, and `farside_update` after it. The axes are z (planes), y (rows) and
// x (columns).
//
// A thread block traverses a range of planes, one plane in each iteration, as a pipeline with one stage for each step.
// For each stage, a thread keeps its cell's neighbourhood in registers, and exchanges the newest plane with the other
// threads through shared memory. A stage consumes what the previous stage produced in the previous iteration, so one
// barrier in each iteration is enough. Each stage invalidates one radius of cells at the block's border, so adjacent
// blocks overlap.

struct SweepKernelArguments {
  // The fields and then the constants. These pointers and `outputs` address the first cell of `output_extent`.
  const T* inputs[GRID_COUNT];
  T* outputs[FIELD_COUNT];
  long long strides[2];  // Of planes and rows, in cells.
  long long grid_size[3];
  Extent output_extent;    // The cells to write.
  Extent updated_extent;   // The cells that steps update. The others keep their values.
  Extent readable_extent;  // The cells to read. The others are replaced by zeros.
  long long block_counts[2];  // Along y and x.
  long long planes_per_block;
  long long step_count;
  long long first_step;

  // Converts an offset from the first output cell to an index in the grid, which wraps along a periodic axis.
  __device__ long long compute_grid_index(int axis, long long offset) const {
    const long long index = output_extent.start[axis] + offset;
    const long long size = grid_size[axis];
    return index < 0 ? index + size : index >= size ? index - size : index;
  }
};

// The cells within the radius of one cell. The compiler allocates registers only for those that the stencil needs.
struct Near {
  T cells[2 * RADIUS_Z + 1][2 * RADIUS_Y + 1][2 * RADIUS_X + 1];
  __device__ T get_cell(int z, int y, int x) const { return cells[RADIUS_Z + z][RADIUS_Y + y][RADIUS_X + x]; }
#if DIMENSION_COUNT == 1
  __device__ T operator()(int x) const { return get_cell(0, 0, x); }
#elif DIMENSION_COUNT == 2
  __device__ T operator()(int z, int x) const { return get_cell(z, 0, x); }
#else
  __device__ T operator()(int z, int y, int x) const { return get_cell(z, y, x); }
#endif
};

// The iterations in `first_iteration..end_iteration` in which a thread's cell is inside `extent`. In iteration 0, that
// cell is at the offset (z, y, x) from the first output cell.
struct IterationRange {
  int start;
  unsigned count;

  __device__ IterationRange(const SweepKernelArguments& arguments, const Extent& extent, long long z, long long y,
                            long long x, int first_iteration, int end_iteration) {
    z += arguments.output_extent.start[0];
    y += arguments.output_extent.start[1];
    x += arguments.output_extent.start[2];
    const bool is_in_cross_section =
        extent.start[1] <= y && y < extent.end[1] && extent.start[2] <= x && x < extent.end[2];
    start = clamp_iteration(extent.start[0] - z < first_iteration ? first_iteration : extent.start[0] - z);
    const int end = clamp_iteration(extent.end[0] - z < end_iteration ? extent.end[0] - z : end_iteration);
    count = is_in_cross_section && end > start ? end - start : 0;
  }

  __device__ static int clamp_iteration(long long iteration) {
    constexpr int MAX_ITERATION = 1 << 30;
    return iteration < 0 ? 0 : iteration > MAX_ITERATION ? MAX_ITERATION : (int)iteration;
  }

  __device__ bool contains(int iteration) const { return (unsigned)(iteration - start) < count; }
};

constexpr int THREADS_PER_BLOCK = BLOCK_ROW_COUNT * BLOCK_COLUMN_COUNT;
// A larger radius or grid count needs more registers, and so allows fewer resident blocks.
constexpr bool NEEDS_MANY_REGISTERS = GRID_COUNT > 1 || RADIUS_Z > 1 || RADIUS_Y > 1 || RADIUS_X > 1;
constexpr int BLOCKS_PER_MULTIPROCESSOR = NEEDS_MANY_REGISTERS ? 1 : DIMENSION_COUNT == 3 ? 2 : 3;

// The cells on each side of a block's output that it reads but does not write.
constexpr int MARGIN_Z = MAX_STEP_COUNT * RADIUS_Z;
constexpr int MARGIN_Y = MAX_STEP_COUNT * RADIUS_Y;
constexpr int MARGIN_X = MAX_STEP_COUNT * RADIUS_X;
constexpr int OUTPUT_ROW_COUNT = BLOCK_ROW_COUNT - 2 * MARGIN_Y;
constexpr int OUTPUT_COLUMN_COUNT = BLOCK_COLUMN_COUNT - 2 * MARGIN_X;

// The number of iterations between a plane's entering a stage, or the whole pipeline, and its leaving it.
constexpr int STAGE_LATENCY = RADIUS_Z + 1;
constexpr int PIPELINE_LATENCY = MAX_STEP_COUNT * STAGE_LATENCY;
// The number of loads that a thread has in flight for each grid.
constexpr int PREFETCH_DEPTH = DIMENSION_COUNT == 1 || GRID_COUNT > 2 ? 1 : DIMENSION_COUNT == 2 ? 3 : 2;
constexpr int UNROLL_FACTOR = GRID_COUNT > 2 ? 2 : 6;

extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, BLOCKS_PER_MULTIPROCESSOR)
farside_sweep(const SweepKernelArguments arguments) {
  // The newest input plane of each stage, double-buffered by the parity of the iteration.
  __shared__ T shared_planes[2][MAX_STEP_COUNT][GRID_COUNT][BLOCK_ROW_COUNT + 2 * RADIUS_Y]
                            [BLOCK_COLUMN_COUNT + 2 * RADIUS_X];

  const int thread_x = threadIdx.x % BLOCK_COLUMN_COUNT;
  const int thread_y = threadIdx.x / BLOCK_COLUMN_COUNT;
  // The thread's position in the block's output.
  const int column = thread_x - MARGIN_X;
  const int row = thread_y - MARGIN_Y;
  // The offset of the thread's cell in iteration 0 from the first output cell.
  const long long* block_counts = arguments.block_counts;
  const long long x = blockIdx.x % block_counts[1] * OUTPUT_COLUMN_COUNT + column;
  const long long y = blockIdx.x / block_counts[1] % block_counts[0] * OUTPUT_ROW_COUNT + row;
  const long long z = blockIdx.x / block_counts[1] / block_counts[0] * arguments.planes_per_block - MARGIN_Z;
  const long long first_offset = z * arguments.strides[0] + y * arguments.strides[1] + x;
  // The block writes the planes that enter the pipeline in the iterations `MARGIN_Z..output_end`.
  const long long remaining_planes = arguments.output_extent.end[0] - arguments.output_extent.start[0] - z;
  const long long max_output_end = MARGIN_Z + arguments.planes_per_block;
  const int output_end = remaining_planes < max_output_end ? remaining_planes : max_output_end;
  const int step_count = arguments.step_count;

  const bool is_output_thread = 0 <= column && column < OUTPUT_COLUMN_COUNT && 0 <= row && row < OUTPUT_ROW_COUNT;
  const IterationRange updates(arguments, arguments.updated_extent, z, y, x, 0, output_end + MARGIN_Z);
  const IterationRange reads(arguments, arguments.readable_extent, z, y, x, 0, output_end + MARGIN_Z);
  const IterationRange writes(arguments, arguments.output_extent, z, y, x, MARGIN_Z, is_output_thread ? output_end : 0);
  // Bit `stage * STAGE_LATENCY` of this shift register is set if that stage updates its cell, so each iteration tests
  // only one cell against `updates`. The mask disables the stages from `step_count` on, which then only copy.
  const unsigned active_stage_mask = (2u << (step_count - 1) * STAGE_LATENCY) - 1;
  unsigned update_bits = 0;
  long long input_offset = first_offset;
  long long output_offset = first_offset - (PREFETCH_DEPTH + PIPELINE_LATENCY) * arguments.strides[0];

  Near neighbourhoods[MAX_STEP_COUNT][GRID_COUNT] = {};
  T prefetched[PREFETCH_DEPTH][GRID_COUNT] = {};
  // Unrolling turns the shifts of the neighbourhoods into register renaming.
#pragma unroll UNROLL_FACTOR
  for (int iteration = -PREFETCH_DEPTH; iteration < output_end + PIPELINE_LATENCY; iteration++) {
    // Element `stage` is the input of that stage, and the output of the previous one.
    T stage_values[MAX_STEP_COUNT + 1][GRID_COUNT];
#pragma unroll
    for (int grid = 0; grid < GRID_COUNT; grid++) {
      stage_values[0][grid] = prefetched[0][grid];
#pragma unroll
      for (int index = 1; index < PREFETCH_DEPTH; index++) prefetched[index - 1][grid] = prefetched[index][grid];
      prefetched[PREFETCH_DEPTH - 1][grid] =
          reads.contains(iteration + PREFETCH_DEPTH) ? arguments.inputs[grid][input_offset] : T();
    }
    update_bits = update_bits << 1 | updates.contains(iteration - STAGE_LATENCY);

#pragma unroll
    for (int stage = 0; stage < MAX_STEP_COUNT; stage++) {
      const int plane = iteration - (stage + 1) * STAGE_LATENCY;
      const long long position_3d[3] = {arguments.compute_grid_index(0, z + plane), arguments.compute_grid_index(1, y),
                                        arguments.compute_grid_index(2, x)};
      // The user's axes: x in 1-D, and z and x in 2-D.
      const long long position[3] = {position_3d[DIMENSION_COUNT == 1 ? 2 : 0],
                                     position_3d[DIMENSION_COUNT == 2 ? 2 : 1], position_3d[2]};
#pragma unroll
      for (int grid = 0; grid < GRID_COUNT; grid++) {
        stage_values[stage + 1][grid] = neighbourhoods[stage][grid].get_cell(0, 0, 0);
      }
      if ((update_bits & active_stage_mask) >> stage * STAGE_LATENCY & 1) {
        farside_update(stage_values[stage + 1], neighbourhoods[stage], neighbourhoods[stage] + FIELD_COUNT, position,
                       arguments.first_step + stage);
      }
#pragma unroll
      for (int grid = 0; grid < GRID_COUNT; grid++) {
        shared_planes[iteration & 1][stage][grid][RADIUS_Y + thread_y][RADIUS_X + thread_x] = stage_values[stage][grid];
      }
    }
    if (writes.contains(iteration - PIPELINE_LATENCY)) {
#pragma unroll
      for (int field = 0; field < FIELD_COUNT; field++) {
        arguments.outputs[field][output_offset] = stage_values[MAX_STEP_COUNT][field];
      }
    }
    input_offset += arguments.strides[0];
    output_offset += arguments.strides[0];
    __syncthreads();

    // Shift each neighbourhood by one plane, and append the newest plane.
#pragma unroll
    for (int index = 0; index < MAX_STEP_COUNT * GRID_COUNT; index++) {
      const int stage = index / GRID_COUNT;
      const int grid = index % GRID_COUNT;
      auto& cells = neighbourhoods[stage][grid].cells;
#pragma unroll
      for (int dy = 0; dy <= 2 * RADIUS_Y; dy++) {
#pragma unroll
        for (int dx = 0; dx <= 2 * RADIUS_X; dx++) {
#pragma unroll
          for (int dz = 0; dz < 2 * RADIUS_Z; dz++) cells[dz][dy][dx] = cells[dz + 1][dy][dx];
          cells[2 * RADIUS_Z][dy][dx] = dy == RADIUS_Y && dx == RADIUS_X
                                            ? stage_values[stage][grid]
                                            : shared_planes[iteration & 1][stage][grid][thread_y + dy][thread_x + dx];
        }
      }
    }
  }
}
