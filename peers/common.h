/* Shared by the benchmark programs: sizes, the clock, the index generator and the timing loop.
 * docs/performance.md lists every workload. */
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  TABLE_LENGTH = 1 << 20,
  UPDATE_COUNT = 1 << 20,
  COLUMN_LENGTH = 1024,
  ROW_PITCH = COLUMN_LENGTH + 2,
  SAMPLE_COUNT = 5,
};
#define SEGMENT_BYTES (64u << 20)
#define BUSY_NS 20e6

static inline double get_time_ns(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec * 1e9 + t.tv_nsec;
}

static inline uint64_t splitmix64(uint64_t *state) {
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

static inline int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static inline double compute_median(double *samples) {
  qsort(samples, SAMPLE_COUNT, sizeof *samples, compare_doubles);
  return samples[SAMPLE_COUNT / 2];
}

static inline void require(int condition, const char *description) {
  if (!condition) {
    fprintf(stderr, "wrong result: %s\n", description);
    exit(1);
  }
}

/* True if the command line selects the workload `name`, or selects none. */
static inline int is_selected(const char *name, int argc, char **argv) {
  for (int i = 1; i < argc; i++)
    if (!strcmp(argv[i], name)) return 1;
  return argc == 1;
}

/* Prints the median time per operation of a body that does `operation_count` operations, after one warm-up run.
 * Needs `rank`, `argc`, `argv` and `barrier()` in scope. */
#define MEASURE(name, variant, operation_count, ...)                                   \
  if (is_selected(name, argc, argv)) {                                                 \
    double samples[SAMPLE_COUNT];                                                      \
    for (int repeat = -1; repeat < SAMPLE_COUNT; repeat++) {                           \
      barrier();                                                                       \
      double start = get_time_ns();                                                    \
      __VA_ARGS__;                                                                     \
      if (repeat >= 0) samples[repeat] = (get_time_ns() - start) / (operation_count);  \
    }                                                                                  \
    barrier();                                                                         \
    if (rank == 0) {                                                                   \
      printf("%s %.2f %s\n", name, compute_median(samples), variant);                  \
      fflush(stdout);                                                                  \
    }                                                                                  \
  }

/* Repeats the next statement `n` times, with the loop index `i`. */
#define REPEAT(n) for (long i = 0; i < (n); i++)

/* Like MEASURE, for one operation by rank 0 while rank 1 spins without calling the library. */
#define MEASURE_BUSY(name, variant, ...)                                               \
  if (is_selected(name, argc, argv)) {                                                 \
    double samples[SAMPLE_COUNT];                                                      \
    for (int repeat = 0; repeat < SAMPLE_COUNT; repeat++) {                            \
      barrier();                                                                       \
      double deadline = get_time_ns() + (rank ? BUSY_NS : BUSY_NS / 10);               \
      while (get_time_ns() < deadline) {}                                              \
      double start = get_time_ns();                                                    \
      if (rank == 0) { __VA_ARGS__; }                                                  \
      samples[repeat] = get_time_ns() - start;                                         \
    }                                                                                  \
    barrier();                                                                         \
    if (rank == 0) {                                                                   \
      printf("%s %.2f %s\n", name, compute_median(samples), variant);                  \
      fflush(stdout);                                                                  \
    }                                                                                  \
  }

/* Reduces an iteration count on a network, where one operation takes microseconds. */
static inline long scale_count(long n) { return getenv("PEER_NETWORK") ? (n + 99) / 100 : n; }
