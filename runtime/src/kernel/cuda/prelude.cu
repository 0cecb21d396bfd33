// Rust's types, and those of a graph's operations that C++ defines differently or leaves undefined.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

template <class To, class From> __device__ __forceinline__ To bitcast(From value) {
  union { From from; To to; } bits = {value};
  return bits.to;
}

// Rust's `as` from a float. Where `max` rounds up as a `Float`, no float lies between the two.
template <class Integer, class Float>
__device__ __forceinline__ Integer cast_saturating(Float value, Integer min, Integer max) {
  return value != value ? 0 : value <= (Float)min ? min : value >= (Float)max ? max : (Integer)value;
}

// A divisor of 0 or -1 must not trap, because a division is also computed where its branch is not taken.
template <class Integer> __device__ __forceinline__ Integer divide_integers(Integer dividend, Integer divisor) {
  if (divisor < 0 && divisor == (Integer)-1) return (Integer)(0 - (u64)dividend);
  return divisor == 0 ? 0 : dividend / divisor;
}

template <class Integer> __device__ __forceinline__ Integer compute_remainder(Integer dividend, Integer divisor) {
  return divisor == 0 || (divisor < 0 && divisor == (Integer)-1) ? 0 : dividend % divisor;
}

// parameters.rs describes the layout. A row may be out of bounds where its branch is not taken, or the kernel fails.
__device__ __forceinline__ u64 look_up_entry(const u64* parameters, int column, u64 row) {
  const u64* table = parameters + parameters[column];
  return row < table[0] ? table[1 + row] : 0;
}
