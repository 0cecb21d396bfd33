// Emulates CUDA's device API, so that kernel source compiles and runs on the host. Blocks run sequentially.
// A block's threads are fibers, which each run until they block. The scheduling order reverses on each pass, so a
// missing barrier changes the result. Each stream's thread has its own copy of all this state.
#include <sched.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static thread_local
#define __align__(bytes) alignas(bytes)
#define __launch_bounds__(...)

static thread_local struct { unsigned x, y = 0, z = 0; } threadIdx, blockIdx;
static thread_local struct { unsigned x, y = 1, z = 1; } blockDim, gridDim;

namespace host {
typedef unsigned long long u64;

// A kernel with a copy of its launch arguments.
struct BoundKernel {
  virtual void call() = 0;
  virtual ~BoundKernel() = default;
};

template <class... Arguments> BoundKernel* bind(void (*kernel)(Arguments...), void** arguments) {
  struct KernelWithArguments : BoundKernel {
    void (*kernel)(Arguments...);
    std::tuple<Arguments...> arguments;
    KernelWithArguments(decltype(kernel) function, decltype(arguments) values) : kernel(function), arguments(values) {}
    void call() override { std::apply(kernel, arguments); }
  };
  return new KernelWithArguments(kernel, std::tuple<Arguments...>{*static_cast<Arguments*>(*arguments++)...});
}

[[noreturn]] static void abort_on_misuse(const char* message) {
  fprintf(stderr, "mock CUDA driver: %s\n", message);
  abort();
}

enum State { RUNNING, SPINNING, IN_BLOCK_BARRIER, IN_WARP_COLLECTIVE, QUERYING_ACTIVE_MASK, DONE };
constexpr unsigned STACK_BYTES = 1 << 16;

struct Fiber {
  jmp_buf context;
  std::vector<char> stack;
  State state;
  unsigned mask;
  u64 contributed_value;
  u64 lane_values[32];
};

static thread_local std::vector<Fiber> fibers(1024);
static thread_local jmp_buf scheduler;
static thread_local BoundKernel* current_kernel;

static Fiber& yield(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
  return fibers[threadIdx.x];
}

static void run_fiber() {
  for (;;) {
    current_kernel->call();
    yield(DONE);
  }
}

// Only a fiber's first start uses ucontext, whose switches cost a system call each.
static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (!fibers[thread].stack.empty()) _longjmp(fibers[thread].context, 1);
  fibers[thread].stack.resize(STACK_BYTES);
  static thread_local ucontext_t start;
  getcontext(&start);
  start.uc_stack = {fibers[thread].stack.data(), 0, STACK_BYTES};
  makecontext(&start, run_fiber, 0);
  setcontext(&start);
}

// Waits for the lanes of `mask`, and returns the `value` of each, indexed by lane.
static const u64* exchange_in_warp(unsigned mask, u64 value) {
  if (!(mask >> threadIdx.x % 32 & 1)) abort_on_misuse("the mask of a warp collective excludes the calling lane");
  fibers[threadIdx.x].mask = mask;
  fibers[threadIdx.x].contributed_value = value;
  return yield(IN_WARP_COLLECTIVE).lane_values;
}

// Unblocks the lanes of one warp whose collective has been reached by every lane of its mask.
static void release_warp_collectives(Fiber* warp, unsigned lane_count) {
  const auto get_lane_mask = [&](auto predicate) {
    unsigned mask = 0;
    for (unsigned lane = 0; lane < lane_count; lane++) mask |= unsigned(predicate(warp[lane])) << lane;
    return mask;
  };
  const unsigned querying_lanes = get_lane_mask([](Fiber& f) { return f.state == QUERYING_ACTIVE_MASK; });
  for (unsigned lane = 0; lane < lane_count; lane++) {
    const unsigned mask = warp[lane].mask;
    if (querying_lanes >> lane & 1) {
      warp[lane].mask = querying_lanes;
      warp[lane].state = RUNNING;
    }
    if (warp[lane].state != IN_WARP_COLLECTIVE) continue;
    const unsigned arrived_lanes =
        get_lane_mask([&](Fiber& f) { return f.state == IN_WARP_COLLECTIVE && f.mask == mask; });
    if (arrived_lanes != mask) continue;
    for (unsigned member = 0; member < lane_count; member++) {
      if (!(mask >> member & 1)) continue;
      for (unsigned other = 0; other < lane_count; other++)
        warp[member].lane_values[other] = warp[other].contributed_value;
      warp[member].state = RUNNING;
    }
  }
}

static void run_block(unsigned thread_count) {
  for (unsigned t = 0; t < thread_count; t++) fibers[t].state = RUNNING;
  for (unsigned is_reversed = 0;; is_reversed ^= 1) {
    for (unsigned i = 0; i < thread_count; i++) {
      const unsigned t = is_reversed ? thread_count - 1 - i : i;
      if (fibers[t].state == RUNNING || fibers[t].state == SPINNING) resume(t);
    }
    for (unsigned t = 0; t < thread_count; t += 32)
      release_warp_collectives(&fibers[t], thread_count - t < 32 ? thread_count - t : 32);
    unsigned counts[DONE + 1] = {};
    for (unsigned t = 0; t < thread_count; t++) counts[fibers[t].state]++;
    if (counts[DONE] == thread_count) return;
    if (counts[IN_BLOCK_BARRIER] == thread_count) {
      for (unsigned t = 0; t < thread_count; t++) fibers[t].state = RUNNING;
    } else if (counts[RUNNING] == 0) {
      if (counts[SPINNING] == 0) abort_on_misuse("deadlock: only some threads reached a barrier or a warp collective");
      sched_yield();
    }
  }
}

template <class T, class Operation> T update_atomically(T* address, Operation operation) {
  T old = *(volatile T*)address;
  for (;;) {
    T next = operation(old);
    if (__atomic_compare_exchange(address, &old, &next, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) return old;
  }
}
}  // namespace host

template <class T> T atomicAdd(T* address, T x) { return host::update_atomically(address, [=](T old) {
  return old + x; });
}
template <class T> T atomicAnd(T* address, T x) { return host::update_atomically(address, [=](T old) {
  return old & x; });
}
template <class T> T atomicOr(T* address, T x) { return host::update_atomically(address, [=](T old) {
  return old | x; });
}
template <class T> T atomicXor(T* address, T x) { return host::update_atomically(address, [=](T old) {
  return old ^ x; });
}
template <class T> T atomicMin(T* address, T x) { return host::update_atomically(address, [=](T old) {
  return x < old ? x : old; });
}
template <class T> T atomicMax(T* address, T x) { return host::update_atomically(address, [=](T old) {
  return x > old ? x : old; });
}
template <class T> T atomicExch(T* address, T x) { return host::update_atomically(address, [=](T) {
  return x; });
}
template <class T> T atomicCAS(T* address, T expected, T x) { return host::update_atomically(address, [=](T old) {
  return old == expected ? x : old; });
}

static void __threadfence() { __sync_synchronize(); }
static void __threadfence_system() { __sync_synchronize(); }
static void __nanosleep(unsigned) { host::yield(host::SPINNING); }
static void __syncthreads() { host::yield(host::IN_BLOCK_BARRIER); }
static void __syncwarp(unsigned mask) { host::exchange_in_warp(mask, 0); }
static unsigned __activemask() { return host::yield(host::QUERYING_ACTIVE_MASK).mask; }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static int __popcll(host::u64 bits) { return __builtin_popcountll(bits); }
static int __ffs(unsigned bits) { return __builtin_ffs(bits); }
static host::u64 __umul64hi(host::u64 a, host::u64 b) { return (unsigned __int128)a * b >> 64; }

// <math.h> would lengthen the compilation of every kernel.
#define DECLARE_UNARY(name) \
  extern "C" double name(double) noexcept; \
  extern "C" float name##f(float) noexcept; \
  static float name(float x) { return name##f(x); }
#define DECLARE_BINARY(name) \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept; \
  static float name(float x, float y) { return name##f(x, y); }
DECLARE_UNARY(fabs) DECLARE_UNARY(sqrt) DECLARE_UNARY(cbrt) DECLARE_UNARY(floor) DECLARE_UNARY(ceil)
DECLARE_UNARY(trunc) DECLARE_UNARY(round) DECLARE_UNARY(rint) DECLARE_UNARY(exp) DECLARE_UNARY(exp2)
DECLARE_UNARY(expm1) DECLARE_UNARY(log) DECLARE_UNARY(log2) DECLARE_UNARY(log10) DECLARE_UNARY(log1p) DECLARE_UNARY(sin)
DECLARE_UNARY(cos) DECLARE_UNARY(tan) DECLARE_UNARY(asin) DECLARE_UNARY(acos) DECLARE_UNARY(atan) DECLARE_UNARY(sinh)
DECLARE_UNARY(cosh) DECLARE_UNARY(tanh) DECLARE_UNARY(asinh) DECLARE_UNARY(acosh) DECLARE_UNARY(atanh)
DECLARE_BINARY(copysign) DECLARE_BINARY(fmod) DECLARE_BINARY(hypot) DECLARE_BINARY(pow) DECLARE_BINARY(atan2)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
static float fma(float x, float y, float z) { return fmaf(x, y, z); }

static host::u64 __shfl_sync(unsigned mask, host::u64 value, int lane) {
  if (!(mask >> lane & 1)) host::abort_on_misuse("__shfl_sync: the source lane is not in the mask");
  return host::exchange_in_warp(mask, value)[lane];
}

static unsigned __match_any_sync(unsigned mask, host::u64 value) {
  const host::u64* lane_values = host::exchange_in_warp(mask, value);
  unsigned matching_lanes = 0;
  for (unsigned lane = 0; lane < 32; lane++) matching_lanes |= unsigned(lane_values[lane] == value) << lane;
  return matching_lanes & mask;
}

static bool __all_sync(unsigned mask, bool predicate) { return __match_any_sync(mask, predicate) == mask && predicate; }

extern "C" void run_bound_kernel(host::BoundKernel* kernel, unsigned block_count, unsigned thread_count) {
  host::current_kernel = kernel;
  gridDim.x = block_count;
  blockDim.x = thread_count;
  for (blockIdx.x = block_count; blockIdx.x--;) host::run_block(thread_count);
  delete kernel;
}
