// Evaluates a reduction's measure on a range of a tile's cells. cuda_source.rs defines the types T and Extent and the
// upper-case constants before this file, and `farside_term` after it.
//
// Each thread writes one term: a NaN if any of its cells gives one, and otherwise the term that maximises
// `sign * term`. For a sum, each thread has only one cell.

struct MeasureKernelArguments {
  // The fields before the step, and then the constants. These pointers and `after` address the tile's first cell.
  const T* before[GRID_COUNT];
  const T* after[FIELD_COUNT];
  double* terms;         // One for each thread.
  long long strides[2];  // Of planes and rows, in cells.
  Extent tile;
  // The cells to measure, by their row-major index in the tile.
  long long first_cell;
  long long end_cell;
  long long thread_count;
  long long step;
  double sign;
};

extern "C" __global__ void farside_measure(const MeasureKernelArguments arguments) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (thread >= arguments.thread_count) return;
  const long long* tile_start = arguments.tile.start;
  const long long row_count = arguments.tile.end[1] - tile_start[1];
  const long long column_count = arguments.tile.end[2] - tile_start[2];
  double extremum = 0;
  for (long long cell = arguments.first_cell + thread; cell < arguments.end_cell; cell += arguments.thread_count) {
    const long long x = cell % column_count;
    const long long y = cell / column_count % row_count;
    const long long z = cell / column_count / row_count;
    const long long offset = z * arguments.strides[0] + y * arguments.strides[1] + x;
    const long long position_3d[3] = {tile_start[0] + z, tile_start[1] + y, tile_start[2] + x};
    // The user's axes: x in 1-D, and z and x in 2-D.
    const long long position[3] = {position_3d[DIMENSION_COUNT == 1 ? 2 : 0], position_3d[DIMENSION_COUNT == 2 ? 2 : 1],
                                   position_3d[2]};
    T before[GRID_COUNT];
    T after[FIELD_COUNT];
#pragma unroll
    for (int grid = 0; grid < GRID_COUNT; grid++) before[grid] = arguments.before[grid][offset];
#pragma unroll
    for (int field = 0; field < FIELD_COUNT; field++) after[field] = arguments.after[field][offset];
    const double term = farside_term(before, after, before + FIELD_COUNT, position, arguments.step);
    // Only a NaN is unequal to itself.
    if (cell == arguments.first_cell + thread || term != term || arguments.sign * term > arguments.sign * extremum) {
      extremum = term;
    }
  }
  arguments.terms[thread] = extremum;
}
