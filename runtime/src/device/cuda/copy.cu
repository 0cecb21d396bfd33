// Copies a strided shape, in units as wide as its alignment allows.

typedef unsigned long long u64;

// These three mirror the Rust structs of the same names.
struct StridedAxis {
  u64 count;
  long long destination_stride;
  long long source_stride;
};

struct TransferShape {
  u64 run_bytes;
  StridedAxis axes[3];
};

struct CopyKernelArguments {
  char* destination;
  const char* source;
  u64 alignment;
  TransferShape shape;
};

struct __align__(16) Bits128 { u64 halves[2]; };

template <class Unit> __device__ void copy_units(const CopyKernelArguments& arguments) {
  const TransferShape& shape = arguments.shape;
  const u64 units_per_run = shape.run_bytes / sizeof(Unit);
  const u64 unit_count = units_per_run * shape.axes[0].count * shape.axes[1].count * shape.axes[2].count;
  const u64 thread_index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
  for (u64 unit_index = thread_index; unit_index < unit_count; unit_index += (u64)gridDim.x * blockDim.x) {
    u64 run_index = unit_index / units_per_run;
    long long destination_offset = (unit_index - run_index * units_per_run) * sizeof(Unit);
    long long source_offset = destination_offset;
    for (int axis = 2; axis >= 0; axis--) {
      const long long coordinate = run_index % shape.axes[axis].count;
      run_index /= shape.axes[axis].count;
      destination_offset += coordinate * shape.axes[axis].destination_stride;
      source_offset += coordinate * shape.axes[axis].source_stride;
    }
    *(Unit*)(arguments.destination + destination_offset) = *(const Unit*)(arguments.source + source_offset);
  }
}

extern "C" __global__ void farside_copy(const CopyKernelArguments arguments) {
  if (arguments.alignment == 16) copy_units<Bits128>(arguments);
  else if (arguments.alignment == 8) copy_units<u64>(arguments);
  else if (arguments.alignment == 4) copy_units<unsigned>(arguments);
  else copy_units<char>(arguments);
}
