// Takes one step of a sweep of `kernel!`s, with one thread for each cell. step_kernel.rs defines the upper-case
// constants before this file, and `call_update_function` after it. An update is the stencil or a rule.

struct Extent {
  i64 start[3], end[3];
};

struct Update {
  Extent region;
  u64 function_index;
  u64 parameter_offset;  // In words, from the start of the `SweepData`.
};

struct FailureRecord {
  u64 is_set;
  u64 update_index;
  u64 failure_index;
  u64 step;
  u64 position[3];  // Along the user's axes.
};

// The parameters of the updates follow this struct.
struct SweepData {
  FailureRecord failure;
  Update updates[UPDATE_COUNT];  // A later update overrides an earlier one.
};

struct StepArguments {
  SweepData* data;
  u64 step;
  i64 first_cell[3];  // In the recomputed halo of a periodic axis, it is up to one period outside the grid.
  u64 lengths[3];
  i64 grid_size[3];
  i64 strides[2];  // Of planes and rows, in cells.
  // The address of `first_cell` in each field and then in each constant, and in each field's other buffer.
  const char* inputs[GRID_COUNT];
  char* outputs[FIELD_COUNT];
};

// The interface through which an update's function reads and writes. Its axes are the user's.
struct Cell {
  const StepArguments& arguments;
  i64 cell_offset;
  i64 position[3];

  __device__ static constexpr int to_internal_axis(int axis) { return axis + 1 >= DIMENSION_COUNT ? 2 : axis; }

  __device__ __forceinline__ i64 get_stride(int axis) const {
    return to_internal_axis(axis) == 2 ? 1 : arguments.strides[axis];
  }

  template <class T>
  __device__ __forceinline__ T read(int grid, i64 offset_0, i64 offset_1, i64 offset_2, i64 byte_offset) const {
    const i64 offset = cell_offset + offset_0 * get_stride(0) + offset_1 * get_stride(1) + offset_2;
    return *(const T*)(arguments.inputs[grid] + offset * CELL_BYTES + byte_offset);
  }

  template <class T> __device__ __forceinline__ void write(int field, i64 byte_offset, T value) const {
    *(T*)(arguments.outputs[field] + cell_offset * CELL_BYTES + byte_offset) = value;
  }

  __device__ __forceinline__ u64 get_position(int axis) const { return position[to_internal_axis(axis)]; }
  __device__ __forceinline__ u64 get_step() const { return arguments.step; }

  __device__ __forceinline__ bool is_in_region(const Extent& region) const {
    bool is_inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
      is_inside &= region.start[axis] <= position[axis] && position[axis] < region.end[axis];
    }
    return is_inside;
  }
};

__device__ __forceinline__ int call_update_function(u64 function_index, const Cell& cell, const u64* parameters);

extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK) farside_step(const StepArguments arguments) {
  const u64 thread = (u64)blockIdx.x * THREADS_PER_BLOCK + threadIdx.x;
  const u64 row = thread / arguments.lengths[2];
  const u64 indices[3] = {row / arguments.lengths[1], row % arguments.lengths[1], thread % arguments.lengths[2]};
  if (indices[0] >= arguments.lengths[0]) return;

  Cell cell = {arguments, (i64)(indices[0] * arguments.strides[0] + indices[1] * arguments.strides[1] + indices[2])};
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    const i64 index = arguments.first_cell[axis] + indices[axis];
    const i64 size = arguments.grid_size[axis];
    cell.position[axis] = index < 0 ? index + size : index >= size ? index - size : index;
  }

  int update_index = UPDATE_COUNT - 1;
  while (update_index >= 0 && !cell.is_in_region(arguments.data->updates[update_index].region)) update_index--;
  // A fixed cell without a rule has its value in both buffers.
  if (update_index < 0) return;

  const Update& update = arguments.data->updates[update_index];
  const u64* parameters = (const u64*)arguments.data + update.parameter_offset;
  const int failure_index = call_update_function(update.function_index, cell, parameters);

  FailureRecord& failure = arguments.data->failure;
  if (failure_index >= 0 && atomicExch(&failure.is_set, 1ull) == 0) {
    failure.update_index = update_index;
    failure.failure_index = failure_index;
    failure.step = arguments.step;
#pragma unroll
    for (int axis = 0; axis < 3; axis++) failure.position[axis] = cell.get_position(axis);
  }
}
