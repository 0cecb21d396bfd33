// The CUDA version of solver.rs, which defines the constants. It keeps the order of all floating-point operations, so
// that the results are bit-identical.

__device__ inline double compute_velocity_x(const double* f) {
  return (f[1] - f[2]) + ((f[5] - f[6]) - (f[7] - f[8]));
}

__device__ inline double compute_velocity_y(const double* f) {
  return (f[3] - f[4]) + ((f[5] - f[6]) + (f[7] - f[8]));
}

__device__ inline double compute_velocity_change(const double* before, const double* after) {
  const double x = compute_velocity_x(after) - compute_velocity_x(before);
  const double y = compute_velocity_y(after) - compute_velocity_y(before);
  return (x < 0 ? -x : x) + (y < 0 ? -y : y);
}

template <bool IS_AT_WALL, class Near>
__device__ __forceinline__ void update(double* next, const Near* fields, const long long* position) {
  constexpr int directions[9][2] = DIRECTIONS;
  double f[9];
#pragma unroll
  for (int direction = 0; direction < 9; direction++) {
    f[direction] = fields[direction](-directions[direction][0], -directions[direction][1]);
    const unsigned long long row = position[0] - directions[direction][0];
    const unsigned long long column = position[1] - directions[direction][1];
    if (IS_AT_WALL && direction > 0 && (row >= SIZE || column >= SIZE)) {
      const double lid_momentum = row == SIZE && column < SIZE ? LID_MOMENTUM * directions[direction][1] : 0.0;
      f[direction] = fields[((direction - 1) ^ 1) + 1](0, 0) + lid_momentum;
    }
  }
  const double x = compute_velocity_x(f);
  const double y = compute_velocity_y(f);
  const double speeds[4] = {x, y, x + y, y - x};
  const double density = (((f[1] + f[2]) + (f[3] + f[4])) + ((f[5] + f[6]) + (f[7] + f[8]))) + f[0];
  const double equilibrium_base = density - 1.5 * (x * x + y * y);
  next[0] = (1.0 - EVEN_RATE) * f[0] + EVEN_RATE * (4.0 / 9.0) * equilibrium_base;
#pragma unroll
  for (int direction = 1; direction < 9; direction += 2) {
    const double forward = f[direction];
    const double backward = f[direction + 1];
    const double weight = direction < 5 ? 1.0 / 9.0 : 1.0 / 36.0;
    const double speed = speeds[direction / 2];
    const double even_equilibrium = EVEN_RATE * weight * equilibrium_base + 4.5 * EVEN_RATE * weight * (speed * speed);
    const double even = 0.5 * (1.0 - EVEN_RATE) * (forward + backward) + even_equilibrium;
    const double odd = 0.5 * (1.0 - ODD_RATE) * (forward - backward) + 3.0 * ODD_RATE * weight * speed;
    next[direction] = even + odd;
    next[direction + 1] = even - odd;
  }
}
