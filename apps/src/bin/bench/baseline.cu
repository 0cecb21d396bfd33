// The baseline for `heat`: a conventional CUDA Jacobi step, with one thread per cell.
extern "C" __global__ void step(const double* __restrict__ u, double* __restrict__ next, int rows, int columns) {
  const int blocks_per_row = (columns + blockDim.x - 1) / blockDim.x;
  const int row = blockIdx.x / blocks_per_row;
  const int column = blockIdx.x % blocks_per_row * blockDim.x + threadIdx.x;
  const long long index = (long long)row * columns + column;
  if (row > 0 && row < rows - 1 && column > 0 && column < columns - 1)
    next[index] = ((u[index - columns] + u[index + columns]) + (u[index - 1] + u[index + 1])) * 0.25;
}
